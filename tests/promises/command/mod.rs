//! Holds the `gramlens` command to each release's folder in `tests/data/released`.

mod compare;
mod flags;
mod results;
mod studies;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Scratch, data, records};

/// The paths in a directory, in order. There is at least one.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{} is empty", folder.display());
    paths.sort();
    paths
}

fn copy_contents(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in entries(from) {
        let copy = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_contents(&path, &copy);
        } else {
            fs::write(copy, fs::read(path).unwrap()).unwrap();
        }
    }
}

/// For each release, a directory with a copy of its files, and the model that they were made with.
fn releases() -> impl Iterator<Item = Scratch> {
    entries(&data("released")).into_iter().map(|folder| {
        // The test runner shows this only if the test fails.
        println!("checking the release in {}", folder.display());
        let scratch = Scratch::new();
        copy_contents(&folder, &scratch.path(""));
        scratch
    })
}

/// The commands of one kind that the release ran, each with what came of it.
fn cases(release: &Scratch, kind: &str) -> Vec<Value> {
    let cases = records(&release.read(&format!("expected-{kind}.jsonl")));
    assert!(!cases.is_empty(), "expected-{kind}.jsonl is empty");
    cases
}

fn text<'a>(case: &'a Value, key: &str) -> &'a str {
    case[key].as_str().unwrap()
}
