//! `gramlens review`: results in, a page for reading and marking them out.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use gramlens_records::whole_file::WholeFile;

use super::SUCCESS;
use super::input::InputArguments;
use crate::study::review::Review;
use crate::terminal;

/// Write a page that lists answers by risk, with the doubtful words shaded, to read and mark them
#[derive(clap::Args)]
#[command(after_help = "The records are results of `gramlens score` or `gramlens generate`, and \
need no labels. The page is one offline file. It saves your marks as a file for `gramlens train`.")]
pub(super) struct Arguments {
    /// Records as JSON Lines, a JSON array, CSV, TSV or Parquet [default: standard input]
    input: Option<PathBuf>,

    /// The HTML file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    reading: InputArguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let input = arguments.reading.open(arguments.input.as_deref())?;
    let file = WholeFile::check(&arguments.output, &input, &[])?;
    let review = Review::read(input)?;
    review.warnings().for_each(|warning| terminal::say(format_args!("warning: {warning}")));
    let name = arguments.input.as_deref().and_then(Path::file_name).filter(|name| *name != "-");
    let name = name.map(|name| name.to_string_lossy());
    file.write(|file| {
        let mut file = BufWriter::new(file);
        review.write(name.as_deref(), &mut file)?;
        file.flush()
    })?;
    terminal::say(format_args!("open {} in a browser", arguments.output.display()));
    Ok(SUCCESS)
}
