//! Three threads with short queues between them: one reads and tokenizes, one drives the device,
//! one writes. Memory does not grow with the input.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};

use super::{Outcome, Scorer};
use crate::cli::input::{Entry, Input};
use crate::engine::Engine;
use crate::error::Error;
use crate::scores::Scores;
use crate::sequence::Encoded;
use crate::spec::Spec;

/// Groups of requests that may wait between two threads.
const QUEUE: usize = 4;
/// Of records that wait for their scores. Keys that are only copied never fill a batch.
const WAITING_BYTES: usize = 64 << 20;

/// The requests of one read, or why there are no more.
type Group = Result<Vec<(Entry, Result<Encoded, Error>)>>;

/// Where requests come from.
pub(crate) trait Source: Send + 'static {
    /// Whether the rest of it comes even while results are held back.
    fn is_independent(&self) -> bool;

    /// At least one entry, unless the source has ended.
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

/// Scores all of `input`, and gives `write` the results in order as they become ready.
pub(crate) fn run(
    scorer: &Scorer,
    input: impl Source,
    mut write: impl FnMut(&[Outcome]) -> Result<()> + Send,
) -> Result<()> {
    // Waiting for a full batch makes a file's batches, and so a GPU's bytes, the same in every run.
    let waits_for_batch = input.is_independent();
    let (sender, groups) = mpsc::sync_channel(QUEUE);
    let sender = Arc::new(sender);
    let alarm = Arc::downgrade(&sender);
    let reader = spawn_reader(scorer.clone(), input, sender);
    let (results, to_write) = mpsc::sync_channel::<Vec<Outcome>>(QUEUE);
    let (scored, written) = thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let written = to_write.into_iter().try_for_each(|ready| write(&ready));
            // The scoring may be waiting on an idle pipe. If it is busy, its next result stops it.
            if let (Err(_), Some(alarm)) = (&written, alarm.upgrade()) {
                let _ = alarm.try_send(Err(anyhow!("the output has failed")));
            }
            written
        });
        let waiting = Waiting { entries: VecDeque::new(), bytes: 0, results };
        (score(&scorer.engine, &scorer.spec, &groups, waits_for_batch, waiting), writer.join())
    });
    // First the writer's error, which is what stops the scoring if both have one.
    written.unwrap_or_else(|panic| resume_unwind(panic)).and(scored)?;
    reader.join().unwrap_or_else(|panic| resume_unwind(panic));
    Ok(())
}

/// Not a scoped thread: a run that has failed must not wait for a pipe to close.
fn spawn_reader(
    scorer: Scorer,
    mut input: impl Source,
    groups: Arc<SyncSender<Group>>,
) -> JoinHandle<()> {
    thread::spawn(move || {
        loop {
            let group: Group = input.next_entries().and_then(|entries| scorer.encode(entries));
            let is_last = !group.as_ref().is_ok_and(|group| !group.is_empty());
            if groups.send(group).is_err() || is_last {
                break;
            }
        }
    })
}

fn score(
    engine: &Engine,
    spec: &Spec,
    groups: &Receiver<Group>,
    waits_for_batch: bool,
    mut waiting: Waiting,
) -> Result<()> {
    let mut stream = engine.stream(spec)?.eager();
    loop {
        let arrived = groups.try_recv().ok();
        if arrived.is_none() && !waits_for_batch {
            waiting.deliver(stream.flush())?;
        }
        let group = match arrived.or_else(|| groups.recv().ok()) {
            Some(Ok(group)) => group,
            end => {
                waiting.deliver(stream.flush())?;
                return end.transpose().map(drop);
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

/// The entries whose requests are in the engine.
struct Waiting {
    entries: VecDeque<Entry>,
    bytes: usize,
    results: SyncSender<Vec<Outcome>>,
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
            self.results.send(outcomes)?;
        }
        status
    }
}
