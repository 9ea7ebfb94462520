//! What the training of a token probe has found, for people and for programs.

use std::fmt;

use gramlens_fit::detectors::NEAR;
use gramlens_fit::train::tokens::{Answers, Figures, LEVELS, Trained};
use indexmap::IndexMap;
use serde::Serialize;

use super::summary::{Counts, FEW};
use crate::study::labels::LeftOut;
use crate::study::training::{NO_SPANS, Records};

/// These are one level's figures on the held-out answers. One that they cannot give is NaN.
#[derive(Serialize)]
struct Level {
    auroc: f64,
    auroc_interval: [f64; 2],
    controls: IndexMap<&'static str, f64>,
    right: usize,
    wrong: usize,
    /// The level was calibrated on so many right and wrong examples.
    #[serde(skip)]
    calibrated_on: [usize; 2],
}

impl Level {
    fn caveat(&self, name: &str) -> Option<String> {
        let [right, wrong] = self.calibrated_on;
        if right.min(wrong) < FEW {
            return (right + wrong > 0).then(|| format!(
                "warning: too few {name}s to calibrate their risk, {right} right and {wrong} wrong: \
                 do not read it as a probability, and add labels"
            ));
        }
        if self.right.min(self.wrong) < FEW {
            return Some(format!(
                "the {name} AUROC rests on very few {name}s: add labels, or use more folds"
            ));
        }
        if self.auroc_interval[0] <= 0.5 {
            return Some(format!(
                "the {name} risk may be no better than chance: do not rely on it"
            ));
        }
        // The log-probability is a rival, and no sign that the labels give something away.
        let controls = self.controls.iter().filter(|(name, _)| **name != "log_prob");
        let skills = controls.map(|(control, auroc)| (control, auroc.max(1.0 - auroc)));
        let (control, skill) = skills.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (skill >= self.auroc - NEAR).then(|| format!(
            "for {name}s, {control} alone has an AUROC of {skill:.3} and the risk {:.3}: the risk may \
             know no more than that",
            self.auroc
        ))
    }
}

#[derive(Serialize)]
pub(super) struct TokenSummary<'a> {
    /// These two are the tokens' figures.
    auroc: f64,
    auroc_interval: [f64; 2],
    levels: IndexMap<&'static str, Level>,
    folds: Option<usize>,
    layers: &'a [usize],
    held_out: Counts,
    trained_on: Counts,
    left_out: &'a LeftOut,
}

impl<'a> TokenSummary<'a> {
    pub fn new(
        all: &'a Records,
        answers: &Answers,
        trained: &'a Trained,
        folds: Option<usize>,
    ) -> Self {
        let level = |(figures, calibrated_on): (&Figures, _)| Level {
            auroc: figures.auroc.value,
            auroc_interval: figures.auroc.interval,
            controls: figures.controls.iter().copied().collect(),
            right: figures.counts[0],
            wrong: figures.counts[1],
            calibrated_on,
        };
        let levels = trained.figures.iter().zip(answers.counts).map(level);
        Self {
            auroc: trained.figures[0].auroc.value,
            auroc_interval: trained.figures[0].auroc.interval,
            levels: LEVELS.into_iter().zip(levels).collect(),
            folds,
            layers: &trained.blocks,
            held_out: Counts::new(all, &trained.held_out),
            trained_on: Counts::new(all, &Vec::from_iter(0..all.labelled.len())),
            left_out: &all.left_out,
        }
    }

    /// Returns what a reader of the figures should know.
    pub fn caveats(&self) -> Vec<String> {
        let unmarked = Some(self.left_out.count(NO_SPANS)).filter(|&count| count > 0).map(|count| format!(
            "warning: {count} of the wrong answers have no \"wrong_spans\" and were left out, so the \
             risks are too low: mark their wrong words"
        ));
        self.levels.iter().filter_map(|(name, level)| level.caveat(name)).chain(unmarked).collect()
    }
}

impl fmt::Display for TokenSummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, Level { auroc, auroc_interval: [low, high], controls, right, wrong, .. }) in
            &self.levels
        {
            let counts = format!("{right} right, {wrong} wrong");
            if auroc.is_nan() {
                writeln!(f, "held-out {name} AUROC not measured: {counts}")?;
                continue;
            }
            let interval = if low.is_nan() {
                String::new()
            } else {
                format!(", 95 % interval {low:.3} to {high:.3}")
            };
            writeln!(f, "held-out {name} AUROC {auroc:.3}{interval}: {counts}")?;
            let controls =
                Vec::from_iter(controls.iter().map(|(name, it)| format!("{name} {it:.3}")));
            if !controls.is_empty() {
                writeln!(f, "  on the same {name}s: {}", controls.join(", "))?;
            }
        }
        let folds = self.folds.map(|folds| format!(", in {folds} folds")).unwrap_or_default();
        writeln!(f, "measured on {}{folds}", self.held_out)?;
        let layers = Vec::from_iter(self.layers.iter().map(usize::to_string)).join(", ");
        let plural = if self.layers.len() == 1 { "" } else { "s" };
        write!(f, "the probe reads layer{plural} {layers}, and has seen {}", self.trained_on)?;
        if self.left_out.total() > 0 {
            write!(f, "\n{}", self.left_out)?;
        }
        Ok(())
    }
}
