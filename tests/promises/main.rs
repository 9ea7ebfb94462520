//! The two promises that gramlens makes to its users, as tests.
//!
//! 1. A program that was written against a release keeps working in every later one.
//! 2. What users stored with a release opens whole in every later one.
//!
//! Each release leaves a snapshot, which is never edited afterwards. Additions break no snapshot,
//! so if one of these tests fails, mend the code.
//!
//! # Adding the snapshot of a release
//!
//! 1. Add a module like `api_0_1_0`, with the items, variants and traits that the release adds.
//! 2. Add the commands, options and format versions that are new to `record.py`, and run
//!    `python3 tests/promises/record.py BINARY VERSION` with the release's binary. It makes the
//!    folder `tests/data/released/VERSION`, which the tests find by themselves.
//! 3. List the release's new flags and values in that folder's `flags.txt`.
//! 4. Add its new Python names to `tests/python/test_promises.py`.

mod api_0_1_0;
mod names;

#[cfg(all(feature = "cli", target_os = "linux"))]
mod command;
// These two belong to the tests of the command, which use more of them.
#[cfg(all(feature = "cli", target_os = "linux"))]
#[allow(dead_code)]
#[path = "../cli/harness.rs"]
mod harness;
#[cfg(all(feature = "cli", target_os = "linux"))]
#[allow(dead_code)]
#[path = "../cli/server.rs"]
mod server;
