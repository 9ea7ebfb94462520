//! Errors, in the form that OpenAI's clients read.

use std::fmt::Display;

use hyper::StatusCode;
use hyper::header::{HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use serde_json::{Value, json};

use crate::body::{self, Response};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Failure {
    status: StatusCode,
    code: &'static str,
    pub(crate) message: String,
    parameter: Option<String>,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), parameter: None }
    }

    /// The request is at fault.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    /// The server is at fault.
    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    }

    pub(crate) fn busy(message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message)
    }

    /// The upstream or the fallback is at fault.
    pub(crate) fn of_remote(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "bad_gateway", message)
    }

    /// Names the parameter of the request that it is about.
    #[must_use]
    pub fn about(self, parameter: &str) -> Self {
        Self { parameter: Some(parameter.into()), ..self }
    }

    pub(crate) fn json(&self) -> Value {
        let kind = match self.status.as_u16() {
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let Self { message, parameter, code, .. } = self;
        json!({"error": {"message": message, "type": kind, "param": parameter, "code": code}})
    }

    pub(crate) fn response(&self) -> Response {
        let mut response = body::json(self.json().to_string());
        *response.status_mut() = self.status;
        response.headers_mut().extend(match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, HeaderValue::from(1))),
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            _ => None,
        });
        response
    }
}
