//! The HTTP settings that the hub client and the remote models share.
//!
//! Every `ureq` agent must start from [`config`]: ureq is built without a TLS provider of its own.

#![warn(missing_docs)]

mod address;
mod proxy;

use std::sync::Arc;

use ureq::config::{Config, ConfigBuilder};
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

pub use self::address::{Address, api_key};
pub use self::proxy::proxy;

/// Settings for requests to the server of `url`, to which the caller adds its time limits.
///
/// They trust the system's certificates and use the [`proxy`] that the environment names. Any
/// status is returned as a response. Redirects are not followed, so a caller's token goes only
/// where the caller sends it.
pub fn config(url: &Uri) -> ConfigBuilder<AgentScope> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    Config::builder()
        .tls_config(tls.build())
        .proxy(proxy(url))
        .user_agent(concat!("gramlens/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
}
