//! Reads results for the page on which a reader marks them. It needs no model and no labels.

mod answer;
mod columns;
mod offsets;

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use gramlens_records::input::{Entry, Input};
use sha2::{Digest, Sha256};

/// A page has at most so many records, of so many bytes, because a browser holds all of it.
const MOST_RECORDS: usize = 100_000;
const MOST_BYTES: usize = 256 << 20;

/// A review holds the records of one page.
pub(crate) struct Review(Vec<Entry>);

impl Review {
    /// Reads all records. Past a limit it fails at once, before any work is done on them.
    pub fn read(mut input: Input) -> Result<Self> {
        const CURE: &str = "split the input, or review a part of it";
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = input.next_entry()? {
            bytes += entry.bytes;
            ensure!(
                entries.len() < MOST_RECORDS,
                "the input is past the limit of {MOST_RECORDS} records for a page: {CURE}"
            );
            ensure!(
                bytes <= MOST_BYTES,
                "the input is past the limit of {} MiB for a page: {CURE}",
                MOST_BYTES >> 20
            );
            entries.push(entry);
        }
        let review = Self(entries);
        ensure!(
            !review.0.is_empty(),
            "the input has no records: give it the results of `gramlens score`"
        );
        if let Some((_, first)) = review.faults().filter(|(count, _)| *count == review.0.len()) {
            bail!("no record can be read: {first}");
        }
        Ok(review)
    }

    /// Counts the records that could not be read, and says what is wrong with the first.
    fn faults(&self) -> Option<(usize, String)> {
        let mut faults = self.0.iter().filter_map(|it| Some(it.located(it.fault.as_ref()?)));
        faults.next().map(|first| (1 + faults.count(), first))
    }

    /// Says what the page will lack.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let faults = self.faults().map(|(count, first)| {
            format!("{count} of the records cannot be read or marked; the first is on {first}")
        });
        let has_risk = self.0.iter().any(|entry| entry.record.get("risk").is_some());
        let no_risk = "no record has a \"risk\", so they keep their order: score them with --probe";
        faults.into_iter().chain((!has_risk).then(|| no_risk.into()))
    }

    /// Writes the page as HTML. `name` is that of the input's file.
    pub fn write(&self, name: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
        gramlens_pages::review::write(out, name, &self.digest(), self.0.iter().map(answer::of))
    }

    /// Hashes the records, so that a page which is made again finds its marks, and no other does.
    fn digest(&self) -> String {
        let mut hash = Sha256::new();
        for Entry { record, .. } in &self.0 {
            for (key, value) in record.all_entries() {
                [key, "\0", value.get(), "\0"].iter().for_each(|part| hash.update(part));
            }
            hash.update("\n");
        }
        hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
