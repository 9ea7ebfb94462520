//! `gramlens serve`: an OpenAI-compatible server whose answers have a risk.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::value_parser;
use gramlens_server::{Fallback, Limits, Remote, Server};

use super::arguments::ModelArguments;
use super::judging::{Role, seconds};
use super::routing::{FALLBACK, Routing};
use super::{SUCCESS, Usage, tell};
use crate::engine::Engine;
use crate::error::Error;
use crate::generation::Generation;
use crate::serve::Served;

const KEY_VARIABLE: &str = "GRAMLENS_API_KEY";
const UPSTREAM_KEY_VARIABLE: &str = "GRAMLENS_UPSTREAM_API_KEY";

/// Answer OpenAI's chat completions over HTTP, each with its risk
#[derive(clap::Args)]
#[command(after_help = "\
Paths: /v1/chat/completions, /v1/models, /v1/score, /health and /metrics.
SIGTERM or Ctrl-C lets the requests under way finish, and a second one ends them.

Exit status: 0 stopped by a signal; 1 failed; 2 wrong usage.")]
pub(super) struct Arguments {
    /// The address to listen on. 0.0.0.0 lets other machines in
    #[arg(long, default_value = "127.0.0.1")]
    host: String,

    /// The port to listen on, or 0 for any that is free
    #[arg(long, default_value = "8000")]
    port: u16,

    /// The name by which clients ask for the model [default: the --model]
    #[arg(long, conflicts_with = "upstream")]
    name: Option<String>,

    /// The key that clients must send. GRAMLENS_API_KEY sets it without showing it to other users
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,

    /// Take the answers from this OpenAI-compatible server, and only add their risks. Its key is
    /// GRAMLENS_UPSTREAM_API_KEY, or else the client's
    #[arg(long, value_name = "URL", requires = "probe")]
    upstream: Option<String>,

    #[command(flatten)]
    model: ModelArguments,

    #[command(flatten)]
    routing: Routing,

    #[command(flatten)]
    limits: LimitArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArguments {
    /// The most choices and records that wait or are under way. Further requests get a 429
    #[arg(long, value_name = "N", default_value = "256")]
    #[arg(value_parser = value_parser!(u32).range(1..=65_536))]
    max_queue: u32,

    /// The largest body of a request. A larger one gets a 413
    #[arg(long, value_name = "MiB", default_value = "4")]
    #[arg(value_parser = value_parser!(u32).range(1..=1024))]
    max_body: u32,

    /// How long a client may take over its headers, over its body, and to read any of a response
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    #[arg(allow_negative_numbers = true)]
    client_timeout: Duration,

    /// How long one call to the upstream or the fallback may take
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    #[arg(allow_negative_numbers = true)]
    timeout: Duration,
}

/// Refuses a model that cannot chat and a probe that is not the model's, and loads the head.
fn served(engine: Engine, generation: Generation) -> Result<Arc<Served>> {
    if let Some(refusal) = engine.encoder.text_refusal() {
        bail!(Error::Model(refusal.to_string()));
    }
    engine.generate(&[], &generation)?;
    Ok(Arc::new(Served::start(engine, generation)?))
}

impl Arguments {
    fn key(&self) -> Result<Option<String>> {
        let key = self.api_key.clone().or_else(|| std::env::var(KEY_VARIABLE).ok());
        let key = key.map(|key| key.trim().to_owned());
        // An empty key comes from a variable that was meant to be set, and must not open the server.
        if key
            .as_ref()
            .is_some_and(|it| it.is_empty() || !it.bytes().all(|it| it.is_ascii_graphic()))
        {
            bail!(Usage(format!(
                "--api-key or {KEY_VARIABLE} must be one word of ASCII letters, digits and signs"
            )));
        }
        Ok(key)
    }

    fn remote(&self, role: &'static str, url: &str, key_variables: &[&str]) -> Result<Remote> {
        let remote = Remote::new(role, url, key_variables, self.limits.timeout);
        Ok(remote.map_err(|cause| Usage(format!("--{role}: {cause}")))?)
    }

    fn fallback(&self, name: &str) -> Result<Fallback> {
        let behind = &self.routing.fallback_model;
        if Role::is_url(name) {
            let remote =
                self.remote("fallback", name, &[FALLBACK.key_variable, "OPENAI_API_KEY"])?;
            return Ok(Fallback::Remote(remote.into(), behind.clone()));
        }
        let ModelArguments { device, precision, .. } = self.model;
        let engine = FALLBACK.load(name, behind.as_deref(), device, precision)?;
        Ok(Fallback::Local(served(engine, Generation::default())?))
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { host, port, routing, limits, .. } = arguments;
    let key = arguments.key()?;
    let upstream = (arguments.upstream.as_deref())
        .map(|url| arguments.remote("upstream", url, &[UPSTREAM_KEY_VARIABLE]))
        .transpose()?;
    let generation = routing.generation()?;
    generation.check()?;
    // First, so that a port in use is not found out after a long download.
    let listener = TcpListener::bind((host.trim_matches(['[', ']']), *port))
        .with_context(|| format!("cannot listen on port {port} of {host}"))?;
    if key.is_none() && !listener.local_addr()?.ip().is_loopback() {
        tell("warning: anyone who reaches this machine can use the server: give it an --api-key");
    }

    let fallback = routing.fallback.as_deref().map(|name| arguments.fallback(name)).transpose()?;
    let engine = arguments.model.load()?;
    let server = Server {
        name: arguments.name.clone().unwrap_or_else(|| engine.name.clone()),
        model: served(engine, generation)?,
        upstream,
        max_risk: routing.max_risk,
        fallback,
        key,
        limits: Limits {
            body: (limits.max_body as usize) << 20,
            queue: limits.max_queue,
            patience: limits.client_timeout,
        },
        tell,
    };
    server.run(listener)?;
    Ok(SUCCESS)
}
