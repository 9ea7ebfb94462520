//! Records on disk, for a job that needs them again: a pipe cannot be read twice, and memory should
//! not grow with their texts.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::Result;
use gramlens_records::input::Entry;
use gramlens_records::whole_file::WholeFile;
use indexmap::IndexMap;

use crate::request::Record;

pub(crate) struct Spool {
    /// The spool is on this file's disk, and its errors name that file.
    output: WholeFile,
    file: File,
    /// This has each record's bytes in the file, and the line where it began in the input.
    places: Vec<(Range<u64>, usize)>,
}

impl Spool {
    pub fn beside(output: &WholeFile) -> Result<Self> {
        Ok(Self { output: output.clone(), file: output.scratch()?, places: Vec::new() })
    }

    /// Adds a record, and gives its index.
    pub fn add(&mut self, entry: &Entry) -> Result<usize> {
        let json = serde_json::to_vec(&IndexMap::<_, _>::from_iter(entry.record.all_entries()))?;
        let start = self.output.explain(self.file.seek(SeekFrom::End(0)))?;
        self.output.explain(self.file.write_all(&json))?;
        self.places.push((start..start + json.len() as u64, entry.line));
        Ok(self.places.len() - 1)
    }

    /// Gives a record's line in the input, and the record.
    pub fn get(&self, index: usize) -> Result<(usize, Record)> {
        let ((bytes, line), mut file) = (&self.places[index], &self.file);
        self.output.explain(file.seek(SeekFrom::Start(bytes.start)))?;
        let json = self.output.explain(io::read_to_string(file.take(bytes.end - bytes.start)))?;
        Ok((*line, Record::read(&json).0))
    }
}
