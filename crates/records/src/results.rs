//! Where a command's JSON Lines go: standard output, a file that a later run can continue, or a
//! table.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use same_file::Handle;

use crate::Usage;
use crate::input::Input;
use crate::results_file::ResultsFile;
pub use crate::settings::{Settings, settings_path};
pub use crate::table::TableFormat;
use crate::table_output::TableOutput;
pub use crate::table_output::waiting_path;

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
    Table(TableOutput),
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
        ResultsFile::open(path, resume, settings, warn).map(Self::File)
    }

    /// Opens an output as [`open`](Self::open) does, but for a table. `tell` is also told where the
    /// results wait for it.
    pub fn open_table(
        path: Option<&Path>,
        format: TableFormat,
        settings: Settings,
        tell: fn(&str),
    ) -> Result<Self> {
        TableOutput::open(path.filter(|path| !is_stdout(path)), format, settings, tell)
            .map(Self::Table)
    }

    /// Names the file if the next write would destroy its earlier contents.
    pub fn about_to_replace(&self) -> Option<&Path> {
        match self {
            Self::File(ResultsFile { path, file, cut: Some(0), .. }) => {
                file.metadata().is_ok_and(|file| file.len() > 0).then_some(path)
            }
            Self::Table(table) => table.about_to_replace(),
            _ => None,
        }
    }

    /// Nothing stays in a buffer: a reader may be waiting, and the process may be killed.
    pub fn write(&mut self, text: &str) -> Result<()> {
        match self {
            Self::Stdout => {
                let mut stdout = io::stdout().lock();
                let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
                written.context("cannot write the results")
            }
            Self::File(file) => file.write(text),
            Self::Table(table) => table.write(text),
        }
    }

    /// Ends a run that has not failed. That cuts off what a file does not keep, or writes the table.
    pub fn finish(mut self) -> Result<()> {
        match &mut self {
            Self::Table(table) => table.finish(),
            _ => self.write(""),
        }
    }
}
