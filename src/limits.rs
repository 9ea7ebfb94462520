//! The stated limits. Input past one of them is refused before any work is done on it.

use crate::error::{Error, Result};

/// The most tokens in one sequence, unless the model's own limit is lower.
pub(crate) const TOKENS: usize = 32_768;
/// The most variants of one request.
pub(crate) const VARIANTS: usize = 256;
/// The most passages of one request.
pub(crate) const PASSAGES: usize = 1024;
/// The most rows of one request, which are the tokens of its sequences with each common prefix
/// counted once.
pub(crate) const ROWS: usize = 8 * TOKENS;
/// The most tokens in a span whose `spectrum` or `per_token` is wanted.
const DETAILED_TOKENS: usize = 4096;
/// The most positions of an observed sequence, of which at most [`TOKENS`] are kept. An f32 holds
/// every integer up to it.
pub(crate) const POSITIONS: usize = 1 << 24;

pub(crate) fn check_detailed(tokens: usize) -> Result<()> {
    if tokens > DETAILED_TOKENS {
        return Err(Error::Request(format!(
            "the span has {tokens} tokens, past the limit of {DETAILED_TOKENS} for spectrum and \
             per_token: use --span response"
        )));
    }
    Ok(())
}
