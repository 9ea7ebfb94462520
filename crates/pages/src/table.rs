//! Tables of figures, which go on a page or to a terminal.

use gramlens_fit::auroc::Estimate;

use crate::page::Cell;

type Row = Vec<Cell>;

pub(crate) struct Table {
    /// The header is empty if the rows speak for themselves.
    pub header: Row,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn aligned(&self) -> String {
        let rows = [&self.header].into_iter().chain(&self.rows).filter(|row| !row.is_empty());
        let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.iter().map(Cell::plain))));
        let width =
            |at| rows.iter().filter_map(|row| row.get(at)).map(String::len).max().unwrap_or(0);
        let line = |row: &Vec<String>| {
            let cells = row.iter().enumerate().map(|(at, cell)| format!("{cell:0$}  ", width(at)));
            format!("{}\n", cells.collect::<String>().trim_end())
        };
        rows.iter().map(line).collect()
    }
}

pub(crate) fn figure(Estimate { value, interval: [low, high] }: Estimate) -> Cell {
    match (value.is_nan(), low.is_nan()) {
        (true, _) => "-".into(),
        (_, true) => format!("{value:.3}").into(),
        _ => Cell::from(format!("{value:.3}")).note(format!("[{low:.3}, {high:.3}]")),
    }
}

pub(crate) fn row(name: &str, cells: impl IntoIterator<Item = impl Into<Cell>>) -> Row {
    [name.into()].into_iter().chain(cells.into_iter().map(Into::into)).collect()
}
