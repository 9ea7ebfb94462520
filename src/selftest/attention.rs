//! `rotate` and `attend`, which can only be read together.

use std::sync::Arc;

use fastrand::Rng;

use super::case::{Case, Repeat, relative_error};
use super::inputs::{Outline, everything, noise, plan};
use super::operands::{TwinNorm, read_operand, tolerance, widen};
use crate::backend::{Attention, Heads, KeySharing, Purpose, Transformer};
use crate::checkpoint::{Element, HeadNorms, QueryGrowth};
use crate::error::Result;
use crate::plan::{Dimensions, Plan, Tuning};
use crate::spec::Precision;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    element: Element,
    outline: Outline,
    requests: usize,
    heads: usize,
    kv_heads: usize,
    head_width: usize,
    window: usize,
    head_norms: HeadNorms,
    /// The plan has so many times the key heads.
    groups_per_key: usize,
    query_growth: Option<QueryGrowth>,
    cap: Option<f32>,
    has_sinks: bool,
    is_gated: bool,
    /// Whether the queries come from a second block, which reads the first one's keys.
    is_borrowed: bool,
    chunk_rows: usize,
    /// Whether attention is causal. Otherwise each row attends to its whole sequence.
    causal: bool,
    /// A row whose values are all NaN.
    poisoned: Option<usize>,
    /// A column that is always zero, but whose bound is too loose for f16.
    loose: Option<usize>,
}

const PAPER: Outline = Outline::PAPER;
const BRIEF: Outline = Outline { tokens: 21, common: 5, variants: 2, own: 3, span_start: 0 };
const LONG: Outline = Outline { tokens: 230, ..BRIEF };

const SMALL: Shape = Shape {
    name: "small",
    element: Element::Bf16,
    outline: BRIEF,
    requests: 2,
    heads: 4,
    kv_heads: 2,
    head_width: 32,
    window: 1 << 15,
    head_norms: HeadNorms::None,
    groups_per_key: 1,
    query_growth: None,
    cap: None,
    has_sinks: false,
    is_gated: false,
    is_borrowed: false,
    chunk_rows: 1 << 15,
    causal: true,
    poisoned: None,
    loose: None,
};
const SINGLE: Shape = Shape { requests: 1, heads: 2, kv_heads: 1, ..SMALL };

/// Makes a shape with more heads than one thread block of a GPU rotates at this head size.
const fn crowded(name: &'static str, head_width: usize) -> Shape {
    let outline = Outline { tokens: 6, common: 1, variants: 1, own: 1, span_start: 0 };
    Shape { name, outline, heads: 1024 / head_width, head_width, ..SINGLE }
}

const SHAPES: [Shape; 28] = [
    SMALL,
    Shape { name: "f16", element: Element::F16, ..SMALL },
    Shape { name: "f32", element: Element::F32, heads: 2, ..SMALL },
    Shape { name: "head-96", head_width: 96, head_norms: HeadNorms::EachHead, ..SINGLE },
    Shape { name: "head-128", head_width: 128, outline: PAPER, ..SINGLE },
    Shape {
        name: "head-256",
        head_width: 256,
        outline: PAPER,
        head_norms: HeadNorms::EachHead,
        ..SINGLE
    },
    Shape { name: "group-7", heads: 7, ..SINGLE },
    Shape { name: "long-in-chunks", outline: LONG, chunk_rows: 100, ..SINGLE },
    Shape { name: "window", outline: LONG, window: 37, ..SINGLE },
    Shape {
        name: "whole-span",
        outline: Outline { tokens: 70, ..BRIEF },
        causal: false,
        heads: 2,
        ..SMALL
    },
    Shape { name: "not-finite", poisoned: Some(11), ..SMALL },
    Shape { name: "not-finite-window", outline: PAPER, window: 5, poisoned: Some(11), ..SINGLE },
    Shape { name: "loose-query", loose: Some(0), ..SINGLE },
    Shape { name: "loose-value", loose: Some(127), ..SINGLE },
    Shape { name: "capped", cap: Some(1.5), ..SINGLE },
    Shape { name: "sinks", has_sinks: true, ..SMALL },
    Shape { name: "gated", is_gated: true, head_width: 96, chunk_rows: 16, ..SINGLE },
    Shape { name: "growing", query_growth: Some(QueryGrowth { rate: 0.3, period: 4 }), ..SINGLE },
    Shape { name: "fewer-keys", groups_per_key: 2, heads: 8, ..SMALL },
    Shape { name: "borrowed", is_borrowed: true, head_norms: HeadNorms::WithValues, ..SINGLE },
    Shape { name: "head-320", head_width: 320, head_norms: HeadNorms::WithValues, ..SINGLE },
    Shape { head_norms: HeadNorms::AcrossHeads, kv_heads: 2, ..crowded("norms-across-heads", 64) },
    Shape { heads: 4, ..crowded("head-512", 512) },
    crowded("heads-32", 32),
    crowded("heads-16", 64),
    crowded("heads-8", 128),
    crowded("heads-4", 256),
    Shape { name: "smollm2", outline: PAPER, heads: 9, kv_heads: 3, head_width: 64, ..SMALL },
];

