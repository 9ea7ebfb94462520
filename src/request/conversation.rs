//! Finds a record's conversation, under whichever keys it stands.

use gramlens_records::values::{text, typed};
use gramlens_records::{CONTEXT_KEY, Record};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::logs::{self, responses};
use super::opening::with_options;
use super::passages::Prompt;
use super::{Body, Message, keys, message, text_of};
use crate::warning::Warning;

/// A log is a record, and the API call that it may hold under `request`.
pub(super) struct Log<'a> {
    record: &'a Record,
    call: Value,
}

impl<'a> Log<'a> {
    pub fn new(record: &'a Record) -> Result<Self, String> {
        let call = record.get("request").filter(|json| json.starts_with('{'));
        let call = call.map(|json| typed("request", json, "an object")).transpose()?;
        Ok(Self { record, call: call.map(logs::unwrap_body).unwrap_or_default() })
    }

    /// Reads a key of the record itself, or else of the call.
    fn value<T: DeserializeOwned>(&self, key: &str, expected: &str) -> Result<Option<T>, String> {
        match self.record.get(key) {
            Some(json) => typed(key, json, expected),
            None => typed(key, &self.call[key].to_string(), expected),
        }
    }

    fn has(&self, key: &str) -> bool {
        self.record.get(key).is_some() || !self.call[key].is_null()
    }

    pub fn template_variables(&self) -> Result<Map<String, Value>, String> {
        Ok(self.value("chat_template_kwargs", "an object")?.unwrap_or_default())
    }

    pub fn tools(&self) -> Result<Option<Vec<Value>>, String> {
        const EXPECTED: &str = "a list of JSON schemas";
        // ShareGPT has the list's JSON in a string.
        let tools: Option<Vec<Value>> = match self.value::<String>("tools", "") {
            Ok(Some(json)) if ["", "[]"].contains(&json.trim()) => None,
            Ok(Some(json)) => typed("tools", &json, EXPECTED)?,
            _ => self.value("tools", EXPECTED)?,
        };
        // The Responses API writes an empty list for no tools, which a template may announce.
        let is_of_responses = self.is_of_responses();
        let tools = tools.filter(|tools| !(is_of_responses && tools.is_empty()));
        let read = |tool| logs::read_tool(tool, is_of_responses);
        Ok(tools.map(|tools| tools.into_iter().map(read).collect()))
    }

    fn is_of_responses(&self) -> bool {
        !self.call["input"].is_null() || keys::has_input_of_responses(self.record)
    }

    /// Reads the messages. An open request may lack its response.
    pub fn conversation(&self, is_open: bool, warnings: &mut Vec<Warning>) -> Result<Body, String> {
        let listed = self.value("messages", "a list of messages")?;
        let listed = listed.map(|it| logs::read_messages(it, warnings)).transpose()?;
        let (mut messages, is_bare) = match listed.filter(|messages| !messages.is_empty()) {
            Some(messages) => (messages, false),
            None => self.unlisted(is_open, warnings)?,
        };
        let system = self.system(&messages, warnings)?;
        // A system prompt takes the place of a bare question's opening.
        let body = if is_bare && system.is_none() { Body::Question } else { Body::Messages };
        messages.splice(..0, system);
        self.add_response(&mut messages, warnings)?;
        Ok(body(messages))
    }

