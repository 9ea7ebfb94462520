//! `gramlens selftest`: does this build give the right numbers on this device?

use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::{FAILURE, SUCCESS, Usage};
use crate::backend::cpu::Isa;
use crate::selftest::{Check, Shapes, each_check};
use crate::spec::Device;

/// Check every operation against a plain loop, and a whole pass against the CPU
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Run only the checks that have this in their name
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,

    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: Device,

    /// The shapes to check at [default: all on a GPU, small on the CPU]
    #[arg(long)]
    shapes: Option<Shapes>,
}

/// Runs and prints checks, and counts those that pass.
#[derive(Default)]
struct Checklist {
    checks: usize,
    passed: usize,
    setting: String,
}

impl Checklist {
    fn run(&mut self, Check { setting, name, tolerance, body, .. }: Check) -> io::Result<()> {
        if setting != self.setting {
            self.setting = setting.into();
            writeln!(io::stdout(), "{setting}")?;
        }
        let error = body(&mut |operation| operation());
        let passed = error.as_ref().is_ok_and(|error| *error <= tolerance);
        (self.checks, self.passed) = (self.checks + 1, self.passed + usize::from(passed));
        let found = error.map_or_else(|error| error.to_string(), |it| format!("error {it:7.1e}"));
        let word = if passed { "ok" } else { "FAILED" };
        writeln!(io::stdout(), "  {word:<7}{name:<48} {found}, tolerance {tolerance:.1e}")
    }
}

pub(super) fn run(Arguments { filter, device, shapes }: &Arguments) -> Result<u8> {
    let (mut checklist, mut written) = (Checklist::default(), Ok(()));
    each_check(*device, &Isa::available(), *shapes, &mut |check| {
        if written.is_ok() && check.name.contains(filter) {
            written = checklist.run(check);
        }
    })?;
    written?;
    let Checklist { checks, passed, .. } = checklist;
    ensure!(checks > 0, Usage(format!("no check has {filter:?} in its name")));
    writeln!(io::stdout(), "{passed} of {checks} checks passed")?;
    Ok(if passed == checks { SUCCESS } else { FAILURE })
}
