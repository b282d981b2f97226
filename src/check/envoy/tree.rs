//! Reads a tree of YAML or JSON the way that protobuf does, and names the places in it.

use std::sync::Arc;

use saphyr::{MarkedYamlOwned, Marker, ScanError, YamlDataOwned, YamlLoader};
use saphyr_parser::{Event, Parser, SpannedEventReceiver};

use crate::config::Fault;
use crate::config::aliases::MAX_ALIASED_NODES;
use crate::model::rules::Position;

/// Walks of the tree recurse.
const MAX_DEPTH: usize = 200;

pub struct Tree {
    source: Arc<str>,
    /// A list of the text's documents.
    documents: MarkedYamlOwned,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a Tree,
    yaml: &'a MarkedYamlOwned,
}

impl Tree {
    pub fn parse(source: Arc<str>, text: &str) -> Result<Self, Fault> {
        match load(text) {
            Ok(documents) => Ok(Self { source, documents: YamlDataOwned::Sequence(documents).into() }),
            Err(error) => Err(Fault { source, position: position(error.marker()), cause: error.info().to_owned() }),
        }
    }

    pub fn root(&self) -> Node<'_> {
        Node { tree: self, yaml: &self.documents }
    }
}

fn load(text: &str) -> Result<Vec<MarkedYamlOwned>, ScanError> {
    let mut loader = YamlLoader::default();
    // A descriptor's value `007` must stay as it is written.
    loader.early_parse(false);
    loader.allow_duplicate_keys(true);
    loader.alias_limit(MAX_ALIASED_NODES);
    loader.alias_depth_limit(MAX_DEPTH);
    let mut depth = 0;
    for parsed in Parser::new_from_str(text) {
        let (event, span) = parsed?;
        match event {
            Event::SequenceStart(..) | Event::MappingStart(..) => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(ScanError::new_str(span.start, "the file nests too deeply"));
        }
        loader.on_event(event, span);
    }
    loader.error().cloned().map_or_else(|| Ok(loader.into_documents()), Err)
}

/// The list of documents is on no line.
fn position(marker: &Marker) -> Option<Position> {
    (marker.line() > 0).then(|| Position { line: marker.line() as u32, column: marker.col() as u32 + 1 })
}

/// Protobuf's JSON takes both `rate_limits` and `rateLimits`.
pub fn is_field(written: &str, name: &str) -> bool {
    let letters = |text| str::bytes(text).filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
    letters(written).eq(letters(name))
}

impl<'a> Node<'a> {
    /// Tells this node from every other.
    pub fn id(self) -> usize {
        std::ptr::from_ref(self.yaml).addr()
    }

    pub fn fault(self, cause: impl Into<String>) -> Fault {
        Fault { source: self.tree.source.clone(), position: position(&self.yaml.span.start), cause: cause.into() }
    }

    /// Without any tag, such as the `!ignore` that Envoy allows.
    fn data(self) -> &'a YamlDataOwned<MarkedYamlOwned> {
        match &self.yaml.data {
            YamlDataOwned::Tagged(_, yaml) => &yaml.data,
            data => data,
        }
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.data().as_sequence().into_iter().flatten().map(move |yaml| Self { yaml, ..self })
    }

    /// Its own, and then those that `<<` merges in.
    pub fn fields(self) -> Vec<(&'a str, Self)> {
        let node = |yaml| Self { yaml, ..self };
        let pairs = self.data().as_mapping().into_iter().flatten();
        let written = pairs.filter_map(|(key, value)| Some((node(key).text()?, node(value))));
        let (merged, mut fields): (Vec<_>, Vec<_>) = written.partition(|(key, _)| *key == "<<");
        for field in merged.into_iter().flat_map(|(_, from)| from.items().chain([from])).flat_map(Self::fields) {
            if fields.iter().all(|(key, _)| *key != field.0) {
                fields.push(field);
            }
        }
        fields
    }

    pub fn get(self, name: &str) -> Option<Self> {
        self.fields().into_iter().find(|(key, _)| is_field(key, name)).map(|(_, value)| value)
    }

    pub fn text(self) -> Option<&'a str> {
        if let YamlDataOwned::Representation(text, ..) = self.data() { Some(text) } else { None }
    }

    /// As in protobuf, empty text is the same as none.
    pub fn text_of(self, name: &str) -> Option<&'a str> {
        self.get(name)?.text().filter(|text| !text.is_empty())
    }

    pub fn list_of(self, name: &str) -> Vec<Self> {
        self.get(name).into_iter().flat_map(Self::items).collect()
    }

    /// Also in the long form of a wrapper type, `{value: 1}`.
    pub fn number_of(self, name: &str) -> Option<u8> {
        self.text_of(name).or_else(|| self.get(name)?.text_of("value"))?.parse().ok()
    }

    pub fn is_on(self, name: &str) -> bool {
        self.text_of(name).is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }
}
