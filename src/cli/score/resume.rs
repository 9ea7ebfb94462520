//! Continuing a file of scores. If its settings are lost, an earlier result that comes out the
//! same again is proof enough.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::output::{head, json_line};
use super::{Outcome, Scorer, Tally, located};
use crate::cli::input::{Entry, Input};
use crate::cli::results::{Earlier, Results, Settings};
use crate::request::BROKEN_JSON;
use crate::spec::{Device, Precision, Span};

pub(super) fn settings(
    Scorer { engine, spec, locator }: &Scorer,
    precision: Precision,
) -> Settings {
    let mut options = json!({
        "version": 1,
        "model": engine.fingerprint(),
        "device": if engine.device() == Device::Cpu { "cpu" } else { "cuda" },
        "precision": precision.to_string(),
        "statistics": spec.statistics.iter().map(|each| each.name()).collect::<Vec<_>>(),
        "layers": spec.layers,
        "span": if spec.span == Span::All { "all" } else { "response" },
        "ridge": spec.ridge,
    });
    if let Some(probe) = &spec.probe {
        let digest: String =
            Sha256::digest(probe.to_bytes()).iter().map(|it| format!("{it:02x}")).collect();
        options["probe"] = digest.into();
    }
    if let Some(perturb) = spec.perturb {
        options["perturb"] = json!(perturb);
    }
    if let Some(locator) = locator {
        options["locate"] = locator.fingerprint().into();
    }
    Settings::new("scored", options)
}

/// Reads past the requests that the file has results for, and marks those results to be kept.
pub(super) fn skip_finished(
    results: &mut Results,
    input: &mut Input,
    scorer: &Scorer,
) -> Result<Tally> {
    results.resume(|earlier| {
        let Kept { tally, witness } = skip(earlier, input, scorer)?;
        let is_repeated = |(entry, line): (Entry, Vec<u8>)| {
            let scores =
                scorer.request(&entry).and_then(|it| scorer.engine.score(&it, &scorer.spec));
            json_line(&Outcome { entry, scores }).as_bytes() == line
        };
        if let Some(path) = &earlier.missing {
            ensure!(
                witness.is_some_and(is_repeated),
                "{} is missing, and this model with these options does not repeat its last scores",
                path.display()
            );
        }
        Ok(tally)
    })
}

#[derive(Default)]
struct Kept {
    tally: Tally,
    /// The last request that has scores, and its line.
    witness: Option<(Entry, Vec<u8>)>,
}

fn skip(earlier: &mut Earlier<'_>, input: &mut Input, scorer: &Scorer) -> Result<Kept> {
    #[derive(serde::Deserialize)]
    struct Written {
        error: Option<String>,
    }

    let mut kept = Kept::default();
    while let Some(line) = earlier.next_line()? {
        let number = kept.tally.results + 1;
        let Written { error } =
            serde_json::from_slice(&line).map_err(|_| anyhow!("its line {number} is damaged"))?;
        let entry =
            input.next_entry()?.context("it has more results than the input has requests")?;
        let entry = scorer.without_own_keys(entry);
        ensure!(
            is_result_of(&entry, &line, error.as_deref()),
            "its line {number} is not the result for line {} of this input",
            entry.line
        );
        if error.is_none() {
            kept.witness = Some((entry, line));
        }
        kept.tally.add(error);
    }
    Ok(kept)
}

fn is_result_of(entry: &Entry, line: &[u8], error: Option<&str>) -> bool {
    let first_key = if error.is_some() { r#""error":"# } else { r#""token_count":"# };
    // A broken record has more to it than the keys that could be read: its error stands for that.
    let same_fault = match (&entry.fault, error) {
        (Some(fault), _) => error == Some(&located(entry, fault)),
        (None, Some(error)) => (error.strip_prefix(&located(entry, "")))
            .is_some_and(|cause| !cause.starts_with(BROKEN_JSON)),
        (None, None) => true,
    };
    same_fault && line.starts_with((head(entry) + first_key).as_bytes())
}
