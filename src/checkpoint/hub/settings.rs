//! What the environment says about the hub, in the variables that `huggingface_hub` reads.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use regex::{Captures, Regex};

pub(in crate::checkpoint) struct Settings {
    /// The hub's address, without a slash at its end.
    pub(super) endpoint: String,
    pub(super) token: Option<String>,
    pub(super) cache: PathBuf,
    pub(super) offline: bool,
    /// How long to wait for the hub's first answer.
    pub(super) first_timeout: Duration,
    /// How long the hub may stay silent once it has answered.
    pub(super) stall_timeout: Duration,
}

impl Settings {
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let is_on = |name| {
            let value = variable(name).unwrap_or_default().trim().to_lowercase();
            ["1", "on", "yes", "true"].contains(&&*value)
        };
        let seconds = |name, default| {
            let given = variable(name).and_then(|value| value.trim().parse::<f64>().ok());
            // A longer time would overflow when it is added to the clock.
            Duration::from_secs_f64(given.filter(|&it| it > 0.0).unwrap_or(default).min(1e9))
        };

        let user_home = variable("HOME").or_else(|| variable("USERPROFILE"));
        let user_home = user_home.map_or_else(std::env::temp_dir, PathBuf::from);
        // No shell expands the `~` or `$HOME` of a value from an `.env` file or a container's settings.
        let path = |name| {
            let path = PathBuf::from(expand(&variable(name)?, variable));
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_home.join(rest)))
        };
        let home = path("HF_HOME").unwrap_or_else(|| {
            path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache")).join("huggingface")
        });
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));

        let saved_tokens = (path("HF_TOKEN_PATH").into_iter().chain([home.join("token")]))
            .filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
            .filter_map(|file| fs::read_to_string(file).ok());
        let tokens = variable("HF_TOKEN").into_iter().chain(saved_tokens);

        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            token: tokens.map(|token| token.trim().to_owned()).find(|token| !token.is_empty()),
            cache: cache.unwrap_or_else(|| home.join("hub")),
            offline: is_on("HF_HUB_OFFLINE"),
            first_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10.0),
            stall_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 60.0),
        }
    }
}

/// Replaces `$NAME` and `${NAME}` where that variable is set, as `huggingface_hub` does.
fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let pattern =
        Regex::new(r"\$(?:([[:word:]]+)|\{([[:word:]]+)\})").expect("the pattern is a constant");
    let value = |found: &Captures| {
        let (whole, [name]) = found.extract();
        variable(name).unwrap_or_else(|| whole.into())
    };
    pattern.replace_all(text, value).into()
}
