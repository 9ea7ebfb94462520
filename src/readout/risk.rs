//! What a probe's logit means.

use super::token_risks;
use crate::probe::{Probe, Settings};
use crate::scores::Verdict;
use crate::sequence::Probed;
use crate::warning::Warning;

impl Probed {
    /// Reads the logits of this sequence. A combination has `added` its terms to the one that it
    /// has. The probe's warnings join `warnings`.
    pub(crate) fn verdict(
        &self,
        probe: &Probe,
        logits: &[f32],
        added: f64,
        warnings: &mut Vec<Warning>,
    ) -> Verdict {
        let (&Settings { calibration, per_token, .. }, seen_in_training) =
            (probe.settings(), self.seen_in_training);
        warnings.extend_from_slice(&self.warnings);
        let is_finite = logits.iter().all(|logit| logit.is_finite());
        if !is_finite {
            let message = "an activation that the probe reads is not finite, so there is no risk";
            warnings.push(Warning::new("non_finite", message));
        }
        let Some((segments, levels)) = self.segments.as_ref().zip(per_token) else {
            let risk = is_finite.then(|| calibration.risk(logits[0].into(), added));
            return Verdict { risk, spans: None, seen_in_training };
        };
        if segments.tokens.is_empty() {
            let message = "the response has no token for the token probe, so there is no risk";
            Warning::new("no_tokens", message).add_once(warnings);
        }
        let (risk, spans) = token_risks::risks(segments, logits, calibration, levels);
        Verdict { risk, spans: Some(spans), seen_in_training }
    }
}
