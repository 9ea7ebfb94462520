//! The host's side of probes and taps: which tokens they read, and what a logit means.

use super::Engine;
use crate::error::{Error, Result};
use crate::probe::{Probe, Settings};
use crate::request::{Body, Opening, Request};
use crate::scores::{Verdict, Warning};
use crate::sequence::{Probed, Sequence, Tapping};
use crate::tap::{Tap, TapSpan};
use crate::text::Marked;

impl Engine {
    /// Refuses a probe that was trained on another model.
    pub(crate) fn check_probe(&self, probe: &Probe) -> Result<()> {
        let (Settings { model: theirs, site, .. }, ours) = (probe.settings(), self.identity());
        let difference = if theirs.width != ours.width {
            format!("is {} wide, not {}", theirs.width, ours.width)
        } else if site.0 >= self.layer_count()
            || theirs.layers.is_some_and(|it| it != self.layer_count())
        {
            "has another number of layers".into()
        } else if theirs.fingerprint.is_some() && theirs.fingerprint != ours.fingerprint {
            "has other weights or another config".into()
        } else {
            return Ok(());
        };
        let name = theirs.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        Err(Error::Probe(format!(
            "the probe was trained on another model{name}, which {difference}: use that model, or \
             train a probe on {}",
            self.name
        )))
    }

    /// What a bare question comes after: the probe's opening, or else the one for short answers.
    pub(super) fn opening(&self, probe: Option<&Probe>) -> Opening {
        let trained = probe.and_then(|probe| probe.settings().opening.clone());
        trained.unwrap_or_else(|| self.encoder.fit(Opening::short()))
    }

    /// The tokens up to the end of a probe's span.
    fn probed_span(
        &self,
        request: &Request,
        reach: Option<f64>,
        most: usize,
    ) -> Result<(Marked, Sequence)> {
        let refuse = |message: &str| Err(Error::Request(message.into()));
        let marked = match reach {
            None => self.encoder.prompt(request)?,
            Some(_) if !request.is_answered() => {
                return refuse(
                    "the probe reads the answer, and there is no response: give one, or train a \
                     probe with --span question",
                );
            }
            Some(share)
                if share < 1.0
                    && matches!(request.body, Body::Tokens(_))
                    && request.response_start.is_none() =>
            {
                return refuse(
                    "the probe reads a part of the response, so it needs \"response_start\" beside \
                     \"tokens\"",
                );
            }
            Some(_) => self.encoder.whole(request)?,
        };
        let span = marked.marks.probed(reach, most);
        let sequence = Sequence { tokens: marked.tokens[..span.end].into(), span };
        Ok((marked, sequence))
    }

    pub(super) fn probed(&self, request: &Request, probe: &Probe) -> Result<Probed> {
        let settings = probe.settings();
        let (_, sequence) =
            self.probed_span(request, settings.reach(), settings.network.tokens())?;
        let mut warnings = Vec::new();
        let mut warn = |code, what| {
            let message = format!("the probe was trained with {what}, so its risk may be off");
            warnings.push(Warning::new(code, message));
        };
        if let Some(opening) = request.opening() {
            if settings.template.as_ref().is_some_and(|it| it != self.encoder.fingerprint()) {
                warn("other_template", "another chat template or tokenizer");
            }
            if settings.opening.as_ref().is_some_and(|it| it.messages != opening.messages) {
                warn("other_opening", "other messages before the question");
            }
        }
        let seen_in_training = settings.questions.contains(&request.question_hash());
        Ok(Probed { sequence, seen_in_training, warnings })
    }

    pub(super) fn tapping(&self, request: &Request, tap: &Tap) -> Result<Tapping> {
        let pooled = tap.pooling.map_or(usize::MAX, |pooling| pooling.tokens());
        let (Marked { tokens, marks }, sequence) = match tap.span {
            TapSpan::Probed { reach, most } => {
                self.probed_span(request, reach, most.min(pooled))?
            }
            TapSpan::Whole => {
                let whole = self.encoder.whole(request)?;
                let span = whole.tokens.len().saturating_sub(pooled)..whole.tokens.len();
                (whole.clone(), Sequence { tokens: whole.tokens, span })
            }
        };
        Ok(Tapping { sequence, tokens, marks })
    }
}

impl Probed {
    /// Adds its warnings to `warnings`.
    pub(super) fn verdict(
        &self,
        probe: &Probe,
        logit: f32,
        warnings: &mut Vec<Warning>,
    ) -> Verdict {
        warnings.extend_from_slice(&self.warnings);
        if !logit.is_finite() {
            let message = "an activation that the probe reads is not finite, so there is no risk";
            warnings.push(Warning::new("non_finite", message));
        }
        let risk = logit.is_finite().then(|| probe.settings().calibration.risk(logit.into()));
        Verdict { risk, seen_in_training: self.seen_in_training }
    }
}
