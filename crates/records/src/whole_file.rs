//! An output that appears whole or not at all.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use same_file::Handle;

use crate::input::Input;
use crate::{Usage, results};

/// The file is written without a name where the system allows that, so that not even a kill leaves
/// a part of it behind. Elsewhere the part is in plain sight, and the next run replaces it.
#[derive(Clone)]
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
        ensure!(
            Self::suits(path),
            Usage(format!("{complaint}: it needs a regular file of its own, so name one"))
        );
        Self::new(path)
    }

    /// Says whether `path` is free or is a regular file, and is not standard output.
    pub(crate) fn suits(path: &Path) -> bool {
        let is_stdout = || Handle::from_path(path).ok() == Handle::stdout().ok();
        path != Path::new("-") && (!path.exists() || path.is_file() && !is_stdout())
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
        let mut partial = self.path.clone().into_os_string();
        partial.push(".gramlens-partial");
        let partial = Path::new(&partial);
        let written = self.fill_as(partial, fill).and_then(|_lock| fs::rename(partial, &self.path));
        if written.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
            let _ = fs::remove_file(partial);
        }
        self.explain(written)
    }

    /// Makes a whole file named `partial`. Unlike a temporary one, it has the usual permissions.
    fn fill_as(
        &self,
        partial: &Path,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<File> {
        #[cfg(target_os = "linux")]
        if let Some((mut file, link)) = nameless(self.folder()) {
            use rustix::fs::{AtFlags, CWD, linkat};

            fill(&mut file)?;
            file.sync_all()?;
            // A link cannot replace a file, so this name lasts until the renaming.
            let _ = fs::remove_file(partial);
            linkat(CWD, link, CWD, partial, AtFlags::SYMLINK_FOLLOW)?;
            return Ok(file);
        }
        let mut file = File::options().write(true).create(true).truncate(false).open(partial)?;
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(io::Error::new(io::ErrorKind::WouldBlock, "another run is writing it"));
        }
        file.set_len(0)?;
        fill(&mut file)?;
        file.sync_all().map(|()| file)
    }
}

/// Opens a file without a name in `folder`, and gives the link through which it can get one.
#[cfg(target_os = "linux")]
fn nameless(folder: &Path) -> Option<(File, PathBuf)> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{Mode, OFlags, open};

    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
    let link = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    link.exists().then_some((file, link))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn names(folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    fn no_hidden_file_exists_at_any_time_and_no_part_stays() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, path) = (folder.path(), folder.path().join("out"));
        fs::write(folder.join("out.gramlens-partial"), "what a killed run has left").unwrap();
        let file = WholeFile::new(&path).unwrap();
        let written = file.write(|file| {
            assert!(names(folder).iter().all(|name| name == "out.gramlens-partial"));
            file.write_all(b"whole")
        });
        written.unwrap();
        assert_eq!(names(folder), ["out"]);

        let failed = file.write(|file| file.write_all(b"half").and(Err(io::Error::other("full"))));
        assert!(failed.is_err());
        assert_eq!((names(folder), fs::read(path).unwrap()), (vec!["out".into()], b"whole".into()));
    }
}
