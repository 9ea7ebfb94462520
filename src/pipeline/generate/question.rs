//! From an entry to its question, and from an answer to its record.

use gramlens_judge::{Against, Case, LABEL_KEYS};
use gramlens_records::Line;
use gramlens_records::choice::short_answer;
use gramlens_records::input::Entry;
use serde_json::Value;
use serde_json::value::RawValue;

use super::judging;
use crate::error::{Error, Result};
use crate::generation::{Answer, AnsweredBy, Generation};
use crate::probe::Probe;
use crate::request::{Message, Record, Request, RequestRecord, read_id, text_of};

/// Generation writes these keys, beside the label's, and so does not copy them from the input.
const OWN_KEYS: [&str; 17] = [
    "id",
    "question_id",
    "sample",
    "messages",
    "chat_template_kwargs",
    "response",
    "reasoning_content",
    "answer",
    "finish_reason",
    "references",
    "risk",
    "seen_in_training",
    "token_risks",
    "sentence_risks",
    "wrong_spans",
    "answered_by",
    "fallback_error",
];

/// A question holds what an entry asks, and the keys that its records repeat.
pub(crate) struct Question {
    line: usize,
    /// Each of its records begins with this `id` and `question_id`.
    ids: Line,
    /// These are the input's keys, less those about an earlier response.
    record: Record,
    pub task: Result<Task>,
}

/// A task is what the model is asked, and what its answer is judged by.
pub(crate) struct Task {
    pub request: Request,
    options: Vec<String>,
    references: Vec<String>,
}

/// Joins messages' texts as they stand where a system message has been folded into the next one.
fn joined(messages: &[Message]) -> String {
    messages.iter().map(|message| format!("\n\n{}", text_of(message))).collect()
}

fn is_copied(key: &str) -> bool {
    !OWN_KEYS.contains(&key) && !LABEL_KEYS.contains(&key)
}

fn raw<'a>(record: &'a Record, key: &str) -> Option<&'a RawValue> {
    serde_json::from_str(record.get(key)?).ok()
}

/// Names the key whose value becomes the `question_id`, if the record gives one.
fn id_key(record: &Record) -> Option<&'static str> {
    ["question_id", "id"].into_iter().find(|key| read_id(record, key).is_some())
}

impl Task {
    /// Takes what belongs to an earlier response out of the record.
    fn read(record: &mut Record) -> Result<Self> {
        let mut request = record.exchange()?;
        if request.conversation().is_none() {
            let message =
                r#"a question is text: give "question", "prompt" or "messages", not "tokens""#;
            return Err(Error::Request(message.into()));
        }
        let was_answered = request.drop_response();
        let references = Against::References.read(record, was_answered).map_err(Error::Request)?;
        if was_answered {
            record.remove("alternatives");
            // These choices are those of a logged completion.
            if record.get("choices").is_some_and(|json| json.starts_with("[{")) {
                record.remove("choices");
            }
        }
        let options = record.options().map_err(Error::Request)?;
        let asked = request.question_text().unwrap_or_default();
        let unseen = |key| {
            record.texts(key, "").is_ok_and(|all| all.iter().any(|it| !asked.contains(it.trim())))
        };
        if unseen("options") || options.is_empty() && unseen("choices") {
            return Err(Error::Request(
                r#"the model would not see the options: give a "question" with "options", and the right one's letter or text as "answer""#
                    .into(),
            ));
        }
        let request = Request { options: options.len(), ..request };
        let options = judging::options(record, &references).map_err(Error::Request)?;
        Ok(Self { request, options, references })
    }

    pub fn references(&self) -> Option<&[String]> {
        Some(&self.references[..]).filter(|references| !references.is_empty())
    }
}

impl Question {
    /// Reads an entry's question, with its passages where a `probe` had them in training.
    pub fn new(entry: &Entry, probe: Option<&Probe>) -> Self {
        let mut record = entry.record.clone();
        probe.iter().for_each(|probe| probe.name_passages(&mut record));
        let task = entry.whole().map_err(Error::Request).and_then(|_| Task::read(&mut record));
        let ids = match raw(&record, "id") {
            Some(id) => Line::default().with("id", id),
            None => Line::default().with("id", entry.number),
        };
        // Its number would not do, since the questions of another file have the same ones.
        let hash = task.as_ref().ok().map(|task| task.request.question_hash());
        let ids = match id_key(&record).and_then(|key| raw(&record, key)) {
            Some(given) => ids.with("question_id", given),
            None => ids.with_some("question_id", hash),
        };
        Self { line: entry.line, ids, record, task }
    }

    /// Lists each id of its records that is one of the input's, with that one's key.
    #[cfg(feature = "python")]
    pub fn given_ids(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let id = self.record.get("id").map(|_| ("id", "id"));
        id.into_iter().chain(id_key(&self.record).map(|key| ("question_id", key)))
    }

