//! Models behind a URL whose server is busy, or goes away.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::harness::*;
use crate::router::with_probe;
use crate::server::{Server, completion, http};

const RECORDS: usize = 40;

fn scratch() -> Scratch {
    let scratch = with_probe("question", 0.0, 0.0);
    let record = |at| json!({"prompt": format!("{at}?"), "response": "yes", "references": "yes"});
    scratch.write("in", lines((0..RECORDS).map(record)));
    scratch
}

fn run(scratch: &Scratch, words: &str, server: &Server) -> Run {
    let words = format!("{words} {} --device cpu -o out --resume", server.url);
    Run::of(&mut scratch.keyless_command(&words))
}

/// Starts a server that answers as many calls as its credit allows, and then sends `refusal`.
fn on_credit(calls: usize, refusal: String) -> (Server, Arc<AtomicUsize>) {
    let credit = Arc::new(AtomicUsize::new(calls));
    let left = credit.clone();
    let server = Server::start(move |_| {
        let paid = left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(1));
        Some(if paid.is_ok() { completion("yes") } else { refusal.clone() })
    });
    (server, credit)
}

#[test]
fn all_threads_pause_for_as_long_as_a_busy_server_asks() {
    let (scratch, start) = (scratch(), std::sync::OnceLock::new());
    let is_busy = move |time| time - *start.get_or_init(|| time) < Duration::from_secs(1);
    let server = Server::start(move |call| {
        Some(if is_busy(call.time) {
            http("429 Slow\r\nRetry-After: 1", "")
        } else {
            completion("yes")
        })
    });
    run(&scratch, "label in --judge", &server).ends(0, &["40 right"]);
    // Each of the four threads is refused once at most.
    assert!(server.calls().len() <= RECORDS + 4, "{} calls", server.calls().len());
}

#[test]
fn run_stops_when_its_server_goes_away_and_resume_finishes_it() {
    let generate = "generate in -m model --max-tokens 2";
    for words in [
        "label in --judge".into(),
        format!("{generate} --judge"),
        format!("{generate} --probe probe --max-risk 0 --fallback"),
        "score in -m model --locate".into(),
    ] {
        let (scratch, (server, credit)) = (scratch(), on_credit(20, http("402 No credit", "")));
        run(&scratch, &words, &server).ends(1, &["refuses all calls", "402", "--resume"]);
        let begun = scratch.read("out");
        assert!(!begun.contains("error") && begun.lines().count() <= 20, "{words}: {begun}");
        assert!(server.calls().len() <= 20 + 4 + 1, "{words}: {} calls", server.calls().len());

        credit.store(usize::MAX, Ordering::Relaxed);
        run(&scratch, &words, &server).succeeds();
        let whole = scratch.read("out");
        assert!(whole.starts_with(&begun) && !whole.contains("error"), "{words}: {whole}");
        assert_eq!(records(&whole).len(), RECORDS, "{words}");
    }
}

#[test]
fn stop_names_its_cause() {
    for (refusal, timeout, said) in [
        (http("401 No", ""), 60.0, "GRAMLENS_JUDGE_API_KEY"),
        (http("429 Slow\r\nRetry-After: 86400", ""), 60.0, "a pause of 86400 s"),
        (http("429 Slow", ""), 0.3, "has answered nothing for 0.3 s"),
        (String::new(), 0.3, "has answered nothing"),
    ] {
        let (scratch, (server, _)) = (scratch(), on_credit(0, refusal));
        run(&scratch, &format!("label in --timeout {timeout} --judge"), &server).fails(1, &[said]);
        assert_eq!(scratch.read("out"), "");
    }
}

#[test]
fn server_that_hides_its_outage_behind_status_200_fails_only_a_few_records() {
    let (scratch, (server, _)) = (scratch(), on_credit(0, http("200 OK", r#"{"error": "down"}"#)));
    run(&scratch, "label in --timeout 0.3 --judge", &server).fails(1, &["has answered nothing"]);
    assert!(scratch.read("out").lines().count() <= 8);
}
