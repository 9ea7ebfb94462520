//! Labelled states, their division by question, and their standardisation.

use anyhow::{Result, ensure};

use super::{States, Table};
use crate::auroc::Questions;

/// Every split is into so many folds, unless the user asks for another number.
pub const FOLDS: usize = 5;
/// With fewer questions, a split within a split has nothing left to learn from or to judge by.
pub const LEAST_QUESTIONS: usize = 20;
/// Questions that share passages must fall into so many groups, so that no fold is empty.
pub const LEAST_GROUPS: usize = 2 * FOLDS;

/// Refuses labels that no probe can be trained on and judged by.
pub fn check_labels(wrong: &[bool], questions: &Questions) -> Result<()> {
    let [rights, wrongs] = count_by_class(wrong, questions);
    ensure!(!wrong.is_empty(), "no record has a usable label: add \"correct\", true or false");
    ensure!(
        rights.min(wrongs) > 0,
        "the labels have one class only, as every answer is {}: a probe learns from both right \
         and wrong ones, so add {} questions",
        if rights == 0 { "wrong" } else { "right" },
        if rights == 0 { "easier" } else { "harder" }
    );
    ensure!(
        questions.count >= LEAST_QUESTIONS && rights.min(wrongs) >= FOLDS,
        "too few labels: {} questions, {rights} with a right answer and {wrongs} with a wrong one. \
         Give at least {LEAST_QUESTIONS}, and {FOLDS} of each kind; a good probe takes thousands",
        questions.count
    );
    Ok(())
}

/// Refuses labels that are too few to calibrate a trained probe and to show that it works.
pub fn check_calibration_labels(wrong: &[bool], questions: &Questions) -> Result<()> {
    let [rights, wrongs] = count_by_class(wrong, questions);
    ensure!(
        questions.count >= LEAST_QUESTIONS && rights.min(wrongs) > 0,
        "too few labels: {} questions, {rights} with a right answer and {wrongs} with a wrong one. \
         Give at least {LEAST_QUESTIONS} that the probe has not seen, and some of each kind",
        questions.count
    );
    Ok(())
}

/// Refuses groups of questions that are too few to be split into so many folds.
pub fn check_groups(wrong: &[bool], groups: &Questions, folds: usize) -> Result<()> {
    let ([rights, wrongs], least) = (count_by_class(wrong, groups), LEAST_GROUPS.max(folds));
    ensure!(
        groups.count >= least && rights.min(wrongs) >= FOLDS,
        "questions that share a passage stay on one side of every split, and these form only {} \
         groups, {rights} with a right answer and {wrongs} with a wrong one. Give at least {least}, \
         and {FOLDS} of each kind: add questions about other passages",
        groups.count
    );
    Ok(())
}

/// Counts the questions that have a right answer, and those that have a wrong one.
fn count_by_class(wrong: &[bool], questions: &Questions) -> [usize; 2] {
    let mut has = vec![[false; 2]; questions.count];
    for (&question, &wrong) in questions.of.iter().zip(wrong) {
        has[question][usize::from(wrong)] = true;
    }
    [0, 1].map(|class| has.iter().filter(|has| has[class]).count())
}

/// Examples are some records of `states`, with their labels.
#[derive(Clone)]
pub struct Examples<'a> {
    pub states: &'a States,
    /// For a combined risk, this has the same records' statistics.
    pub table: Option<&'a Table>,
    /// This has each example's place in `states`, in ascending order.
    pub records: Vec<usize>,
    pub wrong: Vec<bool>,
    pub questions: Questions,
}

impl<'a> Examples<'a> {
    /// Makes an example of every record.
    pub fn new(states: &'a States, wrong: Vec<bool>, questions: Questions) -> Self {
        assert_eq!([wrong.len(), questions.of.len()], [states.records(); 2]);
        Self { states, table: None, records: (0..wrong.len()).collect(), wrong, questions }
    }

    pub fn folds(&self, count: usize, seed: u64) -> Vec<usize> {
        self.questions.folds(&self.wrong, count, seed)
    }

    /// Returns the examples outside a fold, and those in it.
    pub fn split(&self, folds: &[usize], fold: usize) -> [Self; 2] {
        [false, true].map(|inside| {
            let chosen = || (0..folds.len()).filter(move |&at| (folds[at] == fold) == inside);
            Self {
                states: self.states,
                table: self.table,
                records: chosen().map(|at| self.records[at]).collect(),
                wrong: chosen().map(|at| self.wrong[at]).collect(),
                questions: Questions::new(chosen().map(|at| self.questions.of[at])),
            }
        })
    }

    /// Returns each example's vectors at one layer.
    pub fn inputs(&self, layer: usize) -> Vec<&'a [f32]> {
        self.records.iter().map(|&record| self.states.get(record, layer)).collect()
    }
}

/// This shift and scale give each feature a mean of 0 and a variance of 1.
pub(super) struct Standard {
    pub mean: Vec<f32>,
    /// The scale is 0 for a feature that varies by no more than rounding.
    pub scale: Vec<f32>,
}

impl Standard {
    /// Measures the inputs. Each has one or more rows of this width.
    pub fn new(inputs: &[&[f32]], width: usize) -> Self {
        let rows = || inputs.iter().flat_map(|input| input.chunks(width));
        // Sums of differences from the first row, so that a large mean costs no digits.
        let (first, count) = (&inputs[0][..width], rows().count() as f64);
        let mut sums = vec![[0.0; 2]; width];
        for row in rows() {
            for (([sum, squares], &value), &first) in sums.iter_mut().zip(row).zip(first) {
                let difference = f64::from(value) - f64::from(first);
                (*sum, *squares) = (*sum + difference, *squares + difference * difference);
            }
        }
        let feature = |(&[sum, squares], &first): (&[f64; 2], &f32)| {
            let mean = f64::from(first) + sum / count;
            let spread = (squares / count - (sum / count).powi(2)).sqrt();
            let varies = spread > 1e-6 * mean.abs() + 1e-30;
            (mean as f32, if varies { spread.recip() as f32 } else { 0.0 })
        };
        let (mean, scale) = sums.iter().zip(first).map(feature).unzip();
        Self { mean, scale }
    }

    pub fn apply(&self, row: &[f32]) -> impl Iterator<Item = f32> {
        (row.iter().zip(&self.mean).zip(&self.scale)).map(|((it, mean), scale)| (it - mean) * scale)
    }
}
