//! The question sets, and the files of answers to them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use gramlens_records::input::Input;
use gramlens_records::mapping::Mapping;
use gramlens_records::{Usage, results};

use super::kept::digest;
use crate::pipeline::generate;
use crate::request::{Record, Request};

/// Unless the user says otherwise, so many questions are held out, and at most a fifth of a set.
const HELD_OUT: usize = 300;

pub(crate) struct Set {
    /// A set has the name of its file, without the extension.
    pub name: String,
    path: PathBuf,
    mapping: Mapping,
    folder: PathBuf,
    pub questions: Vec<Request>,
    /// So many of the first questions get samples and other models' answers.
    pub held_out: usize,
}

impl Set {
    /// Reads each set's first `limit` questions. Their answers go into `folder`, and `tell` gets
    /// any remarks about the files.
    pub fn open_all(
        paths: &[PathBuf],
        mapping: &Mapping,
        folder: &Path,
        limit: usize,
        held_out: Option<usize>,
        tell: fn(&str),
    ) -> Result<Vec<Self>> {
        let mut sets = Vec::<Self>::new();
        for path in paths {
            let input = Input::open_mapped(Some(path), mapping.clone(), tell)?;
            let (input, shown) = (input.first(limit), path.display());
            ensure!(
                input.is_regular_file() && path != Path::new("-"),
                Usage(format!("a set is read more than once, so {shown} must be a regular file"))
            );
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            ensure!(
                sets.iter().all(|other| other.name.to_lowercase() != name.to_lowercase()),
                Usage(format!("two sets have the name {name}: rename one, or give it once"))
            );
            let questions = generate::questions(input).with_context(|| shown.to_string())?;
            let usual = HELD_OUT.min(questions.len() / 5);
            let held_out = held_out.unwrap_or(usual).min(questions.len());
            sets.push(Self {
                name,
                path: path.clone(),
                mapping: mapping.clone(),
                folder: folder.into(),
                questions,
                held_out,
            });
        }
        Ok(sets)
    }

    /// Opens the set for its first `count` questions.
    pub fn input(&self, count: usize) -> Result<Input> {
        // The first reading has made any remarks.
        Ok(Input::open_mapped(Some(&self.path), self.mapping.clone(), |_| {})?.first(count))
    }

    /// Returns the path of the set's answers of this kind.
    pub fn file(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("{}.{kind}.jsonl", self.name))
    }

    /// Refuses an output that is this set, or one of the `others` that are read.
    pub fn check_output(&self, output: &Path, others: &[PathBuf]) -> Result<()> {
        results::check(Some(output), false, &self.input(0)?, others)
    }
}

/// This is a record that `generate` has written.
pub(crate) struct Written {
    pub record: Record,
    /// This is `None` unless the record has a label.
    pub wrong: Option<bool>,
    /// The digest covers all keys and their values.
    pub digest: u64,
}

impl Written {
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        let (mut input, mut all) = (Input::open(Some(path))?, Vec::new());
        while let Some(entry) = input.next_entry()? {
            let correct = entry.whole().and_then(|it| it.flag("correct")).map_err(Error::msg);
            let place = || format!("{}, line {}", path.display(), entry.line);
            let wrong = correct.with_context(place)?.map(|correct| !correct);
            let digest = digest(Vec::from_iter(entry.record.all_entries()));
            all.push(Self { record: entry.record, wrong, digest });
        }
        Ok(all)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        serde_json::from_str(self.record.get(key)?).ok()
    }
}
