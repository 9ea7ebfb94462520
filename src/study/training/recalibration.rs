//! Calibrates a probe anew on a few labelled answers of a model, such as a quantised copy of its
//! own. Its network stays as it is.

use std::ops::Range;

use anyhow::Result;
use gramlens_fit::train::{correction, logistic};

use super::Records;
use super::source::{Sieve, run_model};
use super::tokens::{is_wrong, spanned_text};
use crate::engine::Engine;
use crate::error::Error;
use crate::pipeline::responder::Responder;
use crate::probe::{Calibration, Kinship, Levels, Probe, Settings, pooled};
use crate::request::{Record, RequestRecord};
use crate::scores::{Scores, SpanRisk};
use crate::spec::Spec;
use crate::study::labels::{is_correct, wrong_spans};

/// A record is left out for this reason if the probe was trained on its question.
const SEEN: &str = "seen_in_training";

pub(crate) struct Recalibrated {
    pub probe: Probe,
    /// These are the risks of the labelled records by the old calibration, and by the new one.
    pub risks: [Vec<f64>; 2],
    /// Whether a token probe's tokens and sentences were calibrated too, and not only its answers.
    pub has_fitted_tokens: bool,
}

/// This is what the old probe says of one labelled answer.
struct Judged {
    log_odds: f64,
    /// A token probe gives each token's log-odds, and each sentence as a range of those tokens.
    tokens: Vec<f64>,
    sentences: Vec<Range<usize>>,
    /// This says which of the tokens are wrong, unless the answer is wrong and does not say where.
    wrong_tokens: Option<Vec<bool>>,
}

/// Inverts the logistic function. A risk that was rounded to 0 or 1 still gives a finite number.
fn log_odds(risk: Option<f64>) -> f64 {
    risk.map_or(f64::NAN, |risk| (risk / (1.0 - risk)).ln().clamp(-36.0, 36.0))
}

impl Judged {
    fn new(record: &Record, scores: &Scores) -> Result<Self, Error> {
        let tokens = scores.token_risks().unwrap_or_default();
        let members = |sentence: &SpanRisk| {
            tokens.partition_point(|it| it.end <= sentence.start)
                ..tokens.partition_point(|it| it.start < sentence.end)
        };
        let text = Vec::from_iter(spanned_text(record).unwrap_or_default().chars());
        let spans = match is_correct(record)? {
            Some(false) if !tokens.is_empty() => wrong_spans(record)?.filter(|it| !it.is_empty()),
            _ => Some(Vec::new()),
        };
        let labels = |spans: Vec<_>| {
            tokens.iter().map(|it| is_wrong(&(it.start..it.end), &text, &spans)).collect()
        };
        Ok(Self {
            log_odds: log_odds(scores.risk()),
            tokens: tokens.iter().map(|it| log_odds(it.risk)).collect(),
            sentences: scores.sentence_risks().unwrap_or_default().iter().map(members).collect(),
            wrong_tokens: spans.map(labels),
        })
    }
}

/// Runs the probe on the records, and keeps those that get a risk and are new to it.
fn judge(
    (engine, probe, locator): (&Engine, &Probe, Option<&Responder>),
    records: &mut Records,
    progress: &mut dyn FnMut(usize),
) -> Result<Vec<Judged>> {
    let spec = Spec::default().statistics([]).probe(probe);
    let requests = records.reread().map(|record| {
        let mut record = record?;
        probe.name_passages(&mut record);
        Ok(Some(record.open_request()?))
    });
    let (mut reread, mut sieve, mut all) = (records.reread(), Sieve::new(records), Vec::new());
    run_model((engine, &spec, locator), requests, progress, |scores| {
        let record = reread.next().expect("there is one result for each record")?;
        if scores.as_ref().is_ok_and(Scores::seen_in_training) {
            sieve.pass_over(SEEN);
            return Ok(());
        }
        match scores.and_then(|scores| Judged::new(&record, &scores)) {
            Ok(judged) if sieve.take(Ok(&[judged.log_odds as f32]))?.is_some() => all.push(judged),
            Ok(_) => {}
            Err(error) => _ = sieve.take(Err(&error))?,
        }
        Ok(())
    })?;
    records.check()?;
    Ok(all)
}

/// Fits the calibrations of a token probe's tokens and sentences, and updates each answer's log-odds.
/// Nothing changes unless every answer says which of its tokens are wrong, because the others alone
/// would look too good.
fn fit_tokens(answers: &mut [Judged], token: &mut Calibration, levels: &mut Levels) -> bool {
    let labels = answers.iter().map(|it| it.wrong_tokens.clone());
    let Some(labels) = labels.collect::<Option<Vec<_>>>() else { return false };
    let old = Vec::from_iter(answers.iter().flat_map(|it| it.tokens.iter().copied()));
    let of_tokens = correction(&old, &labels.concat());
    *token = token.then(of_tokens);

    let (mut sentences, mut wrong) = (Vec::new(), Vec::new());
    for (answer, labels) in answers.iter_mut().zip(&labels) {
        let pool = |tokens: &[f64]| pooled(tokens.iter().map(|&it| of_tokens.logit(it)));
        for members in answer.sentences.iter().filter(|it| !it.is_empty()) {
            sentences.push(levels.sentence.logit(pool(&answer.tokens[members.clone()])));
            wrong.push(labels[members.clone()].contains(&true));
        }
        answer.log_odds = levels.answer.logit(pool(&answer.tokens));
    }
    levels.sentence = levels.sentence.then(correction(&sentences, &wrong));
    true
}

/// Makes a probe of the engine's model from one of any model of that shape. `progress` is told how
/// many more records are done, and `tell` gets what the user should know.
pub(crate) fn recalibrate(
    (engine, old, locator): (&Engine, &Probe, Option<&Responder>),
    records: &mut Records,
    progress: &mut dyn FnMut(usize),
    tell: fn(String),
) -> Result<Recalibrated> {
    match old.kinship(&engine.identity) {
        Kinship::OtherShape(_) => old.check_model(&engine.identity)?,
        Kinship::OtherWeights => tell(format!(
            "{} is no copy of the probe's model, so check the AUROC before you rely on the risks",
            engine.name
        )),
        Kinship::Same | Kinship::Copy | Kinship::PerhapsCopy => {}
    }
    let mut settings = Settings {
        model: engine.identity(),
        template: Some(engine.encoder.fingerprint().into()),
        ..old.settings().clone()
    };
    let moved = Probe::new(settings.clone(), old.0.tensors.clone())?;
    let mut answers = judge((engine, &moved, locator), records, progress)?;
    let before = answers.iter().map(|it| logistic(it.log_odds)).collect();

    let Settings { calibration, per_token, combination, .. } = &mut settings;
    let has_fitted_tokens =
        per_token.as_mut().is_some_and(|levels| fit_tokens(&mut answers, calibration, levels));
    let log_odds = Vec::from_iter(answers.iter().map(|it| it.log_odds));
    let of_answers = correction(&log_odds, &records.wrong());
    let line = per_token.as_mut().map_or(calibration, |levels| &mut levels.answer);
    *line = line.then(of_answers);
    for term in combination.iter_mut().flat_map(|it| &mut it.terms) {
        term.weight *= of_answers.slope;
    }
    for record in records.reread() {
        let mut record = record?;
        old.name_passages(&mut record);
        settings.remember(&record.open_request()?);
    }
    let after = log_odds.iter().map(|&it| of_answers.risk(it, 0.0)).collect();
    let probe = Probe::new(settings, old.0.tensors.clone())?;
    Ok(Recalibrated { probe, risks: [before, after], has_fitted_tokens })
}
