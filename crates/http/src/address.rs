//! The URL of an endpoint, with the credentials that it may hold.

use std::env;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use ureq::Agent;
use ureq::http::{HeaderValue, Uri};

/// A URL may be typed with these characters, but cannot be sent with them.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Reads an API key from the first of these variables that is set.
pub fn api_key(variables: &[&str]) -> Result<Option<String>, String> {
    let key = variables.iter().find_map(|name| env::var(name).ok()).unwrap_or_default();
    if HeaderValue::from_str(key.trim()).is_err() {
        return Err(format!("the key in {} is not one line", variables.join(" or ")));
    }
    Ok(Some(key.trim().to_owned()).filter(|key| !key.is_empty()))
}

/// An address says where an OpenAI-compatible server is.
pub struct Address {
    /// Chat completions are posted here. It has no user or password.
    pub uri: Uri,
    /// The scheme, host and port are safe to show. The rest of a URL may hold credentials.
    pub origin: String,
    user: String,
    password: String,
}

impl Address {
    /// Reads a base URL or a full one. It gives `None` unless the scheme is HTTP or HTTPS.
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split('#').next()?.split_once("://")?;
        let scheme = scheme.to_ascii_lowercase();
        let (_, usual_port) =
            [("http", 80), ("https", 443)].into_iter().find(|it| it.0 == scheme)?;
        let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (credentials, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));

        // The colons of an IPv6 address stand within brackets.
        let with_port = server.rsplit_once(':').filter(|_| !server.ends_with(']'));
        let (host, port) = with_port.unwrap_or((server, ""));
        let port: u16 = if port.is_empty() { usual_port } else { port.parse().ok()? };
        let port = if port == usual_port { String::new() } else { format!(":{port}") };
        let origin = format!("{scheme}://{}{port}", host.to_ascii_lowercase());

        let base = path.trim_end_matches('/');
        let base = if base.is_empty() { "/v1" } else { base.trim_end_matches("/chat/completions") };
        let target = format!("{base}/chat/completions{query}");
        let uri = format!("{origin}{}", utf8_percent_encode(&target, ESCAPED)).parse().ok();
        let uri = uri.filter(|_| !host.is_empty())?;
        Some(Self { uri, origin, user: user.into(), password: password.into() })
    }

    /// Gives the place at which the same server lists its models.
    pub fn models_uri(&self) -> Uri {
        let models = self.uri.to_string().replacen("/chat/completions", "/models", 1);
        models.parse().expect("only letters of a valid URI have changed")
    }

    /// Makes a client that follows no redirect, which would take users' text to a place that they
    /// have not named. The timeout covers a whole call, so it also ends a body that trickles in.
    pub fn agent(&self, timeout: Duration) -> Agent {
        let config = crate::config(&self.uri).timeout_global(Some(timeout));
        if self.is_loopback() { config.proxy(None) } else { config }.build().into()
    }

    fn is_loopback(&self) -> bool {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// Gives the `Authorization` header for the URL's user and password, or else for the key.
    pub fn authorization(&self, key: Option<&str>) -> Option<String> {
        self.basic_authorization().or_else(|| key.map(|key| format!("Bearer {key}")))
    }

    fn basic_authorization(&self) -> Option<String> {
        let pair = Some(format!("{}:{}", self.user, self.password)).filter(|pair| pair != ":")?;
        Some(format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair)))))
    }

    /// Lists the parts of the URL that no message may quote.
    pub fn secrets(&self) -> Vec<String> {
        let query = self.uri.query().unwrap_or_default();
        let values = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.1));
        let decoded =
            |it: &str| percent_decode_str(&it.replace('+', " ")).decode_utf8_lossy().into();
        let whole = [self.user.clone(), self.password.clone(), query.into()];
        whole.into_iter().chain(values.map(decoded)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base_url_and_full_url_lead_to_the_completions() {
        for (url, origin, path) in [
            ("http://a.test", "http://a.test", "/v1/chat/completions"),
            ("HTTPS://A.test:443/x/#top", "https://a.test", "/x/chat/completions"),
            ("http://[::1]/v2/chat/completions", "http://[::1]", "/v2/chat/completions"),
            ("http://u:p@[::1]:81?k=a b", "http://[::1]:81", "/v1/chat/completions?k=a%20b"),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!(address.origin, origin);
            assert_eq!(address.uri.to_string(), format!("{origin}{path}"));
            assert_eq!(address.is_loopback(), url.contains("::1"));
        }
        for url in ["a.test:80", "ftp://a.test", "http://", "http://:1", "http://a.test:99999"] {
            assert!(Address::parse(url).is_none(), "{url}");
        }
    }

    #[test]
    fn credentials_are_decoded_for_the_header_and_listed_as_secrets() {
        let address = Address::parse("http://ada:p%40ss@a.test?key=x%2By").unwrap();
        assert_eq!(address.basic_authorization().unwrap(), "Basic YWRhOnBAc3M=");
        assert_eq!(address.secrets(), ["ada", "p%40ss", "key=x%2By", "x+y"]);
        assert_eq!(Address::parse("http://a.test").unwrap().basic_authorization(), None);
    }
}
