//! Reads the rows of Parquet as records.

use std::fs::File;

use anyhow::{Context, Result};
use gramlens_parquet::Reader;
use serde_json::Value;

use super::cells;
use super::header::{Column, columns};
use crate::Record;
use crate::input::{Entry, Origin, Source};

/// One read takes rows until they have about so many bytes.
const READ_BYTES: usize = 16 << 10;

pub(crate) struct Parquet {
    reader: Reader,
    columns: Vec<Column>,
    rows: usize,
}

impl Parquet {
    pub fn open(file: File, origin: &Origin) -> Result<Self> {
        let reader = Reader::open(file).with_context(|| origin.complaint())?;
        Ok(Self { columns: columns(&reader.names(), origin)?, reader, rows: 0 })
    }
}

impl Source for Parquet {
    fn read(&mut self, origin: &Origin, entries: &mut Vec<Entry>) -> Result<bool> {
        let mut bytes = 0;
        while bytes < READ_BYTES {
            let row = self.rows + 1;
            let place = || format!("{} from row {row} on", origin.complaint());
            let Some(values) = self.reader.next_row().with_context(place)? else {
                return Ok(false);
            };
            let pairs: Vec<_> = (self.columns.iter().zip(values))
                .filter(|(column, json)| !column.is_row_number(json))
                .map(|(column, json)| format!("{}:{json}", Value::from(&*column.key)))
                .collect();
            // As JSON, it is held to the same limits as any other record.
            let object = format!("{{{}}}", pairs.join(","));
            entries.push(Entry::new(0, row, object.as_bytes()));
            (self.rows, bytes) = (row, bytes + object.len());
        }
        Ok(true)
    }

    fn finish(&self, record: &mut Record) {
        record.retain(|_, json| json != "null");
        cells::read(record);
    }
}
