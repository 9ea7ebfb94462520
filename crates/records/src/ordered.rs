//! Runs a job on three threads with bounded queues between them: one reads, the caller's works, and
//! one writes. Results are written in the input's order, whichever thread finishes them, and memory
//! does not grow with the input.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::{Result, anyhow};

use crate::input::{Entry, Input};

/// A group has at most this many lines.
pub const GROUP: usize = 1024;
const GROUP_BYTES: usize = 16 << 20;
/// A slow judge or fallback holds up the other lines only when it is eight groups behind.
const GROUP_QUEUES: Queues = Queues { reads: 16, places: 8 * GROUP };

/// These lengths bound how far one thread may run ahead of the next.
#[derive(Clone, Copy)]
pub struct Queues {
    /// This many reads may wait for the work.
    pub reads: usize,
    /// This many places may be taken but not yet written.
    pub places: usize,
}

/// Reads come through this queue from the reading thread.
/// An empty read means that the input has ended.
pub struct Reads<T>(Receiver<Result<Vec<T>>>);

impl<T> Reads<T> {
    /// Waits for the next read.
    pub fn wait(&self) -> Result<Vec<T>> {
        self.0.recv().unwrap_or(Ok(Vec::new()))
    }

    /// Takes the next read only if it has already arrived.
    pub fn arrived(&self) -> Option<Result<Vec<T>>> {
        self.0.try_recv().ok()
    }
}

/// A place reserves a result's turn in the output. If it is dropped unfilled, the output ends there.
pub struct Place<T = String>(SyncSender<T>);

impl<T> Place<T> {
    /// Hands the result to the writer, and breaks if the output has ended.
    pub fn fill(self, result: T) -> ControlFlow<()> {
        self.0.send(result).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }
}

/// Hands out the places of the output in their order.
pub struct Places<T = String>(SyncSender<Receiver<T>>);

impl<T> Places<T> {
    /// Takes the place after all earlier ones. It waits while the writer is too far behind.
    pub fn take(&self) -> Result<Place<T>> {
        let (place, result) = mpsc::sync_channel(1);
        self.0.send(result).map_err(|_| output_failed())?;
        Ok(Place(place))
    }
}

fn output_failed() -> anyhow::Error {
    anyhow!("the output has failed")
}

/// Calls `read` on one thread until it fails or gives nothing, `work` on this thread, and `write`
/// on a third. It returns when `write` has had the result of every place that `work` took.
///
/// `work` must take all the reads, unless it fails.
pub fn run<R: Send + 'static, W: Send>(
    queues: Queues,
    mut read: impl FnMut() -> Result<Vec<R>> + Send + 'static,
    work: impl FnOnce(Reads<R>, Places<W>) -> Result<()>,
    write: &mut (dyn FnMut(W) -> Result<()> + Send),
) -> Result<()> {
    let (sender, reads) = mpsc::sync_channel(queues.reads);
    let sender = Arc::new(sender);
    let alarm = Arc::downgrade(&sender);
    // This is no scoped thread, because a run that has failed must not wait for a pipe to close.
    let reader = thread::spawn(move || {
        loop {
            let items = read();
            let is_last = !items.as_ref().is_ok_and(|items| !items.is_empty());
            if sender.send(items).is_err() || is_last {
                break;
            }
        }
    });
    let (places, results) = mpsc::sync_channel::<Receiver<W>>(queues.places);
    let (worked, written) = thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let written = results.into_iter().map_while(|it| it.recv().ok()).try_for_each(write);
            // The work may be waiting on an idle pipe. If it is busy, its next place stops it.
            if let Some(alarm) = alarm.upgrade() {
                let _ = alarm.try_send(Err(output_failed()));
            }
            written
        });
        (work(Reads(reads), Places(places)), writer.join())
    });
    // The writer's error comes first, since it is what stopped the work if both have one.
    written.unwrap_or_else(|panic| resume_unwind(panic)).and(worked)?;
    reader.join().unwrap_or_else(|panic| resume_unwind(panic));
    Ok(())
}

/// [Runs](run) a job that turns entries into lines. `start` gets `first` and then the entries of
/// `input`, up to `most` at a time: full groups from a file, and from a pipe what has arrived.
pub fn run_in_groups(
    first: Option<Entry>,
    mut input: Input,
    most: usize,
    start: &mut dyn FnMut(Vec<Entry>, &Places) -> Result<()>,
    write: &mut (dyn FnMut(String) -> Result<()> + Send),
) -> Result<()> {
    let waits = input.is_regular_file();
    let work = |reads, places| {
        let mut groups = Groups { reads, waits, waiting: first.into_iter().collect(), end: None };
        while let Some(group) = groups.next(most)? {
            start(group, &places)?;
        }
        Ok(())
    };
    run(GROUP_QUEUES, move || input.next_entries(), work, write)
}

struct Groups {
    reads: Reads<Entry>,
    /// Waiting for a full group makes a file's batches the same in every run.
    waits: bool,
    waiting: VecDeque<Entry>,
    /// Once the input has ended, this says whether it ended well.
    end: Option<Result<()>>,
}

impl Groups {
    fn next(&mut self, most: usize) -> Result<Option<Vec<Entry>>> {
        let mut bytes = 0;
        while self.end.is_none() && self.waiting.len() < most && bytes < GROUP_BYTES {
            let read = if self.waits || self.waiting.is_empty() {
                self.reads.wait()
            } else {
                let Some(read) = self.reads.arrived() else { break };
                read
            };
            match read {
                Ok(entries) if !entries.is_empty() => {
                    bytes += entries.iter().map(|entry| entry.bytes).sum::<usize>();
                    self.waiting.extend(entries);
                }
                end => self.end = Some(end.map(drop)),
            }
        }
        match self.waiting.len().min(most) {
            0 => self.end.take().transpose().map(|_| None),
            count => Ok(Some(self.waiting.drain(..count).collect())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUES: Queues = Queues { reads: 1, places: 3 };

    #[test]
    fn results_are_written_in_the_order_of_their_places() {
        let (mut batches, mut written) = (vec![vec![4, 5], vec![1, 2, 3]], Vec::new());
        let backwards = |reads: Reads<i32>, places: Places<i32>| loop {
            let numbers = reads.wait()?;
            if numbers.is_empty() {
                return Ok(());
            }
            let taken = numbers.iter().map(|_| places.take()).collect::<Result<Vec<_>>>()?;
            for (place, number) in taken.into_iter().zip(numbers).rev() {
                assert!(place.fill(number).is_continue());
            }
        };
        let read = move || Ok(batches.pop().unwrap_or_default());
        let mut write = |number| {
            written.push(number);
            Ok(())
        };
        run(QUEUES, read, backwards, &mut write).unwrap();
        assert_eq!(written, [1, 2, 3, 4, 5]);
    }

    #[test]
    fn failed_write_ends_a_run_whose_input_is_idle() {
        let (_open, pipe) = mpsc::channel::<Vec<i32>>();
        let work = |reads: Reads<i32>, places: Places<i32>| {
            let _ = places.take()?.fill(1);
            reads.wait().map(drop)
        };
        let read = move || Ok(pipe.recv().unwrap_or_default());
        let ended = run(QUEUES, read, work, &mut |_| Err(anyhow!("the disk is full")));
        assert_eq!(ended.unwrap_err().to_string(), "the disk is full");
    }
}
