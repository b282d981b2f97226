//! Lets clap read the settings that are one of a few words.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::model::{Algorithm, Charging, Choice, OnStoreFailure};
use crate::store::redis::RedisTopology;

macro_rules! value_enums {
    ($($choice:ty),+) => {$(
        impl ValueEnum for $choice {
            fn value_variants<'a>() -> &'a [Self] {
                Self::ALL
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(PossibleValue::new(self.name()).help(self.help().trim_end_matches('.')))
            }
        }
    )+};
}

value_enums!(Algorithm, Charging, OnStoreFailure, RedisTopology);
