//! Reads a record's references, also from a list that has become text in a table's cell.

use gramlens_records::{Record, literal};
use serde_json::Value;

use crate::matching::Conclusion;
use crate::terms::normalized;

/// Reads `references`, or else `answer`. Blank ones are left out.
pub(crate) fn read(record: &Record, has_response: bool) -> Result<Vec<String>, String> {
    // Beside a response, one `answer` is that response's own.
    let is_list = record.get("answer").is_some_and(|json| json.starts_with('['));
    let is_list_as_text = || {
        let [answer, response] = ["answer", "response"].map(|key| record.text(key).ok().flatten());
        answer
            .is_some_and(|it| members(&it).is_some() && !response.unwrap_or_default().contains(&it))
    };
    let count = if !has_response || is_list || is_list_as_text() { 2 } else { 1 };
    for key in &["references", "answer"][..count] {
        let texts = record.one_or_more_texts(key)?.into_iter();
        let texts = texts.flat_map(|text| members(&text).unwrap_or_else(|| vec![text]));
        let texts: Vec<_> = texts.filter(|text| !text.trim().is_empty()).collect();
        if !texts.is_empty() {
            return Ok(texts);
        }
    }
    Ok(Vec::new())
}

/// Reads a list of strings as JSON, Python or NumPy prints it. A list of numbers alone is not read,
/// since `[0, 1]` may be one answer.
pub(crate) fn members(text: &str) -> Option<Vec<String>> {
    let in_array = || Some(&text.strip_prefix("array(")?[..=text.rfind(']')? - "array(".len()]);
    let json = literal::to_json(in_array().unwrap_or(text))?;
    let list: Vec<Value> = serde_json::from_str(&json).ok()?;
    if !list.is_empty() && !list.iter().any(Value::is_string) {
        return None;
    }
    let member = |value| match value {
        // Results repeat their references, and reading those again must change nothing.
        Value::String(text) if !text.trim_start().starts_with(['[', '(']) => Some(text),
        Value::String(text) => {
            literal::to_json(&text).is_none_or(|it| !it.contains('"')).then_some(text)
        }
        Value::Number(number) => Some(number.to_string()),
        Value::Null => Some(String::new()),
        _ => None,
    };
    list.into_iter().map(member).collect()
}

/// Gives the pieces of a reference that may be one answer or a list of several, such as `[1, 2]`,
/// `Lima|Cusco`, or a list that was cut short. Any other reference has none.
pub(crate) fn possible_members(reference: &str) -> Vec<&str> {
    let text = reference.trim();
    // The lines and signs of a worked solution separate nothing.
    if Conclusion::of(text).is_some_and(|it| it.is_marked) {
        return Vec::new();
    }
    let is_bracketed =
        text.starts_with(['[', '{']) || ["', '", "\", \""].iter().any(|it| text.contains(it));
    let is_numpy = is_bracketed && !text.contains(|it: char| it.is_alphabetic() || it == ',');
    let is_separator = |sign| match sign {
        '|' | ';' | '\n' => true,
        ' ' => is_numpy,
        _ => is_bracketed && ",'\"".contains(sign),
    };
    let pieces = text.split(is_separator).filter(|piece| piece.contains(char::is_alphanumeric));
    if text.contains(is_separator) { pieces.collect() } else { Vec::new() }
}

/// Says whether an answer is just what stands between the commas of the only reference. `Lima, Cusco` may
/// be two answers, though `Lima, Peru` is one.
pub(crate) fn is_between_commas(answer: &str, references: &[&str]) -> bool {
    let [reference] = references else { return false };
    if !reference.contains(',') {
        return false;
    }
    let answer = normalized(answer);
    // A comma between digits may group them.
    let is_word = answer.contains(char::is_alphabetic);
    is_word && reference.split(',').any(|piece| normalized(piece) == answer)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn references(record: &Value) -> Vec<String> {
        read(&Record::read(&record.to_string()).0, record.get("response").is_some()).unwrap()
    }

    #[test]
    fn list_in_a_cell_gives_its_members_under_either_key() {
        for cell in [
            r#"["Lima, Peru", "Xi'an"]"#,
            r#"['Lima, Peru', "Xi'an", '', None]"#,
            "['Lima, Peru'\n \"Xi'an\"]",
            r#"array(['Lima, Peru', "Xi'an"], dtype=object)"#,
        ] {
            for record in [
                json!({"references": cell}),
                json!({"references": [cell]}),
                json!({"answer": cell}),
                json!({"answer": cell, "response": "Lima"}),
            ] {
                assert_eq!(references(&record), ["Lima, Peru", "Xi'an"], "{record}");
            }
        }
    }

    #[test]
    fn text_that_may_be_one_answer_stays_whole() {
        for text in ["[0, 1]", "[REC]", "['Lima', 'Cus", "(3, 4)", r#"["['a']"]"#] {
            assert_eq!(references(&json!({"references": text})), [text]);
        }
        assert!(references(&json!({"references": "[]"})).is_empty());
        assert!(references(&json!({"answer": "['a']", "response": "It is ['a']."})).is_empty());
    }
}
