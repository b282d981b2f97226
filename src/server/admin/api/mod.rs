//! The admin API's operations. Their input and output types are shared with the command line.

pub mod exceptions;
pub mod overview;
pub mod subjects;
pub mod tallies;

use axum::http::Method;

use super::routes::Access::{Guarded, Open};
pub use super::routes::ApiError;
use super::routes::Routes;

/// The longest page of a list.
pub const MAX_PAGE: usize = 10_000;

fn default_page() -> usize {
    100
}

pub(super) fn routes() -> Routes {
    Routes::default()
        .add((Method::GET, "/api/status"), Open, "This replica's health and running totals", overview::status)
        .add(
            (Method::GET, "/api/rules"),
            Open,
            "The rules in force, with their source and this replica's counts",
            overview::rules,
        )
        .add(
            (Method::GET, "/api/subjects"),
            Guarded,
            "This replica's top subjects, and descriptors that matched nothing",
            subjects::top,
        )
        .add(
            (Method::GET, "/api/explain"),
            Guarded,
            "How a subject is matched, without touching a counter",
            subjects::explain,
        )
        .add((Method::POST, "/api/calls"), Guarded, "Make a real call, which is charged", subjects::call)
        .add((Method::GET, "/api/counters"), Guarded, "Read a subject's counters", subjects::counters)
        .add((Method::DELETE, "/api/counters"), Guarded, "Reset a subject's counters", subjects::reset)
        .add((Method::GET, "/api/exceptions"), Guarded, "List the exceptions in force", exceptions::list)
        .add(
            (Method::PUT, "/api/exceptions"),
            Guarded,
            "Set a subject's exception, in place of any that it has",
            exceptions::set,
        )
        .add((Method::DELETE, "/api/exceptions"), Guarded, "Remove a subject's exception", exceptions::remove)
        .add((Method::GET, "/api/tallies/total"), Guarded, "Read one total of a tally", tallies::get)
        .add((Method::PUT, "/api/tallies/total"), Guarded, "Set a total, and mark it as changed", tallies::set)
        .add((Method::DELETE, "/api/tallies/total"), Guarded, "Delete a total", tallies::delete)
        .add((Method::GET, "/api/tallies/changed"), Guarded, "Page through the changed totals", tallies::changed)
        .add(
            (Method::POST, "/api/tallies/acknowledge"),
            Guarded,
            "Unmark totals that have not moved since",
            tallies::acknowledge,
        )
}
