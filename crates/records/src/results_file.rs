//! A file of JSON Lines that one run writes, and a later one can continue.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::settings::{Settings, settings_path};

/// A results file stays locked against other runs while it is open.
pub struct ResultsFile {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    pub(crate) settings: Settings,
    warn: fn(&str),
    /// A regular file is cut to this length. That waits for the first write, so a run that fails
    /// sooner leaves an earlier run's results as they are.
    pub(crate) cut: Option<u64>,
}

impl ResultsFile {
    pub(crate) fn open(
        path: &Path,
        read: bool,
        settings: Settings,
        warn: fn(&str),
    ) -> Result<Self> {
        let complaint = || format!("cannot write {}", path.display());
        let file =
            OpenOptions::new().read(read).write(true).create(true).truncate(false).open(path);
        let file = file.with_context(complaint)?;
        let is_regular = file.metadata().with_context(complaint)?.is_file();
        // A file system without locks is no reason to stop.
        if is_regular && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            bail!(
                "{}: another run is writing it: wait for that one, or choose another file",
                complaint()
            );
        }
        Ok(Self { path: path.into(), file, settings, warn, cut: is_regular.then_some(0) })
    }

    pub(crate) fn write(&mut self, text: &str) -> Result<()> {
        self.cut_and_write(text).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn cut_and_write(&mut self, text: &str) -> io::Result<()> {
        if let Some(length) = self.cut.take() {
            self.file.set_len(length)?;
            self.file.seek(SeekFrom::Start(length))?;
            // After the cut, so that no kill leaves old results with new settings.
            if length == 0 || !settings_path(&self.path).exists() {
                self.settings.save_beside(&self.path).unwrap_or_else(|it| (self.warn)(&it));
            }
        }
        self.file.write_all(text.as_bytes())
    }
}
