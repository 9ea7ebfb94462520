//! From observed sequences to what the recorder and the readout take for a request.

use std::ops::Range;

use gramlens_records::reasoning::answer_start;

use super::ledger::{Ledger, Track};
use super::marks::Observed;
use crate::backend::Prediction;
use crate::error::{Error, Result};
use crate::limits;
use crate::probe::{Probe, Segments};
use crate::readout::Readout;
use crate::sequence::{Encoded, Predicted, Probed, Sequence, Tapping};
use crate::spec::Span;
use crate::statistic::Statistic;
use crate::tap::Marks;
use crate::text::check_variant_count;
use crate::warning::Warning;

pub(super) struct Prepared {
    /// The request as the readout takes it, with spans that count positions.
    pub report: Encoded,
    /// The request as the plan takes it. It has only the spans that are read, and their slots stand
    /// in for tokens.
    pub read: Encoded,
    /// The log-probabilities that the host gave for the spans of [`Encoded::predicted`].
    pub predictions: Vec<Prediction>,
}

/// One of a request's sequences.
struct Member<'a> {
    marks: &'a Observed,
    track: &'a Track,
    /// The number of the sequence's positions that are scored.
    len: usize,
}

impl<'a> Member<'a> {
    fn new(marks: &'a Observed, ledger: &'a Ledger) -> Result<Self> {
        let track = ledger.get(marks.id)?;
        track.fault.clone().map_or(Ok(()), Err)?;
        let len = track.len.min(marks.end);
        let member = Self { marks, track, len };
        let ranges = [("response", member.response()), ("answer", marks.answer.clone())];
        for (name, range) in ranges {
            if let Some(range) = range.filter(|it| it.start > it.end || it.end > len) {
                let start = range.start;
                return member.refuse(format!(
                    "has {len} positions so far, which do not hold its {name} from {start} on"
                ));
            }
        }
        match marks.tokens.as_ref().map(Vec::len) {
            _ if len == 0 => member.refuse("is empty".into()),
            Some(count) if count != len => {
                member.refuse(format!("has {len} positions, but {count} tokens were given"))
            }
            _ => Ok(member),
        }
    }

    fn refuse<T>(&self, fault: String) -> Result<T> {
        Err(Error::Request(format!("sequence {} {fault}", self.marks.id)))
    }

    fn response(&self) -> Option<Range<usize>> {
        self.marks.response.clone().or(self.track.response_start.map(|it| it..self.len))
    }

    fn span(&self, span: Span) -> Result<Range<usize>> {
        match (span, self.response()) {
            (Span::All, _) => Ok(0..self.len),
            (Span::Response, Some(response)) if !response.is_empty() => Ok(response),
            (Span::Response, Some(_)) => self.refuse("has an empty response".into()),
            (Span::Response, None) => self.refuse("needs its response's start".into()),
        }
    }

    fn placed(&self, span: Range<usize>) -> Sequence {
        let tokens = self.marks.tokens.clone().unwrap_or_else(|| vec![0; self.len]);
        Sequence { tokens, span }
    }

    fn read(&self, span: Range<usize>) -> Result<Sequence> {
        match self.track.slots(span.clone()) {
            Some(slots) => Ok(Sequence { tokens: slots.into(), span: 0..slots.len() }),
            None => self.refuse(format!(
                "lacks the rows at positions {}..{}, which its span needs. If they were cached, \
                 keep the sequence that computed them, or take the statistics over the response only",
                span.start,
                span.end.min(self.track.first())
            )),
        }
    }

    fn probed(&self, probe: &Probe) -> Result<Sequence> {
        let (settings, len) = (probe.settings(), self.len);
        let is_whole = settings.reach() == Some(1.0) && !probe.is_per_token();
        let Some(response) = self.response().or(is_whole.then_some(len..len)) else {
            return self.refuse("needs its response's start, for the probe".into());
        };
        self.read(settings.positions(&self.marks_of(response)?))
    }

    fn marks_of(&self, response: Range<usize>) -> Result<Marks> {
        let question = self.marks.question_start..response.start;
        if question.is_empty() {
            return self.refuse("has no question before its response".into());
        }
        Ok(Marks::new(question, response))
    }

    /// Gives the response's text, if the host has, and its tokens' bounds after any reasoning.
    fn text(&self) -> Result<Option<(&str, Vec<usize>)>> {
        let Some((text, bounds)) = &self.marks.text else { return Ok(None) };
        let (tokens, characters) = (self.response().map_or(0, |it| it.len()), text.chars().count());
        if bounds.len() != tokens + 1 || !bounds.is_sorted() || bounds[tokens] > characters {
            return self.refuse(format!(
                "has a response of {tokens} tokens, so its text needs {} bounds that never fall, \
                 from 0 to {characters}",
                tokens + 1
            ));
        }
        let answer = text[..answer_start(text)].chars().count();
        Ok(Some((text, bounds.iter().map(|&bound| bound.max(answer)).collect())))
    }

