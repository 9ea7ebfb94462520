//! An OpenAI-compatible server on localhost, whose replies a test writes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::Scratch;

#[derive(Clone)]
pub struct Call {
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
    pub time: Instant,
    /// The earlier calls with the same messages.
    pub repeat: usize,
}

impl Call {
    /// Of the last message.
    pub fn text(&self) -> &str {
        self.body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap()
    }
}

pub struct Server {
    /// Without a path.
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

/// `status` may go on with headers.
pub fn http(status: &str, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}")
}

pub fn completion(text: &str) -> String {
    let body = json!({"choices": [{"message": {"role": "assistant", "content": text}}]});
    http("200 OK", &body.to_string())
}

impl Server {
    /// `reply` gives the bytes to send. With `None` the server waits for the client to give up.
    pub fn start(reply: impl Fn(&Call) -> Option<String> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let calls = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::new((calls.clone(), reply));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || match shared.1(&receive(&stream, &shared.0)?) {
                    Some(bytes) => stream.write_all(bytes.as_bytes()).ok(),
                    None => stream.read_to_end(&mut Vec::new()).ok().map(drop),
                });
            }
        });
        Self { url, calls }
    }

    pub fn saying(text: &'static str) -> Self {
        Self::start(|_| Some(completion(text)))
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    /// The calls whose last message has `phrase`.
    pub fn calls_about(&self, phrase: &str) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.text().contains(phrase)).collect()
    }
}

fn receive(stream: &TcpStream, calls: &Mutex<Vec<Call>>) -> Option<Call> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
    let body: Value = serde_json::from_reader(reader.take(length)).ok()?;
    let mut calls = calls.lock().unwrap();
    let repeat = calls.iter().filter(|call| call.body["messages"] == body["messages"]).count();
    calls.push(Call { head: head.join("\n"), body, time: Instant::now(), repeat });
    calls.last().cloned()
}

impl Scratch {
    /// As [`command`](Self::command), with none of the keys of whoever runs the tests.
    pub fn keyless_command(&self, words: &str) -> Command {
        let mut command = self.command(words);
        for name in ["OPENAI_API_KEY", "GRAMLENS_JUDGE_API_KEY", "GRAMLENS_FALLBACK_API_KEY"] {
            command.env_remove(name);
        }
        command
    }
}
