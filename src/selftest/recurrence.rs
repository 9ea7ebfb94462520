//! The operations of a gated DeltaNet, beside a plain loop over each sequence alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::case::{Case, Repeat, relative_error};
use super::inputs::noise;
use super::operands::{TwinNorm, read_operand, tolerance, widen};
use crate::backend::{Backend, DeltaRule, DeltaShape, LENGTH_EPSILON, Purpose, SavedStates, TAPS};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::plan::{Dimensions, Needs, Plan, Readings, Room, Slots, Tuning, Wanted};
use crate::spec::Precision;

/// The row of this token is not finite.
const SPOILT: u32 = 99;

/// The sequences after each of three steps. In the first they fork, and span tiles and chunks. Then
/// they go on from saved states: in place, as two forks of one, and by fewer rows than a window has.
fn steps() -> [Vec<Vec<u32>>; 3] {
    let stem = |len: u32, own: &[u32]| (0..len).chain(own.iter().copied()).collect();
    let first: Vec<Vec<u32>> =
        vec![stem(20, &[]), stem(18, &[30, 31]), stem(18, &[30, 31]), stem(1, &[SPOILT]), vec![40]];
    let grown = |sequences: &[Vec<u32>], more: &dyn Fn(u32) -> Vec<u32>| -> Vec<Vec<u32>> {
        sequences.iter().zip(0..).map(|(tokens, at)| [tokens.clone(), more(at)].concat()).collect()
    };
    let second = grown(&first, &|at| vec![50 + at; 1 + at as usize % 2]);
    let third = grown(&second, &|_| vec![60]);
    [first, second, third]
}

