//! Tells an input's format from its first bytes. A name can mislead: results in `x.csv` are JSON
//! Lines unless `--format` said otherwise.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::source::{Json, Origin, Source};
use crate::table::{Delimited, Dialect, Parquet};

/// One read takes about a hundred short requests, which are then tokenized together.
const READ_BYTES: usize = 16 << 10;
/// A table's header is looked for in about so many bytes.
const HEAD_BYTES: usize = 64 << 10;
const TABLE_ENDINGS: [&str; 4] = [".csv", ".tsv", ".tab", ".psv"];

type Stream = Box<dyn BufRead + Send>;

/// These are the bytes of an input, of which none has been read.
pub(super) struct Bytes {
    /// Without a file, they come from standard input.
    pub file: Option<File>,
    pub is_regular: bool,
}

/// Strips a byte order mark, and turns UTF-16 that has one into UTF-8. Invalid UTF-8 stays invalid.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

fn buffered(bytes: impl Read + Send + 'static) -> Stream {
    Box::new(BufReader::with_capacity(READ_BYTES, bytes))
}

/// Reads as far as it takes to know the format, and gives the source that reads it from the start.
pub(super) fn open(Bytes { file, is_regular }: Bytes, origin: &Origin) -> Result<Box<dyn Source>> {
    let (name, complaint) = (&origin.name, || origin.complaint());
    let mut seekable = file.as_ref().filter(|_| is_regular).and_then(|it| it.try_clone().ok());
    let mut bytes = file.map_or_else(|| buffered(io::stdin()), buffered);
    let is_gzip = bytes.fill_buf().with_context(complaint)?.starts_with(&[0x1f]);
    if is_gzip {
        (bytes, seekable) = (buffered(Gzip(MultiGzDecoder::new(bytes))), None);
    }
    let start = bytes.fill_buf().with_context(complaint)?;
    if let Some(kind) = other_format(start) {
        bail!("{name} {kind}");
    }
    if start.is_empty() {
        // To read again would make a terminal wait for a second end of input.
        return Ok(Box::new(Json { text: Box::new(io::empty()), splitter: <_>::default() }));
    }
    if start.starts_with(b"PAR1") {
        let file = seekable.map_or_else(|| copied(bytes), Ok).with_context(complaint)?;
        return Ok(Box::new(Parquet::open(file, origin)?));
    }

    let lower_name = name.to_lowercase();
    let is_named_table =
        TABLE_ENDINGS.iter().any(|it| lower_name.trim_end_matches(".gz").ends_with(it));
    let mut text = buffered(decoded(bytes));
    let may_wait = is_regular || is_gzip || is_named_table;
    let head = head(&mut text, origin, may_wait, is_named_table)?;
    let dialect = match is_json(&head, is_named_table) {
        true => None,
        false => Dialect::find(&head, origin, is_named_table)?,
    };
    let text = Box::new(Cursor::new(head).chain(text));
    Ok(match dialect {
        Some(dialect) => Box::new(Delimited::new(text, dialect)),
        None => Box::new(Json { text, splitter: <_>::default() }),
    })
}

/// Reads the start of a text. Unless it `may_wait`, it stops after the read that ends a line,
/// because the program at the other end of a pipe may be waiting for that line's result.
fn head(text: &mut Stream, origin: &Origin, may_wait: bool, is_table: bool) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    loop {
        let length = head.len();
        origin.next_bytes(text, |bytes| head.extend(bytes))?;
        let content = head.trim_ascii_start();
        let has_line = content.iter().any(|byte| b"\r\n".contains(byte));
        let is_enough = !may_wait && has_line && !content.starts_with(b"sep=");
        if head.len() == length || head.len() >= HEAD_BYTES || is_enough || is_json(&head, is_table)
        {
            return Ok(head);
        }
    }
}

fn is_json(head: &[u8], is_named_table: bool) -> bool {
    match head.trim_ascii_start() {
        [b'{', ..] => true,
        // A table's title may stand in brackets.
        [b'[', rest @ ..] => {
            !is_named_table || matches!(rest.trim_ascii_start(), [b'{' | b']', ..])
        }
        _ => false,
    }
}

/// Parquet is read from its end, so a pipe of it is first copied to a file without a name.
fn copied(mut bytes: Stream) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut bytes, &mut file)?;
    Ok(file)
}

/// Recognises by its first bytes an input that is not read, and says what it is and how to cure it.
fn other_format(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [b'(', 0xb5, b'/', 0xfd, ..]
        | [0xfd, b'7', b'z', ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
        | [0x1f, 0x8b, ..] => "is compressed, and not just once with gzip: decompress it first",
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "is an Excel or ZIP file: save it as CSV in UTF-8, or unpack it"
        }
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            "is an Arrow file: save it as Parquet"
        }
        [1..=0x7f, 0, ..] | [0, 1..=0x7f, ..] | [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            "seems to be UTF-32, or UTF-16 without a byte order mark: save it as UTF-8"
        }
        _ => return None,
    })
}

/// This decoder's errors name gzip as their cause.
struct Gzip(MultiGzDecoder<Stream>);

impl Read for Gzip {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes).map_err(|error| {
            let message = format!("its gzip is damaged or cut short ({error}): copy it again");
            if error.raw_os_error().is_some() { error } else { io::Error::other(message) }
        })
    }
}
