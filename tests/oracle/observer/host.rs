//! A small server with continuous batching. Sequences join and leave, prefill in chunks, decode
//! token by token, are preempted, and have drafts rejected. Variants share a cached prefix.

use std::collections::VecDeque;

use candle_core::{DType, Device, Tensor};
use fastrand::Rng;
use gramlens::{Attention, Observed, Observer, Scores, Segment, Spec};

use super::llama::{Activations, Cache, Llama, Piece};
use super::memory::Place;

const MOST_RUNNING: usize = 4;
const LONGEST_CHUNK: usize = 9;
/// A request's sequences have ids from a multiple of this on.
const IDS: u64 = 16;

#[derive(serde::Deserialize)]
pub struct Request {
    tokens: Vec<u32>,
    #[serde(default)]
    variants: Vec<Vec<u32>>,
    response_start: usize,
}

/// What the host's attention kernel gives beside its output.
#[derive(Clone, Copy, PartialEq)]
pub enum Sums {
    Nothing,
    Natural,
    Binary,
}

#[derive(Clone, Copy)]
pub struct Style {
    pub place: Place,
    pub sums: Sums,
    /// Otherwise the rows are packed, and the residual is two addends.
    pub padded: bool,
}

struct Sequence {
    id: u64,
    tokens: Vec<u32>,
    response_start: usize,
    cache: Cache,
}

impl Sequence {
    /// A chunk of the prompt, or the next token and perhaps a wrong draft of the one after it.
    fn next(&self, rng: &mut Rng) -> Vec<u32> {
        let rest = &self.tokens[self.cache.len()..];
        match self.response_start.saturating_sub(self.cache.len()) {
            0 if rest.len() > 1 && rng.u8(..8) == 0 => vec![rest[0], rest[1] ^ 1],
            0 => rest[..1].into(),
            prompt => rest[..rng.usize(1..=LONGEST_CHUNK).min(prompt)].into(),
        }
    }
}

pub struct Host<'a> {
    model: &'a Llama,
    observer: Observer,
    style: Style,
    rng: Rng,
}

impl<'a> Host<'a> {
    pub fn new(model: &'a Llama, spec: &Spec, style: Style) -> Self {
        let config = &model.config;
        let builder = Observer::builder(config.num_hidden_layers, config.hidden_size)
            .heads(config.num_attention_heads, config.num_key_value_heads, config.head_width())
            .spec(spec);
        let builder =
            if style.sums == Sums::Nothing { builder } else { builder.with_log_sum_exp() };
        let observer = style.place.attach(builder).build().unwrap();
        Self { model, observer, style, rng: Rng::with_seed(5) }
    }

    /// Each request is scored and removed when its last sequence ends, while others go on.
    pub fn serve(mut self, requests: &[Request]) -> Vec<Scores> {
        let original = |(request, number): (&Request, u64)| Sequence {
            id: number * IDS,
            tokens: request.tokens.clone(),
            response_start: request.response_start,
            cache: Cache::default(),
        };
        let mut waiting: VecDeque<_> = requests.iter().zip(0..).map(original).collect();
        let mut unfinished: Vec<_> = requests.iter().map(|it| 1 + it.variants.len()).collect();
        let (mut running, mut results) = (Vec::<Sequence>::new(), vec![None; requests.len()]);
        while unfinished.iter().any(|&count| count > 0) {
            let is_done = |it: &mut Sequence| it.cache.len() == it.tokens.len();
            if running.len() < MOST_RUNNING {
                running.extend(waiting.pop_front());
            }
            for done in running.extract_if(.., is_done) {
                let number = (done.id / IDS) as usize;
                if done.id.is_multiple_of(IDS) {
                    self.fork(&done, &requests[number]).for_each(|it| waiting.push_front(it));
                }
                unfinished[number] -= 1;
                if unfinished[number] == 0 {
                    results[number] = Some(self.finish(number as u64 * IDS, &requests[number]));
                }
            }
            self.rng.shuffle(&mut running);
            if let Some(victim) = running.first_mut().filter(|it| (1..20).contains(&it.cache.len()))
                && self.rng.u8(..25) == 0
            {
                victim.cache = Cache::default();
                self.observer.truncate(victim.id, 0).unwrap();
            }
            if !running.is_empty() {
                self.step(&mut running);
            }
        }
        results.into_iter().map(Option::unwrap).collect()
    }

