//! The transformer's operations on the simulator.

use std::sync::Arc;

use super::Cuda;
use super::matrix::PIECE_BYTES;
use super::operand::{Operand, Product};
use crate::backend::{
    ALIGN, Attention, Heads, Matrix, Memory, Norm, Purpose, Residual, Transformer, Update, Values,
};
use crate::checkpoint::Element;
use crate::plan::Dimensions;
use crate::selftest::case::Case;
use crate::selftest::case::testing::{assert_passes, on_simulator};
use crate::selftest::inputs::{Outline, everything, plan};
use crate::selftest::{attention, rows};
use crate::simulator::{simulate, simulate_and_read};
use crate::spec::Precision::{self, Exact, Fast};

#[test]
fn exact_rows_equal_plain_loops() {
    on_simulator(Exact, &rows::cases(Exact));
}

#[test]
fn fast_rows_equal_plain_loops() {
    on_simulator(Fast, &rows::cases(Fast));
}

#[test]
fn exact_attention_equals_a_plain_loop() {
    on_simulator(Exact, &attention::cases(Exact));
}

#[test]
fn fast_attention_equals_a_plain_loop() {
    on_simulator(Fast, &attention::cases(Fast));
}

fn assert_cases_pass(names: &[&str]) {
    for precision in [Exact, Fast] {
        let all = rows::cases(precision).into_iter().chain(attention::cases(precision));
        let cases: Vec<Case<Cuda>> = all.filter(|case| names.contains(&&*case.name)).collect();
        assert_eq!(cases.len(), names.len());
        assert_passes(&Cuda::open(0, precision).unwrap(), &cases);
    }
}

#[test]
fn widest_head_fits_a_consumer_card() {
    simulate(&[("GPU_SIM_CHIP", "sm_89")], || assert_cases_pass(&["attend/head-256"]))
        .assert_finished();
}

/// Only attention's lookups of slots and its log diagonal touch parts of sectors.
#[test]
fn no_kernel_has_a_bank_conflict_or_wastes_sectors() {
    let profile = simulate_and_read("GPU_SIM_PROFILE", || {
        assert_cases_pass(&["embed/random", "rms_norm_twice/odd-f16", "gate_silu/odd-f16"]);
        assert_cases_pass(&["attend/window", "attend/head-128", "attend/head-256"]);
        assert_cases_pass(&["attend/smollm2"]);
    });
    let kernels: Vec<_> = profile.lines().filter_map(|it| it.split_once(": launches")).collect();
    // There are four kernels of `rotate`, eight of `attend`, and six others.
    assert_eq!(kernels.len(), 18, "{profile}");
    for (kernel, counts) in kernels {
        let counts = counts.split([' ', ',', ')']).filter_map(|word| word.parse().ok());
        let [_, wavefronts, ideal_wavefronts, sectors, ideal_sectors]: [usize; 5] =
            counts.collect::<Vec<_>>().try_into().unwrap();
        assert_eq!(wavefronts, ideal_wavefronts, "{kernel} in\n{profile}");
        let allowance = if kernel.starts_with("attend") { ideal_sectors / 50 } else { 0 };
        assert!(sectors <= ideal_sectors + allowance, "{kernel} in\n{profile}");
    }
}

fn with_cuda(precision: Precision, body: impl FnOnce(&Cuda)) {
    simulate(&[], || body(&Cuda::open(0, precision).unwrap())).assert_finished();
}

/// Makes the operand one row of `width` equal values.
fn fill(cuda: &Cuda, operand: &mut Operand, width: usize, value: f32) {
    let norm = Norm::new(cuda, &vec![value; width], width, 0.0).unwrap();
    let values = &mut cuda.array(&vec![1.0; width]).unwrap();
    let residual = Residual { values, pitch: width, rows: 0..1 };
    cuda.rms_norm(residual, None, Some((&norm, operand))).unwrap();
}

/// The operand's product with f32 weights in which every entry of row i is `entry(i)`.
fn multiply(cuda: &Cuda, operand: &Operand, rows: usize, entry: fn(usize) -> f32) -> Product {
    let fill = |row, to: &mut [u8]| {
        to.chunks_mut(4).for_each(|to| to.copy_from_slice(&entry(row).to_le_bytes()));
    };
    let (columns, values) = (operand.width, Values::Rows(&fill));
    let weight = cuda.weight(
        &Matrix { element: Element::F32, rows, columns, values },
        None,
        Purpose::General,
    );
    let mut product = Product::default();
    cuda.linear(operand, &weight.unwrap(), &mut product).unwrap();
    product
}