/// A batch of Llama-3.1-8B, and one group of its heads on a long passage.
const LARGE: Shape = Shape {
    name: "llama-8b",
    outline: PAPER,
    requests: 32,
    heads: 32,
    kv_heads: 8,
    head_width: 128,
    ..SMALL
};
const PASSAGE: Shape = Shape {
    name: "llama-8b-passage",
    outline: Outline { tokens: 2100, ..PAPER },
    heads: 4,
    head_width: 128,
    ..SINGLE
};

impl Shape {
    fn pitch(self) -> usize {
        ((1 + usize::from(self.is_gated)) * self.heads + 2 * self.kv_heads) * self.head_width
    }

    fn sinks(self) -> Option<Vec<f32>> {
        self.has_sinks.then(|| (0..self.heads).map(|head| head as f32 - 0.5).collect())
    }

    /// The norms of the queries, the keys and the values, as far as the shape has them.
    fn norms<B: Transformer>(self, backend: &B) -> Result<Vec<TwinNorm<B>>> {
        let heads: &[usize] = match self.head_norms {
            HeadNorms::None => &[],
            HeadNorms::EachHead => &[1, 1],
            HeadNorms::WithValues => &[1, 1, 1],
            HeadNorms::AcrossHeads => &[self.heads, self.kv_heads],
        };
        let norm = |(heads, seed)| {
            TwinNorm::new(backend, &mut Rng::with_seed(seed), heads * self.head_width, 1.0)
        };
        heads.iter().copied().zip(1..).map(norm).collect()
    }

    fn attention<B: Transformer>(self, backend: &B, sharing: KeySharing) -> Result<Attention<B>> {
        let rope_table = Arc::new(backend.array(&self.rope_table())?);
        let mut norms = self.norms(backend)?.into_iter().map(|twin| twin.norm);
        Ok(Attention {
            head_norms: norms.next().zip(norms.next()).map(Into::into),
            norms_span_heads: self.head_norms == HeadNorms::AcrossHeads,
            value_norm: norms.next(),
            scale: self.scale(),
            query_growth: self.query_growth,
            cap: self.cap,
            sinks: self.sinks().map(|sinks| backend.array(&sinks)).transpose()?,
            is_gated: self.is_gated,
            sharing,
            ..Attention::plain(self.kv_heads, self.head_width, rope_table, self.window)
        })
    }

    /// The scale of the logits. It is four times the usual one, so that they lie far apart.
    fn scale(self) -> f32 {
        4.0 / (self.head_width as f32).sqrt()
    }

    fn rope_table(self) -> Vec<f32> {
        let half = self.head_width / 2;
        let turn = |position: usize| {
            let angles = (0..half).map(move |pair| position as f32 * 0.7f32.powi(pair as i32));
            angles.clone().map(f32::cos).chain(angles.map(f32::sin))
        };
        (0..self.outline.tokens).flat_map(turn).collect()
    }

