//! Turns a file of results into a table. It is read twice, since only its last record settles the
//! columns.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};

use gramlens_parquet::{Kind, Writer};
use indexmap::IndexMap;

use super::escape::{ESCAPED, escaped, is_formula};
use super::header::MOST_COLUMNS;
use crate::Record;
use crate::roles::{self, Shape};

/// The objects under these keys always have the same fields, so Parquet gets them as structs.
const STRUCTS: [&str; 8] = [
    "messages",
    "warnings",
    "log_prob",
    "normalized",
    "numbers",
    "per_token",
    "token_risks",
    "sentence_risks",
];

/// Results can be written in these formats, beside JSON Lines.
#[derive(Clone, Copy, PartialEq)]
pub enum TableFormat {
    Csv,
    Parquet,
}

impl TableFormat {
    /// Writes the JSON Lines in `lines` to `table`.
    pub(crate) fn write(self, lines: &File, table: &mut (dyn Write + Send)) -> io::Result<()> {
        match self {
            Self::Csv => write_csv(lines, table),
            Self::Parquet => write_parquet(lines, table),
        }
    }
}

fn each_record(mut lines: &File, mut take: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
    lines.rewind()?;
    BufReader::new(lines).lines().try_for_each(|line| take(Record::read(&line?).0))
}

/// Gives each key of the records, with what `note` has gathered from its values.
fn survey<T: Default>(
    lines: &File,
    mut note: impl FnMut(&mut T, &str, &str),
) -> io::Result<IndexMap<String, T>> {
    let mut columns = IndexMap::<String, T>::new();
    each_record(lines, |record| {
        // A new key follows the one before it in its record. That keeps a result's own keys
        // between `token_count` and `warnings`, where a later run looks for them.
        let mut next = 0;
        for (key, value) in record.all_entries() {
            let at = columns.get_index_of(key).unwrap_or_else(|| {
                let at = if key == "error" { columns.len() } else { next };
                columns.shift_insert(at, key.into(), T::default());
                at
            });
            note(&mut columns[at], key, value.get());
            next = at + 1;
            if columns.len() > MOST_COLUMNS {
                let limit = format!("the keys are past the limit of {MOST_COLUMNS} columns");
                return Err(io::Error::other(limit));
            }
        }
        Ok(())
    })?;
    if columns.is_empty() {
        columns.insert("id".into(), T::default());
    }
    Ok(columns)
}

/// Gives a string's text, and any other value as JSON.
fn cell(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.into())
}

fn write_csv(lines: &File, table: &mut dyn Write) -> io::Result<()> {
    let mut has_formula = false;
    let columns = survey(lines, |(), key, json| {
        has_formula =
            has_formula || is_formula(key) || json.starts_with('"') && is_formula(&cell(json));
    })?;
    // A list that an earlier table has left in the records would be taken for this table's.
    let keys: Vec<_> = columns.keys().filter(|key| !has_formula || *key != ESCAPED).collect();
    let mut writer = csv::Writer::from_writer(table);
    let names = keys.iter().map(|&key| if is_formula(key) { escaped(key) } else { key.clone() });
    writer.write_record(names.chain(has_formula.then(|| ESCAPED.into()))).map_err(cause)?;
    each_record(lines, |record| {
        let (mut cells, mut escaped_keys) = (Vec::new(), Vec::new());
        for key in &keys {
            let json = record.get(key).unwrap_or(r#""""#);
            let mut text = cell(json);
            if json.starts_with('"') && is_formula(&text) {
                text = escaped(&text);
                escaped_keys.push(key);
            }
            cells.push(text);
        }
        if has_formula {
            let list = (!escaped_keys.is_empty()).then(|| serde_json::json!(escaped_keys));
            cells.push(list.map(|list| list.to_string()).unwrap_or_default());
        }
        writer.write_record(cells).map_err(cause)
    })?;
    writer.flush()
}

/// Unwraps an error of the output, so that a closed pipe can be told from a full disk.
fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn write_parquet(lines: &File, table: &mut (dyn Write + Send)) -> io::Result<()> {
    // These are read as texts, so the number 2.50 under one of them must keep its zero.
    let is_text = |key: &str| {
        matches!(roles::shape(key), Some(Shape::Text | Shape::Name | Shape::Texts))
            || ["options", "alternatives"].contains(&key)
    };
    let columns = survey(lines, |kind: &mut Kind, key, json| {
        kind.widen(json, is_text(key), STRUCTS.contains(&key));
    })?;
    let keys: Vec<_> = columns.keys().cloned().collect();
    let mut writer = Writer::new(table, columns.into_iter().collect())?;
    each_record(lines, |record| writer.push(keys.iter().map(|key| record.get(key))))?;
    writer.finish()
}
