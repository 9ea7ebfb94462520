//! Cuts a stream of bytes into records: the lines of JSON Lines, or the elements of one array.
//!
//! A JSON parser would stop at the first mistake and hold a whole array in memory. This follows
//! only strings and brackets, so that a broken record costs no other, and it is fed whatever has
//! arrived, so that a finished record never waits for more input.

use super::RECORD_BYTES;

/// A piece is a record's bytes, cut off one past the limit of its size.
#[derive(Debug, Default)]
pub(crate) struct Piece {
    /// The record starts on this line, counted from 1.
    pub line: usize,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Layout {
    /// No record has come yet, or an array has just ended.
    #[default]
    Unknown,
    /// A `[` has opened either an array of records or a line that is no record.
    Bracket,
    Array,
    Lines,
}

/// This is the state of a record that has begun and not yet ended.
#[derive(Default)]
struct Open {
    piece: Piece,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// This is the last byte that was not white space.
    last: u8,
    /// It has gone on past the end of a line.
    wrapped: bool,
}

impl Open {
    fn new(line: usize) -> Self {
        Self { piece: Piece { line, bytes: Vec::new() }, ..Self::default() }
    }

    fn push(&mut self, byte: u8) {
        if self.piece.bytes.len() <= RECORD_BYTES {
            self.piece.bytes.push(byte);
        }
        match byte {
            b'"' if !self.escaped => self.in_string = !self.in_string,
            b'{' | b'[' if !self.in_string => self.depth += 1,
            b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.escaped = self.in_string && byte == b'\\' && !self.escaped;
        if !byte.is_ascii_whitespace() {
            self.last = byte;
        }
    }

    /// Says whether a `{` here cannot be part of this record: it is whole, or it is an element of
    /// an array that has lost its last brace.
    fn is_over(&self, in_array: bool) -> bool {
        let is_object = self.piece.bytes[0] == b'{' && !self.in_string;
        is_object && (self.depth == 0 || in_array && self.depth == 1 && self.last == b',')
    }

    /// Says, at the end of a line, whether this looks like an object laid out over several.
    fn goes_on(&self) -> bool {
        let is_open = self.piece.bytes[0] == b'{' && self.depth > 0 && !self.in_string;
        is_open && (self.wrapped || matches!(self.last, b'{' | b'[' | b','))
    }
}

#[derive(Default)]
pub(crate) struct Splitter {
    layout: Layout,
    open: Option<Open>,
    line_ends: usize,
    previous: u8,
    pieces: Vec<Piece>,
}

fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

impl Splitter {
    /// Gives the records that these bytes complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Piece> {
        for &byte in bytes {
            self.step(byte);
            self.line_ends += usize::from(ends_line(byte) && [self.previous, byte] != *b"\r\n");
            self.previous = byte;
        }
        std::mem::take(&mut self.pieces)
    }

    /// Gives what is left at the end of the input. An array that stops between two records leaves
    /// an empty piece, so that a cut file does not pass for a whole one.
    pub fn finish(&mut self) -> Option<Piece> {
        let unclosed = matches!(self.layout, Layout::Array | Layout::Bracket);
        let end = unclosed.then(|| Open::new(self.line_ends + 1));
        self.open.take().or(end).map(|open| open.piece)
    }

    fn step(&mut self, byte: u8) {
        let in_array = self.layout == Layout::Array;
        if byte == b'{' && self.open.as_ref().is_some_and(|open| open.is_over(in_array)) {
            self.close();
        }
        match (self.layout, byte) {
            (Layout::Unknown, b'[') => self.layout = Layout::Bracket,
            (Layout::Unknown, _) if byte.is_ascii_whitespace() => {}
            (Layout::Bracket, b' ' | b'\t') => {}
            (Layout::Array, _) | (Layout::Bracket, b'{' | b']' | b'\n' | b'\r') => {
                self.layout = Layout::Array;
                self.step_in_array(byte);
            }
            (layout, _) => {
                self.layout = Layout::Lines;
                if layout == Layout::Bracket {
                    self.push(b'[');
                }
                self.step_in_lines(byte);
            }
        }
    }

    fn step_in_array(&mut self, byte: u8) {
        let between = self.open.as_ref().is_none_or(|open| open.depth == 0 && !open.in_string);
        if between && matches!(byte, b',' | b']') {
            self.close();
            if byte == b']' {
                self.layout = Layout::Unknown;
            }
        } else if let Some(open) = self.push(byte) {
            let is_whole = byte == b'}' && open.depth == 0 && !open.in_string;
            // No string has a line end in it: one that seems to has lost a quote.
            if is_whole || open.in_string && ends_line(byte) {
                self.close();
            }
        }
    }

