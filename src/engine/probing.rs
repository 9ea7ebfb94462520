//! The host's side of probes and taps: which tokens they read.

use super::Engine;
use crate::error::{Error, Result};
use crate::probe::{Combination, Probe, Segments};
use crate::request::{Opening, Request};
use crate::sequence::{Probed, Tapping};
use crate::tap::{NO_ANSWER, Tap, TapSpan};
use crate::text::Marked;
use crate::warning::Warning;

/// Finds the tokens and the sentences that a token probe gives a risk for.
fn segments(request: &Request, Marked { marks, bounds, .. }: &Marked) -> Result<Segments> {
    let cause = match (request.response_text(), bounds) {
        (Some(text), Some(bounds)) => return Ok(Segments::new(&text, bounds)),
        (None, _) if request.response_start.is_none() => {
            r#"a token probe reads the response, so "tokens" needs "response_start""#
        }
        (Some(_), None) if !marks.response.is_empty() => {
            "the chat template rewrites the response, so its tokens cannot be found in it: pass \
             --template FILE"
        }
        _ => return Ok(Segments::without_text(marks.response.len())),
    };
    Err(Error::Request(cause.into()))
}

impl Engine {
    pub(crate) fn check_probe(&self, probe: &Probe) -> Result<()> {
        probe.check_model(&self.identity)
    }

    /// What a bare question comes after: the probe's opening, or else the one for short answers.
    pub(super) fn opening(&self, question: &Request, probe: Option<&Probe>) -> Opening {
        let trained = probe.and_then(|probe| probe.settings().opening.clone());
        trained.unwrap_or_else(|| self.encoder.short_opening(question))
    }

    /// The prompt or, for a probe with a reach into the response, the whole conversation.
    fn marked(&self, request: &Request, reach: Option<f64>) -> Result<Marked> {
        let request = &request.as_generated();
        let Some(share) = reach else { return self.encoder.prompt(request) };
        let is_unmarked = request.conversation().is_none() && request.response_start.is_none();
        let lack = if !request.is_answered() {
            "the probe reads the answer, and there is no response: give one, or train a probe with \
             --span question"
        } else if share < 1.0 && is_unmarked {
            r#"the probe reads a part of the response, so "tokens" needs "response_start""#
        } else {
            return self.encoder.whole(request);
        };
        Err(Error::Request(lack.into()))
    }

    pub(super) fn probed(&self, request: &Request, probe: &Probe) -> Result<Probed> {
        let marked = self.marked(request, probe.settings().reach())?;
        let segments = probe.is_per_token().then(|| segments(request, &marked)).transpose()?;
        Ok(Probed { segments, ..self.probed_in(&marked, request, probe) })
    }

    /// For a request whose tokens are known already.
    pub(super) fn probed_in(&self, marked: &Marked, request: &Request, probe: &Probe) -> Probed {
        let settings = probe.settings();
        let sequence = marked.up_to(settings.positions(&marked.marks));
        let mut warnings = Vec::from_iter(probe.copy_warning(&self.identity));
        // A copy keeps the model's tokenizer and template in files of its own, whose bytes differ.
        let is_comparable = warnings.is_empty() || !self.encoder.has_own_template();
        let mut warn = |code, what| warnings.push(Warning::unlike_training(code, what));
        if let Some(opening) = request.as_generated().opening() {
            let template = settings.template.as_ref().filter(|_| is_comparable);
            if template.is_some_and(|it| it != self.encoder.fingerprint()) {
                warn("other_template", "another chat template or tokenizer");
            }
            if settings.opening.as_ref().is_some_and(|it| *it != opening) {
                warn(
                    "other_opening",
                    "other messages before the question, or other template variables",
                );
            }
        }
        if probe.combination().is_some_and(|it| it.located != request.notes.contains_key("located"))
        {
            warn("other_answers", "another setting of --locate");
        }
        let is_bare = request.answer.is_none() && request.variants.is_empty();
        if is_bare && probe.combination().is_some_and(Combination::needs_answer) {
            warn("no_answer", r#"records that have an "answer", and this one has none"#);
        }
        match (&settings.context, request.passages.is_empty()) {
            _ if settings.passages_optional => {}
            (Some(_), true) => warn("other_passages", "passages, and this record has none"),
            (None, false) if request.context_key.is_some() => {
                warn("other_passages", "records that had no --context");
            }
            _ => {}
        }
        Probed { sequence, segments: None, seen_in_training: settings.has_seen(request), warnings }
    }

    pub(super) fn tapping(&self, request: &Request, tap: &Tap) -> Result<Tapping> {
        let pooled = tap.pooling.map_or(usize::MAX, |pooling| pooling.tokens());
        let marked = match tap.span {
            TapSpan::Probed { reach, .. } => self.marked(request, reach)?,
            TapSpan::Response => self.marked(request, Some(1.0))?,
            TapSpan::Whole => self.encoder.whole(&request.as_generated())?,
        };
        let sequence = marked.up_to(match tap.span {
            TapSpan::Probed { span, reach, most } => {
                span.positions(&marked.marks, reach, most.min(pooled))
            }
            TapSpan::Response if segments(request, &marked)?.tokens.is_empty() => {
                return Err(Error::Request(NO_ANSWER.into()));
            }
            TapSpan::Response => marked.marks.response.clone(),
            TapSpan::Whole => marked.tokens.len().saturating_sub(pooled)..marked.tokens.len(),
        });
        Ok(Tapping { sequence, tokens: marked.tokens, marks: marked.marks, bounds: marked.bounds })
    }
}
