//! Assembles the Lua script from `lua/`, in the form that the server accepts.
//!
//! The source reaches keys only through accessors, which are generated here.

use std::fmt::Write;
use std::sync::{LazyLock, OnceLock};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use data_encoding::HEXLOWER;

const BODY: [&str; 8] = [
    include_str!("lua/numbers.lua"),
    include_str!("lua/run.lua"),
    include_str!("lua/fixed_window.lua"),
    include_str!("lua/sliding_window.lua"),
    include_str!("lua/sliding_log.lua"),
    include_str!("lua/bucket.lua"),
    include_str!("lua/tally.lua"),
    include_str!("lua/decide.lua"),
];

/// Name, `call` or `pcall`, command, and the arguments after the key. `a` and `b` are the accessor's own.
const ACCESSORS: [(&str, &str, &str, &str); 17] = [
    ("get", "pcall", "GET", ""),
    ("set", "call", "SET", ", a, 'PX', b"),
    ("set_new", "call", "SET", ", a, 'PX', b, 'NX'"),
    ("increment", "pcall", "INCRBY", ", a"),
    ("expire", "call", "PEXPIRE", ", a"),
    ("delete", "call", "DEL", ""),
    ("log_at", "pcall", "ZRANGE", ", a, a"),
    ("log_since", "call", "ZRANGEBYSCORE", ", a, '+inf'"),
    ("log_count_until", "call", "ZCOUNT", ", '-inf', a"),
    ("log_add", "call", "ZADD", ", a, b"),
    ("log_remove", "call", "ZREM", ", a"),
    ("log_remove_through", "call", "ZREMRANGEBYRANK", ", '0', a"),
    ("log_remove_between", "call", "ZREMRANGEBYSCORE", ", a, b"),
    ("total_get", "pcall", "HGET", ", a"),
    ("total_set", "call", "HSET", ", a, b"),
    ("total_count", "call", "HLEN", ""),
    ("mark_changed", "pcall", "ZADD", ", '0', a"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// For proxies that inspect scripts: every command names a literal `KEYS[n]`.
    Literal,
}

pub struct Script {
    pub source: String,
    pub sha: String,
}

impl Script {
    pub fn get(form: Form, keys: usize) -> &'static Self {
        static PLAIN: LazyLock<Script> = LazyLock::new(|| Script::build(include_str!("lua/read_fast.lua"), None));
        // One for each power of two, so that a small run does not send a large script.
        static LITERAL: [OnceLock<Script>; usize::BITS as usize] = [const { OnceLock::new() }; usize::BITS as usize];
        match form {
            Form::Plain => &PLAIN,
            Form::Literal => {
                let keys = keys.next_power_of_two().max(16);
                LITERAL[keys.ilog2() as usize]
                    .get_or_init(|| Self::build(include_str!("lua/read_literal.lua"), Some(keys)))
            }
        }
    }

    fn build(reading: &str, literal_keys: Option<usize>) -> Self {
        let mut source = String::new();
        for (name, call, command, arguments) in ACCESSORS {
            let statement = |index: &str| format!("return redis.{call}('{command}', KEYS[{index}]{arguments})");
            let body = literal_keys.map_or_else(|| statement("k"), |keys| choose_key(1, keys, &statement));
            writeln!(source, "local function {name}(k, a, b) {body} end").expect("writing to a string cannot fail");
        }
        let lines =
            [include_str!("lua/errors.lua"), reading].into_iter().chain(BODY).flat_map(str::lines).map(str::trim);
        // Comments would only lengthen each EVAL, and give an inspecting proxy words to object to.
        source.extend(lines.filter(|line| !line.is_empty() && !line.starts_with("--")).flat_map(|line| [line, "\n"]));
        let sha = HEXLOWER.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, source.as_bytes()).as_ref());
        Self { source, sha }
    }
}

/// A binary search from the variable `k` to a statement with that number written out.
fn choose_key(first: usize, last: usize, statement: &impl Fn(&str) -> String) -> String {
    if first == last {
        return statement(&first.to_string());
    }
    let middle = first.midpoint(last);
    let (low, high) = (choose_key(first, middle, statement), choose_key(middle + 1, last, statement));
    format!("if k <= {middle} then\n{low}\nelse\n{high}\nend")
}
