//! Names counters. The layout is a stored format, described in docs/storage.md.

use std::borrow::Cow;
use std::ops::Range;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;
use smallvec::SmallVec;

use crate::algorithm::{KeySuffix, Terms};
use crate::model::rules::parse_address;
use crate::model::{Limit, ShardBy, Unit, Window};

const FORMAT_VERSION: &[u8] = b"w1:";

/// Longer text becomes a digest, so that a key's length is bounded.
const LONGEST_TEXT: usize = 64;
const LONGEST_ENTRIES: usize = 200;
/// 160 bits of SHA-256.
const DIGEST_BYTES: usize = 20;

type Buffer = SmallVec<[u8; 64]>;

/// A name in the store, which holds exactly one non-empty `{tag}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    bytes: Buffer,
    tag: Range<u32>,
    per_second: bool,
}

impl Key {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn tag(&self) -> &[u8] {
        &self.bytes[self.tag.start as usize..self.tag.end as usize]
    }

    /// A short stand-in, for a store that limits the length of keys.
    pub fn digest(&self) -> Vec<u8> {
        [FORMAT_VERSION, b"#", digest_text(&self.bytes).as_bytes()].concat()
    }

    /// Whether the window is one second, which may have a Redis of its own.
    pub fn is_per_second(&self) -> bool {
        self.per_second
    }
}

/// One entry of a counter's identity.
#[derive(Clone, Debug)]
pub struct KeyedEntry<'a> {
    pub key: &'a [u8],
    pub value: Cow<'a, [u8]>,
    /// Whether the value names a group of values, such as a pattern or a subnet.
    /// No caller's value can stand for a group.
    pub names_group: bool,
}

impl KeyedEntry<'_> {
    pub(super) fn with_usual_address(self) -> Self {
        match parse_address(&self.value) {
            Some(address) => Self { value: address.to_string().into_bytes().into(), ..self },
            None => self,
        }
    }
}

/// The operator's prefix and the format's version.
#[derive(Clone, Debug)]
pub struct KeyPrefix(Vec<u8>);

impl KeyPrefix {
    pub fn new(prefix: &str) -> Self {
        let braceless = prefix.replace('%', "%25").replace('{', "%7B").replace('}', "%7D");
        Self([braceless.as_bytes(), FORMAT_VERSION].concat())
    }

    /// A key that no counter has, for asking whether Redis works.
    pub fn probe(&self) -> Key {
        self.reserved(b"probe", &[])
    }

    /// A key for data other than counters, whose keys all hold a `|`. The name comes in pieces.
    pub fn reserved(&self, tag: &[u8], name: &[&str]) -> Key {
        let mut bytes = Buffer::from_slice(&self.0);
        let tag = push_tag(&mut bytes, |bytes| push_text(bytes, tag));
        name.iter().for_each(|piece| bytes.extend_from_slice(piece.as_bytes()));
        Key { bytes, tag, per_second: false }
    }

    /// The start of the keys of one descriptor's counters.
    pub fn stem<'a>(
        &self,
        domain: &[u8],
        entries: impl Iterator<Item = KeyedEntry<'a>> + Clone,
        shard_by: &ShardBy,
    ) -> KeyStem {
        let tagged_entry = match shard_by {
            ShardBy::Key(name) => entries.clone().find(|entry| entry.key == name.as_bytes() && !entry.value.is_empty()),
            ShardBy::Domain | ShardBy::Descriptor => None,
        };
        let mut bytes = Buffer::from_slice(&self.0);
        let tag;
        if *shard_by == ShardBy::Descriptor && entries.clone().next().is_some() {
            push_text(&mut bytes, domain);
            tag = push_tag(&mut bytes, |bytes| push_entries(bytes, entries));
        } else if let Some(entry) = tagged_entry {
            push_text(&mut bytes, domain);
            tag = push_tag(&mut bytes, |bytes| push_text(bytes, &entry.value));
            push_entries(&mut bytes, entries);
        } else {
            tag = push_tag(&mut bytes, |bytes| push_text(bytes, domain));
            push_entries(&mut bytes, entries);
        }
        bytes.push(b'|');
        KeyStem { bytes, tag, is_beside_tally: false }
    }
}

#[derive(Clone, Debug)]
pub struct KeyStem {
    bytes: Buffer,
    tag: Range<u32>,
    is_beside_tally: bool,
}

impl KeyStem {
    /// Keeps the counters off a Redis for per-second limits, where their rule's tally is not.
    pub fn beside_tally(self) -> Self {
        Self { is_beside_tally: true, ..self }
    }

