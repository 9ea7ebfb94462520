//! A model of the question's words alone, which shows how much of a detector's skill is knowing
//! the kind of question: logistic regression on TF-IDF, with scikit-learn's defaults.
//!
//! A question comes as its words with spaces between them, and without case or punctuation.

use std::collections::BTreeMap;

use crate::train::logistic;

/// A row has the index and the value of each feature that is not 0.
type Row = Vec<(usize, f64)>;

pub struct BagOfWords {
    /// This has each word's feature, from 1, and its inverse document frequency.
    words: BTreeMap<String, (usize, f64)>,
    /// The first weight is the intercept.
    weights: Vec<f64>,
}

fn counts(question: &str) -> BTreeMap<String, f64> {
    let mut counts = BTreeMap::new();
    for word in question.split_whitespace() {
        *counts.entry(word.into()).or_default() += 1.0;
    }
    counts
}

fn logit(weights: &[f64], row: &Row) -> f64 {
    row.iter().map(|&(at, value)| weights[at] * value).sum()
}

impl BagOfWords {
    pub fn fit(questions: &[&str], wrong: &[bool]) -> Self {
        let mut having = BTreeMap::<_, f64>::new();
        for word in questions.iter().flat_map(|it| counts(it).into_keys()) {
            *having.entry(word).or_default() += 1.0;
        }
        let rarity = |having: f64| 1.0 + ((1 + questions.len()) as f64 / (1.0 + having)).ln();
        let words = having.into_iter().zip(1..).map(|((word, it), at)| (word, (at, rarity(it))));
        let bag = Self { words: words.collect(), weights: Vec::new() };
        let rows: Vec<_> = questions.iter().map(|it| bag.row(it)).collect();
        Self { weights: regress(&rows, wrong, bag.words.len() + 1), ..bag }
    }

    /// Returns the question's TF-IDF row, scaled to length 1, and then a 1 for the intercept.
    fn row(&self, question: &str) -> Row {
        let known = |(word, count)| self.words.get(&word).map(|&(at, it)| (at, count * it));
        let row: Row = counts(question).into_iter().filter_map(known).collect();
        let length = row.iter().map(|it| it.1 * it.1).sum::<f64>().sqrt();
        row.into_iter().map(|(at, value)| (at, value / length)).chain([(0, 1.0)]).collect()
    }

    pub fn risk(&self, question: &str) -> f64 {
        logistic(logit(&self.weights, &self.row(question)))
    }
}

/// Minimises `Σ loss + |w|² / 2` by Nesterov's method, which needs only the sparse rows. With rows
/// of squared length 2 the curvature is at most `n/2 + 1`, and the penalty's is 1.
fn regress(rows: &[Row], wrong: &[bool], features: usize) -> Vec<f64> {
    let curvature = rows.len() as f64 / 2.0 + 1.0;
    let momentum = (curvature.sqrt() - 1.0) / (curvature.sqrt() + 1.0);
    let (mut weights, mut ahead) = (vec![0.0; features], vec![0.0; features]);
    for _ in 0..(20.0 * curvature.sqrt()) as usize {
        let mut gradient = ahead.clone();
        gradient[0] = 0.0;
        for (row, &wrong) in rows.iter().zip(wrong) {
            let error = logistic(logit(&ahead, row)) - f64::from(wrong);
            row.iter().for_each(|&(at, value)| gradient[at] += error * value);
        }
        for ((weight, ahead), gradient) in weights.iter_mut().zip(&mut ahead).zip(gradient) {
            let next = *ahead - gradient / curvature;
            (*weight, *ahead) = (next, next + momentum * (next - *weight));
        }
    }
    weights
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn risks_equal_scikit_learns() {
        let questions = [
            "when did rome fall",
            "when did troy fall when",
            "when was bach born",
            "where is rome",
            "where was bach born",
            "who was bach",
        ];
        let bag = BagOfWords::fit(&questions, &[true, true, true, false, false, true]);
        // Of TfidfVectorizer() and LogisticRegression(tol=1e-10).
        for (question, risk) in
            [("when did ur fall", 0.763851), ("where is troy where", 0.533059), ("why", 0.664453)]
        {
            assert!((bag.risk(question) - risk).abs() < 1e-5, "{question} {}", bag.risk(question));
        }
    }
}
