//! Writes states as they come. A header needs every size, so each tensor waits in a scratch file.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use anyhow::Result;
use gramlens_records::whole_file::WholeFile;
use serde_json::json;

use super::{CHARACTERS, KEY, LOG_PROBS, Origin};
use crate::probe::Site;
use crate::tap::{Tapped, response_end};

/// This is a tensor that grows by rows.
struct Growing {
    name: String,
    dtype: &'static str,
    /// The first dimension is the number of rows so far.
    shape: Vec<usize>,
    bytes: u64,
    file: BufWriter<File>,
}

impl Growing {
    fn push<T: bytemuck::Pod>(&mut self, row: &[T]) -> io::Result<()> {
        self.shape[0] += 1;
        self.bytes += size_of_val(row) as u64;
        self.file.write_all(bytemuck::cast_slice(row))
    }
}

pub(crate) struct StatesWriter {
    destination: WholeFile,
    origin: Origin,
    /// In order, these are `tokens`, `offsets`, `question`, `response`, `hashes`, `characters`, `log_prob`,
    /// `entropy`, and then the blocks.
    tensors: Vec<Growing>,
    /// If no record has any, their tensors are left out.
    has_log_probs: bool,
}

impl StatesWriter {
    pub fn new(destination: WholeFile, origin: Origin, blocks: &[usize]) -> Result<Self> {
        let lists = ["tokens", "offsets"].map(|name| (name.into(), "I64", vec![0]));
        let pairs = ["question", "response", "hashes", CHARACTERS]
            .map(|name| (name.into(), "I64", vec![0, 2]));
        let log_probs = LOG_PROBS.map(|name| (name.into(), "F32", vec![0]));
        let block = |&block| (Site(block).to_string(), "F32", vec![0, origin.model.width]);
        let mut tensors = Vec::new();
        for (name, dtype, shape) in
            lists.into_iter().chain(pairs).chain(log_probs).chain(blocks.iter().map(block))
        {
            let file = BufWriter::with_capacity(1 << 16, destination.scratch()?);
            tensors.push(Growing { name, dtype, shape, bytes: 0, file });
        }
        destination.explain(tensors[1].push(&[0i64]))?;
        Ok(Self { destination, origin, tensors, has_log_probs: false })
    }

    /// Adds a record with its [`hashes`](super::hashes). One that has failed has no states.
    pub fn push(&mut self, hashes: [i64; 2], states: Option<&Tapped>) -> Result<()> {
        let [
            tokens,
            offsets,
            question,
            response,
            own_hashes,
            characters,
            log_prob,
            entropy,
            blocks @ ..,
        ] = &mut self.tensors[..]
        else {
            unreachable!("`new` has made these");
        };
        self.has_log_probs |= states.is_some_and(|states| !states.log_probs.is_empty());
        let mut push = || {
            let mut ranges = [[0; 2]; 2];
            if let Some(states @ Tapped { marks, .. }) = states {
                ranges = [&marks.question, &marks.response].map(|it| [it.start, it.end]);
                states.tokens.iter().try_for_each(|&token| tokens.push(&[i64::from(token)]))?;
                let mut places = vec![[-1; 2]; states.tokens.len()];
                let bounds = states.bounds.iter().flat_map(|bounds| bounds.windows(2));
                for (place, bounds) in places[marks.response.clone()].iter_mut().zip(bounds) {
                    *place = [bounds[0] as i64, bounds[1] as i64];
                }
                places.iter().try_for_each(|place| characters.push(place))?;
                let mut predicted = vec![[f32::NAN; 2]; states.tokens.len()];
                let end = response_end(marks, predicted.len());
                predicted[end - states.log_probs.len()..end].copy_from_slice(&states.log_probs);
                for values in predicted {
                    log_prob.push(&values[..1])?;
                    entropy.push(&values[1..])?;
                }
                for (layer, block) in blocks.iter_mut().enumerate() {
                    states.vectors(layer).try_for_each(|state| block.push(state))?;
                }
            }
            offsets.push(&[tokens.shape[0] as i64])?;
            question.push(&ranges[0].map(|it| it as i64))?;
            response.push(&ranges[1].map(|it| it as i64))?;
            own_hashes.push(&hashes)
        };
        self.destination.explain(push())
    }

    pub fn finish(mut self) -> Result<()> {
        self.tensors.retain(|it| self.has_log_probs || !LOG_PROBS.contains(&&*it.name));
        let (mut header, mut end) =
            (json!({"__metadata__": {KEY: json!(self.origin).to_string()}}), 0);
        for Growing { name, dtype, shape, bytes, .. } in &self.tensors {
            header[name] =
                json!({"dtype": dtype, "shape": shape, "data_offsets": [end, end + bytes]});
            end += bytes;
        }
        // Spaces align the tensors, as the format allows.
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        self.destination.write(|file| {
            file.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())?;
            // Each scratch file is gone once it is copied, so the disk never holds all twice.
            self.tensors.into_iter().try_for_each(|tensor| {
                let mut scratch = tensor.file.into_inner()?;
                scratch.rewind()?;
                io::copy(&mut scratch, file).map(drop)
            })
        })
    }
}
