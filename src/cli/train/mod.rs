//! `gramlens train`: labelled answers in, a probe out.

mod gather;
mod options;
mod records;
mod report;

use std::cell::Cell;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use gramlens_fit::train::{self, Examples, LEAST_QUESTIONS};
use serde_json::json;

use self::options::ProbeArguments;
use self::records::{Needs, Records};
use self::report::Report;
use super::arguments::ModelArguments;
use super::input::Input;
use super::perturbing::PerturbArguments;
use super::states::StatesFile;
use super::whole_file::WholeFile;
use super::{SUCCESS, Usage, terminal};
use crate::probe::{Combination, Probe, Score, Settings, Site, Term};
use crate::request::Request;

/// Between two lines of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Train a probe that tells from a model's states how likely its answer is wrong
#[derive(clap::Args)]
#[command(mut_arg("model", |it| it.required(false).required_unless_present("states")))]
#[command(
    after_help = r#"A record is one that generate or label wrote, or any request with a label:
  {"prompt": "What is 46 x 53?", "response": "It is 2438.", "correct": true}

Exit status: 0 the probe was written; 1 it was not; 2 wrong usage."#
)]
pub(super) struct Arguments {
    /// The model's own answers with "correct", as JSON Lines or one array [default: standard input]
    input: Option<PathBuf>,

    /// Where to write the probe
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Take the states from this file, of score --save-states or from elsewhere, and run no model
    #[arg(long, value_name = "FILE")]
    states: Option<PathBuf>,

    /// Measure on all questions, by training K more times [default: on a fifth of them]
    #[arg(long, value_name = "K")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(2..=LEAST_QUESTIONS as u64))]
    folds: Option<usize>,

    /// Decides the splits and the first weights
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,

    /// Print the figures as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    model: ModelArguments,

    #[command(flatten)]
    probe: ProbeArguments,

    #[command(flatten)]
    variants: PerturbArguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { model, probe: options, folds, seed, .. } = arguments;
    let network = options.network()?;
    let (variants, is_combined) = (&arguments.variants, !options.scores().is_empty());
    ensure!(
        !is_combined || arguments.states.is_none(),
        Usage("log_prob and geometry come from the model's pass: leave out --states".into())
    );
    if !is_combined && variants.is_given() {
        terminal::say(
            "--perturb and --locate have no effect without log_prob or geometry in --features",
        );
    }
    let input = Input::open(arguments.input.as_deref())?;
    let read = [model.files(), Vec::from_iter(arguments.states.clone())].concat();
    let output = WholeFile::check(&arguments.output, &input, &read)?;
    let file = arguments.states.as_deref().map(StatesFile::open).transpose()?;
    let needs = match (&file, options.reach()) {
        (Some(_), _) => Needs::Nothing,
        _ if is_combined => Needs::Answer,
        (None, None) => Needs::Question,
        (None, Some(_)) => Needs::Response,
    };
    let mut records = Records::read(input, needs)?;

    let (mut table, mut combination) = (None, None);
    // The model is freed before the training starts.
    let (identity, template, opening, states) = if let Some(file) = file {
        gather::check_file(&file, &records, &network)?;
        let engine = model.model.as_ref().map(|_| model.load()).transpose()?;
        let identity = gather::model_of(&file, &network, engine.as_ref())?;
        let states = gather::from_file(&file, &mut records, options, &network)?;
        (identity, file.origin.map(|origin| origin.template), records.opening(None), states)
    } else {
        let locator = if is_combined { variants.locator(model)? } else { None };
        let (engine, perturb) = (model.load()?, variants.perturb);
        let making = (perturb, locator.as_ref());
        let (states, rows) = gather::from_model(&engine, &mut records, options, &network, making)?;
        if is_combined {
            let located = locator.is_some();
            (table, combination) =
                (Some(rows), Some(Combination { perturb, located, terms: vec![] }));
        }
        let opening = records.opening(Some(engine.encoder.short_opening()));
        (engine.identity(), Some(engine.encoder.fingerprint().into()), opening, states)
    };

    let examples = Examples::new(&states, records.wrong(), records.questions());
    let examples = Examples { table: table.as_ref(), ..examples };
    let reading = Some(&network).filter(|_| options.reads_states());
    let trained = train::train(&examples, reading, *folds, *seed, &progress())?;
    let seen = trained.seen.iter().filter_map(|&record| records.labelled[record].request.as_ref());
    let settings = Settings {
        model: identity,
        template,
        opening,
        site: Site(states.blocks[trained.fitted.layer]),
        span: options.span,
        answer_fraction: options.reach().unwrap_or(1.0),
        network,
        calibration: trained.fitted.calibration,
        combination: combination
            .map(|it| Combination { terms: trained.fitted.terms.clone(), ..it }),
        questions: seen.map(Request::question_hash).collect(),
    };
    let probe = Probe::new(settings, trained.fitted.tensors.clone())?;
    output.write(|file| file.write_all(&probe.to_bytes()))?;

    let report = Report::new(&examples, &trained, probe.settings(), *folds, &records.left_out);
    let text = if arguments.json { json!(report).to_string() } else { report.to_string() };
    writeln!(io::stdout(), "{text}")?;
    let is_normalized = |term: &Term| matches!(term.score, Score::Normalized(_));
    if is_combined && variants.is_given() && !trained.fitted.terms.iter().any(is_normalized) {
        terminal::say("too few records had an answer with variants, so the risk uses no variants");
    }
    report.caveat().into_iter().for_each(terminal::say);
    Ok(SUCCESS)
}

/// Tells a step now and then, and so nothing of a quick training.
fn progress() -> impl Fn(fmt::Arguments) {
    let told = Cell::new(Instant::now());
    move |step| {
        if told.get().elapsed() >= PROGRESS_INTERVAL {
            terminal::say(step);
            told.set(Instant::now());
        }
    }
}
