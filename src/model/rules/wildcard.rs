//! Patterns in which `*` matches any run of bytes.

use memchr::memmem;

#[derive(Debug)]
pub struct Wildcard {
    text: Box<str>,
    first_star: usize,
    last_star: usize,
}

impl Wildcard {
    /// `text` must hold a `*`.
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), first_star: text.find('*').unwrap_or(0), last_star: text.rfind('*').unwrap_or(0) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Taking each piece at its first place is never wrong, so this is linear in the value.
    pub fn matches(&self, value: &[u8]) -> bool {
        let text = self.text.as_bytes();
        let between = value
            .strip_prefix(&text[..self.first_star])
            .and_then(|rest| rest.strip_suffix(&text[self.last_star + 1..]));
        let mut pieces =
            text[self.first_star..self.last_star].split(|&byte| byte == b'*').filter(|piece| !piece.is_empty());
        between
            .and_then(|rest| {
                pieces.try_fold(rest, |rest, piece| Some(&rest[memmem::find(rest, piece)? + piece.len()..]))
            })
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_match_any_run_without_overlapping() {
        for (pattern, value, matches) in [
            ("*", "", true),
            ("a*", "a", true),
            ("a*a", "a", false),
            ("a*a", "aa", true),
            ("/api/*/items/*", "/api/v1/x/items/", true),
            ("*b*c*", "cb", false),
            ("a**b*b", "ab", false),
            ("a**b*b", "abb", true),
        ] {
            assert_eq!(Wildcard::new(pattern).matches(value.as_bytes()), matches, "{pattern} on {value}");
        }
    }
}
