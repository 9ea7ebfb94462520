//! All methods on each set, their transfer between sets, and routing by them.

use std::collections::BTreeMap;

use anyhow::Result;
use gramlens_probe::{Measure, Part, Score};

use super::cost::decoding;
use super::data::Split;
use super::figures::{Figures, Place};
use super::learner::Learner;
use super::*;
use crate::layer_choice::LayerChoice;

/// This is the setting of a fit to all sets together.
const ALL_SETS: &str = "all sets";

pub(super) const HEADLINE: [(&str, Learner); 3] = [
    (COMBINED, Learner::COMBINED),
    (ANSWER_PROBE, Learner::ANSWER),
    (QUESTION_PROBE, Learner::QUESTION),
];
const OTHER_LEARNERS: [(&str, Learner); 6] = [
    (NO_GEOMETRY, Learner::features(true, true, false)),
    (NO_STATES, Learner::features(false, true, true)),
    (LOG_PROB, Learner::features(false, true, false)),
    (GEOMETRY, Learner::features(false, false, true)),
    (HALOSCOPE, Learner::HaloScope),
    ("bag of words", Learner::BagOfWords),
];
const fn log_prob(part: Part) -> Score {
    Score::LogProb { of_answer: false, part }
}
/// Each comes with the sign that makes a higher value mean "wrong".
const STATISTICS: [(&str, Score, f64); 6] = [
    (PERPLEXITY, log_prob(Part::Mean), -1.0),
    ("least log-probability", log_prob(Part::Min), -1.0),
    ("token entropy", log_prob(Part::Entropy), 1.0),
    ("hidden score", Score::Raw(Measure::HiddenScore), 1.0),
    ("matrix entropy", Score::Raw(Measure::MatrixEntropy), 1.0),
    ("attention score", Score::Raw(Measure::AttentionScore), 1.0),
];

/// This is what the samples of one question say.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Sampled {
    pub semantic_entropy: Option<f64>,
    pub eigen_score: Option<f64>,
    /// This counts the tokens of all its samples.
    pub tokens: usize,
}

/// This is a fallback's answer to one question.
pub struct Second {
    pub wrong: bool,
    /// The cost is NaN for a model behind a URL.
    pub flops: f64,
}

/// This holds every method's scores for one set.
pub struct Methods {
    set: usize,
    name: String,
    scored: Vec<(&'static str, Scored)>,
}

impl Methods {
    fn get(&self, method: &str) -> Option<&Scored> {
        self.scored.iter().find(|it| it.0 == method).map(|it| &it.1)
    }

    /// Returns the methods that charts have room for.
    fn foremost(&self) -> impl Iterator<Item = (&str, &Scored)> {
        let names = [COMBINED, ANSWER_PROBE, QUESTION_PROBE, PERPLEXITY];
        names.into_iter().filter_map(|name| Some((name, self.get(name)?)))
    }
}

impl Study<'_> {
    /// Scores the answers by one statistic. A statistic with layers is taken at one that other
    /// questions have chosen, as in `eval`.
    fn statistic(&self, score: Score, sign: f64, answers: &[usize]) -> Scored {
        let Self { data, .. } = self;
        let mut series = data.table.series(score, answers);
        series.iter_mut().flatten().for_each(|value| *value *= sign);
        let mut scored = Scored::new(data, false);
        let choice = LayerChoice::new(&series, &data.labels(answers));
        for (&at, value) in answers.iter().zip(choice.map(|it| it.scores).unwrap_or_default()) {
            let tokens = &data.answers[at].tokens;
            scored.scores[at] = value;
            scored.flops[at] = match score.measure() {
                Measure::LogProb => 0.0,
                Measure::AttentionScore => tokens.closing(&data.model),
                _ => tokens.closing(&data.model) + tokens.gram(&data.model),
            };
        }
        scored
    }

    /// Scores a set by every method. `sampled` is of its first questions.
    pub fn methods(
        &self,
        (set, name): (usize, &str),
        sampled: &[Sampled],
        figures: &mut Figures,
    ) -> Result<Methods> {
        let (data, answers) = (self.data, self.data.of_set(set, usize::MAX));
        let mut scored = Vec::new();
        match data.folds(&answers, self.seed) {
            Ok(folds) => {
                for (method, learner) in HEADLINE.iter().chain(&OTHER_LEARNERS) {
                    scored.push((*method, self.score(learner, &folds)?));
                }
            }
            Err(cause) => figures.notes.push(format!("Nothing is trained on {name}: {cause}.")),
        }
        scored.extend(
            STATISTICS.map(|(it, score, sign)| (it, self.statistic(score, sign, &answers))),
        );
        let [mut length, mut entropy, mut eigen] = [(); 3].map(|()| Scored::new(data, false));
        for &at in &answers {
            (length.scores[at], length.flops[at]) = (data.answers[at].tokens.total as f64, 0.0);
            let Some(it) = sampled.get(data.answers[at].number) else { continue };
            for (scored, score) in
                [(&mut entropy, it.semantic_entropy), (&mut eigen, it.eigen_score)]
            {
                scored.scores[at] = score.unwrap_or(f64::NAN);
                scored.flops[at] = decoding(&data.model, it.tokens);
            }
        }
        scored.extend([("length", length), (SEMANTIC_ENTROPY, entropy), (EIGEN_SCORE, eigen)]);
        Ok(Methods { set, name: name.into(), scored })
    }

