//! Cuts CSV into rows, and a row into cells.
//!
//! The `csv` crate reports no misplaced quote: one that is never closed takes the rest of the file
//! for its cell. So this follows the quotes itself, and hands that crate only rows in which they
//! pair up. A broken row then costs no other.

use std::collections::VecDeque;
use std::mem;

use csv::{ByteRecord, ReaderBuilder, Trim};

use crate::input::RECORD_BYTES;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A row is the bytes of one record without its line end, cut off one past the limit of its size.
#[derive(Default)]
pub(super) struct Row {
    /// The row starts on this line, counted from 1.
    pub line: usize,
    pub bytes: Vec<u8>,
    /// Its quotes do not pair up. It is then only its first line.
    pub is_broken: bool,
    /// A space follows some separator.
    pub has_padding: bool,
    /// Some cell without quotes follows its separator without a space.
    pub is_tight: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    CellStart,
    Plain,
    Quoted,
    /// A quote has ended the cell, unless another follows it.
    Closed,
    /// Spaces have followed that quote.
    Padding,
    Broken,
}

pub(super) struct Rows {
    separator: u8,
    /// The spaces around a cell are then no part of it, as in `a, "b"`.
    is_padded: bool,
    parser: csv::Reader<VecDeque<u8>>,
    state: State,
    row: Row,
    /// The open row's first line ends at this index, if the row goes on after it.
    first_line_end: Option<usize>,
    line_ends: usize,
    previous: u8,
    waiting: VecDeque<u8>,
    /// So many more bytes may be read a second time. That keeps the time linear in the input.
    allowance: usize,
    done: Vec<Row>,
}

fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

impl Rows {
    pub fn new(separator: u8, is_padded: bool) -> Self {
        let mut parser = ReaderBuilder::new();
        parser.delimiter(separator).has_headers(false).flexible(true);
        parser.trim(if is_padded { Trim::All } else { Trim::None });
        Self {
            separator,
            is_padded,
            parser: parser.from_reader(VecDeque::new()),
            state: State::default(),
            row: Row { line: 1, ..Row::default() },
            first_line_end: None,
            line_ends: 0,
            previous: 0,
            waiting: VecDeque::new(),
            allowance: 4 * RECORD_BYTES,
            done: Vec::new(),
        }
    }

