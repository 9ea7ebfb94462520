//! Simulations. The true error and coverage of a threshold come from the model that made the
//! answers. `--nocapture` prints the table of docs/evaluation.md.

use rayon::prelude::*;

use super::*;
use crate::auroc::Questions;

const MAX_ERROR: f64 = 0.1;
/// A model's questions are of so many equally likely kinds.
const KINDS: usize = 100_000;

/// This has, for each kind by rising risk, its risk and the true chance of a wrong answer.
struct Model(Vec<[f64; 2]>);

/// This sums up what the thresholds of many data sets do to new questions.
struct Outcome {
    /// This is the share of the data sets whose threshold lets too many errors through.
    broken: f64,
    /// This is the mean coverage, as a share of the best that meets the error.
    kept: f64,
    /// This is the share of the data sets that keep half of the best coverage.
    halved: f64,
}

impl Model {
    /// `of` is given a kind's quantile.
    fn new(of: fn(f64) -> [f64; 2]) -> Self {
        Self((0..KINDS).map(|kind| of((kind as f64 + 0.5) / KINDS as f64)).collect())
    }

    /// Returns each risk, with the coverage and the error up to it.
    fn truth(&self) -> Vec<[f64; 3]> {
        let (mut count, mut errors) = (0.0, 0.0);
        let step = |run: &[[f64; 2]]| {
            count += run.len() as f64;
            errors += run.iter().map(|it| it[1]).sum::<f64>();
            [run[0][0], count / KINDS as f64, errors / count]
        };
        self.0.chunk_by(|a, b| a[0] == b[0]).map(step).collect()
    }

    /// Each answer is there in so many copies, and the right ones come first.
    fn threshold(&self, questions: usize, copies: usize, seed: u64) -> Option<f64> {
        let mut rng = fastrand::Rng::with_seed(seed + 1);
        let draw = |question| {
            let [risk, error] = self.0[rng.usize(..KINDS)];
            (rng.f64() < error, risk, question)
        };
        let mut drawn = Vec::from_iter((0..questions).map(draw)).repeat(copies);
        drawn.sort_by_key(|it| it.0);
        let wrong = drawn.iter().map(|it| it.0).collect();
        let answers = Answers { wrong, questions: Questions::new(drawn.iter().map(|it| it.2)) };
        threshold(&Vec::from_iter(drawn.iter().map(|it| it.1)), &answers, MAX_ERROR)
    }

    fn simulate(&self, questions: usize, copies: usize, runs: u64) -> Outcome {
        let truth = self.truth();
        let best = truth.iter().rfind(|it| it[2] <= MAX_ERROR).map_or(f64::NAN, |it| it[1]);
        let run = |seed| match self.threshold(questions, copies, seed) {
            Some(risk) => truth[truth.partition_point(|it| it[0] < risk)],
            None => [0.0; 3],
        };
        let runs: Vec<_> = (0..runs).into_par_iter().map(run).collect();
        let mean =
            |of: &dyn Fn(&[f64; 3]) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        Outcome {
            broken: mean(&|it| f64::from(it[2] > MAX_ERROR)),
            kept: mean(&|it| it[1] / best),
            halved: mean(&|it| f64::from(it[1] >= best / 2.0)),
        }
    }
}

/// Returns what 5 % may come to in so many runs, at three standard deviations.
fn most_broken(runs: u64) -> f64 {
    0.05 + 3.0 * (0.05 * 0.95 / runs as f64).sqrt()
}

#[test]
fn guarantee_holds_and_keeps_half_of_the_best_coverage() {
    // With the number of questions from which on it must keep half.
    let models = [
        ("calibrated, 80 % right", 500, Model::new(|at| [at.powi(4); 2])),
        ("calibrated, 50 % right", 10_000, Model::new(|at| [at; 2])),
        ("calibrated, 17 % right", 10_000, Model::new(|at| [(3.0 * at).min(0.999); 2])),
        ("far too low", 500, Model::new(|at| [at / 1000.0, at.powi(4)])),
        ("ten values", 500, Model::new(|at| [(10.0 * at).ceil() / 10.0, at.powi(4)])),
        ("one value, 93 % right", 2000, Model::new(|_| [0.5, 0.07])),
        (
            "least risky 2 % wrong",
            2000,
            Model::new(|at| [at, f64::from(at < 0.02).max(at.powi(4))]),
        ),
        ("error in waves", 2000, Model::new(|at| [at, at * (15.0 * at).sin().powi(2) / 2.0])),
    ];
    for (name, enough, model) in models {
        for (questions, runs) in [(200, 1000), (500, 1000), (2000, 1000), (10_000, 200)] {
            let Outcome { broken, kept, halved } = model.simulate(questions, 1, runs);
            println!("{name}, {questions}: broken {broken}, kept {kept:.2}, half in {halved}");
            assert!(broken <= most_broken(runs), "{name}, {questions}: {broken}");
            assert!(questions < enough || kept >= 0.5 && halved >= 0.8, "{name}, {questions}");
        }
    }
}

#[test]
fn threshold_is_seldom_found_where_every_one_just_misses() {
    for (name, copies, model) in [
        ("no ties", 1, Model::new(|at| [at, 0.1001])),
        ("three values", 1, Model::new(|at| [(3.0 * at).ceil() / 3.0, 0.1001])),
        ("labels that the risk decides", 1, Model::new(|at| [at, f64::from(at % 0.02 < 0.00201)])),
        ("five copies of each answer", 5, Model::new(|at| [at, 0.1001])),
    ] {
        let Outcome { broken, .. } = model.simulate(1000, copies, 2000);
        println!("{name}: broken {broken}");
        assert!(broken <= most_broken(2000), "{name}: {broken}");
    }
}

#[test]
fn many_questions_keep_nearly_all_of_the_best_coverage() {
    let Outcome { kept, .. } = Model::new(|at| [at; 2]).simulate(100_000, 1, 20);
    println!("calibrated, 50 % right, 100000: kept {kept:.2}");
    assert!((0.9..1.0).contains(&kept), "{kept}");
}

#[test]
fn each_question_counts_once_by_a_sample_that_its_place_does_not_choose() {
    // Of each question's ten samples the last three are wrong.
    let wrong: Vec<_> = (0..10_000).map(|at| at % 10 >= 7).collect();
    let answers = Answers { wrong, questions: Questions::new((0..10_000).map(|at| at / 10)) };
    let picked = ranked(&[0.5; 10_000], &answers);
    assert_eq!((picked.len(), answers.only(&picked).questions.count), (1000, 1000));
    let wrong = answers.only(&picked).wrong_count();
    assert!((255..345).contains(&wrong), "{wrong}");
}
