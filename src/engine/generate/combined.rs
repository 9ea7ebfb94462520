//! Generation with a combined risk, for which finished answers are scored in batches.

use std::ops::ControlFlow;

use super::job::{Asking, Job};
use super::{Deliver, schedule};
use crate::error::{Error, Result};
use crate::generation::Answer;
use crate::probe::Probe;
use crate::scores::Scores;
use crate::spec::Spec;

/// Enough to fill a pass, and few enough that the first does not wait long.
const BATCH: usize = 16;

pub(super) fn run(asking: &Asking, jobs: Vec<Job>, probe: &Probe, deliver: Deliver) -> Result<()> {
    let spec = Spec::default().statistics([]).probe(probe);
    // It breaks with the error, if that is what stops the run.
    let mut judge = |batch: Vec<(usize, Result<Answer>)>| -> ControlFlow<Option<Error>> {
        let answers = batch.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        let mut scored =
            match asking.engine.score_all(&Vec::from_iter(answers.map(Answer::to_score)), &spec) {
                Ok(scored) => scored.into_iter(),
                Err(error) => return ControlFlow::Break(Some(error)),
            };
        batch.into_iter().try_for_each(|(index, mut answer)| {
            if let Ok(answer) = &mut answer {
                match scored.next().expect("each answer was scored") {
                    Ok(Scores { warnings, verdict, .. }) => {
                        warnings.into_iter().for_each(|it| it.add_once(&mut answer.warnings));
                        answer.is_withheld_by(
                            verdict.expect("the spec has a probe"),
                            asking.generation,
                        );
                    }
                    Err(error @ Error::Device(_)) => return ControlFlow::Break(Some(error)),
                    Err(cause) => answer.lack_risk(&cause, asking.generation),
                }
            }
            deliver(index, answer).map_break(|()| None)
        })
    };
    let (mut left, mut batch, mut flow) = (jobs.len(), Vec::new(), ControlFlow::Continue(()));
    schedule::run(asking, jobs, &mut |index, answer| {
        batch.push((index, answer));
        left -= 1;
        if batch.len() == BATCH || left == 0 {
            flow = judge(std::mem::take(&mut batch));
        }
        flow.clone().map_break(drop)
    })?;
    flow.break_value().flatten().map_or(Ok(()), Err)
}
