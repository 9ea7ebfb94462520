//! Probes, engines, and the calls that wait for one result.

use std::ffi::c_char;

use gramlens::{Engine, Probe};

use crate::arguments::{Output, optional_text, text};
use crate::error::{gramlens_error, guarded};
use crate::result::gramlens_result;
use crate::{handles, options};

/// A trained probe, which gives the risk of a wrong answer.
pub struct gramlens_probe(pub(crate) Probe);

/// A model on a device.
pub struct gramlens_engine(pub(crate) Engine);

/// Reads a probe. `name` is a file, a Hugging Face id or "starter", and `revision` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_probe_load(
    name: *const c_char,
    revision: *const c_char,
    probe: *mut *mut gramlens_probe,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let (name, revision, probe) = unsafe {
            (
                text("name", name)?,
                optional_text("revision", revision)?,
                Output::new("probe", probe)?,
            )
        };
        probe.set(handles::insert(gramlens_probe(Probe::open(name, revision)?)))
    })
}

/// Loads a model from a directory, or by its Hugging Face id. `options` is NULL, or a JSON object
/// with any of "device", "precision", "revision", "template" and "adapter".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_engine_load(
    model: *const c_char,
    options: *const c_char,
    engine: *mut *mut gramlens_engine,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let (builder, engine) =
            unsafe { (options::engine(model, options)?, Output::new("engine", engine)?) };
        engine.set(handles::insert(gramlens_engine(builder.load()?)))
    })
}

/// Scores one request, which is a JSON object as `gramlens score` reads it. `options` is NULL, or a
/// JSON object with any of "statistics", "layers", "span", "ridge" and "perturb". `probe` may be NULL.
/// With one, there are no statistics unless the options name some.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_engine_score(
    engine: *const gramlens_engine,
    request: *const c_char,
    options: *const c_char,
    probe: *const gramlens_probe,
    result: *mut *mut gramlens_result,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let ((request, spec), result) =
            unsafe { (options::request(request, options, probe)?, Output::new("result", result)?) };
        result.set(gramlens_result::of_scores(&handles::get(engine)?.0.score(&request, &spec)?))
    })
}

/// Answers one question, which is a JSON object with "messages", a "prompt" or a "question".
/// `options` is NULL, or a JSON object with any of "max_tokens", "max_reasoning_tokens",
/// "temperature", "top_p", "seed", "system" and "max_risk". `probe` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_engine_generate(
    engine: *const gramlens_engine,
    question: *const c_char,
    options: *const c_char,
    probe: *const gramlens_probe,
    result: *mut *mut gramlens_result,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let ((question, generation), result) = unsafe {
            (options::question(question, options, probe)?, Output::new("result", result)?)
        };
        let answer = handles::get(engine)?.0.generate(&[question], &generation)?.remove(0)?;
        result.set(gramlens_result::of_answer(&answer))
    })
}
