//! The hub's HTTP interface: what it says about a file, the file's bytes, and a list of files.

use std::io::Read;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode, Uri};
use ureq::{Agent, Body};

use super::Settings;
use crate::checkpoint::files::stays_inside;

type Response = ureq::http::Response<Body>;
type Result<T> = std::result::Result<T, Failure>;

/// The pauses before a request is tried again. They are short, because a cached model waits for
/// them when the network is down.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(400)];
const MOST_REDIRECTS: usize = 10;
const COMMIT: &str = "x-repo-commit";

/// Why a request brought nothing.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the hub answered {status}")]
    Refused {
        status: StatusCode,
        /// The hub's own name for the refusal, which says more than the status.
        code: Option<String>,
        /// The commit that the revision names, if the hub got so far.
        commit: Option<String>,
    },
    #[error("the answer has no valid {0} header")]
    Malformed(&'static str),
    #[error("no answer in {0:?}")]
    Timeout(Duration),
    #[error(transparent)]
    Network(#[from] ureq::Error),
}

/// What the hub says about a file. The commit and the ETag are safe to use in paths.
pub(super) struct Metadata {
    pub commit: String,
    /// The name of the file's contents in the cache.
    pub etag: String,
    pub size: Option<u64>,
}

/// A connection to one repository.
pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    id: String,
    token: Option<String>,
    stall_timeout: Duration,
}

impl Client {
    pub fn new(id: &str, settings: &Settings) -> Result<Self> {
        let Settings { endpoint, token, stall_timeout, .. } = settings;
        let limit = Some(*stall_timeout);
        let config = gramlens_http::config(&parse(endpoint)?);
        let config = config.timeout_resolve(limit).timeout_connect(limit).timeout_per_read(limit);
        Ok(Self {
            agent: config.build().into(),
            endpoint: endpoint.clone(),
            id: id.into(),
            token: token.clone(),
            stall_timeout: *stall_timeout,
        })
    }

    /// Asks about a file. A `timeout` takes the place of the usual time limits.
    pub fn metadata(
        &self,
        revision: &str,
        name: &str,
        timeout: Option<Duration>,
    ) -> Result<Metadata> {
        let response = self.follow(&Method::HEAD, &self.file_url(revision, name), timeout)?;
        // The `x-linked` headers describe the file, where the plain ones may describe a redirect.
        let etag = header(&response, "x-linked-etag").or_else(|| header(&response, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let length = header(&response, "content-length").filter(|_| response.status().is_success());
        Ok(Metadata {
            etag: etag.filter(|it| stays_inside(it)).ok_or(Failure::Malformed("ETag"))?.into(),
            commit: commit(&response).ok_or(Failure::Malformed("X-Repo-Commit"))?,
            size: header(&response, "x-linked-size").or(length).and_then(|it| it.parse().ok()),
        })
    }

    /// Starts to download a file.
    pub fn contents(&self, revision: &str, name: &str) -> Result<impl Read + use<>> {
        let response = self.follow(&Method::GET, &self.file_url(revision, name), None)?;
        Ok(response.into_body().into_reader())
    }

    /// The names of the revision's files, or `None` if the hub gives no list.
    pub fn file_names(&self, revision: &str) -> Option<Vec<String>> {
        let url = format!("{}/api/models/{}/revision/{}", self.endpoint, self.id, encode(revision));
        let text = self.follow(&Method::GET, &url, None).ok()?.body_mut().read_to_vec().ok()?;
        let info: Value = serde_json::from_slice(&text).ok()?;
        let files = info["siblings"].as_array()?.iter();
        files.map(|file| file["rfilename"].as_str().map(String::from)).collect()
    }

    fn file_url(&self, revision: &str, name: &str) -> String {
        let name = encode(name).replace("%2F", "/");
        format!("{}/{}/resolve/{}/{name}", self.endpoint, self.id, encode(revision))
    }

    /// Follows redirects to a response with status 200. The token goes only to the hub itself.
    fn follow(&self, method: &Method, url: &str, timeout: Option<Duration>) -> Result<Response> {
        let hub = parse(url)?;
        let is_hub = |url: &Uri| (url.scheme(), url.authority()) == (hub.scheme(), hub.authority());
        let mut url = hub.clone();
        for _ in 0..=MOST_REDIRECTS {
            let token = self.token.as_deref().filter(|_| is_hub(&url));
            let response = self.send(method, &url, token, timeout)?;
            let status = response.status();
            if status == StatusCode::OK {
                return Ok(response);
            }
            let Some(location) = header(&response, "location").filter(|_| status.is_redirection())
            else {
                let code = header(&response, "x-error-code").map(String::from);
                return Err(Failure::Refused { status, code, commit: commit(&response) });
            };
            let next = parse(&resolve(&url, location))?;
            // A large file lies on another host, and only the redirect to it has its metadata.
            let leaves_host = next.authority() != url.authority();
            if method == Method::HEAD && leaves_host && commit(&response).is_some() {
                return Ok(response);
            }
            url = next;
        }
        Err(ureq::Error::TooManyRedirects.into())
    }

    /// Sends one request, and tries again after a fault that may pass.
    fn send(
        &self,
        method: &Method,
        url: &Uri,
        token: Option<&str>,
        timeout: Option<Duration>,
    ) -> Result<Response> {
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            let mut request = Request::builder().method(method).uri(url);
            // A compressed answer would not have the file's size.
            request = request.header("accept-encoding", "identity");
            if let Some(token) = token {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let request = request.body(()).map_err(ureq::Error::from)?;
            let mut config = self.agent.configure_request(request).proxy(gramlens_http::proxy(url));
            if timeout.is_some() {
                config = config.timeout_resolve(None).timeout_connect(None).timeout_per_read(None);
            }
            let result = self.agent.run(config.timeout_global(timeout).build());
            let may_pass = match &result {
                Ok(response) => matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504),
                Err(ureq::Error::Timeout(_)) => {
                    return Err(Failure::Timeout(timeout.unwrap_or(self.stall_timeout)));
                }
                Err(error) => matches!(error, ureq::Error::Io(_) | ureq::Error::ConnectionFailed),
            };
            match pauses.next().filter(|_| may_pass) {
                Some(pause) => std::thread::sleep(pause),
                None => return Ok(result?),
            }
        }
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn commit(response: &Response) -> Option<String> {
    header(response, COMMIT).filter(|commit| stays_inside(commit)).map(String::from)
}

fn parse(url: &str) -> Result<Uri> {
    Ok(url.parse().map_err(|error| ureq::Error::Http(ureq::http::Error::from(error)))?)
}

/// Escapes `text` as one segment of a URL's path.
fn encode(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The absolute URL that a redirect from `base` to `location` means.
fn resolve(base: &Uri, location: &str) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    let host = base.authority().map_or("", |authority| authority.as_str());
    let folder = base.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{host}{location}"),
        _ => format!("{scheme}://{host}{folder}/{location}"),
    }
}
