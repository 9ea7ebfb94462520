//! Coverage of `gaps.cu` passes with every launch, and names the gap when one is left out.

use crate::harness::{Outcome, simulate_under};
use crate::{open, unwritten};

/// Each is a kernel, its grid and its value. No other covers what its comment names.
const LAUNCHES: [(&str, [usize; 3], i32); 5] = [
    ("gap_magnitude", [1, 1, 1], -1), // The negative branch.
    ("gap_magnitude", [2, 1, 1], 1),  // blockIdx.x.
    ("gap_magnitude", [1, 2, 1], 1),  // blockIdx.y.
    ("gap_layers", [1, 1, 2], 1),     // blockIdx.z.
    ("gap_layers", [1, 1, 1], 1),     // With the one before, the kernel itself.
];

fn cover_without(left_out: &[usize]) -> Outcome {
    simulate_under(&["coverage", "--sources", "tests/gpu-sim/faults/gaps.cu"], &[], || {
        let gpu = open();
        let out = unwritten::<i32>(&gpu, 4);
        for (index, (kernel, grid, value)) in LAUNCHES.into_iter().enumerate() {
            if !left_out.contains(&index) {
                // SAFETY: there is a result for each block.
                unsafe { gpu.kernel(kernel).grid(grid).arg(value).arg(out.ptr()).launch() }
                    .unwrap();
            }
        }
    })
}

/// The gaps are all that the report has, each as its line in `gaps.cu` and its description.
fn assert_gaps(left_out: &[usize], gaps: &[&str]) {
    let Outcome { finished, output } = cover_without(left_out);
    let prefix = "gap: tests/gpu-sim/faults/gaps.cu:";
    let found: Vec<_> = output.lines().filter_map(|line| line.strip_prefix(prefix)).collect();
    assert!(!finished && found == gaps, "{output}");
}

#[test]
fn full_coverage_passes_and_names_the_axes() {
    let outcome = cover_without(&[]);
    outcome.assert_finished();
    for line in ["gap_magnitude: several blocks on x, y\n", "gaps.cu: 10 of 10 lines ran\n"] {
        assert!(outcome.output.contains(line), "{}", outcome.output);
    }
}

#[test]
fn line_that_never_ran() {
    assert_gaps(&[0], &["9: never ran: return -value;"]);
}

#[test]
fn y_axis_that_was_read_but_had_one_block() {
    assert_gaps(&[2], &["14: gap_magnitude reads blockIdx.y, which was always 0"]);
}

#[test]
fn x_and_z_axes_that_were_read_but_had_one_block() {
    let gaps = [
        "14: gap_magnitude reads blockIdx.x, which was always 0",
        "18: gap_layers reads blockIdx.z, which was always 0",
    ];
    assert_gaps(&[1, 3], &gaps);
}

#[test]
fn kernel_that_was_never_launched() {
    assert_gaps(&[3, 4], &["18: gap_layers was never launched"]);
}
