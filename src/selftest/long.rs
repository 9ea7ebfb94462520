//! The statistics of long spans, against each span's whole Gram matrix and faer's dense solvers.

use std::sync::Arc;

use faer::{Mat, Side};
use fastrand::Rng;

use super::case::{Case, Repeat};
use super::inputs::{Outline, VOCABULARY, everything};
use super::operands::padded_noise;
use crate::backend::{ALIGN, JITTER, LongSpans, Measures, Queue, States};
use crate::error::Result;
use crate::plan::{Dimensions, Plan, Tuning, Wanted};
use crate::recorder::LongRecorder;

/// The tolerance of a difference, not of a ratio, because both statistics are logarithms.
const TOLERANCE: f64 = 1e-9;
/// A pivot that the jitter shapes is 10⁻¹² of its entry, so rounding is 10⁻⁴ of it on both sides.
const JITTER_TOLERANCE: f64 = 1e-3;
/// A member whose trace is 10⁶ times the others' spreads the nodes 1.1 apart, and the trapezoid
/// rule's error is 2.2 exp(−2π²/1.1).
const SPREAD_TOLERANCE: f64 = 5e-8;
/// What a field holds until it is written.
const UNWRITTEN: f64 = -7.0;

/// What is done to states of noise.
#[derive(Clone, Copy)]
enum Twist {
    None,
    /// The first row has two huge entries, as in real models.
    HugeFirst,
    /// The last span's last row is this many times larger.
    OwnTimes(f32),
    /// A row that all spans share is this many times larger.
    SharedTimes(f32),
    /// Each row is a third smaller than the one before, so eigenvalues lie below all the nodes.
    Fading,
    AllZero,
    /// There are only five different rows.
    Repeated,
}

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    width: usize,
    requests: &'static [Outline],
    layers: usize,
    ridge: f64,
    twist: Twist,
    /// Each variant ends one token sooner than the one before, and the last also starts later.
    ragged: bool,
    hidden: bool,
    entropy: bool,
    /// The memory budget, counted in matrices of the first problem's size.
    budget: usize,
    tolerance: f64,
}

const fn request(tokens: usize, variants: usize, own: usize) -> Outline {
    Outline { tokens, common: 3, variants, own, span_start: 0 }
}

const NARROW: Shape = Shape {
    name: "narrow",
    width: 72,
    requests: &[request(45, 2, 4)],
    layers: 1,
    ridge: 0.0,
    twist: Twist::None,
    ragged: false,
    hidden: true,
    entropy: true,
    budget: 100,
    tolerance: TOLERANCE,
};

const WIDE: Shape = Shape { name: "wide", width: 24, ridge: 1e-3, ..NARROW };

const MIXED: &[Outline] = &[request(20, 1, 2), request(9, 1, 3), request(70, 1, 5)];

