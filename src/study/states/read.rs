//! Reads states: each token's as [`super::write`] leaves them, or pooled ones from elsewhere.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use memmap2::Mmap;
use safetensors::tensor::{Dtype, SafeTensors};

use super::{CHARACTERS, KEY, LOG_PROBS, Origin, VERSION};
use crate::checkpoint::release;
use crate::probe::Site;
use crate::request::excerpt;
use crate::tap::{Marks, ResponseStates, response_end};

const FORM: &str =
    "give safetensors with a tensor block:N of shape [records, width] for each layer";

type Widen = fn(&[u8]) -> Vec<f32>;

pub(crate) struct StatesFile {
    map: Mmap,
    /// This says where each block's bytes are in `map`, and how they are read.
    blocks: BTreeMap<usize, (Range<usize>, Widen)>,
    rows: usize,
    pub columns: usize,
    /// If the rows are tokens, this has each record's question and response as rows, unless it
    /// failed.
    pub marks: Option<Vec<Option<Marks>>>,
    /// If the rows are tokens, this has each record's first row, and then the number of rows.
    offsets: Vec<i64>,
    hashes: Vec<i64>,
    /// This says where the bytes of the [`LOG_PROBS`] are in `map`, if the file has them.
    log_probs: Option<[Range<usize>; 2]>,
    /// This says the same of `tokens`, and of the [`CHARACTERS`].
    tokens: Option<Range<usize>>,
    characters: Option<Range<usize>>,
    pub origin: Option<Origin>,
}

fn widen<T: bytemuck::Pod + Into<f32>>(bytes: &[u8]) -> Vec<f32> {
    bytemuck::pod_collect_to_vec::<_, T>(bytes).into_iter().map(Into::into).collect()
}

impl StatesFile {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(!path.is_dir(), "it is a directory; {FORM}");
            // SAFETY: the map is only read. Like a checkpoint, the file must not change meanwhile.
            Self::parse(unsafe { Mmap::map(&File::open(path)?) }?)
        };
        read().with_context(|| format!("cannot read the states in {}", path.display()))
    }

    fn parse(map: Mmap) -> Result<Self> {
        let (length, header) = SafeTensors::read_metadata(&map).map_err(|error| {
            anyhow::anyhow!("it is no whole safetensors file ({error}); {FORM}")
        })?;
        let bytes = |(start, end)| 8 + length + start..8 + length + end;
        let origin = header.metadata().as_ref().and_then(|metadata| metadata.get(KEY));
        let origin = origin.map(|json| read_origin(json)).transpose()?;

        let (mut blocks, mut shape) = (BTreeMap::new(), None);
        for (name, info) in BTreeMap::from_iter(header.tensors()) {
            let Ok(Site(block)) = name.parse() else { continue };
            let widen: Widen = match info.dtype {
                Dtype::F32 => widen::<f32>,
                Dtype::F16 => widen::<f16>,
                Dtype::BF16 => widen::<bf16>,
                other => bail!("{name} is {other:?}: save it as F32, F16 or BF16"),
            };
            let &[rows, columns @ (1..)] = &info.shape[..] else {
                bail!("{name} has the shape {:?}; {FORM}", info.shape);
            };
            let (first, second) = (*shape.get_or_insert([rows, columns]), [rows, columns]);
            ensure!(first == second, "its layers have two shapes, {first:?} and {second:?}");
            blocks.insert(block, (bytes(info.data_offsets), widen));
        }
        let [rows, columns] = shape.with_context(|| {
            format!("its tensors are [{}]; {FORM}", excerpt(&header.offset_keys().join(", ")))
        })?;

        let integers = |name| {
            let info = header.info(name).filter(|info| info.dtype == Dtype::I64)?;
            Some(bytemuck::pod_collect_to_vec(&map[bytes(info.data_offsets)]))
        };
        let marks = header.info("offsets").map(|_| {
            read_marks(["offsets", "question", "response"].map(integers), rows)
                .context("its offsets, question and response are not I64 ranges of its rows")
        });
        let (marks, hashes) = (marks.transpose()?, integers("hashes").unwrap_or_default());
        let offsets = integers("offsets").unwrap_or_default();
        let of_tokens = |name, dtype, shape: &[usize]| {
            let info = header.info(name).filter(|it| it.dtype == dtype && it.shape == shape);
            info.filter(|_| marks.is_some()).map(|info| bytes(info.data_offsets))
        };
        let [log_prob, entropy] = LOG_PROBS.map(|name| of_tokens(name, Dtype::F32, &[rows]));
        let log_probs = log_prob.zip(entropy).map(Into::into);
        let tokens = of_tokens("tokens", Dtype::I64, &[rows]);
        let characters = of_tokens(CHARACTERS, Dtype::I64, &[rows, 2]);
        Ok(Self {
            map,
            blocks,
            rows,
            columns,
            marks,
            offsets,
            hashes,
            log_probs,
            tokens,
            characters,
            origin,
        })
    }

    pub fn blocks(&self) -> Vec<usize> {
        self.blocks.keys().copied().collect()
    }

    pub fn records(&self) -> usize {
        self.marks.as_ref().map_or(self.rows, Vec::len)
    }

    /// Tells whether these are the states of another question or response, as far as it can tell.
    pub fn contradicts(&self, record: usize, hashes: [i64; 2]) -> bool {
        let mut pairs = self.hashes.iter().skip(2 * record).zip(hashes);
        pairs.any(|(&saved, given)| saved != given && saved != 0 && given != 0)
    }

    pub fn has_log_probs(&self) -> bool {
        self.log_probs.is_some()
    }

    /// Gives the log-probability and the entropy of each token of a record's response, if they were
    /// saved.
    pub fn log_probs(&self, record: usize) -> Vec<[f32; 2]> {
        let marks = self.marks.as_ref().and_then(|marks| marks[record].as_ref());
        let Some((tensors, marks)) = self.log_probs.clone().zip(marks) else { return Vec::new() };
        let [first, end] = [record, record + 1].map(|at| self.offsets[at] as usize);
        let [from, to] = [first, response_end(marks, end)].map(|row| row * size_of::<f32>());
        let [log_prob, entropy] = tensors.map(|bytes| widen::<f32>(&self.map[bytes][from..to]));
        let tokens = log_prob.into_iter().zip(entropy).skip_while(|(it, _)| it.is_nan());
        tokens.map(Into::into).collect()
    }

    /// Gives the bytes of some rows of the tensor that has these bytes.
    fn rows_of(&self, tensor: &Range<usize>, rows: &Range<usize>) -> &[u8] {
        let pitch = tensor.len() / self.rows;
        &self.map[tensor.clone()][rows.start * pitch..rows.end * pitch]
    }

    pub fn rows(&self, block: usize, rows: Range<usize>) -> Vec<f32> {
        let (tensor, widen) = &self.blocks[&block];
        widen(self.rows_of(tensor, &rows))
    }

    /// Gives the states of a record's response at these blocks, if the record was saved. Reading all
    /// records so takes no more memory than reading one.
    pub fn response(&self, record: usize, blocks: &[usize]) -> Option<ResponseStates> {
        let rows = &self.marks.as_ref()?[record].as_ref()?.response;
        let integers = |tensor: &Option<Range<usize>>| {
            Some(bytemuck::pod_collect_to_vec::<_, i64>(self.rows_of(tensor.as_ref()?, rows)))
        };
        let tokens = integers(&self.tokens).unwrap_or_else(|| vec![0; rows.len()]);
        let response = ResponseStates {
            tokens: tokens.into_iter().map(|token| token as u32).collect(),
            bounds: integers(&self.characters).and_then(|places| read_bounds(&places)),
            log_probs: ResponseStates::last_log_probs(&self.log_probs(record), rows.len()),
            states: blocks.iter().flat_map(|&block| self.rows(block, rows.clone())).collect(),
        };
        release(&self.map, 0..self.map.len());
        Some(response)
    }
}

