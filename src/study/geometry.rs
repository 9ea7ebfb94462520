//! Reads the scores of the geometry study's requests.

use gramlens_fit::geometry::scored::{Labels, Scored};
use serde::Deserialize;
use serde::de::value::MapDeserializer;

use super::columns::Columns;
use crate::error::{Error, Result};
use crate::request::{Record, RequestRecord};

#[derive(Default)]
pub(crate) struct Reader {
    labels: Vec<Labels>,
    columns: Columns,
}

impl Reader {
    pub fn add(&mut self, record: &Record) -> Result<()> {
        let keys = MapDeserializer::new(record.entries());
        let labels = Labels::deserialize(keys);
        let labels = labels.map_err(|error| Error::Request(format!("bad labels: {error}")))?;
        self.columns.add(self.labels.len(), record)?;
        self.labels.push(labels);
        Ok(())
    }

    pub fn finish(self) -> Scored {
        Scored::new(self.labels, self.columns.finish())
    }
}

#[cfg(test)]
mod tests {
    use gramlens_fit::geometry::cases::cases;
    use gramlens_fit::geometry::figures::Figures;
    use gramlens_fit::geometry::{ALL, Condition, Fault};
    use serde_json::json;

    use super::*;

    #[test]
    fn planted_signal_gives_its_auroc_in_its_own_condition_and_layer() {
        let mut reader = Reader::default();
        let mut seen = Vec::new();
        for case in cases(0, 10, "") {
            if !seen.contains(&case.question_id) {
                seen.push(case.question_id.clone());
            }
            let own = seen.iter().filter(|item| item.starts_with(case.domain));
            let rank = own.take_while(|item| **item != case.question_id).count() as f64;
            let is_planted = (case.domain, case.r#type, case.level) == ("history", "confidence", 2);
            let signal = if is_planted { 4.5 } else { 0.0 };
            let mut record = json!(case);
            record["matrix_entropy"] = json!([rank - signal, rank + signal, null]);
            record["log_prob"] = json!({"mean": rank - signal});
            reader.add(&Record::read(&record.to_string()).0).unwrap();
        }
        let figures = Figures::new(&reader.finish());
        let figure = |domain, level, statistic| {
            figures.get(Condition { domain, fault: Fault::Confidence, level }, statistic).unwrap()
        };

        // Of the 100 pairs of ranks from 0 to 9, 5 + 4 + 3 + 2 + 1 have the right one 5 or more ahead.
        let planted = figure("history", 2, "matrix_entropy");
        assert_eq!((&planted.aurocs[..2], planted.best_layer), (&[0.15, 0.85][..], Some(1)));
        assert!(planted.held_out.value == 0.85 && planted.aurocs[2].is_nan());
        let negated = figure("history", 2, "log_prob.mean");
        assert_eq!((negated.best(), negated.best_layer), (0.85, None));
        assert!((figure(ALL, 2, "matrix_entropy").best() - (0.5 + 0.85 + 0.5) / 3.0).abs() < 1e-12);
        assert_eq!(figure("history", 1, "matrix_entropy").best(), 0.5);
        assert_eq!(figure("math", 2, "matrix_entropy").best(), 0.5);
    }
}
