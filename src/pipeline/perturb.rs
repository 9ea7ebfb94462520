//! Finds the answers and alternatives of requests whose records give none.

use std::sync::Mutex;
use std::{iter, thread};

use gramlens_judge::{ChatModel, locate};
use gramlens_records::reasoning;

use super::responder::Responder;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::request::{Request, excerpt};
use crate::sequence::Encoded;
use crate::spec::Spec;
use crate::text::locate_answer;
use crate::warning::Warning;

/// Finds the requests' answers and alternatives, as asked, and tokenizes them.
///
/// If the locator's server is given up, only the requests before the first that failed are
/// returned. The caller must therefore [check](ChatModel::check) the locator afterwards.
pub(crate) fn encode_all(
    engine: &Engine,
    spec: &Spec,
    locator: Option<&Responder>,
    mut requests: Vec<Result<Request>>,
) -> Result<Vec<Result<Encoded>>> {
    if let Some(locator) = locator {
        // They are taken in order, so that a stop wastes few replies.
        let batches = Mutex::new(requests.chunks_mut(locator.batch()));
        let next = || batches.lock().ok()?.next();
        thread::scope(|scope| {
            for _ in 0..locator.threads() {
                scope.spawn(|| iter::from_fn(&next).for_each(|batch| locate(locator, batch)));
            }
        });
        if locator.check().is_err() {
            requests.truncate(requests.iter().take_while(|it| it.is_ok()).count());
        }
    }
    engine.encode_all(requests, spec)
}

/// Gives the reply's words as the response writes them, if it has them as whole words.
fn found_in<'a>(response: &'a str, reply: &str) -> Option<&'a str> {
    locate::spellings(response, reply).into_iter().find(|it| locate_answer(it, response).is_ok())
}

/// Sets each request's answer, unless it comes with alternatives. Where the reply is not in the
/// response, the request keeps its own and gets a warning. Where there is no reply, it fails.
fn locate(locator: &Responder, requests: &mut [Result<Request>]) {
    let (mut open, mut pairs) = (Vec::new(), Vec::new());
    for place in requests {
        if let Ok(request) = place
            && let (Some(response), []) = (request.response_text(), &request.alternatives[..])
        {
            pairs.push((request.question_alone(), response));
            open.push(place);
        }
    }
    let replies = locate::ask(locator, &pairs);
    for ((place, (_, response)), reply) in open.into_iter().zip(pairs).zip(replies) {
        let (Ok(request), Ok(reply)) = (&mut *place, &reply) else {
            let cause = reply.err().unwrap_or_default();
            *place = Err(Error::Request(format!("the locator failed: {cause}")));
            continue;
        };
        let reply = reasoning::split(reply).answer.unwrap_or_default();
        let found = found_in(&response, reply);
        request.notes.insert("located".into(), found.into());
        match found {
            Some(words) => request.answer = Some(words.into()),
            None => {
                let reply = excerpt(reply);
                let message = format!("the locator's reply {reply:?} is not in the response");
                request.warnings.push(Warning::new("not_located", message));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reply_counts_only_as_whole_words_of_the_response() {
        let response = "In 1,438 Parisians left Paris (U.S.) for C++.";
        for (reply, expected) in [
            ("\"paris\".\nThat is all", Some("Paris")),
            ("**1,438**", Some("1,438")),
            ("C++", Some("C++")),
            ("<think>Paris?</think>C++", Some("C++")),
            ("438", None),
            ("Lyon", None),
            ("\"\"", None),
        ] {
            assert_eq!(found_in(response, reply), expected, "{reply}");
        }
    }
}
