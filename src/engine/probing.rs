//! The host's side of probes and taps: which tokens they read.

use super::Engine;
use crate::error::{Error, Result};
use crate::probe::{Combination, Probe};
use crate::request::{Opening, Request};
use crate::sequence::{Probed, Tapping};
use crate::tap::{Tap, TapSpan};
use crate::text::Marked;
use crate::warning::Warning;

impl Engine {
    pub(crate) fn check_probe(&self, probe: &Probe) -> Result<()> {
        probe.check_model(&self.identity())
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
        Ok(self.probed_in(&self.marked(request, probe.settings().reach())?, request, probe))
    }

    /// For a request whose tokens are known already.
    pub(super) fn probed_in(&self, marked: &Marked, request: &Request, probe: &Probe) -> Probed {
        let settings = probe.settings();
        let sequence =
            marked.up_to(marked.marks.probed(settings.reach(), settings.network.tokens()));
        let mut warnings = Vec::new();
        let mut warn = |code, what| warnings.push(Warning::unlike_training(code, what));
        if let Some(opening) = request.as_generated().opening() {
            if settings.template.as_ref().is_some_and(|it| it != self.encoder.fingerprint()) {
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
            (Some(_), true) => warn("other_passages", "passages, and this record has none"),
            (None, false) if request.context_key.is_some() => {
                warn("other_passages", "records that had no --context");
            }
            _ => {}
        }
        Probed { sequence, seen_in_training: settings.has_seen(request), warnings }
    }

    pub(super) fn tapping(&self, request: &Request, tap: &Tap) -> Result<Tapping> {
        let pooled = tap.pooling.map_or(usize::MAX, |pooling| pooling.tokens());
        let marked = match tap.span {
            TapSpan::Probed { reach, .. } => self.marked(request, reach)?,
            TapSpan::Whole => self.encoder.whole(&request.as_generated())?,
        };
        let sequence = marked.up_to(match tap.span {
            TapSpan::Probed { reach, most } => marked.marks.probed(reach, most.min(pooled)),
            TapSpan::Whole => marked.tokens.len().saturating_sub(pooled)..marked.tokens.len(),
        });
        Ok(Tapping { sequence, tokens: marked.tokens, marks: marked.marks })
    }
}
