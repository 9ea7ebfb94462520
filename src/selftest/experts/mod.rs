//! The operations of a mixture of experts, beside plain loops.

mod products;
mod routing;

use super::case::Case;
use crate::backend::Experts;
use crate::spec::Precision;

pub(super) fn cases<B: Experts>(precision: Precision) -> Vec<Case<B>> {
    // A router is `exact` in either precision.
    let routing = (precision == Precision::Exact).then(routing::cases);
    routing.into_iter().flatten().chain(products::cases(precision)).collect()
}

#[cfg(test)]
mod tests {
    use super::cases;
    use crate::selftest::case::testing::{on_cpu, on_simulator};
    use crate::spec::Precision::{Exact, Fast};

    #[test]
    fn cpu_experts_equal_plain_loops() {
        for precision in [Exact, Fast] {
            on_cpu(precision, &cases(precision));
        }
    }

    #[test]
    fn simulated_exact_experts_equal_plain_loops() {
        on_simulator(Exact, &cases(Exact));
    }

    #[test]
    fn simulated_fast_experts_equal_plain_loops() {
        on_simulator(Fast, &cases(Fast));
    }
}