    pub fn counter(&self, limit: &Limit, terms: &Terms) -> Key {
        let window = &limit.window;
        let mut bytes = Buffer::from_slice(&self.bytes);
        let (count, letter) = window_label(window);
        bytes.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        bytes.push(letter);
        match terms.key_suffix() {
            KeySuffix::WindowEnd(end) => {
                bytes.push(b'.');
                push_base36(&mut bytes, end / if window.calendar.is_some() { 1_000 } else { window.length() });
            }
            KeySuffix::Letters(letters) => {
                bytes.push(b'-');
                bytes.extend_from_slice(letters.as_bytes());
            }
        }
        if limit.twin {
            bytes.extend_from_slice(b"~shadow");
        }
        let per_second = window.length() == Unit::Second.length() && !self.is_beside_tally;
        Key { bytes, tag: self.tag.clone(), per_second }
    }
}

/// Returns where the text between the braces lies.
fn push_tag(bytes: &mut Buffer, push_content: impl FnOnce(&mut Buffer)) -> Range<u32> {
    bytes.push(b'{');
    let start = bytes.len() as u32;
    push_content(bytes);
    let end = bytes.len() as u32;
    bytes.push(b'}');
    start..end
}

/// Windows of one length get one label, however the file spells them. Calendar periods get capitals.
fn window_label(window: &Window) -> (u64, u8) {
    let initial = |unit: Unit| unit.name().as_bytes()[0];
    if window.calendar.is_some() {
        return (window.multiplier.into(), initial(window.unit).to_ascii_uppercase());
    }
    let length = window.length();
    let mut units = [Unit::Day, Unit::Hour, Unit::Minute].into_iter();
    let unit = units.find(|unit| length.is_multiple_of(unit.length())).unwrap_or(Unit::Second);
    (length / unit.length(), initial(unit))
}

fn push_entries<'a>(bytes: &mut Buffer, entries: impl Iterator<Item = KeyedEntry<'a>>) {
    let start = bytes.len();
    for (index, entry) in entries.enumerate() {
        if index > 0 {
            bytes.push(b',');
        }
        push_text(bytes, entry.key);
        bytes.push(if entry.names_group { b'~' } else { b'=' });
        push_text(bytes, &entry.value);
    }
    if bytes.len() - start > LONGEST_ENTRIES {
        let entries: Vec<u8> = bytes.drain(start..).collect();
        push_digest(bytes, &entries);
    }
}

fn push_text(bytes: &mut Buffer, text: &[u8]) {
    if text.len() > LONGEST_TEXT {
        return push_digest(bytes, text);
    }
    for &byte in text {
        if byte.is_ascii_graphic() && !matches!(byte, b'%' | b'#' | b'{' | b'}' | b'=' | b'~' | b',' | b'|') {
            bytes.push(byte);
        } else {
            bytes.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
        }
    }
}

fn push_digest(bytes: &mut Buffer, text: &[u8]) {
    bytes.push(b'#');
    bytes.extend_from_slice(digest_text(text).as_bytes());
}

pub fn digest_text(text: &[u8]) -> String {
    HEXLOWER.encode(&digest(&SHA256, text).as_ref()[..DIGEST_BYTES])
}

/// Short, because a few bytes more put a key in Redis's next size class.
fn push_base36(bytes: &mut Buffer, number: u64) {
    if number >= 36 {
        push_base36(bytes, number / 36);
    }
    bytes.push(b"0123456789abcdefghijklmnopqrstuvwxyz"[(number % 36) as usize]);
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_identity_gets_its_own_bounded_key_with_one_tag() {
        let pieces: [&[u8]; 14] =
            [b"", b"a", b"_", b"=", b",", b"{", b"}", b"%", b"%3D", b"|", b"~", b"#", b"\xff\0", &[b'x'; 70]];
        let limit = Limit::fixed(1, Window { unit: Unit::Hour, multiplier: 1, calendar: None });
        let terms = Terms::new(&limit, 0, 0);
        let mut random = StdRng::seed_from_u64(1);
        for shard_by in [ShardBy::Domain, ShardBy::Descriptor, ShardBy::Key("a".into())] {
            let mut seen = HashMap::new();
            for _ in 0..20_000 {
                let count = random.random_range(0..5);
                let mut text = || [*pieces.choose(&mut random).unwrap(), *pieces.choose(&mut random).unwrap()].concat();
                let domain = [b"d".to_vec(), text()].concat();
                let entries: Vec<_> = (0..count).map(|_| (text(), text(), text().is_empty())).collect();
                let keyed = entries.iter().map(|(key, value, group)| KeyedEntry {
                    key,
                    value: value.into(),
                    names_group: *group,
                });
                let key = KeyPrefix::new("p{x}").stem(&domain, keyed, &shard_by).counter(&limit, &terms);

                let bytes = key.as_bytes();
                let braces: Vec<_> = (0..bytes.len()).filter(|&at| b"{}".contains(&bytes[at])).collect();
                assert_eq!(braces, [key.tag.start as usize - 1, key.tag.end as usize]);
                assert!(!key.tag().is_empty() && bytes.len() < 640 && bytes.iter().all(u8::is_ascii_graphic));
                let identity = (domain, entries.clone());
                assert_eq!(*seen.entry(bytes.to_vec()).or_insert(identity.clone()), identity);
            }
        }
    }
}
