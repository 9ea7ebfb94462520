//! Results that become a table when the run ends. Until then they wait as JSON Lines.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::results_file::ResultsFile;
use crate::settings::{Settings, settings_path};
use crate::table::TableFormat;
use crate::whole_file::WholeFile;

/// Names the file in which the results for the table at `path` wait. A pipe or a device has none.
pub fn waiting_path(path: &Path) -> Option<PathBuf> {
    WholeFile::suits(path).then(|| {
        let mut waiting = path.as_os_str().to_owned();
        waiting.push(".partial.jsonl");
        waiting.into()
    })
}

fn is_empty(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() == 0)
}

/// A table output gathers a run's results, and writes them as a table at its end.
pub struct TableOutput {
    format: TableFormat,
    place: Place,
    tell: fn(&str),
    /// There are results that are in no table yet.
    is_pending: bool,
}

enum Place {
    /// The results wait in an ordinary results file, which outlives a run that is killed.
    File { table: WholeFile, path: PathBuf, waiting: Box<ResultsFile>, waiting_path: PathBuf },
    /// The results wait in a file without a name.
    Stream { table: Box<dyn Write + Send>, waiting: File },
}

impl TableOutput {
    pub(crate) fn open(
        path: Option<&Path>,
        format: TableFormat,
        settings: Settings,
        tell: fn(&str),
    ) -> Result<Self> {
        let place = match path.map(|path| (path, waiting_path(path))) {
            Some((path, Some(waiting_path))) => Place::File {
                table: WholeFile::new(path)?,
                path: path.into(),
                waiting: ResultsFile::open(&waiting_path, false, settings, tell)?.into(),
                waiting_path,
            },
            stream => Place::Stream {
                table: match stream {
                    Some((path, _)) => Box::new(
                        File::create(path)
                            .with_context(|| format!("cannot write {}", path.display()))?,
                    ),
                    None => Box::new(io::stdout()),
                },
                waiting: tempfile::tempfile().context("cannot make a temporary file")?,
            },
        };
        if let Place::File { waiting_path, .. } = &place
            && !is_empty(waiting_path)
        {
            let path = waiting_path.display();
            tell(&format!(
                "warning: this run replaces the results that an earlier one left in {path}"
            ));
        }
        Ok(Self { format, place, tell, is_pending: false })
    }

    /// Names an earlier table that this run would replace, as long as the run has no result.
    pub(crate) fn about_to_replace(&self) -> Option<&Path> {
        let Place::File { path, .. } = &self.place else { return None };
        (!self.is_pending && path.exists()).then_some(path)
    }

    pub(crate) fn write(&mut self, lines: &str) -> Result<()> {
        if !self.is_pending && !lines.is_empty() {
            self.is_pending = true;
            // A run that is killed can say nothing later.
            (self.tell)(&match &self.place {
                Place::File { waiting_path, .. } => {
                    format!("until the run ends, the results are in {}", waiting_path.display())
                }
                Place::Stream { .. } => {
                    "the table comes when the run ends; only -o FILE keeps an interrupted run's \
                     results"
                        .into()
                }
            });
        }
        match &mut self.place {
            Place::File { waiting, .. } => waiting.write(lines),
            Place::Stream { waiting, .. } => {
                waiting.write_all(lines.as_bytes()).context("cannot write a temporary file")
            }
        }
    }

    /// Writes the table.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.write("")?;
        match &mut self.place {
            Place::File { table, waiting_path, .. } => {
                table.write(|file| self.format.write(&File::open(&*waiting_path)?, file))?;
                self.is_pending = false;
                // The table is whole, so a file that cannot be removed is only untidy.
                let _ = fs::remove_file(settings_path(waiting_path));
                let _ = fs::remove_file(waiting_path);
                Ok(())
            }
            Place::Stream { table, waiting } => {
                self.is_pending = false;
                let mut table = BufWriter::new(table);
                let written = self.format.write(waiting, &mut table).and_then(|()| table.flush());
                written.context("cannot write the results")
            }
        }
    }
}

impl Drop for TableOutput {
    /// After a failure, an earlier table stays as it is, and a stream gets the finished results.
    fn drop(&mut self) {
        match &self.place {
            Place::File { waiting_path, .. } if self.is_pending => (self.tell)(&format!(
                "no table was written; the finished results are in {}",
                waiting_path.display()
            )),
            Place::File { waiting_path, .. } => {
                if is_empty(waiting_path) {
                    let _ = fs::remove_file(waiting_path);
                }
            }
            Place::Stream { .. } if self.is_pending => {
                if let Err(error) = self.finish() {
                    (self.tell)(&format!("the finished results are lost: {error:#}"));
                }
            }
            Place::Stream { .. } => {}
        }
    }
}
