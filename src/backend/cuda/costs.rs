//! What the model's kernels read and write, as the simulator counts it.

use std::sync::Arc;

use serde_json::Value;

use super::Cuda;
use super::operand::Product;
use crate::backend::{Memory, Probing};
use crate::checkpoint::Description;
use crate::decoder::{Decoder, Pass};
use crate::plan::{Dimensions, Plan, Query, Readings, Rows, Wanted};
use crate::selftest::inputs::{Outline, everything, plan};
use crate::simulator::{simulate_and_read, simulate_and_read_with};
use crate::spec::Precision::{Exact, Fast};

/// Counts one block of the 8B shape, and extends that to 32 blocks and 1,900 rows. Few requests
/// overstate the bytes a little, since a launch reads its norm's weights however few rows it has.
fn assert_batch_moves_under_12_gb(requests: usize) {
    let mut model = Description::shape("llama-3.1-8b").unwrap();
    model.blocks.truncate(1);
    (model.vocabulary, model.max_tokens) = (128, 128);
    let (outlines, wanted) = (vec![Outline::PAPER; requests], everything(1, 0.0));
    let plan = |tuning| plan(&outlines, Dimensions::of(&model), &wanted, tuning);
    let report = simulate_and_read_with(&[("GPU_SIM_CHECKS", "0")], "GPU_SIM_TRAFFIC", || {
        let decoder = Decoder::load(Cuda::open(0, Fast).unwrap(), &model, None).unwrap();
        decoder.start(plan(decoder.tuning())).unwrap()().unwrap();
    });
    let report: Value = serde_json::from_str(&report).unwrap();
    let bytes = |kernel: &str, kind: &str| report[kernel][kind].as_f64().expect(kernel);
    let rows = bytes("embed", "written") / (model.width * size_of::<f32>()) as f64;
    let moved = ["gate", "rms_norm", "rotate_128", "attend_128x1"].map(|kernel| {
        let gigabytes = (bytes(kernel, "read") + bytes(kernel, "written")) / rows * 1900.0 * 32e-9;
        println!("{kernel}: {gigabytes:.2} GB, from {rows} rows");
        gigabytes
    });
    assert!(moved.iter().sum::<f64>() < 12.0, "{moved:?}");
    // Only the four weights are converted: no activation takes a further pass for its row scales.
    assert_eq!(report["split_f16"]["launches"], 4);
}

#[test]
fn batch_of_the_8b_shape_moves_under_12_gb() {
    assert_batch_moves_under_12_gb(1);
}

#[test]
#[ignore = "takes about a minute"]
fn whole_batch_of_the_8b_shape_moves_under_12_gb() {
    assert_batch_moves_under_12_gb(32);
}

/// How many times `predict` reads a row of logits for each of these queries, on average.
fn passes_of_predict(queries: Vec<Query>) -> f64 {
    const VOCABULARY: usize = 16_384;
    const SECTOR_BYTES: usize = 32;
    let count = queries.len();
    let profile = simulate_and_read("GPU_SIM_PROFILE", || {
        let cuda = Cuda::open(0, Exact).unwrap();
        let (rows, readings) = (Rows::whole(&[1]), Readings { queries, ..Readings::default() });
        let (dimensions, tuning) = (Dimensions { width: 64, heads: 1, kv_heads: 1 }, cuda.tuning());
        let plan = Plan::of(&rows, readings, dimensions, &Wanted::default(), tuning.unwrap());
        let batch = cuda.upload(Arc::new(plan)).unwrap();
        // Token i has a probability in proportion to 1 / (i + 1), as words do.
        let logits: Vec<f32> = (1..=VOCABULARY).map(|rank| -(rank as f32).ln()).collect();
        let values = cuda.array(bytemuck::cast_slice(&logits)).unwrap();
        let logits = Product { parts: 1, rows: 1, width: VOCABULARY, values, ..Product::default() };
        let (tile, predictions) = (&batch.head.tiles[0], &mut Default::default());
        cuda.predict(&batch, tile, &logits, VOCABULARY, None, predictions).unwrap();
    });
    let (_, sectors) = profile.split_once("sectors ").unwrap();
    let sectors: f64 = sectors.split(' ').next().unwrap().parse().unwrap();
    let passes = sectors / (count * VOCABULARY * size_of::<f32>() / SECTOR_BYTES) as f64;
    println!("{passes:.2} passes");
    passes
}

#[test]
fn most_likely_or_given_token_takes_one_pass() {
    let passes = passes_of_predict(vec![Query::ranked(0, 0), Query::given(0, 5)]);
    assert!((1.0..1.1).contains(&passes), "{passes}");
}

/// One pass for the sums, one to draw, and on average 1 + ln(1 / p) to test.
#[test]
fn top_p_takes_about_three_passes() {
    let passes = passes_of_predict((0..32).map(|seed| Query::sampled(0, 1.0, 0.9, seed)).collect());
    assert!((3.0..3.5).contains(&passes), "{passes}");
}
