//! What a router made of its questions.

use super::auroc::{Estimate, Questions};

/// A route says who answered a question in the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Model,
    Fallback,
    Nobody,
}

pub struct Routing {
    /// This counts the records that the model, the fallback and nobody answered.
    pub counts: [usize; 3],
    /// The accuracies are among the answers that have a label.
    pub accuracy: Estimate,
    pub model_accuracy: Estimate,
    pub fallback_accuracy: Estimate,
    /// This and the fallback's share are shares of all records, labelled or not.
    pub coverage: Estimate,
    pub fallback_share: Estimate,
}

impl Routing {
    /// Measures a router. Each record says who answered and, if it has a label, whether the answer
    /// was right.
    pub fn new(records: &[(Route, Option<bool>)], questions: &Questions) -> Self {
        use Route::{Fallback, Model, Nobody};
        let is_by = |who: &[Route], at: usize| who.contains(&records[at].0);
        let accuracy = |who| questions.share(|at| records[at].1.filter(|_| is_by(who, at)));
        let share = |who| questions.share(|at| Some(is_by(who, at)));
        let count = |who| records.iter().filter(|record| record.0 == who).count();
        Self {
            counts: [Model, Fallback, Nobody].map(count),
            accuracy: accuracy(&[Model, Fallback]),
            model_accuracy: accuracy(&[Model]),
            fallback_accuracy: accuracy(&[Fallback]),
            coverage: share(&[Model, Fallback]),
            fallback_share: share(&[Fallback]),
        }
    }
}
