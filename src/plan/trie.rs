//! A trie over lists of numbers, as flat arrays in depth-first order.

use std::ops::Range;

/// A node comes after its ancestors, and its descendants follow it without a gap.
#[derive(Default)]
pub(super) struct Trie {
    pub labels: Vec<u32>,
    pub depths: Vec<u32>,
    /// Each distinct key's nodes, from the root down.
    pub paths: Vec<u32>,
    /// Where each key's nodes start in `paths`. Equal keys start at one place.
    pub starts: Vec<usize>,
    pub branches: Vec<Branch>,
}

/// The nodes that one key added: a chain, each the child of the one before.
pub(super) struct Branch {
    pub nodes: Range<usize>,
    /// Where that key's nodes start in [`Trie::paths`].
    pub path: usize,
}

pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Trie {
    pub fn new(keys: &[&[u32]]) -> Self {
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by_key(|&index| keys[index]);

        let mut trie = Self { starts: vec![0; keys.len()], ..Self::default() };
        let (mut previous, mut path): (&[u32], usize) = (&[], 0);
        for index in order {
            let key = keys[index];
            let shared = common_prefix(previous, key);
            if shared < key.len() {
                let nodes = trie.labels.len()..trie.labels.len() + key.len() - shared;
                let ancestors = path..path + shared;
                path = trie.paths.len();
                trie.paths.extend_from_within(ancestors);
                trie.paths.extend(nodes.start as u32..nodes.end as u32);
                trie.labels.extend(&key[shared..]);
                trie.depths.extend(shared as u32..key.len() as u32);
                trie.branches.push(Branch { nodes, path });
            }
            trie.starts[index] = path;
            previous = key;
        }
        trie
    }
}
