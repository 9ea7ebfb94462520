//! `gramlens score`: requests in, one result for each out, in the same order.

mod complete;
mod output;
mod shading;
mod table;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};

pub(super) use self::complete::complete;
use self::output::Output;
use super::arguments::{ModelArguments, SpecArguments, open_probe};
use super::input::InputArguments;
use super::output::OutputArguments;
use super::perturbing::PerturbArguments;
use super::{FAILURE, SUCCESS};
use crate::pipeline::score::{Outcome, ScoreCounts, Scorer};
use crate::request::Request;
use crate::spec::Spec;
use crate::study::states::{Origin, StatesWriter, hashes};
use crate::tap::{Tap, TapSpan};
use crate::terminal::{self, Counter};

const OUTPUT_HELP: &str =
    "Where to write the results [default: standard output; on a terminal, a short table]";

/// Score requests, and variants of their answers, at every layer of a model
#[derive(clap::Args)]
#[command(mut_arg("output", |it| it.help(OUTPUT_HELP)))]
#[command(after_help = r#"A request is one JSON object on a line, in one of three forms:
  {"prompt": "What is 46 x 53?", "response": "It is 2438.", "answer": "2438"}
  {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]}
  {"tokens": [1, 520, 34], "variants": [[1, 520, 35], [1, 520, 36]]}
With a question probe the response can be left out, and {"question": "Who wrote Emma?"} will do.

Exit status: 0 all were scored; 1 some were not, or the run failed; 2 wrong usage."#)]
pub(super) struct Arguments {
    /// Requests as JSON Lines, a JSON array, CSV, TSV or Parquet [default: standard input]
    input: Option<PathBuf>,

    /// Add "risk", the probability of a wrong answer, from a probe: a file that train wrote, a
    /// Hugging Face id, or starter
    #[arg(long, value_name = "FILE|ID")]
    probe: Option<PathBuf>,

    /// The branch, tag or commit of a probe from Hugging Face
    #[arg(long, value_name = "REVISION", requires = "probe")]
    probe_revision: Option<String>,

    /// Write each token's states at the --layers, and its log-probability, to this safetensors file
    #[arg(long, value_name = "FILE", conflicts_with = "resume")]
    save_states: Option<PathBuf>,

    #[command(flatten)]
    reading: InputArguments,

    #[command(flatten)]
    writing: OutputArguments,

    #[command(flatten)]
    model: ModelArguments,

    #[command(flatten)]
    spec: SpecArguments,

    #[command(flatten)]
    variants: PerturbArguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let mut input = arguments.reading.open(arguments.input.as_deref())?;
    let states_file = output::check(arguments, &input)?;
    let revision = arguments.probe_revision.as_deref();
    let probe = arguments.probe.as_ref().map(|name| open_probe(name, revision)).transpose()?;
    let locator = arguments.variants.locator(&arguments.model)?.map(Arc::new);
    let engine = Arc::new(arguments.model.load()?);
    let mut spec = Spec {
        probe,
        perturb: arguments.variants.perturb,
        ..arguments.spec.spec(engine.layer_count())?
    };
    let mut states = None;
    if let Some(file) = states_file {
        let blocks = spec.resolve_layers(engine.layer_count())?;
        let origin = Origin::new(engine.identity(), Some(engine.encoder.fingerprint().into()));
        states = Some(StatesWriter::new(file, origin, &blocks)?);
        let head = engine.load_head().inspect_err(|error| {
            terminal::say(format_args!("the states are saved without log-probabilities: {error}"));
        });
        spec.tap =
            Some(Tap { blocks, span: TapSpan::Whole, pooling: None, log_probs: head.is_ok() });
    }
    let scorer = Scorer { engine, spec, locator };
    // Another model's probe is refused before the output is touched.
    scorer.check()?;

    let settings = scorer.settings(arguments.model.precision);
    let mut output = Output::open(arguments, &scorer.spec, settings, &input)?;
    let mut counts = ScoreCounts::default();
    if arguments.writing.resume {
        counts = scorer.resume(&mut output.results, &mut input)?;
        terminal::say(format_args!("resuming after {}", requests(counts.results)));
    }
    let earlier = counts.results;

    let started = Instant::now();
    let mut counter = Counter::new(!output.is_table());
    scorer.run(Box::new(input), &mut |outcomes| {
        // A forgotten --template is a run that failed to start, though only a request shows it.
        if let Some(refusal) = scorer.engine.encoder.text_refusal()
            && outcomes.iter().all(|outcome| outcome.scores.as_ref().err() == Some(refusal))
            && let Some(path) = output.about_to_replace()
        {
            bail!("{refusal}. The earlier {} is kept", path.display());
        }
        for outcome @ Outcome { entry, scores } in outcomes {
            counts.add(outcome);
            if let Some(states) = &mut states {
                let tapped = scores.as_ref().ok().and_then(|scores| scores.states.as_ref());
                let request = scorer.request(entry).ok();
                let response = request.as_ref().and_then(Request::response_text);
                states.push(hashes(request.as_ref(), response), tapped)?;
            }
        }
        counter.add(outcomes.len());
        output.write(outcomes)
    })?;
    drop(counter);
    output.finish()?;
    states.map(StatesWriter::finish).transpose()?;

    counts.warnings.lines().for_each(terminal::say);
    if let Some((count, first)) = &counts.unlike {
        let some = requests(*count);
        terminal::say(format_args!("{some} unlike the probe's training; the first: {first}"));
    }
    let seconds = started.elapsed().as_secs_f64();
    let (scored, all) = (counts.results - counts.errors, requests(counts.results));
    terminal::say(match counts.first_error {
        None => format!("scored {} in {seconds:.1} s", requests(counts.results - earlier)),
        Some(error) => format!("scored {scored} of {all}; first error: {error}"),
    });
    Ok(if counts.errors == 0 { SUCCESS } else { FAILURE })
}

fn requests(count: usize) -> String {
    format!("{count} request{}", if count == 1 { "" } else { "s" })
}
