//! The larger model's answers to the held-out questions.

use std::collections::BTreeMap;

use anyhow::{Error, Result, bail};
use gramlens_fit::probes::comparison::Second;
use gramlens_fit::probes::cost::Tokens;
use gramlens_judge::{Against, Case, ChatModel, Judge, Label};

use super::kept::Kept;
use super::sampling::on_threads;
use super::sets::Written;
use crate::engine::Engine;
use crate::pipeline::judging;
use crate::pipeline::responder::Responder;
use crate::request::RequestRecord;
use crate::study::inputs::model_size;

/// These are the fallback's labelled answers, by the number of their question.
pub(crate) type Seconds = BTreeMap<usize, Second>;

/// Reads the answers from the records that a local model has written.
pub(crate) fn local(engine: &Engine, written: &[Written]) -> Result<Seconds> {
    let mut seconds = Seconds::new();
    for (number, it) in written.iter().enumerate() {
        let Some(wrong) = it.wrong else { continue };
        let flops = engine.encoder.whole(&it.record.exchange()?).map(|whole| {
            Tokens::new(&whole.marks, whole.tokens.len())
                .generation(&model_size(&engine.description))
        });
        seconds.extend(flops.ok().map(|flops| (number, Second { wrong, flops })));
    }
    Ok(seconds)
}

/// The fallback or the judge failed on this question alone.
#[derive(Debug, thiserror::Error)]
#[error("the {0} failed: {1}")]
pub(crate) struct Failed(&'static str, String);

/// Puts the first model's conversations to a model behind a URL, as `generate --fallback` does.
/// A question that fails is left out, and is asked again by the next run.
pub(crate) fn remote(
    fallback: &Responder,
    judge: &Judge,
    written: &[Written],
    kept: &Kept,
) -> Result<(Seconds, Vec<Failed>)> {
    let is_wrong = |Written { record, digest, .. }: &Written| {
        let mut request = record.exchange()?;
        request.drop_response();
        let key = (fallback.fingerprint(), digest);
        let response = kept.plain("reply", &key, || {
            let reply = fallback.reply(&[&request], None).remove(0);
            reply.map_err(|cause| Failed("fallback", cause).into())
        })?;
        kept.plain("label", (&key, judge.fingerprint()), || {
            let (question, options) =
                (record.bare_question(&request), record.options().map_err(Error::msg)?);
            let (against, evidence) =
                (Against::References, Against::References.read(record, true).map_err(Error::msg)?);
            let passages = judging::passages(record, &request);
            let case = Case { question, passages, options, response, against, evidence };
            match judge.label(&[case]).remove(0) {
                Label::Correct(correct) => Ok(Some(!correct)),
                Label::Spans(spans) => Ok(Some(!spans.is_empty())),
                Label::Undecided(_) => Ok(None),
                Label::Failed(cause) => bail!(Failed("judge", cause)),
            }
        })
    };
    let labelled: Vec<_> = written.iter().enumerate().filter(|it| it.1.wrong.is_some()).collect();
    let labels = on_threads(fallback.threads(), &labelled, |it| is_wrong(it.1));
    fallback.check()?;
    judge.check()?;
    let (mut seconds, mut failures) = (Seconds::new(), Vec::new());
    for ((number, _), wrong) in labelled.into_iter().zip(labels) {
        match wrong {
            Ok(wrong) => {
                seconds.extend(wrong.map(|wrong| (number, Second { wrong, flops: f64::NAN })))
            }
            Err(error) => failures.push(error.downcast()?),
        }
    }
    Ok((seconds, failures))
}
