//! The options of every command that reads a user's records.

use std::path::Path;

use anyhow::Result;
use gramlens_records::input::Input;
use gramlens_records::mapping::Mapping;

use super::tell;

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub(super) struct InputArguments {
    /// The key that holds a record's passages, a string or a list. They go into the prompt unless
    /// it has them
    #[arg(long, value_name = "KEY")]
    pub context: Option<String>,

    /// Read the column or key NAME as ROLE, as in --key response=answer. It can be repeated
    #[arg(long, value_name = "ROLE=NAME", value_parser = role_and_name)]
    key: Vec<(String, String)>,

    /// The values of "correct" that mean right, separated by commas. One that is neither right nor
    /// wrong is no label [default: true, yes and 1]
    #[arg(long, value_name = "VALUES", value_delimiter = ',', requires = "wrong")]
    #[arg(allow_hyphen_values = true)]
    right: Vec<String>,

    /// The values of "correct" that mean wrong [default: false, no and 0]
    #[arg(long, value_name = "VALUES", value_delimiter = ',', requires = "right")]
    #[arg(allow_hyphen_values = true)]
    wrong: Vec<String>,
}

fn role_and_name(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((role, name)) if !name.trim().is_empty() => {
            Ok((role.trim().into(), name.trim().into()))
        }
        _ => Err("give a role and the name of a column or key, as in response=answer"),
    }
}

/// Says whether the label comes from a key whose name suggests that true means wrong.
fn seems_inverted((role, name): &(String, String)) -> bool {
    let words = ["halluc", "wrong", "incorrect", "error", "unfaithful"];
    role.eq_ignore_ascii_case("correct") && words.iter().any(|it| name.to_lowercase().contains(it))
}

impl InputArguments {
    pub fn mapping(&self) -> Result<Mapping> {
        let mut mapping = Mapping::default().context(self.context.clone());
        for (role, name) in &self.key {
            mapping = mapping.key(role, name)?;
        }
        if !self.right.is_empty() {
            mapping = mapping.labels(&self.right, &self.wrong)?;
        } else if let Some((_, name)) = self.key.iter().find(|it| seems_inverted(it)) {
            tell(&format!(
                "warning: 1, yes or true in {name:?} is read as a right answer. If it marks a wrong \
                 one, add --right 0 --wrong 1, or the like"
            ));
        }
        Ok(mapping)
    }

    /// Opens a file, or standard input for `-` or no path.
    pub fn open(&self, path: Option<&Path>) -> Result<Input> {
        Input::open_mapped(path, self.mapping()?, tell)
    }
}