const SHAPES: &[Shape] = &[
    NARROW,
    WIDE,
    Shape { name: "passage", width: 330, requests: &[request(300, 6, 5)], ..NARROW },
    Shape { name: "wide-passage", width: 100, requests: &[request(260, 6, 5)], ..WIDE },
    Shape { name: "wide-without-ridge", ridge: 0.0, ..WIDE },
    Shape {
        name: "around-width",
        width: 43,
        requests: &[request(45, 4, 6)],
        ragged: true,
        ..NARROW
    },
    Shape {
        name: "around-width-ridge",
        width: 43,
        requests: &[request(45, 4, 6)],
        ragged: true,
        ..WIDE
    },
    Shape { name: "no-variants", requests: &[request(33, 0, 1), request(34, 0, 1)], ..NARROW },
    Shape { name: "many-variants", requests: &[request(45, 25, 9)], ..NARROW },
    Shape { name: "full-tiles", requests: &[request(64, 1, 32)], ..WIDE },
    Shape { name: "long-suffixes", requests: &[request(45, 1, 33)], ..NARROW },
    Shape {
        name: "response",
        requests: &[Outline { span_start: 11, ..request(45, 2, 4) }],
        ..WIDE
    },
    Shape { name: "waves", requests: &[request(20, 1, 2)], layers: 3, budget: 4, ..WIDE },
    Shape { name: "mixed", width: 40, requests: MIXED, layers: 2, ..NARROW },
    Shape { name: "turns", requests: MIXED, layers: 2, budget: 0, ..WIDE },
    Shape { name: "hidden-only", entropy: false, ..NARROW },
    Shape { name: "entropy-only", hidden: false, ..NARROW },
    Shape { name: "huge-first", requests: &[request(70, 2, 4)], twist: Twist::HugeFirst, ..NARROW },
    Shape { name: "wide-huge-first", twist: Twist::HugeFirst, ..WIDE },
    Shape { name: "fading", twist: Twist::Fading, ..NARROW },
    Shape { name: "huge-own", twist: Twist::OwnTimes(7e3), tolerance: SPREAD_TOLERANCE, ..NARROW },
    Shape { name: "large-own", twist: Twist::OwnTimes(30.0), ..NARROW },
    Shape {
        name: "repeated",
        requests: &[request(70, 2, 4)],
        twist: Twist::Repeated,
        tolerance: JITTER_TOLERANCE,
        ..NARROW
    },
    Shape {
        name: "repeated-entropy",
        width: 100,
        requests: &[request(100, 1, 4)],
        twist: Twist::Repeated,
        hidden: false,
        ..NARROW
    },
    Shape { name: "wide-repeated", twist: Twist::Repeated, ..WIDE },
    Shape {
        name: "nan-own",
        requests: &[request(70, 2, 4)],
        twist: Twist::OwnTimes(f32::NAN),
        ..NARROW
    },
    Shape { name: "wide-infinite-own", twist: Twist::OwnTimes(f32::INFINITY), ..WIDE },
    Shape { name: "nan-shared", twist: Twist::SharedTimes(f32::NAN), ..NARROW },
    Shape { name: "wide-infinite-shared", twist: Twist::SharedTimes(f32::INFINITY), ..WIDE },
    Shape { name: "zero-own", twist: Twist::OwnTimes(0.0), ..NARROW },
    Shape { name: "zero-shared", twist: Twist::SharedTimes(0.0), ..NARROW },
    Shape { name: "all-zero", twist: Twist::AllZero, ..NARROW },
    Shape { name: "wide-all-zero", twist: Twist::AllZero, ..WIDE },
];

impl Shape {
    fn pitch(self) -> usize {
        self.width.next_multiple_of(ALIGN)
    }

    fn plan<B: LongSpans>(self, backend: &B) -> Result<Arc<Plan>> {
        let rng = &mut Rng::with_seed(0);
        let mut requests: Vec<_> =
            self.requests.iter().map(|it| it.draw(rng, VOCABULARY)).collect();
        for request in requests.iter_mut().filter(|_| self.ragged) {
            let last = request.len() - 1;
            for (variant, sequence) in request.iter_mut().enumerate() {
                sequence.span = usize::from(variant == last)..sequence.span.end - variant;
            }
        }
        let requests: Vec<_> = requests.iter().map(Vec::as_slice).collect();
        let dimensions = Dimensions { width: self.width, heads: 1, kv_heads: 1 };
        let Self { hidden, entropy, .. } = self;
        let wanted = Wanted { hidden, entropy, ..everything(self.layers, self.ridge) };
        let tuning = Tuning { short_span: 8, ..backend.tuning()? };
        let mut plan = Plan::new(&requests, dimensions, &wanted, tuning);
        let matrix = B::matrix_len(&plan[plan.long.problems][0]) * size_of::<f64>();
        plan.tuning.matrix_budget = self.budget * matrix;
        Ok(Arc::new(plan))
    }

    fn states(self, rng: &mut Rng, plan: &Plan) -> Vec<f32> {
        let (pitch, rows) = (self.pitch(), plan.rows_of(plan.spans.len() - 1));
        let mut states = padded_noise(rng, plan.rows(), self.width);
        let mut scale = |row: u32, columns: usize, factor: f32| {
            states[row as usize * pitch..][..columns].iter_mut().for_each(|it| *it *= factor);
        };
        match self.twist {
            Twist::None => {}
            Twist::HugeFirst => scale(0, 2, 3e3),
            Twist::OwnTimes(factor) => scale(rows[rows.len() - 1], self.width, factor),
            Twist::SharedTimes(factor) => scale(rows[5], self.width, factor),
            Twist::Fading => {
                for (row, &position) in plan[plan.positions].iter().enumerate() {
                    scale(row as u32, self.width, 1.5f32.powi(-(position as i32)));
                }
            }
            Twist::AllZero => states.fill(0.0),
            Twist::Repeated => {
                (5 * pitch..states.len()).for_each(|at| states[at] = states[at - 5 * pitch])
            }
        }
        states
    }

