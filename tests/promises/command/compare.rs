//! Whether a result still has all that a release's result had.

use serde_json::{Value, json};

/// Another processor sums in another order, and normalized scores magnify the difference.
const TOLERANCE: f64 = 5e-3;

#[derive(Clone, Copy, PartialEq)]
pub enum Promised {
    /// The keys and their values stay.
    Values,
    /// The keys and the types of their values stay. This is for measured times.
    Keys,
}

pub fn is_near(old: f64, new: f64) -> bool {
    old == new || (old - new).abs() <= TOLERANCE * old.abs().max(1.0)
}

/// Says what `new` has lost or changed. New keys, new warnings and a warning's wording are free.
pub fn breaks(old: &Value, new: &Value, promised: Promised, path: &str) -> Vec<String> {
    let holds = match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let of_key = |(key, old): (&String, &Value)| match new.get(key) {
                None => vec![format!("{path}.{key} is gone")],
                Some(new) if key == "warnings" => lost_warnings(old, new, path),
                Some(new) => breaks(old, new, promised, &format!("{path}.{key}")),
            };
            return old.iter().flat_map(of_key).collect();
        }
        (Value::Array(old), Value::Array(new))
            if old.len() == new.len() || (promised == Promised::Keys && old.len() < new.len()) =>
        {
            let of_entry = |at| breaks(&old[at], &new[at], promised, &format!("{path}[{at}]"));
            return (0..old.len()).flat_map(of_entry).collect();
        }
        (Value::Null, _)
        | (Value::Number(_), Value::Number(_))
        | (Value::String(_), Value::String(_))
            if promised == Promised::Keys =>
        {
            true
        }
        (Value::Number(old), Value::Number(new)) if old.is_f64() => {
            is_near(old.as_f64().unwrap(), new.as_f64().unwrap())
        }
        _ => old == new,
    };
    if holds { Vec::new() } else { vec![format!("{path} was {old}, and is {new}")] }
}

/// A program knows a warning by its code. One without a code is a sentence for people.
fn lost_warnings(old: &Value, new: &Value, path: &str) -> Vec<String> {
    let Some(new) = new.as_array() else { return vec![format!("{path}.warnings is no list")] };
    let codes = old.as_array().unwrap().iter().filter_map(|it| it.get("code"));
    let is_lost =
        |code: &&Value| !new.iter().any(|it| it["code"] == **code && it["message"].is_string());
    codes.filter(is_lost).map(|code| format!("{path} has lost the warning {code}")).collect()
}

#[test]
fn losses_and_changes_are_breaks_and_additions_are_not() {
    let warning = |code, message| json!({"code": code, "message": message});
    let old = json!({"id": 1000, "risk": [0.5], "by": "model", "warnings": [warning("a", "old")]});
    for (key, value, of_values, of_keys) in [
        ("added", json!(1), 0, 0),
        ("risk", json!([0.501]), 0, 0),
        ("warnings", json!([warning("b", "new"), warning("a", "new")]), 0, 0),
        ("risk", json!([0.51]), 1, 0),
        ("risk", json!([0.5, 0.5]), 1, 0),
        ("id", json!(1001), 1, 0),
        ("by", json!("none"), 1, 0),
        ("risk", json!([]), 1, 1),
        ("risk", json!([null]), 1, 1),
        ("id", json!("1000"), 1, 1),
        ("warnings", json!([]), 1, 1),
    ] {
        let mut new = old.clone();
        new[key] = value;
        let counts = [Promised::Values, Promised::Keys].map(|it| breaks(&old, &new, it, "").len());
        assert_eq!(counts, [of_values, of_keys], "{new}");
    }
    assert_eq!(breaks(&old, &json!({}), Promised::Keys, "").len(), 4);
}
