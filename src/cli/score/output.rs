//! Where results go, and their form as JSON Lines.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use same_file::Handle;
use serde_json::{Value, json};

use super::resume::{self, Settings};
use super::table::Table;
use super::{Outcome, located};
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

fn json_line(Outcome { entry, scores }: &Outcome) -> String {
    let own = match scores {
        Ok(scores) => json!(scores),
        Err(error) => json!({"error": located(entry, error)}),
    };
    format!("{}{}\n", head(entry), &own.to_string()["{".len()..])
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Refuses an output that would destroy the input, or that cannot be resumed. It writes nothing.
pub(super) fn check(path: Option<&Path>, input: &Input, resume: bool) -> Result<()> {
    let path = path.filter(|path| !is_stdout(path));
    if resume && path.is_none_or(|path| path.exists() && !path.is_file()) {
        bail!(Usage("--resume reads earlier results, so it needs -o with a regular file".into()));
    }
    let handles = match path {
        Some(path) => {
            let written = [path.to_owned(), resume::settings_path(path)];
            // Opening anything but a regular file, such as a named pipe, may block.
            written.iter().filter(|path| path.is_file()).map(Handle::from_path).collect()
        }
        None => vec![Handle::stdout()],
    };
    if handles.iter().flatten().any(|handle| input.is(handle)) {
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
    /// A file keeps its first `kept_bytes`.
    pub fn open(
        path: Option<&Path>,
        spec: &Spec,
        settings: Settings,
        kept_bytes: u64,
    ) -> Result<Self> {
        Ok(match path {
            None if io::stdout().is_terminal() => Self::Table(Table::new(spec)),
            Some(path) if !is_stdout(path) => {
                let file = OpenOptions::new().append(true).create(true).open(path);
                let file = file.with_context(|| format!("cannot write {}", path.display()))?;
                let is_regular = file.metadata()?.is_file();
                let start = is_regular.then_some((kept_bytes, settings));
                Self::File(ResultsFile { path: path.into(), file, start })
            }
            _ => Self::Stdout,
        })
    }

    pub fn is_table(&self) -> bool {
        matches!(self, Self::Table(_))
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
    path: PathBuf,
    file: File,
    /// The length to cut a regular file to, and the settings to put beside it. That waits for the
    /// first write, so a run that fails sooner leaves an earlier run's results as they are.
    start: Option<(u64, Settings)>,
}

impl ResultsFile {
    fn write(&mut self, text: &str) -> io::Result<()> {
        if let Some((kept_bytes, settings)) = self.start.take() {
            self.file.set_len(kept_bytes)?;
            // After the cut, so that no kill leaves old results with new settings.
            if kept_bytes == 0 {
                settings.save_beside(&self.path);
            }
        }
        self.file.write_all(text.as_bytes())
    }
}
