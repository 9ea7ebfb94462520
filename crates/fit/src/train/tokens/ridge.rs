//! Ridge regression of the tokens' labels on one layer's states.
//!
//! It ranks tokens as well as logistic regression does, and needs only the sums of the products of the
//! features. Those take one pass over the tokens, and the sums of some parts of the answers give the
//! fit to just those parts.

use anyhow::{Result, anyhow};
use faer::linalg::matmul::matmul;
use faer::linalg::solvers::Solve;
use faer::{Accum, Mat, MatRef, Par, Side};
use rayon::prelude::*;

use super::answers::Answers;

/// Each is a penalty on the standardised weights, for as many answers as there are features. It falls
/// as the answers grow in number.
pub(super) const PENALTIES: [f64; 5] = [0.01, 0.03, 0.1, 0.3, 1.0];
/// So many tokens join the sums in one matrix product.
const BATCH: usize = 512;
/// One task computes so many columns of the sums.
const STRIPE: usize = 128;
/// A feature with no more variance than this share of its mean square is taken to be constant.
const LEAST_VARIANCE: f64 = 1e-10;

/// This is the lower triangle of Σ w · v vᵀ, where v is a token's state, a 1 and its label.
///
/// The weights w of an answer's tokens add up to 1. Those tokens are much alike, so a long answer
/// tells little more than a short one, and would otherwise outweigh many.
pub(super) struct Sums(Mat<f64>);

impl Sums {
    pub fn new(answers: &Answers, records: &[usize], layer: usize) -> Result<Self> {
        let size = answers.width + 2;
        let (mut sums, mut waiting) = (Self(Mat::zeros(size, size)), Vec::new());
        for &record in records {
            let (inputs, answer) = (answers.inputs(record, layer)?, answers.answer(record)?);
            let scale = (answer.tokens.len() as f64).sqrt().recip();
            for (at, token) in answer.tokens.iter().enumerate() {
                waiting.extend(inputs.col_as_slice(at).iter().map(|it| it * scale));
                waiting.push(f64::from(token.is_wrong()) * scale);
                if waiting.len() == BATCH * size {
                    sums.add(&waiting);
                    waiting.clear();
                }
            }
        }
        sums.add(&waiting);
        Ok(sums)
    }

    /// Adds the products of vectors that lie end to end.
    fn add(&mut self, vectors: &[f64]) {
        let size = self.0.nrows();
        let vectors = MatRef::from_column_major_slice(vectors, size, vectors.len() / size);
        let (mut stripes, mut rest) = (Vec::new(), self.0.as_mut());
        while rest.ncols() > 0 {
            let columns = STRIPE.min(rest.ncols());
            let (stripe, right) = rest.split_at_col_mut(columns);
            stripes.push(stripe);
            rest = right.split_at_row_mut(columns).1;
        }
        stripes.into_par_iter().for_each(|stripe| {
            let below = vectors.split_at_row(size - stripe.nrows()).1;
            let own = below.subrows(0, stripe.ncols()).transpose();
            matmul(stripe, Accum::Add, below, own, 1.0, Par::Seq);
        });
    }
}

/// Fits the answers of these parts. The result has a row for each of the [`PENALTIES`], which turns
/// a token's [inputs](Answers::inputs) into its predicted label.
pub(super) fn fit(parts: &[&Sums]) -> Result<Mat<f64>> {
    let width = parts[0].0.nrows() - 2;
    let (one, label) = (width, width + 1);
    let sum = |row, column| parts.iter().map(|it| it.0[(row, column)]).sum::<f64>();
    let count = sum(one, one);
    let means: Vec<_> = (0..width).map(|feature| sum(one, feature) / count).collect();
    let rate = sum(label, one) / count;
    let covariance = |row, column| sum(row, column) / count - means[row] * means[column];
    let scale = |at| match covariance(at, at) {
        variance if variance > LEAST_VARIANCE * sum(at, at) / count => variance.sqrt().recip(),
        _ => 0.0,
    };
    let scales: Vec<_> = (0..width).map(scale).collect();

    let mut correlations = Mat::from_fn(width, width, |row, column| {
        if row > column { covariance(row, column) * scales[row] * scales[column] } else { 0.0 }
    });
    let target =
        Mat::from_fn(width, 1, |at, _| (sum(label, at) / count - rate * means[at]) * scales[at]);
    let mut weights = Mat::zeros(PENALTIES.len(), width + 1);
    for (row, penalty) in PENALTIES.into_iter().enumerate() {
        (0..width).for_each(|at| correlations[(at, at)] = 1.0 + penalty * width as f64 / count);
        let factor = correlations.llt(Side::Lower);
        let solution =
            factor.map_err(|_| anyhow!("the states are too large to fit"))?.solve(&target);
        weights[(row, one)] = rate;
        for at in 0..width {
            weights[(row, at)] = solution[(at, 0)] * scales[at];
            weights[(row, one)] -= weights[(row, at)] * means[at];
        }
    }
    Ok(weights)
}
