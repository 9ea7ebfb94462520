//! The methods that learn from labels, and one fit of each, by the code of `train`.

use std::collections::BTreeSet;

use anyhow::Result;
use gramlens_probe::{Network, Pooling, Term};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Study;
use super::cost::{ModelSize, Tokens};
use super::data::Split;
use crate::baselines::{BagOfWords, HaloScope};
use crate::train::{Examples, Fitted, choose_layer};

/// This is the default network of `train`.
pub(super) const LINEAR: Network = Network::Linear { pooling: Pooling::Last };

#[derive(Clone, PartialEq, Serialize)]
pub(super) enum Learner {
    /// This is a risk with the parts that `train --features` chooses among.
    Risk {
        states: Option<Reading>,
        log_prob: bool,
        geometry: bool,
    },
    HaloScope,
    BagOfWords,
}

/// A reading says which states a risk reads.
#[derive(Clone, PartialEq, Serialize)]
pub(super) enum Reading {
    /// [`LINEAR`] reads the last token, at this block or else at the one that the training answers
    /// choose.
    Last { of_response: bool, block: Option<usize> },
    /// The network reads the question and this share of the response, in the first set and at the
    /// fixed block.
    Span { network: Network, reach: f64 },
}

/// This is what is remembered of a fit.
#[derive(Default, Serialize, Deserialize)]
pub struct Fit {
    /// There is a score for each answer that it was tested on.
    pub scores: Vec<Option<f64>>,
    layer: usize,
    terms: Vec<Term>,
}

impl Study<'_> {
    fn key(&self, what: impl Serialize, train: &[usize], test: &[usize]) -> Value {
        let digests =
            |it: &[usize]| Vec::from_iter(it.iter().map(|&at| self.data.answers[at].digest));
        json!([what, self.seed, digests(train), digests(test)])
    }

    /// Chooses the layer, and remembers it. The choice is most of a fit's work, and is the same
    /// whichever statistics join the probe.
    fn chosen_layer(&self, of_response: bool, examples: &Examples) -> Result<usize> {
        let choose = || {
            let layer = choose_layer(examples, &LINEAR, self.seed, &|_| {})?;
            Ok(Fit { layer, ..Fit::default() })
        };
        Ok(self
            .memory
            .fit(self.key(("layer", of_response), &examples.records, &[]), &choose)?
            .layer)
    }
}

impl Learner {
    pub const QUESTION: Self = Self::probe(Reading::Last { of_response: false, block: None });
    pub const ANSWER: Self = Self::features(true, false, false);
    pub const COMBINED: Self = Self::features(true, true, true);

    pub const fn probe(reading: Reading) -> Self {
        Self::Risk { states: Some(reading), log_prob: false, geometry: false }
    }

    pub const fn features(states: bool, log_prob: bool, geometry: bool) -> Self {
        let states =
            if states { Some(Reading::Last { of_response: true, block: None }) } else { None };
        Self::Risk { states, log_prob, geometry }
    }

    pub fn fit(&self, study: &Study, split: &Split) -> Result<Fit> {
        study
            .memory
            .fit(study.key(self, &split.train, &split.test), &|| self.fit_anew(study, split))
    }

    fn fit_anew(&self, study: &Study, Split { train, test }: &Split) -> Result<Fit> {
        let Study { data, seed, .. } = *study;
        let of = |scores: Vec<f64>| Fit {
            scores: scores.into_iter().map(Some).collect(),
            ..Fit::default()
        };
        let (reading, log_prob, geometry) = match self {
            Self::Risk { states, log_prob, geometry } => (states, *log_prob, *geometry),
            Self::HaloScope => {
                let [train, test] = [train, test].map(|it| data.examples(&data.responses, it));
                return Ok(of(HaloScope::fit(&train, seed, &|_| {})?.scores(&test)?));
            }
            Self::BagOfWords => {
                let text = |&at: &usize| data.answers[at].question.as_str();
                let texts: Vec<_> = train.iter().map(text).collect();
                let bag = BagOfWords::fit(&texts, &data.labels(train).wrong);
                return Ok(of(test.iter().map(|at| bag.risk(text(at))).collect()));
            }
        };
        let table = (log_prob || geometry)
            .then(|| data.table.only(|score| if score.has_layers() { geometry } else { log_prob }));
        let (states, network) = match reading {
            None => (&data.responses, None),
            Some(Reading::Last { of_response: true, .. }) => (&data.responses, Some(&LINEAR)),
            Some(Reading::Last { .. }) => (&data.prompts, Some(&LINEAR)),
            Some(Reading::Span { network, reach }) => {
                (&data.read_by(network, *reach)?, Some(network))
            }
        };
        let [train, test] =
            [train, test].map(|it| Examples { table: table.as_ref(), ..data.examples(states, it) });
        let layer = match reading {
            Some(Reading::Last { block: Some(block), .. }) => *block,
            Some(Reading::Last { of_response, .. }) => study.chosen_layer(*of_response, &train)?,
            _ => 0,
        };
        let fitted = Fitted::at(layer, &train, network, seed, &|_| {})?;
        let scored = of(fitted.risks(&test)?);
        Ok(Fit { layer, terms: fitted.terms, ..scored })
    }

    pub fn flops(&self, fit: &Fit, model: &ModelSize, tokens: &Tokens) -> f64 {
        let (states, log_prob, geometry) = match self {
            Self::Risk { states, log_prob, geometry } => (states, *log_prob, *geometry),
            Self::HaloScope => return HaloScope::network(model.width).flops(model.width, 1),
            Self::BagOfWords => return 2.0 * tokens.question.len() as f64,
        };
        let mut flops = match states {
            None => 0.0,
            Some(Reading::Last { .. }) => LINEAR.flops(model.width, 1),
            Some(Reading::Span { network, reach }) => network
                .flops(model.width, tokens.marks().probed(Some(*reach), network.tokens()).len()),
        };
        if log_prob || geometry {
            flops += tokens.variants(model, log_prob);
        }
        if geometry {
            let layers = BTreeSet::from_iter(fit.terms.iter().filter_map(|term| term.layer));
            let matrices = layers.len() * (1 + tokens.variants);
            flops += tokens.closing(model) + matrices as f64 * tokens.gram(model);
        }
        flops
    }
}
