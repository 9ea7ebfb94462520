//! Reads options from JSON, in which later releases can add keys. NULL gives the defaults.

use std::ffi::c_char;

use gramlens::{Engine, EngineBuilder, Error, Generation, Precision, Request, Spec};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::arguments::{optional_text, text};
use crate::engine::gramlens_probe;
use crate::error::Result;
use crate::handles;

/// Needs the library's contract for `json`.
unsafe fn read<T: DeserializeOwned>(json: *const c_char) -> Result<T> {
    // SAFETY: the caller's promise.
    let json = unsafe { optional_text("options", json) }?.filter(|it| !it.trim().is_empty());
    serde_json::from_str::<Map<String, Value>>(json.unwrap_or("{}"))
        .and_then(|object| serde_json::from_value(object.into()))
        .map_err(|error| Error::Spec(format!("the options cannot be read: {error}")))
}

/// Applies a builder's method if its option was given.
fn with<B, T>(builder: B, option: Option<T>, set: impl Fn(B, T) -> B) -> B {
    option.into_iter().fold(builder, set)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Loading {
    device: Option<String>,
    precision: Option<String>,
    revision: Option<String>,
    template: Option<String>,
    adapter: Option<String>,
}

/// Needs the library's contract for both strings.
pub(crate) unsafe fn engine(model: *const c_char, json: *const c_char) -> Result<EngineBuilder> {
    // SAFETY: the caller's promise.
    let (model, options): (_, Loading) = unsafe { (text("model", model)?, read(json)?) };
    let device = options.device.map(|it| it.parse()).transpose()?;
    let precision = options.precision.as_deref().map(Precision::named).transpose()?;
    let builder = with(Engine::builder(model), device, EngineBuilder::device);
    let builder = with(builder, precision, EngineBuilder::precision);
    let builder = with(builder, options.revision, EngineBuilder::revision);
    let builder = with(builder, options.adapter, EngineBuilder::adapter);
    Ok(with(builder, options.template, |builder, source| match source.as_str() {
        "none" => builder.no_template(),
        _ => builder.template(source),
    }))
}

/// Needs the library's contract for `json`.
pub(crate) unsafe fn spec(json: *const c_char, probe: *const gramlens_probe) -> Result<Spec> {
    let spec = with(Spec::default(), handles::optional(probe)?, |spec, probe| {
        spec.probe(&probe.0).statistics([])
    });
    // SAFETY: the caller's promise.
    spec.with_json(&unsafe { read(json) }?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decoding {
    max_tokens: Option<usize>,
    max_reasoning_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    seed: Option<u64>,
    system: Option<String>,
    max_risk: Option<f64>,
}

/// Reads a question with its options. Needs the library's contract for both strings.
pub(crate) unsafe fn question(
    question: *const c_char,
    json: *const c_char,
    probe: *const gramlens_probe,
) -> Result<(Request, Generation)> {
    // SAFETY: the caller's promise.
    let (question, options): (_, Decoding) = unsafe { (text("question", question)?, read(json)?) };
    let all = with(Generation::default(), handles::optional(probe)?, |all, it| all.probe(&it.0));
    let all = with(all, options.max_tokens, Generation::max_tokens);
    let all = with(all, options.max_reasoning_tokens, Generation::max_reasoning_tokens);
    let all = with(all, options.temperature, Generation::temperature);
    let all = with(all, options.top_p, Generation::top_p);
    let all = with(all, options.seed, Generation::seed);
    let all = with(all, options.system, Generation::system);
    Ok((Request::read_json(question, true)?, with(all, options.max_risk, Generation::max_risk)))
}

/// Reads a request to be scored with its options. Needs the library's contract for both strings.
pub(crate) unsafe fn request(
    request: *const c_char,
    json: *const c_char,
    probe: *const gramlens_probe,
) -> Result<(Request, Spec)> {
    // SAFETY: the caller's promise.
    let (request, spec) = unsafe { (text("request", request)?, spec(json, probe)?) };
    // A question probe needs no response.
    Ok((Request::read_json(request, !probe.is_null())?, spec))
}
