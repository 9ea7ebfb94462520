//! The stated limits. Input past one of them is refused before any work is done on it.

use crate::error::{Error, Result};

/// Tokens in one sequence, unless the model's own limit is lower.
pub(crate) const TOKENS: usize = 32_768;
/// Variants of one request.
pub(crate) const VARIANTS: usize = 256;
/// Rows of one request: the tokens of its sequences, with each common prefix counted once.
pub(crate) const ROWS: usize = 8 * TOKENS;
/// Tokens in a span whose `spectrum` or `per_token` is wanted.
const DETAILED_TOKENS: usize = 4096;
/// Positions of an observed sequence, of which at most [`TOKENS`] are kept. f32 counts that far.
pub(crate) const POSITIONS: usize = 1 << 24;
/// Bytes in one record of an input file.
pub(crate) const RECORD_BYTES: usize = 16 << 20;

pub(crate) fn check_detailed(tokens: usize) -> Result<()> {
    if tokens > DETAILED_TOKENS {
        return Err(Error::Request(format!(
            "the span has {tokens} tokens, past the limit of {DETAILED_TOKENS} for spectrum and \
             per_token: use --span response"
        )));
    }
    Ok(())
}
