//! `gramlens selftest`: does this build give the right numbers on this device?

use std::io::{self, Write};

use anyhow::Result;

use super::{FAILURE, SUCCESS};
use crate::selftest::{self, Verdict};
use crate::spec::Device;

/// Check every operation against a plain loop, and a whole pass against the CPU
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: Device,

    /// Run only the checks that have this in their name
    filter: Option<String>,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let (mut out, mut written) = (io::stdout().lock(), Ok(()));
    let (mut checks, mut failures, mut last_setting) = (0, 0, String::new());
    let filter = arguments.filter.as_deref().unwrap_or_default();
    selftest::run(arguments.device, filter, &mut |Verdict { setting, name, error, tolerance }| {
        let passed = error.as_ref().is_ok_and(|error| *error <= tolerance);
        (checks, failures) = (checks + 1, failures + usize::from(!passed));
        let mut text = if setting == last_setting { String::new() } else { format!("{setting}\n") };
        setting.clone_into(&mut last_setting);
        let found = error.map_or_else(|error| error.to_string(), |it| format!("error {it:7.1e}"));
        let word = if passed { "ok" } else { "FAILED" };
        text += &format!("  {word:<7}{name:<40} {found}, tolerance {tolerance:.1e}");
        if written.is_ok() {
            written = writeln!(out, "{text}");
        }
    })?;
    written?;
    anyhow::ensure!(checks > 0, super::Usage(format!("no check has {filter:?} in its name")));
    writeln!(out, "{} of {checks} checks passed", checks - failures)?;
    Ok(if failures == 0 { SUCCESS } else { FAILURE })
}
