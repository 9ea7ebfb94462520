//! Logistic regressions with an L2 penalty, by L-BFGS, many at a time.
//!
//! Each minimises `Σ loss + |w|² / 2C` with a free intercept, as scikit-learn does. Those on one
//! set of features go in step, so that an iteration of them all is two matrix products. A line
//! search needs none: the logits are linear along it.

use std::cell::OnceCell;
use std::collections::VecDeque;

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use super::calibrate::{base_logit, logistic, mean};
use super::examples::Standard;
use super::spectrum::Spectrum;
use super::vector::{add, dot, length};

/// L-BFGS remembers so many steps.
const HISTORY: usize = 10;
const MOST_ITERATIONS: usize = 400;
/// A preconditioner costs about so many iterations, so none is made for a fit that ends sooner.
const PLAIN_ITERATIONS: usize = 15;
/// A fit to so many examples seldom ends that soon, and is preconditioned from its start.
const MANY_EXAMPLES: usize = 5000;
/// What the loss has still to fall is taken to be at most `MARGIN` times its fall in the last
/// `WINDOW` steps.
const WINDOW: usize = 3;
const MARGIN: f64 = 10.0;

/// This holds the standardised features, and a last one that is always 1.
pub(super) struct Features {
    pub standard: Standard,
    by_example: Tensor,
    /// This is the same matrix transposed, as a product is fastest along rows.
    by_feature: Tensor,
    spectrum: OnceCell<Spectrum>,
}

impl Features {
    pub fn new(rows: &[&[f32]]) -> Result<Self> {
        let shape = (rows.len(), rows[0].len() + 1);
        let standard = Standard::new(rows, rows[0].len());
        let mut values = Vec::with_capacity(shape.0 * shape.1);
        rows.iter().for_each(|row| values.extend(standard.apply(row).chain([1.0])));
        let by_example = Tensor::from_vec(values, shape, &Device::Cpu)?;
        let by_feature = by_example.t()?.contiguous()?;
        Ok(Self { standard, by_example, by_feature, spectrum: OnceCell::new() })
    }

