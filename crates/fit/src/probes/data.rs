//! One model's labelled answers to all sets, with their states and statistics.

use std::io;

use anyhow::Result;
use gramlens_probe::{Network, Pooling, Score};
use rayon::prelude::*;

use super::cost::{ModelSize, Tokens};
use crate::auroc::Questions;
use crate::metrics::Answers;
use crate::train::{Collector, Examples, FOLDS, MEMORY_BUDGET, States, Table, check_labels};

/// The engine lends its own pooling, which is given a span's states and the width of one.
pub type Pool = fn(Pooling, &[f32], usize) -> Vec<f32>;

pub struct Answer {
    pub set: usize,
    /// This is its place in its set, from 0.
    pub number: usize,
    /// These are the question's words, as [`BagOfWords`](crate::baselines::BagOfWords) takes them.
    pub question: String,
    /// Within a set, the answers to one question or about one passage have the same group.
    pub group: usize,
    /// This hash of the question joins answers across sets too.
    pub hash: String,
    pub wrong: bool,
    /// The digest changes if the answer, its label or the model does.
    pub digest: u64,
    pub tokens: Tokens,
}

/// This is all that the experiments read. An answer is named by its index in `answers`.
pub struct Data {
    pub model: ModelSize,
    pool: Pool,
    pub answers: Vec<Answer>,
    question_of: Vec<usize>,
    /// These two hold, at every block, the last state of the prompt, and that of the response.
    pub prompts: States,
    pub responses: States,
    /// For the first set alone, this has each token's state at the [`fixed_block`], from the
    /// question on.
    spans: States,
    /// The table has columns for all scores.
    pub table: Table,
}

/// A split names answers by their indices, in ascending order.
pub struct Split {
    pub train: Vec<usize>,
    pub test: Vec<usize>,
}

/// Returns the block that the ablations read, which is two thirds of the way up, as the paper's do.
/// No label chooses it.
pub fn fixed_block(model: &ModelSize) -> usize {
    2 * model.blocks / 3
}

/// Gathers [`Data`], set by set.
pub struct Gatherer {
    model: ModelSize,
    pool: Pool,
    answers: Vec<Answer>,
    states: [Collector; 3],
    pub table: Table,
}

impl Gatherer {
    pub fn new(model: ModelSize, pool: Pool) -> Self {
        let all = Vec::from_iter(0..model.blocks);
        let table = Table::new(Score::all(), all.len());
        let states = [all.clone(), all, vec![fixed_block(&model)]]
            .map(|blocks| Collector::new(blocks, model.width, MEMORY_BUDGET / 2));
        Self { model, pool, answers: Vec::new(), states, table }
    }

    /// Adds an answer. `states` are the prompt's, the response's and in the first set the span's,
    /// end to end.
    pub fn push(
        &mut self,
        answer: Answer,
        row: Vec<Option<f64>>,
        states: &[f32],
    ) -> io::Result<()> {
        let size = self.model.blocks * self.model.width;
        let parts = [&states[..size], &states[size..2 * size], &states[2 * size..]];
        for (collector, part) in self.states.iter_mut().zip(parts).filter(|it| !it.1.is_empty()) {
            collector.push(part)?;
        }
        self.table.push(row);
        self.answers.push(answer);
        Ok(())
    }

    pub fn finish(self) -> io::Result<Data> {
        let Self { model, pool, answers, states, table } = self;
        let [prompts, responses, spans] = states.map(Collector::finish);
        let (prompts, responses, spans) = (prompts?, responses?, spans?);
        let question_of = questions(&answers);
        Ok(Data { model, pool, answers, question_of, prompts, responses, spans, table })
    }
}

/// Numbers the groups of answers that no split may part.
fn questions(answers: &[Answer]) -> Vec<usize> {
    let keys = answers.iter().map(|Answer { set, group, hash, .. }| [Ok((set, group)), Err(hash)]);
    Questions::joined(keys).of
}

impl Data {
    /// Returns the answers to a set's first `most` questions.
    pub fn of_set(&self, set: usize, most: usize) -> Vec<usize> {
        let is_wanted = |&at: &usize| self.answers[at].set == set && self.answers[at].number < most;
        (0..self.answers.len()).filter(is_wanted).collect()
    }

    pub fn labels(&self, answers: &[usize]) -> Answers {
        Answers {
            wrong: answers.iter().map(|&at| self.answers[at].wrong).collect(),
            questions: Questions::new(answers.iter().map(|&at| self.question_of[at])),
        }
    }

    pub fn examples<'a>(&self, states: &'a States, answers: &[usize]) -> Examples<'a> {
        let Answers { wrong, questions } = self.labels(answers);
        Examples { states, table: None, records: answers.into(), wrong, questions }
    }

    /// Returns the folds of `train --folds 5`, or why it would refuse these answers.
    pub fn folds(&self, answers: &[usize], seed: u64) -> Result<Vec<Split>> {
        let all = self.examples(&self.responses, answers);
        check_labels(&all.wrong, &all.questions)?;
        let fold_of = all.folds(FOLDS, seed);
        let splits = (0..FOLDS).map(|fold| all.split(&fold_of, fold).map(|it| it.records));
        Ok(splits.map(|[train, test]| Split { train, test }).collect())
    }

    /// Trains on these answers, and tests on those to all other questions.
    pub fn against_others(&self, train: Vec<usize>) -> Split {
        let mut is_seen = vec![false; self.answers.len()];
        train.iter().for_each(|&at| is_seen[self.question_of[at]] = true);
        let test = (0..self.answers.len()).filter(|&at| !is_seen[self.question_of[at]]);
        Split { train, test: test.collect() }
    }

    /// Collects what a network with this reach would read of the first set, at the [`fixed_block`].
    pub fn read_by(&self, network: &Network, reach: f64) -> io::Result<States> {
        let width = self.model.width;
        let read = |at: usize| {
            let marks = self.answers[at].tokens.marks();
            let (rows, first) = (marks.probed(Some(reach), network.tokens()), marks.question.start);
            let span = &self.spans.get(at, 0)[(rows.start - first) * width..][..rows.len() * width];
            network
                .pooling()
                .map_or_else(|| span.into(), |pooling| (self.pool)(pooling, span, width))
        };
        let mut collector = Collector::new(self.spans.blocks.clone(), width, MEMORY_BUDGET);
        for some in Vec::from_iter(0..self.spans.records()).chunks(64) {
            let read: Vec<_> = some.par_iter().copied().map(read).collect();
            read.iter().try_for_each(|values| collector.push(values))?;
        }
        collector.finish()
    }
}
