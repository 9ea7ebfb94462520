//! Which records are of one question, and which must stay on one side of every split.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use fnv::FnvBuildHasher;
use gramlens_fit::auroc::Questions;
use gramlens_fit::train::LEAST_GROUPS;

use crate::request::{Record, Request, RequestRecord, read_id, text_hash, text_of};

/// A line of a prompt with so many bytes may be a passage that was pasted there.
const PASSAGE_BYTES: usize = 80;

/// These hashes tie a record to others.
#[derive(Default)]
pub(crate) struct Ties {
    /// This is of its `question_id`, or else of its question. A record may have neither.
    question: Option<u64>,
    /// These are of the passages under the key that it names.
    passages: Vec<u64>,
    /// These are of the long texts under a usual key of passages, where it names none.
    likely: Vec<u64>,
    /// These are of texts that are passages if few questions share them, and else instructions.
    texts: Vec<u64>,
}

fn hash(value: impl Hash) -> u64 {
    FnvBuildHasher::default().hash_one(value)
}

/// Lists the texts of a prompt that may be passages: the question, each system message and tool's
/// result, and each long line.
fn possible_passages(request: &Request) -> Vec<String> {
    let mut texts =
        [&request.passages[..], &[request.question_text().unwrap_or_default()]].concat();
    for message in request.conversation().unwrap_or_default() {
        let text = text_of(message);
        if message["role"] != "assistant" {
            texts.extend(text.lines().filter(|it| it.len() >= PASSAGE_BYTES).map(String::from));
            texts.extend((message["role"] != "user").then_some(text));
        }
    }
    texts.retain(|text| !text.trim().is_empty());
    texts
}

impl Ties {
    pub fn of(record: &Record) -> Self {
        let request = record.exchange().ok();
        let id = read_id(record, "question_id").map(|id| hash(("id", id)));
        let hashes =
            |texts: Vec<String>| Vec::from_iter(texts.iter().map(|it| hash(text_hash(it))));
        // A record that is only evaluated needs no question, and may still have its passages.
        let mut given = record.passages().unwrap_or_default();
        let passages = hashes(given.clone());
        given.retain(|text| text.len() >= PASSAGE_BYTES);
        let mut texts = hashes(request.as_ref().map(possible_passages).unwrap_or_default());
        let is_named = record.get(gramlens_records::CONTEXT_KEY).is_some();
        texts.extend(passages.iter().filter(|_| !is_named));
        Self {
            question: id.or_else(|| Some(hash(request?.question_hash()))),
            passages: if is_named { passages } else { Vec::new() },
            likely: hashes(given),
            texts,
        }
    }
}

pub(crate) struct Grouping {
    pub questions: Questions,
    /// A group is the questions that a chain of shared passages joins. Splits and resamples take
    /// whole groups.
    pub groups: Questions,
}

