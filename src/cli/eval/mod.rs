//! `gramlens eval`: labelled records in, the merit of each score or of a router out.

mod card;
mod json;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gramlens_pages::evaluation as pages;
use gramlens_records::whole_file::WholeFile;

use super::SUCCESS;
use super::input::InputArguments;
use crate::study::evaluation::{self, Targets};
use crate::study::spool::Spool;
use crate::terminal;

/// Measure how well each score tells wrong answers from right ones, or how a router did
#[derive(clap::Args)]
#[command(after_help = r#"A record is a result of `gramlens score` that has a label:
  {"question_id": 7, "correct": false, "risk": 0.83}
Records of `gramlens generate --max-risk` give accuracy, coverage and the fallback's share."#)]
pub(super) struct Arguments {
    /// Records as JSON Lines, a JSON array, CSV, TSV or Parquet [default: standard input]
    input: Option<PathBuf>,

    /// Write one JSON object in place of the tables
    #[arg(long)]
    json: bool,

    /// Also write a page with the figures, their charts and the riskiest records, as one HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Give the accuracy of these shares of the answers, the least risky ones
    #[arg(long, value_name = "SHARES", value_delimiter = ',', value_parser = share)]
    #[arg(default_value = "0.2,0.5,0.8")]
    coverage: Vec<f64>,

    /// Find the highest --max-risk at which the accepted answers have this accuracy
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = 0.9)]
    accuracy: f64,

    /// Find a --max-risk at which, with 95 % confidence, the error among accepted answers to new
    /// questions stays under this share
    #[arg(long, value_name = "SHARE", value_parser = error_share, allow_negative_numbers = true)]
    max_error: Option<f64>,

    #[command(flatten)]
    reading: InputArguments,
}

fn error_share(text: &str) -> Result<f64, &'static str> {
    let share = share(text).ok().filter(|share| *share < 1.0);
    share.ok_or("give a share above 0 and below 1, such as 0.1 for 10 %")
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or("give a share above 0 and at most 1, such as 0.8 for 80 %")
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let input = arguments.reading.open(arguments.input.as_deref())?;
    let file = arguments.report.as_ref().map(|path| WholeFile::check(path, &input, &[]));
    let file = file.transpose()?;
    let mut spool = file.as_ref().map(Spool::beside).transpose()?;
    let (records, left_out) = evaluation::read(input, spool.as_mut())?;
    if left_out.total() > 0 {
        terminal::say(&left_out);
    }
    let Arguments { ref coverage, accuracy, max_error, .. } = *arguments;
    let (findings, warnings) =
        evaluation::evaluate(records, &Targets { coverage, accuracy, max_error })?;
    for warning in &warnings {
        terminal::say(format_args!("warning: {}", warning.message()));
    }
    let text = match arguments.json {
        true => format!("{}\n", json::of(&findings, &left_out, &warnings)),
        false => pages::for_terminal(&findings),
    };
    // Neither output is lost to the other's failure.
    let printed = io::stdout().write_all(text.as_bytes()).context("cannot write the results");
    if let Some((file, spool)) = file.as_ref().zip(spool) {
        let name = arguments.input.as_deref().and_then(Path::file_name).filter(|name| *name != "-");
        let name = name.map(|name| name.to_string_lossy());
        let left_out = (left_out.total() > 0).then(|| format!("Records {left_out}."));
        let warnings = warnings.iter().map(|it| format!("Warning: {}.", it.message()));
        let remarks = Vec::from_iter(left_out.into_iter().chain(warnings));
        let card = |index| {
            let (line, record) = spool.get(index)?;
            Ok(card::of(index, line, &record, findings.detectors()))
        };
        let cards = pages::riskiest(&findings).into_iter().map(card).collect::<Result<_>>()?;
        let html = pages::html(&findings, name.as_deref(), &remarks, cards);
        file.write(|file| file.write_all(html.as_bytes()))?;
    }
    printed?;
    Ok(SUCCESS)
}
