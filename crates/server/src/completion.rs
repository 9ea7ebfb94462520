//! Writes pieces as the JSON of a chat completion, or of its chunks.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::StreamExt;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::model::{Ending, Object, Piece, Pieces};

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs())
}

/// Waits for a choice's last piece.
pub(crate) async fn last_piece(mut pieces: Pieces) -> Result<Piece> {
    let mut last = Piece::default();
    while let Some(piece) = pieces.next().await {
        last = piece?;
    }
    Ok(last)
}

#[derive(Serialize)]
struct LogProbs {
    content: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
pub(crate) struct Choice {
    #[serde(flatten)]
    head: Value,
    logprobs: Option<LogProbs>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    gramlens: Object,
}

/// A completion or a chunk, as it is sent.
#[derive(Serialize)]
pub(crate) struct Written {
    #[serde(flatten)]
    head: Value,
    object: &'static str,
    choices: Vec<Choice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
}

/// A completion holds what its choices have in common.
pub(crate) struct Completion {
    /// This has the `id`, the time and the model.
    head: Value,
    /// These choices have had a chunk.
    begun: BTreeSet<usize>,
    prompt_tokens: u64,
    completion_tokens: u64,
}

impl Completion {
    pub fn new(model: &str) -> Self {
        let id = format!("chatcmpl-{:032x}", fastrand::u128(..));
        Self::like(&json!({"id": id, "created": now(), "model": model}))
    }

    /// Goes on from another server's completion or chunk.
    pub fn like(other: &Value) -> Self {
        let head =
            Value::from_iter(["id", "created", "model"].map(|key| (key, other[key].clone())));
        Self { head, begun: BTreeSet::new(), prompt_tokens: 0, completion_tokens: 0 }
    }

    /// Makes a choice with its `message`, or else with its `delta`.
    fn any_choice(&mut self, index: usize, piece: Piece, is_whole: bool) -> Choice {
        let Piece { delta, log_probs, gramlens, ending } = piece;
        let finish_reason = ending.as_ref().map(|it| it.finish_reason.clone());
        let Ending { message, prompt_tokens, completion_tokens, .. } = ending.unwrap_or_default();
        self.prompt_tokens = self.prompt_tokens.max(prompt_tokens);
        self.completion_tokens += completion_tokens;

        let role = self.begun.insert(index).then(|| ("role".into(), "assistant".into()));
        let (key, said) =
            if is_whole { ("message", message.unwrap_or_default()) } else { ("delta", delta) };
        let said: Object = role.into_iter().chain(said).collect();
        Choice {
            head: json!({"index": index, key: said, "finish_reason": finish_reason}),
            logprobs: (!log_probs.is_empty()).then_some(LogProbs { content: log_probs }),
            gramlens,
        }
    }

    fn with(&self, object: &'static str, choices: Vec<Choice>, has_usage: bool) -> Written {
        let usage = has_usage.then(|| {
            json!({
                "prompt_tokens": self.prompt_tokens,
                "completion_tokens": self.completion_tokens,
                "total_tokens": self.prompt_tokens + self.completion_tokens,
            })
        });
        Written { head: self.head.clone(), object, choices, usage }
    }

    /// Makes a whole choice from its last piece.
    pub fn choice(&mut self, index: usize, last: Piece) -> Choice {
        self.any_choice(index, last, true)
    }

    pub fn whole(mut self, last_pieces: Vec<Piece>) -> Written {
        let choices = last_pieces.into_iter().enumerate();
        let choices = choices.map(|(index, last)| self.choice(index, last)).collect();
        self.with("chat.completion", choices, true)
    }

    pub fn chunk(&mut self, index: usize, piece: Piece) -> Written {
        let choice = self.any_choice(index, piece, false);
        self.with("chat.completion.chunk", vec![choice], false)
    }

    pub fn usage_chunk(&self) -> Written {
        self.with("chat.completion.chunk", Vec::new(), true)
    }
}
