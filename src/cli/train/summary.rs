//! What training has found, for people and for programs.

use std::collections::HashSet;
use std::fmt;

use gramlens_fit::train::{Examples, Trained};
use serde::Serialize;

use crate::probe::{Network, ProbeSpan, Settings, Term};
use crate::study::labels::LeftOut;

/// With fewer held-out answers of one kind, even the interval is uncertain.
const FEW: usize = 10;

#[derive(Serialize)]
struct Counts {
    records: usize,
    questions: usize,
    right: usize,
    wrong: usize,
}

impl Counts {
    fn new(all: &Examples, records: &[usize]) -> Self {
        let questions = HashSet::<usize>::from_iter(records.iter().map(|&it| all.questions.of[it]));
        let wrong = records.iter().filter(|&&record| all.wrong[record]).count();
        Self {
            records: records.len(),
            questions: questions.len(),
            right: records.len() - wrong,
            wrong,
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, questions, right, wrong } = self;
        write!(f, "{records} answers to {questions} questions: {right} right, {wrong} wrong")
    }
}

#[derive(Serialize)]
pub(super) struct TrainingSummary<'a> {
    auroc: f64,
    auroc_interval: [f64; 2],
    folds: Option<usize>,
    /// This is `None` for a risk that reads no states.
    layer: Option<usize>,
    span: ProbeSpan,
    network: &'a Network,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    terms: &'a [Term],
    held_out: Counts,
    trained_on: Counts,
    left_out: &'a LeftOut,
}

impl<'a> TrainingSummary<'a> {
    pub fn new(
        all: &Examples,
        trained: &Trained,
        settings: &'a Settings,
        folds: Option<usize>,
        left_out: &'a LeftOut,
    ) -> Self {
        Self {
            auroc: trained.auroc.value,
            auroc_interval: trained.auroc.interval,
            folds,
            layer: Some(settings.site.0).filter(|_| settings.calibration.slope != 0.0),
            terms: settings.combination.as_ref().map_or(&[], |it| &it.terms),
            span: settings.span,
            network: &settings.network,
            held_out: Counts::new(all, &trained.held_out),
            trained_on: Counts::new(all, &trained.seen),
            left_out,
        }
    }

    /// Returns what a reader of the figure should know.
    pub fn caveat(&self) -> Option<&'static str> {
        if self.held_out.right.min(self.held_out.wrong) < FEW {
            Some(match self.folds {
                None => "the AUROC rests on very few answers: add labels, or pass --folds 5",
                Some(_) => "the AUROC rests on very few answers: add labels",
            })
        } else {
            let is_chance = self.auroc_interval[0] <= 0.5;
            is_chance.then_some("the probe may be no better than chance: do not rely on it")
        }
    }
}

impl fmt::Display for TrainingSummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { auroc, auroc_interval: [low, high], layer, held_out, trained_on, .. } = self;
        writeln!(f, "held-out AUROC {auroc:.3}, 95 % interval {low:.3} to {high:.3}")?;
        let folds = self.folds.map(|folds| format!(", in {folds} folds")).unwrap_or_default();
        writeln!(f, "measured on {held_out}{folds}")?;
        let statistics =
            (!self.terms.is_empty()).then(|| format!("{} statistics", self.terms.len()));
        let read =
            Vec::from_iter(layer.map(|it| format!("layer {it}")).into_iter().chain(statistics));
        let read = if read.is_empty() { "nothing".into() } else { read.join(" and ") };
        write!(f, "the probe reads {read}, and has seen {trained_on}")?;
        if self.left_out.total() > 0 {
            write!(f, "\n{}", self.left_out)?;
        }
        Ok(())
    }
}
