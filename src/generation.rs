//! What is asked of generation, and what comes back for one question.

use crate::error::{Error, Result};
use crate::probe::Probe;
use crate::request::Request;
use crate::scores::{SpanRisk, SpanRisks};
use crate::warning::Warning;

/// How to answer questions. The default is one greedy answer for each, with no probe.
#[derive(Clone, Debug, PartialEq)]
pub struct Generation {
    pub(crate) max_tokens: Option<usize>,
    pub(crate) max_reasoning_tokens: Option<usize>,
    /// The most tokens of the reasoning and the answer together.
    pub(crate) max_total_tokens: usize,
    /// The answer ends before the first of these texts. None of them is empty.
    pub(crate) stop: Vec<String>,
    /// For each token, so many of the likeliest ones in its place are noted.
    pub(crate) likeliest: usize,
    /// Tokens go to a reader as they come, and cannot be withheld afterwards.
    pub(crate) is_live: bool,
    pub(crate) temperature: f32,
    pub(crate) top_p: f32,
    pub(crate) seed: u64,
    pub(crate) system: Option<String>,
    pub(crate) probe: Option<Probe>,
    pub(crate) max_risk: Option<f64>,
    /// For a benchmark: only the number of tokens ends an answer.
    pub(crate) endless: bool,
}

impl Default for Generation {
    fn default() -> Self {
        Self {
            max_tokens: None,
            max_reasoning_tokens: None,
            max_total_tokens: usize::MAX,
            stop: Vec::new(),
            likeliest: 0,
            is_live: false,
            temperature: 0.0,
            top_p: 1.0,
            seed: 0,
            system: None,
            probe: None,
            max_risk: None,
            endless: false,
        }
    }
}

impl Generation {
    /// The longest answer, not counting any reasoning before it. The default is 32 tokens for a short
    /// answer, and 256 otherwise.
    #[must_use]
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    /// The longest reasoning, for a model that thinks before it answers. One that has not finished
    /// by then gives no answer. The default is 4,096 tokens.
    #[must_use]
    pub fn max_reasoning_tokens(self, tokens: usize) -> Self {
        Self { max_reasoning_tokens: Some(tokens), ..self }
    }

    /// Samples at this temperature. At 0 it takes the most likely token.
    #[must_use]
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Samples only from the most likely tokens that together have this probability.
    #[must_use]
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// A sample depends on this and on its prompt, and not on the other questions.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// A system message for questions that have none. For a bare [`Request::question`] it takes
    /// the place of the instruction and the examples that ask for a short answer.
    #[must_use]
    pub fn system(self, text: impl Into<String>) -> Self {
        Self { system: Some(text.into()), ..self }
    }

    /// Gives each answer a risk. Bare questions are put as they were when the probe was trained.
    #[must_use]
    pub fn probe(self, probe: &Probe) -> Self {
        Self { probe: Some(probe.clone()), ..self }
    }

    /// Withholds the model's answer where the probe's risk is above this, or cannot be computed.
    /// With a question probe, no such answer is generated.
    #[must_use]
    pub fn max_risk(self, max_risk: f64) -> Self {
        Self { max_risk: Some(max_risk), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { temperature, top_p, .. } = *self;
        let mistake = if self.max_tokens == Some(0) {
            "the most tokens of an answer must be 1 or more".into()
        } else if self.max_reasoning_tokens == Some(0) {
            "the most tokens of reasoning must be 1 or more".into()
        } else if !(temperature >= 0.0 && temperature.is_finite()) {
            format!("the temperature is {temperature}; it must be 0 or more, and finite")
        } else if !(top_p > 0.0 && top_p <= 1.0) {
            format!("top-p is {top_p}; it must be above 0 and at most 1")
        } else if let Some(risk) = self.max_risk.filter(|risk| !(0.0..=1.0).contains(risk)) {
            format!("the highest risk is {risk}; it must be from 0 to 1")
        } else if self.max_risk.is_some() && self.probe.is_none() {
            "a highest risk needs a probe to measure the risk".into()
        } else {
            return Ok(());
        };
        Err(Error::Spec(mistake))
    }
}

/// Why the model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FinishReason {
    /// It ended its turn, or the line of a short answer.
    Stop,
    /// It reached the most tokens of an answer, of reasoning, or of the model.
    Length,
    /// The risk was too high.
    Risk,
}

/// Whose text an [`Answer`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AnsweredBy {
    /// The engine's model.
    Model,
    /// The fallback, because the risk was too high.
    Fallback,
    /// The risk was too high, and there is no fallback or it failed.
    #[serde(rename = "none")]
    Nobody,
}

/// What became of one question.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// The question as the model was given it, with its opening.
    pub(crate) asked: Request,
    pub(crate) text: Option<String>,
    pub(crate) reasoning: Option<String>,
    pub(crate) tokens: Vec<u32>,
    pub(crate) log_probs: Vec<f32>,
    /// For each token, the likeliest ones in its place with their log-probabilities. It is empty
    /// unless they were asked for.
    pub(crate) likeliest: Vec<Vec<(u32, f32)>>,
    pub(crate) finish_reason: FinishReason,
    pub(crate) answered_by: AnsweredBy,
    pub(crate) risk: Option<f64>,
    pub(crate) spans: Option<SpanRisks>,
    pub(crate) seen_in_training: bool,
    pub(crate) fallback_error: Option<String>,
    pub(crate) warnings: Vec<Warning>,
}

impl Answer {
    /// Forgets all that the model has said.
    pub(crate) fn withhold(&mut self) {
        (self.text, self.reasoning, self.spans) = Default::default();
        (self.tokens, self.log_probs, self.likeliest) = Default::default();
        self.answered_by = AnsweredBy::Nobody;
    }

    /// The response, without its reasoning and without white space around it. `None` if nobody
    /// answered, or if the reasoning never ended.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// What a reasoning model thought before its response, without the tags around it.
    pub fn reasoning(&self) -> Option<&str> {
        self.reasoning.as_deref()
    }

    /// What the model generated, with its reasoning and the token that ended it. Empty if its answer
    /// is withheld.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The log-probability of each of [`tokens`](Self::tokens), at temperature 1.
    pub fn log_probs(&self) -> &[f32] {
        &self.log_probs
    }

    /// Why the model stopped.
    pub fn finish_reason(&self) -> FinishReason {
        self.finish_reason
    }

    /// Whose text this is.
    pub fn answered_by(&self) -> AnsweredBy {
        self.answered_by
    }

    /// With a probe: the probability that the model's own answer is wrong.
    pub fn risk(&self) -> Option<f64> {
        self.risk
    }

    /// With a token probe: the risk of each token of the model's own [`text`](Self::text), as
    /// [`Scores::token_risks`](crate::Scores::token_risks) gives it. A withheld answer has none.
    pub fn token_risks(&self) -> Option<&[SpanRisk]> {
        Some(&self.spans.as_ref()?.tokens)
    }

    /// With a token probe: the risk of each sentence of the model's own [`text`](Self::text).
    pub fn sentence_risks(&self) -> Option<&[SpanRisk]> {
        Some(&self.spans.as_ref()?.sentences)
    }

    /// Whether the probe was trained on this question, which makes its risk too good.
    pub fn seen_in_training(&self) -> bool {
        self.seen_in_training
    }

    /// What the fallback gave instead of an answer.
    pub fn fallback_error(&self) -> Option<&str> {
        self.fallback_error.as_deref()
    }

    /// What a reader of this answer should know.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}
