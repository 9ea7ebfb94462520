//! The passages that a question is to be answered from.

use gramlens_records::values::PASSAGE_KEYS;
use gramlens_records::{CONTEXT_KEY, Record};
use serde_json::Value;

use super::{Body, Message, Request, excerpt, text_of};
use crate::limits;
use crate::warning::Warning;

/// These stand before the passages and before the question. Probes were trained on them, so other
/// words would need a new version of the probe file.
const BEFORE_PASSAGES: &str = "Context: ";
const BEFORE_QUESTION: &str = "\n\nQuestion: ";

/// Writes the user's message for a question about these passages.
pub(super) fn with_passages(passages: &[&str], question: &str) -> String {
    let before_question = if question.is_empty() { "" } else { BEFORE_QUESTION };
    [BEFORE_PASSAGES, &passages.join("\n\n"), before_question, question].concat()
}

/// This is the text of all messages before the response, without its white space.
pub(super) struct Prompt(String);

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

/// Gives the messages before the response, or all of them if there is none.
pub(super) fn before_response(messages: &[Message]) -> &[Message] {
    match messages {
        [earlier @ .., last] if last["role"] == "assistant" => earlier,
        all => all,
    }
}

impl Prompt {
    pub fn of(messages: &[Message]) -> Self {
        // A tool's result is often JSON, in which a passage is escaped.
        let texts = before_response(messages).iter().map(text_of).flat_map(|text| {
            let strings = serde_json::from_str(&text).map(|json| strings_in(json).concat());
            [squeezed(&text), squeezed(&strings.unwrap_or_default())]
        });
        Self(texts.collect())
    }

    /// Says whether it has this text, however that is spaced or broken into lines.
    pub fn has(&self, text: &str) -> bool {
        self.0.contains(&squeezed(text))
    }
}

fn strings_in(json: Value) -> Vec<String> {
    match json {
        Value::String(text) => vec![text],
        Value::Array(members) => members.into_iter().flat_map(strings_in).collect(),
        Value::Object(members) => members.into_iter().flat_map(|it| strings_in(it.1)).collect(),
        _ => Vec::new(),
    }
}

/// Gives the texts that a value may hold as passages. Logs also use the keys of passages for token
/// ids and settings, so within objects and nested lists only prose counts.
fn possible_passages(json: Value) -> Vec<String> {
    const SHORTEST_PROSE: usize = 20;
    let is_plain = json.as_array().map_or(json.is_string(), |it| it.iter().all(Value::is_string));
    let is_prose =
        |text: &str| text.len() >= SHORTEST_PROSE && !text.bytes().all(|it| it.is_ascii_graphic());
    let mut texts = strings_in(json);
    texts.retain(|text| !text.trim().is_empty() && (is_plain || is_prose(text)));
    texts
}

impl Request {
    /// Reads the record's passages. If it names their key, those that the prompt lacks are put
    /// before the question. Otherwise the prompt stays as it is.
    pub(super) fn add_passages(&mut self, record: &Record) -> Result<(), String> {
        self.context_key = record.text(CONTEXT_KEY)?.filter(|key| !key.is_empty());
        let Some(key) = &self.context_key else {
            self.find_passages(record);
            return Ok(());
        };
        self.passages = record.passages()?;
        let (count, limit) = (self.passages.len(), limits::PASSAGES);
        if count > limit {
            return Err(format!("{count} passages are past the limit of {limit}: give fewer"));
        }
        if count == 0 {
            let message = format!("the record has no passage under {:?}", excerpt(key));
            self.warnings.push(Warning::new("no_passages", message));
        }
        let question = self.question_index();
        let (Body::Messages(messages) | Body::Question(messages)) = &mut self.body else {
            return Ok(());
        };
        let prompt = Prompt::of(messages);
        let unseen =
            Vec::from_iter(self.passages.iter().map(|it| it.trim()).filter(|it| !prompt.has(it)));
        if !unseen.is_empty() {
            let at = question.ok_or("the passages need a message of the user's to stand in")?;
            let text = with_passages(&unseen, &text_of(&messages[at]));
            messages[at].insert("content".into(), text.into());
        }
        Ok(())
    }

    /// Takes for passages the texts under the usual keys that the prompt has, and warns of others.
    fn find_passages(&mut self, record: &Record) {
        for key in PASSAGE_KEYS {
            let Ok(Some(json)) = record.value(key, "") else { continue };
            let prompt = Prompt::of(self.conversation().unwrap_or_default());
            let texts = possible_passages(json).into_iter().take(limits::PASSAGES);
            let (seen, unseen): (Vec<_>, Vec<_>) = texts.partition(|text| prompt.has(text));
            self.passages.extend(seen);
            if !unseen.is_empty() {
                let message = format!(
                    "the model does not see the text under {key:?}: pass --context {key} to put it \
                     into the prompt"
                );
                self.warnings.push(Warning::new("unseen_passages", message));
            }
        }
    }

