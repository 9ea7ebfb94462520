//! Runs a Llama that is written in candle, observes it, and compares the scores with an engine's.
//!
//!     cargo run --example candle -- tests/data/models/llama tests/data/models/llama/requests.jsonl
//!
//! The model is a directory with one safetensors file, and the requests have `tokens`. With
//! `--features candle-cuda` it runs on a GPU.

mod llama;

use std::error::Error;
use std::{env, fs};

use candle_core::Device;
use gramlens::{Attention, Engine, Observed, Observer, Scores, Segment, Spec, Statistic, View};
use llama::{Activations, Cache, Llama, Piece};
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const GEOMETRIC: [Statistic; 3] =
    [Statistic::HiddenScore, Statistic::MatrixEntropy, Statistic::AttentionScore];

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    id: Value,
    tokens: Vec<u32>,
    #[serde(default)]
    variants: Vec<Vec<u32>>,
    #[serde(default)]
    response_start: usize,
}

/// All that the model's code owes the observer for a block.
fn show(observer: &mut Observer, block: usize, it: &Activations) -> Result<()> {
    let attention = Attention::new(View::try_from(&it.queries)?, View::try_from(&it.keys)?);
    observer.attention(block, &attention.log_sum_exp(View::try_from(&it.log_sum_exp)?))?;
    let [first, second] = &it.addends;
    Ok(observer.states_sum(block, &first.try_into()?, &second.try_into()?)?)
}

/// Runs the tokens of sequence `id` that its cache lacks, and returns their last residuals.
fn step(
    model: &Llama,
    observer: &mut Observer,
    id: u64,
    piece: Piece,
) -> Result<candle_core::Tensor> {
    observer.begin(&[Segment::new(id, 0..piece.tokens.len(), piece.cache.len())])?;
    let residual = model.forward(&mut [piece], |block, activations| {
        show(observer, block, activations).map_err(candle_core::Error::msg)
    });
    let ended = observer.end();
    let residual = residual?;
    Ok(ended.map(|()| residual)?)
}

fn score(model: &Llama, observer: &mut Observer, request: &Request) -> Result<Scores> {
    let (tokens, mut cache) = (&request.tokens, Cache::default());
    let residual = step(model, observer, 0, Piece { tokens, cache: &mut cache })?;
    if let Some(next @ [_, ..]) = tokens.get(request.response_start.max(1)..) {
        let start = tokens.len() - next.len();
        let [log_probs, entropies] =
            model.predict(&residual.narrow(0, start - 1, next.len())?, next)?;
        observer.log_probs(0, start, &log_probs, Some(&entropies))?;
    }

    // A variant computes only what it does not share with the original.
    let ids = 1..=request.variants.len() as u64;
    for (id, variant) in ids.clone().zip(&request.variants) {
        let shared = tokens.iter().zip(variant).take_while(|(a, b)| a == b).count();
        observer.fork(0, id, shared)?;
        if shared < variant.len() {
            let piece = Piece { tokens: &variant[shared..], cache: &mut cache.prefix(shared)? };
            step(model, observer, id, piece)?;
        }
    }

    let original = Observed::new(0).response(request.response_start..tokens.len());
    let scores = observer.score(&[original.variants(ids.clone().map(Observed::new))])?.remove(0);
    ids.chain([0]).try_for_each(|id| observer.remove(id))?;
    Ok(scores?)
}

fn main() -> Result<()> {
    let [_, directory, requests] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: candle MODEL_DIRECTORY REQUESTS".into());
    };
    let device = Device::cuda_if_available(0)?;
    let model = Llama::load(directory.as_ref(), &device)?;
    let spec = Spec::default().statistics(GEOMETRIC.into_iter().chain([Statistic::LogProb]));
    let config = &model.config;
    let mut observer = Observer::builder(config.num_hidden_layers, config.hidden_size)
        .heads(config.num_attention_heads, config.num_key_value_heads, config.head_width())
        .with_log_sum_exp()
        .spec(&spec)
        .candle_device(&device)?
        .build()?;

    // Only for the comparison: an observer needs no weights.
    let (engine, mut worst) = (Engine::builder(directory).load()?, 0f64);
    for line in fs::read_to_string(requests)?.lines() {
        let request: Request = serde_json::from_str(line)?;
        let observed = score(&model, &mut observer, &request)?;
        let own = engine.score(&gramlens::Request::from_json(line)?, &spec)?;
        let numbers = |scores: &Scores| -> Vec<Option<f64>> {
            let values = GEOMETRIC.iter().flat_map(|&it| scores.values(it)).flatten().copied();
            values.chain([scores.log_prob().map(|it| it.mean())]).collect()
        };
        for pair in numbers(&observed).into_iter().zip(numbers(&own)) {
            worst = worst.max(match pair {
                (Some(observed), Some(own)) => (observed - own).abs(),
                (None, None) => 0.0,
                _ => f64::INFINITY,
            });
        }
        let mut result = json!(observed);
        result["id"] = request.id;
        println!("{result}");
    }
    eprintln!("the largest difference from the engine's scores is {worst:.1e}");
    Ok(())
}