    /// Sets up a regression that is still to be solved, on the examples that are `used`.
    pub fn regression<'a>(&self, wrong: &'a [bool], used: Vec<bool>, c: f64) -> Regression<'a> {
        let (mut weights, intercept) = (vec![0.0; self.standard.mean.len()], base_logit(wrong));
        weights.push(intercept);
        let (logits, history) = (vec![intercept; wrong.len()], VecDeque::new());
        let (gradient, step, gains) = Default::default();
        Regression { wrong, used, c, weights, logits, gradient, step, history, gains }
    }

    /// Goes on until each one's weights are off by at most `tolerance` of their length.
    pub fn solve(&self, regressions: &mut [Regression], tolerance: f64) -> Result<()> {
        let mut active: Vec<_> = regressions.iter_mut().collect();
        let plain = if self.by_example.dim(0)? < MANY_EXAMPLES { PLAIN_ITERATIONS } else { 0 };
        for iteration in 0..MOST_ITERATIONS {
            if iteration == plain && self.spectrum.get().is_none() {
                let spectrum = Spectrum::new(&self.by_example, &self.by_feature)?;
                self.spectrum.get_or_init(|| spectrum);
            }
            let spectrum = self.spectrum.get();
            let errors: Vec<_> = active.par_iter().map(|it| it.errors()).collect();
            let gradients = product(errors.iter(), &self.by_example)?;
            let pairs = active.par_iter_mut().zip(gradients).zip(errors);
            pairs.for_each(|((it, gradient), errors)| it.turn(gradient, &errors, spectrum));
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
    /// Each step so far has lowered the loss by about so much.
    gains: Vec<f64>,
}

impl Regression<'_> {
    /// Starts from the solution at another penalty, which saves most steps when examples are many.
    pub fn start_from(&mut self, solved: &Self) {
        (self.weights, self.logits) = (solved.weights.clone(), solved.logits.clone());
    }

    fn errors(&self) -> Vec<f64> {
        let error = |at: usize| logistic(self.logits[at]) - f64::from(self.wrong[at]);
        (0..self.used.len()).map(|at| if self.used[at] { error(at) } else { 0.0 }).collect()
    }

    /// Takes the gradient of the loss, and finds the next direction by the two-loop recursion.
    fn turn(&mut self, mut gradient: Vec<f64>, errors: &[f64], spectrum: Option<&Spectrum>) {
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
        // An example curves the loss by its risk times one minus its risk.
        let weight = mean(errors.iter().map(|error| error.abs() * (1.0 - error.abs())));
        let preconditioned = |vector: &[f64]| {
            spectrum.map_or_else(|| vector.into(), |it| it.solve(weight, self.c.recip(), vector))
        };
        direction = preconditioned(&direction);
        if let Some((_, change, curvature)) = self.history.front() {
            let scale = curvature / dot(change, &preconditioned(change));
            direction.iter_mut().for_each(|it| *it *= scale);
        }
        for ((step, change, curvature), share) in self.history.iter().zip(shares).rev() {
            let factor = share - dot(change, &direction) / curvature;
            add(&mut direction, factor, step);
        }
        (self.gradient, self.step) = (gradient, direction);
    }

    /// The penalty alone curves the loss by 1/C, so the best weights are within C · |gradient|, and
    /// within √(2C · gap) if the loss is `gap` above its least. With many examples only the second
    /// bound gets small, as the rounding errors of the gradient grow with their number.
    fn is_solved(&self, tolerance: f64) -> bool {
        let last = self.gains.last_chunk::<WINDOW>();
        let gap = last.map_or(f64::INFINITY, |gains| MARGIN * gains.iter().sum::<f64>());
        let distance = (self.c * length(&self.gradient)).min((2.0 * self.c * gap).sqrt());
        distance <= tolerance * length(penalised(&self.weights)) + 1e-7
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
        self.gains.push(-0.5 * dot(&self.gradient, &self.step));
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

#[cfg(test)]
mod tests {
    use super::*;

    const WIDTH: usize = 16;
    const C: f64 = 10.0;

    /// Draws features that mix sources of very unlike sizes, and labels that follow two of those.
    fn correlated(count: usize) -> (Vec<Vec<f32>>, Vec<bool>) {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut draw = || -> [f64; WIDTH] { std::array::from_fn(|_| 2.0 * rng.f64() - 1.0) };
        let mixtures = [(); WIDTH].map(|()| draw());
        let example = |_| {
            let (sources, noise) = (draw(), draw()[0]);
            let sized: Vec<_> =
                (1..).zip(sources).map(|(at, it)| it / f64::from(at * at)).collect();
            let row = mixtures.iter().map(|mixture| dot(mixture, &sized) as f32).collect();
            (row, sources[0] + sources[5] + noise > 0.0)
        };
        (0..count).map(example).unzip()
    }

    /// Minimises the same loss by Newton's method, in f64 throughout.
    fn newton(rows: &[Vec<f64>], wrong: &[bool]) -> Vec<f64> {
        let mut weights = vec![0.0; WIDTH + 1];
        for _ in 0..10 {
            // Each equation is a row of the Hessian, and then the gradient's entry.
            let mut system = vec![vec![0.0; WIDTH + 2]; WIDTH + 1];
            for at in 0..WIDTH {
                (system[at][at], system[at][WIDTH + 1]) = (1.0 / C, weights[at] / C);
            }
            for (row, &wrong) in rows.iter().zip(wrong) {
                let risk = logistic(dot(row, &weights));
                for (equation, value) in system.iter_mut().zip(row) {
                    add(equation, risk * (1.0 - risk) * value, row);
                    equation[WIDTH + 1] += (risk - f64::from(wrong)) * value;
                }
            }
            for at in 0..=WIDTH {
                let pivot: Vec<_> = system[at].iter().map(|it| it / system[at][at]).collect();
                for equation in &mut system {
                    let factor = -equation[at];
                    add(equation, factor, &pivot);
                }
                system[at] = pivot;
            }
            add(&mut weights, -1.0, &Vec::from_iter(system.iter().map(|it| it[WIDTH + 1])));
        }
        weights
    }

    #[test]
    fn more_examples_take_no_more_steps_to_the_same_optimum() {
        let steps = [500, 8000].map(|count| {
            let (rows, wrong) = correlated(count);
            let features = Features::new(&Vec::from_iter(rows.iter().map(Vec::as_slice))).unwrap();
            let mut fit = [features.regression(&wrong, vec![true; count], C)];
            features.solve(&mut fit, 1e-3).unwrap();

            let rows = features.by_example.to_dtype(candle_core::DType::F64).unwrap();
            let mut error = newton(&rows.to_vec2().unwrap(), &wrong);
            add(&mut error, -1.0, &fit[0].weights);
            assert!(length(&error) < 1e-3 * length(&fit[0].weights), "{count}: {error:?}");
            fit[0].gains.len()
        });
        assert!(steps[1] <= steps[0] && steps[1] < 15, "{steps:?}");
    }
}
