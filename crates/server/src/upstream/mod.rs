//! Chat completions that another server writes. They pass through, and each choice gains its risk.

mod relay;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use hyper::header::{AUTHORIZATION, HeaderName};
use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::body::{self, Response};
use crate::completion::{Completion, last_piece};
use crate::failure::{Failure, Result};
use crate::model::{Object, Piece};
use crate::remote::{Remote, Reply};
use crate::router;
use crate::shared::{Call, Place, Shared};

const UNREADABLE: &str = "the upstream has sent something that is not valid JSON";
/// These headers are about one connection, or about a form of the body that may not last.
const NOT_PASSED_ON: [&str; 15] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "cookie",
    "date",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "set-cookie",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

fn passed_on(headers: &HeaderMap) -> HeaderMap {
    let is_passed_on = |name: &HeaderName| !NOT_PASSED_ON.contains(&name.as_str());
    let kept = headers.iter().filter(|(name, _)| is_passed_on(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Passes a request on. The client's key goes with it, unless it was meant for this server.
async fn send(
    shared: &Shared,
    upstream: &Remote,
    headers: &HeaderMap,
    body: Option<Bytes>,
    place: Place,
) -> Result<Reply> {
    let mut headers = passed_on(headers);
    if shared.server.key.is_some() {
        headers.remove(AUTHORIZATION);
    }
    let reply = upstream.call(headers, body, place).await?;
    // Such a body may quote a part of the operator's key.
    if reply.status == StatusCode::UNAUTHORIZED && upstream.has_credentials() {
        return Err(Failure::of_remote("the upstream does not accept this server's key"));
    }
    Ok(reply)
}

/// Gives a response the status and the headers of the upstream's.
fn dressed(mut response: Response, status: StatusCode, headers: &HeaderMap) -> Response {
    *response.status_mut() = status;
    response.headers_mut().extend(passed_on(headers));
    response
}

pub(crate) async fn models(
    shared: &Shared,
    upstream: &Remote,
    headers: &HeaderMap,
) -> Result<Response> {
    let mut reply = send(shared, upstream, headers, None, shared.admit(1)?).await?;
    Ok(dressed(body::json(reply.whole().await?), reply.status, &reply.headers))
}

/// What becomes of one of the upstream's choices.
enum Verdict {
    /// It gains this `gramlens` object.
    Passed(Object),
    /// A client may know only this much of it.
    Withheld(Object),
}

async fn judge(call: &Arc<Call>, choice: Value) -> Verdict {
    let Shared { server, metrics, .. } = &*call.shared;
    let mut gramlens = call.assess(choice, true).await;
    let risk = gramlens.get("risk").and_then(Value::as_f64);
    metrics.count_risk(risk);
    if risk.zip(server.max_risk).is_some_and(|(risk, most)| risk > most) {
        gramlens.retain(|key, _| ["risk", "seen_in_training", "warnings"].contains(&key.as_str()));
        return Verdict::Withheld(gramlens);
    }
    metrics.count_answer("upstream");
    gramlens.extend(server.max_risk.map(|_| ("answered_by".into(), "upstream".into())));
    Verdict::Passed(gramlens)
}

fn index_of(choice: &Value) -> usize {
    choice["index"].as_u64().unwrap_or(0) as usize
}

/// Gives a choice its risk, or replaces it. It says whether it was withheld.
async fn add_risk(call: &Arc<Call>, choice: &mut Value) -> Result<bool> {
    match judge(call, choice.clone()).await {
        Verdict::Passed(gramlens) => {
            choice["gramlens"] = gramlens.into();
            Ok(false)
        }
        Verdict::Withheld(gramlens) => {
            let (index, piece) = (index_of(choice), Piece { gramlens, ..Piece::default() });
            let last = last_piece(router::hand_over(call, index, piece).await).await?;
            *choice = json!(Completion::like(&Value::Null).choice(index, last));
            Ok(true)
        }
    }
}

/// Drops the upstream's own keys from a completion or a chunk, since they may quote a withheld answer.
fn keep_usual_keys(completion: &mut Value) {
    const USUAL: [&str; 7] = ["id", "object", "created", "model", "choices", "usage", "error"];
    completion
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.retain(|key, _| USUAL.contains(&&**key)));
}

/// A reply that cannot be read passes, unless it may have to be withheld.
fn check_unreadable(call: &Call) -> Result<()> {
    match call.shared.server.max_risk {
        Some(_) => Err(Failure::of_remote(UNREADABLE)),
        None => Ok(()),
    }
}

/// Lists the choices of a completion or a chunk, which may be any JSON at all.
fn choices_of(completion: &mut Value) -> impl Iterator<Item = &mut Value> {
    let choices = completion.get_mut("choices").and_then(Value::as_array_mut);
    choices.into_iter().flatten().filter(|choice| choice.is_object())
}

pub(crate) async fn complete(
    shared: &Arc<Shared>,
    upstream: &Remote,
    headers: &HeaderMap,
    bytes: Bytes,
) -> Result<Response> {
    let own = shared.clone();
    let read = move || {
        let mut body = body::parse_chat(&bytes)?;
        let statistics = body.shift_remove("gramlens");
        let bytes = match statistics {
            Some(_) => body::text(&body).into(),
            None => bytes,
        };
        let statistics = statistics.unwrap_or_default();
        own.server.model.check(&statistics, true)?;
        let place = own.admit(body.get("n").and_then(Value::as_u64).unwrap_or(1).max(1) as usize)?;
        Ok((bytes, Arc::new(Call { shared: own, body, statistics, place })))
    };
    let (bytes, call) = shared.apart(read).await?;
    let mut reply = send(shared, upstream, headers, Some(bytes), call.place.clone()).await?;
    let (status, headers) = (reply.status, std::mem::take(&mut reply.headers));
    if reply.is_stream {
        let response = body::events(|events| relay::relay(call, reply, events));
        return Ok(dressed(response, status, &headers));
    }

    let mut bytes = reply.whole().await?;
    match serde_json::from_slice(&bytes) {
        _ if !status.is_success() => {}
        Err(_) => check_unreadable(&call)?,
        Ok(mut completion) => {
            let choices = Vec::from_iter(choices_of(&mut completion).map(|it| add_risk(&call, it)));
            if try_join_all(choices).await?.contains(&true) {
                keep_usual_keys(&mut completion);
            }
            bytes = completion.to_string().into();
        }
    }
    Ok(dressed(body::json(bytes), status, &headers))
}
