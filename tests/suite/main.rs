//! Every test that uses Weir from outside, in one binary so that it links once.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod admin;
mod applications;
mod behaviour;
mod commands;
mod config;
mod console;
mod deploy;
mod direct;
mod docs;
mod drop_in;
mod envoy;
mod floods;
mod holds;
mod layers;
mod model;
mod observability;
mod parsers;
mod peers;
mod production;
mod races;
mod redis_runs;
mod service;
mod stored;
mod support;
mod verdicts;
mod wire;