    fn segments(&self) -> Result<Segments> {
        Ok(match self.text()? {
            Some((text, bounds)) => Segments::new(text, &bounds),
            None => Segments::without_text(self.response().map_or(0, |it| it.len())),
        })
    }

    /// Asks for the states of all its tokens.
    fn tapping(&self) -> Result<Tapping> {
        let response = self.response().unwrap_or(self.len..self.len);
        Ok(Tapping {
            sequence: self.read(0..self.len)?,
            tokens: self.placed(0..self.len).tokens,
            marks: self.marks_of(response)?,
            bounds: self.text()?.map(|(_, bounds)| bounds),
        })
    }

    /// Says whether the host has given the log-probability of each token of the response.
    fn has_log_probs(&self) -> bool {
        self.response().is_some_and(|mut it| it.all(|at| self.track.log_probs.contains_key(&at)))
    }

    /// Adds the host's log-probabilities of these positions to `to`. A sequence's first token has
    /// none.
    fn predicted(&self, span: Range<usize>, to: &mut Vec<Prediction>) -> Result<Option<Sequence>> {
        let span = span.start.max(1)..span.end;
        for position in span.clone() {
            let Some(prediction) = self.track.log_probs.get(&position) else {
                return self
                    .refuse(format!("was given no log-probability for position {position}"));
            };
            to.push(*prediction);
        }
        Ok((!span.is_empty()).then(|| self.placed(span)))
    }
}

pub(super) fn prepare(request: &Observed, ledger: &Ledger, readout: &Readout) -> Result<Prepared> {
    let Readout { spec, wanted, .. } = readout;
    check_variant_count(request.variants.len())?;
    let members = std::iter::once(request).chain(&request.variants);
    let members = members.map(|it| Member::new(it, ledger)).collect::<Result<Vec<_>>>()?;
    let original = &members[0];
    if request.variants.iter().any(|it| !it.variants.is_empty()) {
        return original.refuse("has a variant with variants of its own".into());
    }

    let (mut report, mut read, mut predictions) = (Encoded::default(), Encoded::default(), vec![]);
    for member in &members {
        let span = member.span(if wanted.blocks.is_empty() { Span::All } else { spec.span })?;
        if !wanted.blocks.is_empty() {
            read.sequences.push(member.read(span.clone())?);
        }
        report.sequences.push(member.placed(span));
    }
    report.warnings.extend(Sequence::warn_of_lengths(&report.sequences));
    if wanted.details() {
        limits::check_detailed(report.sequences[0].span.len())?;
    }
    if wanted.per_token && request.tokens.is_none() {
        return original.refuse("needs its tokens, for per_token".into());
    }

    if wanted.tap.is_some() {
        read.tapping = Some(original.tapping()?);
        report.tapping.clone_from(&read.tapping);
    }

    if spec.wants(Statistic::LogProb)
        || wanted.per_token && !original.track.log_probs.is_empty()
        || spec.taps_log_probs() && original.has_log_probs()
    {
        let response = original.response();
        let predicted = Predicted {
            response: original
                .predicted(response.clone().unwrap_or(0..original.len), &mut predictions)?,
            answers: (members.iter().filter(|_| wanted.log_prob && request.answer.is_some()))
                .map(|it| match it.marks.answer.clone() {
                    Some(answer) => it.predicted(answer, &mut predictions),
                    None => it.refuse("needs its answer's positions, as its original has".into()),
                })
                .collect::<Result<_>>()?,
        };
        report.warnings.extend(predicted.warnings(response.is_some()));
        if wanted.log_prob && predictions.iter().any(|it| it.entropy.is_nan()) {
            report.warnings.push(Warning::new("no_entropy", "the host gave no entropies"));
        }
        report.predicted = Some(predicted);
    }

    if let Some(probe) = &spec.probe {
        let lacks_answer = request.answer.is_none() && request.variants.is_empty();
        let needs_variants = probe.combination().is_some_and(|it| it.perturb.is_some());
        let mut warnings = Vec::new();
        if probe.combination().is_some_and(|it| it.needs_answer()) && lacks_answer
            || needs_variants && request.variants.is_empty()
        {
            let what = "answers or variants that this sequence lacks";
            warnings.push(Warning::unlike_training("no_answer", what));
        }
        if probe.reads_answer()
            && !probe.is_per_token()
            && original.response().is_some_and(|it| it.is_empty())
        {
            let message = "the response has no row, so the probe has read only the question";
            warnings.push(Warning::new("no_tokens", message));
        }
        let sequence = original.probed(probe)?;
        let segments = probe.is_per_token().then(|| original.segments()).transpose()?;
        read.probed = Some(Probed { sequence, segments, seen_in_training: false, warnings });
        report.probed.clone_from(&read.probed);
    }
    Ok(Prepared { report, read, predictions })
}
