//! Logistic regressions with an L2 penalty, by L-BFGS, many at a time.
//!
//! Each minimises `Σ loss + |w|² / 2C` with a free intercept, as scikit-learn does. Those on one
//! set of features go in step, so that an iteration of them all is two matrix products. A line
//! search needs none: the logits are linear along it.

use std::collections::VecDeque;

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use super::calibrate::{base_logit, logistic};
use super::examples::Standard;

/// L-BFGS remembers so many steps.
const HISTORY: usize = 10;
const MOST_ITERATIONS: usize = 400;

/// This holds the standardised features, and a last one that is always 1.
pub(super) struct Features {
    pub standard: Standard,
    by_example: Tensor,
    /// This is the same matrix transposed, as a product is fastest along rows.
    by_feature: Tensor,
}

impl Features {
    pub fn new(rows: &[&[f32]]) -> Result<Self> {
        let shape = (rows.len(), rows[0].len() + 1);
        let standard = Standard::new(rows, rows[0].len());
        let mut values = Vec::with_capacity(shape.0 * shape.1);
        rows.iter().for_each(|row| values.extend(standard.apply(row).chain([1.0])));
        let by_example = Tensor::from_vec(values, shape, &Device::Cpu)?;
        Ok(Self { standard, by_feature: by_example.t()?.contiguous()?, by_example })
    }

    /// Sets up a regression that is still to be solved, on the examples that are `used`.
    pub fn regression<'a>(&self, wrong: &'a [bool], used: Vec<bool>, c: f64) -> Regression<'a> {
        let (mut weights, intercept) = (vec![0.0; self.standard.mean.len()], base_logit(wrong));
        weights.push(intercept);
        let (logits, history) = (vec![intercept; wrong.len()], VecDeque::new());
        Regression { wrong, used, c, weights, logits, gradient: vec![], step: vec![], history }
    }

    /// Goes on until each one's weights are off by at most `tolerance` of their length.
    pub fn solve(&self, regressions: &mut [Regression], tolerance: f64) -> Result<()> {
        let mut active: Vec<_> = regressions.iter_mut().collect();
        for _ in 0..MOST_ITERATIONS {
            let errors: Vec<_> = active.par_iter().map(|it| it.errors()).collect();
            let gradients = product(errors.iter(), &self.by_example)?;
            active.par_iter_mut().zip(gradients).for_each(|(it, gradient)| it.turn(gradient));
            active.retain(|it| !it.is_solved(tolerance));
            if active.is_empty() {
                break;
            }
            let changes = product(active.iter().map(|it| &it.step), &self.by_feature)?;
            active.par_iter_mut().zip(changes).for_each(|(it, change)| it.advance(&change));
        }
        Ok(())
    }
}

fn product<'a>(rows: impl Iterator<Item = &'a Vec<f64>>, matrix: &Tensor) -> Result<Vec<Vec<f64>>> {
    let values: Vec<f32> = rows.flatten().map(|&value| value as f32).collect();
    let rows = Tensor::from_vec(values, ((), matrix.dim(0)?), &Device::Cpu)?;
    rows.matmul(matrix)?.to_dtype(candle_core::DType::F64)?.to_vec2()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(sum: &mut [f64], factor: f64, term: &[f64]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += factor * term);
}

/// Returns all the weights but the intercept.
fn penalised(weights: &[f64]) -> &[f64] {
    &weights[..weights.len() - 1]
}

pub(super) struct Regression<'a> {
    wrong: &'a [bool],
    used: Vec<bool>,
    c: f64,
    /// The last weight is the intercept.
    pub weights: Vec<f64>,
    /// Every example has a logit, whether it is used or not.
    pub logits: Vec<f64>,
    gradient: Vec<f64>,
    /// This is the direction of the next step, or once it is taken the step itself.
    step: Vec<f64>,
    /// Each entry has a step, the change of the gradient over it, and the dot product of the two.
    /// The newest comes first.
    history: VecDeque<(Vec<f64>, Vec<f64>, f64)>,
}

impl Regression<'_> {
    fn errors(&self) -> Vec<f64> {
        let error = |at: usize| logistic(self.logits[at]) - f64::from(self.wrong[at]);
        (0..self.used.len()).map(|at| if self.used[at] { error(at) } else { 0.0 }).collect()
    }

    /// Takes the gradient of the loss, and finds the next direction by the two-loop recursion.
    fn turn(&mut self, mut gradient: Vec<f64>) {
        add(&mut gradient, self.c.recip(), penalised(&self.weights));
        let change: Vec<_> = gradient.iter().zip(&self.gradient).map(|(a, b)| a - b).collect();
        let curvature = dot(&self.step, &change);
        if curvature > 0.0 {
            self.history.truncate(HISTORY - 1);
            self.history.push_front((std::mem::take(&mut self.step), change, curvature));
        }
        let mut direction: Vec<_> = gradient.iter().map(|it| -it).collect();
        let mut shares = Vec::new();
        for (step, change, curvature) in &self.history {
            let share = dot(step, &direction) / curvature;
            add(&mut direction, -share, change);
            shares.push(share);
        }
        if let Some((_, change, curvature)) = self.history.front() {
            let scale = curvature / dot(change, change);
            direction.iter_mut().for_each(|it| *it *= scale);
        }
        for ((step, change, curvature), share) in self.history.iter().zip(shares).rev() {
            let factor = share - dot(change, &direction) / curvature;
            add(&mut direction, factor, step);
        }
        (self.gradient, self.step) = (gradient, direction);
    }

    /// The penalty alone curves the loss by 1/C, so the best weights are within C · |gradient|.
    fn is_solved(&self, tolerance: f64) -> bool {
        let length = |vector: &[f64]| dot(vector, vector).sqrt();
        self.c * length(&self.gradient) <= tolerance * length(penalised(&self.weights)) + 1e-7
    }

    /// Goes to the least loss along the direction, which changes the logits by `change`.
    fn advance(&mut self, change: &[f64]) {
        let direction = penalised(&self.step);
        let [along, squared] = [&self.weights[..], direction].map(|it| dot(it, direction) / self.c);
        let derivatives = |length: f64| {
            let used = (0..change.len()).filter(|&at| self.used[at]);
            used.fold([along + length * squared, squared], |[first, second], at| {
                let risk = logistic(self.logits[at] + length * change[at]);
                let (error, curvature) = (risk - f64::from(self.wrong[at]), risk * (1.0 - risk));
                [first + error * change[at], second + curvature * change[at] * change[at]]
            })
        };
        let length = least(derivatives);
        self.step.iter_mut().for_each(|it| *it *= length);
        add(&mut self.weights, 1.0, &self.step);
        add(&mut self.logits, length, change);
    }
}

/// Finds about where a convex function is least, from 0 up, by Newton's method, kept within a
/// bracket.
fn least(derivatives: impl Fn(f64) -> [f64; 2]) -> f64 {
    let (mut at, mut low, mut high) = (0.0, 0.0, f64::INFINITY);
    let [mut slope, mut curvature] = derivatives(at);
    let enough = -0.01 * slope;
    for _ in 0..40 {
        if enough <= 0.0 || slope.abs() <= enough {
            break;
        }
        *(if slope < 0.0 { &mut low } else { &mut high }) = at;
        let newton = at - slope / curvature;
        at = if newton > low && newton < high { newton } else { low.midpoint(high.min(low + 2.0)) };
        [slope, curvature] = derivatives(at);
    }
    at
}
