//! The records of a file or a pipe, read as they arrive.

mod entry;
mod format;
mod source;
mod split;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::mem;
use std::path::Path;

use anyhow::{Context, Result, bail};
use same_file::Handle;

pub use self::entry::Entry;
pub(crate) use self::entry::{RECORD_BYTES, unreadable};
use self::format::Bytes;
pub use self::format::decoded;
pub(crate) use self::source::{Origin, Source};
use crate::Usage;
use crate::mapping::Mapping;

enum Stage {
    /// Not even the format is known yet.
    Unread(Bytes),
    Reading(Box<dyn Source>),
    /// The source stays, because entries may still wait for it to [finish](Source::finish) them.
    Ended(Box<dyn Source>),
    /// The format could not be read.
    Refused,
}

/// An input is a file or a pipe of records: JSON Lines, one JSON array, CSV, TSV or Parquet.
pub struct Input {
    origin: Origin,
    /// Only a regular file has an identity.
    identity: Option<Handle>,
    stage: Stage,
    /// These entries have arrived. They are mapped when they are taken.
    ready: VecDeque<Entry>,
    count: usize,
    /// It ends after so many records.
    most: usize,
    /// The mapping needs these keys, and no record has had them so far.
    unseen: Vec<String>,
    first_keys: Vec<String>,
    has_summed_up: bool,
}

impl Input {
    /// Opens a file that has the keys which gramlens reads. `-` is standard input, and so is no
    /// path, unless that is a terminal.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        Self::open_mapped(path, Mapping::default(), |_| {})
    }

    /// Opens a user's file, whose keys need `mapping`. `tell` gets remarks about what was read.
    pub fn open_mapped(path: Option<&Path>, mapping: Mapping, tell: fn(&str)) -> Result<Self> {
        if path.is_none() && io::stdin().is_terminal() {
            bail!(Usage(
                "no input: name a file of requests, pipe them in, or type them after -".into()
            ));
        }
        let path = path.filter(|path| *path != Path::new("-"));
        let mut input = Self::unread(path, mapping.clone(), tell)?;
        if input.is_regular_file() {
            // A file of the wrong kind is refused before a model is downloaded for it.
            input.wait()?;
            if path.is_some() && !input.unseen.is_empty() {
                Self::unread(path, mapping, |_| {})?.find_needed_keys()?;
            }
        }
        Ok(input)
    }

    fn unread(path: Option<&Path>, mapping: Mapping, tell: fn(&str)) -> Result<Self> {
        let name = path.map_or("the input".into(), |path| path.display().to_string());
        if path.is_some_and(Path::is_dir) {
            bail!("{name} is a directory: name a file of requests");
        }
        let file = path.map(File::open).transpose();
        let file = file.with_context(|| format!("cannot read {name}"))?;
        let handle = match &file {
            Some(file) => file.try_clone().and_then(Handle::from_file),
            None => Handle::stdin(),
        };
        let is_file = |handle: &Handle| handle.as_file().metadata().is_ok_and(|it| it.is_file());
        let identity = handle.ok().filter(is_file);
        Ok(Self {
            stage: Stage::Unread(Bytes { file, is_regular: identity.is_some() }),
            identity,
            ready: VecDeque::new(),
            count: 0,
            most: usize::MAX,
            unseen: mapping.needed(),
            first_keys: Vec::new(),
            has_summed_up: false,
            origin: Origin { name, mapping, tell },
        })
    }

    /// Reads on until every key that the mapping needs has occurred. JSON has no header that would
    /// say so, and a key such as a label may first come late.
    fn find_needed_keys(mut self) -> Result<()> {
        while !self.unseen.is_empty() && matches!(self.stage, Stage::Unread(_) | Stage::Reading(_))
        {
            self.ready.clear();
            self.wait()?;
        }
        self.lack().map_or(Ok(()), |lack| bail!(Usage(lack)))
    }

    fn lack(&self) -> Option<String> {
        let name = self.unseen.first().filter(|_| self.count > 0)?;
        Some(self.origin.mapping.lacks(&self.origin.name, name, &self.first_keys))
    }

    /// Ends the input after `most` records. None may have been taken yet.
    pub fn first(mut self, most: usize) -> Self {
        self.ready.truncate(most);
        Self { most, ..self }
    }

    pub(crate) fn mapping(&self) -> &Mapping {
        &self.origin.mapping
    }

    /// Says whether all of it is there already, so that reading never waits on another program.
    pub fn is_regular_file(&self) -> bool {
        self.identity.is_some()
    }

    /// Says whether `other` is this very file, under whichever name.
    pub(crate) fn is(&self, other: &Handle) -> bool {
        self.identity.as_ref() == Some(other)
    }

    /// Waits for the next entry, and gives `None` at the end.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.wait_or_sum_up()?;
        Ok(self.ready.pop_front().map(|entry| self.mapped(entry)))
    }

    /// Gives the entries that have arrived: at least one, unless the input has ended.
    pub fn next_entries(&mut self) -> Result<Vec<Entry>> {
        self.wait_or_sum_up()?;
        Ok(mem::take(&mut self.ready).into_iter().map(|entry| self.mapped(entry)).collect())
    }

    fn mapped(&mut self, mut entry: Entry) -> Entry {
        let record = &mut entry.record;
        self.origin.mapping.apply(record);
        if let Stage::Reading(source) | Stage::Ended(source) = &self.stage {
            source.finish(record);
        }
        entry
    }

    /// Waits for an entry. If none will come, it tells once what the mapping could not do.
    fn wait_or_sum_up(&mut self) -> Result<()> {
        self.wait()?;
        if self.ready.is_empty() && !mem::replace(&mut self.has_summed_up, true) {
            let lack = self.lack().filter(|_| matches!(self.stage, Stage::Ended(_)));
            for remark in lack.into_iter().chain(self.origin.mapping.remark()) {
                (self.origin.tell)(&format!("warning: {remark}"));
            }
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        while self.ready.is_empty() && self.count < self.most {
            self.stage = match mem::replace(&mut self.stage, Stage::Refused) {
                Stage::Unread(bytes) => Stage::Reading(format::open(bytes, &self.origin)?),
                Stage::Reading(mut source) => {
                    let mut entries = Vec::new();
                    let goes_on = source.read(&self.origin, &mut entries)?;
                    self.add(entries);
                    if goes_on { Stage::Reading(source) } else { Stage::Ended(source) }
                }
                over => {
                    self.stage = over;
                    break;
                }
            };
        }
        Ok(())
    }

    fn add(&mut self, entries: Vec<Entry>) {
        for entry in entries.into_iter().take(self.most - self.count) {
            if self.first_keys.is_empty() {
                self.first_keys = entry.record.all_entries().map(|(key, _)| key.into()).collect();
            }
            self.unseen.retain(|name| entry.record.position(name).is_none());
            self.count += 1;
            self.ready.push_back(Entry { number: self.count, ..entry });
        }
    }
}
