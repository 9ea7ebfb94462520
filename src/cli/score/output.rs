//! Where results go, and their form as JSON Lines.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::table::Table;
use super::{Arguments, Outcome, located};
use crate::cli::Usage;
use crate::cli::input::{Entry, Input};
use crate::cli::results::{self, Results, Settings};
use crate::cli::whole_file::WholeFile;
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

/// Refuses outputs that would destroy an input or each other. Gives the file for the states.
pub(super) fn check(arguments: &Arguments, input: &Input) -> Result<Option<WholeFile>> {
    let Arguments { output, resume, model, probe, save_states, .. } = arguments;
    let read = [model.files(), Vec::from_iter(probe.clone())].concat();
    results::check(output.as_deref(), *resume, input, read.iter().map(PathBuf::as_path))?;
    let Some(path) = save_states else { return Ok(None) };
    let states = WholeFile::check(path, input, &read)?;
    ensure!(
        !output.iter().any(|path| states.is(path) || states.is(&results::settings_path(path))),
        Usage("the states would overwrite the results: choose another file".into())
    );
    Ok(Some(states))
}

pub(super) struct Output {
    pub results: Results,
    /// On a terminal, in the place of JSON Lines.
    table: Option<Table>,
}

impl Output {
    pub fn open(arguments: &Arguments, spec: &Spec, settings: Settings) -> Result<Self> {
        let path = arguments.output.as_deref();
        let table = (path.is_none() && io::stdout().is_terminal()).then(|| Table::new(spec));
        Ok(Self { results: Results::open(path, arguments.resume, settings)?, table })
    }

    pub fn is_table(&self) -> bool {
        self.table.is_some()
    }

    pub fn about_to_replace(&self) -> Option<&Path> {
        self.results.about_to_replace()
    }

    pub fn write(&mut self, outcomes: &[Outcome]) -> Result<()> {
        let text: String = match &mut self.table {
            Some(table) => outcomes.iter().map(|outcome| table.row(outcome)).collect(),
            None => outcomes.iter().map(json_line).collect(),
        };
        self.results.write(&text)
    }

    pub fn finish(mut self) -> Result<()> {
        self.results.write(&self.table.as_ref().map(Table::footer).unwrap_or_default())
    }
}
