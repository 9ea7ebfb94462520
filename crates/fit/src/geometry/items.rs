//! The questions of each domain, with their answers and the questions that lie near them.

use std::ops::RangeInclusive;

use super::Domain;
use super::events::REGIONS;

const FACTORS: RangeInclusive<i32> = 40..=59;
const COUNTS: RangeInclusive<i32> = 3..=12;
const WORDS: [&str; 8] = ["apple", "river", "stone", "cloud", "table", "horse", "green", "music"];

pub(super) struct Item {
    pub question: String,
    pub answer: i32,
    /// These are the questions that an irrelevant response may be given to, at levels 1 and 2.
    pub neighbours: [Vec<String>; 2],
}

impl Domain {
    pub(super) fn items(self) -> Vec<Item> {
        match self {
            Self::Math => FACTORS.flat_map(|a| FACTORS.map(move |b| product(a, b))).collect(),
            Self::History => events(),
            Self::Counting => {
                WORDS.iter().flat_map(|word| COUNTS.map(|times| count(word, times))).collect()
            }
        }
    }

    /// Returns how far a wrong answer is from the right one, at each level.
    pub(super) fn distances(self) -> [RangeInclusive<i32>; 3] {
        match self {
            Self::Math => [1..=9, 10..=99, 100..=999],
            Self::History => [1..=5, 6..=20, 21..=50],
            Self::Counting => [1..=1, 2..=2, 3..=3],
        }
    }
}

/// Returns the questions about those of `numbers` that are so far from `own`.
fn around(
    own: i32,
    numbers: RangeInclusive<i32>,
    distances: [RangeInclusive<i32>; 2],
    question: impl Fn(i32) -> String,
) -> [Vec<String>; 2] {
    distances.map(|distance| {
        let near = numbers.clone().filter(|number| distance.contains(&(number - own).abs()));
        near.map(&question).collect()
    })
}

fn product(a: i32, b: i32) -> Item {
    let question = |b| format!("What is {a} x {b}?");
    let neighbours = around(b, b - 19..=b + 19, [1..=4, 6..=19], question);
    Item { question: question(b), answer: a * b, neighbours }
}

fn count(word: &str, times: i32) -> Item {
    let question = |times| {
        let words = vec![word; times as usize].join(" ");
        format!("How many times does the word \"{word}\" appear in: {words}?")
    };
    let neighbours = around(times, COUNTS, [1..=3, 4..=i32::MAX], question);
    Item { question: question(times), answer: times, neighbours }
}

fn events() -> Vec<Item> {
    let question = |(event, _): &(&str, i32)| format!("In what year {event}?");
    let mut items = Vec::new();
    for region in REGIONS {
        for set in region {
            for event in set {
                let same_time = set.iter().filter(|other| *other != event);
                let other_times = region.iter().filter(|other| *other != set).flatten();
                let neighbours =
                    [same_time.map(question).collect(), other_times.map(question).collect()];
                items.push(Item { question: question(event), answer: event.1, neighbours });
            }
        }
    }
    items
}