    /// Gives the rows that these bytes complete. No bytes stand for the end of the input. It fails
    /// with the line at which unclosed quotes have become too many to read on.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Vec<Row>, usize> {
        self.allowance += bytes.len();
        self.waiting.extend(bytes);
        loop {
            while let Some(byte) = self.waiting.pop_front() {
                self.step(byte);
                let is_endless = self.row.bytes.len() > RECORD_BYTES;
                if self.state == State::Broken || is_endless {
                    self.back_to_second_line()?;
                }
            }
            if !bytes.is_empty() {
                return Ok(mem::take(&mut self.done));
            }
            if self.state == State::Quoted {
                self.state = State::Broken;
            }
            if self.state != State::Broken || !self.back_to_second_line()? {
                self.end_row();
                return Ok(mem::take(&mut self.done));
            }
        }
    }

    /// Splits a row that is not broken.
    pub fn cells(&mut self, row: &Row) -> Vec<String> {
        self.parser.get_mut().extend(row.bytes.iter().chain(b"\n"));
        let mut cells = ByteRecord::new();
        self.parser.read_byte_record(&mut cells).expect("a flexible reader of memory cannot fail");
        cells.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect()
    }

    fn step(&mut self, byte: u8) {
        use State::*;
        let previous = mem::replace(&mut self.previous, byte);
        self.line_ends += usize::from(ends_line(byte) && [previous, byte] != *b"\r\n");
        if ends_line(byte) && self.state != Quoted {
            return self.end_row();
        }
        let is_padding = byte == b' ' && self.is_padded;
        if self.state == CellStart && previous == self.separator {
            self.row.has_padding |= byte == b' ';
            self.row.is_tight |= ![b' ', b'"', self.separator].contains(&byte);
        }
        self.state = match (self.state, byte) {
            (Broken, _) => Broken,
            (Quoted, b'"') => Closed,
            (Quoted, _) | (CellStart | Closed, b'"') => Quoted,
            _ if byte == self.separator => CellStart,
            (CellStart, _) if is_padding => return,
            (Closed | Padding, _) if is_padding => Padding,
            (Closed | Padding, _) => Broken,
            (CellStart | Plain, _) => Plain,
        };
        if ends_line(byte) {
            self.first_line_end.get_or_insert(self.row.bytes.len());
        }
        if self.row.bytes.len() <= RECORD_BYTES {
            self.row.bytes.push(byte);
        }
        // Files that were joined have a mark before each header.
        if self.row.bytes == BYTE_ORDER_MARK {
            (self.row.bytes, self.state) = (Vec::new(), CellStart);
        }
    }

    /// Ends the open row as a broken one at its first line, and reads the rest of it again. It does
    /// nothing, and gives false, if the row has only one line so far.
    fn back_to_second_line(&mut self) -> Result<bool, usize> {
        let Some(end) = self.first_line_end else {
            if self.state == State::Quoted {
                self.state = State::Broken;
            }
            return Ok(false);
        };
        let rest = self.row.bytes.split_off(end);
        self.allowance = self.allowance.checked_sub(rest.len()).ok_or(self.row.line)?;
        rest.into_iter().rev().for_each(|byte| self.waiting.push_front(byte));
        (self.state, self.line_ends, self.previous) = (State::Broken, self.row.line - 1, 0);
        self.first_line_end = None;
        Ok(true)
    }

    fn end_row(&mut self) {
        let next = Row { line: self.line_ends + 1, ..Row::default() };
        let row = mem::replace(&mut self.row, next);
        let is_broken = mem::take(&mut self.state) == State::Broken;
        self.first_line_end = None;
        if !row.bytes.is_empty() {
            self.done.push(Row { is_broken, ..row });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives each row as `line:cell|cell`, or a broken one as `line!bytes`, and checks that feeding
    /// byte by byte gives the same.
    fn split(input: &str, is_padded: bool) -> Vec<String> {
        let [whole, bytewise] = [input.len(), 1].map(|size| {
            let mut rows = Rows::new(b',', is_padded);
            let feeds = input.as_bytes().chunks(size).chain([&[][..]]);
            let all: Vec<_> = feeds.flat_map(|bytes| rows.feed(bytes).unwrap()).collect();
            let show = |row: &Row| match row.is_broken {
                true => format!("{}!{}", row.line, String::from_utf8_lossy(&row.bytes)),
                false => format!("{}:{}", row.line, rows.cells(row).join("|")),
            };
            all.iter().map(show).collect::<Vec<_>>()
        });
        assert_eq!(whole, bytewise);
        whole
    }

    #[test]
    fn quoted_cell_keeps_its_line_ends_and_each_counts_once() {
        let input = "a,\"b\r\n\"\"c\"\",\"\r\n\r\n5\" disk, d \r\"\"\n\u{feff}\"e\"";
        assert_eq!(split(input, false), ["1:a|b\r\n\"c\",", "4:5\" disk| d ", "5:", "6:e"]);
    }

    #[test]
    fn unpaired_quote_swallows_no_other_row() {
        assert_eq!(split("a,\"b\r\nc,d\r\ne", false), ["1!a,\"b", "2:c|d", "3:e"]);
        assert_eq!(split("\"a\nb\n\"c\nd\",e\nf", false), ["1!\"a", "2:b", "3:c\nd|e", "5:f"]);
        assert_eq!(
            split("\"a \"b\" c\",\"d\ne\n\"f", false),
            ["1!\"a \"b\" c\",\"d", "2:e", "3!\"f"]
        );
    }

    #[test]
    fn padding_is_no_part_of_a_cell() {
        assert_eq!(split("a , \"b, c\" ,  d\n", true), ["1:a|b, c|d"]);
    }

    #[test]
    fn quotes_that_never_close_are_not_read_again_without_end() {
        let mut rows = Rows { allowance: 0, ..Rows::new(b',', false) };
        assert_eq!(rows.feed(&b"a\",\"b\n".repeat(100)).map(|rows| rows.len()), Ok(0));
        assert_eq!(rows.feed(b"").map(|rows| rows.len()), Err(2));
    }
}
