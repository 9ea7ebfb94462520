//! Reads a file row by row, with a few pages of each column in memory.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow, bail, ensure};
use parquet::basic::Compression;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::schema::types::TypePtr;

use crate::json::json;

/// So many values of each column are decoded at once. They keep their pages in memory.
const BATCH: usize = 128;

pub struct Reader {
    columns: Vec<TypePtr>,
    rows: RowIter<'static>,
}

impl Reader {
    /// Reads the file's footer, and refuses a file whose rows could not be read.
    pub fn open(file: File) -> Result<Self> {
        let file = guarded(|| SerializedFileReader::new(file))?;
        let chunks = file.metadata().row_groups().iter().flat_map(|group| group.columns());
        for compression in chunks.map(|chunk| chunk.compression()) {
            let name = match compression {
                Compression::BROTLI(_) => "Brotli",
                Compression::LZ4 | Compression::LZ4_RAW => "LZ4",
                Compression::LZO => "LZO",
                _ => continue,
            };
            bail!("this Parquet is compressed with {name}: save it with snappy, zstd or gzip");
        }
        let columns = file.metadata().file_metadata().schema().get_fields().to_vec();
        let mut names = HashSet::new();
        for name in columns.iter().map(|column| column.name()) {
            ensure!(names.insert(name), "two columns are named {name:?}: rename one");
        }
        Ok(Self { columns, rows: RowIter::from_file_into(Box::new(file)).with_batch_size(BATCH) })
    }

    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name().into()).collect()
    }

    /// Gives the JSON of each column's next value, or `None` after the last row.
    pub fn next_row(&mut self) -> Result<Option<Vec<String>>> {
        guarded(|| {
            let Some(row) = self.rows.next().transpose()? else { return Ok(None) };
            let fields = row.get_column_iter().zip(&self.columns);
            Ok(Some(fields.map(|((_, field), column)| json(field, Some(column))).collect()))
        })
    }
}

/// Runs a step of reading. The `parquet` crate panics on some damaged files and rare types, and
/// this makes an ordinary error of that, without the report of a crash.
fn guarded<T>(step: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                report(panic);
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(step));
    IS_GUARDED.set(false);
    let cause = match outcome {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => panic.downcast::<String>().map_or("no cause is known".into(), |it| *it),
    };
    Err(anyhow!(
        "this Parquet is damaged, cut short or has a type that is not read ({cause:.200}): save it \
         again"
    ))
}
