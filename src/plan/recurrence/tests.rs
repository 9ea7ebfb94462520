//! A state stands for a whole prefix, so these tests run plans with the prefix itself as the state.

use fastrand::Rng;

use super::*;
use crate::plan::tests::{DIMENSIONS, TUNING};
use crate::plan::{Needs, Plan, Readings, Room, Slots, Tuning, Wanted};
use crate::sequence::Sequence;

fn wanted() -> Wanted {
    Wanted { recurrent_blocks: vec![0], ..Wanted::default() }
}

/// Gives each row's prefix. `states` has those of earlier passes, of which only the lasting ones
/// are kept. It checks that a wave's segments are independent, and that the convolution's way back
/// from each row leads to the same prefix.
fn run(plan: &Plan, states: &mut BTreeMap<u32, Vec<u32>>) -> Vec<Vec<u32>> {
    let (segments, mut prefixes) = (plan.segments(), vec![Vec::new(); plan.rows()]);
    states.insert(NO_STATE, Vec::new());
    for chunk in &plan.chunks {
        let (tokens, mut windows) = (&plan[plan.tokens][chunk.rows.clone()], Vec::<Vec<_>>::new());
        for (&before, &token) in plan[segments.before][chunk.rows.clone()].iter().zip(tokens) {
            let earlier = match before {
                NO_STATE => &[][..],
                SAVED.. => &states[&(before - SAVED)],
                row => &windows[row as usize],
            };
            windows.push([earlier, &[token]].concat());
        }
        for wave in segments.waves(chunk).iter().map(|it| &plan[segments.list][it.clone()]) {
            for (index, &Segment { rows, from, to }) in wave.iter().enumerate() {
                let mut others = wave[..index].iter().chain(&wave[index + 1..]);
                assert!(to == NO_STATE || others.all(|it| it.from != to && it.to != to));
                assert!(to == NO_STATE || (to as usize) < segments.lasting + segments.passing);
                let mut state = states[&from].clone();
                for row in rows.range() {
                    state.push(tokens[row]);
                    prefixes[chunk.rows.start + row] = state.clone();
                }
                states.extend((to != NO_STATE).then_some((to, state)));
            }
        }
        assert_eq!(windows, prefixes[chunk.rows.clone()]);
    }
    states.retain(|&state, _| (state as usize) < segments.lasting);
    prefixes
}

#[test]
fn hundreds_of_forks_take_few_states() {
    let rng = &mut Rng::with_seed(0);
    let sequence = |_| {
        let tokens: Vec<u32> = (0..rng.usize(1..14)).map(|_| rng.u32(..3)).collect();
        Sequence { span: 0..tokens.len(), tokens }
    };
    let sequences: Vec<_> = (0..1000).map(sequence).collect();
    for chunk_rows in [1, 7, 10_000] {
        let plan = Plan::new(&[&sequences], DIMENSIONS, &wanted(), Tuning { chunk_rows, ..TUNING });
        let prefixes = run(&plan, &mut BTreeMap::new());
        for (Sequence { tokens, .. }, &span) in sequences.iter().zip(&plan[plan.sequences]) {
            assert_eq!(&prefixes[plan.rows_of(span as usize)[tokens.len() - 1] as usize], tokens);
        }
        // The others are those at the forks of one sequence.
        assert!(plan.segments().passing <= MOST_SAVED + 13, "{}", plan.segments().passing);
        assert!(plan.segments().list.len() > 500);
    }
}

#[test]
fn answers_go_on_from_their_own_states_within_the_limit() {
    const ROOM: Room = Room { slots: 150, states: Some(8) };
    let (rng, mut slots, mut states) = (&mut Rng::with_seed(0), Slots::new(), BTreeMap::new());
    let mut live: Vec<(Vec<u32>, Vec<u32>)> = Vec::new();
    let (mut resumed, mut repeated) = (0, 0);
    for _ in 0..2000 {
        while live.len() < 5 && rng.bool() {
            let stem = vec![rng.u32(..2); rng.usize(..14)];
            live.extend(vec![(stem, Vec::new()); rng.usize(1..3)]);
        }
        slots.begin_step(ROOM);
        let mut reads = Vec::new();
        for (tokens, path) in &mut live {
            let (rows, is_new) = (slots.rows(), path.is_empty());
            if !is_new && rng.usize(..5) == 0 {
                continue;
            }
            tokens.push(rng.u32(..2));
            slots.extend(tokens, path, Needs { rows_from: tokens.len() - 1, ..Needs::KEYS });
            let added = slots.rows() - rows;
            assert!(is_new || added <= 1);
            resumed += usize::from(is_new && rows == 0 && added < tokens.len());
            repeated += usize::from(added > 8);
            reads.push((slots.row_of(path[tokens.len() - 1]), tokens.clone()));
        }
        let rows = slots.end_step(0, live.iter().map(|(_, path)| path[path.len() - 1]));
        let plan = Plan::of(&rows, Readings::default(), DIMENSIONS, &wanted(), TUNING);
        let prefixes = run(&plan, &mut states);
        assert!(reads.into_iter().all(|(row, tokens)| prefixes[row as usize] == tokens));
        // A state that two answers leave lasts through their step, beside the two new ones.
        assert!(plan.segments().lasting <= 6 * 3 / 2, "{}", plan.segments().lasting);
        live.extract_if(.., |_| rng.usize(..4) == 0).for_each(|(_, path)| slots.release(path));
    }
    assert!(resumed > 5 && repeated > 5, "{resumed}, {repeated}");
}
