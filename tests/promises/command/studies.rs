//! A study that a release ran goes on from its stored work, and gives the figures that it gave.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::compare::is_near;
use super::{cases, entries, releases, text};
use crate::harness::{Run, Scratch};
use crate::server::Server;

/// Runs a study. If it has a fallback, `server` plays that.
fn study(release: &Scratch, command: &str, server: &Server) {
    let mut study = release.keyless_command(command);
    if command.contains("--fallback-model") {
        study.args(["--fallback", &server.url]);
    }
    Run::of(&mut study).succeeds();
}

/// The files in `folder` with this extension, each with its text.
fn read_all(folder: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    let paths =
        entries(folder).into_iter().filter(|it| it.extension().is_some_and(|it| it == extension));
    let files: Vec<_> = paths.map(|it| (it.clone(), fs::read_to_string(it).unwrap())).collect();
    assert!(!files.is_empty(), "{} has no {extension} file", folder.display());
    files
}

/// Each of the old rows is among the new ones, in the old columns. No stored cell has a comma.
fn assert_keeps_rows(old: &str, new: &str) {
    let [old, new] =
        [old, new].map(|it| Vec::from_iter(it.lines().map(|it| Vec::from_iter(it.split(',')))));
    let column_of = |name| {
        new[0]
            .iter()
            .position(|it| it == name)
            .unwrap_or_else(|| panic!("the column {name} is gone"))
    };
    let columns: Vec<_> = old[0].iter().map(column_of).collect();
    let agree = |old: &str, new: &str| {
        old == new || matches!((old.parse(), new.parse()), (Ok(old), Ok(new)) if is_near(old, new))
    };
    for row in &old {
        let is_it =
            |new: &Vec<&str>| row.iter().zip(&columns).all(|(old, &at)| agree(old, new[at]));
        assert!(new.iter().any(is_it), "the row {row:?} is gone or has changed");
    }
}

/// The files in a study's `kept/`. Only the probe study has that folder.
fn pieces(folder: &Path) -> Vec<PathBuf> {
    let kept = folder.join("kept");
    if kept.exists() { entries(&kept) } else { Vec::new() }
}

#[test]
fn stored_studies_give_their_figures_from_their_stored_work() {
    for release in releases() {
        for case in cases(&release, "studies") {
            let folder = release.path(text(&case, "folder"));
            let (tables, results) = (read_all(&folder, "csv"), read_all(&folder, "jsonl"));
            tables.iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
            // A piece that the study cannot read is made again, and then has a later date.
            let pieces = pieces(&folder);
            for piece in &pieces {
                File::open(piece).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            }

            let server = Server::saying("another answer");
            study(&release, text(&case, "command"), &server);

            assert_eq!(server.calls().len(), 0, "the fallback was asked again");
            for piece in &pieces {
                let date = piece.metadata().unwrap().modified().unwrap();
                assert_eq!(date, SystemTime::UNIX_EPOCH, "{} was made again", piece.display());
            }
            for (path, old) in results {
                assert!(fs::read_to_string(&path).unwrap() == old, "{} changed", path.display());
            }
            for (path, old) in tables {
                assert_keeps_rows(&old, &fs::read_to_string(path).unwrap());
            }
        }
    }
}

/// A piece's name is a digest of its settings. If the digests changed, the study would leave the
/// stored pieces untouched and compute everything again, which the test above would not see.
#[test]
fn study_looks_for_every_kept_piece_under_its_released_name() {
    for release in releases() {
        let mut count = 0;
        for case in cases(&release, "studies") {
            let pieces = pieces(&release.path(text(&case, "folder")));
            if pieces.is_empty() {
                continue;
            }
            pieces.iter().for_each(|piece| fs::remove_file(piece).unwrap());
            study(&release, text(&case, "command"), &Server::saying("another answer"));
            let missing: Vec<_> = pieces.iter().filter(|piece| !piece.exists()).collect();
            assert!(missing.is_empty(), "the study no longer looks for {missing:#?}");
            count += pieces.len();
        }
        assert!(count > 0, "the release has no kept pieces");
    }
}
