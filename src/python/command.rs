//! The `gramlens` command, for the package's script and for its functions that run it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::prelude::*;

use super::errors;
use crate::{cli, terminal};

/// A Rust program that has panicked ends with this status.
const PANICKED: u8 = 101;

/// Runs a command as a Rust `main` would, and gives the exit status.
fn as_main(py: Python<'_>, command: impl FnOnce() -> u8 + Send) -> u8 {
    py.detach(|| {
        let status = catch_unwind(AssertUnwindSafe(command)).unwrap_or(PANICKED);
        let _ = io::stdout().flush();
        status
    })
}

/// Runs a command line, whose first word is the program, and gives the exit status.
#[pyfunction]
pub(super) fn run(py: Python<'_>, words: Vec<OsString>) -> u8 {
    as_main(py, || cli::run(words))
}

/// Runs a command line for a parent process that shows its progress. A failure is raised.
#[pyfunction]
pub(super) fn run_relayed(py: Python<'_>, words: Vec<OsString>) -> PyResult<u8> {
    terminal::relay_progress();
    let mut failure = None;
    let status =
        as_main(py, || cli::run_with(words, |error, _| failure = Some(errors::of_command(error))));
    failure.map_or(Ok(status), Err)
}
