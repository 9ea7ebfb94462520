//! Tells one question from another, by hashes that files keep.

use gramlens_records::Record;
use sha2::{Digest, Sha256};

use super::opening::short_opening_length;
use super::passages::before_response;
use super::{Body, Request, text_of};

/// Hashes a text, whatever its letter case and spacing.
pub(crate) fn text_hash(text: &str) -> String {
    let plain = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    Sha256::digest(plain)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reads an id as text. A blank one is absent, and pandas' `7.0` is `7`.
pub(crate) fn read_id(record: &Record, key: &str) -> Option<String> {
    let json = record.get(key)?;
    let id = match record.text(key) {
        Ok(Some(text)) if json.starts_with('"') => text,
        _ => json.strip_suffix(".0").unwrap_or(json).into(),
    };
    (!id.trim().is_empty()).then_some(id)
}

impl Request {
    /// Hashes the user's last message alone. States files and probe files before version 3 know a
    /// question by this.
    pub(crate) fn message_hash(&self) -> String {
        text_hash(&match &self.body {
            Body::Tokens(tokens) => {
                let prompt = tokens.iter().take(self.response_start.unwrap_or(usize::MAX));
                prompt.map(|token| format!("{token} ")).collect()
            }
            _ => self.question_text().unwrap_or_default(),
        })
    }

    /// Hashes all messages before the response, since a passage may stand in any of them. The
    /// instruction and the examples that ask for a short answer are left out, so a lone message of
    /// the user's has its [`message_hash`](Self::message_hash), with them or without.
    pub(crate) fn question_hash(&self) -> String {
        let messages = before_response(self.conversation().unwrap_or_default());
        match &messages[short_opening_length(messages)..] {
            [] => self.message_hash(),
            own => text_hash(&Vec::from_iter(own.iter().map(text_of)).join(" \0 ")),
        }
    }

    /// Hashes the `question_id`, if the user gave one. Every file numbers its questions from the same
    /// start, so a number stands for a question only together with its words.
    pub(crate) fn id_hash(&self) -> Option<String> {
        let id = self.question_id.as_ref().filter(|id| **id != self.question_hash())?;
        let words = if id.parse::<i64>().is_ok() { self.question_alone() } else { String::new() };
        // The id is written in hexadecimal, so that its letter case counts.
        Some(text_hash(&format!("question_id {:x?} {words}", id.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::request::Opening;
    use crate::request::tests::read;

    #[test]
    fn lone_message_has_the_hash_of_its_words_with_any_short_opening() {
        // This is the start of what `printf abc | sha256sum` prints.
        let expected = "ba7816bf8f01cfea";
        let bare = Request::question(" ABC\n");
        let opened = [false, true].map(|it| bare.opened(&Opening::short(it)).answered("b", None));
        for request in opened.iter().chain([&bare, &Request::new("abc", "c")]) {
            assert_eq!([request.question_hash(), request.message_hash()], [expected; 2]);
        }
    }

    #[test]
    fn other_passage_makes_another_question_wherever_it_stands() {
        for place in [0, 1] {
            let with = |passage, response| {
                let mut messages = vec![("user", "Sum it up."), ("assistant", response)];
                messages.insert(place, (["system", "tool"][place], passage));
                Request::messages(messages)
            };
            assert_eq!(with("One.", "a").question_hash(), with("one.", "b").question_hash());
            assert_ne!(with("One.", "a").question_hash(), with("Two.", "a").question_hash());
            assert_eq!(with("One.", "a").message_hash(), with("Two.", "a").message_hash());
        }
    }

    #[test]
    fn name_stands_for_a_question_alone_and_a_number_with_its_words() {
        let of = |id, prompt: &str, passage: &str| {
            let record = json!({"question_id": id, "id": "row", "prompt": prompt, "response": "",
                                "doc": passage, "context_key": "doc"});
            read(&record).id_hash()
        };
        assert_eq!(of(json!("lima"), "Where?", "One."), of(json!("lima"), "Which place?", "Two."));
        assert_ne!(of(json!("lima"), "Where?", "One."), of(json!("Lima"), "Where?", "One."));
        assert_eq!(of(json!(7), "Where?", "One."), of(json!(7.0), "Where?", "Two."));
        assert_ne!(of(json!(7), "Where?", "One."), of(json!(7), "When?", "One."));
        // `generate` copies the record's own id where no other is given.
        assert_eq!([json!(" "), json!("row")].map(|id| of(id, "Where?", "One.")), [None, None]);
    }
}