    /// The worst error among a span's measures.
    fn error(self, rows: &[u32], states: &[f32], found: Measures) -> f64 {
        let (order, state) = (rows.len(), |at: usize| &states[rows[at] as usize * self.pitch()..]);
        let mut gram = Mat::from_fn(order, order, |i, j| {
            let products = state(i).iter().zip(state(j)).take(self.width);
            products.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
        });
        let entropy = if self.entropy { plain_entropy(&gram) } else { UNWRITTEN };

        (0..order).for_each(|at| gram[(at, at)] += self.ridge + JITTER * gram[(at, at)]);
        let exists = gram.is_all_finite() && (order <= self.width || self.ridge > 0.0);
        let (hidden, pivot) = match gram.llt(Side::Lower).ok().filter(|_| exists) {
            _ if !self.hidden => (UNWRITTEN, UNWRITTEN),
            None => (f64::NAN, 1.0),
            Some(factor) => {
                let pivot = |at: usize| factor.L()[(at, at)].powi(2);
                let share = |at: usize| pivot(at) / gram[(at, at)];
                let least = (0..order).map(share).fold(1.0, f64::min);
                // Past the width, the least may be over as few rows as the last one.
                let most = if order > self.width { share(order - 1) } else { least };
                let hidden = (0..order).map(|at| pivot(at).ln()).sum::<f64>() / order as f64;
                (hidden, found.pivot.max(least).min(most))
            }
        };
        let pairs = [
            (found.hidden, hidden),
            (found.entropy, entropy),
            (found.pivot / pivot, 1.0),
            (found.attention, UNWRITTEN),
        ];
        let errors = pairs.map(|(found, expected)| match (found - expected).abs() {
            _ if found.is_nan() && expected.is_nan() => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        });
        errors.into_iter().fold(0.0, f64::max)
    }
}

fn plain_entropy(gram: &Mat<f64>) -> f64 {
    let trace: f64 = (0..gram.nrows()).map(|at| gram[(at, at)]).sum();
    let values = trace.is_normal().then(|| gram.self_adjoint_eigenvalues(Side::Lower).ok());
    let Some(values) = values.flatten() else { return f64::NAN };
    let shares = values.iter().map(|value| value / trace).filter(|&share| share > 0.0);
    shares.map(|share| -share * share.ln()).sum()
}

fn check<B: LongSpans>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    let (batch, rng) = (backend.upload(shape.plan(backend)?)?, &mut Rng::with_seed(1));
    let states: Vec<_> = (0..shape.layers).map(|_| shape.states(rng, &batch)).collect();
    let arrays = states.iter().map(|it| backend.array(it)).collect::<Result<Vec<_>>>()?;
    let (spans, blank) = (batch.spans.len(), bytemuck::cast([UNWRITTEN; 4]));
    let mut measures = backend.array(&vec![blank; shape.layers * spans])?;
    let (mut recorder, mut queue) = (LongRecorder::new(), Queue::new(backend, false));
    repeat(&mut || {
        arrays.iter().enumerate().try_for_each(|(layer, values)| {
            let states = States { values, pitch: shape.pitch() };
            recorder.record(&mut queue, &batch, layer, &states, &mut measures)
        })
    })?;

    let found = backend.read(&measures, shape.layers * spans)?.into_iter().enumerate();
    let error = |(at, found): (usize, _)| {
        shape.error(batch.rows_of(at % spans), &states[at / spans], found)
    };
    Ok(found.map(error).fold(0.0, f64::max))
}

pub(super) fn cases<B: LongSpans>() -> Vec<Case<B>> {
    let case = |&shape: &Shape| {
        Case::new(format!("long/{}", shape.name), shape.tolerance, move |backend, repeat| {
            check(backend, shape, repeat)
        })
    };
    SHAPES.iter().map(case).collect()
}
