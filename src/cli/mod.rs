//! The `gramlens` command: arguments and all printing, one module for each subcommand.

mod arguments;
mod bench;
mod eval;
mod generate;
mod input;
mod judging;
mod label;
mod output;
mod perturbing;
mod review;
mod routing;
mod score;
mod selftest;
mod serve;
mod study;
mod train;

use std::ffi::OsString;
use std::io;
use std::sync::LazyLock;

use clap::{Parser, Subcommand};
use gramlens_records::Usage;

use crate::backend::cuda::ARCHITECTURES;
use crate::error::Error;
use crate::terminal;

const SUCCESS: u8 = 0;
/// Some requests were not scored, or the run failed.
const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let version = env!("CARGO_PKG_VERSION");
    match ARCHITECTURES.join(", ").as_str() {
        "" => format!("{version} (CPU only: built without nvcc, so for no CUDA architecture)"),
        list => format!("{version} (CUDA architectures: {list})"),
    }
});

#[derive(Parser)]
#[command(name = "gramlens", about, version = VERSION.as_str(), propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Score(score::Arguments),
    Generate(generate::Arguments),
    Serve(serve::Arguments),
    Label(label::Arguments),
    Train(train::Arguments),
    Eval(eval::Arguments),
    Review(review::Arguments),
    Study(study::Arguments),
    Bench(bench::Arguments),
    Selftest(selftest::Arguments),
}

/// Passes on a remark about a file that is read or written.
fn tell(remark: &str) {
    terminal::say(remark);
}

/// Runs a command line, whose first word is the program, and gives the exit status.
#[doc(hidden)]
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    run_with(words, |error, after_outage| {
        terminal::say(format_args!("error: {error:#}"));
        if error.is::<gramlens_judge::Outage>() {
            terminal::say(format_args!(
                "the run has stopped. Once the server answers, {after_outage}"
            ));
        }
    })
}

/// Runs a command line. If it fails, `report` gets the error and the way to go on after an outage.
pub(crate) fn run_with(
    words: impl IntoIterator<Item = OsString>,
    report: impl FnOnce(&anyhow::Error, &str),
) -> u8 {
    let command = match Cli::try_parse_from(words) {
        Ok(cli) => cli.command,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { WRONG_USAGE } else { SUCCESS };
        }
    };
    let after_outage = match command {
        Command::Score(_) | Command::Generate(_) | Command::Label(_) => {
            "--resume finishes the JSON Lines that -o has begun"
        }
        _ => "run the same command again",
    };
    let status = match command {
        Command::Score(arguments) => score::run(&arguments),
        Command::Generate(arguments) => generate::run(&arguments),
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Label(arguments) => label::run(&arguments),
        Command::Train(arguments) => train::run(&arguments),
        Command::Eval(arguments) => eval::run(&arguments),
        Command::Review(arguments) => review::run(&arguments),
        Command::Study(arguments) => study::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Selftest(arguments) => selftest::run(&arguments),
    };
    status.unwrap_or_else(|error| {
        // The reader has all that it wants, as `head` does.
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return SUCCESS;
        }
        report(&error, after_outage);
        let is_usage = error.is::<Usage>() || matches!(error.downcast_ref(), Some(Error::Spec(_)));
        if is_usage { WRONG_USAGE } else { FAILURE }
    })
}
