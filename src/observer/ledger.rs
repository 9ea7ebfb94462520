//! The sequences under way, and where each one's rows are kept. It knows nothing of devices.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::marks::Segment;
use super::refuse;
use super::slots::{Slots, make_room};
use crate::backend::{Move, Prediction};
use crate::error::{Error, Result};
use crate::limits;
use crate::plan::Rows;

/// Which rows a spec can read.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// The most tokens before the response that are read. With `None`, no rows are read at all.
    pub before_response: Option<usize>,
    /// Whether every position's key is kept, to recompute the log-sum-exp.
    pub keys: bool,
}

#[derive(Default)]
pub(super) struct Track {
    /// The position after the last one that was observed.
    pub len: usize,
    pub response_start: Option<usize>,
    /// The slots of the last positions' states and log diagonals.
    rows: Vec<u32>,
    /// The slots of the keys. Either every position has one, or none does.
    keys: Vec<u32>,
    pub log_probs: BTreeMap<usize, Prediction>,
    /// Why the sequence cannot be scored. It then holds no slots.
    pub fault: Option<Error>,
}

impl Track {
    /// The first position that has a slot.
    pub fn first(&self) -> usize {
        self.len - self.rows.len()
    }

    /// Gives the slots of these positions, or `None` if some of them have no slot.
    pub fn slots(&self, Range { start, end }: Range<usize>) -> Option<&[u32]> {
        self.rows.get(start.checked_sub(self.first())?..end - self.first())
    }
}

/// What a step takes from the host's rows.
pub(super) struct Intake {
    /// The moves from the host's rows into the stores of states and log diagonals.
    pub kept: Vec<Move>,
    pub keys: Vec<Move>,
    /// The kept rows, as queries of the store of keys, if there is one.
    pub queries: Rows,
}

/// The length that each of a step's sequences had before the step. It is `None` for a sequence that
/// joined in that step.
pub(super) type Before = HashMap<u64, Option<usize>>;

pub(super) struct Ledger {
    tracks: HashMap<u64, Track>,
    needs: Needs,
    rows: Slots,
    keys: Slots,
    budget: usize,
}

impl Ledger {
    /// Makes an empty ledger. `bytes` are the sizes of a slot for states and of a slot for keys.
    pub fn new(needs: Needs, bytes: [usize; 2], budget: usize) -> Self {
        let [rows, keys] = bytes.map(Slots::new);
        Self { tracks: HashMap::new(), needs, rows, keys, budget }
    }

    pub fn capacities(&self) -> [usize; 2] {
        [self.rows.capacity, self.keys.capacity]
    }

    pub fn get(&self, id: u64) -> Result<&Track> {
        self.tracks.get(&id).ok_or_else(|| unknown(id))
    }

    pub fn get_mut(&mut self, id: u64) -> Result<&mut Track> {
        self.tracks.get_mut(&id).ok_or_else(|| unknown(id))
    }

    /// Gives a step's rows their slots. After an error nothing has changed.
    pub fn admit(&mut self, segments: &[Segment]) -> Result<(Intake, Before)> {
        let (mut before, mut ends) = (Before::new(), HashMap::new());
        for segment @ Segment { id, rows, position, .. } in segments {
            let len = *before.entry(*id).or_insert_with(|| self.tracks.get(id).map(|it| it.len));
            let end = ends.insert(id, segment.positions().end).or(len).unwrap_or(0);
            if rows.is_empty() || rows.end > u32::MAX as usize {
                return refuse(format!("sequence {id} has the rows {rows:?}, which no step has"));
            }
            if segment.positions().end > limits::POSITIONS {
                let limit = limits::POSITIONS;
                return refuse(format!("sequence {id} passes the limit of {limit} positions"));
            }
            if *position < end {
                return refuse(format!(
                    "sequence {id} has been observed up to position {end}, and now starts at \
                     {position}: truncate it first, or remove it before its id is used again"
                ));
            }
        }
        for segment in segments {
            let mut track = self.tracks.remove(&segment.id).unwrap_or_default();
            track.response_start = segment.response_start.or(track.response_start);
            if let Err(fault) = self.extend(&mut track, segment) {
                self.rows.truncate(&mut track.rows, 0);
                self.keys.truncate(&mut track.keys, 0);
                track.fault = Some(fault);
            }
            track.len = segment.positions().end;
            self.tracks.insert(segment.id, track);
        }
        Ok((self.intake(segments), before))
    }

