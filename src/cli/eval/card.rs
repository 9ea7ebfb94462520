//! One record as the page shows it.

use gramlens_fit::detectors::Evaluation;
use gramlens_pages::{Card, Piece};
use serde::Deserialize;

use crate::request::{Record, RequestRecord, excerpt};
use crate::study::labels::is_correct;

const MOST_CHARACTERS: usize = 2000;
const MOST_TOKENS: usize = 500;
/// A token this unlikely has the darkest shade.
const DARKEST_PROBABILITY: f64 = 1e-3;

type Passage = (String, Vec<Piece>);

/// Makes a record's card. `index` is its place among the labelled answers, and `line` in the input.
pub(super) fn of(index: usize, line: usize, record: &Record, detectors: &[Evaluation]) -> Card {
    // A record needs no text to be evaluated, so one that cannot be read is only not shown.
    let (text, request) = (|key| record.text(key).ok().flatten(), record.exchange().ok());
    let question = request.as_ref().filter(|it| it.question_index().is_some());
    let question = question.map(|it| record.bare_question(it)).or_else(|| text("question"));
    let passages = request.as_ref().map(|it| it.passages.join("\n\n")).filter(|it| !it.is_empty());
    let response = request.and_then(|it| it.response_text()).or_else(|| text("response"));
    let references = record.one_or_more_texts("references").ok().filter(|it| !it.is_empty());
    let references = references.map(|it| it.join("; "));
    let texts = [
        ("passages", passages),
        ("question", question),
        ("references", references),
        ("response", response),
    ];
    let texts = texts.into_iter().filter_map(|(name, text)| Some(passage(name, text?)));

    let id = text("id").or_else(|| record.get("id").map(Into::into));
    let id = id.map(|id| format!(", id {}", excerpt(&id))).unwrap_or_default();
    let is_wrong = is_correct(record) == Ok(Some(false));
    let fact = |of: &Evaluation| Some((of.name_at_best_layer(), number(of.value(index)?)));
    Card {
        title: format!("Line {line}{id}"),
        badge: if is_wrong { "wrong" } else { "right" }.into(),
        is_alarming: is_wrong,
        passages: texts.chain(shaded(record, detectors)).collect(),
        facts: detectors.iter().filter_map(fact).collect(),
    }
}

fn number(value: f64) -> String {
    if value.fract() == 0.0 { value.to_string() } else { format!("{value:.3}") }
}

fn plain(text: String) -> Piece {
    Piece { text, ..Piece::default() }
}

fn passage(name: &str, mut text: String) -> Passage {
    if let Some((cut, _)) = text.char_indices().nth(MOST_CHARACTERS) {
        text.replace_range(cut.., "…");
    }
    (name.into(), vec![plain(text)])
}

#[derive(Deserialize)]
struct Token {
    text: Option<String>,
    hidden_score: Option<Vec<Option<f64>>>,
    attention_score: Option<Vec<Option<f64>>>,
    /// Only the response's tokens have one.
    log_prob: Option<f64>,
}

/// A shading has a value for each token, and the values that have no shade and the darkest.
struct Shading {
    name: String,
    values: Vec<Option<f64>>,
    ends: [f64; 2],
}

impl Shading {
    /// Shades the tokens by their shares at the best layer of the detector of this name, or else at
    /// the middle one.
    fn of_shares<'a>(
        name: &str,
        tokens: impl Iterator<Item = &'a Option<Vec<Option<f64>>>> + Clone,
        record: &Record,
        detectors: &[Evaluation],
    ) -> Option<Self> {
        let best = detectors.iter().find(|it| it.detector.name == name);
        let best = best.and_then(|it| Some(it.choice.as_ref()?.best));
        let at = best.or_else(|| Some(tokens.clone().flatten().next()?.len() / 2))?;
        let layers = record.get("layers").and_then(|it| serde_json::from_str(it).ok());
        let layer = layers.map_or(Some(at), |layers: Vec<usize>| layers.get(at).copied())?;
        let values = Vec::from_iter(tokens.map(|shares| *shares.as_ref()?.get(at)?));
        let end = |pick: fn(f64, f64) -> f64| values.iter().flatten().copied().reduce(pick);
        let ends = [end(f64::min)?, end(f64::max)?];
        Some(Self { name: format!("{name} at layer {layer}"), values, ends })
    }

    fn shade(&self, token: usize) -> f64 {
        let [none, darkest] = self.ends;
        let share = self.values[token].map(|value| (value - none) / (darkest - none));
        share.filter(|share| *share > 0.0).map_or(0.0, |share| share.min(1.0))
    }
}

/// Shows the response once for each value that `per_token` has.
fn shaded(record: &Record, detectors: &[Evaluation]) -> Vec<Passage> {
    let Some(json) = record.get("per_token") else { return Vec::new() };
    let Ok(mut tokens) = serde_json::from_str::<Vec<Token>>(json) else {
        return vec![passage("per_token", "is not as `score` writes it: score it again".into())];
    };
    tokens.retain(|token| token.log_prob.is_some());
    if tokens.is_empty() {
        return Vec::new();
    }
    let is_cut = tokens.len() > MOST_TOKENS;
    tokens.truncate(MOST_TOKENS);

    let values = tokens.iter().map(|token| token.log_prob).collect();
    let (hidden, attention) =
        (tokens.iter().map(|it| &it.hidden_score), tokens.iter().map(|it| &it.attention_score));
    let shadings = [
        Some(Shading { name: "log_prob".into(), values, ends: [0.0, DARKEST_PROBABILITY.ln()] }),
        Shading::of_shares("hidden_score", hidden, record, detectors),
        Shading::of_shares("attention_score", attention, record, detectors),
    ];
    let shadings = Vec::from_iter(shadings.into_iter().flatten());
    let piece = |shading: &Shading, at: usize| {
        // A model without a tokenizer gives no text.
        let text = tokens[at].text.clone().unwrap_or_else(|| "□".into());
        let line = |it: &Shading| Some(format!("\n{}: {:.3}", it.name, it.values[at]?));
        let tooltip = format!("“{text}”{}", String::from_iter(shadings.iter().filter_map(line)));
        Piece { text, shade: shading.shade(at), tooltip }
    };
    let passage = |shading: &Shading| {
        let pieces = (0..tokens.len()).map(|at| piece(shading, at));
        (shading.name.clone(), pieces.chain(is_cut.then(|| plain("…".into()))).collect())
    };
    shadings.iter().map(passage).collect()
}
