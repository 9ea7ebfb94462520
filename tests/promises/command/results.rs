//! A release's probes, states and results open, and its commands give the results that they gave.

use serde_json::Value;

use super::compare::{Promised, breaks};
use super::{cases, releases, text};
use crate::harness::{Run, records};

#[track_caller]
fn assert_keeps(case: &Value, lines: &str, promised: Promised) {
    let found = breaks(&case["results"], &records(lines).into(), promised, "results");
    assert!(found.is_empty(), "gramlens {}:\n{}", text(case, "command"), found.join("\n"));
}

fn assert_prints_as_released(kind: &str, promised: Promised) {
    for release in releases() {
        for case in cases(&release, kind) {
            let command = text(&case, "command");
            println!("gramlens {command}");
            assert_keeps(&case, &Run::of(&mut release.command(command)).succeeds(), promised);
        }
    }
}

#[test]
fn stored_files_and_released_commands_give_the_released_values() {
    assert_prints_as_released("values", Promised::Values);
}

#[test]
fn benchmarks_print_the_released_keys() {
    assert_prints_as_released("keys", Promised::Keys);
}

#[test]
fn interrupted_results_are_resumed_under_their_stored_settings() {
    for release in releases() {
        for case in cases(&release, "resumed") {
            let [command, file, other] = ["command", "file", "other"].map(|key| text(&case, key));
            // The finished lines get a space at their end, which computing them again would lose.
            let stored = release.read(file).replace('\n', " \n");
            let finished = &stored[..=stored.rfind('\n').unwrap()];
            release.write(file, &stored);
            let resume = |more| {
                Run::of(&mut release.command(&format!("{command} -o {file} --resume {more}")))
            };

            // Only `FILE.resume` can tell the command that this option differs.
            resume(other).fails(1, &[other.split_whitespace().next().unwrap()]);
            assert_eq!(release.read(file), stored);

            resume("").succeeds();
            let resumed = release.read(file);
            assert!(resumed.starts_with(finished), "{file} has lost its finished lines");
            assert_keeps(&case, &resumed, Promised::Values);
        }
    }
}
