//! One mapped GGUF file: its metadata, and where its tensors lie.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

use super::encodings::Encoding;
use super::values::{Cursor, Form, FromItem};
use crate::checkpoint::files::damaged;
use crate::checkpoint::mapping::{map, release};
use crate::error::{Error, Result};

pub(in crate::checkpoint) const MAGIC: &[u8; 4] = b"GGUF";

// A file's counts are checked against these, which are many times those of real models.
const MAX_KEYS: usize = 1 << 14;
const MAX_TENSORS: usize = 1 << 16;
/// ggml's tensors have at most so many axes.
const MAX_AXES: u32 = 4;
/// The most bytes of metadata. The largest vocabularies take about 16 MB.
const MAX_METADATA: usize = 1 << 27;

pub(super) struct Part {
    pub map: Mmap,
    /// The offset of each key's value. Values are read from the map when they are asked for.
    keys: BTreeMap<String, usize>,
    pub tensors: BTreeMap<String, Stored>,
}

pub(super) struct Stored {
    /// The number of its type.
    pub kind: u32,
    pub encoding: Encoding,
    /// The columns come last, as in transformers. The file lists them first.
    pub shape: Vec<usize>,
    pub range: Range<usize>,
}

/// Why a file is refused. Each text completes a sentence about the file.
enum Fault {
    Damaged(String),
    /// This text has its own cure.
    Unsupported(String),
}

impl From<String> for Fault {
    fn from(fault: String) -> Self {
        Self::Damaged(fault)
    }
}

impl Part {
    /// Maps a file, and checks all of its header against its length.
    pub fn open(path: &Path) -> Result<Self> {
        let mut this = Self { map: map(path)?, keys: BTreeMap::new(), tensors: BTreeMap::new() };
        match this.read_header() {
            Ok(()) => {
                this.release();
                Ok(this)
            }
            Err(Fault::Damaged(fault)) => Err(damaged(path, &this.map, &fault)),
            Err(Fault::Unsupported(fault)) => {
                Err(Error::Model(format!("{} {fault}", path.display())))
            }
        }
    }

    /// Gives back all the pages that have been read.
    pub fn release(&self) {
        release(&self.map, 0..self.map.len());
    }

    fn read_header(&mut self) -> Result<(), Fault> {
        let mut cursor = Cursor { bytes: &self.map, at: 0 };
        check_version(&mut cursor)?;
        let tensors = cursor.count("tensors", MAX_TENSORS)?;
        for _ in 0..cursor.count("keys", MAX_KEYS)? {
            let key = cursor.name()?;
            if self.keys.insert(key.into(), cursor.at).is_some() {
                return Err(format!("is damaged: it has the key {key} twice").into());
            }
            let Form { kind, count, .. } = cursor.form()?;
            (0..count).try_for_each(|_| cursor.item(kind).map(drop))?;
            if cursor.at > MAX_METADATA {
                let limit = MAX_METADATA >> 20;
                return Err(format!("is damaged: {key} takes its metadata past {limit} MiB").into());
            }
        }
        for _ in 0..tensors {
            let name = cursor.name()?;
            if self.tensors.insert(name.into(), read_tensor(name, &mut cursor)?).is_some() {
                return Err(format!("is damaged: it has the tensor {name} twice").into());
            }
        }
        let header_end = cursor.at;
        Ok(self.place_tensors(header_end)?)
    }

    /// Makes each tensor's range count from the start of the file, and checks it.
    fn place_tensors(&mut self, header_end: usize) -> Result<(), String> {
        let alignment = self.get("general.alignment").map_err(|it| format!("is damaged: {it}"))?;
        let alignment: usize = alignment.unwrap_or(32);
        if !alignment.is_power_of_two() {
            return Err(format!("is damaged: its alignment {alignment} is no power of two"));
        }
        let start = header_end.next_multiple_of(alignment);
        let mut in_order = Vec::from_iter(&mut self.tensors);
        in_order.sort_by_key(|(_, stored)| stored.range.start);
        let (mut previous, mut previous_end) = ("", 0);
        for (name, Stored { range, .. }) in in_order {
            if !range.start.is_multiple_of(alignment) {
                return Err(format!(
                    "is damaged: tensor {name} is not aligned to {alignment} bytes"
                ));
            }
            *range = start.saturating_add(range.start)..start.saturating_add(range.end);
            if range.start < previous_end {
                return Err(format!("is damaged: the tensors {previous} and {name} overlap"));
            }
            if range.end > self.map.len() {
                return Err(format!(
                    "is truncated or damaged: tensor {name} ends at byte {}, and the file has {}",
                    range.end,
                    self.map.len()
                ));
            }
            (previous, previous_end) = (name, range.end);
        }
        Ok(())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.keys.keys().map(String::as_str)
    }

