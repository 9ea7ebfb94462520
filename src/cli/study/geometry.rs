//! `gramlens study geometry`: writes the requests, scores them, and reports on the scores.

use std::fs;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gramlens_fit::geometry::cases::{Case, cases};
use gramlens_fit::geometry::figures::Figures;
use gramlens_fit::geometry::scored::Scored;
use gramlens_pages::geometry as pages;
use gramlens_records::input::{Entry, Input};
use gramlens_records::whole_file::WholeFile;
use serde_json::json;

use super::{make_folder, write};
use crate::cli::arguments::ModelArguments;
use crate::cli::score;
use crate::engine::Engine;
use crate::error::Error;
use crate::request::Request;
use crate::spec::Spec;
use crate::statistic::Statistic;
use crate::study::geometry::Reader;
use crate::terminal;

/// Measure which faults of a response the geometric statistics detect
#[derive(clap::Args)]
#[command(mut_arg("precision", |precision| precision.default_value("fast")))]
#[command(after_help = "After an interruption, the same command continues the run.")]
pub(super) struct Arguments {
    /// The directory for the requests, the scores, the tables and report.html
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// Take only so many questions of each domain [default: all 400, 70 and 80]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,

    /// Decides the wrong answers, the irrelevant prompts and which questions are taken
    #[arg(long, default_value = "0")]
    seed: u64,

    #[command(flatten)]
    model: ModelArguments,
}

pub(super) fn run(Arguments { output, limit, seed, model }: &Arguments) -> Result<u8> {
    make_folder(output)?;
    let file = |name| WholeFile::new(&output.join(name));
    let (results, summary) = (file("results.csv")?, file("summary.csv")?);
    let (report, chart) = (file("report.html")?, file("auroc.svg")?);
    let scores = output.join("scores.jsonl");

    let engine = Arc::new(model.load()?);
    let cases = cases(*seed, limit.map_or(usize::MAX, NonZeroUsize::get), ending(&engine)?);
    let input = write_requests(&output.join("requests.jsonl"), &cases)?;
    let statistics = Statistic::GEOMETRIC.into_iter().chain([Statistic::LogProb]);
    let spec = Spec::default().statistics(statistics);
    let status = score::complete(&scores, input, cases.len(), &engine, model.precision, &spec)?;

    let scored = read_scores(&scores)?;
    ensure!(!scored.statistics.is_empty(), "no request was scored, so there is nothing to report");
    let figures = Figures::new(&scored);
    let run = format!("Seed {seed}, {} precision, on {}.", model.precision, engine.device());
    let name = model.model.as_deref().unwrap_or_default();
    write(&results, pages::results(&figures)?)?;
    write(&summary, pages::summary(&figures)?)?;
    write(&report, pages::html(name, &run, &scored, &figures))?;
    write(&chart, pages::svg(&figures))?;
    terminal::say(format_args!("the report is {}", output.join("report.html").display()));
    io::stdout().write_all(pages::for_terminal(&figures).as_bytes())?;
    Ok(status)
}

/// Returns what follows a response that is cut short, so that the end-of-text token comes once.
/// Most templates close every turn with it, and a second one would give the fault away.
fn ending(engine: &Engine) -> Result<&str> {
    let turn = engine.encoder.whole(&Request::new("Is it?", "It is"))?;
    let closing = &turn.tokens[turn.marks.response.end..];
    let missing = engine.encoder.end_of_text().filter(|(token, _)| !closing.contains(token));
    Ok(missing.map_or("", |(_, text)| text))
}

/// Writes the requests, and opens them as an input. An earlier run's requests are never replaced:
/// its scores belong to them.
fn write_requests(path: &Path, cases: &[Case]) -> Result<Input> {
    let lines: String = cases.iter().map(|case| format!("{}\n", json!(case))).collect();
    match fs::read(path) {
        Ok(earlier) if earlier == lines.as_bytes() => {}
        Ok(_) => bail!(
            "{} holds other requests, as of another --seed, --limit or model. Run as before, or \
             with another -o to start again",
            path.display()
        ),
        Err(_) => write(&WholeFile::new(path)?, lines)?,
    }
    Input::open(Some(path))
}

fn read_scores(path: &Path) -> Result<Scored> {
    let (mut input, mut reader) = (Input::open(Some(path))?, Reader::default());
    while let Some(Entry { line, record, fault, .. }) = input.next_entry()? {
        let added = fault.map(Error::Request).map_or_else(|| reader.add(&record), Err);
        added.with_context(|| format!("{}, line {line}", path.display()))?;
    }
    Ok(reader.finish())
}