    fn step_in_lines(&mut self, byte: u8) {
        // A laid-out object indents its lines. One that is followed by anything else was cut short.
        if ends_line(self.previous) && !byte.is_ascii_whitespace() && !b"\"}]".contains(&byte) {
            self.close();
        }
        match &mut self.open {
            // A laid-out array after a title or a comment.
            Some(open) if ends_line(byte) && open.piece.bytes == b"[" => {
                (self.open, self.layout) = (None, Layout::Array);
            }
            Some(open) if ends_line(byte) && !open.goes_on() => self.close(),
            Some(open) => {
                open.wrapped |= ends_line(byte);
                open.push(byte);
            }
            None => _ = self.push(byte),
        }
    }

    /// Adds a byte to the open record. White space begins none.
    fn push(&mut self, byte: u8) -> Option<&Open> {
        if self.open.is_none() && byte.is_ascii_whitespace() {
            return None;
        }
        let open = self.open.get_or_insert_with(|| Open::new(self.line_ends + 1));
        open.push(byte);
        Some(open)
    }

    fn close(&mut self) {
        self.pieces.extend(self.open.take().map(|open| open.piece));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives each piece as `line:text`, and checks that feeding byte by byte gives the same.
    fn split(input: &str) -> Vec<String> {
        let [whole, bytewise] = [input.len().max(1), 1].map(|size| {
            let mut splitter = Splitter::default();
            let mut pieces: Vec<_> =
                input.as_bytes().chunks(size).flat_map(|bytes| splitter.feed(bytes)).collect();
            pieces.extend(splitter.finish());
            let show = |piece: Piece| {
                format!("{}:{}", piece.line, String::from_utf8(piece.bytes).unwrap().trim_end())
            };
            pieces.into_iter().map(show).collect::<Vec<_>>()
        });
        assert_eq!(whole, bytewise);
        whole
    }

    #[test]
    fn any_line_end_counts_once_and_blank_lines_are_skipped() {
        assert_eq!(split("\n {}\r\n\r\n \t\n{}\r{}"), ["2:{}", "5:{}", "6:{}"]);
        assert_eq!(split(" \n"), [""; 0]);
    }

    #[test]
    fn broken_line_swallows_no_other() {
        for broken in
            [r#"{"a": "b"#, r#"{"a": 1,"#, r#"{"a": ["#, "{", "{{", "{} x", "[1, 2]", "\""]
        {
            assert_eq!(split(&format!("{broken}\n{{}}\n")), [&format!("1:{broken}"), "2:{}"]);
        }
        assert_eq!(split("{}\n[{}, {}]\n{}"), ["1:{}", "2:[{}, {}]", "3:{}"]);
    }

    #[test]
    fn files_joined_without_a_line_end_keep_their_records_apart() {
        assert_eq!(split("{\"a\": \"}{\"}{}\n"), ["1:{\"a\": \"}{\"}", "1:{}"]);
    }

    #[test]
    fn element_without_its_last_brace_swallows_no_other() {
        assert_eq!(
            split(r#"[{"a": [1, {}], {"b": {}}]"#),
            [r#"1:{"a": [1, {}],"#, r#"1:{"b": {}}"#]
        );
    }

    #[test]
    fn object_may_be_laid_out_over_lines() {
        let object = "{\n  \"a\": [\n    {\"b\": \"}\"}\n  ]\n}";
        let expected = [format!("1:{object}"), format!("6:{object}")];
        assert_eq!(split(&format!("{object}\n{object}\n")), expected);
        assert_eq!(split("{\"a\": 1,\r\n \"b\": 2}"), ["1:{\"a\": 1,\r\n \"b\": 2}"]);
    }

    #[test]
    fn array_is_cut_at_its_own_commas_only() {
        let object = r#"{"a": [1, {}], "b": "},]\"\\"}"#;
        let pieces = split(&format!(" [ {object},\n7, \"a,b\", [1, 2],{{}}\n]\n"));
        assert_eq!(pieces, [&format!("1:{object}"), "2:7", "2:\"a,b\"", "2:[1, 2]", "2:{}"]);
        assert_eq!(split("[]"), [""; 0]);
    }

    #[test]
    fn text_around_an_array_costs_none_of_its_elements() {
        let pieces = split("```json\r\n[\r\n {},\r\n {}\r\n]\r\n```");
        assert_eq!(pieces, ["1:```json", "3:{}", "4:{}", "6:```"]);
    }

    #[test]
    fn array_that_is_cut_short_leaves_a_trace() {
        assert_eq!(split("[{},\n"), ["1:{}", "2:"]);
        assert_eq!(split("[{},\n{\"a"), ["1:{}", "2:{\"a"]);
    }

    #[test]
    fn finished_record_waits_for_no_more_input() {
        for input in ["{}\n", "[{}", "{\"a\n", "{\n}\n"] {
            assert_eq!(Splitter::default().feed(input.as_bytes()).len(), 1, "{input}");
        }
    }

    #[test]
    fn endless_line_is_not_kept() {
        let mut splitter = Splitter::default();
        splitter.feed(&vec![b'x'; 2 * RECORD_BYTES]);
        let sizes: Vec<_> =
            splitter.feed(b"\n{}\n").iter().map(|piece| piece.bytes.len()).collect();
        assert_eq!(sizes, [RECORD_BYTES + 1, 2]);
    }
}
