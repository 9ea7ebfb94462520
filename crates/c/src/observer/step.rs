//! The calls of one forward pass of the host.

use gramlens::{Attention, Segment};

use super::{gramlens_observer, with};
use crate::arguments::{array, one};
use crate::error::gramlens_error;
use crate::tensor::{gramlens_tensor, view};

/// Rows of a step that hold consecutive tokens of one sequence.
#[repr(C)]
pub struct gramlens_segment {
    /// Any number that you know the sequence by. It joins when this first appears.
    pub id: u64,
    /// The first of its rows in the step's tensors.
    pub row: usize,
    /// The number of those rows.
    pub count: usize,
    /// The position of the first row's token.
    pub position: usize,
    /// The length of the prompt, or 0 if it is not known.
    pub response_start: usize,
}

/// What one block's attention computed its logits from.
#[repr(C)]
pub struct gramlens_attention {
    /// The step's queries as [rows, heads, head width], after any norm and the rotary embedding.
    pub queries: gramlens_tensor,
    /// The step's keys, likewise.
    pub keys: gramlens_tensor,
    /// The natural log-sum-exp of each row's logits as [rows, heads], or all zeros if there is none.
    pub log_sum_exp: gramlens_tensor,
    /// The factor of the logits, or 0 for the inverse square root of the head's width.
    pub scale: f32,
    /// How many positions a token attends to, or 0 for all.
    pub window: usize,
}

/// Begins a step, in which you compute these rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_observer_begin(
    observer: *mut gramlens_observer,
    segments: *const gramlens_segment,
    count: usize,
) -> *mut gramlens_error {
    let segment = |it: &gramlens_segment| {
        let segment = Segment::new(it.id, it.row..it.row.saturating_add(it.count), it.position);
        if it.response_start > 0 { segment.response_start(it.response_start) } else { segment }
    };
    with(observer, |it, _| {
        // SAFETY: the library's contract.
        let segments = unsafe { array("segments", segments, count) }?;
        it.begin(&Vec::from_iter(segments.iter().map(segment)))
    })
}

/// Takes the residual stream after a block, as [rows, width]. `addend` is NULL, unless you hold the
/// stream as a sum of two tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_observer_states(
    observer: *mut gramlens_observer,
    layer: usize,
    states: *const gramlens_tensor,
    addend: *const gramlens_tensor,
) -> *mut gramlens_error {
    with(observer, |it, device| {
        // SAFETY: the library's contract.
        let view = |name, tensor| unsafe { view(name, tensor, device) };
        match addend.is_null() {
            true => it.states(layer, &view("states", states)?),
            false => it.states_sum(layer, &view("states", states)?, &view("addend", addend)?),
        }
    })
}

/// Takes the queries and the keys of a block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_observer_attention(
    observer: *mut gramlens_observer,
    layer: usize,
    attention: *const gramlens_attention,
) -> *mut gramlens_error {
    with(observer, |it, device| {
        // SAFETY: the library's contract.
        let view = |name, tensor: &gramlens_tensor| unsafe { view(name, tensor, device) };
        // SAFETY: the same.
        let given = unsafe { one("attention", attention) }?;
        let mut all = Attention::new(view("queries", &given.queries)?, view("keys", &given.keys)?);
        if given.log_sum_exp.rank > 0 {
            all = all.log_sum_exp(view("log_sum_exp", &given.log_sum_exp)?);
        }
        if given.scale != 0.0 {
            all = all.scale(given.scale);
        }
        if given.window > 0 {
            all = all.window(given.window);
        }
        it.attention(layer, &all)
    })
}

/// Ends the step. Call it also if your pass has failed. A step that lacks a block is taken back.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_observer_end(observer: *mut gramlens_observer) -> *mut gramlens_error {
    with(observer, |it, _| it.end())
}

/// Takes the log-probabilities of `count` tokens of a sequence, from `position` on, before any
/// temperature. `entropies` are those of their distributions, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_observer_log_probs(
    observer: *mut gramlens_observer,
    id: u64,
    position: usize,
    log_probs: *const f32,
    entropies: *const f32,
    count: usize,
) -> *mut gramlens_error {
    with(observer, |it, _| {
        // SAFETY: the library's contract.
        let values = |name, first| unsafe { array(name, first, count) };
        let entropies = (!entropies.is_null()).then(|| values("entropies", entropies));
        it.log_probs(id, position, values("log_probs", log_probs)?, entropies.transpose()?)
    })
}
