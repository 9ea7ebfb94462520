//! `gramlens train`: labelled answers in, a probe out.

mod options;
mod recalibration;
mod summary;
mod token_summary;

use std::cell::Cell;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use gramlens_fit::train::{self, LEAST_QUESTIONS};
use gramlens_records::Usage;
use gramlens_records::whole_file::WholeFile;
use serde::Serialize;
use serde_json::json;

use self::options::ProbeArguments;
use self::summary::TrainingSummary;
use self::token_summary::TokenSummary;
use super::SUCCESS;
use super::arguments::ModelArguments;
use super::input::InputArguments;
use super::perturbing::PerturbArguments;
use crate::probe::{Score, Term};
use crate::study::states::StatesFile;
use crate::study::training::{self, Needs, Purpose, Recipe, Records};
use crate::terminal::{self, Counter};

/// A line of progress is printed at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Train a probe that tells from a model's states how likely its answer is wrong
#[derive(clap::Args)]
#[command(mut_arg("model", |it| it.required(false).required_unless_present("states")))]
#[command(
    after_help = r#"A record is one that generate or label wrote, or any request with a label:
  {"prompt": "What is 46 x 53?", "response": "It is 2438.", "correct": true}
For --per-token it says which characters are wrong, by offsets or by quoting them:
  {"prompt": "Where is Lima?", "response": "It is in Chile.", "wrong_spans": ["Chile"]}

Exit status: 0 the probe was written; 1 it was not; 2 wrong usage."#
)]
pub(super) struct Arguments {
    /// The model's own answers with "correct", as JSON Lines, a JSON array, CSV, TSV or Parquet
    /// [default: standard input]
    input: Option<PathBuf>,

    /// Where to write the probe
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Take the states from this file, of score --save-states or from elsewhere, and run no model
    #[arg(long, value_name = "FILE")]
    states: Option<PathBuf>,

    /// Keep this probe's weights, and only calibrate it for this model, such as a quantised copy of
    /// its own
    #[arg(long, value_name = "FILE|ID")]
    #[arg(conflicts_with_all = ["states", "folds", "perturb", "ProbeArguments"])]
    recalibrate: Option<PathBuf>,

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
    reading: InputArguments,

    #[command(flatten)]
    model: ModelArguments,

    #[command(flatten)]
    probe: ProbeArguments,

    #[command(flatten)]
    variants: PerturbArguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    if let Some(probe) = &arguments.recalibrate {
        return recalibration::run(arguments, probe).map(|()| SUCCESS);
    }
    let Arguments { model, probe: options, .. } = arguments;
    let recipe = options.recipe()?;
    let (variants, is_combined) = (&arguments.variants, recipe.is_combined());
    ensure!(
        arguments.states.is_none() || !recipe.scores.iter().any(|score| score.has_layers()),
        Usage("geometry comes from the model's pass: leave out --states".into())
    );
    let makes_variants = is_combined && arguments.states.is_none();
    if !is_combined && variants.is_given() {
        terminal::say(
            "--perturb and --locate have no effect without log_prob or geometry in --features",
        );
    } else if !makes_variants && variants.is_given() {
        terminal::say("--perturb and --locate have no effect with --states");
    }
    let input = arguments.reading.open(arguments.input.as_deref())?;
    let read = [model.files(), Vec::from_iter(arguments.states.clone())].concat();
    let output = WholeFile::check(&arguments.output, &input, &read)?;
    let file = arguments.states.as_deref().map(StatesFile::open).transpose()?;
    let needs = match (&file, recipe.reach) {
        (Some(_), _) => Needs::Nothing,
        _ if is_combined => Needs::Answer,
        (None, None) => Needs::Question,
        (None, Some(_)) => Needs::Response,
    };
    let purpose = if recipe.per_token { Purpose::TokenProbe } else { Purpose::AnswerProbe };
    let records = Records::read(input, (needs, purpose), &output, terminal::say)?;
    let train = if recipe.per_token { train_on_tokens } else { train_on_answers };
    train(arguments, &recipe, records, file, &output)?;
    Ok(SUCCESS)
}

