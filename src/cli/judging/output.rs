//! Writes labelled records, shows the progress, and sums them up at the end.

use std::io::{self, IsTerminal};

use anyhow::Result;
use gramlens_records::Record;
use gramlens_records::input::Input;
use gramlens_records::results::Results;
use gramlens_records::resume::Begun;

use crate::cli::{FAILURE, SUCCESS};
use crate::pipeline::labelled::{LabelCounts, LabelJob, TROUBLES};
use crate::terminal::{self, Counter};

/// `generate` and `label` write their records here.
pub(in crate::cli) struct LabelledOutput {
    results: Results,
    counts: LabelCounts,
    on_terminal: bool,
    counter: Option<Counter>,
}

impl LabelledOutput {
    pub fn new(results: Results) -> Self {
        let on_terminal = matches!(results, Results::Stdout) && io::stdout().is_terminal();
        Self { results, counts: LabelCounts::default(), on_terminal, counter: None }
    }

    /// Keeps the records that the file has, and gives the entry that has only some of its own.
    pub fn resume(&mut self, job: &dyn LabelJob, input: &mut Input) -> Result<Option<Begun>> {
        let (counts, begun) = job.resume(&mut self.results, input)?;
        match counts.records {
            0 => {}
            1 => terminal::say("resuming after 1 record"),
            count => terminal::say(format_args!("resuming after {count} records")),
        }
        self.counts = counts;
        Ok(begun)
    }

    /// Shows the time left until the output has `total` records, by the pace from now on.
    pub fn count_up_to(&mut self, total: usize) {
        self.counter = Some(Counter::up_to(total.saturating_sub(self.counts.records)));
    }

    pub fn write(&mut self, mut line: String) -> Result<()> {
        self.counts.add(&Record::read(&line).0);
        self.counter.get_or_insert_with(|| Counter::new(!self.on_terminal)).add(1);
        if self.on_terminal {
            line = terminal::printable(line.trim_end()) + "\n";
        }
        self.results.write(&line)
    }

    pub fn finish(self) -> Result<LabelCounts> {
        self.results.finish()?;
        Ok(self.counts)
    }
}

/// Tells of the labels and of any trouble, and gives the exit status.
pub(in crate::cli) fn sum_up(counts: &LabelCounts) -> u8 {
    let LabelCounts { records, right, wrong, troubles, .. } = counts;
    let unlabelled = records - right - wrong;
    terminal::say(format_args!("{right} right, {wrong} wrong, {unlabelled} unlabelled"));
    for (trouble, (_, words)) in troubles.iter().zip(TROUBLES) {
        if let Some((count, first)) = trouble {
            terminal::say(format_args!("{count} {words}; the first: {first}"));
        }
    }
    if matches!(troubles, [_, None, None, None]) { SUCCESS } else { FAILURE }
}
