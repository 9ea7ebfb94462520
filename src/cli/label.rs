//! `gramlens label`: adds `correct` to records that have a response.

use std::path::PathBuf;
use std::thread;

use anyhow::{Result, bail};
use serde_json::json;

use super::input::{Entry, Input};
use super::judging::{self, JudgeArguments, Line, Report, Unjudged};
use super::ordered::{self, GROUP, Places};
use super::results::{self, Results, Settings};
use super::{FAILURE, Usage, terminal};
use crate::engine::pass_on;
use crate::error::Error;
use crate::request::Record;
use crate::spec::{Device, Precision};
use crate::study::judge::{Against, Case, Judge, Label};
use crate::study::labels::flag;

/// Mark responses as right or wrong, against references or a retrieved context
#[derive(clap::Args)]
#[command(
    after_help = r#"A record is one JSON object on a line, with a question, prompt or messages:
  {"question": "Where is Lima?", "response": "In Peru.", "references": ["Peru"]}
  {"prompt": "Where is Lima?", "response": "In Peru.", "context": "Lima is Peru's capital."}

Exit status: 0 done; 1 a record has an error, the judge failed, or nothing could be labelled;
2 wrong usage."#
)]
pub(super) struct Arguments {
    /// Records as JSON Lines or one JSON array [default: standard input]
    input: Option<PathBuf>,

    /// Where to write JSON Lines [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Keep the records that the output file has, and label the ones after them
    #[arg(long, requires = "output")]
    resume: bool,

    /// What a response must agree with; context needs --judge
    #[arg(long, default_value = "references", ignore_case = true)]
    against: Against,

    /// Which of the input's labels stay: those that no judge of gramlens made, all, or none
    #[arg(long, default_value = "given", ignore_case = true)]
    keep: Keep,

    #[command(flatten)]
    judge: JudgeArguments,

    /// Where a local judge runs: auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: Device,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Keep {
    Given,
    All,
    None,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { against, keep, resume, .. } = *arguments;
    if against == Against::Context && !arguments.judge.is_model() {
        let message = "only a model can tell what a context supports: add --judge URL|MODEL";
        bail!(Usage(message.into()));
    }
    let (mut input, output) =
        (Input::open(arguments.input.as_deref())?, arguments.output.as_deref());
    results::check(output, resume, &input, None)?;
    let judge = arguments.judge.open(arguments.device, Precision::default())?;

    let options = json!({
        "version": 1,
        "command": "label",
        "judge": judge.fingerprint(),
        "against": against,
        "keep": keep,
    });
    let mut report =
        Report::new(Results::open(output, resume, Settings::new("labelled", options))?);
    if resume {
        report.resume(&mut input, 1, |entry, _, record| head(entry) == without_label(record))?;
    }

    let mut kept = 0;
    thread::scope(|scope| {
        let judging = judging::serve(scope, &judge);
        let start = |entries: Vec<Entry>, places: &Places| {
            for entry in entries {
                let (line, place) = (head(&entry), places.next()?);
                let flow = match task(&entry, against, keep) {
                    Task::Judge(case) => pass_on(&judging, Unjudged { case, line, place }),
                    Task::Write(label) => place.fill(line.label(label, &judge).end()),
                    Task::Keep => {
                        kept += 1;
                        place.fill(Line::default().with_all(entry.record.all_entries()).end())
                    }
                    Task::Unreadable => place.fill(line.end()),
                };
                if flow.is_break() {
                    break;
                }
            }
            Ok(())
        };
        ordered::run(None, input, GROUP, start, |line| report.write(line))
    })?;

    let tally = report.finish()?;
    if kept > 0 {
        terminal::say(format_args!("kept {kept} of the input's labels: see --keep"));
    }
    let status = tally.say();
    Ok(if tally.records > 0 && tally.right + tally.wrong == 0 { FAILURE } else { status })
}

fn without_label(record: &Record) -> Line {
    Line::default()
        .with_all(record.all_entries().filter(|(key, _)| !Line::LABEL_KEYS.contains(key)))
}

/// An entry's record, up to its label.
fn head(entry: &Entry) -> Line {
    let Some(fault) = &entry.fault else { return without_label(&entry.record) };
    let mut record = entry.record.clone();
    record.remove("error");
    without_label(&record).with("error", format!("line {}: {fault}", entry.line))
}

enum Task {
    Judge(Case),
    /// Why there is nothing to judge.
    Write(Label),
    Keep,
    Unreadable,
}

fn task(entry: &Entry, against: Against, keep: Keep) -> Task {
    let record = &entry.record;
    if entry.fault.is_some() {
        return Task::Unreadable;
    }
    // A label that cannot be read is still somebody's, and `train` and `eval` tell of it.
    let may_stay = keep != Keep::None && flag(record, "correct") != Ok(None);
    let is_judged =
        record.get("labelled_by").is_some_and(|it| Judge::is_name(it.trim_matches('"')));
    let located = |cause: &dyn std::fmt::Display| format!("line {}: {cause}", entry.line);
    match case(record, against) {
        Ok(Ok(case)) if !may_stay || is_judged && keep == Keep::Given => Task::Judge(case),
        Ok(Err(lack)) if !may_stay => Task::Write(Label::Undecided(located(&lack))),
        Err(error) if !may_stay => Task::Write(Label::Failed(located(&error))),
        _ => Task::Keep,
    }
}

/// The case, or what the record lacks for one.
fn case(record: &Record, against: Against) -> Result<Result<Case, &'static str>, Error> {
    let has = |key: &&str| record.get(key).is_some();
    let (question, response) = if ["question", "prompt", "messages", "request"].iter().any(has) {
        let request = record.exchange()?;
        (record.bare_question(&request), request.response_text())
    } else {
        (String::new(), record.text("response")?)
    };
    let Some(response) = response else { return Ok(Err(r#"there is no "response" to judge"#)) };
    let evidence = against.read(record, true)?;
    if !evidence.is_empty() {
        return Ok(Ok(Case { question, options: record.options()?, response, against, evidence }));
    }
    Ok(Err(match against {
        Against::Context => r#"there is no "context", "passage" or "knowledge""#,
        Against::References
            if Against::Context.read(record, true).is_ok_and(|it| !it.is_empty()) =>
        {
            r#"there are no "references": to judge by its context, pass --against context"#
        }
        Against::References if has(&"answer") => {
            r#""answer" is the response's own: if it is the right one, rename it to "references""#
        }
        Against::References => r#"there are no "references""#,
    }))
}
