//! Asks a judging model to quote what is wrong in a response, and reads its reply as spans.

use std::ops::Range;
use std::sync::LazyLock;

use gramlens_records::{excerpt, literal, reasoning, spans};
use regex::Regex;
use serde_json::Value;

use crate::compiled;
use crate::judge::{Against, Case};
use crate::quotation::{Quotable, Quotation};

/// A local judge may write so many tokens, which leaves it room to weigh each claim.
pub(crate) const REPLY_TOKENS: usize = 2048;

const AGAINST_REFERENCES: &str = "Each reference is a right answer to the question. Find every part \
                                  of the response that disagrees with the references, or is false \
                                  in another way. Wording and spelling do not matter. If the \
                                  response gives no answer, all of it is wrong.";
const AGAINST_CONTEXT: &str = "Find every part of the response that claims what the passages do not \
                               support. Go by the passages alone, and not by what you know.";
const AGAINST_KNOWLEDGE: &str = "Find every part of the response that is false or made up. Go by \
                                 what you know, and by any messages above.";
const FORM: &str = r#"End your reply with one JSON object of this form:
{"wrong": [{"words": "...", "in": "..."}]}
- "words" are the fewest words that hold one mistake, such as a name, a number or a claim. Copy them from the response letter for letter.
- "in" is a longer piece of the response around them, also copied exactly. The response must have that piece only once, and the piece must have the words only once.
- If the same words are wrong wherever they occur, add "everywhere": true.
- If nothing is wrong, leave the list empty."#;

/// Writes what follows a case's texts in the prompt.
pub(crate) fn task(case: &Case) -> String {
    let task = match case.against {
        _ if case.evidence.is_empty() => AGAINST_KNOWLEDGE,
        Against::References => AGAINST_REFERENCES,
        Against::Context => AGAINST_CONTEXT,
    };
    format!("{task}\n\n{FORM}")
}

/// Gives the code points of `response` that a reply calls wrong. One doubtful quotation spoils all,
/// since the words that it meant would count as right.
pub(crate) fn read(reply: &str, response: &str) -> Result<Vec<Range<usize>>, String> {
    let reply = reasoning::split(reply).answer.ok_or("the judge's reasoning never ended")?;
    let answer_start = reasoning::answer_start(response);
    let answer = Quotable::new(&response[answer_start..]);
    let mut places = Vec::new();
    for quotation in quotations(reply)? {
        places.extend(answer.find(&quotation)?);
    }
    let starts: Vec<_> = response.char_indices().map(|(at, _)| at).collect();
    let code_point = |byte| starts.partition_point(|&start| start < answer_start + byte);
    Ok(spans::merged(places.iter().map(|it| code_point(it.start)..code_point(it.end)).collect()))
}

/// Reads the list under `wrong`, wherever it stands among prose and code fences.
fn quotations(reply: &str) -> Result<Vec<Quotation>, String> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| compiled(r#"["'“]wrong["'”]\s*:\s*"#));
    let unreadable =
        || format!("the judge gave no whole list of quotations, but {:?}", excerpt(reply.trim()));
    let mut lists = KEY.find_iter(reply).map(|key| leading_list(&reply[key.end()..]));
    // Without the key, only a list that is all of the reply can be told from brackets in prose.
    let bare = || list(reply.trim().trim_matches('`').trim_start_matches("json"));
    let first = lists.next().unwrap_or_else(bare).ok_or_else(unreadable)?;
    if lists.any(|other| other.as_ref() != Some(&first)) {
        return Err("the judge gave several lists of quotations, which differ".into());
    }
    Ok(first)
}

/// Reads the list at the start of a text. One that a sentence goes on from is only being talked of.
fn leading_list(text: &str) -> Option<Vec<Quotation>> {
    static GOES_ON: LazyLock<Regex> = LazyLock::new(|| compiled(r"^\s*\}[`*,; ]*\w"));
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let end = match values.next()? {
        Ok(_) => values.byte_offset(),
        Err(_) => text.rfind(']')? + 1,
    };
    list(&text[..end]).filter(|_| !GOES_ON.is_match(&text[end..]))
}

/// Reads a list as JSON, as Python writes it, or with curly quotes in the place of straight ones.
fn list(text: &str) -> Option<Vec<Quotation>> {
    let straightened = || literal::to_json(&text.replace(['“', '”'], "\""));
    let members: Vec<Value> =
        serde_json::from_str(&literal::to_json(text).or_else(straightened)?).ok()?;
    let quotation = |member| match member {
        Value::String(words) => Some(Quotation { words, ..Quotation::default() }),
        Value::Object(_) => serde_json::from_value(member).ok(),
        _ => None,
    };
    members.into_iter().map(quotation).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Python finds the last "Quito" at 30, and "Chile" at 40.
    const RESPONSE: &str = "<think>Quito?</think> 🙂 It is Quito, in Chile.";

    #[test]
    fn list_is_read_in_any_wrapping() {
        for reply in [
            r#"{"wrong": [{"words": "Chile", "in": "in Chile"}, {"words": "Quito"}]}"#,
            "See [1]:\n```json\n{\"why\": \"\",\n\"wrong\": [\"Quito\", \"Chile\"]}\n```\nSo [2].",
            r#"<think>{"wrong": []}</think>{"wrong": ["Quito", "Chile", "Chile"]}"#,
            "{'wrong': [{'quote': 'Quito', 'in': None}, 'Chile',]}",
            "{“wrong”: [“Quito”, “Chile”]}",
            "```json\n[\"Quito\", \"Chile\"]\n```",
        ] {
            assert_eq!(read(reply, RESPONSE), Ok(vec![30..35, 40..45]), "{reply}");
        }
        assert_eq!(read("All is well.\n{\"wrong\": []}", RESPONSE), Ok(Vec::new()));
    }

    #[test]
    fn doubtful_reply_gives_no_spans() {
        for (reply, cause) in [
            ("Nothing is wrong [].", "no whole list"),
            (r#"{"wrong": [{"words": "Quito"}, {"words": "Chi"#, "no whole list"),
            (r#"{"wrong": null}"#, "no whole list"),
            (r#"{"wrong": [[30, 35]]}"#, "no whole list"),
            (r#"I would say {"wrong": []} if it were Lima."#, "no whole list"),
            ("{\"wrong\": []}\nNo, wait:\n{\"wrong\": [\"Quito\"]}", "several lists"),
            ("{\"wrong\": []}\nNo, wait:\n{\"wrong\": [\"Qui", "several lists"),
            (r#"<think>{"wrong": []}"#, "never ended"),
            (r#"{"wrong": ["Quito", "Peru"]}"#, r#""Peru", which is not in the response"#),
        ] {
            let error = read(reply, RESPONSE).unwrap_err();
            assert!(error.contains(cause), "{reply}: {error}");
        }
    }
}
