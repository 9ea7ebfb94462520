//! Finds a table's separator and its header among its first rows.

use anyhow::{Result, bail};

use super::header::known_name;
use super::rows::{Row, Rows};
use crate::excerpt;
use crate::input::Origin;

/// Of equally good separators the first wins. A lone column thus keeps the commas in its cells.
const SEPARATORS: [u8; 4] = *b"\t,;|";
/// The header must be among so many rows.
const HEAD_ROWS: usize = 32;

/// A dialect is the way in which one file of CSV or TSV is written.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(super) separator: u8,
    /// A space follows every separator, as people type it.
    pub(super) is_padded: bool,
    pub(super) header_line: usize,
}

/// A candidate is a row as one of the separators splits it.
struct Candidate {
    dialect: Dialect,
    /// These are the cells that are not empty.
    cells: Vec<String>,
    /// So many of them name a column that is read.
    known: usize,
    /// The row ends on this line.
    last_line: usize,
}

impl Candidate {
    /// Says whether this is clearly a row of the table that `header` begins: it has a cell of
    /// several lines, or several cells and as many as the header.
    fn is_row_under(&self, header: &Self) -> bool {
        let Dialect { separator, header_line: line, .. } = self.dialect;
        let fits = self.cells.len() > 1 && self.cells.len() == header.cells.len();
        separator == header.dialect.separator
            && line > header.dialect.header_line
            && (fits || self.last_line > line)
    }

    /// Says whether `other` is only a piece of this row's cells, cut by another separator.
    fn contains(&self, other: &Self) -> bool {
        self.dialect.separator != other.dialect.separator
            && (self.dialect.header_line..=self.last_line).contains(&other.dialect.header_line)
    }
}

/// Gives the separator that a `sep=` line names, which Excel reads.
pub(super) fn declared_separator(line: &[u8]) -> Option<u8> {
    let line = line.trim_ascii_start();
    let named = line.strip_prefix(b"\"").unwrap_or(line).strip_prefix(b"sep=")?;
    named.first().copied().filter(|byte| byte.is_ascii() && !b"\"\r\n".contains(byte))
}

impl Dialect {
    /// Takes for the header the first row that names a column which is read. A title may have such
    /// a word too, so a later row wins if it has more such names, and more cells or nothing else.
    /// Text in the first one's table does not, such as a table of Markdown in a cell.
    ///
    /// The result is `None` if `head` is not the start of a table.
    pub fn find(head: &[u8], origin: &Origin, is_named_table: bool) -> Result<Option<Self>> {
        let declared = declared_separator(head);
        let is_table = is_named_table || declared.is_some();
        let separators = declared.map_or(SEPARATORS.into(), |separator| vec![separator]);
        let mut candidates: Vec<_> =
            separators.iter().flat_map(|&it| candidates(head, it, origin, is_table)).collect();
        candidates.sort_by_key(|it| (it.dialect.header_line, usize::MAX - it.known));
        let header = candidates.iter().filter(|it| it.known > 0).reduce(|best, later| {
            let is_fuller =
                later.cells.len() > best.cells.len() || later.cells.len() == later.known;
            let is_in_a_cell =
                || candidates.iter().any(|row| row.is_row_under(best) && row.contains(later));
            if later.known > best.known && is_fuller && !is_in_a_cell() { later } else { best }
        });
        let first_line = candidates.first().map(|it| it.dialect.header_line);
        let first_row = candidates.iter().filter(|it| Some(it.dialect.header_line) == first_line);
        match (header, first_row.max_by_key(|it| it.cells.len())) {
            (None, Some(Candidate { cells, .. })) if is_table => {
                let cells: Vec<_> = cells.iter().take(12).map(|cell| excerpt(cell)).collect();
                let needed = origin.mapping.needed();
                let cure = match needed.first() {
                    Some(name) => format!("it has no column {name:?}"),
                    None => "add a header, or name the columns as in --key prompt=NAME".into(),
                };
                bail!(
                    "{} has no header with a column that gramlens reads. Its first row is \
                     {cells:?}: {cure}",
                    origin.name
                )
            }
            _ => Ok(header.map(|it| it.dialect)),
        }
    }
}

/// Says whether a header and the rows below it have a space after their separators throughout.
fn is_padded(header: &Row, below: &[Row]) -> bool {
    header.has_padding
        && (below.is_empty() || below.iter().any(|row| row.has_padding))
        && below.iter().chain([header]).all(|row| !row.is_tight)
}

/// Splits the first rows at `separator`. Unless the text `is_table` for sure, they end where JSON
/// begins.
fn candidates(head: &[u8], separator: u8, origin: &Origin, is_table: bool) -> Vec<Candidate> {
    let mut splitter = Rows::new(separator, true);
    let mut rows: Vec<_> = [head, &[]].iter().flat_map(|it| splitter.feed(it)).flatten().collect();
    rows.retain(|row| !row.is_broken && declared_separator(&row.bytes).is_none());
    let mut candidates = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        if candidates.len() == HEAD_ROWS || !is_table && matches!(row.bytes[0], b'{' | b'[') {
            break;
        }
        let mut cells = splitter.cells(row);
        cells.retain(|cell| !cell.is_empty());
        let known = cells.iter().filter(|cell| known_name(cell, &origin.mapping).is_some()).count();
        let is_padded = cells.len() > 1 && is_padded(row, &rows[at + 1..]);
        if !cells.is_empty() {
            let dialect = Dialect { separator, is_padded, header_line: row.line };
            let last_line = row.line + row.bytes.iter().filter(|byte| **byte == b'\n').count();
            candidates.push(Candidate { dialect, cells, known, last_line });
        }
    }
    candidates
}