    fn rotate_plainly<B: Transformer>(self, plan: &Plan, norms: &[TwinNorm<B>], qkv: &mut [f64]) {
        let (rope_table, half) = (widen(&self.rope_table()), self.head_width / 2);
        for (row, &position) in qkv.chunks_mut(self.pitch()).zip(&plan[plan.positions]) {
            let (cosines, sines) = rope_table[position as usize * self.head_width..].split_at(half);
            let mut rest = &mut *row;
            for (norm, heads) in norms.iter().zip([self.heads, self.kv_heads, self.kv_heads]) {
                let kind;
                (kind, rest) = rest.split_at_mut(heads * self.head_width);
                let normed = norm.plain(kind);
                kind.copy_from_slice(&normed);
            }
            for head in row.chunks_mut(self.head_width).take(self.heads + self.kv_heads) {
                for at in 0..half {
                    let (x, y) = (head[at], head[half + at]);
                    head[at] = x * cosines[at] - y * sines[at];
                    head[half + at] = y * cosines[at] + x * sines[at];
                }
            }
        }
    }

    /// The context and the log diagonal. It finds a row's keys by the spans, not by the tiles.
    fn attend_plainly(self, plan: &Plan, qkv: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let Self { heads, kv_heads, head_width, .. } = self;
        let head_of = |row: u32, head: usize| {
            &qkv[row as usize * self.pitch() + head * head_width..][..head_width]
        };
        let (mut context, mut log_diagonal) = (Vec::new(), Vec::new());
        for (row, &position) in (0..).zip(&plan[plan.positions]) {
            let whole =
                plan[plan.probed.spans].iter().map(|it| &plan[plan.probed.rows][it.range()]);
            let mut paths = (0..plan.spans.len()).map(|span| plan.rows_of(span)).chain(whole);
            let path = paths.find(|path| path.contains(&row)).expect("a span covers its sequence");
            let end = if self.causal { position as usize + 1 } else { path.len() };
            let keys = &path[end.saturating_sub(self.window)..end];
            let growth = self.query_growth.map_or(1.0, |QueryGrowth { rate, period }| {
                1.0 + f64::from(rate) * (f64::from(position) / period as f64).floor().ln_1p()
            });
            for head in 0..heads {
                let key_head = heads + head / (heads / kv_heads);
                let logit = |&key: &u32| -> f64 {
                    let pairs = head_of(row, head).iter().zip(head_of(key, key_head));
                    let logit: f64 =
                        pairs.map(|(q, k)| q * k * growth * f64::from(self.scale())).sum();
                    self.cap.map(f64::from).map_or(logit, |cap| cap * (logit / cap).tanh())
                };
                let weights: Vec<f64> = keys.iter().map(logit).map(f64::exp).collect();
                let sink = self.sinks().map_or(0.0, |sinks| f64::from(sinks[head]).exp());
                let total = weights.iter().sum::<f64>() + sink;
                log_diagonal.push((weights[keys.len() - 1] / total).ln());
                context.extend((0..head_width).map(|at| {
                    let values = keys.iter().map(|&key| head_of(key, key_head + kv_heads)[at]);
                    let mean: f64 =
                        values.zip(&weights).map(|(value, weight)| value * weight / total).sum();
                    let gate = self.is_gated.then(|| head_of(row, heads + 2 * kv_heads + head)[at]);
                    gate.map_or(mean, |gate| mean / (1.0 + (-gate).exp()))
                }));
            }
        }
        (context, log_diagonal)
    }
}

