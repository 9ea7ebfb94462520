//! `gramlens train --recalibrate`: a probe and a few labelled answers in, a probe of this model out.

use std::fmt;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use gramlens_fit::auroc::Ranking;
use gramlens_records::whole_file::WholeFile;
use serde::Serialize;

use super::summary::Counts;
use super::{Arguments, print};
use crate::cli::arguments::open_probe;
use crate::study::labels::LeftOut;
use crate::study::training::{Needs, Purpose, Recalibrated, Records, recalibrate};
use crate::terminal::{self, Counter};

#[derive(Serialize)]
struct RecalibrationSummary<'a> {
    /// This is the AUROC of the old probe's risks. It has seen none of these answers.
    auroc: f64,
    auroc_interval: [f64; 2],
    mean_risk_before: f64,
    mean_risk_after: f64,
    wrong_share: f64,
    calibrated_on: Counts,
    left_out: &'a LeftOut,
}

impl<'a> RecalibrationSummary<'a> {
    fn new(records: &'a Records, [before, after]: &[Vec<f64>; 2]) -> Self {
        let wrong = records.wrong();
        let ranking = Ranking::new(before, &wrong);
        let auroc = records.grouping().groups.estimate(|weight| ranking.auroc(weight));
        let count = wrong.len() as f64;
        Self {
            auroc: auroc.value,
            auroc_interval: auroc.interval,
            mean_risk_before: before.iter().sum::<f64>() / count,
            mean_risk_after: after.iter().sum::<f64>() / count,
            wrong_share: wrong.iter().filter(|&&it| it).count() as f64 / count,
            calibrated_on: Counts::new(records, &Vec::from_iter(0..wrong.len())),
            left_out: &records.left_out,
        }
    }
}

impl fmt::Display for RecalibrationSummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { auroc, auroc_interval: [low, high], calibrated_on, wrong_share, .. } = self;
        let Self { mean_risk_before: before, mean_risk_after: after, .. } = self;
        writeln!(f, "AUROC on this model {auroc:.3}, 95 % interval {low:.3} to {high:.3}")?;
        writeln!(f, "calibrated on {calibrated_on}")?;
        write!(
            f,
            "their mean risk was {before:.3} and is now {after:.3}; a share of {wrong_share:.3} is wrong"
        )?;
        if self.left_out.total() > 0 {
            write!(f, "\n{}", self.left_out)?;
        }
        Ok(())
    }
}

pub(super) fn run(arguments: &Arguments, name: &Path) -> Result<()> {
    let Arguments { model, variants, .. } = arguments;
    let old = open_probe(name, None)?;
    let input = arguments.reading.open(arguments.input.as_deref())?;
    let read = [model.files(), vec![name.into()]].concat();
    let output = WholeFile::check(&arguments.output, &input, &read)?;
    let needs = match (old.combination(), old.reads_answer()) {
        (Some(_), _) => Needs::Answer,
        (None, true) => Needs::Response,
        (None, false) => Needs::Question,
    };
    let mut records = Records::read(input, (needs, Purpose::Calibration), &output, terminal::say)?;

    let locator = if old.combination().is_some() { variants.locator(model)? } else { None };
    let (engine, mut counter) = (model.load()?, Counter::new(true));
    let Recalibrated { probe, risks, has_fitted_tokens } = recalibrate(
        (&engine, &old, locator.as_ref()),
        &mut records,
        &mut |done| counter.add(done),
        terminal::say,
    )?;
    drop(counter);
    output.write(|file| file.write_all(&probe.to_bytes()))?;

    print(&RecalibrationSummary::new(&records, &risks), arguments.json)?;
    if probe.is_per_token() && !has_fitted_tokens {
        terminal::say(
            "a wrong answer has no \"wrong_spans\", so only the risk of whole answers was calibrated",
        );
    }
    Ok(())
}
