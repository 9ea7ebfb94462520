//! The structs and enums that Rust and the kernels both declare agree in every field.
//!
//! A struct reaches a kernel only if it is `Pod`, so each such struct in `src/` must be in a list
//! here, and so must each enum in `kernels/`.
#![cfg(target_os = "linux")]

mod check;
mod planted;
mod rust;

use check::{Mirror, Project};

const STRUCTS: &[Mirror] = &[
    ["backend/cuda/details.rs", "Wave", "details.cu", "detailing::Wave"],
    ["backend/cuda/experts/products.rs", "RowsView", "expert_products.cu", "grouping::ExpertRows"],
    [
        "backend/cuda/experts/products.rs",
        "WeightsView",
        "expert_products.cu",
        "grouping::ExpertWeights",
    ],
    ["backend/cuda/experts/sort.rs", "ExpertTile", "choice.cuh", "ExpertTile"],
    ["backend/cuda/heads.rs", "Factors", "rotate.cu", "rotation::Factors"],
    ["backend/cuda/heads.rs", "HeadsView", "heads.cuh", "Heads"],
    ["backend/cuda/long.rs", "JobsArgument", "long.cuh", "long_spans::Jobs"],
    ["backend/cuda/long.rs", "StatesArgument", "long_gram.cu", "long_spans::States"],
    ["backend/cuda/measure_rows.rs", "RowSize", "measure_rows.cu", "measuring_rows::RowSize"],
    ["backend/cuda/operand.rs", "OperandView", "operand.cuh", "Operand"],
    ["backend/cuda/operand.rs", "ProductView", "operand.cuh", "Product"],
    ["backend/cuda/recurrence/mod.rs", "ShapeView", "recurrence.cuh", "recurrence::Shape"],
    ["backend/cuda/recurrence/mod.rs", "StatesView", "recurrence.cuh", "recurrence::States"],
    ["backend/cuda/rms_norm.rs", "NormView", "norm.cuh", "Norm"],
    ["backend/cuda/rotate.rs", "Norms", "rotate.cu", "rotation::Norms"],
    ["backend/cuda/stored.rs", "Band", "stored.cuh", "Band"],
    ["backend/cuda/stored_product.rs", "Output", "stored_product.cu", "stored_product::Output"],
    ["backend/cuda/take.rs", "ForeignView", "take.cu", "taking::Foreign"],
    ["backend/cuda/triangles.rs", "Wave", "triangles.cuh", "triangles::Wave"],
    ["backend/experts.rs", "Choice", "choice.cuh", "Choice"],
    ["backend/experts.rs", "Gating", "gate.cuh", "Gating"],
    ["backend/magnitude.rs", "Magnitude", "measure_rows.cu", "measuring_rows::Magnitude"],
    ["backend/measures.rs", "Measures", "measures.cuh", "Measures"],
    ["backend/measures.rs", "Outcome", "normalize.cu", "normalization::Outcome"],
    ["backend/observing.rs", "Move", "take.cu", "taking::Move"],
    ["backend/probing.rs", "Prediction", "prediction.cuh", "Prediction"],
    ["plan/attention.rs", "AttentionTile", "attend.cu", "attending::Tile"],
    ["plan/details.rs", "DetailedSpan", "details.cu", "detailing::Span"],
    ["plan/list.rs", "Stretch", "common.cuh", "Stretch"],
    ["plan/long.rs", "Member", "long.cuh", "long_spans::Member"],
    ["plan/long.rs", "Problem", "long.cuh", "long_spans::Problem"],
    ["plan/reading.rs", "Query", "predict.cu", "prediction::Query"],
    ["plan/recurrence/mod.rs", "Segment", "recur.cu", "recurrence::Segment"],
    ["plan/short.rs", "GramTile", "gram.cu", "short_gram::Tile"],
    ["plan/short.rs", "Node", "gram.cu", "short_gram::Node"],
    ["plan/short.rs", "ShortSpan", "triangles.cuh", "triangles::Span"],
];

const ENUMS: &[Mirror] = &[
    ["backend/cuda/runtime/blas.rs", "Element", "quad.cuh", "Element"],
    ["backend/cuda/stored.rs", "Levels", "stored.cuh", "Levels"],
    ["plan/reading.rs", "Query", "predict.cu", "prediction::Kind"],
];

const UNMIRRORED: &[[&str; 2]] =
    &[["backend/cpu/array.rs", "Line"], ["backend/cuda/runtime/memory.rs", "Ptr"]];

#[test]
fn rust_and_the_kernels_agree() {
    let root = env!("CARGO_MANIFEST_DIR").as_ref();
    let project = Project { root, structs: STRUCTS, enums: ENUMS, unmirrored: UNMIRRORED };
    let differences = project.differences();
    assert!(differences.is_empty(), "{differences:#?}");
}
