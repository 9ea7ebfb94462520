//! Copies of the checkpoints in `tests/data` that a test can change, by hand or at random.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::checkpoint::Files;
use crate::checkpoint::files::tests::directory;

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[derive(Clone)]
pub struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// It is cut, or filled up with zeros, to fit the shape.
    pub bytes: Vec<u8>,
}

/// A JSON file of settings and a safetensors file.
#[derive(Clone)]
pub struct Editable {
    names: [&'static str; 2],
    pub settings: Value,
    pub tensors: BTreeMap<String, Stored>,
}

impl Editable {
    /// `names` are those of the two files in this folder of `tests/data`.
    pub fn read(folder: &str, names: [&'static str; 2]) -> Self {
        let file = fs::read(data(folder).join(names[1])).unwrap();
        let tensors = SafeTensors::deserialize(&file).unwrap().tensors().into_iter();
        let stored = |it: TensorView| Stored {
            dtype: it.dtype(),
            shape: it.shape().into(),
            bytes: it.data().into(),
        };
        let tensors = tensors.map(|(name, view)| (name, stored(view))).collect();
        Self { names, settings: read_json(&data(folder).join(names[0])), tensors }
    }

    /// The name of the first tensor that has this ending.
    pub fn name(&self, ending: &str) -> String {
        self.tensors.keys().find(|name| name.ends_with(ending)).unwrap().clone()
    }

    pub fn tensor(&mut self, ending: &str) -> &mut Stored {
        self.tensors.get_mut(&self.name(ending)).unwrap()
    }

    pub fn remove(&mut self, ending: &str) -> Stored {
        self.tensors.remove(&self.name(ending)).unwrap()
    }

    pub fn write(mut self) -> (TempDir, Files) {
        for Stored { dtype, shape, bytes } in self.tensors.values_mut() {
            bytes.resize(shape.iter().product::<usize>() * dtype.bitsize() / 8, 0);
        }
        let views = self.tensors.iter().map(|(name, it)| {
            (name, TensorView::new(it.dtype, it.shape.clone(), &it.bytes).unwrap())
        });
        let file = safetensors::serialize(views, None).unwrap();
        directory(&[(self.names[0], self.settings.to_string().as_bytes()), (self.names[1], &file)])
    }

    /// Makes one change that leaves both files well formed: to a tensor, or to a setting that lies
    /// under this JSON pointer.
    pub fn mutate(&mut self, rng: &mut Rng, pointer: &str) {
        use Dtype::*;
        let [name, other] = [(); 2].map(|()| rng.choice(self.tensors.keys()).unwrap().clone());
        let other = self.tensors[&other].clone();
        let tensor = self.tensors.get_mut(&name).unwrap();
        match rng.u8(..9) {
            0 => drop(self.tensors.remove(&name)),
            1 => *tensor = other,
            2 => {
                tensor.dtype =
                    rng.choice([F32, F16, F64, F8_E4M3, F8_E5M2, I8, U8, I32, I64]).unwrap()
            }
            3 => tensor.shape.reverse(),
            4 if rng.bool() => tensor.shape.insert(0, rng.usize(..3)),
            4 => drop(tensor.shape.pop()),
            5 => {
                if let Some(size) = rng.choice(&mut tensor.shape) {
                    *size = rng.choice([0, 1, *size / 2, *size + 1, 2 * *size]).unwrap();
                }
            }
            6 => rng.fill(&mut tensor.bytes),
            _ => {
                if let Some(settings) = self.settings.pointer_mut(pointer) {
                    mutate_setting(rng, settings);
                }
            }
        }
    }
}

fn mutate_setting(rng: &mut Rng, value: &mut Value) {
    let inner: Vec<_> = match value {
        Value::Object(members) => members.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(inner) = rng.choice(inner) {
        return mutate_setting(rng, inner);
    }
    let others = json!([
        null, true, false, 0, -1, 1, 2, 3, 4, 8, 24, 33, u64::MAX, 1e300, "", "fp8", "gptq", "awq",
        "mxfp4", "float", "int", "tensor", "block", [0, 1], {"(": 1}
    ]);
    *value = rng.choice(others.as_array().unwrap()).unwrap().clone();
}
