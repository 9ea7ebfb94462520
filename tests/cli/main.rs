//! The `gramlens` command from end to end, on tiny checkpoints and without the network.
//!
//! The tests named `hub_*` fetch a real model: `cargo test --test cli hub_ -- --ignored`.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod adapters;
mod combined;
mod eval;
mod eval_guarantee;
mod eval_report;
mod generate;
mod harness;
#[cfg(feature = "hub")]
mod hub;
mod input;
mod instruments;
mod keys;
mod label;
mod label_spans;
mod limits;
mod options;
mod outage;
mod output;
mod passages;
mod probe;
mod reasoning;
mod recalibrate;
mod results;
mod resume;
mod review;
mod router;
mod server;
mod study;
mod study_probes;
mod table_output;
mod tables;
mod terminal;
mod tokens;
mod train;
mod train_tokens;
mod variants;