    /// Reads a conversation that is not under `messages`, and says whether it is a bare question.
    fn unlisted(
        &self,
        is_open: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<(Vec<Message>, bool), String> {
        let record = self.record;
        let has_response = record.get("response").is_some();
        let get = |key| record.get(key).filter(|_| is_open || has_response);
        let asking = |text| vec![message("user".into(), text)];
        let turns =
            keys::TURNS.iter().find(|key| record.get(key).is_some_and(|it| it.starts_with("[{")));
        let messages = if let Some(prompt) = get("prompt") {
            asking(text(r#""prompt""#, prompt)?)
        } else if let Some(question) = get("question") {
            let question = with_options(&text(r#""question""#, question)?, &record.options()?);
            return Ok((asking(question), true));
        } else if let Some(key) = turns {
            logs::read_messages(
                record.value(key, "a list of turns")?.unwrap_or_default(),
                warnings,
            )?
        } else if self.is_of_responses() {
            self.of_responses(warnings)?
        } else if record.get("messages").is_some() {
            return Err(r#""messages" is empty"#.into());
        } else if has_response
            && record.get(CONTEXT_KEY).is_some()
            && !record.passages()?.is_empty()
        {
            // A summary has a source and no question.
            let message =
                r#"there is no "question" or "prompt", so the passages are all of the prompt"#;
            warnings.push(Warning::new("no_question", message));
            asking(String::new())
        } else {
            return Err(keys::nothing_to_score(record, is_open));
        };
        Ok((messages, false))
    }

    fn of_responses(&self, warnings: &mut Vec<Warning>) -> Result<Vec<Message>, String> {
        // A response repeats the settings of its call, which a log may therefore leave out.
        let response = self.record.value("response", "").ok().flatten().filter(Value::is_object);
        let repeated = response.map(logs::unwrap_body).unwrap_or_default();
        responses::warn_of_stored_turns(|key| self.has(key) || !repeated[key].is_null(), warnings);
        let instructions = self.value("instructions", "a text")?;
        let instructions = instructions.or_else(|| repeated.get("instructions").cloned());
        let instructions = instructions.filter(|it| !it.is_null() && it != "");
        let mut messages = Vec::from_iter(instructions.map(logs::read_system).transpose()?);
        let input = self.value("input", "a text or a list of items")?.unwrap_or_default();
        messages.extend(responses::read_items(input, warnings)?);
        if let (None, Some(output)) =
            (self.record.get("response"), self.record.value::<Value>("output", "a list")?)
        {
            let status = self.record.text("status").ok().flatten();
            messages
                .extend(logs::read_reply(json!({"output": output, "status": status}), warnings)?);
        }
        Ok(messages)
    }

    /// Reads the system prompt that stands beside the messages, unless they have it already.
    fn system(
        &self,
        messages: &[Message],
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<Message>, String> {
        let is_prompt = |it: &Value| it.is_string() || it[0]["text"].is_string();
        let Some(system) = self.value("system", "").ok().flatten().filter(is_prompt) else {
            return Ok(None);
        };
        let system = logs::read_system(system)?;
        let text = text_of(&system);
        // In a table of results, this key often names the system that answered.
        let is_name = self.call["system"].is_null() && text.bytes().all(|it| it.is_ascii_graphic());
        // Only a record's own keys may repeat each other.
        let is_all_of_call = ["system", "messages", "prompt", "question"]
            .iter()
            .all(|key| self.record.get(key).is_none());
        let has_other = messages.iter().any(|message| message["role"] == "system");
        let may_be_copy = text.trim().is_empty() || has_other || !is_all_of_call;
        let cause = if may_be_copy && Prompt::of(messages).has(&text) {
            return Ok(None);
        } else if is_name {
            "it is one word, as a name is"
        } else if has_other {
            "the conversation has another system message"
        } else {
            return Ok(Some(system));
        };
        let message =
            format!(r#""system" is only copied, and is no system prompt, because {cause}"#);
        warnings.push(Warning::new("ignored_key", message));
        Ok(None)
    }

    fn add_response(
        &self,
        messages: &mut Vec<Message>,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), String> {
        let record = self.record;
        // Beside a conversation that already ends in a response, text under "response" is a copy.
        let answered = messages.last().is_some_and(|last| last["role"] == "assistant");
        // A "response" that is null says that nobody answered when the question was asked again.
        let is_reply = record.get("role") == Some(r#""assistant""#)
            && record.get("content").is_some()
            && record.position("response").is_none();
        match (record.get("response"), record.get("choices")) {
            (Some(json), _) if json.starts_with('{') => {
                logs::add_reply(messages, typed("response", json, "an object")?, warnings)?;
            }
            _ if answered => {}
            (Some(json), _) => {
                let mut response = message("assistant".into(), text(r#""response""#, json)?);
                let reasoning = record.text("reasoning_content").ok().flatten();
                response.extend(reasoning.map(|it| ("reasoning_content".into(), it.into())));
                messages.push(response);
            }
            (None, Some(json)) if json.starts_with("[{") => {
                let choices: Value = typed("choices", json, "a list")?;
                messages.extend(logs::read_reply(json!({ "choices": choices }), warnings)?);
            }
            _ if is_reply => {
                let [content, stop_reason] =
                    ["content", "stop_reason"].map(|key| record.value::<Value>(key, "JSON"));
                let reply =
                    json!({"role": "assistant", "content": content?, "stop_reason": stop_reason?});
                messages.extend(logs::read_reply(reply, warnings)?);
            }
            _ => warnings.extend(keys::misspelt(record, &["response"])),
        }
        Ok(())
    }
}
