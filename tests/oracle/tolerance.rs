//! The figures of compare.py, held to the same limits, for a test run that has no Python.

use std::collections::BTreeMap;

use serde_json::Value;

const STATISTICS: [&str; 3] = ["hidden_score", "matrix_entropy", "attention_score"];

/// For each layer, the expected value and the absolute error: infinite if one side has no number.
fn errors(expected: &Value, actual: &Value) -> Vec<(f64, f64)> {
    let (expected, actual) = (expected.as_array().unwrap(), actual.as_array().unwrap());
    assert_eq!(expected.len(), actual.len());
    let error = |(want, got): (&Value, &Value)| match (want.as_f64(), got.as_f64()) {
        (Some(want), Some(got)) => (want, (want - got).abs()),
        (None, None) => (0.0, 0.0),
        _ => (0.0, f64::INFINITY),
    };
    expected.iter().zip(actual).map(error).collect()
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

fn worst(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

fn median(values: &[f64]) -> f64 {
    let values = sorted(values);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn figures(expected: &[Value], actual: &[Value]) -> BTreeMap<&'static str, f64> {
    let (mut raw, mut relative_entropy, mut z) = ([const { Vec::new() }; 3], vec![], vec![]);
    let mut scaled_z: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
    for (want, got) in expected.iter().zip(actual) {
        for (name, raw) in STATISTICS.into_iter().zip(&mut raw) {
            for (value, error) in errors(&want[name], &got[name]) {
                raw.push(error);
                if name == "matrix_entropy" {
                    relative_entropy.push(error / value.max(1e-4));
                }
            }
            let Some(want) = want.get("normalized") else { continue };
            for (layer, (value, error)) in (0..).zip(errors(&want[name], &got["normalized"][name]))
            {
                z.push(error);
                scaled_z.entry(layer).or_default().push(error / value.powi(2).max(1.0));
            }
        }
    }
    let by_layer = |figure: fn(&[f64]) -> f64| scaled_z.values().map(move |it| figure(it));
    BTreeMap::from([
        ("raw worst", worst(&raw.concat())),
        ("hidden_score worst", worst(&raw[0])),
        ("hidden_score median", median(&raw[0])),
        ("matrix_entropy relative", worst(&relative_entropy)),
        ("attention_score worst", worst(&raw[2])),
        ("z median", median(&z)),
        ("z layer median", by_layer(median).fold(0.0, f64::max)),
        ("z p95", sorted(&z)[(0.95 * (z.len() - 1) as f64) as usize]),
        ("z worst", by_layer(worst).fold(0.0, f64::max)),
    ])
}

/// In a fixed order, and with any code that is repeated.
fn warning_codes(record: &Value) -> Vec<&str> {
    let warnings = record["warnings"].as_array().unwrap();
    let mut codes: Vec<_> = warnings.iter().map(|it| it["code"].as_str().unwrap()).collect();
    codes.sort_unstable();
    codes
}

/// Everything in which the results are not the oracle's.
pub fn mismatches(expected: &[Value], actual: &[Value], precision: &str) -> Vec<String> {
    assert_eq!(expected.len(), actual.len());
    let mut found = Vec::new();
    for (want, got) in expected.iter().zip(actual) {
        assert_eq!(want["token_count"], got["token_count"]);
        assert_eq!(want.get("normalized").is_some(), got.get("normalized").is_some());
        let (given, wanted) = (warning_codes(got), warning_codes(want));
        if given != wanted {
            found.push(format!("{}: the warnings are {given:?}, expected {wanted:?}", want["id"]));
        }
    }
    let limits: BTreeMap<String, BTreeMap<String, f64>> =
        serde_json::from_str(include_str!("tolerances.json")).unwrap();
    let figures = figures(expected, actual);
    let over = limits[precision].iter().filter(|(name, limit)| figures[name.as_str()] > **limit);
    found.extend(
        over.map(|(name, limit)| format!("{name} {:.1e} is over {limit}", figures[&**name])),
    );
    found
}
