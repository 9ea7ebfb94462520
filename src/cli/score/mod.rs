//! `gramlens score`: requests in, one result for each out, in the same order.

mod output;
mod pipeline;
mod resume;
mod table;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};

use self::output::Output;
use super::arguments::{ModelArguments, SpecArguments};
use super::input::{Entry, Input};
use super::terminal::{self, Counter};
use super::{FAILURE, SUCCESS};
use crate::error::Error;
use crate::scores::Scores;

/// Score requests, and variants of their answers, at every layer of a model
#[derive(clap::Args)]
#[command(after_help = r#"A request is one JSON object on a line, in one of three forms:
  {"prompt": "What is 46 x 53?", "response": "It is 2438.", "answer": "2438"}
  {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]}
  {"tokens": [1, 520, 34], "variants": [[1, 520, 35], [1, 520, 36]]}

Exit status: 0 all were scored; 1 some were not, or the run failed; 2 wrong usage."#)]
pub(super) struct Arguments {
    /// Requests as JSON Lines or one JSON array [default: standard input]
    input: Option<PathBuf>,

    /// Where to write JSON Lines [default: standard output; on a terminal, a table]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Keep the results that the output file has, and score the requests after them
    #[arg(long, requires = "output")]
    resume: bool,

    #[command(flatten)]
    model: ModelArguments,

    #[command(flatten)]
    spec: SpecArguments,
}

/// A request's result.
struct Outcome {
    entry: Entry,
    scores: Result<Scores, Error>,
}

/// How a request's error reads, in every kind of output.
fn located(entry: &Entry, error: impl std::fmt::Display) -> String {
    format!("line {}: {error}", entry.line)
}

/// The results so far.
#[derive(Default)]
struct Tally {
    results: usize,
    errors: usize,
    first_error: Option<String>,
}

impl Tally {
    fn add(&mut self, error: Option<String>) {
        self.results += 1;
        self.errors += usize::from(error.is_some());
        self.first_error = self.first_error.take().or(error);
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let mut input = Input::open(arguments.input.as_deref())?;
    output::check(arguments, &input)?;
    let engine = Arc::new(arguments.model.load()?);
    let spec = arguments.spec.spec(engine.layer_count())?;

    let settings = resume::settings(&engine, arguments.model.precision, &spec);
    let mut output = Output::open(arguments, &spec, settings)?;
    let mut tally = Tally::default();
    if arguments.resume {
        tally = resume::skip_finished(&mut output.results, &mut input, &engine, &spec)?;
        terminal::say(format_args!("resuming after {}", requests(tally.results)));
    }
    let earlier = tally.results;

    let started = Instant::now();
    let mut counter = Counter::new(!output.is_table());
    pipeline::run(&engine, &spec, input, |outcomes| {
        // A forgotten --template is a run that failed to start, though only a request shows it.
        if let Some(refusal) = engine.encoder.text_refusal()
            && outcomes.iter().all(|outcome| outcome.scores.as_ref().err() == Some(refusal))
            && let Some(path) = output.about_to_replace()
        {
            bail!("{refusal}. The earlier {} is kept", path.display());
        }
        for Outcome { entry, scores } in outcomes {
            tally.add(scores.as_ref().err().map(|error| located(entry, error)));
        }
        counter.add(outcomes.len());
        output.write(outcomes)
    })?;
    drop(counter);
    output.finish()?;

    let seconds = started.elapsed().as_secs_f64();
    let (scored, all) = (tally.results - tally.errors, requests(tally.results));
    terminal::say(match tally.first_error {
        None => format!("scored {} in {seconds:.1} s", requests(tally.results - earlier)),
        Some(error) => format!("scored {scored} of {all}; first error: {error}"),
    });
    Ok(if tally.errors == 0 { SUCCESS } else { FAILURE })
}

fn requests(count: usize) -> String {
    format!("{count} request{}", if count == 1 { "" } else { "s" })
}
