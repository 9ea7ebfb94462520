//! Every operation beside a plain loop, on seeded inputs. One list of cases serves the tests,
//! `gramlens selftest` and the criterion benches.

pub(crate) mod attention;
mod block_inputs;
pub(crate) mod case;
mod checks;
mod details;
mod experts;
pub(crate) mod inputs;
mod long;
mod measures;
mod operands;
mod pass;
mod predict;
mod probing;
mod quantised;
mod recurrence;
pub(crate) mod rows;
mod short;
mod take;

pub(crate) use checks::{Check, Shapes, each_check, time};
pub(crate) use inputs::Outline;
pub(crate) use short::eigenvalue_case;

#[cfg(test)]
mod tests {
    use super::case::testing::{on_cpu, on_simulator};
    use super::{attention, long, rows};
    use crate::spec::Precision::{Exact, Fast};

    #[test]
    fn cpu_rows_equal_plain_loops() {
        for precision in [Exact, Fast] {
            on_cpu(precision, &rows::cases(precision));
        }
    }

    #[test]
    fn cpu_attention_equals_a_plain_loop() {
        for precision in [Exact, Fast] {
            on_cpu(precision, &attention::cases(precision));
        }
    }

    #[test]
    fn cpu_long_spans_equal_dense_solvers() {
        on_cpu(Exact, &long::cases());
    }

    #[test]
    fn simulated_long_spans_equal_dense_solvers() {
        on_simulator(Exact, &long::cases());
    }
}
