//! Scores and answers, with their risks at hand and all else as JSON.

use std::ffi::{CString, c_char};
use std::ptr;

use gramlens::{Answer, Scores, SpanRisk};
use serde_json::{Value, json};

use crate::arguments::{Output, c_string};
use crate::error::{gramlens_error, guarded};
use crate::handles;

/// A token or a sentence of a response, with the probability that it is wrong.
#[repr(C)]
pub struct gramlens_span {
    /// It starts at this Unicode code point of the response. Without a text, tokens are counted.
    pub start: usize,
    /// It ends before this one.
    pub end: usize,
    /// This is NaN if there is none.
    pub risk: f64,
}

/// What a result holds. Its pointers live as long as the result does.
#[repr(C)]
pub struct gramlens_contents {
    /// The probability that the answer is wrong. It is NaN without a probe, or if a warning says why.
    pub risk: f64,
    /// The generated answer. It is NULL for scores, and for an answer that is withheld.
    pub text: *const c_char,
    /// The whole result, with the keys that `gramlens score` or `gramlens generate` writes.
    pub json: *const c_char,
    /// With a token probe, the risk of each token.
    pub tokens: *const gramlens_span,
    /// The number of those.
    pub token_count: usize,
    /// With a token probe and a text, the risk of each sentence.
    pub sentences: *const gramlens_span,
    /// The number of those.
    pub sentence_count: usize,
}

/// The scores of a request, or the answer to a question.
pub struct gramlens_result {
    risk: f64,
    text: Option<CString>,
    json: CString,
    /// These are the tokens and the sentences.
    spans: [Vec<gramlens_span>; 2],
}

impl gramlens_result {
    fn handle(
        risk: Option<f64>,
        text: Option<&str>,
        json: &Value,
        spans: [Option<&[SpanRisk]>; 2],
    ) -> *mut Self {
        let span = |it: &SpanRisk| {
            let (span, risk) = (it.span(), it.risk().unwrap_or(f64::NAN));
            gramlens_span { start: span.start, end: span.end, risk }
        };
        handles::insert(Self {
            risk: risk.unwrap_or(f64::NAN),
            text: text.map(c_string),
            json: c_string(&json.to_string()),
            spans: spans.map(|all| all.unwrap_or_default().iter().map(span).collect()),
        })
    }

    pub(crate) fn of_scores(scores: &Scores) -> *mut Self {
        let spans = [scores.token_risks(), scores.sentence_risks()];
        Self::handle(scores.risk(), None, &json!(scores), spans)
    }

    pub(crate) fn of_answer(answer: &Answer) -> *mut Self {
        let json = json!({
            "response": answer.text(),
            "reasoning_content": answer.reasoning(),
            "finish_reason": answer.finish_reason(),
            "risk": answer.risk(),
            "seen_in_training": answer.seen_in_training(),
            "token_risks": answer.token_risks(),
            "sentence_risks": answer.sentence_risks(),
            "answered_by": answer.answered_by(),
            "warnings": answer.warnings(),
        });
        let spans = [answer.token_risks(), answer.sentence_risks()];
        Self::handle(answer.risk(), answer.text(), &json, spans)
    }
}

/// Reads a result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_result_read(
    result: *const gramlens_result,
    contents: *mut gramlens_contents,
) -> *mut gramlens_error {
    guarded(|| {
        let result = handles::get(result)?;
        let [tokens, sentences] = &result.spans;
        // SAFETY: the library's contract.
        unsafe { Output::new("contents", contents) }?.set(gramlens_contents {
            risk: result.risk,
            text: result.text.as_ref().map_or(ptr::null(), |text| text.as_ptr()),
            json: result.json.as_ptr(),
            tokens: tokens.as_ptr(),
            token_count: tokens.len(),
            sentences: sentences.as_ptr(),
            sentence_count: sentences.len(),
        })
    })
}
