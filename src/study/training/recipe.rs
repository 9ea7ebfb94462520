//! Which probe to train, and on which states.

use anyhow::{Result, ensure};
use gramlens_records::Usage;

use crate::probe::{Network, ProbeSpan, Score};

/// Where each token's states are kept, only the layers at these percentages of the depth are tried.
const TRANSFORMER_DEPTHS: &[usize] = &[50, 60, 70, 80];
const TOKEN_PROBE_DEPTHS: &[usize] = &[33, 44, 54, 64, 73, 83];

#[derive(Clone, Copy)]
pub(crate) enum Layer {
    /// Cross-validation chooses the block.
    Auto,
    Block(usize),
}

pub(crate) struct Recipe {
    /// A risk without states has one too, to be compared with.
    pub network: Network,
    /// This is false for a risk that is made of statistics alone.
    pub reads_states: bool,
    /// These statistics join the probe's logit.
    pub scores: Vec<Score>,
    pub span: ProbeSpan,
    /// The probe reads this share of the response. A question probe has `None`.
    pub reach: Option<f64>,
    pub layer: Layer,
    /// The probe gives a risk for each token.
    pub per_token: bool,
}

impl Recipe {
    pub fn is_combined(&self) -> bool {
        !self.scores.is_empty()
    }

    /// Tells whether the probe is compared with the log-probabilities, which are of the whole
    /// response.
    pub fn is_compared(&self) -> bool {
        self.reach == Some(1.0)
    }

    /// Lists the statistics to gather: the risk's own, and those of the comparison.
    pub(super) fn gathered_scores(&self) -> impl Iterator<Item = Score> {
        let is_of_response =
            |score: &Score| matches!(score, Score::LogProb { of_answer: false, .. });
        Score::all()
            .filter(move |it| self.scores.contains(it) || self.is_compared() && is_of_response(it))
    }

    /// Picks the blocks whose states are needed from `all`, which are in ascending order.
    pub(super) fn blocks(&self, all: Vec<usize>) -> Result<Vec<usize>> {
        let depths = if self.per_token { TOKEN_PROBE_DEPTHS } else { TRANSFORMER_DEPTHS };
        let is_pooled = !self.per_token && self.network.pooling().is_some();
        match self.layer {
            Layer::Block(block) => {
                let is_unbroken = all[all.len() - 1] - all[0] == all.len() - 1;
                let listed = match &all[..] {
                    [first, .., last] if is_unbroken => format!("{first} to {last}"),
                    _ => format!("{all:?}").replace(['[', ']'], ""),
                };
                let complaint = format!("there is no layer {block}: the layers are {listed}");
                ensure!(all.contains(&block), Usage(complaint));
                Ok(vec![block])
            }
            _ if is_pooled || all.len() <= depths.len() => Ok(all),
            _ => {
                let mut blocks = Vec::from_iter(depths.iter().map(|it| all[all.len() * it / 100]));
                blocks.dedup();
                Ok(blocks)
            }
        }
    }
}
