//! An output that appears whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use same_file::Handle;

use crate::input::Input;
use crate::{Usage, results};

/// The file is written under a temporary name and then renamed.
pub struct WholeFile {
    /// Its links are followed, so that a link is written through and not replaced.
    path: PathBuf,
    complaint: String,
}

/// Gives the canonical name of a file, which need not exist yet.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|error| match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => Ok(fs::canonicalize(Path::new(".").join(folder))?.join(name)),
        _ => Err(error),
    })
}

impl WholeFile {
    /// Refuses a path that cannot be written, or that is `input` or another file that is `read`.
    pub fn check(path: &Path, input: &Input, read: &[PathBuf]) -> Result<Self> {
        results::check(Some(path), false, input, read)?;
        let complaint = format!("cannot write {}", path.display());
        let is_stdout = || Handle::from_path(path).ok() == Handle::stdout().ok();
        ensure!(
            path != Path::new("-") && (!path.exists() || path.is_file() && !is_stdout()),
            Usage(format!("{complaint}: it needs a regular file of its own, so name one"))
        );
        Self::new(path)
    }

    /// Takes a path that the command has chosen itself, and refuses it if it cannot be written.
    pub fn new(path: &Path) -> Result<Self> {
        let complaint = format!("cannot write {}", path.display());
        ensure!(!path.is_dir(), "{complaint}: it is a directory, so move it away");
        let file = Self { path: resolved(path).context(complaint.clone())?, complaint };
        file.scratch()?;
        Ok(file)
    }

    /// Says whether `other` names this file.
    pub fn is(&self, other: &Path) -> bool {
        resolved(other).is_ok_and(|other| other == self.path)
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Opens a temporary file without a name, on the same disk.
    pub fn scratch(&self) -> Result<File> {
        self.explain(tempfile::tempfile_in(self.folder()))
    }

    /// Names this file in the error of a write.
    pub fn explain<T>(&self, written: io::Result<T>) -> Result<T> {
        written.with_context(|| self.complaint.clone())
    }

    /// Has `fill` write the contents, and then puts the file in its place.
    pub fn write(&self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let write = || {
            // Unlike a plain temporary file, this one has the user's usual permissions.
            let create = |path: &Path| File::create_new(path);
            let mut file = tempfile::Builder::new().make_in(self.folder(), create)?;
            fill(file.as_file_mut())?;
            file.as_file().sync_all()?;
            file.persist(&self.path).map(drop).map_err(|failure| failure.error)
        };
        self.explain(write())
    }
}
