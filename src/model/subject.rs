//! A domain with one exact descriptor, and how people write one: `user=42,path=/x`.

use std::fmt::Write;

use bytes::Bytes;

use super::request::check_entry_count;
use super::{Descriptor, Entry, Override, Request, Unit};

#[derive(Clone, Debug)]
pub struct Subject {
    pub domain: Bytes,
    pub entries: Vec<Entry>,
}

impl Subject {
    /// In both texts a backslash takes the next character as it is, and `\xff` is a byte.
    pub fn parse(domain: &str, descriptor: &str) -> Result<Self, String> {
        if domain.is_empty() {
            return Err("the domain is empty".into());
        }
        let mut entries = Vec::new();
        let mut rest = Some(descriptor);
        while let Some(text) = rest {
            let (key, after_key) = unescape(text, &['=', ','])?;
            let after_key = after_key.strip_prefix('=').filter(|_| !key.is_empty());
            let (value, after_value) = unescape(
                after_key
                    .ok_or("expected a descriptor such as `user=42,path=/x`; write a comma in a value as `\\,`")?,
                &[','],
            )?;
            entries.push(Entry { key, value });
            rest = after_value.strip_prefix(',');
        }
        check_entry_count(entries.len()).map_err(|error| error.to_string())?;
        Ok(Self { domain: unescape(domain, &[])?.0, entries })
    }

    /// A call for this subject alone, with Envoy's override if there is one.
    pub fn request(&self, limit: Option<Override>) -> Request {
        let descriptor = Descriptor { entries: self.entries.clone(), limit, cost: None, refund: false };
        Request { domain: self.domain.clone(), descriptors: vec![descriptor], cost: None, timeout: None }
    }
}

/// The text that `Subject::parse` reads back as these entries.
pub fn write_entries(entries: &[Entry]) -> String {
    let write = |entry: &Entry| format!("{}={}", escape(&entry.key, ",="), escape(&entry.value, ","));
    entries.iter().map(write).collect::<Vec<_>>().join(",")
}

/// Printable text on one line, whatever the bytes. Invisible characters show as their bytes.
pub fn escape(bytes: &[u8], separators: &str) -> String {
    let mut text = String::with_capacity(bytes.len());
    let write_bytes = |text: &mut String, bytes: &[u8]| {
        bytes.iter().for_each(|byte| write!(text, "\\x{byte:02x}").unwrap_or_default())
    };
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter == '\\' || separators.contains(letter) {
                text.extend(['\\', letter]);
            } else if is_visible(letter) {
                text.push(letter);
            } else {
                write_bytes(&mut text, letter.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        write_bytes(&mut text, chunk.invalid());
    }
    text
}

/// Whether a terminal or a page shows it as itself, and does nothing else.
pub fn is_visible(letter: char) -> bool {
    matches!(letter, ' '..='~') || letter.escape_debug().len() == 1
}

/// The bytes up to the first bare separator, and the text from there on.
fn unescape<'a>(mut text: &'a str, separators: &[char]) -> Result<(Bytes, &'a str), String> {
    let mut bytes = Vec::new();
    while let Some(letter) = text.chars().next().filter(|letter| !separators.contains(letter)) {
        if let Some(hex) = text.strip_prefix("\\x") {
            bytes.push(
                hex.get(..2)
                    .filter(|digits| !digits.starts_with('+'))
                    .and_then(|digits| u8::from_str_radix(digits, 16).ok())
                    .ok_or("`\\x` needs two hex digits")?,
            );
            text = &hex[2..];
        } else {
            let literal = if letter == '\\' { &text[1..] } else { text };
            let length = literal.chars().next().ok_or("a backslash at the end needs another before it")?.len_utf8();
            bytes.extend_from_slice(&literal.as_bytes()[..length]);
            text = &literal[length..];
        }
    }
    Ok((bytes.into(), text))
}

/// Reads `100/minute` or `500/10minutes`.
pub fn parse_rate(text: &str) -> Result<Override, String> {
    let parse = || {
        let (requests, window) = text.split_once('/')?;
        let (multiplier, unit) = window.split_at(window.find(|letter: char| !letter.is_ascii_digit())?);
        let unit = unit.trim().to_lowercase();
        Some(Override {
            requests_per_unit: requests.trim().parse().ok()?,
            unit: Unit::ALL.into_iter().find(|known| known.name() == unit.strip_suffix('s').unwrap_or(&unit))?,
            unit_multiplier: if multiplier.is_empty() {
                1
            } else {
                multiplier.parse().ok().filter(|&count| count > 0)?
            },
        })
    };
    parse().ok_or_else(|| format!("expected a limit such as `100/minute` or `500/10minutes`, not {text:?}"))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_entries_read_back_from_their_text() {
        let pieces: [&[u8]; 11] =
            [b"a", b",", b"=", b"\\", b"\\x41", b"\xff", b"\n", b" ", b"\"", "é".as_bytes(), "\u{202e}".as_bytes()];
        let mut random = StdRng::seed_from_u64(3);
        for _ in 0..2_000 {
            let mut text = |least| {
                Bytes::from(
                    (0..random.random_range(least..4))
                        .flat_map(|_| pieces.choose(&mut random).unwrap().to_vec())
                        .collect::<Vec<_>>(),
                )
            };
            let entries: Vec<_> = (0..3).map(|_| Entry { key: text(1), value: text(0) }).collect();
            let written = write_entries(&entries);
            assert!(!written.contains(['\n', '\u{202e}']));
            assert_eq!(Subject::parse("d", &written).unwrap().entries, entries, "{written}");
        }
    }
}
