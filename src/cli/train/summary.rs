//! What training has found, for people and for programs.

use std::collections::HashSet;
use std::fmt;

use gramlens_fit::auroc::Estimate;
use gramlens_fit::detectors::near_control;
use gramlens_fit::train::Trained;
use indexmap::IndexMap;
use serde::Serialize;

use crate::probe::{Network, ProbeSpan, Settings, Term};
use crate::study::labels::LeftOut;
use crate::study::training::{Gathered, LOG_PROB, Records};

/// With fewer held-out answers of one kind, even the interval is uncertain.
pub(super) const FEW: usize = 10;
/// These name the risks of [`Trained::compared`].
const COMPARED: [&str; 3] = ["states", "log_prob", "combined"];

#[derive(Serialize)]
pub(super) struct Counts {
    records: usize,
    questions: usize,
    /// The questions form so many groups that share passages, if any do.
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<usize>,
    right: usize,
    wrong: usize,
}

impl Counts {
    pub fn new(all: &Records, records: &[usize]) -> Self {
        let grouping = all.grouping();
        let [questions, groups] = [grouping.questions, grouping.groups]
            .map(|numbers| HashSet::<_>::from_iter(records.iter().map(|&it| numbers.of[it])).len());
        let wrong = records.iter().filter(|&&record| all.labelled[record].wrong).count();
        Self {
            records: records.len(),
            questions,
            groups: (groups < questions).then_some(groups),
            right: records.len() - wrong,
            wrong,
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, questions, groups, right, wrong } = self;
        let groups =
            groups.map(|it| format!(" in {it} groups that share passages")).unwrap_or_default();
        write!(
            f,
            "{records} answers to {questions} questions{groups}: {right} right, {wrong} wrong"
        )
    }
}

#[derive(Serialize)]
struct Figure {
    auroc: f64,
    auroc_interval: [f64; 2],
}

#[derive(Serialize)]
pub(super) struct TrainingSummary<'a> {
    auroc: f64,
    auroc_interval: [f64; 2],
    /// These are the AUROCs of what needs no probe, on the same held-out answers.
    baselines: IndexMap<&'static str, f64>,
    /// These are the figures of the [`COMPARED`] risks on the same held-out answers, if any.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    comparison: IndexMap<&'static str, Figure>,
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
        all: &'a Records,
        gathered: &Gathered,
        trained: &Trained,
        settings: &'a Settings,
        folds: Option<usize>,
    ) -> Self {
        let figure = |it: Estimate| Figure { auroc: it.value, auroc_interval: it.interval };
        let compared = trained.compared.into_iter().flatten().map(figure);
        Self {
            comparison: COMPARED.into_iter().zip(compared).collect(),
            auroc: trained.auroc.value,
            auroc_interval: trained.auroc.interval,
            baselines: gathered.baselines(all, &trained.held_out).into_iter().collect(),
            folds,
            layer: Some(settings.site.0).filter(|_| settings.calibration.slope != 0.0),
            terms: settings.combination.as_ref().map_or(&[], |it| &it.terms),
            span: settings.span,
            network: &settings.network,
            held_out: Counts::new(all, &trained.held_out),
            trained_on: Counts::new(all, &trained.seen),
            left_out: &all.left_out,
        }
    }

    /// Returns what a reader of the figure should know.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        let controls = self.baselines.iter().filter(|(name, _)| **name != LOG_PROB);
        let near = controls.filter_map(|(name, &auroc)| near_control(self.auroc, name, auroc));
        self.uncertainty().map(String::from).into_iter().chain(near)
    }

    fn uncertainty(&self) -> Option<&'static str> {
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
        let baselines = self.baselines.iter().map(|(name, auroc)| format!("{name} {auroc:.3}"));
        if !self.baselines.is_empty() {
            writeln!(f, "on the same answers: {}", Vec::from_iter(baselines).join(", "))?;
        }
        if !self.comparison.is_empty() {
            writeln!(f, "side by side, on the same answers:")?;
        }
        for (name, Figure { auroc, auroc_interval: [low, high] }) in &self.comparison {
            writeln!(f, "  {name:<8} {auroc:.3} ({low:.3} to {high:.3})")?;
        }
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
