//! Writes results to a file or a pipe, or as a table to a terminal.

use std::path::Path;

use anyhow::{Result, ensure};
use gramlens_records::input::Input;
use gramlens_records::results::{self, Results, Settings};
use gramlens_records::whole_file::WholeFile;

use super::Arguments;
use super::table::Table;
use crate::cli::Usage;
use crate::pipeline::score::Outcome;
use crate::spec::Spec;

/// Refuses outputs that would destroy an input or each other. Gives the file for the states.
pub(super) fn check(arguments: &Arguments, input: &Input) -> Result<Option<WholeFile>> {
    let Arguments { writing, model, probe, save_states, .. } = arguments;
    let read = [model.files(), Vec::from_iter(probe.clone())].concat();
    writing.check(input, &read)?;
    let Some(path) = save_states else { return Ok(None) };
    let states = WholeFile::check(path, input, &read)?;
    ensure!(
        !writing
            .files()
            .iter()
            .any(|path| states.is(path) || states.is(&results::settings_path(path))),
        Usage("the states would overwrite the results: choose another file".into())
    );
    Ok(Some(states))
}

pub(super) struct Output {
    pub results: Results,
    /// On a terminal, a table takes the place of JSON Lines.
    table: Option<Table>,
}

impl Output {
    pub fn open(
        arguments: &Arguments,
        spec: &Spec,
        settings: Settings,
        input: &Input,
    ) -> Result<Self> {
        let table = arguments.writing.is_for_a_person().then(|| Table::new(spec));
        Ok(Self { results: arguments.writing.open(settings, input)?, table })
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
            None => outcomes.iter().map(Outcome::line).collect(),
        };
        self.results.write(&text)
    }

    pub fn finish(mut self) -> Result<()> {
        self.results.write(&self.table.as_ref().map(Table::footer).unwrap_or_default())?;
        self.results.finish()
    }
}
