//! The risk of a finished answer.
//!
//! It must equal what `score` gives for the answer's record, so the text is tokenized again. As far
//! as that gives the generated tokens, the probe reads their cached states, and their
//! log-probabilities are the ones that came with them. Only the other rows are computed.

use std::sync::Arc;

use rayon::prelude::*;

use super::decoding::Decoding;
use super::{Event, Job, Ticket};
use crate::backend::Prediction;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::{Answer, FinishReason};
use crate::plan::common_prefix;
use crate::probe::Probe;
use crate::readout::Readout;
use crate::recorder::PassOutput;
use crate::request::{Body, Request};
use crate::scores::{Scores, Verdict};
use crate::sequence::{Encoded, Sequence};
use crate::statistic::Perturb;
use crate::text::{locate_answer, short_answer};
use crate::warning::Warning;

/// An answer that has all its tokens, and waits for its probe.
pub(super) struct Finished<'e> {
    pub ticket: Ticket,
    pub job: Job<'e>,
}

/// A finished answer whose risk a step of decoding can give.
pub(super) struct Assessment<'e> {
    pub finished: Finished<'e>,
    pub encoded: Encoded,
}

/// The request that scores an answer: its text, and not the generated tokens.
fn to_score(answer: &Answer) -> Request {
    let (text, asked) = (answer.text().unwrap_or_default(), &answer.asked);
    let Body::Tokens(prompt) = &asked.body else {
        let own = short_answer(text, asked.options).filter(|it| locate_answer(it, text).is_ok());
        return Request {
            answer: own.map(String::from),
            ..asked.answered(text, answer.reasoning())
        };
    };
    let prompt = &prompt[..asked.response_start.unwrap_or(prompt.len())];
    let said = answer.tokens.len() - usize::from(answer.finish_reason == FinishReason::Stop);
    Request::tokens([prompt, &answer.tokens[..said]].concat()).response_start(prompt.len())
}

/// Returns the finished answers that are to be tokenized now. Those that need the model's
/// alternatives wait for company, because making these takes steps of decoding of its own.
pub(super) fn gather<'e>(
    mut ended: Vec<Finished<'e>>,
    gathered: &mut Vec<Finished<'e>>,
    decoding: &mut Decoding<'e>,
) -> Vec<Finished<'e>> {
    const ENOUGH: usize = 16;
    for mut finished in ended.extract_if(.., |it| it.readout().spec.perturb == Some(Perturb::Model))
    {
        decoding.release(&mut finished.job);
        gathered.push(finished);
    }
    if gathered.len() >= ENOUGH || decoding.is_idle() {
        ended.append(gathered);
    }
    ended
}

/// Tokenizes answers as `score` would. A probe without a combination needs only its own sequence.
fn tokenize(engine: &Engine, readout: &Readout, requests: Vec<Request>) -> Vec<Result<Encoded>> {
    let count = requests.len();
    let Some(probe) = readout.spec.probe.as_ref().filter(|it| it.combination().is_none()) else {
        let encoded =
            engine.encode_all(requests.into_iter().map(Ok).collect(), readout.asked_spec());
        return encoded.unwrap_or_else(|error| vec![Err(error); count]);
    };
    let encode = |request| {
        let probed = engine.probed(request, probe)?;
        Ok(Encoded {
            sequences: vec![probed.sequence.clone()],
            probed: Some(probed),
            ..Encoded::default()
        })
    };
    requests.par_iter().map(encode).collect()
}

