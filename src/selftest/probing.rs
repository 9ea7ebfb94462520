//! `pool`, `dense` and `dot_rows`.

use std::sync::Arc;

use faer::{Mat, Side};
use fastrand::Rng;

use super::case::{Case, Repeat, relative_error};
use super::inputs::noise;
use super::operands::{padded_noise, widen};
use crate::backend::{ALIGN, Dense, Pool, Probing, States};
use crate::error::Result;
use crate::plan::{Dimensions, Plan, Readings, Rows, Tuning, Wanted};
use crate::probe::{PCA_DIRECTIONS, Pooling};

pub(super) const TOLERANCE: f64 = 5e-6;

pub(super) fn upload<B: Probing>(backend: &B, rows: usize, readings: Readings) -> Result<B::Batch> {
    let dimensions = Dimensions { width: 64, heads: 1, kv_heads: 1 };
    let tuning = Tuning { head_rows: 3, ..backend.tuning()? };
    let plan = Plan::of(&Rows::whole(&[rows]), readings, dimensions, &Wanted::default(), tuning);
    backend.upload(Arc::new(plan))
}

/// Finds the directions from the covariance of the features, where the backends take the Gram
/// matrix of the tokens.
fn directions_plainly(rows: &[&[f64]]) -> Vec<f64> {
    let (count, width) = (rows.len(), rows[0].len());
    let mean = |j: usize| rows.iter().map(|row| row[j]).sum::<f64>() / count as f64;

    let centred = Mat::from_fn(count, width, |i, j| rows[i][j] - mean(j));
    let covariance = centred.transpose() * &centred;
    let Some(Ok(eigen)) =
        centred.is_all_finite().then(|| covariance.self_adjoint_eigen(Side::Lower))
    else {
        return vec![f64::NAN; PCA_DIRECTIONS * width];
    };
    let direction = |at: usize| {
        let vector = eigen.U().col(at);
        let side: f64 = (0..width).map(|j| centred[(count - 1, j)] * vector[j]).sum();
        let scale = if eigen.S()[at] > 1e-9 { side.signum() } else { 0.0 };
        vector.iter().map(move |entry| scale * entry)
    };
    (0..width).rev().take(PCA_DIRECTIONS).flat_map(direction).collect()
}

/// Checks `pool`, with the softmax if no pooling is given. The first row is all NaN, and only the
/// last span has it.
fn pool<B: Probing>(
    backend: &B,
    pooling: Option<Pooling>,
    width: usize,
    lengths: &[usize],
    repeat: Repeat,
) -> Result<f64> {
    const ROWS: usize = 120;
    let (rng, pitch) = (&mut Rng::with_seed(1), width.next_multiple_of(ALIGN));
    let mut values = padded_noise(rng, ROWS, width);
    // Real states have entries that are large and nearly constant.
    values.chunks_mut(pitch).for_each(|row| row[0] += 3.0);
    values[..pitch].fill(f32::NAN);
    let scores: Vec<f32> = noise(rng, ROWS).iter().map(|it| 4.0 * it + 200.0).collect();
    let most = pooling.map_or(ROWS, Pooling::tokens);
    let mut probed: Vec<Vec<u32>> = (lengths.iter())
        .map(|&length| rng.choose_multiple(1..ROWS as u32, length.min(most)))
        .collect();
    probed.extend([vec![7; most.min(3)], [0, 5, 9].into_iter().take(most).collect()]);

    let batch = upload(backend, ROWS, Readings { probed: probed.clone(), ..Readings::default() })?;
    let (on_device, device_scores) = (backend.array(&values)?, backend.array(&scores)?);
    let kind = || pooling.map_or(Pool::Softmax(&device_scores), Pool::By);
    let len = ALIGN + probed.len() * kind().vectors() * pitch;
    let (states, mut out) = (States { values: &on_device, pitch }, backend.array(&vec![0.0; len])?);
    repeat(&mut || backend.pool(&batch, batch.probed, &states, kind(), &mut out, ALIGN))?;

    let (values, mut expected) = (widen(&values), vec![0.0; ALIGN]);
    for span in &probed {
        let rows: Vec<_> = span.iter().map(|&at| &values[at as usize * pitch..][..pitch]).collect();
        let weight = |&at: &u32| pooling.map_or(f64::from(scores[at as usize]).exp(), |_| 1.0);
        let total: f64 = span.iter().map(weight).sum();
        let column = |j: usize| rows.iter().map(move |row| row[j]);
        let mean = |j| column(j).zip(span).map(|(value, at)| value * weight(at) / total).sum();
        let largest = |j| column(j).fold(f64::MIN, f64::max) + 0.0 * column(j).sum::<f64>();
        expected.extend(match pooling {
            Some(Pooling::Pca) => directions_plainly(&rows),
            Some(Pooling::Max) => (0..pitch).map(largest).collect(),
            _ => (0..pitch).map(mean).collect(),
        });
    }
    Ok(relative_error(&widen(&backend.read(&out, len)?), &expected))
}