    fn fork(&mut self, original: &Sequence, request: &Request) -> impl Iterator<Item = Sequence> {
        request.variants.iter().zip(original.id + 1..).map(|(tokens, id)| {
            let shared = tokens.iter().zip(&original.tokens).take_while(|(a, b)| a == b).count();
            self.observer.fork(original.id, id, shared).unwrap();
            let cache = original.cache.prefix(shared).unwrap();
            Sequence { id, tokens: tokens.clone(), cache, ..*original }
        })
    }

    fn finish(&mut self, id: u64, request: &Request) -> Scores {
        let variants = id + 1..=id + request.variants.len() as u64;
        let observed = Observed::new(id).variants(variants.clone().map(Observed::new));
        let scores = self.observer.score(&[observed]).unwrap().remove(0).unwrap();
        variants.chain([id]).for_each(|id| self.observer.remove(id).unwrap());
        scores
    }

    fn step(&mut self, running: &mut [Sequence]) {
        let chunks: Vec<_> = running.iter().map(|it| it.next(&mut self.rng)).collect();
        let starts: Vec<_> = running.iter().map(|it| it.cache.len()).collect();
        let longest = chunks.iter().map(Vec::len).max().unwrap() + 1;
        let (mut segments, mut rows) = (Vec::new(), Vec::new());
        for (entry, (sequence, chunk)) in running.iter().zip(&chunks).enumerate() {
            // Padding is on the left of one entry and on the right of the next.
            let first = match self.style.padded {
                true => entry * longest + entry % 2 * (longest - chunk.len()),
                false => rows.len(),
            };
            let segment = Segment::new(sequence.id, first..first + chunk.len(), starts[entry]);
            segments.push(segment.response_start(sequence.response_start));
            rows.extend(first..first + chunk.len());
        }

        let Self { model, observer, style, .. } = self;
        observer.begin(&segments).unwrap();
        let batch = [running.len(), longest];
        let hold = |it: &Tensor| {
            style.place.hold(if style.padded { padded(it, &rows, batch) } else { it.clone() })
        };
        let watch = |block, it: &Activations| {
            let (queries, keys) = (hold(&it.queries), hold(&it.keys));
            let unit = if style.sums == Sums::Binary { 2f64.ln() } else { 1.0 };
            let sums = hold(&(&it.log_sum_exp / unit)?);
            let attention = Attention::new(queries.view(), keys.view());
            let attention = match style.sums {
                Sums::Nothing => attention,
                Sums::Natural => attention.log_sum_exp(sums.view()),
                Sums::Binary => attention.log2_sum_exp(sums.view()),
            };
            observer.attention(block, &attention).unwrap();
            let [first, second] = &it.addends;
            match style.padded {
                true => observer.states(block, &hold(&(first + second)?).view()),
                false => observer.states_sum(block, &hold(first).view(), &hold(second).view()),
            }
            .map_err(candle_core::Error::wrap)
        };
        let pieces = running.iter_mut().zip(&chunks);
        let mut pieces: Vec<_> =
            pieces.map(|(it, tokens)| Piece { tokens, cache: &mut it.cache }).collect();
        let residual = model.forward(&mut pieces, watch).unwrap();
        observer.end().unwrap();

        let mut row = 0;
        for ((sequence, chunk), start) in running.iter_mut().zip(&chunks).zip(starts) {
            let rest = &sequence.tokens[start..];
            let accepted = chunk.iter().zip(rest).take_while(|(a, b)| a == b).count();
            sequence.cache = sequence.cache.prefix(start + accepted).unwrap();
            observer.truncate(sequence.id, start + accepted).unwrap();
            let next = &rest[1..rest.len().min(accepted + 1)];
            if observer.reads_log_probs() && !next.is_empty() {
                let own = residual.narrow(0, row, next.len()).unwrap();
                let [log_probs, entropies] = model.predict(&own, next).unwrap();
                observer.log_probs(sequence.id, start + 1, &log_probs, Some(&entropies)).unwrap();
            }
            row += chunk.len();
        }
    }
}

/// Puts packed rows at these `rows` of `[batch, tokens]`, among NaN.
fn padded(packed: &Tensor, rows: &[usize], batch: [usize; 2]) -> Tensor {
    let inner = &packed.dims()[1..];
    let nan = Tensor::zeros([&[1], inner].concat(), DType::F32, &Device::Cpu).unwrap() / 0.0;
    let source = |row| rows.iter().position(|&it| it == row).unwrap_or(rows.len()) as u32;
    let sources = Tensor::from_iter((0..batch[0] * batch[1]).map(source), &Device::Cpu).unwrap();
    let all = Tensor::cat(&[packed, &nan.unwrap()], 0).unwrap().contiguous().unwrap();
    all.index_select(&sources, 0).unwrap().reshape([&batch, inner].concat()).unwrap()
}
