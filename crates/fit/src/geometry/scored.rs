//! A run's scores, with each faulty response beside the right one of its item.

use std::collections::HashMap;

use serde::Deserialize;

use super::{ALL, Condition, RIGHT};
use crate::detectors::{Column, Detector};

/// These are the keys of a [`Case`](super::cases::Case) that say what it is.
#[derive(Deserialize)]
pub struct Labels {
    question_id: String,
    domain: String,
    in_all: bool,
    r#type: String,
    level: usize,
}

/// `values[layer][response]` is higher for "wrong", and NaN where there is none. A plain number
/// has one layer.
pub type Values = Vec<Vec<f64>>;

pub struct Scored {
    labels: Vec<Labels>,
    pub statistics: Vec<(&'static Detector, Values)>,
}

impl Scored {
    /// `labels` has an entry for each response, and the columns name responses by their index there.
    pub fn new(labels: Vec<Labels>, columns: Vec<Column>) -> Self {
        let statistics =
            columns.into_iter().map(|it| (it.detector, it.among(labels.len()))).collect();
        Self { labels, statistics }
    }

    fn responses(
        &self,
        domain: &str,
        r#type: &str,
        level: usize,
    ) -> impl Iterator<Item = (&str, usize)> {
        let wanted = move |it: &Labels| {
            (it.domain == domain || domain == ALL && it.in_all)
                && (it.r#type == r#type && it.level == level)
        };
        let labels = self.labels.iter().zip(0..).filter(move |(labels, _)| wanted(labels));
        labels.map(|(labels, index)| (labels.question_id.as_str(), index))
    }

    /// Returns the indices of a domain's right responses.
    pub fn rights(&self, domain: &str) -> Vec<usize> {
        self.responses(domain, RIGHT, 0).map(|(_, index)| index).collect()
    }

    /// Returns, for each item, the indices of its right and its faulty response.
    pub fn pairs(&self, Condition { domain, fault, level }: Condition) -> Vec<[usize; 2]> {
        let faulty: HashMap<_, _> = self.responses(domain, fault.name(), level).collect();
        let rights = self.responses(domain, RIGHT, 0);
        rights.filter_map(|(item, right)| Some([right, *faulty.get(item)?])).collect()
    }

    /// Returns a statistic's values by layer. There are no layers if no response has it.
    pub fn values(&self, statistic: &str) -> &[Vec<f64>] {
        let found = self.statistics.iter().find(|(detector, _)| detector.name == statistic);
        found.map_or(&[], |(_, values)| values)
    }
}
