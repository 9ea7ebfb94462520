//! Measures the scores of labelled records, or the router that wrote them.

mod read;

use anyhow::{Context, Result, bail, ensure};
use gramlens_fit::auroc::Questions;
use gramlens_fit::detectors::{Evaluation, Kind, near_control};
use gramlens_fit::findings::{Figures, Findings};
use gramlens_fit::metrics::Answers;
use gramlens_fit::routing::Routing;
use gramlens_fit::train::LEAST_GROUPS;

pub(crate) use self::read::read;
use self::read::{Labelled, Records};
use super::grouping::Grouping;
use crate::warning::Warning;

/// With fewer answers of one class, resampling understates the uncertainty.
const FEW: usize = 10;

/// These are the points at which the detectors are measured.
pub(crate) struct Targets<'a> {
    /// The accuracy is given at each of these shares of the answers.
    pub coverage: &'a [f64],
    /// A threshold is sought that gives this accuracy on the records.
    pub accuracy: f64,
    /// A threshold is sought that bounds the error on new questions by this share.
    pub max_error: Option<f64>,
}

pub(crate) fn evaluate(records: Records, targets: &Targets) -> Result<(Findings, Vec<Warning>)> {
    match records {
        Records::Labelled(labelled) => judge_detectors(labelled, targets),
        Records::Routed(routed, grouping) => {
            ensure!(
                targets.max_error.is_none(),
                "--max-error cannot use routed records, which lack the model's own answers above \
                 their threshold: run `gramlens generate --probe` without --max-risk"
            );
            let mut warnings = Vec::new();
            let groups = resampled(&grouping, &mut warnings);
            let figures = Figures::Routing(Routing::new(&routed, groups));
            Ok((Findings::new(&grouping.questions, figures), warnings))
        }
    }
}

/// Gives what is split and resampled: the groups that share passages, unless they are too few.
fn resampled<'a>(grouping: &'a Grouping, warnings: &mut Vec<Warning>) -> &'a Questions {
    let Grouping { questions, groups } = grouping;
    if groups.count >= LEAST_GROUPS || groups.count == questions.count {
        return groups;
    }
    let message = format!(
        "shared passages join the questions into only {} groups, so the figures take each question \
         on its own, and may not hold for other passages",
        groups.count
    );
    warnings.push(Warning::new("few_passages", message));
    questions
}

/// Warns of each control that does about as well as the risk.
fn near_controls(detectors: &[Evaluation]) -> impl Iterator<Item = Warning> {
    let auroc = |of: &Evaluation| of.metrics.auroc.value;
    let risk = detectors.iter().find(|it| it.detector.kind == Kind::Probability);
    detectors.iter().filter(|it| it.detector.is_control()).filter_map(move |control| {
        let message = near_control(auroc(risk?), control.detector.name, auroc(control))?;
        Some(Warning::new("control_near_risk", message))
    })
}

fn judge_detectors(labelled: Labelled, targets: &Targets) -> Result<(Findings, Vec<Warning>)> {
    let (Labelled { wrong, grouping, columns }, mut caveats) = (labelled, Vec::new());
    let answers = Answers { wrong, questions: resampled(&grouping, &mut caveats).clone() };
    let (count, wrong) = (answers.wrong.len(), answers.wrong_count());
    let (rarest, class) = (wrong, "wrong").min((count - wrong, "right"));
    ensure!(
        rarest > 0,
        "there is one class only: of {count} labelled answers none is {class}. A score can only be \
         judged on both right and wrong answers: add questions"
    );
    ensure!(
        !columns.is_empty(),
        r#"no labelled record has a score such as "risk": run them through `gramlens score` first"#
    );

    ensure!(
        targets.max_error.is_none()
            || columns.iter().any(|it| it.detector.kind == Kind::Probability),
        r#"--max-error finds a threshold on "risk", which no labelled record has: run them through `gramlens score --probe` first"#
    );

    let (mut detectors, mut warnings) = (Vec::new(), Vec::new());
    for column in columns {
        let (name, having) = (column.detector.name, column.count());
        let Some(it) = column.evaluate(&answers, targets.coverage, targets.accuracy) else {
            let message = format!(
                "{name} is not evaluated: of the {having} records that have it, too few questions \
                 have a right answer or too few a wrong one"
            );
            warnings.push(Warning::new("too_few_labels", message));
            continue;
        };
        if it.detector.kind == Kind::Probability && it.calibration.is_none() {
            let message = format!(
                "{name} has values outside 0 to 1, so it is no probability: it is judged as a \
                 ranking, without calibration or a threshold"
            );
            warnings.push(Warning::new("not_a_probability", message));
        }
        detectors.push(it);
    }
    if detectors.is_empty() {
        bail!("{}: add questions", warnings[0].message());
    }
    let guarantee = targets.max_error.map(|max_error| {
        // `risk` is the first detector, so the first warning says what is wrong with it.
        let found = detectors.iter().find_map(|it| it.guarantee(&answers, max_error));
        found.with_context(|| {
            format!("--max-error has no risk to work with: {}", warnings[0].message())
        })
    });
    let guarantee = guarantee.transpose()?;
    warnings.extend(caveats.into_iter().chain(near_controls(&detectors)));
    if rarest < FEW {
        let message = format!(
            "the {class} answers number only {rarest}, so the intervals are too narrow: add questions"
        );
        warnings.push(Warning::new("few_answers", message));
    }
    let (accuracy, wanted_accuracy) = (answers.accuracy(), targets.accuracy);
    let figures = Figures::Detectors { accuracy, wanted_accuracy, detectors, guarantee };
    Ok((Findings::new(&grouping.questions, figures), warnings))
}