/// A rule's parameters, for the plain loop.
struct PlainRule {
    shape: DeltaShape,
    taps: Vec<f64>,
    query_length: f64,
    decays: Vec<f64>,
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn with_length(head: &[f64], length: f64) -> Vec<f64> {
    let squares = head.iter().map(|x| x * x).sum::<f64>() + f64::from(LENGTH_EPSILON);
    head.iter().map(|x| x * length / squares.sqrt()).collect()
}

impl PlainRule {
    /// Gives the outputs before their norm, for each of a sequence's rows of the product.
    fn outputs(&self, rows: &[&Vec<f64>]) -> Vec<Vec<f64>> {
        let shape @ DeltaShape { key_heads, key_pitch, value_heads, value_pitch } = self.shape;
        let [_, strengths, decays] = shape.gate_columns();
        let mut columns = vec![vec![0.0; key_pitch]; shape.values()];
        let step = |(position, row): (usize, &&Vec<f64>)| {
            let channels = (0..shape.channels()).map(|channel| {
                let tap = |back| self.taps[back * shape.channels() + channel];
                let term = |back: usize| tap(back) * rows[position - back][channel];
                let sum: f64 = (0..TAPS.min(position + 1)).map(term).sum();
                sum * sigmoid(sum)
            });
            let (channels, mut outputs) = (Vec::from_iter(channels), Vec::new());
            for head in 0..value_heads {
                let start = head / (value_heads / key_heads) * key_pitch;
                let query = with_length(&channels[start..][..key_pitch], self.query_length);
                let key = with_length(&channels[shape.keys() + start..][..key_pitch], 1.0);
                let logit = row[decays.start + head] + self.decays[2 * head + 1];
                let decay = (-self.decays[2 * head] * logit.exp().ln_1p()).exp();
                let strength = sigmoid(row[strengths.start + head]);
                let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
                let values = channels[2 * shape.keys()..].iter().zip(&mut columns);
                for (value, column) in values.skip(head * value_pitch).take(value_pitch) {
                    column.iter_mut().for_each(|entry| *entry *= decay);
                    let change = strength * (value - dot(column, &key));
                    column.iter_mut().zip(&key).for_each(|(entry, key)| *entry += key * change);
                    outputs.push(dot(column, &query));
                }
            }
            outputs
        };
        rows.iter().enumerate().map(step).collect()
    }
}

/// Plans a step that extends the paths over these sequences.
fn plan(slots: &mut Slots, sequences: &[Vec<u32>], paths: &mut [Vec<u32>], tuning: Tuning) -> Plan {
    slots.begin_step(Room { slots: 100, states: Some(8) });
    for (tokens, path) in sequences.iter().zip(&mut *paths) {
        slots.extend(tokens, path, Needs::KEYS);
    }
    // The last sequence's state is not saved at first, so its rows are computed again.
    let ends = paths.iter().filter(|path| path.len() > 1).map(|path| path[path.len() - 1]);
    let rows = slots.end_step(0, ends);
    let wanted = Wanted { recurrent_blocks: vec![0], ..Wanted::default() };
    let dimensions = Dimensions { width: 16, heads: 1, kv_heads: 1 };
    Plan::of(&rows, Readings::default(), dimensions, &wanted, Tuning { chunk_rows: 13, ..tuning })
}

fn check<B: Backend>(
    backend: &B,
    repeat: Repeat,
    shape: DeltaShape,
    element: Element,
) -> Result<f64> {
    let rng = &mut Rng::with_seed(0);
    let (taps, query_length) = (noise(rng, TAPS * shape.channels()), 0.25);
    let decays = Vec::from_iter(noise(rng, 2 * shape.value_heads).iter().map(|it| it.abs() / 2.0));
    let weights = noise(rng, shape.value_pitch);
    let head_norm = || TwinNorm::with(backend, weights.clone(), shape.value_pitch);
    let (plain_norm, norm) = (head_norm()?, head_norm()?.norm);
    let plain = PlainRule { shape, taps: widen(&taps), query_length: 0.25, decays: widen(&decays) };
    let (taps, decays) = (backend.array(&taps)?, backend.array(&decays)?);
    let rule = &DeltaRule { shape, taps, query_length, decays, norm };
    let [gates, .., last] = shape.gate_columns();
    let (pitch, entry) = (last.end, TwinNorm::new(backend, rng, last.end, 2.0)?);

    let [mut lasting, mut passing, mut inputs, mut outputs]: [B::Array<f32>; 4] =
        Default::default();
    let (mut slots, mut paths) = (Slots::new(), vec![Vec::new(); 5]);
    // Each slot's row of the product, and its result.
    let (mut rows, mut results) = (BTreeMap::new(), BTreeMap::new());
    let (mut repeat, mut error) = (Some(repeat), 0f64);
    for sequences in steps() {
        let batch = &backend.upload(Arc::new(plan(
            &mut slots,
            &sequences,
            &mut paths,
            backend.tuning()?,
        )))?;
        let row_of = |(&token, &position): (&u32, &u32)| match token {
            SPOILT => vec![f32::NAN; pitch],
            _ => noise(&mut Rng::with_seed((100 * position + token).into()), pitch),
        };
        let values: Vec<_> =
            batch[batch.tokens].iter().zip(&batch[batch.positions]).flat_map(row_of).collect();
        let by_slot = |chunk: &std::ops::Range<usize>, values: Vec<f64>| -> Vec<(u32, Vec<f64>)> {
            let rows = values.chunks(values.len() / chunk.len()).map(Vec::from);
            batch[batch.slots][chunk.clone()].iter().copied().zip(rows).collect()
        };
        let mut chunks = Vec::new();
        for chunk in &batch.chunks {
            let operand = entry.operand(backend, element, &values, chunk.rows.clone())?;
            let (product, values) = read_operand(
                backend,
                &operand,
                element,
                chunk.rows.len(),
                pitch,
                Purpose::General,
            )?;
            rows.extend(by_slot(&chunk.rows, values));
            chunks.push((chunk, product, backend.operand(element)));
        }
        let states = &mut SavedStates { lasting: &mut lasting, passing: &mut passing };
        let mut work = || {
            chunks.iter_mut().try_for_each(|(chunk, product, gated)| {
                backend.convolve(batch, chunk, rule, product, states, &mut inputs)?;
                backend.recur(batch, chunk, rule, product, &inputs, states, &mut outputs)?;
                backend.gated_norm(rule, product, &outputs, gated)
            })
        };
        // Only the first step starts from no state, and so can be repeated.
        match repeat.take() {
            Some(repeat) => repeat(&mut work)?,
            None => work()?,
        }
        for (chunk, _, gated) in &chunks {
            let (rows, width) = (chunk.rows.len(), shape.values());
            let (_, values) = read_operand(backend, gated, element, rows, width, Purpose::General)?;
            results.extend(by_slot(&chunk.rows, values));
        }
    }
    for path in &paths {
        let own: Vec<_> = path.iter().map(|slot| &rows[slot]).collect();
        let gates = own.iter().flat_map(|row| &row[gates.clone()]).map(|&it| it * sigmoid(it));
        let normed = plain_norm.plain(&plain.outputs(&own).concat());
        let expected: Vec<_> = normed.iter().zip(gates).map(|(value, gate)| value * gate).collect();
        let actual: Vec<_> = path.iter().flat_map(|slot| &results[slot]).copied().collect();
        error = error.max(relative_error(&actual, &expected));
    }
    Ok(error)
}

pub(super) fn cases<B: Backend>(precision: Precision) -> Vec<Case<B>> {
    let shapes = [
        ("narrow", [2, 16, 6, 16], Element::F16),
        ("wide-keys", [1, 128, 1, 48], Element::Bf16),
        ("wide-values", [1, 48, 1, 128], Element::F32),
    ];
    let case =
        |(name, [key_heads, key_pitch, value_heads, value_pitch], element): (_, [usize; 4], _)| {
            let shape = DeltaShape { key_heads, key_pitch, value_heads, value_pitch };
            Case::new(format!("delta/{name}"), tolerance(precision), move |backend, repeat| {
                check(backend, repeat, shape, element)
            })
        };
    shapes.map(case).into()
}

#[cfg(test)]
mod tests {
    use super::super::case::testing::{on_cpu, on_simulator};
    use super::cases;
    use crate::spec::Precision::{Exact, Fast};

    #[test]
    fn cpu_delta_rule_equals_a_plain_loop() {
        for precision in [Exact, Fast] {
            on_cpu(precision, &cases(precision));
        }
    }

    #[test]
    fn simulated_exact_delta_rule_equals_a_plain_loop() {
        on_simulator(Exact, &cases(Exact));
    }

    #[test]
    fn simulated_fast_delta_rule_equals_a_plain_loop() {
        on_simulator(Fast, &cases(Fast));
    }
}
