//! Alternatives to an answer, from the model's own next most likely continuations.

use std::ops::ControlFlow;

use rayon::prelude::*;

use super::Engine;
use super::scheduler::Job;
use crate::error::Result;
use crate::generation::Generation;
use crate::request::Request;
use crate::sequence::Sequence;
use crate::spec::Spec;
use crate::statistic::Perturb;
use crate::text::NEARBY;
use crate::warning::Warning;

/// The first tokens that are tried. One is usually the answer's own, and some lead nowhere.
const RANKS: usize = NEARBY + 3;
/// A longer answer's alternatives stop here, which bounds their cost.
const MOST_TOKENS: usize = 32;

/// The distinct first lines that have a letter or a digit, and are not the answer respelled.
fn choose(answer: &str, continuations: &[String]) -> Vec<String> {
    let plain = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let mut seen = vec![String::new(), plain(answer)];
    let lines = continuations.iter().filter_map(|text| Some(text.lines().next()?.trim()));
    let is_new = |line: &&str| {
        !seen.contains(&plain(line)) && {
            seen.push(plain(line));
            true
        }
    };
    lines.filter(is_new).take(NEARBY).map(String::from).collect()
}

impl Engine {
    /// With [`Perturb::Model`], gives alternatives to the requests that have an answer and none.
    /// Each starts with one of the likeliest tokens in the answer's place, and goes on greedily for
    /// as many tokens as the answer has, so that length does not tell them apart.
    pub(crate) fn perturb(&self, requests: &mut [Result<Request>], spec: &Spec) -> Result<()> {
        if spec.perturb != Some(Perturb::Model) || spec.skips_statistics() {
            return Ok(());
        }
        let answer_of = |request: &mut Result<Request>| -> Option<Sequence> {
            let request = request.as_mut().ok().filter(|it| it.conversation().is_some())?;
            if request.answer.is_none() {
                let message = r#"there is no "answer" to find alternatives to"#;
                request.warnings.push(Warning::new("no_alternatives", message));
            }
            // Scoring will say what is wrong with a request that fails here.
            let lacks = request.answer.is_some() && request.alternatives.is_empty();
            let predicted = lacks.then(|| {
                self.encoder.predicted(&request.opened(&self.opening(request, spec.probe.as_ref())))
            });
            predicted?.ok()?.answers.into_iter().next()?
        };
        let answers: Vec<_> = requests.par_iter_mut().map(answer_of).collect();

        let mut scheduler = self.scheduler();
        let options = scheduler.options(&Generation::default())?;
        let ranks = RANKS.min(self.description.vocabulary);
        let (mut tickets, mut places) = (Vec::new(), Vec::new());
        for (at, answer) in answers.iter().enumerate() {
            let Some(Sequence { tokens, span }) = answer else { continue };
            let before = Request::tokens(tokens[..span.start].iter().copied());
            for rank in 0..ranks {
                let job = Job::new(&options, &before, 0)?;
                let job = job.branching(rank as u32, span.len().min(MOST_TOKENS));
                tickets.push(Ok(scheduler.submit_job(job)));
                places.push(at * ranks + rank);
            }
        }
        let mut continuations = vec![String::new(); answers.len() * ranks];
        scheduler.deliver_all(tickets, &mut |index, answer| {
            let index = places[index];
            match answer {
                Ok(answer) => continuations[index] = answer.text.unwrap_or_default(),
                Err(error) => requests[index / ranks] = Err(error),
            }
            ControlFlow::Continue(())
        })?;

        for ((request, answer), texts) in
            requests.iter_mut().zip(answers).zip(continuations.chunks(ranks))
        {
            if let (Ok(request), Some(_)) = (request, answer) {
                request.alternatives = choose(request.answer.as_deref().unwrap_or_default(), texts);
                request
                    .notes
                    .insert("model_alternatives".into(), request.alternatives.clone().into());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_differ_from_the_answer_and_from_each_other() {
        let texts = ["paris.", "Lyon\nQ:", "...", "", "LYON", "Nice", "a", "b", "c", "d", "e"];
        assert_eq!(choose("Paris", &texts.map(String::from)), ["Lyon", "Nice", "a", "b", "c", "d"]);
    }
}
