//! Writes rows of JSON values, with one row group in memory.
//!
//! Parquet stores each plain value of a nested column with two levels. Its definition level counts
//! the things around it that are not null or empty, and its repetition level says which of the
//! lists around it goes on.

use std::io::{self, Write};
use std::mem;

use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use crate::kind::{Kind, fields, members};

/// A row group ends when its values take about so much memory.
const GROUP_BYTES: usize = 32 << 20;

/// A leaf gathers one column of plain values. It uses the one list of values that suits its kind.
#[derive(Default)]
struct Leaf {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    booleans: Vec<bool>,
    integers: Vec<i64>,
    reals: Vec<f64>,
    texts: Vec<ByteArray>,
}

#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
    /// The value is inside so many lists.
    lists: i16,
}

pub struct Writer<'a> {
    file: SerializedFileWriter<&'a mut (dyn Write + Send)>,
    kinds: Vec<Kind>,
    leaves: Vec<Leaf>,
    bytes: usize,
}

impl<'a> Writer<'a> {
    /// Begins a file. Each column's kind must have been widened by all its values.
    pub fn new(file: &'a mut (dyn Write + Send), columns: Vec<(String, Kind)>) -> io::Result<Self> {
        let begin = || {
            let fields = columns.iter().map(|(name, kind)| kind.schema(name));
            let schema =
                Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?);
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
            SerializedFileWriter::new(file, schema.build()?.into(), properties.build().into())
        };
        let file = begin().map_err(cause)?;
        let kinds: Vec<_> = columns.into_iter().map(|(_, kind)| kind).collect();
        let leaves = (0..kinds.iter().map(Kind::leaves).sum()).map(|_| Leaf::default()).collect();
        Ok(Self { file, kinds, leaves, bytes: 0 })
    }

    /// Adds a row, which has the JSON of each column's value or none.
    pub fn push<'b>(&mut self, row: impl Iterator<Item = Option<&'b str>>) -> io::Result<()> {
        let mut leaves = &mut self.leaves[..];
        for (kind, json) in self.kinds.iter().zip(row) {
            self.bytes += add(kind, json, Levels::default(), next_leaves(&mut leaves, kind));
        }
        if self.bytes >= GROUP_BYTES { self.write_group().map_err(cause) } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.bytes > 0 {
            self.write_group().map_err(cause)?;
        }
        self.file.close().map(drop).map_err(cause)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for leaf in self.leaves.iter_mut().map(mem::take) {
            let mut column = group.next_column()?.expect("the schema has a column for each leaf");
            let (definitions, repetitions) = (Some(&*leaf.definitions), Some(&*leaf.repetitions));
            match column.untyped() {
                ColumnWriter::BoolColumnWriter(it) => {
                    it.write_batch(&leaf.booleans, definitions, repetitions)
                }
                ColumnWriter::Int64ColumnWriter(it) => {
                    it.write_batch(&leaf.integers, definitions, repetitions)
                }
                ColumnWriter::DoubleColumnWriter(it) => {
                    it.write_batch(&leaf.reals, definitions, repetitions)
                }
                ColumnWriter::ByteArrayColumnWriter(it) => {
                    it.write_batch(&leaf.texts, definitions, repetitions)
                }
                _ => unreachable!("no kind has another type"),
            }?;
            column.close()?;
        }
        self.bytes = 0;
        group.close().map(drop)
    }
}

/// Takes the leaves of `kind` off the front of `leaves`.
fn next_leaves<'a>(leaves: &mut &'a mut [Leaf], kind: &Kind) -> &'a mut [Leaf] {
    leaves.split_off_mut(..kind.leaves()).expect("there are leaves for every kind")
}

/// Adds a value to the leaves of its kind, and gives about the memory that this takes.
fn add(kind: &Kind, json: Option<&str>, around: Levels, mut leaves: &mut [Leaf]) -> usize {
    let Some(json) = json.filter(|json| *json != "null") else { return mark(around, leaves) };
    let levels = Levels { definition: around.definition + 1, ..around };
    let expected = "the kind was widened by this value";
    match kind {
        Kind::List(_) if json == "[]" => return mark(levels, leaves),
        Kind::List(kind) => {
            let lists = levels.lists + 1;
            let add_member = |(at, member): (usize, &serde_json::value::RawValue)| {
                let repetition = if at == 0 { levels.repetition } else { lists };
                let levels = Levels { definition: levels.definition + 1, repetition, lists };
                add(kind, Some(member.get()), levels, leaves)
            };
            return members(json).into_iter().enumerate().map(add_member).sum();
        }
        Kind::Struct(kinds) => {
            let fields = fields(json);
            let add_field = |(name, kind): (&String, &Kind)| {
                add(
                    kind,
                    fields.get(name).map(|it| it.get()),
                    levels,
                    next_leaves(&mut leaves, kind),
                )
            };
            return kinds.iter().map(add_field).sum();
        }
        Kind::Boolean => leaves[0].booleans.push(json == "true"),
        Kind::Integer => leaves[0].integers.push(json.parse().expect(expected)),
        Kind::Real => leaves[0].reals.push(json.parse().expect(expected)),
        Kind::Text if json.starts_with('"') => {
            let text: String = serde_json::from_str(json).expect(expected);
            leaves[0].texts.push(text.into_bytes().into());
        }
        Kind::Null | Kind::Text | Kind::Json => leaves[0].texts.push(json.into()),
    }
    mark(levels, leaves) + size_of::<ByteArray>() + json.len()
}

/// Gives each leaf these levels, and says how much memory they take.
fn mark(levels: Levels, leaves: &mut [Leaf]) -> usize {
    for leaf in &mut *leaves {
        leaf.definitions.push(levels.definition);
        leaf.repetitions.push(levels.repetition);
    }
    leaves.len() * 2 * size_of::<i16>()
}

/// Unwraps an error of the output, so that a closed pipe can be told from a full disk.
fn cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(error) => error.downcast().map_or_else(io::Error::other, |it| *it),
        other => io::Error::other(other),
    }
}
