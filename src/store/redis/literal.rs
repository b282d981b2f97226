//! Rewrites a script for cloud proxies that read its text. They want every command to name
//! a literal `KEYS[n]`, and object to the word `unpack`.

use std::collections::BTreeSet;

/// Replaces each command with a call of a function that can reach so many keys.
pub fn rewrite(source: &str, keys: usize) -> String {
    let mut pieces = source.split("redis.");
    let mut body = pieces.next().unwrap_or_default().to_owned();
    let mut commands = BTreeSet::new();
    for piece in pieces {
        let (call, command, index, rest) = read_command(piece).expect("every command names one key, as `KEYS[name]`");
        body += &format!("{call}_{command}({index}{rest}");
        commands.insert((call, command));
    }
    let define = |(call, command): (&str, &str)| {
        let statement = |index: usize| format!("return redis.{call}('{command}', KEYS[{index}], ...)");
        format!("local function {call}_{command}(k, ...)\n{}\nend\n", choose_key(1, keys, &statement))
    };
    commands.into_iter().map(define).collect::<String>() + &body.replace("cmsgpack.unpack", "cjson.decode")
}

/// Takes apart `call('GET', KEYS[k]...`.
fn read_command(text: &str) -> Option<(&str, &str, &str, &str)> {
    let (call, text) = text.split_once("('")?;
    let (command, text) = text.split_once("', KEYS[")?;
    let (index, rest) = text.split_once(']')?;
    Some((call, command, index, rest))
}

/// A binary search from the variable `k` to a statement with that number written out.
fn choose_key(first: usize, last: usize, statement: &impl Fn(usize) -> String) -> String {
    if first == last {
        return statement(first);
    }
    let middle = first.midpoint(last);
    let low = choose_key(first, middle, statement);
    let high = choose_key(middle + 1, last, statement);
    format!("if k <= {middle} then\n{low}\nelse\n{high}\nend")
}
