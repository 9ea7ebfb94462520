//! One calibrated risk from a probe's logit and from statistics, by logistic regression.

use candle_core::Result;
use gramlens_probe::{Calibration, Score, Term};

use super::calibrate::{calibrate, cross_entropy, mean};
use super::examples::{Examples, FOLDS};
use super::regression::Features;
use crate::auroc::Ranking;

/// These values of scikit-learn's C are tried, on standardised inputs.
const STRENGTHS: [f64; 4] = [0.01, 0.05, 0.25, 1.0];
/// This share of the values lies beyond each end of a term's range, as normalized scores have long
/// tails.
const TAIL: f64 = 0.01;

/// A table has a row of statistics for each record.
pub struct Table {
    /// The columns of one score are next to each other.
    columns: Vec<(Score, Option<usize>)>,
    rows: Vec<Vec<Option<f64>>>,
}

impl Table {
    pub fn new(scores: impl Iterator<Item = Score>, blocks: usize) -> Self {
        let columns = scores.flat_map(|score| match score.has_layers() {
            true => (0..blocks).map(|block| (score, Some(block))).collect(),
            false => vec![(score, None)],
        });
        Self { columns: columns.collect(), rows: Vec::new() }
    }

    /// Returns each column's score, and its block if the score has layers. A row follows this order.
    pub fn columns(&self) -> &[(Score, Option<usize>)] {
        &self.columns
    }

    pub fn push(&mut self, row: Vec<Option<f64>>) {
        self.rows.push(row);
    }

    /// Tells whether any record has a value in any column.
    pub fn has_values(&self) -> bool {
        self.rows.iter().flatten().any(Option::is_some)
    }

    /// Returns a table with the columns of these scores alone.
    pub fn only(&self, is_kept: impl Fn(Score) -> bool) -> Self {
        let kept = || (0..self.columns.len()).filter(|&at| is_kept(self.columns[at].0));
        Self {
            columns: kept().map(|at| self.columns[at]).collect(),
            rows: self.rows.iter().map(|row| kept().map(|at| row[at]).collect()).collect(),
        }
    }

    /// Returns a score's values for these records, as `[layer][record]`. NaN stands for a missing
    /// value.
    pub fn series(&self, score: Score, records: &[usize]) -> Vec<Vec<f64>> {
        let columns = (0..self.columns.len()).filter(|&at| self.columns[at].0 == score);
        let value = |record: usize, at: usize| self.rows[record][at].unwrap_or(f64::NAN);
        columns.map(|at| records.iter().map(|&record| value(record, at)).collect()).collect()
    }

    /// Returns what the terms add to a record's logit.
    pub(super) fn sum(&self, terms: &[Term], record: usize) -> f64 {
        terms.iter().map(|term| term.weight * self.input(term, record)).sum()
    }

    fn input(&self, term: &Term, record: usize) -> f64 {
        let column = self.columns.iter().position(|&it| it == (term.score, term.layer));
        term.input(column.and_then(|column| self.rows[record][column]))
    }

    /// Makes a term without a weight for each score that has values, at the layer where its AUROC
    /// is furthest from chance.
    fn terms(&self, examples: &Examples) -> Vec<Term> {
        let term = |column: usize| {
            let values =
                examples.records.iter().map(|&it| self.rows[it][column].unwrap_or(f64::NAN));
            let mut values: Vec<_> = values.collect();
            let skill = (Ranking::new(&values, &examples.wrong).auroc(|_| 1.0) - 0.5).abs();
            values.retain(|value| !value.is_nan());
            values.sort_by(f64::total_cmp);
            let tail = (TAIL * values.len() as f64) as usize;
            let range = [*values.get(tail)?, values[values.len() - 1 - tail]];
            let centre = mean(values.iter().map(|value| value.clamp(range[0], range[1])));
            let (score, layer) = self.columns[column];
            (!skill.is_nan()).then_some((skill, Term { score, layer, range, centre, weight: 0.0 }))
        };
        let all: Vec<_> = (0..self.columns.len()).filter_map(term).collect();
        let by_score = all.chunk_by(|a, b| a.1.score == b.1.score);
        let best = by_score.filter_map(|layers| layers.iter().max_by(|a, b| a.0.total_cmp(&b.0)));
        best.map(|(_, term)| term.clone()).collect()
    }
}

