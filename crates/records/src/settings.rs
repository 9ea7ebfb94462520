//! The small file beside a results file, which says what model and options wrote it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::Value;

use crate::input::Input;

/// The settings are all that shapes a result besides its record.
pub struct Settings {
    /// This word says what the command does to a record, as in "it was scored".
    pub done: &'static str,
    /// These words say how to run the command so that it keeps no earlier result.
    pub afresh: &'static str,
    /// In this object each key but `version` and `command` is named for its option. Raise `version`
    /// when a key changes its meaning, and go on reading the old ones.
    pub options: Value,
}

/// Names the settings file. It lies beside the results themselves, whichever link leads to them.
pub fn settings_path(results: &Path) -> PathBuf {
    let mut path = fs::canonicalize(results).unwrap_or_else(|_| results.into()).into_os_string();
    path.push(".resume");
    path.into()
}

impl Settings {
    /// Makes the settings of a command that has `--resume`.
    pub fn new(done: &'static str, options: Value) -> Self {
        Self { done, afresh: "without --resume", options }
    }

    /// Adds the options with which `input` is read.
    pub fn reading(mut self, input: &Input) -> Self {
        for (option, value) in input.mapping().settings() {
            self.options[option] = value;
        }
        self
    }

    pub(crate) fn save_beside(&self, results: &Path) -> Result<(), String> {
        let path = settings_path(results);
        // It is removed first, so that an earlier run's settings do not outlive a failed write.
        let _ = fs::remove_file(&path);
        fs::write(&path, format!("{}\n", self.options)).map_err(|error| {
            format!("cannot write {}, which --resume needs: {error}", path.display())
        })
    }

    /// Refuses the settings at `path` if they differ from these. It gives false if they are lost.
    pub(crate) fn check_against(&self, path: &Path) -> Result<bool> {
        let earlier = fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let Some(earlier): Option<&Value> = earlier.as_ref() else { return Ok(false) };
        // An option that is not set may have no key, so both sets of keys count.
        let both = [&self.options, earlier].into_iter().filter_map(Value::as_object).flatten();
        let Some(key) = both.map(|(key, _)| key).find(|key| earlier[key] != self.options[key])
        else {
            return Ok(true);
        };
        let (done, value) = (self.done, &self.options[key]);
        match key.as_str() {
            "version" => bail!("a later version of gramlens wrote it"),
            "command" => bail!("another command wrote it"),
            "model" => bail!("it was {done} with another model, tokenizer or template"),
            "probe" if earlier[key].is_null() => bail!("it was {done} without --probe"),
            "probe" if value.is_null() => bail!("it was {done} with --probe"),
            "probe" => bail!("it was {done} with another probe"),
            _ => bail!("it was {done} with --{key} {}, not {}", shown(&earlier[key]), shown(value)),
        }
    }
}

fn shown(setting: &Value) -> String {
    match setting {
        Value::Null => "unset".into(),
        _ => setting.to_string().replace(['"', '[', ']'], ""),
    }
}
