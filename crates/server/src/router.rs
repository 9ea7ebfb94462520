//! What a client gets in place of a withheld answer: the fallback's, or else a refusal.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use hyper::HeaderMap;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use crate::Fallback;
use crate::body::DONE;
use crate::chat::Chat;
use crate::failure::{Failure, Result};
use crate::model::{Ending, Object, Piece, Pieces, pieces};
use crate::remote::{Remote, Reply, data_of};
use crate::shared::Call;

const REFUSAL: &str = "I would rather not answer, because my answer might well be wrong.";

/// Gives the pieces that take the place of a choice, whose last piece has its `gramlens` object.
pub(crate) async fn hand_over(call: &Arc<Call>, index: usize, withheld: Piece) -> Pieces {
    let Piece { mut gramlens, ending, .. } = withheld;
    let asked = match &call.shared.server.fallback {
        Some(fallback) => Some(begin(call, fallback, index).await),
        None => None,
    };
    let answered_by = if matches!(asked, Some(Ok(_))) { "fallback" } else { "none" };
    call.shared.metrics.count_answer(answered_by);
    gramlens.insert("answered_by".into(), answered_by.into());
    match asked {
        Some(Ok(pieces)) => {
            let sign = move |piece: Piece| {
                let gramlens =
                    if piece.ending.is_some() { gramlens.clone() } else { Object::new() };
                Piece { gramlens, ..piece }
            };
            return pieces.map_ok(sign).boxed();
        }
        Some(Err(failure)) => _ = gramlens.insert("fallback_error".into(), failure.message.into()),
        None => {}
    }
    let delta = object(json!({"content": null, "refusal": REFUSAL}));
    let (message, finish_reason) = (Some(delta.clone()), "stop".into());
    let ending = Some(Ending { message, finish_reason, ..ending.unwrap_or_default() });
    stream::iter([Ok(Piece { delta, gramlens, ending, ..Piece::default() })]).boxed()
}

/// Asks the fallback, and waits for its first piece. Until then a refusal can take its place.
async fn begin(call: &Arc<Call>, fallback: &Fallback, index: usize) -> Result<Pieces> {
    let mut pieces = match fallback {
        Fallback::Local(model) => {
            let chat = Arc::new(Chat::read(&call.body)?);
            call.shared.answer(model, chat, index..index + 1).await?.remove(0)
        }
        Fallback::Remote(remote, model) => ask(call, remote, model.as_deref(), index).await?,
    };
    let first = pieces.try_next().await?;
    Ok(stream::iter(first.map(Ok)).chain(pieces).boxed())
}

async fn ask(call: &Call, remote: &Remote, model: Option<&str>, index: usize) -> Result<Pieces> {
    let mut body = call.body.clone();
    body.shift_remove("n");
    body.extend(model.map(|model| ("model".into(), model.into())));
    // Each choice is a call of its own, and one seed would make them all the same.
    if let Some(seed) = body.get("seed").and_then(Value::as_i64) {
        body["seed"] = seed.wrapping_add(index as i64).into();
    }
    let body = Value::from(body).to_string().into();
    let mut reply = remote.call(HeaderMap::new(), Some(body), call.place.clone()).await?;
    if !reply.status.is_success() {
        // Its body may quote the operator's key.
        return Err(Failure::of_remote(format!("the fallback gave HTTP {}", reply.status)));
    }
    if reply.is_stream {
        let next = |(mut reply, mut ending)| async move {
            (next_piece(&mut reply, &mut ending).await, (reply, ending))
        };
        return Ok(pieces((reply, Ending::default()), next));
    }
    let completion: Value = serde_json::from_slice(&reply.whole().await?).unwrap_or_default();
    let mut ending = Ending::default();
    let piece = read(&completion, "message", &mut ending);
    let is_said = |(key, it): (&String, &Value)| key != "role" && !it.is_null() && it != "";
    if !piece.delta.iter().any(is_said) {
        return Err(Failure::of_remote("the fallback's reply has no answer"));
    }
    let ending = Some(Ending { message: Some(piece.delta.clone()), ..ending });
    Ok(stream::iter([Ok(Piece { ending, ..piece })]).boxed())
}

/// Reads on to the next chunk that has a choice. The ending comes last, as the usage does.
async fn next_piece(reply: &mut Reply, ending: &mut Ending) -> Result<Piece> {
    while let Some(data) = reply.next().await?.map(|it| data_of(&it)).filter(|it| it != DONE) {
        let chunk: Value = serde_json::from_str(&data).unwrap_or_default();
        let piece = read(&chunk, "delta", ending);
        if !piece.delta.is_empty() {
            return Ok(piece);
        }
    }
    if ending.finish_reason.is_empty() {
        return Err(Failure::of_remote("the fallback's stream ended before its answer"));
    }
    Ok(Piece { ending: Some(std::mem::take(ending)), ..Piece::default() })
}

/// Reads the first choice of a completion or a chunk, and notes what it says of the ending.
fn read(completion: &Value, key: &str, ending: &mut Ending) -> Piece {
    let (choice, usage) = (&completion["choices"][0], &completion["usage"]);
    if let Some(reason) = choice["finish_reason"].as_str().or((key == "message").then_some("stop"))
    {
        ending.finish_reason = reason.into();
    }
    ending.prompt_tokens = usage["prompt_tokens"].as_u64().unwrap_or(ending.prompt_tokens);
    ending.completion_tokens =
        usage["completion_tokens"].as_u64().unwrap_or(ending.completion_tokens);
    let log_probs = choice["logprobs"]["content"].as_array().into_iter().flatten();
    let log_probs = log_probs.flat_map(to_raw_value).collect();
    Piece { delta: object(choice[key].clone()), log_probs, ..Piece::default() }
}

fn object(value: Value) -> Object {
    if let Value::Object(object) = value { object } else { Object::new() }
}
