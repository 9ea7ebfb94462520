//! `predict`, which reads tokens from rows of logits.

use fastrand::Rng;

use super::case::{Case, Repeat, relative_error};
use super::inputs::noise;
use super::operands::{Dense as Matrix, TwinNorm, read_product, widen};
use super::probing::{TOLERANCE, upload};
use crate::backend::{ALIGN, Probing, Purpose, split_mix};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::plan::{Query, Readings};

/// Finds the token, its log-probability and the entropy by sorting.
fn predict_plainly(logits: &[f64], query: &Query) -> [f64; 3] {
    let log_total = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
    let entropy = -logits.iter().map(|x| (x - log_total).exp() * (x - log_total)).sum::<f64>();
    if entropy.is_nan() {
        return [0.0, f64::NAN, f64::NAN];
    }
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let token = match query.kind {
        Query::GIVEN => query.value as usize,
        Query::RANKED => order[query.value as usize],
        _ => {
            let scaled =
                |token: usize| (logits[token] - logits[order[0]]) / f64::from(query.temperature);
            let mut left =
                f64::from(query.top_p) * order.iter().map(|&it| scaled(it).exp()).sum::<f64>();
            let kept = order.iter().copied().take_while(|&token| {
                let is_kept = left > 0.0;
                left -= scaled(token).exp();
                is_kept
            });
            let uniform =
                |token| ((split_mix(query.value, token as u64) >> 41) as f64 + 0.5) / 8388608.0;
            let noisy = |token| scaled(token) - (-uniform(token).ln()).ln();
            kept.max_by(|&a, &b| noisy(a).total_cmp(&noisy(b))).expect("the first is kept")
        }
    };
    [token as f64, logits[token] - log_total, entropy]
}

/// Checks `predict`. All logits are negative, so the padding's zeros would win. One row is not
/// finite.
fn predict<B: Probing>(
    backend: &B,
    vocabulary: usize,
    cap: Option<f32>,
    repeat: Repeat,
) -> Result<f64> {
    const ROWS: usize = 5;
    const SEEDS: u64 = 4;
    let (rng, pitch) = (&mut Rng::with_seed(3), vocabulary.next_multiple_of(ALIGN));
    let mut queries = Vec::new();
    for row in (0..ROWS as u32).rev() {
        let [seed, token] = [rng.u32(..), rng.u32(..vocabulary as u32)];
        queries.extend([Query::given(row, token), Query::ranked(row, row % 3 * 2)]);
        let (temperature, top_p) =
            [(1.0, 1.0), (0.7, 0.5), (2.0, 0.9), (1e-3, 1e-9)][row as usize % 4];
        // With several seeds, some first draws fall outside of top-p.
        queries.extend(
            (0..SEEDS).map(|at| Query::sampled(row, temperature, top_p, u64::from(seed) + at)),
        );
    }
    let batch =
        upload(backend, ROWS, Readings { queries: queries.clone(), ..Readings::default() })?;
    let mut inputs = noise(rng, ROWS * ALIGN);
    inputs[4 * ALIGN] = f32::NAN;
    let norm = TwinNorm::new(backend, rng, ALIGN, 2.0)?;
    let (mut weights, mut bias) = (noise(rng, vocabulary * ALIGN), vec![-30.0; vocabulary]);
    weights.resize(pitch * ALIGN, 0.0);
    bias.resize(pitch, 0.0);
    let weight = Matrix::new(Element::Bf16, weights, ALIGN)
        .load(|it| backend.weight(it, Some(&bias), Purpose::General))?;

    let (mut logits, mut predictions) = (Vec::new(), B::Array::default());
    for tile in &batch.head.tiles {
        let operand = norm.operand(backend, Element::Bf16, &inputs, tile.rows.clone())?;
        let mut product = B::Product::default();
        backend.linear(&operand, &weight, &mut product)?;
        logits.extend(read_product(backend, &product, tile.rows.len(), pitch)?);
        repeat(&mut || backend.predict(&batch, tile, &product, vocabulary, cap, &mut predictions))?;
    }
    if let Some(cap) = cap.map(f64::from) {
        logits.iter_mut().for_each(|logit| *logit = cap * (*logit / cap).tanh());
    }
    let errors = backend.read(&predictions, queries.len())?.into_iter().zip(&queries).map(
        |(actual, query)| {
            let [token, expected @ ..] =
                predict_plainly(&logits[query.row as usize * pitch..][..vocabulary], query);
            let error = relative_error(&widen(&[actual.log_prob, actual.entropy]), &expected);
            if f64::from(actual.token) == token { error } else { f64::INFINITY }
        },
    );
    Ok(errors.fold(0.0, f64::max))
}

fn case<B: Probing>(name: &str, vocabulary: usize, cap: Option<f32>) -> Case<B> {
    let name = format!("predict/{name}");
    Case::new(name, TOLERANCE, move |backend, repeat| predict(backend, vocabulary, cap, repeat))
}

pub(super) fn cases<B: Probing>() -> Vec<Case<B>> {
    vec![case("small", 97, None), case("ragged", 2203, None), case("capped", 97, Some(90.0))]
}

pub(super) fn large_cases<B: Probing>() -> Vec<Case<B>> {
    vec![case("llama-8b", 128_256, None)]
}

#[cfg(test)]
mod tests {
    use super::cases;
    use crate::selftest::case::testing::{on_cpu, on_simulator};
    use crate::spec::Precision;

    #[test]
    fn the_cpu_equals_sorting() {
        on_cpu(Precision::Exact, &cases());
    }

    #[test]
    fn simulated_cuda_equals_sorting() {
        on_simulator(Precision::Exact, &cases());
    }
}
