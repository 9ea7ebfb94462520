//! The records of a file or a pipe, read as they arrive.

use std::collections::VecDeque;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use same_file::Handle;

use crate::mapping::Mapping;
use crate::split::{RECORD_BYTES, Splitter};
use crate::{CONTEXT_KEY, Record, Usage};

/// One read takes about a hundred short requests, which are then tokenized together.
const READ_BYTES: usize = 16 << 10;

/// Strips a byte order mark, and turns UTF-16 that has one into UTF-8. Invalid UTF-8 stays invalid.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// An entry is one record of the input, with its place there.
pub struct Entry {
    /// The records are numbered from 1.
    pub number: usize,
    /// The record starts on this line of the input.
    pub line: usize,
    pub bytes: usize,
    /// This has its keys, as far as they could be read.
    pub record: Record,
    /// This says why it could not be read to its end.
    pub fault: Option<String>,
}

impl Entry {
    /// Parses one record. Empty bytes stand for the missing end of an array.
    pub fn new(number: usize, line: usize, bytes: &[u8]) -> Self {
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let (record, syntax) = Record::read(text);
        let fault = if bytes.is_empty() {
            Some("the array has no closing ]: the input may be cut short".into())
        } else if bytes.len() > RECORD_BYTES {
            let limit = RECORD_BYTES >> 20;
            Some(format!("the record is past the limit of {limit} MiB: shorten it"))
        } else if let Some(byte) = bytes.get(text.len()) {
            Some(format!("the byte {byte:#04X} is not UTF-8: save the file as UTF-8"))
        } else {
            syntax.err()
        };
        Self { number, line, bytes: bytes.len(), record, fault }
    }

    /// Gives the record if all of it could be read, and otherwise the fault.
    pub fn whole(&self) -> Result<&Record, String> {
        self.fault.clone().map_or(Ok(&self.record), Err)
    }

    /// Puts the entry's line before a message, as every kind of output does.
    pub fn located(&self, message: impl Display) -> String {
        format!("line {}: {message}", self.line)
    }
}

/// An input is a file or a pipe of records, as JSON Lines or as one JSON array.
pub struct Input {
    name: String,
    /// Only a regular file has an identity.
    identity: Option<Handle>,
    /// The reader is dropped at the end of the input.
    reader: Option<BufReader<Box<dyn Read + Send>>>,
    splitter: Splitter,
    ready: VecDeque<Entry>,
    count: usize,
    /// It ends after so many records.
    most: usize,
    mapping: Mapping,
    default_context: Option<String>,
}