    /// Takes the request's passages out of a question's text.
    pub(crate) fn without_passages(&self, question: String) -> String {
        let cut = |text: String, passage: &String| text.replacen(passage.trim(), "", 1);
        let rest = self.passages.iter().fold(question.clone(), cut);
        if let Some(laid_out) = rest.strip_prefix(BEFORE_PASSAGES) {
            let (gap, question) = laid_out.split_once(BEFORE_QUESTION).unwrap_or((laid_out, ""));
            if gap.trim().is_empty() {
                return question.into();
            }
        }
        if rest.trim().is_empty() { question } else { rest }
    }

    /// Gives the user's last message without the passages.
    pub(crate) fn question_alone(&self) -> String {
        self.without_passages(self.question_text().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::request::tests::{assert_refused, codes, read};
    use crate::request::{Request, text_of};

    #[test]
    fn passages_stand_before_the_question_in_every_form_of_record() {
        let expected = "Context: One.\n\nTwo.\n\nQuestion: When?";
        for (key, value) in [
            ("question", json!("When?")),
            ("prompt", json!("When?")),
            ("messages", json!([{"role": "user", "content": [{"type": "text", "text": "When?"}]}])),
        ] {
            let docs = [" One.\n", "", "Two."];
            let request =
                read(&json!({key: value, "docs": docs, "context_key": "docs", "response": "9"}));
            assert_eq!(request.question_text().unwrap(), expected);
            assert_eq!((request.question_alone(), codes(&request)), ("When?".into(), vec![]));
        }
    }

    #[test]
    fn prompt_that_has_the_passage_stays_as_it_is() {
        let passage = "The \"Aurora\" leaves\nat nine, señor.";
        let escaped = json!({"hits": [passage]}).to_string().replace('ñ', r"\u00f1");
        for (role, text) in
            [("system", format!("Use: {}", passage.replace('\n', "  "))), ("tool", escaped)]
        {
            let messages =
                json!([{"role": role, "content": text}, {"role": "user", "content": "When?"}]);
            for key in [None, Some("context")] {
                let record = json!({"messages": messages, "response": "9", "context": passage, "context_key": key});
                let request = read(&record);
                let texts = Vec::from_iter(request.conversation().unwrap().iter().map(text_of));
                assert_eq!(texts, [&text, "When?", "9"]);
                assert_eq!(
                    (codes(&request), &request.passages),
                    (vec![], &vec![passage.to_owned()])
                );
            }
        }
    }

    #[test]
    fn response_that_repeats_the_passage_is_not_the_prompt() {
        let record =
            json!({"prompt": "When?", "response": "At 9.", "doc": "At 9.", "context_key": "doc"});
        assert_eq!(read(&record).question_text().unwrap(), "Context: At 9.\n\nQuestion: When?");
    }

    #[test]
    fn passage_that_the_model_does_not_see_is_told() {
        let with =
            |key: &str, value| read(&json!({"prompt": "When?", "response": "9", key: value}));
        for key in ["context", "passage", "knowledge"] {
            let request = with(key, json!(["At nine."]));
            assert_eq!(codes(&request), ["unseen_passages"]);
            assert_eq!(request.question_text().unwrap(), "When?");
        }
        let text = "The ferry leaves at nine.";
        for nested in [json!([{"id": 1, "text": text}]), json!([["Ferry", [text]]])] {
            assert_eq!(codes(&with("context", nested)), ["unseen_passages"]);
        }
        for other in [json!([1, 2]), json!({"user": "a"}), json!(" ")] {
            assert_eq!(with("context", other), Request::new("When?", "9"));
        }
        assert_eq!(codes(&with("context_key", json!("dcos"))), ["no_passages"]);
    }

    #[test]
    fn summary_needs_no_question_and_passages_have_a_limit() {
        let record = |source| json!({"source": source, "response": "9", "context_key": "source"});
        let request = read(&record(json!("At nine.")));
        assert_eq!(request.question_text().unwrap(), "Context: At nine.");
        assert_eq!(codes(&request), ["no_question"]);
        let many = record(json!(vec!["a"; 1025])).to_string();
        assert_refused(Request::from_json(&many), &["1025 passages are past the limit"]);
    }
}
