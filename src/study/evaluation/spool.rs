//! The labelled records, on disk: which of them the page shows is known only after the last, and a
//! pipe cannot be read twice.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use anyhow::Result;
use gramlens_records::input::Entry;
use gramlens_records::whole_file::WholeFile;
use indexmap::IndexMap;

use crate::request::Record;

pub(crate) struct Spool<'a> {
    page: &'a WholeFile,
    /// The file has one record on each line.
    file: BufWriter<File>,
    /// This has the line where each record began in the input.
    lines: Vec<usize>,
}

impl<'a> Spool<'a> {
    pub fn beside(page: &'a WholeFile) -> Result<Self> {
        Ok(Self { page, file: BufWriter::new(page.scratch()?), lines: Vec::new() })
    }

    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        self.lines.push(entry.line);
        let keys = IndexMap::<_, _>::from_iter(entry.record.all_entries());
        let written = serde_json::to_writer(&mut self.file, &keys).map_err(io::Error::from);
        self.page.explain(written.and_then(|()| writeln!(self.file)))
    }

    /// Calls `make` on the records at these indices, with each one's index and its line in the
    /// input.
    pub fn pick<T>(
        self,
        indices: &[usize],
        make: impl Fn(usize, usize, &Record) -> T,
    ) -> Result<Vec<T>> {
        let read = || {
            let mut file = self.file.into_inner()?;
            file.rewind()?;
            let mut made = Vec::from_iter(indices.iter().map(|_| None));
            for (index, json) in BufReader::new(file).lines().enumerate() {
                let json = json?;
                if let Some(place) = indices.iter().position(|&wanted| wanted == index) {
                    made[place] = Some(make(index, self.lines[index], &Record::read(&json).0));
                }
            }
            Ok(made.into_iter().flatten().collect())
        };
        self.page.explain(read())
    }
}
