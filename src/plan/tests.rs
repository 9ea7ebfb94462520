use std::collections::HashSet;

use fastrand::Rng;

use super::batching::{BatchSize, rows_of};
use super::*;
use crate::spec::Spec;

pub(super) const DIMENSIONS: Dimensions = Dimensions { width: 8, heads: 6, kv_heads: 2 };
pub(super) const TUNING: Tuning = Tuning {
    batch_rows: 64,
    chunk_rows: 11,
    attention_pairs: 8,
    short_span: 5,
    matrix_budget: 0,
    head_rows: 4,
    answers: 4,
    key_budget: 0,
    runs_ahead: false,
};

/// Of two tokens, so that prefixes and whole sequences repeat.
fn requests(seed: u64) -> Vec<Vec<Sequence>> {
    let rng = &mut Rng::with_seed(seed);
    let sequence = |rng: &mut Rng| {
        let tokens: Vec<u32> = (0..rng.usize(1..12)).map(|_| rng.u32(..2)).collect();
        let start = rng.usize(..tokens.len());
        Sequence { span: start..rng.usize(start..tokens.len()) + 1, tokens }
    };
    (0..rng.usize(1..6)).map(|_| (0..rng.usize(1..6)).map(|_| sequence(rng)).collect()).collect()
}

fn plan(requests: &[Vec<Sequence>]) -> Plan {
    let requests: Vec<_> = requests.iter().map(Vec::as_slice).collect();
    Plan::new(&requests, DIMENSIONS, &Wanted::new(&Spec::default(), 1).unwrap(), TUNING)
}

fn add(tally: &mut BatchSize, request: &[Sequence]) {
    let request = crate::sequence::Encoded { sequences: request.into(), ..Default::default() };
    tally.add(&request, &Wanted::default());
}

fn prefixes(sequences: &[Sequence]) -> HashSet<&[u32]> {
    sequences.iter().flat_map(|it| (1..=it.tokens.len()).map(|end| &it.tokens[..end])).collect()
}

#[test]
fn each_distinct_prefix_is_one_row() {
    for requests in (0..200).map(requests) {
        let (sequences, mut tally) = (requests.concat(), BatchSize::default());
        let rows = prefixes(&sequences).len();
        assert_eq!([plan(&requests).rows(), rows_of(&sequences)], [rows; 2]);
        requests.iter().for_each(|request| add(&mut tally, request));
        assert!(tally.reaches(rows) && !tally.reaches(rows + 1));
    }
}

#[test]
fn spans_lead_to_their_tokens_and_positions() {
    for requests in (0..200).map(requests) {
        let plan = plan(&requests);
        assert_eq!(plan.requests.len(), requests.len());
        for (request, stretch) in requests.iter().zip(&plan[plan.requests]) {
            assert_eq!(stretch.len as usize, request.len());
            for (sequence, &span) in request.iter().zip(&plan[plan.sequences][stretch.range()]) {
                let rows = plan.rows_of(span as usize).iter().map(|&row| row as usize);
                let found =
                    rows.map(|row| (plan[plan.positions][row] as usize, plan[plan.tokens][row]));
                assert!(found.eq(sequence.span.clone().map(|at| (at, sequence.tokens[at]))));
            }
        }
    }
}

#[test]
fn tiles_cover_each_query_once_with_its_own_prefix() {
    for requests in (0..200).map(requests) {
        let (plan, group, sequences) = (plan(&requests), DIMENSIONS.group(), requests.concat());
        let (mut queries, mut seen) = (Vec::new(), HashSet::new());
        for chunk in &plan.chunks {
            assert!(chunk.rows.len() <= TUNING.chunk_rows);
            for tile in &plan[plan.tiles][chunk.tiles.clone()] {
                assert!((1..=TUNING.attention_pairs).contains(&tile.pairs.range().len()));
                for pair in tile.pairs.range() {
                    let row = tile.row as usize + pair / group;
                    let position = tile.position as usize + pair / group;
                    let path = &plan[plan.paths][tile.path as usize..][..=position];
                    assert!(
                        chunk.rows.contains(&row)
                            && path.is_sorted()
                            && path[position] == row as u32
                    );
                    let prefix = path.iter().map(|&slot| plan[plan.tokens][slot as usize]);
                    seen.insert(prefix.collect::<Vec<_>>());
                    queries.push(row * group + pair % group);
                }
            }
        }
        queries.sort_unstable();
        assert!(queries.into_iter().eq(0..plan.rows() * group));
        assert_eq!(seen.iter().map(Vec::as_slice).collect::<HashSet<_>>(), prefixes(&sequences));
    }
}

#[test]
fn equal_requests_fill_a_batch_too() {
    let (request, mut tally) =
        ([Sequence { tokens: vec![1; 10], span: 0..10 }], BatchSize::default());
    (0..1000).for_each(|_| add(&mut tally, &request));
    assert!(tally.reaches(100));
}
