//! EigenScore: the volume that the states of a question's samples fill.
//!
//! This stays beside the engine, whose CPU backend already compiles the same eigenvalue solver.

use faer::{Mat, Side};

const RIDGE: f64 = 1e-3;

/// Computes (1/K) log det(C + 0.001 I), with C the Gram matrix of the K states less their mean. NaN
/// if one of them is not finite.
pub(crate) fn eigen_score(states: &[Vec<f32>]) -> f64 {
    let (count, width) = (states.len(), states[0].len());
    let mean = |at: usize| states.iter().map(|it| f64::from(it[at])).sum::<f64>() / count as f64;
    let means: Vec<_> = (0..width).map(mean).collect();
    let centred = Mat::from_fn(count, width, |row, at| f64::from(states[row][at]) - means[at]);
    let gram = &centred * centred.transpose();
    let eigenvalues = gram.is_all_finite().then(|| gram.self_adjoint_eigenvalues(Side::Lower).ok());
    let log_det = |values: Vec<f64>| values.iter().map(|it| (it.max(0.0) + RIDGE).ln()).sum();
    eigenvalues.flatten().map_or(f64::NAN, log_det) / count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_samples_leave_only_the_ridge() {
        let score = eigen_score(&vec![vec![300.0, -7.0, 2.0]; 10]);
        assert!((score - 0.001f64.ln()).abs() < 1e-9, "{score}");
    }

    #[test]
    fn corners_of_a_simplex_have_equal_eigenvalues_but_one() {
        // Five orthogonal states of length 3 about any centre: 9, four times, and 0.
        let corner = |axis| (0..8).map(|at| if at == axis { 103.0 } else { 100.0 }).collect();
        let score = eigen_score(&Vec::from_iter((0..5).map(corner)));
        assert!((score - (4.0 * 9.001f64.ln() + 0.001f64.ln()) / 5.0).abs() < 1e-9, "{score}");
        assert!(eigen_score(&[vec![f32::INFINITY], vec![1.0]]).is_nan());
    }
}
