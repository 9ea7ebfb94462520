//! Decides who may ask, and which handler a request goes to.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, EXPECT, ORIGIN};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::body::{self, Response};
use crate::completion::now;
use crate::failure::{Failure, Result};
use crate::shared::Shared;
use crate::{answering, scoring, upstream};

const CHAT: &str = "/v1/chat/completions";
const SCORE: &str = "/v1/score";
const MODELS: &str = "/v1/models";
const HEALTH: &str = "/health";
const METRICS: &str = "/metrics";
const PATHS: [&str; 5] = [CHAT, SCORE, MODELS, HEALTH, METRICS];

/// Gives the name in the path of a single model.
fn model_in(path: &str) -> Option<&str> {
    path.strip_prefix(MODELS)?.strip_prefix('/').filter(|name| !name.is_empty())
}

fn check_access(key: Option<&str>, headers: &HeaderMap) -> Result<()> {
    let Some(key) = key else {
        // Any page that the operator opens could otherwise post to a server on their machine.
        if headers.contains_key(ORIGIN) {
            let message = "a server without an API key takes no request from a web page";
            return Err(Failure::new(StatusCode::FORBIDDEN, "origin_not_allowed", message));
        }
        return Ok(());
    };
    let given = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if given.is_some_and(|(_, given)| given.trim().as_bytes().ct_eq(key.as_bytes()).into()) {
        return Ok(());
    }
    let message = "send this server's API key in the header \"Authorization: Bearer KEY\"";
    Err(Failure::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message))
}

async fn route(
    shared: &Arc<Shared>,
    path: Option<&str>,
    Parts { method, headers, uri, .. }: &Parts,
    incoming: &mut Incoming,
) -> Result<Response> {
    let server = &shared.server;
    let Some(path) = path else {
        let message = format!("there is no such path: use {}", PATHS.join(", "));
        return Err(Failure::new(StatusCode::NOT_FOUND, "not_found", message));
    };
    let expected = if [CHAT, SCORE].contains(&path) { Method::POST } else { Method::GET };
    if method != expected && (method, &expected) != (&Method::HEAD, &Method::GET) {
        let message = format!("{path} takes {expected}");
        return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message));
    }
    if path.starts_with("/v1/") {
        check_access(server.key.as_deref(), headers)?;
    }
    let bytes = body::read(incoming, server.limits).await?;
    if expected == Method::POST {
        // A full queue refuses at once, without a turn at the threads that parse.
        shared.admit(1)?;
    }
    match (path, &server.upstream) {
        (CHAT, None) => answering::complete(shared.clone(), bytes).await,
        (CHAT, Some(remote)) => upstream::complete(shared, remote, headers, bytes).await,
        (SCORE, _) => scoring::score(shared.clone(), bytes).await,
        (MODELS, Some(remote)) => upstream::models(shared, remote, headers).await,
        (MODELS, None) => {
            let model = json!({"id": server.name, "object": "model", "created": now(), "owned_by": "gramlens"});
            let Some(name) = model_in(uri.path()) else {
                return Ok(body::json(json!({"object": "list", "data": [model]}).to_string()));
            };
            let name = percent_decode_str(name).decode_utf8_lossy().into();
            answering::check_name(Some(&name), &server.name)?;
            Ok(body::json(model.to_string()))
        }
        (METRICS, _) => Ok(shared.metrics.response(shared.queued())),
        _ => Ok(body::json(r#"{"status":"ok"}"#)),
    }
}

/// Responds to a request. One on a connection that is `past_limit` is only refused.
pub(crate) async fn respond(
    shared: Arc<Shared>,
    request: Request<Incoming>,
    past_limit: bool,
) -> Response {
    let (head, mut incoming) = request.into_parts();
    let path = PATHS.into_iter().find(|&path| path == head.uri.path().trim_end_matches('/'));
    let is_of_own_model = shared.server.upstream.is_none() && model_in(head.uri.path()).is_some();
    let path = path.or(is_of_own_model.then_some(MODELS));
    let result = match past_limit {
        true => Err(Failure::busy("the server has too many connections: try again")),
        false => route(&shared, path, &head, &mut incoming).await,
    };
    let response = result.unwrap_or_else(|failure| failure.response());
    // A client that waits for leave to send, or that has stalled, has nothing under way.
    if !head.headers.contains_key(EXPECT) && response.status() != StatusCode::REQUEST_TIMEOUT {
        body::discard(incoming, shared.server.limits);
    }
    shared.metrics.count_request(path.unwrap_or("other"), response.status());
    response
}
