//! Values with their place in a file. The YAML library's own are several times the size, and a file may hold millions.

use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use crate::model::rules::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location(Position);

impl Location {
    pub const UNKNOWN: Self = Self(Position { line: 0, column: 0 });

    pub fn position(self) -> Option<Position> {
        (self != Self::UNKNOWN).then_some(self.0)
    }
}

impl From<serde_saphyr::Location> for Location {
    fn from(location: serde_saphyr::Location) -> Self {
        Self(Position { line: location.line() as u32, column: location.column() as u32 })
    }
}

#[derive(Debug)]
pub struct Located<T> {
    pub value: T,
    /// For an alias, where its anchor is.
    pub defined: Location,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { value, defined: defined.into() })
    }
}
