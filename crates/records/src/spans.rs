//! Reads which parts of a response are wrong. Offsets count Unicode code points, as Python does.

use std::ops::Range;

use serde_json::Value;

use crate::{Record, excerpt, literal, reasoning};

/// A record lists the wrong parts of its response under this key.
pub const SPANS_KEY: &str = "wrong_spans";

const FORMS: &str = r#"write [[4, 9], "a quotation"], or [] if nothing is wrong"#;

impl Record {
    /// Reads `wrong_spans` as ranges of code points in `response`, sorted and merged. An empty list
    /// says that the response is right, and `None` that nobody has marked it.
    pub fn wrong_spans(&self, response: &str) -> Result<Option<Vec<Range<usize>>>, String> {
        let Some(json) = self.get(SPANS_KEY) else { return Ok(None) };
        let list = match serde_json::from_str(json) {
            Ok(Value::String(cell)) if cell.trim().is_empty() => return Ok(None),
            // A table that became JSON still has its lists as text.
            Ok(Value::String(cell)) => {
                literal::to_json(&cell).and_then(|json| serde_json::from_str(&json).ok())
            }
            other => other.ok(),
        };
        let Some(Value::Array(members)) = list else {
            return Err(format!("{SPANS_KEY:?} must be a list, not {}: {FORMS}", excerpt(json)));
        };
        let length = response.chars().count();
        let spans = members.iter().map(|member| match member {
            Value::String(quotation) => quoted(quotation, response),
            _ => between_offsets(member, length),
        });
        let spans = spans.collect::<Result<_, _>>();
        spans.map(|spans| Some(merged(spans))).map_err(|fault| format!("{SPANS_KEY:?} has {fault}"))
    }
}

/// Sorts spans, and joins those that overlap or touch.
pub fn merged(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let is_joined = next.start <= kept.end;
        if is_joined {
            kept.end = kept.end.max(next.end);
        }
        is_joined
    });
    spans
}

/// Lists the bytes at which `part` starts in `text`, also where two occurrences overlap.
pub fn occurrences<'a>(text: &'a str, part: &'a str) -> impl Iterator<Item = usize> + 'a {
    let step = part.chars().next().map(char::len_utf8);
    std::iter::successors(text.find(part), move |at| {
        let from = at + step?;
        Some(from + text[from..].find(part)?)
    })
}

/// Finds the one place of a quotation after any reasoning.
fn quoted(quotation: &str, response: &str) -> Result<Range<usize>, String> {
    if quotation.trim().is_empty() {
        return Err(format!("an empty quotation: {FORMS}"));
    }
    let answer_start = reasoning::answer_start(response);
    let mut places = occurrences(&response[answer_start..], quotation);
    let fault = match (places.next(), places.next()) {
        (Some(at), None) => {
            let start = response[..answer_start + at].chars().count();
            return Ok(start..start + quotation.chars().count());
        }
        (Some(_), Some(_)) => "occurs more than once in the response: quote more, or give offsets",
        _ if response.contains(quotation) => "occurs only in the reasoning: quote the answer",
        _ => "does not occur in the response: copy it letter for letter, or give offsets",
    };
    Err(format!("the quotation {:?}, which {fault}", excerpt(quotation)))
}

/// Reads `[start, end]` or `{"start": …, "end": …}` for a response of `length` code points.
fn between_offsets(member: &Value, length: usize) -> Result<Range<usize>, String> {
    // pandas writes 3.0 for 3.
    let whole = |offset: &Value| offset.as_f64().filter(|offset| offset.fract() == 0.0);
    let offsets = match member {
        Value::Array(pair) if pair.len() == 2 => whole(&pair[0]).zip(whole(&pair[1])),
        _ => whole(&member["start"]).zip(whole(&member["end"])),
    };
    let fault = match offsets {
        None => format!("is neither a pair of whole numbers nor a quotation: {FORMS}"),
        Some((start, end)) if start.min(end) < 0.0 || start.max(end) > length as f64 => format!(
            "lies outside the response's {length} characters: count Unicode code points from 0, \
             as Python does, and not bytes"
        ),
        Some((start, end)) if start > end => "ends before it starts: write [start, end]".into(),
        Some((start, end)) if start == end => {
            "is empty: the end is the offset after the last wrong character".into()
        }
        Some((start, end)) => return Ok(start as usize..end as usize),
    };
    Err(format!("{}, which {fault}", excerpt(&member.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Python gives it 30 characters, with "Quito" at 6 and "Chile" at 16.
    const RESPONSE: &str = "🙂 e\u{301}: Quito, in Chile. Añañaña";

    fn read(spans: &str, response: &str) -> Result<Option<Vec<[usize; 2]>>, String> {
        let (record, syntax) = Record::read(&format!(r#"{{"wrong_spans": {spans}}}"#));
        syntax.unwrap();
        let pairs = |spans: Vec<Range<_>>| spans.iter().map(|it| [it.start, it.end]).collect();
        Ok(record.wrong_spans(response)?.map(pairs))
    }

    #[test]
    fn every_form_gives_sorted_and_merged_code_points() {
        for (spans, pairs) in [
            ("[]", &[][..]),
            (r#"["Chile", "Quito", "🙂"]"#, &[[0, 1], [6, 11], [16, 21]]),
            (r#"[[16.0, 30.0], {"start": 6, "end": 11, "text": "Quito"}]"#, &[[6, 11], [16, 30]]),
            (r#"[[7, 8], "Quito", [11, 12], [13, 15]]"#, &[[6, 12], [13, 15]]),
            (r#""[(6, 11), 'Chile']""#, &[[6, 11], [16, 21]]),
        ] {
            assert_eq!(read(spans, RESPONSE), Ok(Some(pairs.to_vec())), "{spans}");
        }
        assert_eq!(read("null", RESPONSE), Ok(None));
        assert_eq!(Record::default().wrong_spans(RESPONSE), Ok(None));
    }

    #[test]
    fn quotation_is_looked_for_after_the_reasoning() {
        let response = "<think>Quito? Lima?</think> Quito";
        assert_eq!(read(r#"["Quito"]"#, response), Ok(Some(vec![[28, 33]])));
        assert!(read(r#"["Lima"]"#, response).unwrap_err().contains("only in the reasoning"));
    }

    #[test]
    fn faulty_span_is_an_error_with_its_cause() {
        for (spans, cause) in [
            ("[[16, 31]]", "[16,31], which lies outside the response's 30 characters"),
            ("[[-1, 3]]", "lies outside"),
            ("[[11, 6]]", "ends before it starts"),
            ("[[6, 6]]", "is empty"),
            ("[[6.5, 11]]", "neither a pair"),
            ("[[6, 11, 16]]", "neither a pair"),
            ("[6, 11]", "neither a pair"),
            ("[null]", "neither a pair"),
            (r#"[" "]"#, "an empty quotation"),
            (r#"["quito"]"#, r#""quito", which does not occur"#),
            (r#"["ñañaña", "i"]"#, r#""i", which occurs more than once"#),
            (r#"["añañ", "ñañ"]"#, r#""ñañ", which occurs more than once"#),
            (r#""Quito""#, "must be a list"),
            ("true", "must be a list"),
        ] {
            let error = read(spans, RESPONSE).unwrap_err();
            assert!(error.starts_with(r#""wrong_spans" "#) && error.contains(cause), "{error}");
        }
    }
}
