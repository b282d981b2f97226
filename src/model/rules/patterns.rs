//! The patterns of one key, of which the first that matches wins.

use aho_corasick::AhoCorasick;
use hashbrown::{HashMap, HashSet};

use super::wildcard::Wildcard;

/// Up to this many, trying each is faster than an index.
const TRIED_IN_TURN: usize = 8;

#[derive(Debug, Default)]
pub struct Patterns {
    /// Each with its rule, in the file's order.
    all: Vec<(Wildcard, usize)>,
    index: Option<Box<Index>>,
}

/// A pattern can match only a value that holds its rarest piece of text, and one pass finds all of those.
#[derive(Debug)]
struct Index {
    pieces: AhoCorasick,
    patterns_of_piece: Vec<Vec<usize>>,
    /// The first pattern that is all stars.
    catch_all: Option<usize>,
}

impl Patterns {
    pub fn push(&mut self, text: &str, rule: usize) {
        self.all.push((Wildcard::new(text), rule));
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn text(&self, place: usize) -> &str {
        self.all[place].0.text()
    }

    pub fn finish(&mut self) {
        if self.all.len() > TRIED_IN_TURN {
            self.index = self.indexed();
        }
    }

    fn indexed(&self) -> Option<Box<Index>> {
        let pieces_of = |place: usize| self.text(place).split('*').filter(|piece| !piece.is_empty());
        let mut uses: HashMap<&str, usize> = HashMap::new();
        (0..self.all.len()).flat_map(pieces_of).for_each(|piece| *uses.entry(piece).or_default() += 1);
        let mut chosen: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut catch_all = None;
        for place in 0..self.all.len() {
            match pieces_of(place).min_by_key(|piece| (uses[piece], usize::MAX - piece.len())) {
                Some(rarest) => chosen.entry(rarest).or_default().push(place),
                None => catch_all = catch_all.or(Some(place)),
            }
        }
        let (pieces, patterns_of_piece): (Vec<_>, _) = chosen.into_iter().unzip();
        AhoCorasick::new(pieces).ok().map(|pieces| Box::new(Index { pieces, patterns_of_piece, catch_all }))
    }

    /// The pattern's text and its rule.
    pub fn find(&self, value: &[u8]) -> Option<(&str, usize)> {
        let matches = |&place: &usize| self.all[place].0.matches(value);
        let place = match &self.index {
            None => (0..self.all.len()).find(matches),
            Some(index) => {
                let present: HashSet<usize> =
                    index.pieces.find_overlapping_iter(value).map(|found| found.pattern().as_usize()).collect();
                let firsts =
                    present.iter().filter_map(|&piece| index.patterns_of_piece[piece].iter().copied().find(matches));
                firsts.chain(index.catch_all).min()
            }
        };
        place.map(|place| (self.text(place), self.all[place].1))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_index_finds_what_trying_each_pattern_finds() {
        let mut random = StdRng::seed_from_u64(10);
        let mut text = |letters: &[u8], length| {
            String::from_utf8((0..length).map(|_| *letters.choose(&mut random).unwrap()).collect()).unwrap()
        };
        for _ in 0..200 {
            let (mut indexed, mut plain) = (Patterns::default(), Patterns::default());
            for rule in 0..30 {
                let pattern = format!("{}*{}", text(b"abc*", rule % 3 + 1), text(b"abc*", rule % 4));
                indexed.push(&pattern, rule);
                plain.push(&pattern, rule);
            }
            indexed.finish();
            for value in (0..100).map(|length| text(b"abcd", length % 8)) {
                assert_eq!(indexed.find(value.as_bytes()), plain.find(value.as_bytes()), "{value} in {plain:?}");
            }
        }
    }
}
