//! The count of bytes moved, against formulas.

use half::f16;
use serde_json::{Value, json};

use crate::harness::simulate_and_read_with;
use crate::runtime::{Element, Gemm};
use crate::{open, unwritten};

/// `checks` is the value of `GPU_SIM_CHECKS`, which must not change the count.
fn assert_traffic(checks: &str) {
    // The table is longer than a page, and no size is a multiple of a word of the simulator's sets.
    let (blocks, count, [rows, outputs, inputs]) = (3, 300, [13, 37, 19]);
    let report = simulate_and_read_with(&[("GPU_SIM_CHECKS", checks)], "GPU_SIM_TRAFFIC", || {
        let gpu = open();
        let table = gpu.upload(&vec![[1f32; 4]; count]).unwrap();
        let pairs = gpu.upload(&vec![[1u16; 2]; count]).unwrap();
        let sums = gpu.upload(&vec![0f32; blocks * 32]).unwrap();
        for _ in 0..2 {
            let launch = gpu.kernel("cost_traffic").grid([blocks, 1, 1]).block(32).shared(128);
            let launch = launch.arg(table.ptr()).arg(pairs.ptr()).arg(count as i32);
            // SAFETY: both inputs have `count` elements, and there is a sum for each thread.
            unsafe { launch.arg(sums.ptr()).launch() }.unwrap();
        }
        let operand = gpu.upload(&vec![f16::ONE; rows * inputs]).unwrap();
        let weight = gpu.upload(&vec![f16::ONE; outputs * inputs]).unwrap();
        let product = unwritten::<f32>(&gpu, rows * outputs);
        let factors = [operand.ptr().cast(), weight.ptr().cast()];
        for accumulate in [false, true] {
            let plain = Gemm::plain(Element::F16, [rows, outputs, inputs], factors, product.ptr());
            // SAFETY: each buffer has its matrix's size.
            unsafe { gpu.gemm(Gemm { accumulate, ..plain }) }.unwrap();
        }
    });
    let (sums, factors, product) =
        (blocks * 32 * 4, (rows + outputs) * inputs * 2, rows * outputs * 4);
    let expected = json!({
        "cost_traffic": {"launches": 2, "read": 2 * (count * (16 + 2) + sums), "written": 2 * sums},
        "cuBLAS": {"launches": 2, "read": 2 * factors + product, "written": 2 * product},
    });
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap(), expected);
}

#[test]
fn each_byte_counts_once_for_each_launch_and_direction() {
    assert_traffic("1");
}

#[test]
fn bytes_are_counted_without_the_checks() {
    assert_traffic("0");
}
