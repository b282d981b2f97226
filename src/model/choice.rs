//! Settings that are one of a few words, in a limits file and on the command line alike.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub trait Choice: Copy + 'static {
    const ALL: &[Self];

    fn name(self) -> &'static str;

    fn help(self) -> &'static str;
}

/// Declares an enum with the word for each variant. A variant's doc comment is also its help text.
macro_rules! choice {
    (
        $(#[$attribute:meta])*
        pub enum $choice:ident {
            $(#[doc = $help:literal] $(#[$variant_attribute:meta])* $variant:ident = $name:literal,)+
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $choice {
            $(#[doc = $help] $(#[$variant_attribute])* $variant,)+
        }

        impl $crate::model::Choice for $choice {
            const ALL: &[Self] = &[$(Self::$variant),+];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            fn help(self) -> &'static str {
                match self {
                    $(Self::$variant => $help.trim(),)+
                }
            }
        }
    };
}

pub(crate) use choice;

choice! {
    /// How a limit counts.
    #[derive(Default, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "snake_case")]
    pub enum Algorithm {
        /// N per window, with windows aligned to the epoch or the calendar.
        #[default]
        FixedWindow = "fixed_window",
        /// This window's count plus the share of the last one still in view.
        SlidingWindow = "sliding_window",
        /// Exactly N in any span of the window's length.
        SlidingLog = "sliding_log",
        /// Refills smoothly, and holds up to `burst`.
        TokenBucket = "token_bucket",
        /// Spaces calls evenly, holding an early one for up to `max_delay`.
        LeakyBucket = "leaky_bucket",
    }
}

choice! {
    /// Which calls a limit charges, whatever their cost.
    pub enum Charging {
        /// Only admitted calls.
        Admitted = "admitted",
        /// Refused calls too.
        Always = "always",
    }
}

choice! {
    /// What a rule's calls get while the store does not answer.
    #[derive(Default)]
    pub enum OnStoreFailure {
        /// A prompt error, so that the caller's own policy decides.
        #[default]
        Error = "error",
        /// Admitted, and not counted.
        Allow = "allow",
        /// Refused.
        Deny = "deny",
        /// Counted by this replica alone.
        Local = "local",
    }
}
