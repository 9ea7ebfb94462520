//! What an evaluation has found in a file of labelled records.

use crate::auroc::{Estimate, Questions};
use crate::detectors::Evaluation;
use crate::guarantee::Guarantee;
use crate::routing::Routing;

pub struct Findings {
    pub records: usize,
    pub questions: usize,
    pub figures: Figures,
}

/// Records that a router wrote give its figures, and any others give those of the detectors.
pub enum Figures {
    Detectors {
        accuracy: Estimate,
        wanted_accuracy: f64,
        detectors: Vec<Evaluation>,
        guarantee: Option<Guarantee>,
    },
    Routing(Routing),
}

impl Findings {
    pub fn new(questions: &Questions, figures: Figures) -> Self {
        Self { records: questions.of.len(), questions: questions.count, figures }
    }

    /// Returns the detectors that were measured. Routed records have none.
    pub fn detectors(&self) -> &[Evaluation] {
        match &self.figures {
            Figures::Detectors { detectors, .. } => detectors,
            Figures::Routing(_) => &[],
        }
    }
}
