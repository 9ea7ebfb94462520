//! The one loop under every way of using an engine: requests join at any time, and each step takes
//! all of them one pass further.

mod budget;
mod decoding;
mod draft;
mod event;
mod job;
mod options;
#[cfg(feature = "cli")]
mod prepared;
mod reply;
mod risk;
mod scoring;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;

use self::decoding::Decoding;
pub use self::event::{Event, Ticket};
pub(super) use self::job::Job;
pub(super) use self::options::Options;
use self::risk::Finished;
use self::scoring::Scoring;
#[cfg(feature = "cli")]
pub(crate) use self::{
    prepared::{Prepared, Prompt},
    reply::before_stop,
};
use super::Engine;
use crate::error::Result;
use crate::generation::Generation;
use crate::plan::Tuning;
use crate::readout::Readout;
use crate::request::Request;
use crate::sequence::Encoded;
use crate::spec::Spec;

/// Runs requests that arrive one by one, each with options of its own. It comes from
/// [`Engine::scheduler`].
///
/// Submit questions with [`generate`](Self::generate) and finished answers with
/// [`score`](Self::score), at any time, and call [`step`](Self::step) until it
/// [`is_idle`](Self::is_idle). A request's numbers do not depend on what else is under way: on the
/// CPU they have the same bytes as alone.
///
/// It owns a KV cache, which grows as needed and keeps recent prompts for later questions, so keep
/// one scheduler for as long as requests come.
///
/// ```no_run
/// use gramlens::{Engine, Event, Generation, Request};
///
/// let engine = Engine::builder("HuggingFaceTB/SmolLM2-135M-Instruct").load()?;
/// let mut scheduler = engine.scheduler();
/// scheduler.generate(&Request::question("Who wrote Emma?"), &Generation::default())?;
/// while !scheduler.is_idle() {
///     for event in scheduler.step() {
///         if let Event::Answered { answer, .. } = event {
///             println!("{:?}", answer.text());
///         }
///     }
/// }
/// # Ok::<(), gramlens::Error>(())
/// ```
pub struct Scheduler<'e> {
    engine: &'e Engine,
    decoding: Decoding<'e>,
    scoring: Scoring<'e>,
    /// Answers whose risk needs the model's alternatives, which are best made for many at once.
    gathered: Vec<Finished<'e>>,
    /// Answers whose risk needs a scoring pass, which runs under the same ticket.
    being_scored: BTreeMap<Ticket, Finished<'e>>,
    /// The options of the last question, which the next one often shares.
    last_options: Option<Arc<Options<'e>>>,
    tickets: u64,
}

impl Engine {
    /// Makes a scheduler, for requests that arrive over time.
    pub fn scheduler(&self) -> Scheduler<'_> {
        Scheduler::new(self, self.pass.tuning())
    }

    /// The text of generated tokens, such as those of the [`Event::Token`]s so far. A character can
    /// take several tokens, and reads as U+FFFD until it has them all. Special tokens are left
    /// out, but for the tags around reasoning, and a model without a tokenizer has no text.
    ///
    /// # Errors
    ///
    /// [`Error::Request`](crate::Error::Request) if the tokenizer cannot decode them.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String> {
        self.encoder.decode(tokens)
    }
}

impl<'e> Scheduler<'e> {
    fn new(engine: &'e Engine, tuning: Tuning) -> Self {
        Self {
            engine,
            decoding: Decoding::new(engine, tuning),
            scoring: Scoring::new(engine, tuning),
            gathered: Vec::new(),
            being_scored: BTreeMap::new(),
            last_options: None,
            tickets: 0,
        }
    }

    /// Submits a question. Its last event is [`Event::Answered`] or [`Event::Failed`].
    ///
    /// # Errors
    ///
    /// [`Error::Request`](crate::Error::Request) if the question cannot be put to the model, or as
    /// a whole call of [`Engine::generate`] fails. The other requests are not affected.
    pub fn generate(&mut self, question: &Request, generation: &Generation) -> Result<Ticket> {
        let options = self.options(generation)?;
        Ok(self.submit_job(Job::new(&options, question, 0)?))
    }