/// Turns the tokens' starts and ends into their bounds, if they are known and in order.
fn read_bounds(places: &[i64]) -> Option<Vec<usize>> {
    let bounds = places.first().into_iter().chain(places.iter().skip(1).step_by(2));
    let bounds: Vec<usize> = bounds.map(|&it| it.try_into().ok()).collect::<Option<_>>()?;
    (!bounds.is_empty() && bounds.is_sorted()).then_some(bounds)
}

fn read_origin(json: &str) -> Result<Origin> {
    let damaged = || format!("its {KEY} is damaged");
    let json: serde_json::Value = serde_json::from_str(json).with_context(damaged)?;
    let version = &json["version"];
    ensure!(*version == VERSION, "it has format version {version}, not {VERSION}: update gramlens");
    serde_json::from_value(json).with_context(damaged)
}

fn read_marks(tensors: [Option<Vec<i64>>; 3], rows: usize) -> Option<Vec<Option<Marks>>> {
    let unsigned = |it: Option<Vec<i64>>| it?.into_iter().map(|it| it.try_into().ok()).collect();
    let [offsets, questions, responses]: [Option<Vec<usize>>; 3] = tensors.map(unsigned);
    let (offsets, questions, responses) = (offsets?, questions?, responses?);
    let records = offsets.len().checked_sub(1)?;
    let is_whole = [questions.len(), responses.len()] == [2 * records; 2];
    (is_whole && offsets.is_sorted() && offsets[records] == rows).then_some(())?;
    let marks = |record: usize| {
        let (first, end) = (offsets[record], offsets[record + 1]);
        let [question, response] = [&questions, &responses]
            .map(|pairs| first + pairs[2 * record]..first + pairs[2 * record + 1]);
        let fits = |range: &Range<usize>| range.start <= range.end && range.end <= end;
        let is_ordered = response.is_empty() || question.start <= response.start;
        let is_sound = fits(&question) && fits(&response) && is_ordered;
        is_sound.then(|| (!question.is_empty()).then_some(Marks { question, response }))
    };
    (0..records).map(marks).collect()
}
