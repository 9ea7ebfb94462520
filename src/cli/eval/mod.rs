//! `gramlens eval`: labelled records in, the merit of each score or of a router out.

mod card;
mod charts;
mod json;
mod page;
mod read;
mod spool;
mod table;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gramlens_fit::auroc::{Estimate, Questions};
use gramlens_fit::detectors::{Evaluation, Kind};
use gramlens_fit::guarantee::Guarantee;
use gramlens_fit::routing::Routing;

use self::read::{Labelled, Records};
use self::spool::Spool;
use super::input::Input;
use super::whole_file::WholeFile;
use super::{SUCCESS, terminal};
use crate::study::labels::LeftOut;
use crate::warning::Warning;

/// With fewer answers of one class, resampling understates the uncertainty.
const FEW: usize = 10;

/// Measure how well each score tells wrong answers from right ones, or how a router did
#[derive(clap::Args)]
#[command(after_help = r#"A record is a result of `gramlens score` that has a label:
  {"question_id": 7, "correct": false, "risk": 0.83}
Records of `gramlens generate --max-risk` give accuracy, coverage and the fallback's share."#)]
pub(super) struct Arguments {
    /// Records as JSON Lines or one JSON array [default: standard input]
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
}

fn error_share(text: &str) -> Result<f64, &'static str> {
    let share = share(text).ok().filter(|share| *share < 1.0);
    share.ok_or("give a share above 0 and below 1, such as 0.1 for 10 %")
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or("give a share above 0 and at most 1, such as 0.8 for 80 %")
}

struct Report {
    records: usize,
    questions: usize,
    left_out: LeftOut,
    warnings: Vec<Warning>,
    figures: Figures,
}

enum Figures {
    Detectors {
        accuracy: Estimate,
        wanted_accuracy: f64,
        detectors: Vec<Evaluation>,
        guarantee: Option<Guarantee>,
    },
    Routing(Routing),
}

impl Report {
    fn new(questions: &Questions, left_out: LeftOut, figures: Figures) -> Self {
        let (records, questions) = (questions.of.len(), questions.count);
        Self { records, questions, left_out, warnings: Vec::new(), figures }
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let input = Input::open(arguments.input.as_deref())?;
    let file = arguments.report.as_ref().map(|path| WholeFile::check(path, &input, &[]));
    let file = file.transpose()?;
    let mut spool = file.as_ref().map(Spool::beside).transpose()?;
    let (records, left_out) = read::all(input, spool.as_mut())?;
    if left_out.total() > 0 {
        terminal::say(&left_out);
    }
    let report = match records {
        Records::Labelled(labelled) => judge_detectors(labelled, left_out, arguments)?,
        Records::Routed(routed, questions) => {
            ensure!(
                arguments.max_error.is_none(),
                "--max-error cannot use routed records, which lack the model's own answers above \
                 their threshold: run `gramlens generate --probe` without --max-risk"
            );
            Report::new(&questions, left_out, Figures::Routing(Routing::new(&routed, &questions)))
        }
    };
    for warning in &report.warnings {
        terminal::say(format_args!("warning: {}", warning.message()));
    }
    let text = if arguments.json { format!("{}\n", json::of(&report)) } else { table::of(&report) };
    // Neither output is lost to the other's failure.
    let printed = io::stdout().write_all(text.as_bytes()).context("cannot write the results");
    if let Some((file, spool)) = file.as_ref().zip(spool) {
        let name = arguments.input.as_deref().and_then(Path::file_name).filter(|name| *name != "-");
        let html =
            page::of(&report, name.map(|name| name.to_string_lossy()).as_deref(), spool)?.html();
        file.write(|file| file.write_all(html.as_bytes()))?;
    }
    printed?;
    Ok(SUCCESS)
}

fn judge_detectors(labelled: Labelled, left_out: LeftOut, arguments: &Arguments) -> Result<Report> {
    let Labelled { answers, columns } = labelled;
    let (count, wrong) = (answers.wrong.len(), answers.wrong_count());
    let (rarest, class) = (wrong, "wrong").min((count - wrong, "right"));
    ensure!(
        rarest > 0,
        "there is one class only: of {count} labelled answers none is {class}. A score can only be \
         judged on both right and wrong answers: add questions"
    );
    ensure!(
        !columns.is_empty(),
        r#"no labelled record has a score such as "risk": run them through `gramlens score` first"#
    );

    ensure!(
        arguments.max_error.is_none()
            || columns.iter().any(|it| it.detector.kind == Kind::Probability),
        r#"--max-error finds a threshold on "risk", which no labelled record has: run them through `gramlens score --probe` first"#
    );

    let (mut detectors, mut warnings) = (Vec::new(), Vec::new());
    for column in columns {
        let (name, having) = (column.detector.name, column.count());
        let Some(it) = column.evaluate(&answers, &arguments.coverage, arguments.accuracy) else {
            let message = format!(
                "{name} is not evaluated: of the {having} records that have it, too few questions \
                 have a right answer or too few a wrong one"
            );
            warnings.push(Warning::new("too_few_labels", message));
            continue;
        };
        if it.detector.kind == Kind::Probability && it.calibration.is_none() {
            let message = format!(
                "{name} has values outside 0 to 1, so it is no probability: it is judged as a \
                 ranking, without calibration or a threshold"
            );
            warnings.push(Warning::new("not_a_probability", message));
        }
        detectors.push(it);
    }
    if detectors.is_empty() {
        bail!("{}: add questions", warnings[0].message());
    }
    let guarantee = arguments.max_error.map(|max_error| {
        // `risk` is the first detector, so the first warning says what is wrong with it.
        let found = detectors.iter().find_map(|it| it.guarantee(&answers, max_error));
        found.with_context(|| {
            format!("--max-error has no risk to work with: {}", warnings[0].message())
        })
    });
    let guarantee = guarantee.transpose()?;
    if rarest < FEW {
        let message = format!(
            "the {class} answers number only {rarest}, so the intervals are too narrow: add questions"
        );
        warnings.push(Warning::new("few_answers", message));
    }
    let (accuracy, wanted_accuracy) = (answers.accuracy(), arguments.accuracy);
    let figures = Figures::Detectors { accuracy, wanted_accuracy, detectors, guarantee };
    Ok(Report { warnings, ..Report::new(&answers.questions, left_out, figures) })
}
