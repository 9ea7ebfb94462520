//! Every released flag is still accepted, with each of its released values.
//!
//! A flag is tried with `--help` after it. The command checks the flag and its value first, and
//! then stops. So a flag may leave the help, or become another's alias, and still pass.

use super::releases;
use crate::harness::{Run, Scratch};

/// Why the command refuses these words, if it does.
fn refusal(scratch: &Scratch, words: &str) -> Option<String> {
    let run = Run::of(&mut scratch.command(&format!("{words} --help")));
    (run.status != Some(0)).then(|| format!("gramlens {words}: {}", run.stderr))
}

/// Every subcommand with every flag and value that a `flags.txt` gives it.
fn command_lines(list: &str) -> Vec<String> {
    let (mut lines, mut subcommands) = (Vec::new(), "");
    for line in list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_suffix(':') {
            subcommands = heading;
            continue;
        }
        let mut words = line.split_whitespace();
        let flag = words.next().unwrap();
        // Without the equals sign, a flag that lost its value would pass it on as the input file.
        let mut uses: Vec<_> = words.map(|value| format!("{flag}={value}")).collect();
        if uses.is_empty() {
            uses.push(flag.into());
        }
        for subcommand in subcommands.split(", ") {
            lines.extend(uses.iter().map(|it| format!("{subcommand} {it}")));
        }
    }
    lines
}

#[test]
fn released_flags_and_values_are_accepted() {
    for release in releases() {
        let lines = command_lines(&release.read("flags.txt"));
        assert!(!lines.is_empty());
        let refusals: String = lines.iter().filter_map(|it| refusal(&release, it)).collect();
        assert!(refusals.is_empty(), "{refusals}");
    }
}

#[test]
fn help_hides_no_mistake() {
    let lines =
        command_lines("score:\n-x\n--span none\n--resume yes\n--output\nlost, study lost:\n-h");
    assert_eq!(lines.len(), 6);
    let scratch = Scratch::new();
    for line in lines {
        assert!(refusal(&scratch, &line).is_some(), "{line} is accepted");
    }
}
