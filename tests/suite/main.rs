//! Every test that uses Weir from outside, in one binary so that it links once.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod behaviour;
mod config;
mod docs;
mod envoy;
mod floods;
mod holds;
mod model;
mod races;
mod redis_runs;
mod service;
mod support;
mod wire;
