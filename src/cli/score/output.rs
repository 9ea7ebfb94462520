//! Where results go, and their form as JSON Lines.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use same_file::Handle;
use serde_json::{Value, json};

use super::resume::{self, Settings};
use super::table::Table;
use super::{Arguments, Outcome, located};
use crate::cli::Usage;
use crate::cli::input::{Entry, Input};
use crate::spec::Spec;

/// The start of a result: its id and its request's keys, up to the comma before its own.
pub(super) fn head(entry: &Entry) -> String {
    let id = entry.record.entries().find(|(key, _)| *key == "id");
    let id = id.map_or_else(|| entry.number.to_string(), |(_, id)| id.to_string());
    let others = entry.record.entries().filter(|(key, _)| *key != "id");
    let others: String =
        others.map(|(key, value)| format!("{}:{value},", Value::from(key))).collect();
    format!(r#"{{"id":{id},{others}"#)
}

pub(super) fn json_line(Outcome { entry, scores }: &Outcome) -> String {
    let own = match scores {
        Ok(scores) => json!(scores),
        Err(error) => json!({"error": located(entry, error)}),
    };
    format!("{}{}\n", head(entry), &own.to_string()["{".len()..])
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Refuses an output that would destroy an input, or that cannot be written or resumed. It writes
/// nothing, so it can come before the model is loaded.
pub(super) fn check(arguments: &Arguments, input: &Input) -> Result<()> {
    let path = arguments.output.as_deref().filter(|path| !is_stdout(path));
    if arguments.resume && path.is_none_or(|path| path.exists() && !path.is_file()) {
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
            [identity(path), identity(&resume::settings_path(path))]
        }
        None => [Handle::stdout().ok(), None],
    };
    let template = arguments.model.template.as_deref().and_then(identity);
    if written.iter().flatten().any(|file| input.is(file) || template.as_ref() == Some(file)) {
        bail!(Usage("the output would overwrite the input: choose another file".into()));
    }
    Ok(())
}

pub(super) enum Output {
    Table(Table),
    Stdout,
    File(ResultsFile),
}

impl Output {
    pub fn open(arguments: &Arguments, spec: &Spec, settings: Settings) -> Result<Self> {
        Ok(match arguments.output.as_deref() {
            None if io::stdout().is_terminal() => Self::Table(Table::new(spec)),
            Some(path) if !is_stdout(path) => Self::File(
                ResultsFile::open(path, arguments.resume, settings)
                    .with_context(|| format!("cannot write {}", path.display()))?,
            ),
            _ => Self::Stdout,
        })
    }

    pub fn is_table(&self) -> bool {
        matches!(self, Self::Table(_))
    }

    /// The file whose earlier contents the next write would destroy.
    pub fn about_to_replace(&self) -> Option<&Path> {
        let Self::File(ResultsFile { path, file, cut: Some(0), .. }) = self else { return None };
        file.metadata().is_ok_and(|file| file.len() > 0).then_some(path)
    }

    /// Nothing stays in a buffer: a reader may be waiting, and the process may be killed.
    pub fn write(&mut self, outcomes: &[Outcome]) -> Result<()> {
        let text: String = match self {
            Self::Table(table) => outcomes.iter().map(|outcome| table.row(outcome)).collect(),
            _ => outcomes.iter().map(json_line).collect(),
        };
        self.write_text(&text)
    }

    pub fn finish(mut self) -> Result<()> {
        let footer = if let Self::Table(table) = &self { table.footer() } else { String::new() };
        self.write_text(&footer)
    }

    fn write_text(&mut self, text: &str) -> Result<()> {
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

pub(super) struct ResultsFile {
    pub path: PathBuf,
    pub file: File,
    pub settings: Settings,
    /// The length to cut a regular file to. That waits for the first write, so a run that fails
    /// sooner leaves an earlier run's results as they are.
    pub cut: Option<u64>,
}

impl ResultsFile {
    fn open(path: &Path, read: bool, settings: Settings) -> Result<Self> {
        let file =
            OpenOptions::new().read(read).write(true).create(true).truncate(false).open(path)?;
        let is_regular = file.metadata()?.is_file();
        // A file system without locks is no reason to stop.
        if is_regular && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            bail!("another run is writing it: wait for that one, or choose another file");
        }
        Ok(Self { path: path.into(), file, settings, cut: is_regular.then_some(0) })
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        if let Some(length) = self.cut.take() {
            self.file.set_len(length)?;
            self.file.seek(SeekFrom::Start(length))?;
            // After the cut, so that no kill leaves old results with new settings.
            if length == 0 || !resume::settings_path(&self.path).exists() {
                self.settings.save_beside(&self.path);
            }
        }
        self.file.write_all(text.as_bytes())
    }
}
