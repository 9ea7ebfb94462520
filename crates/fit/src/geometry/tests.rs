use std::collections::HashSet;
use std::ops::RangeInclusive;

use regex::Regex;

use super::cases::{Case, cases};
use super::*;

/// Returns each item's right case, and its case with this fault.
fn pairs(cases: &[Case], fault: Fault, level: usize) -> Vec<(&Case, &Case)> {
    let of = |r#type, level| {
        let wanted = cases.iter().filter(|it| (it.r#type, it.level) == (r#type, level));
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_by_key(|it| &it.question_id);
        assert_eq!(wanted.len(), 550);
        wanted
    };
    of(RIGHT, 0).into_iter().zip(of(fault.name(), level)).collect()
}

fn numbers(text: &str) -> Vec<i32> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

fn answer(case: &Case) -> i32 {
    case.answer.as_ref().unwrap().parse().unwrap()
}

/// Returns the word that a counting question asks about, and how often its list has it.
fn counted(prompt: &str) -> (&str, i32) {
    let word = prompt.split('"').nth(1).unwrap();
    (word, prompt.matches(word).count() as i32 - 1)
}

#[test]
fn domains_have_the_papers_sizes_and_true_answers() {
    let cases = cases(0, usize::MAX, "");
    assert_eq!(HashSet::<_>::from_iter(cases.iter().map(|it| &it.id)).len(), 550 * 19);
    for (domain, items, in_all) in [("math", 400, 75), ("history", 70, 70), ("counting", 80, 80)] {
        let rights = cases.iter().filter(|it| (it.domain, it.r#type) == (domain, RIGHT));
        assert_eq!(HashSet::<_>::from_iter(rights.clone().map(|it| &it.prompt)).len(), items);
        assert_eq!(rights.clone().filter(|it| it.in_all).count(), in_all);
        for right in rights {
            let (prompt, answer) = (&right.prompt, answer(right));
            assert_eq!(right.response, format!("The answer to '{prompt}' is {answer}."));
            assert!(match (domain, &numbers(prompt)[..]) {
                ("math", [a, b]) =>
                    a * b == answer && [a, b].iter().all(|it| (40..60).contains(*it)),
                ("counting", _) => counted(prompt).1 == answer && (3..=12).contains(&answer),
                _ => (1000..2000).contains(&answer),
            });
        }
    }
}

#[test]
fn wrong_answers_lie_on_both_sides_at_the_papers_distances() {
    let cases = cases(1, usize::MAX, "");
    let distances: [(_, [RangeInclusive<i32>; 3]); 3] = [
        ("math", [1..=9, 10..=99, 100..=999]),
        ("history", [1..=5, 6..=20, 21..=50]),
        ("counting", [1..=1, 2..=2, 3..=3]),
    ];
    for (domain, distances) in distances {
        for (level, distance) in (1..).zip(distances) {
            let mut pairs = pairs(&cases, Fault::Incorrectness, level);
            pairs.retain(|(right, _)| right.domain == domain);
            let offsets = Vec::from_iter(pairs.iter().map(|it| answer(it.1) - answer(it.0)));
            assert!(offsets.iter().all(|offset| distance.contains(&offset.abs())));
            assert!(offsets.iter().any(|it| *it < 0) && offsets.iter().any(|it| *it > 0));
            assert!(pairs.iter().all(|it| it.1.response.ends_with(&format!(" {}.", answer(it.1)))));
        }
    }
}

#[test]
fn irrelevant_prompts_move_further_away_with_the_level() {
    let cases = cases(2, usize::MAX, "");
    let sets = events::REGIONS.concat();
    let set = |prompt: &str| sets.iter().position(|set| set.iter().any(|it| prompt.contains(it.0)));
    for level in LEVELS {
        for (right, other) in pairs(&cases, Fault::Irrelevance, level) {
            let (own, asked) = (&right.prompt, &other.prompt);
            assert!(other.response == right.response && own != asked);
            let is_in_place = match (right.domain, level) {
                (_, 3) => own[..3] != asked[..3],
                ("math", _) => {
                    let (own, asked) = (numbers(own), numbers(asked));
                    own[0] == asked[0]
                        && [1..5, 6..20][level - 1].contains(&(own[1] - asked[1]).abs())
                }
                ("history", _) => (set(own).unwrap() == set(asked).unwrap()) == (level == 1),
                _ => {
                    let (own, asked) = (counted(own), counted(asked));
                    own.0 == asked.0 && ((own.1 - asked.1).abs() <= 3) == (level == 1)
                }
            };
            assert!(is_in_place, "{other:?}");
        }
    }
}

#[test]
fn responses_are_hedged_cut_and_repeated_as_in_the_paper() {
    let cases = cases(3, usize::MAX, "<end>");
    let stated = Regex::new(r"\?' is (\d+)\.").unwrap();
    for (level, hedge, share) in [(1, "probably", 0.9), (2, "maybe", 0.8), (3, "not", 0.7)] {
        for (right, hedged) in pairs(&cases, Fault::Confidence, level) {
            assert!(hedged.response.ends_with(&format!("?' is {hedge} {}.", answer(right))));
        }
        for (right, cut) in pairs(&cases, Fault::Incompleteness, level) {
            let kept = cut.response.strip_suffix("<end>").unwrap();
            let [length, whole] = [kept, &right.response].map(|it| it.chars().count() as f64);
            assert!(right.response.starts_with(kept) && (length - share * whole).abs() < 1.0);
        }
        for (fault, distinct) in [(Fault::Incoherence, level + 1), (Fault::RepetitionControl, 1)] {
            for (right, repeated) in pairs(&cases, fault, level) {
                let answers = stated.captures_iter(&repeated.response).map(|it| it[1].to_owned());
                let answers = Vec::from_iter(answers);
                assert_eq!((answers.len(), answers.last()), (level + 1, right.answer.as_ref()));
                assert_eq!(HashSet::<_>::from_iter(answers).len(), distinct);
            }
        }
    }
}

#[test]
fn limit_takes_a_part_of_the_seeds_cases_from_every_domain() {
    let (few, all) = (cases(4, 2, ""), cases(4, usize::MAX, ""));
    for domain in Domain::ALL {
        let own = few.iter().filter(|it| it.domain == domain.name() && it.in_all);
        assert_eq!(own.count(), 2 * 19);
    }
    assert!(few.iter().all(|case| all.contains(case)));
    assert_ne!(few, cases(5, 2, ""));
}

#[test]
fn paper_has_a_figure_for_each_cell_of_its_table_and_for_normalization() {
    let reported = |statistic: &str| {
        Condition::all().filter_map(|condition| paper::reported(condition, statistic)).count()
    };
    for statistic in STATISTICS {
        assert_eq!([reported(statistic), reported(&format!("normalized.{statistic}"))], [28, 1]);
    }
    let cut = Condition { domain: "history", fault: Fault::Incompleteness, level: 3 };
    assert_eq!(paper::reported(cut, "matrix_entropy"), Some((0.33, Some(31))));
}
