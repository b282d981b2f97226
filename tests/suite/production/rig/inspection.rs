//! The rules of cloud proxies that read a script's text, with the errors that their users report.

const KEY_EXPRESSION: &str = "ERR bad lua script for redis cluster, all the keys that the script uses should be \
                              passed using the KEYS array, and KEYS should not be in expression";
const COMMAND_EXPRESSION: &str = "ERR bad lua script for redis cluster, first parameter of redis.call/redis.pcall \
                                  must be a single literal string";
const UNPACK: &str = "ERR bad lua script for redis cluster, unpack is not supported";
const NESTED: &str = "ERR bad lua script for redis cluster, nested redis.call/redis.pcall";
const NO_KEYS: &str = "ERR for redis cluster, eval/evalsha number of keys can't be negative or zero";
const SEVERAL_SLOTS: &str = "ERR eval/evalsha command keys must be in same slot";

pub fn objection(command: &[Vec<u8>]) -> Option<&'static str> {
    // The script's input is binary.
    let words: Vec<_> = command.iter().map(|word| str::from_utf8(word).unwrap_or_default()).collect();
    let [name @ ("EVAL" | "EVALSHA"), script, count, rest @ ..] = &words[..] else { return None };
    let tags: Vec<_> = rest[..count.parse().unwrap()].iter().map(|key| key.split(['{', '}']).nth(1)).collect();
    if tags.is_empty() {
        Some(NO_KEYS)
    } else if tags.iter().any(|tag| tag.is_none() || *tag != tags[0]) {
        Some(SEVERAL_SLOTS)
    } else if *name == "EVAL" {
        objection_to_script(script)
    } else {
        None
    }
}

fn objection_to_script(script: &str) -> Option<&'static str> {
    let mut calls = script.split("redis.").skip(1).filter_map(|rest| rest.trim_start_matches('p').strip_prefix("call"));
    calls.find_map(objection_to_call).or(script.contains("unpack").then_some(UNPACK))
}

/// `text` runs from a call's opening bracket to the next call.
fn objection_to_call(text: &str) -> Option<&'static str> {
    let named = text.strip_prefix("('").and_then(|rest| rest.split_once("', "));
    let Some((_, rest)) = named.filter(|(name, _)| name.bytes().all(|letter| letter.is_ascii_alphabetic())) else {
        return Some(COMMAND_EXPRESSION);
    };
    match rest.strip_prefix("KEYS[").and_then(|rest| rest.split_once(']')) {
        Some((index, rest)) if index.parse::<u32>().is_ok() && rest.starts_with([',', ')']) => {
            let closed = |(at, _)| rest[..at].matches('(').count() == rest[..at].matches(')').count();
            (!rest.match_indices(')').any(closed)).then_some(NESTED)
        }
        _ => Some(KEY_EXPRESSION),
    }
}

#[test]
fn each_rule_is_enforced() {
    for (script, expected) in [
        ("return redis.pcall('SET', KEYS[12], f(a))", None),
        ("redis.call('GET', KEYS[k])", Some(KEY_EXPRESSION)),
        ("redis.pcall('GET', KEYS[1] .. 'x')", Some(KEY_EXPRESSION)),
        ("redis.call(name, KEYS[1])", Some(COMMAND_EXPRESSION)),
        ("local run = redis.call", Some(COMMAND_EXPRESSION)),
        ("redis.call('SET', KEYS[1], redis.call('GET', KEYS[2]))", Some(NESTED)),
        ("struct.unpack('>I7', text)", Some(UNPACK)),
    ] {
        assert_eq!(objection_to_script(script), expected, "{script}");
    }
}
