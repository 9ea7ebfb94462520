//! Scoring for a command that has written its own requests.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use gramlens_records::input::Input;
use gramlens_records::results::{Results, Settings};

use super::requests;
use crate::cli::{FAILURE, SUCCESS, tell};
use crate::engine::Engine;
use crate::pipeline::score::{Outcome, Scorer};
use crate::spec::{Precision, Spec};
use crate::terminal::{self, Counter};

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
    let settings = Settings { afresh: "with another -o", ..scorer.settings(precision) };
    let mut results = Results::open(Some(path), true, settings, tell)?;
    let mut counts = scorer.resume(&mut results, &mut input)?;
    let left = total.saturating_sub(counts.results);
    terminal::say(match counts.results {
        0 => format!("scoring {}", requests(total)),
        done => format!("resuming after {}, with {left} to go", requests(done)),
    });

    let mut counter = Counter::up_to(left);
    scorer.run(Box::new(input), &mut |outcomes| {
        outcomes.iter().for_each(|outcome| counts.add(outcome));
        counter.add(outcomes.len());
        results.write(&outcomes.iter().map(Outcome::line).collect::<String>())
    })?;
    drop(counter);
    results.finish()?;

    let Some(error) = counts.first_error else { return Ok(SUCCESS) };
    let (scored, all) = (total - counts.errors, requests(total));
    terminal::say(format_args!("scored {scored} of {all}; first error: {error}"));
    Ok(FAILURE)
}
