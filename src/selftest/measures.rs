//! `attention_score` and `normalize`.

use bytemuck::Zeroable;
use fastrand::Rng;

use super::case::{Case, Repeat, relative_error};
use super::inputs::{Outline, everything, noise, plan};
use crate::backend::{Measures, Measuring, Outcome};
use crate::error::Result;
use crate::plan::{Dimensions, Wanted};

/// Only the order of the sums differs from the plain loops.
const TOLERANCE: f64 = 1e-12;

const PAPER: Outline = Outline::PAPER;
const MIXED: [Outline; 6] = [
    PAPER,
    Outline { tokens: 1, common: 0, variants: 0, own: 1, span_start: 0 },
    Outline { tokens: 300, variants: 2, span_start: 41, ..PAPER },
    // One variant has no spread, and neither have variants that equal the original.
    Outline { variants: 1, ..PAPER },
    Outline { own: 0, ..PAPER },
    // This has more variants than tokens to choose from, so that some of them are equal.
    Outline { tokens: 5, common: 2, variants: 120, own: 1, span_start: 0 },
];

fn upload<B: Measuring>(
    backend: &B,
    outlines: &[Outline],
    heads: usize,
    wanted: &Wanted,
) -> Result<B::Batch> {
    let dimensions = Dimensions { width: 64, heads, kv_heads: 1 };
    backend.upload(plan(outlines, dimensions, wanted, backend.tuning()?))
}

/// Writes the second of two layers. The first head of row 20 is `poison`, if there is one.
fn attention_score<B: Measuring>(
    backend: &B,
    outlines: &[Outline],
    heads: usize,
    poison: Option<f32>,
    repeat: Repeat,
) -> Result<f64> {
    let batch = upload(backend, outlines, heads, &everything(2, 0.0))?;
    let mut values = noise(&mut Rng::with_seed(1), batch.rows() * heads);
    values.iter_mut().for_each(|value| *value -= 1.0);
    values[20 * heads] = poison.unwrap_or(values[20 * heads]);
    let (log_diagonal, spans) = (backend.array(&values)?, batch.spans.len());
    let mut expected = vec![Measures::zeroed(); 2 * spans];
    let mut measures = backend.array(&expected)?;
    repeat(&mut || backend.attention_score(&batch, 1, &log_diagonal, &mut measures))?;

    for (span, expected) in expected[spans..].iter_mut().enumerate() {
        let rows = batch.rows_of(span);
        for head in 0..heads {
            for &row in rows {
                let value = f64::from(values[row as usize * heads + head]);
                expected.attention += value / (rows.len() * heads) as f64;
            }
        }
    }
    let actual = backend.read(&measures, expected.len())?;
    if actual.iter().any(|it| it.attention.is_infinite()) {
        return Ok(f64::INFINITY);
    }
    Ok(relative_error(bytemuck::cast_slice(&actual), bytemuck::cast_slice(&expected)))
}

fn normalize_plainly(value: f64, variants: &[f64]) -> f64 {
    if variants.is_empty() || value.is_nan() || variants.iter().any(|it| it.is_nan()) {
        return f64::NAN;
    }
    if variants.iter().all(|&it| it == variants[0]) {
        return f64::INFINITY;
    }
    let mean = variants.iter().sum::<f64>() / variants.len() as f64;
    let squares = variants.iter().map(|it| (it - mean).powi(2)).sum::<f64>();
    (value - mean) / (squares / variants.len() as f64).sqrt()
}

/// Checks `normalize`. About `missing` of the values are NaN.
fn normalize<B: Measuring>(
    backend: &B,
    outlines: &[Outline],
    wanted: &Wanted,
    missing: f64,
    repeat: Repeat,
) -> Result<f64> {
    let batch = upload(backend, outlines, 1, wanted)?;
    let (rng, spans) = (&mut Rng::with_seed(2), batch.spans.len());
    let draw = |_| {
        let [hidden, entropy, attention] =
            [(); 3].map(|()| if rng.f64() < missing { f64::NAN } else { rng.f64() });
        Measures { hidden, entropy, attention, pivot: rng.f64() }
    };
    let values: Vec<_> = (0..wanted.layers() * spans).map(draw).collect();
    let (measures, mut outcomes) = (backend.array(&values)?, B::Array::default());
    repeat(&mut || backend.normalize(&batch, &measures, &mut outcomes))?;

    let mut expected = Vec::new();
    for request in &batch[batch.requests] {
        for layer in values.chunks(spans) {
            let sequences = batch[batch.sequences][request.range()].iter();
            let sequences: Vec<_> = sequences.map(|&span| layer[span as usize]).collect();
            let series = |wanted: bool, field: fn(&Measures) -> f64| -> Vec<f64> {
                sequences.iter().map(|it| if wanted { field(it) } else { f64::NAN }).collect()
            };
            let statistics = [
                series(wanted.hidden, |it| it.hidden),
                series(wanted.entropy, |it| it.entropy),
                series(wanted.attention, |it| it.attention),
            ];
            expected.push(Outcome {
                values: statistics.each_ref().map(|it| it[0]),
                normalized: statistics.each_ref().map(|it| normalize_plainly(it[0], &it[1..])),
                pivot: series(wanted.hidden, |it| it.pivot).into_iter().fold(1.0, f64::min),
            });
        }
    }
    let actual = backend.read(&outcomes, expected.len())?;
    let [actual, expected] = [&actual, &expected].map(|it| bytemuck::cast_slice::<_, f64>(it));
    // Infinity and NaN lead to different warnings.
    if actual.iter().zip(expected).any(|(a, e)| a.is_nan() != e.is_nan()) {
        return Ok(f64::INFINITY);
    }
    Ok(relative_error(actual, expected))
}

pub(super) fn cases<B: Measuring>() -> Vec<Case<B>> {
    let attention = [
        ("mixed", &MIXED[..], 3, None),
        ("not-a-number", &MIXED, 1, Some(f32::NAN)),
        ("infinite", &MIXED, 40, Some(f32::NEG_INFINITY)),
        ("smollm2", &[PAPER; 8], 9, None),
    ];
    let attention = attention.map(|(name, outlines, heads, poison)| {
        Case::new(format!("attention_score/{name}"), TOLERANCE, move |backend, repeat| {
            attention_score(backend, outlines, heads, poison, repeat)
        })
    });
    let normalized = [
        ("mixed", &MIXED[..], everything(3, 0.0), 0.0),
        ("missing", &MIXED, everything(30, 0.0), 0.1),
        ("no-hidden", &MIXED, Wanted { hidden: false, ..everything(1, 0.0) }, 0.0),
        ("hidden", &MIXED, Wanted { entropy: false, attention: false, ..everything(1, 0.0) }, 0.0),
        ("smollm2", &[PAPER; 8], everything(30, 0.0), 0.0),
    ];
    let normalized = normalized.map(|(name, outlines, wanted, missing)| {
        Case::new(format!("normalize/{name}"), TOLERANCE, move |backend, repeat| {
            normalize(backend, outlines, &wanted, missing, repeat)
        })
    });
    attention.into_iter().chain(normalized).collect()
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
