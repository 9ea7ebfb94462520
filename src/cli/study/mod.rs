//! `gramlens study`: a paper's whole experiment on the user's model.

mod geometry;

use anyhow::Result;

/// Repeat a paper's experiment on a model
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    study: Study,
}

#[derive(clap::Subcommand)]
enum Study {
    Geometry(geometry::Arguments),
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    match &arguments.study {
        Study::Geometry(arguments) => geometry::run(arguments),
    }
}