/// Checks `dense`. The last row has a NaN, which a ReLU must not hide.
fn dense<B: Probing>(backend: &B, shape: [usize; 3], relu: bool, repeat: Repeat) -> Result<f64> {
    let (rng, [rows, inputs, outputs]) = (&mut Rng::with_seed(2), shape);
    let [mut input, mut centre, weights, bias] =
        [rows * inputs, inputs, outputs * inputs, outputs].map(|len| noise(rng, len));
    input.chunks_mut(inputs).chain([&mut centre[..]]).for_each(|row| row[1] += 1e4);
    input[rows * inputs - 1] = f32::NAN;
    let [on_device, centre_array, weights_array, bias_array] =
        [&input, &centre, &weights, &bias].map(|it| backend.array(it));
    let (centre_array, on_device) = (centre_array?, on_device?);
    let layer = Dense {
        inputs,
        outputs,
        centre: centre_array,
        weights: weights_array?,
        bias: bias_array?,
        relu,
    };
    let mut output = B::Array::default();
    repeat(&mut || backend.dense(&on_device, rows, &layer, &mut output))?;

    let [input, centre, weights, bias] = [input, centre, weights, bias].map(|it| widen(&it));
    let mut expected = Vec::new();
    for row in input.chunks(inputs) {
        for (weights, bias) in weights.chunks(inputs).zip(&bias) {
            let sum = bias + (0..inputs).map(|j| weights[j] * (row[j] - centre[j])).sum::<f64>();
            expected.push(if relu && sum < 0.0 { 0.0 } else { sum });
        }
    }
    Ok(relative_error(&widen(&backend.read(&output, rows * outputs)?), &expected))
}

/// Checks `dot_rows` on the states of two blocks, the second of which adds to the first. The first
/// row is all NaN, and only the last logit reads it.
fn dot_rows<B: Probing>(backend: &B, width: usize, count: usize, repeat: Repeat) -> Result<f64> {
    let (rng, pitch, height) = (&mut Rng::with_seed(3), width.next_multiple_of(ALIGN), count + 5);
    let rows = [rng.choose_multiple(1..height as u32, count - 1), vec![0]].concat();
    let readings = Readings { probed: vec![rows.clone()], ..Readings::default() };
    let batch = upload(backend, height, readings)?;
    let (mut sites, mut expected) = (Vec::new(), vec![0.0; count]);
    for _ in 0..2 {
        let [mut values, mut centre, weights] =
            [height, 1, 1].map(|it| padded_noise(rng, it, width));
        let bias = noise(rng, 1);
        values.chunks_mut(pitch).chain([&mut centre[..]]).for_each(|row| row[1] += 1e4);
        values[..pitch].fill(f32::NAN);
        for (logit, &row) in expected.iter_mut().zip(&rows) {
            let state = &values[row as usize * pitch..][..pitch];
            let term =
                |j: usize| f64::from(weights[j]) * (f64::from(state[j]) - f64::from(centre[j]));
            *logit += f64::from(bias[0]) + (0..width).map(term).sum::<f64>();
        }
        let [values, centre, weights, bias] =
            [values, centre, weights, bias].map(|it| backend.array(&it));
        let (centre, weights, bias) = (centre?, weights?, bias?);
        sites.push((
            values?,
            Dense { inputs: pitch, outputs: 1, centre, weights, bias, relu: false },
        ));
    }
    let mut logits = B::Array::default();
    repeat(&mut || {
        sites.iter().enumerate().try_for_each(|(at, (values, layer))| {
            let states = States { values, pitch };
            backend.dot_rows(&batch, batch.probed.rows, &states, layer, at > 0, &mut logits)
        })
    })?;
    Ok(relative_error(&widen(&backend.read(&logits, count)?), &expected))
}

pub(super) fn cases<B: Probing>() -> Vec<Case<B>> {
    let pools = [
        ("last", Some(Pooling::Last), 600, &[1, 1, 1][..]),
        ("mean", Some(Pooling::Mean), 600, &[1, 20, 110]),
        ("max", Some(Pooling::Max), 72, &[1, 20, 110]),
        ("max-wide", Some(Pooling::Max), 600, &[1, 20]),
        ("softmax", None, 64, &[1, 20, 110]),
        ("pca", Some(Pooling::Pca), 72, &[1, 2, 4, 13, 20]),
        ("pca-longer-than-wide", Some(Pooling::Pca), 24, &[37]),
    ];
    let pools = pools.map(|(name, pooling, width, lengths)| {
        Case::new(format!("pool/{name}"), TOLERANCE, move |backend, repeat| {
            pool(backend, pooling, width, lengths, repeat)
        })
    });
    let layers = [("logit", [11, 976, 1], false), ("hidden", [19, 80, 48], true)];
    let layers = layers.map(|(name, shape, relu)| {
        Case::new(format!("dense/{name}"), TOLERANCE, move |it, repeat| {
            dense(it, shape, relu, repeat)
        })
    });
    let dots = [("narrow", 72, 3), ("wide", 968, 22)].map(|(name, width, count)| {
        Case::new(format!("dot_rows/{name}"), TOLERANCE, move |it, repeat| {
            dot_rows(it, width, count, repeat)
        })
    });
    pools.into_iter().chain(layers).chain(dots).collect()
}

#[cfg(test)]
mod tests {
    use super::cases;
    use crate::selftest::case::testing::{on_cpu, on_simulator};
    use crate::spec::Precision;

    #[test]
    fn the_cpu_equals_plain_loops() {
        on_cpu(Precision::Exact, &cases());
    }

    #[test]
    fn simulated_cuda_equals_plain_loops() {
        on_simulator(Precision::Exact, &cases());
    }
}
