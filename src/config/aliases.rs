//! Refuses a file whose aliases would expand to too much, without expanding them.

use hashbrown::HashMap;
use serde_saphyr::granit_parser::{Event, Parser};

use crate::model::rules::Position;

/// How many scalars, lists and mappings aliases may add to a file: enough for 100,000 rules that each have a few.
pub const MAX_ALIASED_NODES: usize = 2_000_000;

/// The place of the alias that passes the limit. Syntax errors are left for the real parse to report.
pub fn find_excess(text: &str) -> Option<Position> {
    if !(text.contains('&') && text.contains('*')) {
        return None;
    }
    let mut nodes = 0;
    let mut aliased = 0;
    // Each list or mapping that has begun, with its anchor and the nodes before it.
    let mut open = Vec::new();
    let mut sizes = HashMap::new();
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        match event {
            Event::Scalar { .. } => nodes += 1,
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push((anchor_id, nodes));
                nodes += 1;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                sizes.extend(open.pop().map(|(anchor, before)| (anchor, nodes - before)))
            }
            Event::Alias { anchor_id, .. } => {
                let size = sizes.get(&anchor_id).copied().unwrap_or(1);
                nodes += size;
                aliased += size;
                if aliased > MAX_ALIASED_NODES {
                    return Some(Position { line: span.start.line() as u32, column: span.start.col() as u32 + 1 });
                }
            }
            _ => {}
        }
    }
    None
}
