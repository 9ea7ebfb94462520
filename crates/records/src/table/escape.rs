//! Keeps a spreadsheet from taking text for a formula, in a way that can be undone.
//!
//! Such a text gets an apostrophe before it. Other files have texts that begin so of themselves, so
//! a further column lists the cells of each row that got one, and only those lose it again.

use super::header::{Column, is_alike};

/// This column lists the keys of a row's escaped cells, as JSON.
pub(super) const ESCAPED: &str = "escaped_cells";

/// Says whether a spreadsheet might evaluate a text. A plain number such as `-7` is harmless.
pub(super) fn is_formula(text: &str) -> bool {
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
            && !is_number()
}

pub(super) fn escaped(text: &str) -> String {
    format!("'{text}")
}

/// Takes the apostrophes off the names in a header that gramlens wrote.
pub(super) fn original_names(mut names: Vec<String>) -> Vec<String> {
    if names.iter().any(|name| name == ESCAPED) {
        for name in names.iter_mut().filter(|it| it.strip_prefix('\'').is_some_and(is_formula)) {
            name.remove(0);
        }
    }
    names
}

/// Takes the apostrophes off a row's cells, and empties the cell that lists them.
pub(super) fn restore(columns: &[Column], cells: &mut [String]) {
    let Some(list) = columns.iter().position(|column| column.key == ESCAPED) else { return };
    let Ok(keys) = serde_json::from_str::<Vec<String>>(&cells[list]) else { return };
    cells[list].clear();
    for (column, cell) in columns.iter().zip(cells) {
        let is_listed = keys.iter().any(|key| is_alike(key, &column.key));
        if is_listed && cell.strip_prefix('\'').is_some_and(is_formula) {
            cell.remove(0);
        }
    }
}
