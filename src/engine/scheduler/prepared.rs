//! Requests that were checked and tokenized on another thread, so that no step waits for that.

use std::sync::Arc;

use super::{Job, Options, Scheduler, Ticket};
use crate::engine::Engine;
use crate::error::Result;
use crate::generation::Generation;
use crate::readout::Readout;
use crate::request::Request;
use crate::sequence::Encoded;
use crate::spec::Spec;

pub(crate) struct Prepared<'e>(Work<'e>);

enum Work<'e> {
    Question(Box<Job<'e>>),
    Scoring(Box<Encoded>, Arc<Readout<'e>>),
}

/// What a reader of a question's events must know of its prompt.
#[derive(Clone, Copy)]
pub(crate) struct Prompt {
    pub tokens: usize,
    /// It ends with this opening tag of reasoning, or else this is empty.
    pub opened: &'static str,
}

impl Engine {
    /// Does the first half of [`Scheduler::generate`], for the samples with these numbers.
    pub(crate) fn prepare_question(
        &self,
        question: &Request,
        generation: &Generation,
        samples: impl Iterator<Item = u64>,
    ) -> Result<Vec<(Prepared<'_>, Prompt)>> {
        let options = Arc::new(Options::new(self, generation)?);
        let prepare = |sample| {
            let job = Job::new(&options, question, sample)?;
            let prompt = Prompt { tokens: job.tokens.len(), opened: job.reply.opened };
            Ok((Prepared(Work::Question(job.into())), prompt))
        };
        samples.map(prepare).collect()
    }

    /// Does the first half of [`Scheduler::score`].
    pub(crate) fn prepare_scoring(&self, request: Request, spec: &Spec) -> Result<Prepared<'_>> {
        let readout = self.readout(spec)?;
        let encoded = self.encode_all(vec![Ok(request)], spec)?.remove(0)?;
        Ok(Prepared(Work::Scoring(encoded.into(), readout.into())))
    }
}

impl<'e> Scheduler<'e> {
    pub(crate) fn submit(&mut self, prepared: Prepared<'e>) -> Ticket {
        match prepared.0 {
            Work::Question(job) => self.submit_job(*job),
            Work::Scoring(encoded, own) => {
                let readout = self.scoring.readout_for(own.asked_spec()).unwrap_or(own);
                self.submit_encoded(*encoded, &readout)
            }
        }
    }
}
