//! A hub on localhost with one repository, answering with the real one's statuses and headers.
//!
//! The tests of the command include this file too, so it uses nothing of the crate.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use sha2::{Digest, Sha256};

pub const ID: &str = "owner/model";
pub const MAIN: &str = "1111111111111111111111111111111111111111";
/// The commit that the tag `v2` names. Its files end in one more space.
pub const V2: &str = "2222222222222222222222222222222222222222";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Downloads break off half way.
    Cut,
    /// Downloads bring an error page.
    ErrorPage,
    /// Downloads bring a long error page with the status 200, as from some proxies.
    PageAsFile,
    /// Downloads have the right size and the wrong bytes.
    Garbled,
    /// Downloads fall silent half way.
    StalledHalfWay,
    /// Downloads are accepted and never answered.
    Stalled,
    /// A missing file gets a 404 with no headers, as from some mirrors.
    BareNotFound,
    /// Connections are closed at once.
    Down,
    /// Connections are accepted and never answered.
    Silent,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// With names here, `main` has moved to [`V2`], and only that commit has these of the files.
    pub newer: Vec<&'static str>,
    /// With a token here, the repository is gated.
    pub token: Option<&'static str>,
    pub fault: Fault,
    /// With an address here, requests for files are redirected to it.
    pub storage: Option<String>,
    /// How many requests so far have carried a token.
    pub tokens_seen: usize,
    /// Method and path of every request so far.
    pub requests: Vec<String>,
    unanswered: Vec<TcpStream>,
}

pub struct Hub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

pub fn etag(contents: &[u8]) -> String {
    Sha256::digest(contents).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Hub {
    pub fn serve(files: &[(&str, &[u8])]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let files = files.iter().map(|&(name, bytes)| (name.into(), bytes.into())).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                shared.lock().unwrap().answer(&head, stream);
            }
        });
        Self { endpoint, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn answer(&mut self, head: &[String], mut stream: TcpStream) {
        let Some(first) = head.first() else { return };
        let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else { return };
        self.requests.push(format!("{method} {path}"));
        let token = head.iter().find_map(|line| line.strip_prefix("authorization: Bearer "));
        self.tokens_seen += usize::from(token.is_some());
        let (status, headers, mut body) = match (self.fault, method) {
            (Fault::Down, _) => return,
            (Fault::Silent, _) | (Fault::Stalled, "GET") => return self.unanswered.push(stream),
            (Fault::PageAsFile, "GET") => (200, String::new(), b"<html>".repeat(20_000)),
            (Fault::ErrorPage, "GET") => (403, String::new(), b"denied".into()),
            _ => self.route(path, token),
        };
        if self.fault == Fault::Garbled {
            body.iter_mut().for_each(|byte| *byte ^= 1);
        }
        let length = body.len();
        let sent = match (self.fault, method) {
            (_, "HEAD") => 0,
            (Fault::Cut | Fault::StalledHalfWay, _) => length / 2,
            _ => length,
        };
        let head = format!(
            "HTTP/1.1 {status} \r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        stream.write_all(&[head.as_bytes(), &body[..sent]].concat()).ok();
        self.unanswered.extend((self.fault == Fault::StalledHalfWay).then_some(stream));
    }

    fn route(&self, path: &str, token: Option<&str>) -> (u16, String, Vec<u8>) {
        let refuse = |status, code| (status, format!("X-Error-Code: {code}\r\n"), Vec::new());
        if path.starts_with(&format!("/api/models/{ID}")) {
            let is_old = path.ends_with(MAIN);
            let names =
                self.files.keys().filter(|name| !is_old || !self.newer.contains(&name.as_str()));
            let files: Vec<_> = names.map(|name| json!({"rfilename": name})).collect();
            return (200, String::new(), json!({"id": ID, "siblings": files}).to_string().into());
        }
        if let Some(moved) = path.strip_prefix("/owner/old-name/") {
            return (307, format!("Location: /{ID}/{moved}\r\n"), Vec::new());
        }
        let place = path.strip_prefix(&format!("/{ID}/resolve/"));
        let Some((revision, name)) = place.and_then(|place| place.split_once('/')) else {
            return refuse(if token.is_some() { 404 } else { 401 }, "RepoNotFound");
        };
        if self.token.is_some() && token != self.token {
            return refuse(if token.is_some() { 403 } else { 401 }, "GatedRepo");
        }
        let (commit, ending) = match revision {
            "main" if !self.newer.is_empty() => (V2, " "),
            "main" | MAIN => (MAIN, ""),
            "v2" | V2 => (V2, " "),
            _ => return refuse(404, "RevisionNotFound"),
        };
        let contents = self.files.get(name).filter(|_| commit == V2 || !self.newer.contains(&name));
        let contents = contents.map(|bytes| [bytes, ending.as_bytes()].concat());
        let etag = etag(contents.as_deref().unwrap_or_default());
        let headers = format!("X-Repo-Commit: {commit}\r\nETag: \"{etag}\"\r\n");
        if let Some((storage, bytes)) = self.storage.as_ref().zip(contents.as_ref()) {
            let size = bytes.len();
            let link = format!("Location: {storage}{path}\r\nX-Linked-Size: {size}\r\n");
            return (302, headers + &link, b"Found".into());
        }
        match contents {
            Some(bytes) => (200, headers, bytes),
            None if self.fault == Fault::BareNotFound => (404, String::new(), Vec::new()),
            None => (404, headers + "X-Error-Code: EntryNotFound\r\n", Vec::new()),
        }
    }
}
