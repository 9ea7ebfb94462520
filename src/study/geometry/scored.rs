//! A run's scores, with each faulty response beside the right one of its item.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::value::MapDeserializer;

use super::{ALL, Condition, RIGHT};
use crate::error::{Error, Result};
use crate::request::Record;
use crate::study::detectors::{Column, DETECTORS, Detector};

/// The keys of a [`Case`](super::cases::Case) that say what it is.
#[derive(Deserialize)]
struct Labels {
    question_id: String,
    domain: String,
    in_all: bool,
    r#type: String,
    level: usize,
}

pub(crate) struct Reader {
    labels: Vec<Labels>,
    columns: Vec<Column>,
}

impl Reader {
    pub fn new() -> Self {
        Self { labels: Vec::new(), columns: DETECTORS.iter().map(Column::new).collect() }
    }

    pub fn add(&mut self, record: &Record) -> Result<()> {
        let keys = MapDeserializer::new(record.entries());
        let labels = Labels::deserialize(keys);
        let labels = labels.map_err(|error| Error::Request(format!("bad labels: {error}")))?;
        self.columns.iter_mut().try_for_each(|column| column.add(self.labels.len(), record))?;
        self.labels.push(labels);
        Ok(())
    }

    pub fn finish(self) -> Scored {
        let Self { labels, columns } = self;
        let present = columns.into_iter().filter(|column| column.len() > 0);
        let statistics = present.map(|it| (it.detector, it.among(labels.len()))).collect();
        Scored { labels, statistics }
    }
}

/// `values[layer][response]` is higher for "wrong", and NaN where there is none. A plain number
/// has one layer.
pub(crate) type Values = Vec<Vec<f64>>;

pub(crate) struct Scored {
    labels: Vec<Labels>,
    pub statistics: Vec<(&'static Detector, Values)>,
}

impl Scored {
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

    /// The indices of a domain's right responses.
    pub fn rights(&self, domain: &str) -> Vec<usize> {
        self.responses(domain, RIGHT, 0).map(|(_, index)| index).collect()
    }

    /// For each item, the indices of its right and its faulty response.
    pub fn pairs(&self, Condition { domain, fault, level }: Condition) -> Vec<[usize; 2]> {
        let faulty: HashMap<_, _> = self.responses(domain, fault.name(), level).collect();
        let rights = self.responses(domain, RIGHT, 0);
        rights.filter_map(|(item, right)| Some([right, *faulty.get(item)?])).collect()
    }

    /// No layers if no response has this statistic.
    pub fn values(&self, statistic: &str) -> &[Vec<f64>] {
        let found = self.statistics.iter().find(|(detector, _)| detector.name == statistic);
        found.map_or(&[], |(_, values)| values)
    }
}
