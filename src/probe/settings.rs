//! What a probe file says about its probe, beside the tensors.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Calibration, Combination, Identity, Levels, Marks, Network, Pooling};
use crate::request::{Opening, Request};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub model: Identity,
    /// This is the chat template's [fingerprint](crate::text::Encoder::fingerprint), if it is
    /// known.
    pub template: Option<String>,
    /// This is what came before most training questions, if they had that in common.
    pub opening: Option<Opening>,
    /// Most training records had their passages under this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// Many training records had passages and many had none, so neither kind is unlike them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passages_optional: bool,
    /// This is the deepest site that the probe reads.
    pub site: Site,
    /// A linear probe may also read these, which are in ascending order. Its input is then the states
    /// of all its sites, end to end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lower_sites: Vec<Site>,
    pub span: ProbeSpan,
    /// An answer probe reads this share of the response's tokens, rounded up.
    pub answer_fraction: f64,
    pub network: Network,
    pub calibration: Calibration,
    /// A token probe gives a logit for each token of the response. `calibration` is then that of a
    /// token, and these are for sentences and the whole answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_token: Option<Levels>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub combination: Option<Combination>,
    /// This has a hash of each training record's question, and one of its `question_id`.
    pub questions: BTreeSet<String>,
    /// Those hashes cover the whole prompt, and not only the user's last message.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hashes_prompts: bool,
}

/// A site is the residual stream after one block, and is written `block:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Site(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProbeSpan {
    /// The probe reads from the question's first token to the end of the prompt, as rendered for
    /// generation.
    Question,
    /// The probe reads the question and goes on into the response's text.
    Answer,
    /// The probe reads only the response's text.
    Response,
}

impl ProbeSpan {
    /// Returns the positions that a probe of this span reads, as [`Marks::probed`] takes them.
    pub fn positions(self, marks: &Marks, reach: Option<f64>, most: usize) -> Range<usize> {
        match self {
            Self::Question | Self::Answer => marks.probed(reach, most),
            Self::Response => marks.probed_response(reach, most),
        }
    }
}

impl Settings {
    /// Returns the share of the response that the probe reads, or `None` for a question probe.
    pub fn reach(&self) -> Option<f64> {
        (self.span != ProbeSpan::Question).then_some(self.answer_fraction)
    }

    /// Lists the blocks whose states the probe reads, in ascending order.
    pub fn blocks(&self) -> impl Iterator<Item = usize> + Clone {
        self.lower_sites.iter().chain([&self.site]).map(|site| site.0)
    }

    /// Says whether each row that the probe reads gets a logit of its own, summed over its sites.
    pub fn sums_rows(&self) -> bool {
        self.per_token.is_some() || !self.lower_sites.is_empty()
    }

    /// Returns the positions that the probe reads. They are never empty, so without a response a
    /// token probe reads the prompt's last token.
    pub fn positions(&self, marks: &Marks) -> Range<usize> {
        match self.per_token {
            Some(_) if !marks.response.is_empty() => marks.response.clone(),
            _ => self.span.positions(marks, self.reach(), self.network.tokens()),
        }
    }

    /// Returns how many logits the probe gives for so many positions.
    pub fn logit_count(&self, positions: usize) -> usize {
        if self.per_token.is_some() { positions } else { 1 }
    }

    /// Returns the shape of each of the probe's tensors.
    pub fn shapes(&self) -> BTreeMap<String, Vec<usize>> {
        self.network.tensors(self.blocks().count() * self.model.width)
    }

    /// Says whether the probe was trained on this request's question.
    pub fn has_seen(&self, request: &Request) -> bool {
        self.hashes(request).any(|hash| self.questions.contains(&hash))
    }

    /// Adds this request's question to those that the probe has seen.
    #[cfg(feature = "cli")]
    pub fn remember(&mut self, request: &Request) {
        self.questions.extend(self.hashes(request));
    }

    fn hashes(&self, request: &Request) -> impl Iterator<Item = String> + use<> {
        let text =
            if self.hashes_prompts { request.question_hash() } else { request.message_hash() };
        [text].into_iter().chain(request.id_hash())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if !(self.answer_fraction > 0.0 && self.answer_fraction <= 1.0) {
            return Err(format!("answer_fraction is {}, not in (0, 1]", self.answer_fraction));
        }
        if !(1..=1 << 16).contains(&self.model.width) {
            return Err(format!("no model is {} wide", self.model.width));
        }
        let levels = self.per_token.iter().flat_map(|levels| [levels.sentence, levels.answer]);
        if !levels.chain([self.calibration]).all(|it| (it.slope + it.intercept).is_finite()) {
            return Err("the calibration is not finite".into());
        }
        if !self.blocks().is_sorted_by(|lower, higher| lower < higher) {
            return Err("lower_sites must rise, and lie below site".into());
        }
        if self.sums_rows() && self.network != (Network::Linear { pooling: Pooling::Last }) {
            return Err("per_token and lower_sites need a linear network with last pooling".into());
        }
        if self.per_token.is_some() && (self.reach() != Some(1.0) || self.combination.is_some()) {
            return Err("a token probe reads the whole response, and has no combination".into());
        }
        if self.combination.is_some() && self.span == ProbeSpan::Question {
            return Err("statistics need an answer, so a question probe has none".into());
        }
        self.combination.iter().try_for_each(Combination::check)?;
        self.network.check()
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block:{}", self.0)
    }
}

impl FromStr for Site {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let block = name.strip_prefix("block:").and_then(|number| number.parse().ok());
        block.map(Self).ok_or_else(|| format!("the site {name:?} is not of the form block:N"))
    }
}

impl From<Site> for String {
    fn from(site: Site) -> Self {
        site.to_string()
    }
}

impl TryFrom<String> for Site {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}