impl Grouping {
    pub fn new(records: &[&Ties]) -> Self {
        let names = records.iter().enumerate().map(|(at, ties)| ties.question.ok_or(at));
        let questions = Questions::new(names);
        let mut pairs = Vec::new();
        for (ties, &question) in records.iter().zip(&questions.of) {
            pairs.extend(ties.passages.iter().chain(&ties.texts).map(|&text| (text, question)));
        }
        pairs.sort_unstable();
        pairs.dedup();
        let sharers: HashMap<_, _> =
            pairs.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, run.len())).collect();

        let join = |(most_sharers, with_likely): (usize, bool)| {
            let sharers = &sharers;
            Questions::joined(records.iter().zip(&questions.of).map(|(ties, &question)| {
                // A passage that all questions have tells none from another.
                let likely = ties.likely.iter().filter(move |_| with_likely);
                let passages =
                    ties.passages.iter().chain(likely).filter(|it| sharers[it] < questions.count);
                let texts = ties.texts.iter().filter(move |it| sharers[it] <= most_sharers);
                passages.chain(texts).map(Ok).chain([Err(question)])
            }))
        };
        // What is only guessed to be a passage must leave enough groups to split.
        let few = questions.count / LEAST_GROUPS;
        let mut guesses = [(few, true), (few, false)].into_iter().map(join);
        let groups = guesses.find(|it| it.count >= LEAST_GROUPS);
        Self { groups: groups.unwrap_or_else(|| join((0, false))), questions }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Gives each record's question and its group.
    fn grouped(records: impl IntoIterator<Item = Value>) -> [Vec<usize>; 2] {
        let ties = records.into_iter().map(|it| Ties::of(&Record::read(&it.to_string()).0));
        let ties = Vec::from_iter(ties);
        let Grouping { questions, groups } = Grouping::new(&Vec::from_iter(&ties));
        [questions.of, groups.of]
    }

    fn chat(system: &str, user: &str) -> Value {
        json!({"messages": [{"role": "system", "content": system}, {"role": "user", "content": user}]})
    }

    #[test]
    fn question_id_decides_unless_it_is_empty() {
        let of = |id: Value, prompt| json!({"question_id": id, "prompt": prompt});
        let [questions, _] = grouped([
            of(json!(7), "Who?"),
            of(json!("7"), "Why?"),
            of(json!(8), "Who?"),
            of(json!(""), "How?"),
            of(json!(" "), "When?"),
            json!({"question": "when?", "response": "Now."}),
            json!({"risk": 0.5}),
            json!({"risk": 0.5}),
        ]);
        assert_eq!(questions, [0, 0, 1, 2, 3, 3, 4, 5]);
    }

    #[test]
    fn one_message_about_other_passages_is_other_questions() {
        let records = (0..40).map(|at| chat(&format!("Passage {at}."), "Sum it up."));
        assert_eq!(grouped(records), [Vec::from_iter(0..40), Vec::from_iter(0..40)]);
    }

    #[test]
    fn questions_about_one_passage_are_one_group_wherever_it_stands() {
        let forms: [fn(&str, &str) -> Value; 5] = [
            |passage, question| json!({"question": question, "doc": [passage], "context_key": "doc"}),
            |passage, question| json!({"question": question, "context": passage}),
            |passage, question| json!({"question_id": question, "knowledge": passage}),
            chat,
            |passage, question| chat("Be brief.", &format!("{passage}\n{question}")),
        ];
        for form in forms {
            let passage = |at: usize| format!("Passage {}.{}", at / 3, " It goes on.".repeat(8));
            let records = (0..36).map(|at| form(&passage(at), &format!("Why {at}?")));
            assert_eq!(
                grouped(records),
                [Vec::from_iter(0..36), (0..36).map(|at| at / 3).collect()]
            );
        }
    }

    #[test]
    fn chain_of_shared_passages_joins_questions_but_one_that_all_have_does_not() {
        let of =
            |(at, docs)| json!({"question": format!("{at}?"), "docs": docs, "context_key": "docs"});
        let docs = [["a", "b", "all"], ["c", "d", "all"], ["e", "f", "all"], ["b", "e", "all"]];
        assert_eq!(grouped(docs.into_iter().enumerate().map(of))[1], [0, 1, 0, 0]);
    }

    #[test]
    fn passage_under_a_usual_key_joins_however_many_questions_have_it() {
        let group = |at: usize| at.saturating_sub(19);
        let passage = |at| format!("Passage {}.{}", group(at), " It goes on.".repeat(8));
        let records = (0..40).map(|at| json!({"prompt": format!("{at}?"), "context": passage(at)}));
        assert_eq!(grouped(records)[1], Vec::from_iter((0..40).map(group)));
    }

    #[test]
    fn few_system_prompts_are_instructions_and_join_nothing() {
        let records = (0..40).map(|at| chat(&format!("Style {}.", at % 4), &format!("Why {at}?")));
        assert_eq!(grouped(records)[1], Vec::from_iter(0..40));
    }
}
