//! On-or-off settings, spelled as Go spells booleans.

use clap::{Arg, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    #[value(name = "true", alias = "t", alias = "1")]
    On,
    #[value(name = "false", alias = "f", alias = "0")]
    Off,
}

/// Lets `--flag` stand for `--flag=true`.
pub fn allow_bare(flag: Arg) -> Arg {
    if flag.get_value_parser().type_id() != std::any::TypeId::of::<Switch>() {
        return flag;
    }
    flag.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .ignore_case(true)
        .value_name("BOOL")
        .hide_possible_values(true)
}
