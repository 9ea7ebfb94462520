//! Continues a results file, by walking it and the input side by side.
//!
//! Results repeat their records' keys, so the file itself says which input it came from. What it
//! cannot say, the model and the options, is in the [`Settings`](crate::results::Settings) beside it.

use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::value::RawValue;

use crate::input::{Entry, Input};
use crate::results::Results;
use crate::results_file::ResultsFile;
use crate::settings::settings_path;

/// An earlier run wrote this line. It is whole, and valid JSON.
pub struct EarlierLine<'a> {
    pub text: &'a str,
    /// This is its `error`, if it has one that is a string.
    pub error: Option<String>,
}

impl<'a> EarlierLine<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        #[derive(serde::Deserialize)]
        struct Keys<'a> {
            #[serde(borrow)]
            error: Option<&'a RawValue>,
        }

        let text = str::from_utf8(bytes).ok()?;
        let Keys { error } = serde_json::from_str(text).ok()?;
        Some(Self { text, error: error.and_then(|json| serde_json::from_str(json.get()).ok()) })
    }
}

/// The file has only the first lines of this entry.
pub struct Begun {
    pub entry: Entry,
    /// The file has this many of its lines.
    pub done: u64,
}

/// Tells the walk how a job's lines relate to its input.
pub struct Walk<'a> {
    pub lines_per_entry: u64,
    /// This is the complaint about a file that goes on after the input has ended.
    pub too_long: &'static str,
    /// Says whether a line is the one with this number, from 0, among the entry's. If so, the line
    /// is kept, and the job may count it.
    pub keep: &'a mut dyn FnMut(&mut Entry, u64, &EarlierLine<'_>) -> bool,
    /// Computes an entry's line again. If the settings are lost, a line that comes out the same
    /// proves them. A job that leaves this out cannot be resumed without its settings.
    pub redo: Option<&'a dyn Fn(Entry) -> String>,
}

impl Walk<'_> {
    /// Gives the entry that is half done, and the length of the whole lines.
    fn along(
        self,
        mut file: impl BufRead,
        input: &mut Input,
        lost_settings: Option<&Path>,
    ) -> Result<(Option<Begun>, u64)> {
        if let (Some(path), None) = (lost_settings, self.redo) {
            bail!("{} is missing, so its options are unknown", path.display());
        }
        let (mut begun, mut last_success, mut length) = (None, None, 0);
        for number in 1_u64.. {
            let mut bytes = Vec::new();
            file.read_until(b'\n', &mut bytes)?;
            // A line without its end was being written when the run was killed.
            if !bytes.ends_with(b"\n") {
                break;
            }
            length += bytes.len() as u64;
            let line = EarlierLine::read(&bytes)
                .with_context(|| format!("its line {number} is damaged"))?;
            let Begun { mut entry, done } = match begun.take() {
                Some(begun) => begun,
                None => Begun { entry: input.next_entry()?.context(self.too_long)?, done: 0 },
            };
            ensure!(
                (self.keep)(&mut entry, done, &line),
                "its line {number} is not the result for line {} of this input",
                entry.line
            );
            if done + 1 < self.lines_per_entry {
                begun = Some(Begun { entry, done: done + 1 });
            } else if line.error.is_none() {
                last_success = Some((entry, bytes));
            }
        }
        if let (Some(path), Some(redo)) = (lost_settings, self.redo) {
            ensure!(
                last_success.is_some_and(|(entry, line)| redo(entry).as_bytes() == line),
                "{} is missing, and this model with these options does not repeat its last scores",
                path.display()
            );
        }
        Ok((begun, length))
    }
}

impl ResultsFile {
    fn resume(&mut self, input: &mut Input, walk: Walk<'_>) -> Result<Option<Begun>> {
        if self.file.metadata()?.len() == 0 {
            return Ok(None);
        }
        let path = settings_path(&self.path);
        let lost = (!self.settings.check_against(&path)?).then_some(&*path);
        let (begun, length) = walk.along(BufReader::new(&self.file), input, lost)?;
        self.cut = Some(length);
        Ok(begun)
    }
}

impl Results {
    /// Checks the earlier settings, reads `input` past the entries that the file has lines for, and
    /// marks those lines to be kept. The file itself changes only at the next write.
    pub fn resume(&mut self, input: &mut Input, walk: Walk<'_>) -> Result<Option<Begun>> {
        let Self::File(file) = self else { return Ok(None) };
        file.resume(input, walk).map_err(|cause| {
            let (path, afresh) = (file.path.display(), file.settings.afresh);
            anyhow!("cannot resume {path}: {cause:#}. Run as before, or {afresh} to start again")
        })
    }
}
