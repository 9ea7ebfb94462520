//! Continuing a results file.
//!
//! Results repeat their records' keys, so the file itself says which input it came from. What it
//! cannot say, the model and the options, is in a small file beside it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::Results;
use crate::cli::terminal;

/// All that shapes a result besides its record.
pub(crate) struct Settings {
    /// What the command does to a record, as in "it was scored".
    pub done: &'static str,
    /// How to run the command so that it keeps no earlier result.
    pub afresh: &'static str,
    /// An object. Each key but `version` and `command` is named for its option. Raise `version`
    /// when a key changes its meaning, and go on reading the old ones.
    pub options: Value,
}

/// Beside the file itself, by whichever link it is reached.
pub(crate) fn settings_path(results: &Path) -> PathBuf {
    let mut path = fs::canonicalize(results).unwrap_or_else(|_| results.into()).into_os_string();
    path.push(".resume");
    path.into()
}

impl Settings {
    /// Of a command that has `--resume`.
    pub fn new(done: &'static str, options: Value) -> Self {
        Self { done, afresh: "without --resume", options }
    }

    /// A failure here costs the run only its means to resume.
    pub(super) fn save_beside(&self, results: &Path) {
        let path = settings_path(results);
        // Removed first, so that an earlier run's settings do not outlive a failed write.
        let _ = fs::remove_file(&path);
        if let Err(error) = fs::write(&path, format!("{}\n", self.options)) {
            let path = path.display();
            terminal::say(format_args!("cannot write {path}, which --resume needs: {error}"));
        }
    }

    fn check_against(&self, earlier: &Value) -> Result<()> {
        // An option that is not set may have no key, so both sets of keys count.
        let both = [&self.options, earlier].into_iter().filter_map(Value::as_object).flatten();
        let Some(key) = both.map(|(key, _)| key).find(|key| earlier[key] != self.options[key])
        else {
            return Ok(());
        };
        let (done, value) = (self.done, &self.options[key]);
        match key.as_str() {
            "version" => bail!("a later version of gramlens wrote it"),
            "command" => bail!("another command wrote it"),
            "model" => bail!("it was {done} with another model, tokenizer or template"),
            "probe" if earlier[key].is_null() => bail!("it was {done} without --probe"),
            "probe" if value.is_null() => bail!("it was {done} with --probe"),
            "probe" => bail!("it was {done} with another probe"),
            _ => bail!("it was {done} with --{key} {}, not {}", shown(&earlier[key]), shown(value)),
        }
    }
}

fn shown(setting: &Value) -> String {
    match setting {
        Value::Null => "unset".into(),
        _ => setting.to_string().replace(['"', '[', ']'], ""),
    }
}

/// The whole lines of a results file.
pub(crate) struct Earlier<'a> {
    reader: BufReader<&'a File>,
    /// Of the lines that were read.
    length: u64,
    /// The settings file, if it is lost: then nothing has checked the model and the options.
    pub missing: Option<PathBuf>,
}

impl Earlier<'_> {
    /// With its end. A line without one was being written when the run was killed.
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        self.reader.read_until(b'\n', &mut line)?;
        let line = Some(line).filter(|line| line.ends_with(b"\n"));
        self.length += line.as_ref().map_or(0, |line| line.len() as u64);
        Ok(line)
    }
}

impl Results {
    /// Checks the earlier settings, and marks the lines that `verify` reads to be kept. The file is
    /// left as it is. An empty one gives the default.
    pub fn resume<T: Default>(
        &mut self,
        verify: impl FnOnce(&mut Earlier<'_>) -> Result<T>,
    ) -> Result<T> {
        let Self::File(results) = self else { return Ok(T::default()) };
        let verified = || {
            if results.file.metadata()?.len() == 0 {
                return Ok((T::default(), 0));
            }
            let path = settings_path(&results.path);
            let settings = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
            if let Some(settings) = &settings {
                results.settings.check_against(settings)?;
            }
            let missing = settings.is_none().then_some(path);
            let mut earlier = Earlier { reader: BufReader::new(&results.file), length: 0, missing };
            anyhow::Ok((verify(&mut earlier)?, earlier.length))
        };
        let (kept, length) = verified().map_err(|cause| {
            let (path, afresh) = (results.path.display(), results.settings.afresh);
            anyhow!("cannot resume {path}: {cause:#}. Run as before, or {afresh} to start again")
        })?;
        results.cut = Some(length);
        Ok(kept)
    }
}
