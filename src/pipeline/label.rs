//! Adds `correct`, and perhaps `wrong_spans`, to records that have a response.

use std::thread;

use anyhow::Result;
use gramlens_judge::{Against, Case, Judge, LABEL_KEYS, Label};
use gramlens_records::input::{Entry, Input};
use gramlens_records::ordered::{self, GROUP, Places};
use gramlens_records::reasoning::REASONING_KEYS;
use gramlens_records::results::Settings;
use gramlens_records::{CONTEXT_KEY, Line, Record};
use serde_json::json;

use super::judging::{self, Unjudged};
use super::labelled::LabelJob;
use crate::engine::pass_on;
use crate::request::{Request, RequestRecord, has_conversation};

/// Says which of the input's labels stay.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Keep {
    /// Only the labels that no judge of gramlens made stay.
    Given,
    All,
    None,
}

/// A labeller holds all that shapes the labels of a run.
pub(crate) struct Labeller {
    pub judge: Judge,
    /// The default is the references, and with `spans` whatever a record has.
    pub against: Option<Against>,
    pub keep: Keep,
    /// The judge quotes what is wrong, and does not only say whether anything is.
    pub spans: bool,
}

/// Counts what a run's records do not show.
#[derive(Default)]
pub(crate) struct Remarks {
    /// So many records kept their own label.
    pub kept: usize,
    /// So many went to the judge with neither references nor passages.
    pub without_evidence: usize,
}

