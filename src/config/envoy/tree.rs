//! Any YAML or JSON as a tree in which each node knows its place.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Parser};

use crate::config::Fault;
use crate::config::aliases::find_excess;

/// Walks of the tree recurse.
const MAX_HEIGHT: usize = 200;

pub struct Node {
    source: Arc<str>,
    position: Option<(u64, u64)>,
    height: usize,
    content: Content,
}

enum Content {
    Text(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Mapping(Vec<Rc<Node>>),
}

/// A list of the text's documents.
pub fn parse(source: &Arc<str>, text: &str) -> Result<Node, Fault> {
    let node = |position, content| Node { source: source.clone(), position, height: 0, content };
    let fault = |position, cause: &str| Fault { source: source.clone(), position, cause: cause.into() };
    if let position @ Some(_) = find_excess(text) {
        return Err(fault(position, "the file's aliases expand to too much"));
    }
    let mut documents = node(None, Content::List(Vec::new()));
    let (mut open, mut anchors) = (Vec::new(), HashMap::new());
    for parsed in Parser::new_from_str(text) {
        let (event, span) = parsed.map_err(|error| {
            fault(Some((error.marker().line() as u64, error.marker().col() as u64 + 1)), &error.info().to_string())
        })?;
        let position = Some((span.start.line() as u64, span.start.col() as u64 + 1));
        let finished = match event {
            Event::SequenceStart { anchor_id, .. } => {
                open.push((anchor_id, node(position, Content::List(Vec::new()))));
                None
            }
            Event::MappingStart { anchor_id, .. } => {
                open.push((anchor_id, node(position, Content::Mapping(Vec::new()))));
                None
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => open.pop().map(|(id, node)| (id, Rc::new(node))),
            Event::Scalar { value, anchor_id, .. } => {
                Some((anchor_id, Rc::new(node(position, Content::Text(value.into())))))
            }
            Event::Alias { anchor_id, .. } => anchors.get(&anchor_id).map(|node| (anchor_id, Rc::clone(node))),
            _ => None,
        };
        let Some((anchor_id, finished)) = finished else { continue };
        if finished.height > MAX_HEIGHT {
            return Err(fault(position, "the file nests too deeply"));
        }
        anchors.insert(anchor_id, finished.clone());
        let parent = open.last_mut().map_or(&mut documents, |(_, parent)| parent);
        parent.height = parent.height.max(finished.height + 1);
        if let Content::List(children) | Content::Mapping(children) = &mut parent.content {
            children.push(finished);
        }
    }
    Ok(documents)
}

/// Protobuf's JSON takes both `rate_limits` and `rateLimits`.
pub fn is_field(written: &str, name: &str) -> bool {
    let letters = |text| str::bytes(text).filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
    letters(written).eq(letters(name))
}

impl Node {
    pub fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault { source: self.source.clone(), position: self.position, cause: cause.into() }
    }

    pub fn items(&self) -> impl Iterator<Item = &Self> {
        let items = if let Content::List(items) = &self.content { &items[..] } else { &[] };
        items.iter().map(Rc::as_ref)
    }

    /// Its own, and then those that `<<` merges in.
    pub fn fields(&self) -> Vec<(&str, &Self)> {
        let Content::Mapping(children) = &self.content else { return Vec::new() };
        let written = children.chunks_exact(2).filter_map(|pair| Some((pair[0].text()?, &*pair[1])));
        let (merged, mut fields): (Vec<_>, Vec<_>) = written.partition(|(key, _)| *key == "<<");
        for field in merged.iter().flat_map(|(_, from)| from.items().chain([*from])).flat_map(Self::fields) {
            if fields.iter().all(|(key, _)| *key != field.0) {
                fields.push(field);
            }
        }
        fields
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.fields().into_iter().find(|(key, _)| is_field(key, name)).map(|(_, value)| value)
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    /// As in protobuf, empty text is the same as none.
    pub fn text_of(&self, name: &str) -> Option<&str> {
        self.get(name)?.text().filter(|text| !text.is_empty())
    }

    pub fn list_of(&self, name: &str) -> Vec<&Self> {
        self.get(name).into_iter().flat_map(Self::items).collect()
    }

    /// Also in the long form of a wrapper type, `{value: 1}`.
    pub fn number_of(&self, name: &str) -> Option<u8> {
        self.text_of(name).or_else(|| self.get(name)?.text_of("value"))?.parse().ok()
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text_of(name).is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }
}
