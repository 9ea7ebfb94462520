//! Where a command's JSON Lines go: standard output, or a file that a later run can continue.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use same_file::Handle;

use crate::Usage;
use crate::input::Input;
pub use crate::settings::{Settings, settings_path};

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Refuses an output that would destroy `input` or another file that is `read`, or that cannot be
/// written or resumed. It writes nothing, so it can come before the model is loaded.
pub fn check(output: Option<&Path>, resume: bool, input: &Input, read: &[PathBuf]) -> Result<()> {
    let path = output.filter(|path| !is_stdout(path));
    if resume && path.is_none_or(|path| path.exists() && !path.is_file()) {
        bail!(Usage("--resume reads earlier results, so it needs -o with a regular file".into()));
    }
    // Opening anything but a regular file, such as a named pipe, may block.
    let identity = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok()).flatten();
    let written = match path {
        Some(path) => {
            let (name, folder) = (path.display(), path.parent().unwrap_or(path));
            ensure!(!path.is_dir(), "cannot write {name}: it is a directory, so name a file in it");
            ensure!(
                Path::new(".").join(folder).is_dir(),
                "cannot write {name}: make its directory"
            );
            [identity(path), identity(&settings_path(path))]
        }
        None => [Handle::stdout().ok(), None],
    };
    let read: Vec<_> = read.iter().filter_map(|path| identity(path)).collect();
    if written.iter().flatten().any(|file| input.is(file) || read.contains(file)) {
        bail!(Usage("the output would overwrite the input: choose another file".into()));
    }
    Ok(())
}

/// A run writes its results to one of these.
pub enum Results {
    Stdout,
    File(ResultsFile),
}

impl Results {
    /// Opens a file, or standard output for `-` or no path. `warn` is told if the settings cannot
    /// be saved, which costs the run only its means to resume.
    pub fn open(
        path: Option<&Path>,
        resume: bool,
        settings: Settings,
        warn: fn(&str),
    ) -> Result<Self> {
        let Some(path) = path.filter(|path| !is_stdout(path)) else { return Ok(Self::Stdout) };
        let file = ResultsFile::open(path, resume, settings, warn);
        file.map(Self::File).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Names the file if the next write would destroy its earlier contents.
    pub fn about_to_replace(&self) -> Option<&Path> {
        let Self::File(ResultsFile { path, file, cut: Some(0), .. }) = self else { return None };
        file.metadata().is_ok_and(|file| file.len() > 0).then_some(path)
    }

    /// Nothing stays in a buffer: a reader may be waiting, and the process may be killed.
    /// A run ends with a write, if only of nothing, which cuts off what it does not keep.
    pub fn write(&mut self, text: &str) -> Result<()> {
        if let Self::File(file) = self {
            return file
                .write(text)
                .with_context(|| format!("cannot write {}", file.path.display()));
        }
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
        written.context("cannot write the results")
    }
}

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
    fn open(path: &Path, read: bool, settings: Settings, warn: fn(&str)) -> Result<Self> {
        let file =
            OpenOptions::new().read(read).write(true).create(true).truncate(false).open(path)?;
        let is_regular = file.metadata()?.is_file();
        // A file system without locks is no reason to stop.
        if is_regular && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            bail!("another run is writing it: wait for that one, or choose another file");
        }
        Ok(Self { path: path.into(), file, settings, warn, cut: is_regular.then_some(0) })
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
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
