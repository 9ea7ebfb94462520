//! `gramlens label`: adds `correct`, and perhaps `wrong_spans`, to records that have a response.

use std::path::PathBuf;

use anyhow::{Result, bail};
use gramlens_judge::Against;

use super::arguments::one_of;
use super::input::InputArguments;
use super::judging::{JudgeArguments, LabelledOutput, sum_up};
use super::output::OutputArguments;
use super::{FAILURE, Usage};
use crate::pipeline::label::{Keep, Labeller, Remarks};
use crate::spec::{Device, Precision};
use crate::terminal;

const AGAINST: [(&str, Against); 2] =
    [("references", Against::References), ("context", Against::Context)];
const KEEP: [(&str, Keep); 3] = [("given", Keep::Given), ("all", Keep::All), ("none", Keep::None)];

/// Mark responses as right or wrong, against references or a retrieved context
#[derive(clap::Args)]
#[command(
    after_help = r#"A record is one JSON object on a line, with a question, prompt or messages:
  {"question": "Where is Lima?", "response": "In Peru.", "references": ["Peru"]}
  {"prompt": "Where is Lima?", "response": "In Peru.", "context": "Lima is Peru's capital."}

Exit status: 0 done; 1 a record has an error, the judge failed, or nothing could be labelled;
2 wrong usage."#
)]
pub(super) struct Arguments {
    /// Records as JSON Lines, a JSON array, CSV, TSV or Parquet [default: standard input]
    input: Option<PathBuf>,

    /// What a response must agree with; context needs --judge [default: references; with --spans a
    /// record's references, or else its passages, or else what the judge knows]
    #[arg(long, ignore_case = true, value_parser = one_of(AGAINST))]
    against: Option<Against>,

    /// Have the judge quote what is wrong, and add "wrong_spans" for `train --per-token`
    #[arg(long)]
    spans: bool,

    /// Which of the input's labels stay: those that no judge of gramlens made, all, or none
    #[arg(long, default_value = "given", ignore_case = true, value_parser = one_of(KEEP))]
    keep: Keep,

    #[command(flatten)]
    reading: InputArguments,

    #[command(flatten)]
    writing: OutputArguments,

    #[command(flatten)]
    judge: JudgeArguments,

    /// Where a local judge runs: auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: Device,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { against, keep, spans, ref writing, .. } = *arguments;
    if against == Some(Against::Context) && !arguments.judge.is_model() {
        let message = "only a model can tell what a context supports: add --judge URL|MODEL";
        bail!(Usage(message.into()));
    }
    if spans && !arguments.judge.is_model() {
        bail!(Usage("only a model can quote what is wrong: add --judge URL|MODEL".into()));
    }
    let mut input = arguments.reading.open(arguments.input.as_deref())?;
    writing.check(&input, &[])?;
    let judge = arguments.judge.open(arguments.device, Precision::default())?;
    let labeller = Labeller { judge, against, keep, spans };

    let mut output = LabelledOutput::new(writing.open(labeller.settings(), &input)?);
    if writing.resume {
        output.resume(&labeller, &mut input)?;
    }
    let Remarks { kept, without_evidence } = labeller.run(input, &mut |line| output.write(line))?;

    let counts = output.finish()?;
    if kept > 0 {
        terminal::say(format_args!("kept {kept} of the input's labels: see --keep"));
    }
    if without_evidence > 0 {
        terminal::say(format_args!(
            "the judge went by what it knows for {without_evidence} of the records, which have \
             neither references nor passages"
        ));
    }
    let status = sum_up(&counts);
    Ok(if counts.records > 0 && counts.right + counts.wrong == 0 { FAILURE } else { status })
}
