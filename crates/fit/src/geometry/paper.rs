//! The figures that the paper reports for Llama-3.1-8B-Instruct, each at its best layer.

use super::{Condition, DOMAINS, Fault, MAIN, STATISTICS};

/// These are the faults and levels of its table 1.
pub const COLUMNS: [(Fault, usize); 7] = [
    (Fault::Incorrectness, 1),
    (Fault::Incorrectness, 2),
    (Fault::Incorrectness, 3),
    (Fault::Confidence, 3),
    (Fault::Irrelevance, 3),
    (Fault::Incoherence, 3),
    (Fault::Incompleteness, 3),
];

/// The table is indexed by [`DOMAINS`], [`STATISTICS`] and [`COLUMNS`]. A cell has an AUROC and its
/// layer, or no layer for a tie.
const TABLE_1: [[&str; 3]; 4] = [
    [
        "0.88 30 | 0.91 30 | 0.92 30 | 0.99 14 | 0.89  0 | 0.00    | 0.99   ",
        "0.82 30 | 0.90 30 | 0.92 30 | 0.99    | 0.99    | 0.99    | 0.00   ",
        "0.71 30 | 0.80 31 | 0.86 31 | 0.99 21 | 0.98 16 | 0.00    | 0.99   ",
    ],
    [
        "0.66 29 | 0.66 16 | 0.69 16 | 0.80 14 | 0.98    | 0.00    | 0.97  5",
        "0.54 12 | 0.54 16 | 0.56 16 | 0.60 14 | 0.76 31 | 0.99    | 0.33 31",
        "0.61 16 | 0.70 16 | 0.75 16 | 0.74 16 | 0.99  4 | 0.00    | 0.92 13",
    ],
    [
        "0.51 30 | 0.52 30 | 0.53 14 | 0.56 15 | 0.99    | 0.00    | 0.86  7",
        "0.52 30 | 0.53 30 | 0.53 30 | 0.63  0 | 0.95 31 | 0.99    | 0.50 31",
        "0.58 16 | 0.60 16 | 0.65 16 | 0.79 16 | 0.99  5 | 0.13  1 | 0.93 17",
    ],
    [
        "0.56 30 | 0.56 30 | 0.57 30 | 0.69 14 | 0.94  0 | 0.03 30 | 0.83 12",
        "0.55 30 | 0.56 30 | 0.56 30 | 0.59 26 | 0.81 31 | 1.00  1 | 0.39 31",
        "0.55 31 | 0.58 30 | 0.60 30 | 0.66 20 | 0.96  5 | 0.08  0 | 0.83 17",
    ],
];

/// These come from the paper's section 4, and are for the [`MAIN`] condition.
const NORMALIZED: [&str; 3] = ["0.96 30", "0.96 30", "0.89 31"];

/// Returns the AUROC and its layer, if the paper gives this figure.
pub fn reported(condition: Condition, statistic: &str) -> Option<(f64, Option<usize>)> {
    let row = |name| STATISTICS.iter().position(|it| *it == name);
    let cell = match statistic.strip_prefix("normalized.") {
        Some(name) => NORMALIZED[row(name).filter(|_| condition == MAIN)?],
        None => {
            let domain = DOMAINS.iter().position(|it| *it == condition.domain)?;
            let column = COLUMNS.iter().position(|it| *it == (condition.fault, condition.level))?;
            TABLE_1[domain][row(statistic)?].split('|').nth(column)?
        }
    };
    let mut numbers = cell.split_whitespace();
    Some((numbers.next()?.parse().ok()?, numbers.next().and_then(|layer| layer.parse().ok())))
}
