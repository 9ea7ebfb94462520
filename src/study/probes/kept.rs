//! Finished pieces of work, each in a file that is named for all that it depends on.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gramlens_fit::probes::Memory;
use gramlens_fit::probes::learner::Fit;
use gramlens_records::whole_file::WholeFile;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Raise the version when a piece would come out otherwise, so that the old ones are not found.
const VERSION: u64 = 1;
const METADATA: &str = "gramlens_study";
const TENSOR: &str = "values";

pub(super) fn digest(of: impl Serialize) -> u64 {
    let digest = Sha256::digest(json!([VERSION, of]).to_string());
    u64::from_le_bytes(std::array::from_fn(|at| digest[at]))
}

pub(crate) struct Kept(PathBuf);

impl Kept {
    pub fn open(folder: &Path) -> Result<Self> {
        let complaint = || format!("cannot make the directory {}", folder.display());
        fs::create_dir_all(folder).with_context(complaint)?;
        Ok(Self(folder.into()))
    }

    /// Returns a piece of work and its floats. The piece is made only if its file is missing or
    /// damaged.
    pub fn get<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        key: impl Serialize,
        make: impl FnOnce() -> Result<(T, Vec<f32>)>,
    ) -> Result<(T, Vec<f32>)> {
        let path = self.0.join(format!("{kind}-{:016x}.safetensors", digest(key)));
        if let Some(kept) = read(&path) {
            return Ok(kept);
        }
        let file = WholeFile::new(&path)?;
        let (made, values) = make()?;
        let tensor =
            TensorView::new(Dtype::F32, vec![values.len()], bytemuck::cast_slice(&values))?;
        let metadata = HashMap::from([(METADATA.into(), json!(made).to_string())]);
        let bytes = safetensors::serialize([(TENSOR, tensor)], Some(metadata))?;
        file.write(|file| file.write_all(&bytes))?;
        Ok((made, values))
    }

    /// Does the same as [`Self::get`] for a piece without floats.
    pub fn plain<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        key: impl Serialize,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        Ok(self.get(kind, key, || Ok((make()?, Vec::new())))?.0)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<(T, Vec<f32>)> {
    let bytes = fs::read(path).ok()?;
    let (_, header) = SafeTensors::read_metadata(&bytes).ok()?;
    let kept = serde_json::from_str(header.metadata().as_ref()?.get(METADATA)?).ok()?;
    let values = SafeTensors::deserialize(&bytes).ok()?.tensor(TENSOR).ok()?;
    Some((kept, bytemuck::pod_collect_to_vec(values.data())))
}

impl Memory for Kept {
    fn fit(&self, key: Value, make: &dyn Fn() -> Result<Fit>) -> Result<Fit> {
        self.plain("fit", key, make)
    }
}