    /// Adds the main table, the same on the first `held_out` questions, and accuracy against
    /// rejection.
    pub fn compare(&self, methods: &Methods, held_out: usize, figures: &mut Figures) {
        let (data, name) = (self.data, &methods.name);
        for (experiment, most) in [("main", usize::MAX), ("held_out", held_out)] {
            let (place, answers) = (Place::new(experiment, name), data.of_set(methods.set, most));
            let generation =
                answers.iter().map(|&at| data.answers[at].tokens.generation(&data.model));
            figures.mean(&place.of("the greedy answer itself"), "flops", generation);
            for (method, scored) in &methods.scored {
                let place = place.of(method);
                figures.judge(&place, data, scored, &answers);
                if let Some(combined) = methods.get(COMBINED).filter(|_| *method != COMBINED) {
                    figures.compare((&place, "combined_lead"), data, [combined, scored], &answers);
                }
            }
            let wrong = data.labels(&answers).wrong_count();
            if most > 0 && wrong.min(answers.len() - wrong) < 10 {
                let (right, kind) = (answers.len() - wrong, experiment.replace("_", "-"));
                figures.notes.push(format!(
                    "The {kind} table of {name} has {right} right and {wrong} wrong answers: with \
                     fewer than 10 of a kind the intervals are too narrow, and with none there is \
                     no figure."
                ));
            }
        }
        let answers = data.of_set(methods.set, usize::MAX);
        for (method, scored) in methods.foremost() {
            figures.reject(&Place::new("rejection", name).of(method), data, scored, &answers);
        }
    }

    /// Trains on each set, and on all, and tests on each. A set tests itself out of fold.
    pub fn transfer(&self, sets: &[Methods], figures: &mut Figures) -> Result<()> {
        let data = self.data;
        let mut sources = Vec::<(&str, Vec<Split>)>::new();
        for Methods { set, name, .. } in sets.iter().filter(|it| it.get(COMBINED).is_some()) {
            let answers = data.of_set(*set, usize::MAX);
            let mut splits = data.folds(&answers, self.seed)?;
            splits.push(data.against_others(answers));
            sources.push((name, splits));
        }
        let all = data.folds(&Vec::from_iter(0..data.answers.len()), self.seed);
        sources.extend(all.ok().map(|folds| (ALL_SETS, folds)));
        for (method, learner) in &HEADLINE {
            for (source, splits) in &sources {
                let scored = self.score(learner, splits)?;
                for Methods { set, name, .. } in sets {
                    let place = Place::new("transfer", name).of(method).at(source);
                    figures.judge(&place, data, &scored, &data.of_set(*set, usize::MAX));
                }
            }
        }
        Ok(())
    }

    /// Hands each tenth of the riskiest questions on to the fallback, which has answered these
    /// numbers of the set.
    pub fn route(
        &self,
        methods: &Methods,
        seconds: &BTreeMap<usize, Second>,
        figures: &mut Figures,
    ) {
        let data = self.data;
        let second = |at: usize| seconds.get(&data.answers[at].number);
        let mut both = data.of_set(methods.set, usize::MAX);
        both.retain(|&at| second(at).is_some());
        let accuracy =
            data.labels(&both).questions.share(|at| second(both[at]).map(|it| !it.wrong));
        let place = Place::new("fallback", &methods.name);
        figures.add(&place, "accuracy", accuracy, both.len());
        figures.mean(&place, "flops", both.iter().filter_map(|&at| Some(second(at)?.flops)));

        let before = figures.list.len();
        for (method, scored) in methods.foremost() {
            let mut answers = both.clone();
            answers.retain(|&at| !scored.scores[at].is_nan());
            answers.sort_by(|&a, &b| scored.scores[b].total_cmp(&scored.scores[a]));
            let labels = data.labels(&answers);
            for share in (0..=10).map(|tenths| f64::from(tenths) / 10.0) {
                let count = (share * answers.len() as f64).round() as usize;
                let routed = |rank: usize| second(answers[rank]).filter(|_| rank < count);
                let is_right = |rank| Some(!routed(rank).map_or(labels.wrong[rank], |it| it.wrong));
                let flops = |(rank, &at): (usize, &usize)| {
                    let tokens = &data.answers[at].tokens;
                    let own = match routed(rank) {
                        Some(_) if method == QUESTION_PROBE => tokens.prompt(&data.model),
                        _ => tokens.generation(&data.model),
                    };
                    own + scored.flops[at] + routed(rank).map_or(0.0, |it| it.flops)
                };
                let place = Place::new("routing", &methods.name).of(method).at(share);
                figures.add(&place, "accuracy", labels.questions.share(is_right), answers.len());
                figures.mean(&place, "flops", answers.iter().enumerate().map(flops));
            }
        }
        if figures.list.len() == before {
            figures.notes.push(format!(
                "Nothing is routed in {}: that takes right and wrong answers, and held-out \
                 questions with a label for both models.",
                methods.name
            ));
        }
    }
}
