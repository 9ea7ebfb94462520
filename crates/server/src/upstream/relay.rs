//! Passes on the upstream's stream. Only the chunk that ends a choice waits for the risk, unless
//! the risk may withhold the answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::{UNREADABLE, Verdict, check_unreadable, choices_of, index_of, judge, keep_usual_keys};
use crate::body::{DONE, Events};
use crate::completion::Completion;
use crate::failure::Result;
use crate::model::{Object, Piece};
use crate::remote::{Reply, data_of};
use crate::router;
use crate::shared::{Call, without_risk};

/// A delta repeats these keys, where it continues all other strings.
const REPEATED: [&str; 3] = ["role", "type", "id"];

/// Adds a delta to the message so far. The entries of a list say by their `index` which they continue.
fn merge(whole: &mut Value, delta: &Value) {
    match (whole, delta) {
        (_, Value::Null) => {}
        (Value::String(text), Value::String(more)) => text.push_str(more),
        (Value::Object(known), Value::Object(entries)) => {
            for (key, value) in entries {
                let known = known.entry(key).or_insert(Value::Null);
                if known.is_null() || !REPEATED.contains(&key.as_str()) {
                    merge(known, value);
                }
            }
        }
        (Value::Array(known), Value::Array(entries)) => {
            for entry in entries {
                let index = entry.get("index");
                match known.iter_mut().find(|it| index.is_some() && it.get("index") == index) {
                    Some(known) => merge(known, entry),
                    None => known.push(entry.clone()),
                }
            }
        }
        (whole, delta) => *whole = delta.clone(),
    }
}

/// Gives an event other data. Its other lines stay.
fn with_data(event: &[u8], data: &Value) -> Bytes {
    let text = String::from_utf8_lossy(event);
    let others = text.lines().filter(|line| !line.is_empty() && !line.starts_with("data:"));
    format!("{}data: {data}\n\n", String::from_iter(others.flat_map(|line| [line, "\n"]))).into()
}

/// Gives null for an event without data, and `None` for data that is no JSON.
fn chunk_of(event: &[u8]) -> Option<Value> {
    let data = data_of(event);
    if data.is_empty() { Some(Value::Null) } else { serde_json::from_str(&data).ok() }
}

struct Relay {
    call: Arc<Call>,
    /// Each choice has its message so far, until it has been judged.
    messages: BTreeMap<usize, Option<Value>>,
    /// Each withheld choice has its `gramlens` object.
    withheld: BTreeMap<usize, Object>,
    /// This is the latest chunk that had a choice.
    head: Value,
    /// A chunk could not be read, so the messages may lack a part.
    has_gap: bool,
}

impl Relay {
    /// Follows a choice of a chunk, and judges it at its end. It says whether the chunk has changed.
    async fn follow(&mut self, choice: &mut Value, is_over: bool) -> bool {
        let (index, empty) = (index_of(choice), || json!({"role": "assistant", "content": ""}));
        let known = self.messages.entry(index).or_insert_with(|| Some(empty()));
        known.iter_mut().for_each(|message| merge(message, &choice["delta"]));
        let reason = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty());
        let Some(message) = known.take_if(|_| reason.is_some() || is_over) else { return false };
        if self.has_gap {
            choice["gramlens"] = without_risk(UNREADABLE).into();
            return true;
        }
        match judge(&self.call, json!({"message": message, "finish_reason": reason})).await {
            Verdict::Passed(gramlens) => choice["gramlens"] = gramlens.into(),
            Verdict::Withheld(gramlens) => _ = self.withheld.insert(index, gramlens),
        }
        true
    }

    async fn take_in(&mut self, event: Bytes) -> Result<Bytes> {
        let Some(mut chunk) = chunk_of(&event) else {
            self.has_gap = true;
            return check_unreadable(&self.call).map(|()| event);
        };
        let (mut has_changed, mut has_choice) = (false, false);
        for choice in Vec::from_iter(choices_of(&mut chunk)) {
            has_changed |= self.follow(choice, false).await;
            has_choice = true;
        }
        let event = if has_changed { with_data(&event, &chunk) } else { event };
        if has_choice {
            self.head = chunk;
        }
        Ok(event)
    }

    /// Makes a last chunk for each choice that the upstream has left without a `finish_reason`.
    async fn last_chunks(&mut self) -> Vec<Bytes> {
        let open = self.messages.iter().filter(|(_, message)| message.is_some());
        let mut events = Vec::new();
        for index in Vec::from_iter(open.map(|(index, _)| *index)) {
            let mut chunk = json!(Completion::like(&self.head).chunk(index, Piece::default()));
            self.follow(&mut chunk["choices"][0], true).await;
            events.push(with_data(&[], &chunk));
        }
        events
    }

    /// Sends what takes the place of the withheld choices, and then the events of the others.
    async fn release(self, held: Vec<Bytes>, events: &Events) -> Result<()> {
        let mut completion = Completion::like(&self.head);
        for (&index, gramlens) in &self.withheld {
            let piece = Piece { gramlens: gramlens.clone(), ..Piece::default() };
            let mut pieces = router::hand_over(&self.call, index, piece).await;
            while let Some(piece) = pieces.try_next().await? {
                events.send(completion.chunk(index, piece)).await;
            }
        }
        for event in held {
            let mut chunk = chunk_of(&event).unwrap_or_default();
            if self.withheld.is_empty() || !chunk.is_object() {
                events.send_whole(event).await;
                continue;
            }
            keep_usual_keys(&mut chunk);
            let choices = chunk.get_mut("choices").and_then(Value::as_array_mut);
            if let Some(choices) = choices.filter(|choices| !choices.is_empty()) {
                choices.retain(|choice| !self.withheld.contains_key(&index_of(choice)));
                if choices.is_empty() {
                    continue;
                }
            }
            events.send_whole(with_data(&event, &chunk)).await;
        }
        Ok(())
    }
}

pub(super) async fn relay(call: Arc<Call>, mut reply: Reply, events: Events) -> Result<()> {
    let holds_back = call.shared.server.max_risk.is_some();
    let (messages, withheld, head, has_gap) = Default::default();
    let (mut relay, mut held) = (Relay { call, messages, withheld, head, has_gap }, Vec::new());
    let done = loop {
        match reply.next().await? {
            Some(event) if data_of(&event) != DONE => {
                let event = relay.take_in(event).await?;
                if holds_back { held.push(event) } else { events.send_whole(event).await }
            }
            done => break done,
        }
    };
    held.extend(relay.last_chunks().await.into_iter().chain(done));
    relay.release(held, &events).await
}