    /// Submits a request to be scored. Its one event is [`Event::Scored`] or [`Event::Failed`].
    ///
    /// # Errors
    ///
    /// [`Error::Request`](crate::Error::Request) if the request cannot be tokenized, or as a whole
    /// call of [`Engine::score_all`] fails. The other requests are not affected.
    pub fn score(&mut self, request: &Request, spec: &Spec) -> Result<Ticket> {
        let readout = match self.scoring.readout_for(spec) {
            Some(readout) => readout,
            None => Arc::new(self.engine.readout(spec)?),
        };
        let encoded = self.engine.encode_all(vec![Ok(request.clone())], spec)?.remove(0)?;
        Ok(self.submit_encoded(encoded, &readout))
    }

    /// Runs one pass for the answers under way and one for the requests to be scored, and returns
    /// what has happened. That may be nothing. On a GPU it queues those passes, and then waits for
    /// the ones that the last call queued.
    pub fn step(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        let (decoded, scored) = (self.decoding.start(), self.scoring.start());
        let ended = self.decoding.finish(decoded, &mut events);
        let ended = risk::gather(ended, &mut self.gathered, &mut self.decoding);
        for (finished, encoded) in risk::encode(ended, &mut self.decoding, &mut events) {
            self.scoring.push(finished.ticket, encoded, finished.readout());
            self.being_scored.insert(finished.ticket, finished);
        }
        for (ticket, result) in self.scoring.finish(scored, &mut || self.decoding.restart()) {
            match (self.being_scored.remove(&ticket), result) {
                (Some(finished), result) => finished.conclude(result, &mut events),
                (None, Ok(scores)) => events.push(Event::Scored { ticket, scores: scores.into() }),
                (None, Err(error)) => events.push(Event::Failed { ticket, error }),
            }
        }
        events
    }

    /// Drops a request and frees its memory, so that it has no further event. It returns `false`
    /// if the request had already ended.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        self.being_scored.remove(&ticket);
        let was_gathered = self.gathered.extract_if(.., |it| it.ticket == ticket).count() > 0;
        was_gathered || self.decoding.cancel(ticket) || self.scoring.cancel(ticket)
    }

    /// Whether a step would have nothing to do.
    pub fn is_idle(&self) -> bool {
        self.decoding.is_idle() && self.gathered.is_empty() && self.scoring.is_idle()
    }

    /// Checks the options, and loads the head.
    pub(super) fn options(&mut self, generation: &Generation) -> Result<Arc<Options<'e>>> {
        let options = match self.last_options.take().filter(|it| it.generation == *generation) {
            Some(options) => options,
            None => Arc::new(Options::new(self.engine, generation)?),
        };
        Ok(self.last_options.insert(options).clone())
    }

    /// Tokenizes the questions on all threads. Each comes with its sample's number.
    pub(super) fn submit_questions(
        &mut self,
        questions: &[(&Request, u64)],
        generation: &Generation,
    ) -> Result<Vec<Result<Ticket>>> {
        let options = self.options(generation)?;
        let jobs =
            questions.par_iter().map(|&(question, sample)| Job::new(&options, question, sample));
        let jobs: Vec<_> = jobs.collect();
        Ok(jobs.into_iter().map(|job| Ok(self.submit_job(job?))).collect())
    }

    pub(super) fn submit_job(&mut self, job: Job<'e>) -> Ticket {
        let ticket = self.next_ticket();
        self.decoding.push(ticket, job);
        ticket
    }

    pub(super) fn submit_encoded(
        &mut self,
        request: Encoded,
        readout: &Arc<Readout<'e>>,
    ) -> Ticket {
        let ticket = self.next_ticket();
        self.scoring.push(ticket, request, readout);
        ticket
    }

    /// Whether the next step's scoring pass would gain nothing by waiting for more requests.
    pub(super) fn has_full_batch(&self) -> bool {
        self.scoring.has_full_batch()
    }

    /// Makes the first scoring passes small, for someone who is waiting for the first result.
    #[cfg(feature = "cli")]
    pub(super) fn start_small(&mut self) {
        self.scoring.start_small();
    }

    fn next_ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }
}

impl fmt::Debug for Scheduler<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("engine", self.engine).finish_non_exhaustive()
    }
}
