//! Drives the device, while one thread reads and tokenizes ahead of it and another writes behind it.

use std::collections::VecDeque;

use anyhow::Result;
use gramlens_judge::ChatModel;
use gramlens_records::input::{Entry, Input};
use gramlens_records::ordered::{self, Places, Queues, Reads};

use super::{Outcome, Scorer};
use crate::engine::Stream;
use crate::error::Error;
use crate::scores::Scores;
use crate::sequence::Encoded;

const QUEUES: Queues = Queues { reads: 4, places: 4 };
/// Records that wait for their scores take at most about this many bytes. Without the limit, large
/// keys that are only copied could fill memory before they fill a batch.
const WAITING_BYTES: usize = 64 << 20;

/// A source gives the entries to score.
pub(crate) trait Source: Send + 'static {
    /// Says whether the rest of it comes even while results are held back.
    fn is_independent(&self) -> bool;

    /// Gives at least one entry, unless the source has ended.
    fn next_entries(&mut self) -> Result<Vec<Entry>>;
}

impl Source for Input {
    fn is_independent(&self) -> bool {
        self.is_regular_file()
    }

    fn next_entries(&mut self) -> Result<Vec<Entry>> {
        Input::next_entries(self)
    }
}

impl Scorer {
    /// Refuses a spec or a probe that does not fit the model.
    pub fn check(&self) -> Result<(), Error> {
        self.stream().map(drop)
    }

    fn stream(&self) -> Result<Stream<'_>, Error> {
        self.engine.stream(&self.spec)
    }

    /// Scores all of `source`, and gives `write` the results in order as they become ready.
    pub fn run(
        &self,
        mut source: Box<dyn Source>,
        write: &mut (dyn FnMut(&[Outcome]) -> Result<()> + Send),
    ) -> Result<()> {
        // Waiting for a full batch makes a file's batches, and so a GPU's bytes, the same in every run.
        let waits_for_batch = source.is_independent();
        let scorer = self.clone();
        let check_locator = |scorer: &Self| scorer.locator.iter().try_for_each(|it| it.check());
        let read = move || {
            check_locator(&scorer)?;
            scorer.encode(source.next_entries()?)
        };
        ordered::run(
            QUEUES,
            read,
            |reads, places| score(self.stream()?.eager(), &reads, waits_for_batch, places),
            &mut |outcomes: Vec<Outcome>| write(&outcomes),
        )?;
        Ok(check_locator(self)?)
    }
}

fn score(
    mut stream: Stream<'_>,
    reads: &Reads<(Entry, Result<Encoded, Error>)>,
    waits_for_batch: bool,
    places: Places<Vec<Outcome>>,
) -> Result<()> {
    let mut waiting = Waiting { entries: VecDeque::new(), bytes: 0, places };
    loop {
        let arrived = reads.arrived();
        if arrived.is_none() && !waits_for_batch {
            waiting.deliver(stream.flush())?;
        }
        let group = match arrived.unwrap_or_else(|| reads.wait()) {
            Ok(group) if !group.is_empty() => group,
            end => {
                waiting.deliver(stream.flush())?;
                return end.map(drop);
            }
        };
        for (entry, encoded) in group {
            waiting.bytes += entry.bytes;
            waiting.entries.push_back(entry);
            waiting.deliver(stream.push(encoded))?;
            if waiting.bytes > WAITING_BYTES {
                waiting.deliver(stream.flush())?;
            }
        }
    }
}

/// Holds the entries whose requests are in the engine.
struct Waiting {
    entries: VecDeque<Entry>,
    bytes: usize,
    places: Places<Vec<Outcome>>,
}

impl Waiting {
    /// Passes results on to the writer, up to an error that concerns more than its request.
    fn deliver(&mut self, results: Vec<Result<Scores, Error>>) -> Result<()> {
        let (mut outcomes, mut status) = (Vec::new(), Ok(()));
        for (entry, scores) in self.entries.drain(..results.len()).zip(results) {
            self.bytes -= entry.bytes;
            match scores {
                Ok(_) | Err(Error::Request(_) | Error::OutOfMemory(_)) => {
                    outcomes.push(Outcome { entry, scores });
                }
                Err(error) => {
                    status = Err(error.into());
                    break;
                }
            }
        }
        if !outcomes.is_empty() {
            // If the output has ended, the next place or the next read says so.
            let _ = self.places.take()?.fill(outcomes);
        }
        status
    }
}
