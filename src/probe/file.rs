//! A probe as safetensors, with its settings as JSON in the metadata.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use memmap2::Mmap;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde_json::{Value, json};

use super::{Contents, Probe, ProbeSpan, Settings};

/// This is the only key of the metadata, as several would be written in a random order.
const KEY: &str = "gramlens_probe";
/// Raise the version when an older reader would misread a file, and go on reading the old ones. A
/// file gets the lowest version that can hold it: 2 adds the combination, 3 what concerns passages,
/// and 4 token probes, lower sites and the span `response`.
const VERSION: u64 = 4;

const CURE: &str = "give a file that `gramlens train` wrote";

pub(super) fn read(path: &Path) -> Result<Probe, String> {
    if path.is_dir() {
        return Err(format!("this is a directory; {CURE}"));
    }
    // SAFETY: the map is only read, and only until this function returns. It spares reading all of
    // a large file that is no probe.
    let map = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
    parse(&map.map_err(|error| format!("cannot read the probe: {error}"))?)
}

pub(super) fn parse(bytes: &[u8]) -> Result<Probe, String> {
    let damaged = |error| format!("this is no whole safetensors file ({error}); {CURE}");
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let json = (header.metadata().as_ref().and_then(|metadata| metadata.get(KEY)))
        .ok_or_else(|| format!("this is no probe, as its metadata has no {KEY}; {CURE}"))?;
    let unreadable = |error| format!("the probe's settings cannot be read ({error}); {CURE}");
    let json: Value = serde_json::from_str(json).map_err(unreadable)?;
    if !json["version"].as_u64().is_some_and(|version| (1..=VERSION).contains(&version)) {
        return Err(format!(
            "the probe has format version {}, and this gramlens reads up to {VERSION}: update \
             gramlens",
            json["version"]
        ));
    }
    let settings: Settings = serde_json::from_value(json).map_err(unreadable)?;
    settings.check()?;

    let shapes = settings.shapes();
    let mut tensors = BTreeMap::new();
    for (name, view) in SafeTensors::deserialize(bytes).map_err(damaged)?.tensors() {
        if let Some(shape) = shapes.get(&name)
            && (view.dtype(), view.shape()) != (Dtype::F32, shape)
        {
            let (dtype, found) = (view.dtype(), view.shape());
            return Err(format!("the tensor {name} is {dtype:?} {found:?}, not F32 {shape:?}"));
        }
        tensors.insert(name, bytemuck::pod_collect_to_vec(view.data()));
    }
    Probe::new(settings, tensors).map_err(|error| error.to_string())
}

pub(super) fn write(Contents { settings, tensors }: &Contents) -> Vec<u8> {
    let mut json = json!(settings);
    json["version"] = match settings {
        _ if settings.sums_rows() || settings.span == ProbeSpan::Response => VERSION,
        Settings { context: Some(_), .. } | Settings { hashes_prompts: true, .. } => 3,
        Settings { combination: Some(_), .. } => 2,
        _ => 1,
    }
    .into();
    let views = settings.shapes().into_iter().map(|(name, shape)| {
        let view = TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(&tensors[&name]));
        (name, view.expect("`Probe::new` has checked the sizes"))
    });
    safetensors::serialize(views, Some([(KEY.into(), json.to_string())].into()))
        .expect("the settings are far below the format's limit")
}
