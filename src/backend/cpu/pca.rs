//! The principal directions of a span's states, from the eigenvectors of their Gram matrix.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par, Side};

use crate::probe::PCA_FLOOR;

/// Writes the principal directions, as [`Pooling::Pca`](crate::probe::Pooling::Pca) defines them.
pub(super) fn directions(rows: &[&[f32]], out: &mut [f32]) {
    let (count, width) = (rows.len(), rows[0].len());
    // The last row is subtracted first, so that equal rows come to exactly zero.
    let mut centred =
        Mat::from_fn(count, width, |i, j| f64::from(rows[i][j]) - f64::from(rows[count - 1][j]));
    for column in centred.col_iter_mut() {
        let mean = column.as_ref().iter().sum::<f64>() / count as f64;
        column.iter_mut().for_each(|value| *value -= mean);
    }
    let mut gram = Mat::zeros(count, count);
    matmul(&mut gram, Accum::Replace, &centred, centred.transpose(), 1.0, Par::Seq);
    let Some(Ok(eigen)) = gram.is_all_finite().then(|| gram.self_adjoint_eigen(Side::Lower)) else {
        return out.fill(f32::NAN);
    };

    out.fill(0.0);
    let (values, vectors) = (eigen.S().column_vector(), eigen.U());
    for (at, out) in (0..count).rev().zip(out.chunks_mut(width)) {
        if values[at] <= PCA_FLOOR * values[count - 1] {
            break;
        }
        let sign = if vectors[(count - 1, at)] < 0.0 { -1.0 } else { 1.0 };
        for (entry, column) in out.iter_mut().zip(centred.col_iter()) {
            let sum: f64 = column.iter().zip(vectors.col(at).iter()).map(|(x, v)| x * v).sum();
            *entry = (sign * sum / values[at].sqrt()) as f32;
        }
    }
}