fn train_on_answers(
    arguments: &Arguments,
    recipe: &Recipe,
    mut records: Records,
    file: Option<StatesFile>,
    output: &WholeFile,
) -> Result<()> {
    let Arguments { model, folds, seed, variants, .. } = arguments;
    let is_combined = recipe.is_combined();

    // The model is freed before the training starts.
    let gathered = if let Some(file) = file {
        training::check_file(&file, &records, recipe)?;
        let engine = model.model.as_ref().map(|_| model.load()).transpose()?;
        training::from_file(&file, &mut records, recipe, engine.as_ref())?
    } else {
        let locator = if is_combined { variants.locator(model)? } else { None };
        let (engine, making) = (model.load()?, (variants.perturb, locator.as_ref()));
        let mut counter = Counter::new(true);
        training::from_model(&engine, &mut records, recipe, making, &mut |done| counter.add(done))?
    };

    let examples = gathered.examples(&records);
    let network = Some(&recipe.network).filter(|_| recipe.reads_states);
    let comparison = gathered.comparison(recipe);
    if recipe.is_compared() && comparison.is_none() && arguments.states.is_none() {
        terminal::say(
            "the model gave no log-probabilities, so the probe is not compared with them",
        );
    }
    let trained = train::train(&examples, network, comparison, *folds, *seed, &progress())?;
    let probe = gathered.probe(&records, recipe, &trained)?;
    output.write(|file| file.write_all(&probe.to_bytes()))?;

    let summary = TrainingSummary::new(&records, &gathered, &trained, probe.settings(), *folds);
    print(&summary, arguments.json)?;
    let is_normalized = |term: &Term| matches!(term.score, Score::Normalized(_));
    if is_combined
        && arguments.states.is_none()
        && variants.is_given()
        && !trained.fitted.terms.iter().any(is_normalized)
    {
        terminal::say("too few records had an answer with variants, so the risk uses no variants");
    }
    summary.caveats().for_each(terminal::say);
    Ok(())
}

fn train_on_tokens(
    arguments: &Arguments,
    recipe: &Recipe,
    mut records: Records,
    file: Option<StatesFile>,
    output: &WholeFile,
) -> Result<()> {
    let Arguments { model, folds, seed, .. } = arguments;
    let gathered = if let Some(file) = file {
        let engine = model.model.as_ref().map(|_| model.load()).transpose()?;
        training::tokens::from_file(&file, &mut records, recipe, output, engine.as_ref())?
    } else {
        let (engine, mut counter) = (model.load()?, Counter::new(true));
        training::tokens::from_model(&engine, &mut records, recipe, output, &mut |done| {
            counter.add(done)
        })?
    };
    let (answers, groups) = (&gathered.answers, records.grouping().groups);
    let trained = train::tokens::train(answers, &groups, *folds, *seed, &progress())?;
    let probe = gathered.probe(&records, &trained)?;
    output.write(|file| file.write_all(&probe.to_bytes()))?;

    let summary = TokenSummary::new(&records, answers, &trained, *folds);
    print(&summary, arguments.json)?;
    summary.caveats().into_iter().for_each(terminal::say);
    Ok(())
}

fn print(summary: &(impl Serialize + fmt::Display), as_json: bool) -> io::Result<()> {
    let text = if as_json { json!(summary).to_string() } else { summary.to_string() };
    writeln!(io::stdout(), "{text}")
}

/// Makes a function that prints a step now and then, so that a quick training prints none.
fn progress() -> impl Fn(fmt::Arguments) {
    let told = Cell::new(Instant::now());
    move |step| told.set(terminal::say_progress(step, told.get(), PROGRESS_INTERVAL))
}