fn check<B: Transformer>(backend: &B, shape: Shape, rotate: Repeat, attend: Repeat) -> Result<f64> {
    let Shape { element, heads, kv_heads, head_width, chunk_rows, .. } = shape;
    let (pitch, width) = (shape.pitch(), heads * head_width);
    let (outlines, tuning) = (vec![shape.outline; shape.requests], backend.tuning()?);
    let dimensions = Dimensions { width, heads, kv_heads: kv_heads * shape.groups_per_key };
    let wanted = everything(1, 0.0);
    let batch = backend.upload(match shape.causal {
        true => plan(&outlines, dimensions, &wanted, Tuning { chunk_rows, ..tuning }),
        false => Arc::new(Plan::whole(&[shape.outline.tokens, 1, 9], dimensions, tuning)),
    })?;

    let sharing = if shape.is_borrowed { KeySharing::Lends } else { KeySharing::None };
    let (lender, borrower) =
        (shape.attention(backend, sharing)?, shape.attention(backend, KeySharing::Borrows)?);
    let attention = if shape.is_borrowed { &borrower } else { &lender };
    let rng = &mut Rng::with_seed(3);
    let (mut gains, mut inputs) = (noise(rng, pitch), noise(rng, batch.rows() * pitch));
    if let Some(column) = shape.loose {
        gains[column] = 1e12;
        inputs.chunks_mut(pitch).for_each(|row| row[column] = 0.0);
    }
    let norm = TwinNorm::with(backend, gains, pitch)?;
    if let Some(row) = shape.poisoned {
        inputs[row * pitch] = f32::NAN;
    }

    let (mut qkv, mut contexts) = (Vec::new(), Vec::new());
    let (mut store, mut context) = (Heads::default(), backend.operand(element));
    let mut log_diagonal = B::Array::default();
    for chunk in &batch.chunks {
        let operand = norm.operand(backend, element, &inputs, chunk.rows.clone())?;
        let (rows, keys) = (chunk.rows.len(), kv_heads * head_width);
        let purpose = Purpose::Heads { norm: &norm.norm, queries: width, keys };
        let (product, mut values) = read_operand(backend, &operand, element, rows, pitch, purpose)?;
        rotate(&mut || backend.rotate(&batch, chunk, &lender, &product, &mut store))?;
        if shape.is_borrowed {
            let norm = TwinNorm::new(backend, rng, width, 1.0)?;
            let operand = norm.operand(backend, element, &noise(rng, rows * width), 0..rows)?;
            let purpose = Purpose::Heads { norm: &norm.norm, queries: width, keys: 0 };
            let (product, queries) =
                read_operand(backend, &operand, element, rows, width, purpose)?;
            backend.rotate(&batch, chunk, &borrower, &product, &mut store)?;
            for (row, queries) in values.chunks_mut(pitch).zip(queries.chunks(width)) {
                row[..width].copy_from_slice(queries);
            }
        }
        qkv.extend(values);
        attend(&mut || {
            backend.attend(&batch, chunk, attention, &store, &mut context, Some(&mut log_diagonal))
        })?;
        contexts.extend(read_operand(backend, &context, element, rows, width, Purpose::General)?.1);
    }

    shape.rotate_plainly(&batch, &shape.norms(backend)?, &mut qkv);
    let (expected, expected_diagonal) = shape.attend_plainly(&batch, &qkv);
    // A row that attends from its sequence's end has no diagonal.
    if !shape.causal {
        return Ok(relative_error(&contexts, &expected));
    }
    let log_diagonal = widen(&backend.read(&log_diagonal, expected_diagonal.len())?);
    Ok(relative_error(&contexts, &expected).max(relative_error(&log_diagonal, &expected_diagonal)))
}

/// `attend` is timed at each shape, and `rotate` at the last.
fn cases_of<B: Transformer>(shapes: &[Shape], precision: Precision) -> Vec<Case<B>> {
    let tolerance = tolerance(precision);
    let attend = shapes.iter().map(|&shape| {
        Case::new(format!("attend/{}", shape.name), tolerance, move |backend, repeat| {
            check(backend, shape, &mut |rotate| rotate(), repeat)
        })
    });
    let rotate = shapes.last().map(|&shape| {
        Case::new(format!("rotate/{}", shape.name), tolerance, move |backend, repeat| {
            check(backend, shape, repeat, &mut |attend| attend())
        })
    });
    rotate.into_iter().chain(attend).collect()
}

pub(crate) fn cases<B: Transformer>(precision: Precision) -> Vec<Case<B>> {
    cases_of(&SHAPES, precision)
}

pub(super) fn large_cases<B: Transformer>(precision: Precision) -> Vec<Case<B>> {
    cases_of(&[PASSAGE, LARGE], precision)
}
