//! What the environment says about the hub, in the variables that `huggingface_hub` reads.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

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
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let seconds = |name, default| {
            let given = variable(name).and_then(|value| value.parse::<u64>().ok());
            // A longer time would overflow when it is added to the clock.
            Duration::from_secs(given.unwrap_or(default).min(u32::MAX.into()))
        };

        let user_home = variable("HOME").or_else(|| variable("USERPROFILE"));
        let user_home = user_home.map_or_else(std::env::temp_dir, PathBuf::from);
        // No shell expands the `~` of a value from an `.env` file or a container's settings.
        let path = |name| {
            let path = PathBuf::from(variable(name)?);
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_home.join(rest)))
        };
        let home = path("HF_HOME").unwrap_or_else(|| {
            path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache")).join("huggingface")
        });
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));

        let saved_tokens = (path("HF_TOKEN_PATH").into_iter().chain([home.join("token")]))
            .filter(|_| variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_none())
            .filter_map(|file| fs::read_to_string(file).ok());
        let tokens = variable("HF_TOKEN").into_iter().chain(saved_tokens);

        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            token: tokens.map(|token| token.trim().to_owned()).find(|token| !token.is_empty()),
            cache: cache.unwrap_or_else(|| home.join("hub")),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
            first_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10),
            stall_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 60),
        }
    }
}
