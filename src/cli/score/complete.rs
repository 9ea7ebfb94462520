//! Scoring for a command that has written its own requests.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::output::json_line;
use super::{Scorer, located, pipeline, requests, resume};
use crate::cli::input::Input;
use crate::cli::results::{Results, Settings};
use crate::cli::terminal::{self, Counter};
use crate::cli::{FAILURE, SUCCESS};
use crate::engine::Engine;
use crate::spec::{Precision, Spec};

/// Scores those of the `total` requests that the file at `path` has no result for yet, and gives
/// the exit status.
pub(in crate::cli) fn complete(
    path: &Path,
    mut input: Input,
    total: usize,
    engine: &Arc<Engine>,
    precision: Precision,
    spec: &Spec,
) -> Result<u8> {
    let scorer = &Scorer { engine: engine.clone(), spec: spec.clone(), locator: None };
    let settings = Settings { afresh: "with another -o", ..resume::settings(scorer, precision) };
    let mut results = Results::open(Some(path), true, settings)?;
    let mut tally = resume::skip_finished(&mut results, &mut input, scorer)?;
    let left = total.saturating_sub(tally.results);
    terminal::say(match tally.results {
        0 => format!("scoring {}", requests(total)),
        done => format!("resuming after {}, with {left} to go", requests(done)),
    });

    let mut counter = Counter::up_to(left);
    pipeline::run(scorer, input, |outcomes| {
        for outcome in outcomes {
            tally.add(outcome.scores.as_ref().err().map(|error| located(&outcome.entry, error)));
        }
        counter.add(outcomes.len());
        results.write(&outcomes.iter().map(json_line).collect::<String>())
    })?;
    drop(counter);
    results.write("")?;

    let Some(error) = tally.first_error else { return Ok(SUCCESS) };
    let (scored, all) = (total - tally.errors, requests(total));
    terminal::say(format_args!("scored {scored} of {all}; first error: {error}"));
    Ok(FAILURE)
}
