//! What a token probe's logits mean, for each token, each sentence and the whole answer.

use std::ops::Range;

use super::finite;
use crate::probe::{Calibration, Levels, Segments, pooled};
use crate::scores::{SpanRisk, SpanRisks};

/// Gives the risk of one logit, unless that is not finite.
pub(crate) fn calibrated(calibration: Calibration, logit: f64) -> Option<f64> {
    finite(logit).map(|logit| calibration.risk(logit, 0.0))
}

/// Gives the answer's risk and those of its parts. `logits` has one for each token of the response.
pub(super) fn risks(
    Segments { tokens, sentences }: &Segments,
    logits: &[f32],
    token: Calibration,
    levels: Levels,
) -> (Option<f64>, SpanRisks) {
    let of_tokens = |calibration, members: Range<usize>| {
        let log_odds = tokens[members].iter().map(|(at, _)| token.logit(logits[*at].into()));
        calibrated(calibration, pooled(log_odds))
    };
    let span = |&Range { start, end }: &Range<usize>, risk| SpanRisk { start, end, risk };
    let spans = SpanRisks {
        tokens: (tokens.iter())
            .map(|(at, characters)| span(characters, calibrated(token, logits[*at].into())))
            .collect(),
        sentences: (sentences.iter())
            .map(|it| span(&it.characters, of_tokens(levels.sentence, it.members.clone())))
            .collect(),
    };
    (of_tokens(levels.answer, 0..tokens.len()), spans)
}
