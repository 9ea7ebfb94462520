//! The expected values are those of `tests/oracle/reference.py`.

use super::assert_refused;
use crate::text::answer::{locate, nearby_numbers};

#[test]
fn nearby_numbers_keep_decimals_grouping_and_padding() {
    for (answer, expected) in [
        ("2438", "2433 2436 2437 2439 2440 2443"),
        ("999", "994 997 998 1000 1001 1004"),
        ("0", "-5 -2 -1 1 2 5"),
        ("-0", "-5 -2 -1 1 2 5"),
        ("-2", "-7 -4 -3 -1 0 3"),
        ("3", "-2 1 2 4 5 8"),
        ("2.50", "2.45 2.48 2.49 2.51 2.52 2.55"),
        ("0.03", "-0.02 0.01 0.02 0.04 0.05 0.08"),
        ("-0.01", "-0.06 -0.03 -0.02 0.00 0.01 0.04"),
        ("9.99", "9.94 9.97 9.98 10.00 10.01 10.04"),
        ("1,002", "997 1,000 1,001 1,003 1,004 1,007"),
        ("999,998.7", "999,998.2 999,998.5 999,998.6 999,998.8 999,998.9 999,999.2"),
        ("099", "094 097 098 100 101 104"),
        ("-004", "-009 -006 -005 -003 -002 001"),
        ("0,123", "0,118 0,121 0,122 0,124 0,125 0,128"),
    ] {
        assert_eq!(nearby_numbers(answer).join(" "), expected);
    }
}

#[test]
fn number_of_any_length_carries_exactly() {
    assert_eq!(nearby_numbers(&"9".repeat(60))[3], format!("1{}", "0".repeat(60)));
}

#[test]
fn other_text_has_no_nearby_numbers() {
    for answer in ["Lima", "", "-", "1.", ".5", "1e3", "+1", "1,23", "1234,567", "1.2.3", "٣", "5%"]
    {
        assert_eq!(nearby_numbers(answer), [""; 0], "{answer}");
    }
}

#[test]
fn answer_is_its_last_whole_occurrence() {
    for (answer, response, expected) in [
        ("49", "49, as 7 x 7 = 49 shows", "49, as 7 x 7 = _ shows"),
        ("438", "It is 438, not 2,438 or 438.5", "It is _, not 2,438 or 438.5"),
        ("438", "x438 438. 438a", "x438 _. 438a"),
        ("5", "-5", "-_"),
        ("-5", "3-5 is -5", "3-5 is _"),
        ("a a", "a a a", "_ a"),
        ("Lima", "Lima, Limas", "_, Limas"),
        ("京", "東京都", "東_都"),
        ("1,2", "1,2,3", "_,3"),
    ] {
        let mut replaced = response.to_owned();
        replaced.replace_range(locate(answer, response).unwrap(), "_");
        assert_eq!(replaced, expected);
    }
}

#[test]
fn absent_answer_is_refused_with_the_reason() {
    assert_refused(locate("2439", "2438"), &[r#"answer "2439" does not occur in the response:"#]);
    assert_refused(locate("438", "2,438"), &["except inside a longer word or number"]);
    assert_refused(locate("", "2438"), &["the answer is empty"]);
}