    pub fn is_list(&self, key: &str) -> bool {
        self.value(key).is_some_and(|(form, _)| form.is_list)
    }

    /// Reads a list. A single value counts as a list of one.
    pub fn list<'a, T: FromItem<'a>>(&'a self, key: &str) -> Result<Option<Vec<T>>, String> {
        let Some((form, mut cursor)) = self.value(key) else { return Ok(None) };
        let list = (0..form.count).map(|index| {
            T::from_item(cursor.item(form.kind)?).ok_or_else(|| match form.is_list {
                true => format!("entry {index} of {key} is not {}", T::NOUN),
                false => format!("{key} is not {}", T::NOUN),
            })
        });
        list.collect::<Result<_, _>>().map(Some)
    }

    pub fn get<'a, T: FromItem<'a>>(&'a self, key: &str) -> Result<Option<T>, String> {
        if self.is_list(key) {
            return Err(format!("{key} is a list, and should be {}", T::NOUN));
        }
        Ok(self.list(key)?.and_then(|mut list| list.pop()))
    }

    /// Gives a value's form, and a cursor at its first item.
    fn value(&self, key: &str) -> Option<(Form, Cursor<'_>)> {
        let mut cursor = Cursor { bytes: &self.map, at: *self.keys.get(key)? };
        Some((cursor.form().ok()?, cursor))
    }
}

fn check_version(cursor: &mut Cursor) -> Result<(), Fault> {
    const CONVERT: &str = "convert the model again with a recent llama.cpp";
    let unsupported = |fault: String| Err(Fault::Unsupported(fault));
    match &cursor.array()? {
        MAGIC => {}
        b"lmgg" | b"fmgg" | b"tjgg" => {
            return unsupported(format!("has the GGML format, which came before GGUF; {CONVERT}"));
        }
        _ => return Err(Fault::Damaged("is not a GGUF file: it does not start with GGUF".into())),
    }
    match cursor.u32()? {
        2 | 3 => Ok(()),
        1 => unsupported(format!("has version 1 of GGUF, which is no longer read; {CONVERT}")),
        version if (1..=3).contains(&version.swap_bytes()) => {
            unsupported("is a big-endian GGUF file; use the little-endian one".into())
        }
        version => unsupported(format!(
            "has the unknown version {version} of GGUF; use a file of version 2 or 3"
        )),
    }
}

/// Reads what follows a tensor's name. Its range counts from the start of the tensors' data.
fn read_tensor(name: &str, cursor: &mut Cursor) -> Result<Stored, Fault> {
    let axes = cursor.u32()?;
    if axes > MAX_AXES {
        return Err(format!("is damaged: tensor {name} claims {axes} axes").into());
    }
    let mut shape = (0..axes).map(|_| cursor.size()).collect::<Result<Vec<_>, _>>()?;
    shape.reverse();
    let (kind, start) = (cursor.u32()?, cursor.size()?);
    let encoding = Encoding::numbered(kind)
        .map_err(|fault| Fault::Unsupported(format!("cannot be read: tensor {name} {fault}")))?;
    let (&columns, rows) = shape.split_last().unwrap_or((&1, &[]));
    let bytes = rows.iter().fold(encoding.row_bytes(columns), |all, &it| all?.checked_mul(it));
    match bytes.filter(|&bytes| bytes > 0).and_then(|bytes| start.checked_add(bytes)) {
        Some(end) => Ok(Stored { kind, encoding, shape, range: start..end }),
        None => Err(Fault::Damaged(format!(
            "is damaged: tensor {name} has the shape {shape:?} and the offset {start}, which its \
             type cannot have"
        ))),
    }
}
