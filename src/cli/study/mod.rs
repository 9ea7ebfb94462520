//! `gramlens study`: a paper's whole experiment on the user's model.

mod geometry;
mod probes;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gramlens_records::whole_file::WholeFile;

/// Repeat a paper's experiment on a model
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    study: Study,
}

#[derive(clap::Subcommand)]
enum Study {
    Geometry(geometry::Arguments),
    Probes(Box<probes::Arguments>),
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    match &arguments.study {
        Study::Geometry(arguments) => geometry::run(arguments),
        Study::Probes(arguments) => probes::run(arguments),
    }
}

fn make_folder(path: &Path) -> Result<()> {
    let folder = path.display();
    ensure!(!path.is_file(), "cannot write into {folder}: it is a file, so name a directory");
    fs::create_dir_all(path).with_context(|| format!("cannot make the directory {folder}"))
}

fn write(file: &WholeFile, contents: impl AsRef<[u8]>) -> Result<()> {
    file.write(|file| file.write_all(contents.as_ref()))
}
