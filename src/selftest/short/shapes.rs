//! The batches that short spans are checked on.

use super::plain::Kind;
use crate::selftest::inputs::Outline;

#[derive(Clone)]
pub(super) struct Shape {
    pub name: &'static str,
    /// The requests. A span is cut to the backend's longest short one.
    pub outlines: Vec<Outline>,
    pub width: usize,
    pub layers: usize,
    pub kind: Kind,
    pub hidden: bool,
    pub entropy: bool,
    pub ridge: f64,
    pub matrix_budget: usize,
    pub tolerance: f64,
}

const PAPER: Outline = Outline { tokens: 63, common: 30, variants: 6, own: 4, span_start: 0 };
const BRIEF: Outline = Outline { tokens: 21, common: 5, variants: 2, own: 3, span_start: 0 };

/// A request without variants.
pub(super) fn single(tokens: usize) -> Outline {
    Outline { tokens, common: 0, variants: 0, own: 1, span_start: 0 }
}

pub(super) fn small() -> Shape {
    Shape {
        name: "small",
        outlines: vec![BRIEF; 2],
        width: 70,
        layers: 2,
        kind: Kind::Noise,
        hidden: true,
        entropy: true,
        ridge: 0.0,
        matrix_budget: usize::MAX,
        // This allows for rounding in a few hundred rows, and for eigenvalues near 10⁻¹⁶ that each
        // add −q log q.
        tolerance: 1e-11,
    }
}

pub(super) fn mixed() -> Shape {
    let offset = |span_start| Outline { span_start, ..BRIEF };
    let mut outlines = vec![BRIEF, offset(2), offset(9), offset(20)];
    outlines.extend([1, 2, 3, 4, 5, 32, 33, 47].map(single));
    Shape { name: "mixed", outlines, layers: 1, ..small() }
}

pub(super) fn longest() -> Shape {
    Shape { name: "longest", outlines: vec![single(usize::MAX)], width: 272, layers: 1, ..small() }
}

pub(super) fn smollm2() -> Shape {
    let outlines = vec![PAPER];
    Shape { name: "smollm2", outlines, width: 576, layers: 4, kind: Kind::HugeFirst, ..small() }
}

pub(super) fn all() -> Vec<Shape> {
    let of = |name, kind| Shape { name, kind, ..small() };
    let alone = |name, tokens, width| Shape {
        name,
        outlines: vec![single(tokens)],
        width,
        layers: 1,
        ..small()
    };
    let repeated = Shape { outlines: vec![single(63)], ..of("repeated", Kind::Repeated) };
    vec![
        small(),
        mixed(),
        alone("one-row", 1, 16),
        alone("two-rows", 2, 3),
        alone("square", 9, 9),
        longest(),
        Shape {
            name: "size-classes",
            outlines: [7, 64, 65, 80].map(single).into(),
            width: 80,
            ..small()
        },
        Shape { name: "bushy", outlines: vec![Outline { variants: 40, ..BRIEF }], ..small() },
        Shape { name: "waves", layers: 5, matrix_budget: 20_000, ..small() },
        Shape { name: "no-budget", matrix_budget: 0, ..small() },
        Shape { name: "ridge", ridge: 0.5, ..small() },
        of("huge-first", Kind::HugeFirst),
        of("orthogonal", Kind::Orthogonal),
        Shape { outlines: vec![single(63)], ..of("graded", Kind::Graded) },
        of("tiny", Kind::Scaled(1e-35)),
        of("vast", Kind::Scaled(1e38)),
        of("not-a-number", Kind::Poisoned(f32::NAN)),
        of("infinite", Kind::Poisoned(f32::INFINITY)),
        of("zeros", Kind::Zeros),
        Shape { ridge: 1e-3, ..of("zeros-ridge", Kind::Zeros) },
        Shape { name: "repeated-entropy", hidden: false, ..repeated.clone() },
        // These pivots are the jitter, 10⁻¹² of entries that are themselves rounded to 10⁻¹⁶.
        Shape { name: "repeated-hidden", entropy: false, tolerance: 1e-3, ..repeated },
    ]
}