    /// Gives the input's keys that its records repeat.
    pub fn copied(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.record.entries().filter(|(key, _)| is_copied(key))
    }

    fn head(&self, sample: u64) -> Line {
        self.ids.clone().with("sample", sample).with_all(self.copied())
    }

    /// Writes a sample's record up to its label, and gives the case to judge if there is one.
    pub fn record(
        &self,
        sample: u64,
        answer: &Result<Answer>,
        generation: &Generation,
    ) -> (Line, Option<Case>) {
        match answer {
            Ok(answer) => self.answered(sample, answer, generation),
            Err(error) => (self.failed(sample, error), None),
        }
    }

    /// The record of a failure keeps all of the question, so that it can be asked again.
    fn failed(&self, sample: u64, error: &Error) -> Line {
        let given = |line: Line, key| line.with_some(key, raw(&self.record, key));
        let line = match &self.task {
            Ok(task) => {
                let messages = self.record.get("messages").and(task.request.conversation());
                let line = self.head(sample).with_some("messages", messages);
                given(line, "chat_template_kwargs").with_some("references", task.references())
            }
            Err(_) => ["messages", "chat_template_kwargs", "response", "answer", "references"]
                .into_iter()
                .fold(self.head(sample), given),
        };
        line.with("error", format!("line {}: {error}", self.line))
    }

    fn answered(
        &self,
        sample: u64,
        answer: &Answer,
        generation: &Generation,
    ) -> (Line, Option<Case>) {
        let task = self.task.as_ref().expect("only a task is answered");
        let Answer { asked, risk, answered_by, .. } = answer;
        let whole = answer.text().map(|text| asked.answered(text, answer.reasoning()));
        let own = answer.text().filter(|_| *answered_by == AnsweredBy::Model);
        let probed = generation.probe.as_ref();
        let per_token = probed.filter(|probe| probe.is_per_token());
        let line = (self.head(sample))
            .with("messages", whole.as_ref().unwrap_or(asked).conversation())
            .with("chat_template_kwargs", &asked.template_variables)
            .with("response", answer.text())
            .with_some("reasoning_content", answer.reasoning())
            .with_some("answer", own.and_then(|text| short_answer(text, asked.options)))
            .with("finish_reason", answer.finish_reason)
            .with_some("references", task.references())
            .with_some("risk", probed.map(|_| risk))
            .with_some("seen_in_training", probed.map(|_| answer.seen_in_training))
            .with_some("token_risks", per_token.map(|_| answer.token_risks()))
            .with_some("sentence_risks", per_token.map(|_| answer.sentence_risks()))
            .with_some("answered_by", generation.max_risk.map(|_| answered_by))
            .with_some("fallback_error", answer.fallback_error())
            .with("warnings", answer.warnings());
        if answer.text().is_none()
            && *answered_by == AnsweredBy::Model
            && task.references().is_some()
        {
            return (
                line.with("unlabelled", "the reasoning never ended, so there is no answer"),
                None,
            );
        }
        let case = answer.text().zip(task.references()).map(|(response, references)| Case {
            question: self.record.bare_question(&task.request),
            passages: judging::passages(&self.record, &task.request),
            options: task.options.clone(),
            response: response.into(),
            against: Against::References,
            evidence: references.into(),
        });
        (line, case)
    }

    /// Says whether an earlier run wrote `record` for this sample of this question.
    pub fn has_record(&self, sample: u64, record: &Record) -> bool {
        let is_head = |key: &str| is_copied(key) || OWN_KEYS[..3].contains(&key);
        // A `question_id` that was not given may be a hash as an earlier release made it.
        let is_given = read_id(&self.record, "question_id").is_some();
        let comparable = |record: &Record| {
            let is_compared = |key: &str| is_head(key) && (is_given || key != "question_id");
            Line::default().with_all(record.entries().filter(|(key, _)| is_compared(key)))
        };
        let same_question = match (&self.task, Task::read(&mut record.clone())) {
            (Ok(task), Ok(written)) => {
                let [given, asked] = [task, &written].map(|it| it.request.conversation());
                // The key `system` is compared as it stands, since an earlier release only copied it.
                let given = given.map(|messages| match messages {
                    [first, rest @ ..]
                        if self.record.text("system") == Ok(Some(text_of(first))) =>
                    {
                        rest
                    }
                    all => all,
                });
                let variables = &written.request.template_variables;
                let is_set = |(name, value): (&String, &Value)| variables.get(name) == Some(value);
                asked.zip(given).is_some_and(|(asked, given)| {
                    asked.ends_with(given) || joined(asked).ends_with(&joined(given))
                }) && task.request.template_variables.iter().all(is_set)
                    && task.references == written.references
            }
            (Ok(_), Err(_)) => false,
            (Err(error), _) => {
                self.failed(sample, error) == Line::default().with_all(record.all_entries())
            }
        };
        same_question && comparable(record) == comparable(&Record::read(&self.head(sample).end()).0)
    }
}
