//! Writing labelled records, reading them back for `--resume`, and counting them.

use std::io::{self, IsTerminal};
use std::str;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::input::{Entry, Input};
use crate::cli::results::Results;
use crate::cli::terminal::{self, Counter};
use crate::cli::{FAILURE, SUCCESS};
use crate::request::Record;
use crate::study::labels::flag;

/// The keys that tell of trouble, and how a count of their records reads. The gravest is last.
const TROUBLES: [(&str, &str); 4] = [
    ("unlabelled", "that could not be judged"),
    ("judge_error", "where the judge failed"),
    ("fallback_error", "where the fallback failed"),
    ("error", "with an error"),
];

/// What the output's records say, whichever run wrote them.
#[derive(Default)]
pub(crate) struct Tally {
    pub records: usize,
    pub right: usize,
    pub wrong: usize,
    /// By the model, the fallback and nobody.
    pub answered: [usize; 3],
    /// For each of `TROUBLES`: the count, and the first message.
    troubles: [Option<(usize, String)>; 4],
}

impl Tally {
    fn add(&mut self, record: &Record) {
        let text = |key| serde_json::from_str::<String>(record.get(key)?).ok();
        let correct = flag(record, "correct").ok().flatten();
        self.records += 1;
        self.right += usize::from(correct == Some(true));
        self.wrong += usize::from(correct == Some(false));
        let answered_by = text("answered_by");
        for (count, name) in self.answered.iter_mut().zip(["model", "fallback", "none"]) {
            *count += usize::from(answered_by.as_deref() == Some(name));
        }
        for (trouble, (key, _)) in self.troubles.iter_mut().zip(TROUBLES) {
            if let Some(message) = text(key) {
                trouble.get_or_insert((0, message)).0 += 1;
            }
        }
    }

    /// Tells of the labels and of any trouble, and gives the exit status.
    pub fn say(&self) -> u8 {
        let Self { records, right, wrong, troubles, .. } = self;
        let unlabelled = records - right - wrong;
        terminal::say(format_args!("{right} right, {wrong} wrong, {unlabelled} unlabelled"));
        for (trouble, (_, words)) in troubles.iter().zip(TROUBLES) {
            if let Some((count, first)) = trouble {
                terminal::say(format_args!("{count} {words}; the first: {first}"));
            }
        }
        if matches!(troubles, [_, None, None, None]) { SUCCESS } else { FAILURE }
    }
}

pub(crate) struct Report {
    results: Results,
    tally: Tally,
    on_terminal: bool,
    counter: Option<Counter>,
}

impl Report {
    pub fn new(results: Results) -> Self {
        let on_terminal = matches!(results, Results::Stdout) && io::stdout().is_terminal();
        Self { results, tally: Tally::default(), on_terminal, counter: None }
    }

    /// Reads past the entries that have their `each` records in the file, as `is_record_of` tells
    /// from an entry, a record's number within it, and the record. Gives the entry that has only
    /// some of them, and how many.
    pub fn resume(
        &mut self,
        input: &mut Input,
        each: u64,
        is_record_of: impl Fn(&Entry, u64, &Record) -> bool,
    ) -> Result<Option<(Entry, u64)>> {
        let tally = &mut self.tally;
        let begun = self.results.resume(|earlier| {
            if let Some(path) = &earlier.missing {
                bail!("{} is missing, so its options are unknown", path.display());
            }
            let mut begun = None;
            while let Some(line) = earlier.next_line()? {
                let number = tally.records + 1;
                let (record, syntax) = Record::read(str::from_utf8(&line).unwrap_or_default());
                ensure!(syntax.is_ok(), "its line {number} is damaged");
                let (entry, done) = match begun.take() {
                    Some(begun) => begun,
                    None => (input.next_entry()?.context("it has more records than the input")?, 0),
                };
                ensure!(
                    is_record_of(&entry, done, &record),
                    "its line {number} is not the result for line {} of this input",
                    entry.line
                );
                tally.add(&record);
                begun = (done + 1 < each).then_some((entry, done + 1));
            }
            Ok(begun)
        })?;
        if self.tally.records > 0 {
            terminal::say(format_args!("resuming after {}", self.records()));
        }
        Ok(begun)
    }

    pub fn write(&mut self, mut line: String) -> Result<()> {
        self.tally.add(&Record::read(&line).0);
        self.counter.get_or_insert_with(|| Counter::new(!self.on_terminal)).add(1);
        if self.on_terminal {
            line = terminal::printable(line.trim_end()) + "\n";
        }
        self.results.write(&line)
    }

    pub fn finish(mut self) -> Result<Tally> {
        self.results.write("")?;
        Ok(self.tally)
    }

    fn records(&self) -> String {
        let count = self.tally.records;
        format!("{count} record{}", if count == 1 { "" } else { "s" })
    }
}
