//! Decides where a batch ends, by the rows that it will have after sharing.

use std::hash::Hasher;

use fnv::{FnvHashSet, FnvHasher};

use super::trie::common_prefix;
use super::{Sequences, Wanted};
use crate::sequence::{Encoded, Sequence};

/// Requests that share nearly all their rows still cost memory for each token.
const TOKENS_A_ROW: usize = 16;

/// The size of a growing batch.
#[derive(Default)]
pub(crate) struct BatchSize {
    /// A hash of each row's prefix. A collision only makes a batch one row larger.
    prefixes: FnvHashSet<u64>,
    tokens: usize,
}

impl BatchSize {
    pub fn add(&mut self, request: &Encoded, wanted: &Wanted) {
        for tokens in Sequences::new(std::slice::from_ref(request), wanted).keys(wanted) {
            let mut hasher = FnvHasher::default();
            for &token in tokens.iter() {
                hasher.write_u32(token);
                self.prefixes.insert(hasher.finish());
            }
            self.tokens += tokens.len();
        }
    }

    pub fn reaches(&self, rows: usize) -> bool {
        self.prefixes.len() >= rows || self.tokens >= rows * TOKENS_A_ROW
    }
}

/// The rows of a request that is alone in its batch.
pub(crate) fn rows_of(request: &[Sequence]) -> usize {
    let mut keys: Vec<&[u32]> = request.iter().map(|sequence| sequence.tokens.as_slice()).collect();
    keys.push(&[]);
    keys.sort();
    keys.windows(2).map(|pair| pair[1].len() - common_prefix(pair[0], pair[1])).sum()
}
