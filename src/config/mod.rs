//! Turns limits files into validated [`Rules`]: `files` reads them, `yaml` parses them
//! into the types of `schema`, and `compile` checks those and builds the tree.

pub mod aliases;
mod compile;
pub mod fault;
pub mod files;
mod fit;
mod limit;
pub mod located;
pub mod mapping;
mod scalar;
pub mod schema;
mod tally;
mod yaml;

pub use compile::{Loaded, compile};
pub use fault::{ConfigError, Fault, alternatives, nearest};
pub use fit::check_fit;
pub use scalar::{parse_duration, parse_timezone};
pub use schema::json_schema;
pub use yaml::{Source, parse};

use crate::model::{Defaults, Rules};

impl Rules {
    /// Reads the text of a limits file.
    pub fn from_yaml(text: &str) -> Result<Self, ConfigError> {
        Self::from_yaml_with(text, &Defaults::default())
    }

    /// Reads the text of a limits file under other defaults.
    pub fn from_yaml_with(text: &str, defaults: &Defaults) -> Result<Self, ConfigError> {
        Ok(compile([&parse("limits", text.as_bytes())?], defaults)?.rules)
    }
}