/// Tokenizes a step's finished answers, and hands them back to `decoding`. It returns those whose
/// risk has geometric terms: these read the states of all rows and layers, which no cache holds.
pub(super) fn encode<'e>(
    mut ended: Vec<Finished<'e>>,
    decoding: &mut Decoding<'e>,
    events: &mut Vec<Event>,
) -> Vec<(Finished<'e>, Encoded)> {
    let mut unscored = Vec::new();
    while let Some(options) = ended.first().map(|first| first.job.options.clone()) {
        let group: Vec<_> =
            ended.extract_if(.., |it| Arc::ptr_eq(&it.job.options, &options)).collect();
        let readout = group[0].readout().clone();
        let requests = group.iter().map(|it| to_score(&it.job.answer)).collect();
        let encoded = tokenize(options.engine, &readout, requests);
        for (mut finished, encoded) in group.into_iter().zip(encoded) {
            match encoded {
                Ok(encoded) if !readout.wanted.measures() => {
                    decoding.assess(Assessment { finished, encoded });
                }
                other => {
                    decoding.release(&mut finished.job);
                    match other {
                        Ok(encoded) => unscored.push((finished, encoded)),
                        Err(error) => finished.conclude(Err(error), events),
                    }
                }
            }
        }
    }
    unscored
}

impl<'e> Finished<'e> {
    pub fn readout(&self) -> &Arc<Readout<'e>> {
        self.job.options.answer_readout.as_ref().expect("only an answer probe is waited for")
    }

    /// Ends the request. An answer that the probe cannot read, as when it ends at the model's limit,
    /// still arrives.
    pub fn conclude(self, scores: Result<Scores>, events: &mut Vec<Event>) {
        let Self { ticket, job: Job { options, mut answer, .. } } = self;
        let verdict = match scores {
            Ok(Scores { warnings, verdict, .. }) => {
                warnings.into_iter().for_each(|it| it.add_once(&mut answer.warnings));
                verdict.expect("the spec has a probe")
            }
            Err(cause @ (Error::Request(_) | Error::OutOfMemory(_))) => {
                let message = format!("the probe cannot read the answer: {cause}");
                answer.warnings.push(Warning::new("no_risk", message));
                Verdict::default()
            }
            Err(error) => return events.push(Event::Failed { ticket, error }),
        };
        options.apply_verdict(ticket, &mut answer, verdict, events);
        events.push(Event::Answered { ticket, answer: answer.into() });
    }
}

impl Assessment<'_> {
    pub fn probe(&self) -> &Probe {
        self.finished.readout().spec.probe.as_ref().expect("the spec has a probe")
    }

    /// What the probe reads.
    pub fn probed(&self) -> &Sequence {
        &self.encoded.probed.as_ref().expect("the spec has a probe").sequence
    }

    /// Each sequence whose log-probabilities are read, whether it is long, and those of them that
    /// generation gave. They are the first of its span.
    pub fn predicted(&self) -> impl Iterator<Item = (&Sequence, bool, &[Prediction])> {
        let Job { options, tokens, predictions, .. } = &self.finished.job;
        let prompt = tokens.len() - predictions.len();
        self.encoded.predicted_sequences().map(move |(sequence, len)| {
            let end = common_prefix(&sequence.tokens, tokens).min(sequence.span.end);
            let known = sequence.span.start.checked_sub(prompt).zip(end.checked_sub(prompt));
            // A token was generated as a part of a long sequence only if those before it were one.
            let is_long = options.is_long(len);
            let known = known.filter(|_| options.is_long(sequence.span.start) == is_long);
            (
                sequence,
                is_long,
                known.and_then(|(from, to)| predictions.get(from..to)).unwrap_or_default(),
            )
        })
    }

    /// Ends the request. `computed` has the predictions that [`predicted`](Self::predicted) lacks.
    pub fn conclude(self, logits: &[f32], mut computed: &[Prediction], events: &mut Vec<Event>) {
        // No step has followed the last token of an answer that was cut off, so its risk comes now.
        let Finished { ticket, job } = &self.finished;
        if self.probed().tokens == job.tokens {
            job.tell_token_risk(*ticket, logits[logits.len() - 1], events);
        }
        let mut predictions = Vec::new();
        for (sequence, _, known) in self.predicted() {
            let (own, rest) = computed.split_at(sequence.span.len() - known.len());
            predictions.extend(known.iter().chain(own));
            computed = rest;
        }
        let output = PassOutput { logits: logits.into(), predictions, ..PassOutput::default() };
        let scores = self.finished.readout().batch(&[self.encoded], &[], output).remove(0);
        self.finished.conclude(Ok(scores), events);
    }
}
