//! Fits a token probe, and measures it on answers that no choice has seen.
//!
//! Each layer gets a ridge regression, and the probe is the mean of the best few. The tokens are read
//! from a file, a few times over. Memory holds only sums of them and samples of a fixed size.

mod answers;
mod choice;
mod figures;
mod ridge;
mod sample;
mod splits;

use anyhow::{Result, ensure};
use gramlens_probe::{Calibration, Levels, pooled};

pub use self::answers::{Answer, Answers, LEVELS, Token};
use self::choice::{Choice, Trials};
pub use self::figures::Figures;
use self::figures::Meter;
use self::sample::Sample;
use self::splits::Splits;
use super::model::Tensors;
use super::{FOLDS, LEAST_GROUPS, LEAST_QUESTIONS, Progress};
use crate::auroc::Questions;

pub struct Trained {
    /// The probe reads these blocks, in ascending order.
    pub blocks: Vec<usize>,
    pub tensors: Tensors,
    /// This is the calibration of a token.
    pub calibration: Calibration,
    pub levels: Levels,
    /// These are the answers that the figures were measured on. The probe has seen them all.
    pub held_out: Vec<usize>,
    /// There are figures for each of the [`LEVELS`].
    pub figures: [Figures; 3],
}

/// Refuses answers that no token probe can be trained on and judged by. They may all be wrong, as
/// their other tokens are the right examples.
pub fn check_labels(wrong: &[bool], questions: &Questions, groups: &Questions) -> Result<()> {
    ensure!(
        !wrong.is_empty(),
        "no record has usable \"wrong_spans\": `gramlens label --spans` adds them"
    );
    ensure!(
        wrong.contains(&true),
        "the labels have one class only, as no answer has a wrong span: add some that do"
    );
    ensure!(
        questions.count >= LEAST_QUESTIONS,
        "too few labels: {} questions. Give at least {LEAST_QUESTIONS}; a good probe takes thousands",
        questions.count
    );
    check_groups(groups, FOLDS)
}

fn check_groups(groups: &Questions, folds: usize) -> Result<()> {
    let (count, least) = (groups.count, LEAST_GROUPS.max(folds));
    ensure!(
        count >= least,
        "questions that share a passage stay on one side of every split, and these form only {count} \
         groups. Give at least {least}: add questions about other passages"
    );
    Ok(())
}

/// Holds out a fifth of the groups, or each of so many `folds` in turn, and then fits to all.
pub fn train(
    answers: &Answers,
    groups: &Questions,
    folds: Option<usize>,
    seed: u64,
    progress: Progress,
) -> Result<Trained> {
    check_groups(groups, folds.unwrap_or(FOLDS))?;
    ensure!(
        answers.counts[0][0] > 0,
        "the labels have one class only, as every token is in a wrong span: add right answers, or \
         mark only the wrong words"
    );
    let splits = Splits::fit(answers, groups, folds, seed, progress)?;
    progress(format_args!("choosing the layers"));
    let choices = choose(answers, &splits)?;
    progress(format_args!("calibrating"));
    let calibrations = calibrate_tokens(answers, &splits, &choices, seed)?;

    progress(format_args!("measuring"));
    let (mut meter, mut held_out) = (Meter::new(answers, &splits, seed)?, Vec::new());
    let (last, mut samples) = (splits.rounds.len() - 1, [seed; 2].map(Sample::new));
    for (record, &part) in splits.part_of.iter().enumerate() {
        let (answer, predictions) = (answers.answer(record)?, splits.predict(answers, record)?);
        let log_odds = |round: usize| {
            let logits = choices[round].logits(&predictions[round]).into_iter();
            Vec::from_iter(logits.map(|logit| calibrations[round].logit(logit)))
        };
        if let Some(round) = splits.rounds.iter().position(|it| it.holds_out(part)) {
            meter.add(&answer, groups.of[record], &splits.rounds[round], &log_odds(round));
            held_out.push(record);
        }
        let (log_odds, [_, larger @ ..]) = (log_odds(last), answer.parts());
        for (sample, parts) in samples.iter_mut().zip(larger) {
            for part in parts {
                sample
                    .offer(pooled(log_odds[part.clone()].iter().copied()), answer.has_wrong(part));
            }
        }
    }
    let [sentence, answer] = samples.map(|sample| sample.calibration());
    Ok(Trained {
        blocks: choices[last].layers.iter().map(|&layer| answers.blocks[layer]).collect(),
        tensors: tensors(answers, &splits, &choices[last]),
        calibration: calibrations[last],
        levels: Levels { sentence, answer },
        held_out,
        figures: meter.finish(),
    })
}

/// Shows `visit` each round's training answers, with the round's index and its predictions.
fn cross_validate(
    answers: &Answers,
    splits: &Splits,
    mut visit: impl FnMut(usize, &Answer, &[faer::Mat<f64>]),
) -> Result<()> {
    for (record, &part) in splits.part_of.iter().enumerate() {
        let (answer, predictions) = (answers.answer(record)?, splits.predict(answers, record)?);
        let training =
            (0..splits.rounds.len()).filter(|&round| !splits.rounds[round].holds_out(part));
        training.for_each(|round| visit(round, &answer, &predictions[round]));
    }
    Ok(())
}

fn choose(answers: &Answers, splits: &Splits) -> Result<Vec<Choice>> {
    let mut trials =
        Vec::from_iter(splits.rounds.iter().map(|_| Trials::new(answers.blocks.len())));
    cross_validate(answers, splits, |round, answer, predictions| {
        trials[round].add(answer, predictions)
    })?;
    Ok(trials.iter().map(Trials::best).collect())
}

fn calibrate_tokens(
    answers: &Answers,
    splits: &Splits,
    choices: &[Choice],
    seed: u64,
) -> Result<Vec<Calibration>> {
    let mut samples = Vec::from_iter(choices.iter().map(|_| Sample::new(seed)));
    cross_validate(answers, splits, |round, answer, predictions| {
        for (logit, token) in choices[round].logits(predictions).into_iter().zip(&answer.tokens) {
            samples[round].offer(logit, token.is_wrong());
        }
    })?;
    Ok(samples.iter().map(Sample::calibration).collect())
}

/// Writes the mean of the chosen regressions as one linear network on the layers' states.
fn tensors(answers: &Answers, splits: &Splits, Choice { penalty, layers }: &Choice) -> Tensors {
    let (width, mut centre, mut weights, mut bias) = (answers.width, Vec::new(), Vec::new(), 0.0);
    for &layer in layers {
        let weight = |at| (splits.whole(layer)[(*penalty, at)] / layers.len() as f64) as f32;
        centre.extend(&answers.centre[layer * width..][..width]);
        weights.extend((0..width).map(weight));
        bias += weight(width);
    }
    let named = [
        ("input.scale", vec![1.0; centre.len()]),
        ("input.mean", centre),
        ("head.0.weight", weights),
        ("head.0.bias", vec![bias]),
    ];
    named.into_iter().map(|(name, values)| (name.into(), values)).collect()
}

#[cfg(test)]
mod tests;