fn read_row(cuda: &Cuda, product: &Product) -> Vec<f32> {
    let values = &mut cuda.array(&vec![0.0; product.width]).unwrap();
    let residual = Residual { values, pitch: product.width, rows: 0..1 };
    cuda.rms_norm(residual, Some(Update::plain(product)), None).unwrap();
    cuda.read(values, product.width).unwrap()
}

/// Loads a matrix of three pieces, so that the first one's staging is used again. The rows go far
/// past both ends of f16's range, with few enough bits that every sum is exact.
fn assert_rows_arrive(cuda: &Cuda) {
    const WIDTH: usize = 4096;
    let rows = 2 * PIECE_BYTES / (4 * WIDTH) + ALIGN;
    let entry = |row: usize| (row + 1) as f32 * 2f32.powi(row as i32 % 121 - 60);
    let mut operand = cuda.operand(Element::F32);
    fill(cuda, &mut operand, WIDTH, 1.0);
    let expected: Vec<f32> = (0..rows).map(|row| WIDTH as f32 * entry(row)).collect();
    assert_eq!(read_row(cuda, &multiply(cuda, &operand, rows, entry)), expected);
}

#[test]
fn weight_of_several_pieces_arrives_whole() {
    with_cuda(Exact, assert_rows_arrive);
}

#[test]
fn f32_weight_keeps_its_range_in_f16() {
    with_cuda(Fast, assert_rows_arrive);
}

#[test]
fn product_keeps_its_scales_when_the_operand_changes() {
    with_cuda(Fast, |cuda| {
        let mut operand = cuda.operand(Element::F32);
        fill(cuda, &mut operand, ALIGN, 3.0);
        let product = multiply(cuda, &operand, ALIGN, |_| 1.0);
        fill(cuda, &mut operand, ALIGN, 1e6);
        assert_eq!(read_row(cuda, &product), [3.0 * ALIGN as f32; ALIGN]);
    });
}

/// With zero queries, attention is uniform over the window.
#[test]
fn one_infinite_value_spoils_only_the_rows_that_attend_to_it() {
    const HEAD: usize = 32;
    let (rows, window, spoilt) = (90, 7, 60);
    with_cuda(Exact, |cuda| {
        let outline = Outline { tokens: rows, common: 0, variants: 0, own: 0, span_start: 0 };
        let dimensions = Dimensions { width: HEAD, heads: 1, kv_heads: 1 };
        let plan = plan(&[outline], dimensions, &everything(1, 0.0), cuda.tuning().unwrap());
        let batch = cuda.upload(plan).unwrap();
        let mut values = [[0.0; HEAD], [1.0; HEAD], [2.0; HEAD]].concat().repeat(rows);
        values[(spoilt + 1) * 3 * HEAD - 1] = f32::INFINITY;
        let values = cuda.array(bytemuck::cast_slice(&values)).unwrap();
        let qkv = Product { parts: 1, rows, width: 3 * HEAD, values, ..Product::default() };
        let rope_table = Arc::new(cuda.array(&vec![0.5; rows * HEAD]).unwrap());
        let attention = Attention::plain(1, HEAD, rope_table, window);

        let (chunk, mut heads) = (&batch.chunks[0], Heads::default());
        let (mut context, mut diagonal) = (cuda.operand(Element::F32), Default::default());
        cuda.rotate(&batch, chunk, &attention, &qkv, &mut heads).unwrap();
        cuda.attend(&batch, chunk, &attention, &heads, &mut context, Some(&mut diagonal)).unwrap();
        let context: Vec<f32> =
            cuda.gpu.download(context.values.ptr().cast(), rows * HEAD).unwrap();
        let diagonal = cuda.read(&diagonal, rows).unwrap();
        for (row, (context, diagonal)) in context.chunks(HEAD).zip(diagonal).enumerate() {
            if (spoilt..spoilt + window).contains(&row) {
                assert!(context.iter().all(|it| it.is_nan()), "row {row}");
            } else {
                assert!(context.iter().all(|it| (it - 2.0).abs() < 1e-6), "row {row}");
                assert!((diagonal + (window.min(row + 1) as f32).ln()).abs() < 1e-6, "row {row}");
            }
        }
    });
}
