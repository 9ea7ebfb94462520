//! Scores an observed sequence.

use std::ffi::c_char;

use gramlens::Observed;

use super::{gramlens_observer, with};
use crate::arguments::{Output, array, one, optional_text};
use crate::error::{Result, gramlens_error};
use crate::result::gramlens_result;

/// A sequence to score. Only its id is needed, and all else counts positions.
#[repr(C)]
pub struct gramlens_observed {
    /// The id of its segments.
    pub id: u64,
    /// It is scored as if it ended before this, unless this is 0.
    pub end: usize,
    /// The user's question begins here, which matters to a probe that pools over tokens.
    pub question_start: usize,
    /// The response's text begins here.
    pub response_start: usize,
    /// It ends before this. With 0, the response is all from the segments' response_start on.
    pub response_end: usize,
    /// The answer within the response begins here.
    pub answer_start: usize,
    /// It ends before this. With 0, there is no answer.
    pub answer_end: usize,
    /// The id of each token, which per_token needs, or NULL.
    pub tokens: *const u32,
    /// The number of those.
    pub token_count: usize,
    /// The response's text, for a token probe's offsets and sentences, or NULL.
    pub text: *const c_char,
    /// With a text: the code point at which each token of the response starts, and the last one ends.
    pub bounds: *const usize,
    /// The number of those, which is one more than the response has tokens.
    pub bound_count: usize,
}

/// Needs the library's contract for the pointers in `given`.
unsafe fn observed(given: &gramlens_observed) -> Result<Observed> {
    // SAFETY: the caller's promise.
    let (tokens, text, bounds) = unsafe {
        let tokens = array("tokens", given.tokens, given.token_count)?;
        (
            tokens,
            optional_text("text", given.text)?,
            array("bounds", given.bounds, given.bound_count)?,
        )
    };
    let mut all = Observed::new(given.id).question_start(given.question_start);
    if given.end > 0 {
        all = all.end(given.end);
    }
    if given.response_end > 0 {
        all = all.response(given.response_start..given.response_end);
    }
    if given.answer_end > 0 {
        all = all.answer(given.answer_start..given.answer_end);
    }
    if !tokens.is_empty() {
        all = all.tokens(tokens.iter().copied());
    }
    Ok(text.into_iter().fold(all, |all, text| all.text(text, bounds.iter().copied())))
}

/// Scores a sequence between steps, by the rows so far. It stays, and may go on. `variants` are the
/// perturbed sequences to normalize against, and may be none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_observer_score(
    observer: *mut gramlens_observer,
    sequence: *const gramlens_observed,
    variants: *const gramlens_observed,
    variant_count: usize,
    result: *mut *mut gramlens_result,
) -> *mut gramlens_error {
    with(observer, |it, _| {
        // SAFETY: the library's contract.
        let (original, variants, result) = unsafe {
            let variants =
                array("variants", variants, variant_count)?.iter().map(|it| observed(it));
            let variants = variants.collect::<Result<Vec<_>>>()?;
            (observed(one("sequence", sequence)?)?, variants, Output::new("result", result)?)
        };
        let scores = it.score(&[original.variants(variants)])?.remove(0)?;
        result.set(gramlens_result::of_scores(&scores))
    })
}
