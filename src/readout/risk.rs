//! What a probe's logit means.

use crate::probe::Probe;
use crate::scores::Verdict;
use crate::sequence::Probed;
use crate::warning::Warning;

impl Probed {
    /// The risk of a logit, to which a combination has `added` its terms. The probe's warnings join
    /// `warnings`.
    pub(crate) fn verdict(
        &self,
        probe: &Probe,
        logit: f32,
        added: f64,
        warnings: &mut Vec<Warning>,
    ) -> Verdict {
        warnings.extend_from_slice(&self.warnings);
        if !logit.is_finite() {
            let message = "an activation that the probe reads is not finite, so there is no risk";
            warnings.push(Warning::new("non_finite", message));
        }
        let risk =
            logit.is_finite().then(|| probe.settings().calibration.risk(logit.into(), added));
        Verdict { risk, seen_in_training: self.seen_in_training }
    }
}
