//! Keeps passwords out of what is said about the command line.

use std::any::TypeId;

use clap::Arg;
use clap::error::{ContextKind, ContextValue, Error, ErrorKind};
use regex::Regex;

use crate::store::redis::Secret;

pub const HIDDEN: &str = "<hidden>";

/// Whether it is no more than the name of a long flag. Anything else may hold a value, as `-phunter2` does.
pub fn is_flag_name(argument: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_');
    argument.strip_prefix("--").is_some_and(|name| name.chars().all(is_plain))
}

/// Otherwise a secret that starts with a hyphen would be shown as an unknown flag.
pub fn allow_hyphen(flag: Arg) -> Arg {
    if flag.get_value_parser().type_id() == TypeId::of::<Secret>() { flag.allow_hyphen_values(true) } else { flag }
}

/// An argument that nothing takes may be the rest of a password that has a space in it.
pub fn hide_unknown_argument(error: &mut Error) {
    let is_named = matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(text)) if is_flag_name(text));
    if error.kind() == ErrorKind::UnknownArgument && !is_named {
        error.insert(ContextKind::InvalidArg, ContextValue::String(HIDDEN.into()));
        error.remove(ContextKind::Suggested);
    }
}

/// For a URL that was given in the wrong place, and so is quoted as a bad value or a missing file.
pub fn hide_credentials(message: &str) -> String {
    let login = Regex::new(r"://.*@").expect("the pattern is valid");
    let parameter = Regex::new(r"([?&]pass(?:word)?=)\S+").expect("the pattern is valid");
    let message = login.replace_all(message, format!("://{HIDDEN}@"));
    parameter.replace_all(&message, format!("${{1}}{HIDDEN}")).into_owned()
}
