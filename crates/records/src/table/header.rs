//! Turns the names of a table's columns into the keys of its records.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};

use crate::input::Origin;
use crate::mapping::Mapping;
use crate::{Usage, roles};

/// A table that is read or written has at most this many columns, as in Excel.
pub(super) const MOST_COLUMNS: usize = 16_384;

pub(super) struct Column {
    pub key: String,
    /// It has no name and stands before all that have one, as pandas writes its index.
    pub is_index: bool,
    /// The column at this index has the same name and is read, so the two must not disagree.
    pub twin: Option<usize>,
}

fn trimmed(name: &str) -> &str {
    name.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

/// Says whether two names differ at most in letter case and in what stands between their words.
pub(super) fn is_alike(first: &str, second: &str) -> bool {
    fn plain(name: &str) -> impl Iterator<Item = char> {
        let letters = trimmed(name).chars().flat_map(char::to_lowercase);
        letters.map(|c| if c == '-' || c.is_whitespace() { '_' } else { c })
    }
    plain(first).eq(plain(second))
}

/// Gives the usual spelling of a column that is read: the one in an option, or else the role's.
pub(super) fn known_name<'a>(name: &str, mapping: &'a Mapping) -> Option<&'a str> {
    let known = || mapping.named().chain(roles::all().map(|(role, _)| -> &str { role }));
    let exact = known().find(|known| *known == trimmed(name));
    exact.or_else(|| known().find(|known| is_alike(known, name)))
}

/// Says whether a name is empty, or is one that pandas has made up.
fn is_unnamed(name: &str) -> bool {
    name.is_empty() || name.starts_with("Unnamed: ") || name.starts_with("__index_level_")
}

/// Gives every column a key of its own. It refuses a table that lacks a column which an option needs.
pub(super) fn columns(names: &[String], origin: &Origin) -> Result<Vec<Column>> {
    if names.len() > MOST_COLUMNS {
        bail!("{} is past the limit of {MOST_COLUMNS} columns: keep fewer", origin.name);
    }
    let mapping = &origin.mapping;
    let names: Vec<_> = names.iter().map(|name| trimmed(name)).collect();
    let spelt: HashSet<_> = names.iter().copied().collect();
    // Each key has its column's index here, and the last number that a namesake was given.
    let mut taken = HashMap::<String, (usize, usize)>::new();
    let mut columns = Vec::<Column>::new();
    for (at, &name) in names.iter().enumerate() {
        // Beside a column that is spelt the usual way, one that is nearly so keeps its own name.
        let known = known_name(name, mapping).filter(|it| *it == name || !spelt.contains(it));
        let wanted = match known {
            _ if name.is_empty() => format!("column_{}", at + 1),
            known => known.unwrap_or(name).to_owned(),
        };
        let (mut key, mut twin) = (wanted.clone(), None);
        while let Some((first, number)) = taken.get_mut(&wanted) {
            // As in pandas, the second `note` is `note.1`.
            *number += 1;
            key = format!("{wanted}.{number}");
            twin = known.filter(|role| !mapping.has_chosen(role)).map(|_| *first);
            if !spelt.contains(&*key) && !taken.contains_key(&key) {
                break;
            }
        }
        taken.insert(key.clone(), (at, 0));
        let is_first = columns.last().is_none_or(|before| before.is_index);
        let is_index = is_unnamed(name)
            && (is_first || name.starts_with("__"))
            && mapping.named().all(|it| it != key);
        columns.push(Column { key, is_index, twin });
    }
    if let Some(name) = mapping.needed().iter().find(|name| !taken.contains_key(*name)) {
        let keys: Vec<_> = columns.into_iter().map(|column| column.key).collect();
        bail!(Usage(mapping.lacks(&origin.name, name, &keys)));
    }
    Ok(columns)
}

impl Column {
    /// Says whether a cell only numbers its row, and so is no part of the record.
    pub fn is_row_number(&self, cell: &str) -> bool {
        self.is_index && cell.bytes().all(|byte| byte.is_ascii_digit())
    }
}
