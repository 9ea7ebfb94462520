//! A threshold on a risk at which the error among accepted answers is bounded on new questions.
//!
//! Let R(t) be the true error at risks up to t. The thresholds are tried from the least risky
//! answer up, each by the exact binomial test of R(t) ≥ `max_error`. The 5 % that may be spent are
//! shared among a few *starts*, at fixed ranks. A test that passes hands its level on to the next,
//! and one that fails loses it. That is fixed-sequence testing with a fallback, so bad luck among
//! the least risky answers costs only the starts that lie there.
//!
//! The ranks are fixed but their thresholds are not, and R need not rise. The bound holds all the
//! same, because the first false pass is one of two events:
//!
//! - A start k lies where R ≥ `max_error`, and passes at its own level. Given its threshold, the
//!   k − 1 answers before it are independent draws from below it, so it is their test that must
//!   pass too.
//! - The test at the end b of a stretch (a, b) with R < `max_error` passes, at the level of the
//!   starts in that stretch. The error is exactly `max_error` both below a and between a and b, so
//!   the counts there, which decide that level, say nothing about the labels.
//!
//! A start lies in one place, so its share is spent once. R must be continuous for this, which a
//! random order among equal risks makes it.

mod binomial;

use self::binomial::Tail;
use super::metrics::{Accepted, Answers};

pub const CONFIDENCE: f64 = 0.95;
/// Any number of starts from four to eight keeps much the same coverage in simulations.
const STARTS: usize = 6;
const LEVEL: f64 = (1.0 - CONFIDENCE) / STARTS as f64;

pub struct Guarantee {
    pub max_error: f64,
    /// Each question counts once in the tests.
    pub questions: usize,
    /// The threshold is the risk of one of the answers, or `None` if no threshold passes.
    pub max_risk: Option<f64>,
    pub here: Accepted,
}

impl Guarantee {
    /// Searches for the threshold. `max_error` is above 0 and below 1, and no risk is NaN.
    pub fn new(risks: &[f64], answers: &Answers, max_error: f64) -> Self {
        let max_risk = threshold(risks, answers, max_error);
        let here = Accepted::new(answers, |at| max_risk.is_some_and(|most| risks[at] <= most));
        Self { max_error, questions: answers.questions.count, max_risk, here }
    }

    /// Returns the fewest questions that any threshold can accept.
    pub fn least_accepted(&self) -> usize {
        first_start(self.max_error) as usize
    }
}

/// Returns the first rank that passes if no answer is wrong.
fn first_start(max_error: f64) -> f64 {
    (LEVEL.ln() / (-max_error).ln_1p()).ceil() + 1.0
}

/// Picks one answer to each question, and orders them by rising risk. A question's samples may all
/// be alike, so together they prove no more than one. The pick and the order of ties are random, as
/// a file may be sorted by label.
fn ranked(risks: &[f64], answers: &Answers) -> Vec<usize> {
    let Answers { questions, .. } = answers;
    let mut rng = fastrand::Rng::with_seed(0);
    let (mut picked, mut samples) = (vec![0; questions.count], vec![0; questions.count]);
    for (at, &question) in questions.of.iter().enumerate() {
        samples[question] += 1;
        if rng.u64(..samples[question]) == 0 {
            picked[question] = at;
        }
    }
    rng.shuffle(&mut picked);
    // Adding 0 makes −0 equal to it.
    picked.sort_by(|&a, &b| (risks[a] + 0.0).total_cmp(&(risks[b] + 0.0)));
    picked
}

fn threshold(risks: &[f64], answers: &Answers, max_error: f64) -> Option<f64> {
    let (ranked, first) = (ranked(risks, answers), first_start(max_error));
    // In equal ratios, up to the last answer.
    let ratio = (ranked.len() as f64 / first).max(1.0).powf(1.0 / (STARTS - 1) as f64);
    let starts: [_; STARTS] =
        std::array::from_fn(|at| (first * ratio.powi(at as i32)).round() as usize);

    let (mut tail, mut level, mut highest) = (Tail::new(max_error), 0.0, None);
    for (count, &at) in (1..).zip(&ranked) {
        level += LEVEL * starts.iter().filter(|&&start| start == count).count() as f64;
        let before = tail.chance;
        tail.add(answers.wrong[at]);
        if level == 0.0 || before.max(tail.chance) > level {
            level = 0.0;
        } else if ranked.get(count).is_none_or(|&next| risks[next] > risks[at]) {
            // A threshold cannot part equal risks.
            highest = Some(risks[at]);
        }
    }
    highest
}

#[cfg(test)]
mod tests;