/// Fits, for each strength, the line for the probe's logit and the terms. `logit` is given a
/// record.
fn regress(
    table: &Table,
    examples: &Examples,
    logit: &dyn Fn(usize) -> f64,
) -> Result<Vec<(Calibration, Vec<Term>)>> {
    let terms = table.terms(examples);
    let row = |&record: &usize| {
        let inputs = terms.iter().map(|term| table.input(term, record)).chain([logit(record)]);
        inputs.map(|input| input as f32).collect::<Vec<_>>()
    };
    let rows: Vec<_> = examples.records.iter().map(row).collect();
    let features = Features::new(&Vec::from_iter(rows.iter().map(Vec::as_slice)))?;
    let mut fits =
        STRENGTHS.map(|c| features.regression(&examples.wrong, vec![true; rows.len()], c));
    features.solve(&mut fits, 1e-3)?;

    let standard = &features.standard;
    let unscaled = |weights: &[f64]| {
        let slopes: Vec<_> =
            weights.iter().zip(&standard.scale).map(|(w, &it)| w * f64::from(it)).collect();
        let shift: f64 = slopes.iter().zip(&standard.mean).map(|(w, &it)| w * f64::from(it)).sum();
        let line =
            Calibration { slope: slopes[terms.len()], intercept: weights[slopes.len()] - shift };
        (
            line,
            terms
                .iter()
                .zip(slopes)
                .map(|(term, weight)| Term { weight, ..term.clone() })
                .collect(),
        )
    };
    Ok(fits.iter().map(|fit| unscaled(&fit.weights)).collect())
}

/// Fits the combined risk. `logits` are the probe's, for `examples` that it has not seen. The
/// strength and the calibration come from folds in which the layers too were chosen without them.
pub(super) fn fit(
    table: &Table,
    examples: &Examples,
    logits: &[f64],
    seed: u64,
) -> Result<(Calibration, Vec<Term>)> {
    let logit = |record| logits[examples.records.partition_point(|&it| it < record)];
    let (folds, mut wrong) = (examples.folds(FOLDS, seed), Vec::new());
    let mut unseen = STRENGTHS.map(|_| Vec::new());
    for fold in 0..FOLDS {
        let [rest, held] = examples.split(&folds, fold);
        if rest.records.is_empty() {
            continue;
        }
        for (unseen, (line, terms)) in unseen.iter_mut().zip(regress(table, &rest, &logit)?) {
            let total = |&record| line.logit(logit(record)) + table.sum(&terms, record);
            unseen.extend(held.records.iter().map(total));
        }
        wrong.extend(held.wrong);
    }
    let trials = unseen.iter().zip(regress(table, examples, &logit)?).map(|(logits, fit)| {
        let outer = calibrate(logits, &wrong);
        let loss = |(&logit, &wrong)| cross_entropy(outer.logit(logit), f64::from(wrong));
        (logits.iter().zip(&wrong).map(loss).sum::<f64>(), outer, fit)
    });
    let (_, outer, (line, mut terms)) =
        trials.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are strengths");
    terms.iter_mut().for_each(|term| term.weight *= outer.slope);
    Ok((
        Calibration { slope: outer.slope * line.slope, intercept: outer.logit(line.intercept) },
        terms,
    ))
}

#[cfg(test)]
mod tests {
    use gramlens_probe::{Measure, Network, Pooling};

    use super::super::calibrate::logistic;
    use super::super::{Collector, train};
    use super::*;
    use crate::auroc::Questions;

    /// The states know one cause of an error and the entropy at layer 5 another, each this much.
    fn trained(of_states: f64, of_entropy: f64) -> (super::super::Trained, f64) {
        let (rng, count) = (&mut fastrand::Rng::with_seed(3), 1500);
        let mut table = Table::new(Measure::GEOMETRIC.map(Score::Raw).into_iter(), 12);
        let (mut states, mut wrong, mut truth) =
            (Collector::new(vec![0], 2, 1 << 20), vec![], vec![]);
        for _ in 0..count {
            let mut row: Vec<_> = (0..36).map(|_| Some(2.0 * rng.f64() - 1.0)).collect();
            let state = [2.0 * rng.f32() - 1.0, rng.f32()];
            truth.push(of_states * f64::from(state[0]) + of_entropy * row[12 + 5].unwrap());
            wrong.push(rng.f64() < logistic(truth[truth.len() - 1]));
            row[..12].fill(None);
            states.push(&state).unwrap();
            table.push(row);
        }
        let (states, best) =
            (states.finish().unwrap(), Ranking::new(&truth, &wrong).auroc(|_| 1.0));
        let examples = Examples {
            table: Some(&table),
            ..Examples::new(&states, wrong, Questions::new(0..count))
        };
        let network = Network::Linear { pooling: Pooling::Last };
        (train(&examples, Some(&network), None, Some(5), 0, &|_| {}).unwrap(), best)
    }

    #[test]
    fn combination_finds_the_layer_and_the_weight_that_drew_the_labels() {
        let (trained, best) = trained(2.0, -3.0);
        let [entropy, attention] = &trained.fitted.terms[..] else { panic!("one has no values") };
        assert_eq!(entropy.layer, Some(5));
        assert!((entropy.weight + 3.0).abs() < 0.4 && attention.weight.abs() < 0.4);
        assert!((trained.auroc.value - best).abs() < 0.01, "{:?} {best}", trained.auroc);
    }

    #[test]
    fn choosing_among_layers_finds_nothing_in_noise() {
        let [low, high] = trained(0.0, 0.0).0.auroc.interval;
        assert!(low < 0.5 && high > 0.46, "{low} {high}");
    }
}