impl Input {
    /// Opens a file. `-` is standard input, and so is no path, unless that is a terminal.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        Self::open_mapped(path, Mapping::default(), |_| {})
    }

    /// Opens a user's file, whose keys need `mapping`. `tell` gets remarks about what was read.
    pub fn open_mapped(path: Option<&Path>, mapping: Mapping, _tell: fn(&str)) -> Result<Self> {
        if path.is_none() && io::stdin().is_terminal() {
            bail!(Usage(
                "no input: name a file of requests, pipe them in, or type them after -".into()
            ));
        }
        let (name, handle, reader): (_, _, Box<dyn Read + Send>) = match path {
            Some(path) if path != Path::new("-") => {
                let name = path.display().to_string();
                if path.is_dir() {
                    bail!("{name} is a directory: name a file of requests");
                }
                let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
                (name, file.try_clone().and_then(Handle::from_file), Box::new(decoded(file)))
            }
            _ => ("the input".into(), Handle::stdin(), Box::new(decoded(io::stdin()))),
        };
        let is_file = |handle: &Handle| handle.as_file().metadata().is_ok_and(|it| it.is_file());
        let mut input = Self {
            name,
            identity: handle.ok().filter(is_file),
            reader: Some(BufReader::with_capacity(READ_BYTES, reader)),
            splitter: Splitter::default(),
            ready: VecDeque::new(),
            count: 0,
            most: usize::MAX,
            mapping,
            default_context: None,
        };
        if input.is_regular_file() {
            // A file of the wrong kind is refused before a model is downloaded for it.
            input.wait()?;
        }
        Ok(input)
    }

    /// Ends the input after `most` records. None may have been taken yet.
    pub fn first(mut self, most: usize) -> Self {
        self.ready.truncate(most);
        Self { most, ..self }
    }

    /// Names the key that holds the passages of each record that names none. No entry may have been
    /// taken yet.
    pub fn default_context(&mut self, key: &str) {
        self.default_context = Some(key.into());
    }

    /// Says whether all of it is there already, so that reading never waits on another program.
    pub fn is_regular_file(&self) -> bool {
        self.identity.is_some()
    }

    /// Says whether `other` is this very file, under whichever name.
    pub(crate) fn is(&self, other: &Handle) -> bool {
        self.identity.as_ref() == Some(other)
    }

    /// Waits for the next entry, and gives `None` at the end.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.wait()?;
        Ok(self.ready.pop_front().map(|entry| self.mapped(entry)))
    }

    /// Gives the entries that have arrived: at least one, unless the input has ended.
    pub fn next_entries(&mut self) -> Result<Vec<Entry>> {
        self.wait()?;
        Ok(std::mem::take(&mut self.ready).into_iter().map(|entry| self.mapped(entry)).collect())
    }

    fn mapped(&mut self, mut entry: Entry) -> Entry {
        self.mapping.apply(&mut entry.record);
        if let (Some(key), None) = (&self.default_context, entry.record.get(CONTEXT_KEY)) {
            entry.record.set(CONTEXT_KEY, key);
        }
        entry
    }

    fn wait(&mut self) -> Result<()> {
        while self.ready.is_empty()
            && self.count < self.most
            && let Some(reader) = &mut self.reader
        {
            let bytes = reader.fill_buf().with_context(|| format!("cannot read {}", self.name))?;
            let (mut pieces, length) = (self.splitter.feed(bytes), bytes.len());
            reader.consume(length);
            if length == 0 {
                pieces.extend(self.splitter.finish());
                self.reader = None;
            }
            for piece in pieces.into_iter().take(self.most - self.count) {
                if self.count == 0
                    && let Some(kind) = other_format(&self.name, &piece.bytes)
                {
                    bail!("{} {kind}", self.name);
                }
                self.count += 1;
                self.ready.push_back(Entry::new(self.count, piece.line, &piece.bytes));
            }
        }
        Ok(())
    }
}

/// Recognises by its first bytes an input that is not JSON, and says what it is and how to cure it.
fn other_format(name: &str, first: &[u8]) -> Option<&'static str> {
    let is_column = |field: &str| {
        let name = field.trim_matches(['"', ' ']).to_lowercase();
        ["id", "prompt", "question", "response", "answer", "messages", "tokens"].contains(&&*name)
    };
    let is_table = || {
        [".csv", ".tsv"].iter().any(|ending| name.to_lowercase().ends_with(ending))
            || first.starts_with(b"sep=")
            || String::from_utf8_lossy(first).split([',', ';', '\t']).any(is_column)
    };
    match first {
        [0x1f, 0x8b, ..] | [b'(', 0xb5, b'/', 0xfd, ..] => {
            Some("is compressed: decompress it first")
        }
        [b'P', b'A', b'R', b'1', ..] | [b'P', b'K', 3, 4, ..] => {
            Some("is a Parquet, Excel or ZIP file: export it as JSON Lines")
        }
        [b'{', 0, ..] | [b'[', 0, ..] | [0, b'{' | b'[', ..] => {
            Some("seems to be UTF-32, or UTF-16 without a byte order mark: save it as UTF-8")
        }
        [b'{' | b'[', ..] => None,
        _ if is_table() => Some(
            "is CSV or a table like it, but requests are JSON Lines: convert it, for example with \
             pandas.read_csv(IN, dtype=str).to_json(OUT, orient=\"records\", lines=True)",
        ),
        _ => None,
    }
}