impl Labeller {
    /// Gives `write` each entry's record, in order.
    pub fn run(
        &self,
        input: Input,
        write: &mut (dyn FnMut(String) -> Result<()> + Send),
    ) -> Result<Remarks> {
        let mut remarks = Remarks::default();
        let label = if self.spans { Judge::spans } else { Judge::label };
        let ended = thread::scope(|scope| {
            let judging = judging::serve(scope, &self.judge, label);
            let mut start = |entries: Vec<Entry>, places: &Places| {
                for entry in entries {
                    let (line, place) = (head(&entry), places.take()?);
                    let flow = match self.task(&entry) {
                        Task::Judge(case) => {
                            remarks.without_evidence += usize::from(case.evidence.is_empty());
                            pass_on(&judging, Unjudged { case, line, place })
                        }
                        Task::Write(label) => place.fill(self.judge.mark(line, label).end()),
                        Task::Keep => {
                            remarks.kept += 1;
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
            ordered::run_in_groups(None, input, GROUP, &mut start, write)
        });
        self.judge.check()?;
        ended.map(|()| remarks)
    }

    pub fn settings(&self) -> Settings {
        let mut options = json!({
            "version": 1,
            "command": "label",
            "judge": self.judge.fingerprint(),
            "against": self.against(),
            "keep": self.keep,
        });
        if self.spans {
            options["spans"] = true.into();
        }
        Settings::new("labelled", options)
    }

    /// Gives what every record is held against, unless each has its own.
    fn against(&self) -> Option<Against> {
        self.against.or((!self.spans).then_some(Against::References))
    }

    fn task(&self, entry: &Entry) -> Task {
        let (record, keep) = (&entry.record, self.keep);
        if entry.fault.is_some() {
            return Task::Unreadable;
        }
        let may_stay = keep != Keep::None && has_label(record);
        match case(record, self.against()) {
            Ok(Ok(case)) if !may_stay || is_judged(record) && keep == Keep::Given => {
                Task::Judge(case)
            }
            Ok(Err(lack)) if !may_stay => Task::Write(Label::Undecided(entry.located(lack))),
            Err(error) if !may_stay => Task::Write(Label::Failed(entry.located(error))),
            _ => Task::Keep,
        }
    }
}

impl LabelJob for Labeller {
    fn records_per_entry(&self) -> u64 {
        1
    }

    fn is_record_of(&self, entry: &Entry, _: u64, record: &Record) -> bool {
        if head(entry) != without_label(record) {
            return false;
        }
        // A label that stays must be the input's as it is now. Any other must be a judge's, but it
        // need not be what this release's judge would say.
        match self.task(entry) {
            Task::Keep => label_of(&entry.record) == label_of(record),
            _ => !has_label(record) || is_judged(record),
        }
    }
}

fn label_of(record: &Record) -> [Option<&str>; LABEL_KEYS.len()] {
    LABEL_KEYS.map(|key| record.get(key))
}

/// A label that cannot be read is still somebody's, and `train` and `eval` tell of it.
fn has_label(record: &Record) -> bool {
    record.flag("correct") != Ok(None) || has_spans(record)
}

fn has_spans(record: &Record) -> bool {
    record.wrong_spans("") != Ok(None)
}

/// Says whether a judge of gramlens made a record's label. Only a model can have made its spans.
fn is_judged(record: &Record) -> bool {
    let name = record.get("labelled_by").unwrap_or_default().trim_matches('"');
    Judge::is_name(name) && !(has_spans(record) && name == Judge::Match.name())
}

fn without_label(record: &Record) -> Line {
    Line::default().with_all(record.all_entries().filter(|(key, _)| !LABEL_KEYS.contains(key)))
}

/// Writes an entry's record, up to its label.
fn head(entry: &Entry) -> Line {
    let Some(fault) = &entry.fault else { return without_label(&entry.record) };
    let mut record = entry.record.clone();
    record.remove("error");
    without_label(&record).with("error", entry.located(fault))
}

enum Task {
    Judge(Case),
    /// There is nothing to judge, and this label says why.
    Write(Label),
    Keep,
    Unreadable,
}

/// Says why a blank response is no answer to judge, if the record tells.
fn why_blank(record: &Record, request: Option<&Request>) -> Option<&'static str> {
    let reply = request.and_then(|request| request.conversation()?.last());
    let in_reply = |key| reply?.get(key)?.as_str().map(String::from);
    let texts = REASONING_KEYS.map(in_reply);
    let apart = record.text("reasoning_content").ok().flatten();
    if texts.into_iter().chain([apart]).flatten().any(|text| !text.trim().is_empty()) {
        Some("no answer follows the reasoning")
    } else if reply?.contains_key("tool_calls") {
        Some("the response only calls a tool")
    } else {
        let is_cut_off = request?.warnings.iter().any(|it| it.code() == "cut_off");
        is_cut_off.then_some("the response was cut off before its first word")
    }
}

/// Reads the case to judge, or says what the record lacks for one. Without `wanted`, it has the
/// record's references, or else its passages, or else no evidence.
fn case(record: &Record, wanted: Option<Against>) -> Result<Result<Case, &'static str>, String> {
    let has = |key: &&str| record.get(key).is_some();
    let is_exchange = has_conversation(record) || has(&CONTEXT_KEY);
    let request =
        is_exchange.then(|| record.exchange()).transpose().map_err(|it| it.to_string())?;
    let response = match &request {
        Some(request) => request.response_text(),
        None => record.text("response")?,
    };
    let is_blank = response.as_ref().is_none_or(|text| text.trim().is_empty());
    if is_blank && let Some(cause) = why_blank(record, request.as_ref()) {
        return Ok(Err(cause));
    }
    let Some(response) = response else { return Ok(Err(r#"there is no "response" to judge"#)) };
    let against = match wanted {
        Some(against) => against,
        None if Against::References.read(record, true)?.is_empty() => Against::Context,
        None => Against::References,
    };
    let evidence = against.read(record, true)?;
    if !evidence.is_empty() || wanted.is_none() {
        let (question, passages) = match &request {
            Some(request) => (record.bare_question(request), judging::passages(record, request)),
            None => (String::new(), record.passages().unwrap_or_default()),
        };
        let options = match against {
            Against::References => judging::options(record, &evidence)?,
            Against::Context => record.options()?,
        };
        return Ok(Ok(Case { question, passages, options, response, against, evidence }));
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
