//! Records in, in groups; lines out, in order, from whichever thread finishes them.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::{Result, anyhow};

use super::input::{Entry, Input};

/// Lines that are promised but not written. A slow judge or fallback holds up the rest only here.
const WINDOW: usize = 8 * GROUP;
/// The most lines of a group.
pub(crate) const GROUP: usize = 1024;
const GROUP_BYTES: usize = 16 << 20;
/// Reads of the input that may wait for their group.
const QUEUE: usize = 16;

/// A line's place in the output. If it is dropped unfilled, the output ends before it.
pub(super) struct Place(SyncSender<String>);

impl Place {
    /// Breaks if the output has ended.
    pub fn fill(self, line: String) -> ControlFlow<()> {
        self.0.send(line).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }
}

pub(super) struct Places(SyncSender<Receiver<String>>);

impl Places {
    /// The place after all earlier ones.
    pub fn next(&self) -> Result<Place> {
        let (place, line) = mpsc::sync_channel(1);
        self.0.send(line).map_err(|_| anyhow!("the output has failed"))?;
        Ok(Place(place))
    }
}

/// Gives `start` the entries from `first` on, up to `most` at a time: full groups from a file, and
/// from a pipe what has arrived. Ends when `write` has had the line of every place that was taken.
pub(super) fn run(
    first: Option<Entry>,
    mut input: Input,
    most: usize,
    mut start: impl FnMut(Vec<Entry>, &Places) -> Result<()>,
    mut write: impl FnMut(String) -> Result<()> + Send,
) -> Result<()> {
    let (sender, reads) = mpsc::sync_channel(QUEUE);
    let mut groups = Groups {
        reads,
        waits: input.is_regular_file(),
        waiting: first.into_iter().collect(),
        end: None,
    };
    let sender = Arc::new(sender);
    let alarm = Arc::downgrade(&sender);
    // Not a scoped thread: a run that has failed must not wait for a pipe to close.
    let reader = thread::spawn(move || {
        loop {
            let entries = input.next_entries();
            let is_last = !entries.as_ref().is_ok_and(|entries| !entries.is_empty());
            if sender.send(entries).is_err() || is_last {
                break;
            }
        }
    });
    let (places, lines) = mpsc::sync_channel::<Receiver<String>>(WINDOW);
    let (started, written) = thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let written = lines.into_iter().map_while(|it| it.recv().ok()).try_for_each(&mut write);
            // The work may be waiting on an idle pipe. If it is busy, its next line stops it.
            if let Some(alarm) = alarm.upgrade() {
                let _ = alarm.try_send(Err(anyhow!("the output has failed")));
            }
            written
        });
        let mut start_all = |places: Places| {
            while let Some(group) = groups.next(most)? {
                start(group, &places)?;
            }
            anyhow::Ok(())
        };
        (start_all(Places(places)), writer.join())
    });
    // First the writer's error, which is what stops the work if both have one.
    written.unwrap_or_else(|panic| resume_unwind(panic)).and(started)?;
    reader.join().unwrap_or_else(|panic| resume_unwind(panic));
    Ok(())
}

struct Groups {
    reads: Receiver<Result<Vec<Entry>>>,
    /// Waiting for a full group makes a file's batches the same in every run.
    waits: bool,
    waiting: VecDeque<Entry>,
    /// How the input has ended.
    end: Option<Result<()>>,
}

impl Groups {
    fn next(&mut self, most: usize) -> Result<Option<Vec<Entry>>> {
        let mut bytes = 0;
        while self.end.is_none() && self.waiting.len() < most && bytes < GROUP_BYTES {
            let read = if self.waits || self.waiting.is_empty() {
                self.reads.recv().unwrap_or(Ok(Vec::new()))
            } else {
                let Ok(read) = self.reads.try_recv() else { break };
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