    fn extend(&mut self, track: &mut Track, segment: &Segment) -> Result<()> {
        track.fault.clone().map_or(Ok(()), Err)?;
        let (id, Range { start, end }) = (segment.id, segment.positions());
        if start > track.len && self.needs.keys {
            return Err(Error::Request(format!(
                "positions {}..{start} of sequence {id} were not observed, and attention needs \
                 their keys: if they were cached, keep the sequence that computed them",
                track.len
            )));
        }
        if start > track.len {
            self.rows.truncate(&mut track.rows, 0);
        }
        let first = match (self.needs.before_response, track.response_start) {
            (None, _) => end,
            (Some(most), Some(response)) if track.rows.is_empty() => response.saturating_sub(most),
            (Some(_), _) => start,
        };
        let more = [end - first.clamp(start, end), if self.needs.keys { end - start } else { 0 }];
        if track.rows.len() + more[0] > limits::TOKENS {
            return Err(Error::Request(format!(
                "sequence {id} has more tokens to keep than the limit of {}: give its response's \
                 start, and take the statistics over the response only",
                limits::TOKENS
            )));
        }
        if !make_room([&mut self.rows, &mut self.keys], more, self.budget) {
            return Err(Error::OutOfMemory(format!(
                "sequence {id} did not fit the observer's budget of {} bytes: raise it, remove \
                 sequences once they are scored, or read fewer layers or only the response",
                self.budget
            )));
        }
        track.rows.extend((0..more[0]).map(|_| self.rows.take()));
        track.keys.extend((0..more[1]).map(|_| self.keys.take()));
        Ok(())
    }

    fn intake(&self, segments: &[Segment]) -> Intake {
        let (mut kept, mut keys, mut queries) = (vec![], vec![], Rows::new(self.keys.capacity));
        for segment in segments {
            let (track, Range { start, end }) = (&self.tracks[&segment.id], segment.positions());
            let moves = |first: usize, slots: &[u32]| -> Vec<Move> {
                let rows = (segment.rows.start + first - start) as u32..;
                slots.iter().zip(rows).map(|(&to, from)| Move { from, to }).collect()
            };
            let first = track.first().max(start);
            let slots = if first < end { track.slots(first..end) } else { None };
            kept.extend(slots.iter().flat_map(|slots| moves(first, slots)));
            if let Some(path) = track.keys.get(..end) {
                keys.extend(moves(start, &path[start..]));
                slots.iter().for_each(|slots| queries.push(slots, path));
            }
        }
        Intake { kept, keys, queries }
    }

    /// Takes back a step. The stores had these `capacities`, and may or may not have changed since.
    pub fn undo(&mut self, before: Before, capacities: [usize; 2]) {
        for (id, len) in before {
            let track = self.tracks.remove(&id).expect("a step's sequences stay until it ends");
            let track = self.cut(track, len.unwrap_or(0));
            self.tracks.extend(len.map(|_| (id, track)));
        }
        for (slots, capacity) in [&mut self.rows, &mut self.keys].into_iter().zip(capacities) {
            slots.capacity = slots.capacity.min(capacity);
        }
    }

    /// Shortens a sequence to `len` positions and lets go of the later slots. Its log-probabilities
    /// stay.
    fn cut(&mut self, mut track: Track, len: usize) -> Track {
        let rows = len.saturating_sub(track.first());
        self.rows.truncate(&mut track.rows, rows);
        self.keys.truncate(&mut track.keys, len);
        Track { len, fault: track.fault.filter(|_| len > 0), ..track }
    }

    fn check_len(&self, id: u64, len: usize) -> Result<&Track> {
        match self.get(id)? {
            track if len <= track.len => Ok(track),
            track => refuse(format!("sequence {id} has {} positions, not {len}", track.len)),
        }
    }

    pub fn truncate(&mut self, id: u64, len: usize) -> Result<()> {
        self.check_len(id, len)?;
        let track = self.tracks.remove(&id).ok_or_else(|| unknown(id))?;
        let mut track = self.cut(track, len);
        track.log_probs.split_off(&len);
        self.tracks.insert(id, track);
        Ok(())
    }

    pub fn fork(&mut self, from: u64, id: u64, len: usize) -> Result<()> {
        self.check_len(from, len)?;
        if self.tracks.contains_key(&id) {
            return refuse(format!("there is a sequence {id} already: remove it first"));
        }
        let source = &self.tracks[&from];
        let track = Track {
            rows: self.rows.share(&source.rows),
            keys: self.keys.share(&source.keys),
            log_probs: source.log_probs.clone(),
            fault: source.fault.clone(),
            ..*source
        };
        self.tracks.insert(id, track);
        self.truncate(id, len)
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(track) = self.tracks.remove(&id) {
            self.cut(track, 0);
        }
    }
}

fn unknown(id: u64) -> Error {
    Error::Usage(format!("there is no sequence {id}: no step had it, or it has been removed"))
}
