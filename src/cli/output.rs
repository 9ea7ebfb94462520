//! The options of every command that writes a result for each record.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use gramlens_records::input::Input;
use gramlens_records::results::{self, Results, Settings, TableFormat, waiting_path};

use super::arguments::one_of;
use super::{Usage, tell};

const FORMATS: [(&str, Format); 3] = [
    ("jsonl", Format::JsonLines),
    ("csv", Format::Table(TableFormat::Csv)),
    ("parquet", Format::Table(TableFormat::Parquet)),
];

#[derive(Clone, Copy, PartialEq)]
enum Format {
    JsonLines,
    Table(TableFormat),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct OutputArguments {
    /// Where to write the results [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The format of the results, whatever the file's name. A table is written when the run ends,
    /// and cannot be resumed [default: jsonl]
    #[arg(long, ignore_case = true, value_parser = one_of(FORMATS))]
    format: Option<Format>,

    /// Keep the results that the output file has, and go on with the records after them
    #[arg(long, requires = "output")]
    pub resume: bool,
}

impl OutputArguments {
    fn table(&self) -> Option<TableFormat> {
        if let Some(Format::Table(format)) = self.format { Some(format) } else { None }
    }

    /// Says whether the results go to a terminal, and the user has asked for nothing else.
    pub fn is_for_a_person(&self) -> bool {
        self.output.is_none() && self.format.is_none() && io::stdout().is_terminal()
    }

    /// Names the file in which the results wait for their table.
    fn waiting(&self) -> Option<PathBuf> {
        self.table().and(self.output.as_deref()).and_then(waiting_path)
    }

    /// Lists the files that get results.
    pub fn files(&self) -> Vec<PathBuf> {
        self.output.iter().cloned().chain(self.waiting()).collect()
    }

    /// Refuses an output that cannot be had, or that would destroy `input` or another file that is
    /// `read`. It writes nothing, so it can come before the model is loaded.
    pub fn check(&self, input: &Input, read: &[PathBuf]) -> Result<()> {
        if self.resume && self.table().is_some() {
            let cure = match self.waiting().filter(|path| path.exists()) {
                Some(path) => format!(
                    "to finish the earlier run as JSON Lines, pass -o {} --resume without --format",
                    path.display()
                ),
                None => "leave out --resume, or use --format jsonl".into(),
            };
            bail!(Usage(format!("a table cannot be resumed: {cure}")));
        }
        let is_stdout = self.output.as_deref().is_none_or(|path| path == Path::new("-"));
        // Unlike JSON, a table has the control characters of the users' texts as they are.
        ensure!(
            self.table().is_none() || !is_stdout || !io::stdout().is_terminal(),
            Usage("a table is not for a terminal: name a file with -o".into())
        );
        if self.output.is_none() {
            results::check(None, self.resume, input, read)?;
        }
        self.files()
            .iter()
            .try_for_each(|path| results::check(Some(path), self.resume, input, read))
    }

    pub fn open(&self, settings: Settings, input: &Input) -> Result<Results> {
        let (path, settings) = (self.output.as_deref(), settings.reading(input));
        if let Some(format) = self.table() {
            return Results::open_table(path, format, settings, tell);
        }
        let ending = path.and_then(Path::extension).map(|it| it.to_ascii_lowercase());
        if let (None, Some(ending)) =
            (self.format, ending.filter(|it| it == "csv" || it == "parquet"))
        {
            tell(&format!(
                "the results are JSON Lines: for a table, add --format {}",
                ending.display()
            ));
        }
        Results::open(path, self.resume, settings, tell)
    }
}
