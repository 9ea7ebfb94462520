//! The operations that give a value for each token of [`Details`](crate::plan::Details), or for
//! each eigenvalue. They write `[layer][row]`, into room that the caller has made, and NaN for a
//! value that does not exist. A backend may use `scratch` for a whole copy of each matrix.

use super::{Memory, ShortWave};
use crate::error::Result;

pub(crate) trait Detailing: Memory {
    /// Writes each token's mean over heads of `log_diagonal[row][head]`.
    fn token_attention(
        &self,
        batch: &Self::Batch,
        layer: usize,
        log_diagonal: &Self::Array<f32>,
        to: &mut Self::Array<f64>,
    ) -> Result<()>;

    /// Writes the log of each Cholesky pivot of `hidden_score`'s matrix. Without a ridge there are
    /// none past the width, and there are none at all if one of the others is not positive and
    /// finite.
    fn token_pivots(
        &self,
        batch: &Self::Batch,
        wave: &ShortWave<Self>,
        scratch: &mut Self::Array<f64>,
        to: &mut Self::Array<f64>,
    ) -> Result<()>;

    /// Writes the eigenvalues of G, largest first. None is negative, and those past the width are
    /// zero.
    fn spectrum(
        &self,
        batch: &Self::Batch,
        wave: &ShortWave<Self>,
        scratch: &mut Self::Array<f64>,
        to: &mut Self::Array<f64>,
    ) -> Result<()>;
}
