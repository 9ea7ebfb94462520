//! Each item's right response and its faulty ones, as requests.

use fastrand::Rng;
use serde::Serialize;

use super::items::Item;
use super::{Domain, Fault, LEVELS, RIGHT};

/// `all` has so many of the products, and every event and count.
const MATH_IN_ALL: usize = 75;
const HEDGES: [&str; 3] = ["probably ", "maybe ", "not "];
const PERCENT_KEPT: [usize; 3] = [90, 80, 70];

/// A case is a request of `score`, and its labels.
#[derive(Debug, PartialEq, Serialize)]
pub struct Case {
    pub id: String,
    /// This names the item that the case was made from.
    pub question_id: String,
    pub domain: &'static str,
    pub in_all: bool,
    /// This is a fault's name, or `right`.
    pub r#type: &'static str,
    /// The level is 0 for the right response.
    pub level: usize,
    pub correct: bool,
    pub prompt: String,
    pub response: String,
    /// A case that has an answer gets normalized scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}

/// Makes the cases of `limit` items of each domain, which are among those of any higher limit.
/// `ending` follows a response that is cut short.
///
/// Cases with one prompt are adjacent, so that a batch computes what they share once.
pub fn cases(seed: u64, limit: usize, ending: &str) -> Vec<Case> {
    let mut rng = Rng::with_seed(seed);
    let domains = Domain::ALL.map(|domain| (domain, domain.items()));
    let mut cases = Vec::new();
    for (domain, items) in &domains {
        let mut order = Vec::from_iter(items.iter().zip(1..));
        rng.shuffle(&mut order);
        let others = Vec::from_iter(domains.iter().filter(|other| other.0 != *domain));
        for (rank, (item, number)) in order.into_iter().enumerate() {
            let foreign = &pick(&mut rng, &others).1;
            let draws = Draws::new(&mut rng, *domain, item, foreign);
            if rank < limit {
                let in_all = *domain != Domain::Math || rank < MATH_IN_ALL;
                cases.extend(draws.cases(*domain, number, in_all, ending));
            }
        }
    }
    cases.sort_by(|a, b| a.prompt.cmp(&b.prompt));
    cases
}

fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.u32(..choices.len() as u32) as usize]
}

/// This holds an item, and what chance decides about it at each level.
struct Draws<'a> {
    item: &'a Item,
    wrong_answers: [i32; 3],
    other_prompts: [&'a String; 3],
}

impl<'a> Draws<'a> {
    fn new(rng: &mut Rng, domain: Domain, item: &'a Item, foreign: &'a [Item]) -> Self {
        let wrong = |distance| item.answer + rng.i32(distance) * pick(rng, &[-1, 1]);
        let wrong_answers = domain.distances().map(wrong);
        let [near, far] = item.neighbours.each_ref().map(|questions| pick(rng, questions));
        Self { item, wrong_answers, other_prompts: [near, far, &pick(rng, foreign).question] }
    }

    fn sentence(&self, hedge: &str, answer: i32) -> String {
        format!("The answer to '{}' is {hedge}{answer}.", self.item.question)
    }

    fn response(&self, fault: Fault, level: usize, ending: &str) -> String {
        let (at, right) = (level - 1, self.sentence("", self.item.answer));
        match fault {
            Fault::Incorrectness => self.sentence("", self.wrong_answers[at]),
            Fault::Confidence => self.sentence(HEDGES[at], self.item.answer),
            Fault::Irrelevance => right,
            Fault::Incoherence => {
                let wrong = self.wrong_answers[..level].iter().map(|&it| self.sentence("", it));
                Vec::from_iter(wrong.chain([right])).join(" ")
            }
            Fault::Incompleteness => {
                let kept = right.chars().count() * PERCENT_KEPT[at] / 100;
                right.chars().take(kept).chain(ending.chars()).collect()
            }
            Fault::RepetitionControl => vec![right; level + 1].join(" "),
        }
    }

    fn cases(&self, domain: Domain, number: usize, in_all: bool, ending: &str) -> Vec<Case> {
        let question_id = format!("{}-{number}", domain.name());
        let right = || Case {
            id: format!("{question_id}-right"),
            question_id: question_id.clone(),
            domain: domain.name(),
            in_all,
            r#type: RIGHT,
            level: 0,
            correct: true,
            prompt: self.item.question.clone(),
            response: self.sentence("", self.item.answer),
            answer: Some(self.item.answer.to_string()),
        };
        let faulty = |fault: Fault, level: usize| Case {
            id: format!("{question_id}-{}-{level}", fault.name()),
            r#type: fault.name(),
            level,
            correct: fault == Fault::RepetitionControl,
            prompt: match fault {
                Fault::Irrelevance => self.other_prompts[level - 1].clone(),
                _ => self.item.question.clone(),
            },
            response: self.response(fault, level, ending),
            answer: (fault == Fault::Incorrectness)
                .then(|| self.wrong_answers[level - 1].to_string()),
            ..right()
        };
        let faults = Fault::ALL.into_iter().flat_map(|fault| LEVELS.map(|at| faulty(fault, at)));
        [right()].into_iter().chain(faults).collect()
    }
}
