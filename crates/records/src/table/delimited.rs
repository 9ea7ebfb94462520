//! Reads the rows of CSV or TSV as records.

use std::collections::HashSet;
use std::io::BufRead;

use anyhow::{Result, anyhow, bail};

use super::dialect::{Dialect, declared_separator};
use super::header::{Column, columns};
use super::rows::{Row, Rows};
use super::{cells, escape};
use crate::Record;
use crate::input::{Entry, Origin, RECORD_BYTES, Source, unreadable};

const QUOTES: &str = "a quote in a cell is not closed, or text follows it: put the whole cell in \
                      quotes, and double each quote inside it";

pub(crate) struct Delimited {
    text: Box<dyn BufRead + Send>,
    dialect: Dialect,
    rows: Rows,
    /// These are the header's cells, without empty ones at its end.
    header: Vec<String>,
    columns: Vec<Column>,
    /// Each of these remarks has been made about some row, and is not made again.
    told: HashSet<&'static str>,
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

fn without_blank_end(cells: &[String]) -> &[String] {
    &cells[..cells.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1)]
}

impl Source for Delimited {
    fn read(&mut self, origin: &Origin, entries: &mut Vec<Entry>) -> Result<bool> {
        let feed = |bytes: &[u8]| (self.rows.feed(bytes), !bytes.is_empty());
        let (rows, goes_on) = origin.next_bytes(&mut self.text, feed)?;
        let rows = rows.map_err(|line| anyhow!("{}, line {line}: {QUOTES}", origin.name))?;
        for row in rows {
            if self.columns.is_empty() {
                self.read_head(&row, origin)?;
            } else if let Some((record, fault)) = self.record(&row, origin) {
                let (line, bytes) = (row.line, row.bytes.len());
                entries.push(Entry { number: 0, line, bytes, record, fault });
            }
        }
        Ok(goes_on)
    }

    fn finish(&self, record: &mut Record) {
        cells::drop_empty(record);
        cells::read(record);
    }
}

impl Delimited {
    pub fn new(text: Box<dyn BufRead + Send>, dialect: Dialect) -> Self {
        let rows = Rows::new(dialect.separator, dialect.is_padded);
        Self { text, dialect, rows, header: Vec::new(), columns: Vec::new(), told: HashSet::new() }
    }

    /// Makes a remark about the first row that deserves it.
    fn remark(&mut self, row: &Row, origin: &Origin, remark: &'static str) {
        if self.told.insert(remark) {
            (origin.tell)(&format!("warning: {}, line {}: {remark}", origin.name, row.line));
        }
    }

    /// Reads the header, or passes over a row above it.
    fn read_head(&mut self, row: &Row, origin: &Origin) -> Result<()> {
        if row.line < self.dialect.header_line {
            let has_words = row.bytes.iter().any(u8::is_ascii_alphanumeric);
            if has_words && declared_separator(&row.bytes).is_none() {
                self.remark(row, origin, "what stands above the header is not read");
            }
            return Ok(());
        }
        if let Some(fault) = unreadable(&row.bytes).or(row.is_broken.then(|| QUOTES.into())) {
            bail!("{}, line {}: {fault}", origin.name, row.line);
        }
        let names = self.rows.cells(row);
        self.header = without_blank_end(&names).into();
        self.columns = columns(&escape::original_names(names), origin)?;
        Ok(())
    }

    /// Gives a row's record and its fault. A blank row has none. Nor has the header again, as in
    /// files that were joined, or the end of a block of Markdown.
    fn record(&mut self, row: &Row, origin: &Origin) -> Option<(Record, Option<String>)> {
        let mut record = Record::default();
        let mut cells = match self.cells(row, origin) {
            Ok(cells) => cells,
            Err(fault) => return Some((record, Some(fault))),
        };
        let filled = without_blank_end(&cells);
        let is_fence = row.bytes == b"```";
        if filled.is_empty() || is_fence || filled == self.header && self.header.len() > 1 {
            return None;
        }
        let fault = unreadable(&row.bytes).or_else(|| self.misfit(filled));
        if cells.len() < self.header.len() {
            self.remark(row, origin, "a row has too few cells, so its last ones count as empty");
        }
        if self.may_hide_rows(row) {
            let remark = "each line of this row looks like a row itself: if it is, close the quote";
            self.remark(row, origin, remark);
        }
        cells.resize(self.columns.len(), String::new());
        escape::restore(&self.columns, &mut cells);
        let width = self.header.len().max(without_blank_end(&cells).len());
        for (column, cell) in self.columns.iter().zip(&cells).take(width) {
            // A cell with bytes that are no text is not handed on with others in their place.
            let is_garbled = fault.is_some() && cell.contains(char::REPLACEMENT_CHARACTER);
            if !column.is_row_number(cell) && !is_garbled {
                record.set(&column.key, cell);
            }
        }
        Some((record, fault))
    }

    fn cells(&mut self, row: &Row, origin: &Origin) -> Result<Vec<String>, String> {
        if row.bytes.len() > RECORD_BYTES {
            return Err(unreadable(&row.bytes).unwrap_or_default());
        }
        if !row.is_broken {
            return Ok(self.rows.cells(row));
        }
        // Much TSV is written without quoting, so a quote may be just the start of a text.
        let text = String::from_utf8_lossy(&row.bytes);
        let cells: Vec<_> = text.split('\t').map(String::from).collect();
        if self.dialect.separator != b'\t' || cells.len() != self.columns.len() || cells.len() < 2 {
            return Err(QUOTES.into());
        }
        self.remark(row, origin, "quotes that do not pair up are read as part of the text");
        Ok(cells)
    }

    /// Says why the cells do not fit the header.
    fn misfit(&self, cells: &[String]) -> Option<String> {
        let (count, width) = (cells.len(), self.columns.len());
        if count > width {
            let separator = char::from(self.dialect.separator);
            return Some(format!(
                "the row has {count} cells, and the header {width}: put a cell that holds \
                 {separator:?} in quotes"
            ));
        }
        self.columns.iter().zip(cells).find_map(|(Column { key, twin, .. }, cell)| {
            let first = twin.filter(|&first| cells[first] != *cell && !is_blank(cell))?;
            let name = &self.columns[first].key;
            Some(format!(
                "two columns are named {name:?}, and they differ: rename one, or choose with --key \
                 {name}={name} or --key {name}={key}"
            ))
        })
    }

    /// Two stray quotes pair up, and make one cell of all the rows between them. Only the count of
    /// separators on each line shows it.
    fn may_hide_rows(&self, row: &Row) -> bool {
        let separator = self.dialect.separator;
        let is_full = |line: &[u8]| {
            line.iter().filter(|byte| **byte == separator).count() + 1 == self.columns.len()
        };
        self.columns.len() > 1
            && row.bytes.contains(&b'\n')
            && row.bytes.split(|byte| *byte == b'\n').all(is_full)
    }
}
