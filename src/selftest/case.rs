//! What a case is, and how the tests run a list of them.

use crate::error::Result;

pub(crate) type Work<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Runs the operation under test: once to check it, or many times to time it.
pub(crate) type Repeat<'a> = &'a mut dyn FnMut(Work) -> Result<()>;

type Body<B> = dyn Fn(&B, Repeat) -> Result<f64> + Send + Sync;

pub(crate) struct Case<B> {
    /// The case's name, in the form `operation/shape`.
    pub name: String,
    pub tolerance: f64,
    /// Makes the inputs, hands the operation to [`Repeat`], and returns the error of its output.
    pub body: Box<Body<B>>,
}

impl<B> Case<B> {
    pub fn new(
        name: impl Into<String>,
        tolerance: f64,
        body: impl Fn(&B, Repeat) -> Result<f64> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), tolerance, body: Box::new(body) }
    }
}

/// The largest difference, as a share of the largest expected magnitude. Values that are not
/// finite must be so on both sides, or the error is infinite.
pub(super) fn relative_error(actual: &[f64], expected: &[f64]) -> f64 {
    assert!(actual.len() == expected.len() && !expected.is_empty());
    let finite = expected.iter().filter(|value| value.is_finite());
    let scale = finite.fold(f64::MIN_POSITIVE, |scale, value| value.abs().max(scale));
    let errors = actual.iter().zip(expected).map(|(a, e)| match (a.is_finite(), e.is_finite()) {
        (true, true) => (a - e).abs() / scale,
        (false, false) => 0.0,
        _ => f64::INFINITY,
    });
    errors.fold(0.0, f64::max)
}

#[cfg(test)]
pub(crate) mod testing {
    use super::Case;
    use crate::backend::Memory;
    use crate::backend::cpu::{Cpu, Isa};
    use crate::backend::cuda::Cuda;
    use crate::simulator::simulate;
    use crate::spec::Precision;

    pub fn assert_passes<B: Memory>(backend: &B, cases: &[Case<B>]) {
        assert!(!cases.is_empty());
        let failures =
            cases.iter().filter_map(|case| match (case.body)(backend, &mut |work| work()) {
                Ok(error) if error <= case.tolerance => None,
                result => {
                    Some(format!("{}: {result:?}, tolerance {:e}", case.name, case.tolerance))
                }
            });
        let failures: Vec<_> = failures.collect();
        assert!(failures.is_empty(), "on {}:\n{}", backend.describe(), failures.join("\n"));
    }

    /// Runs the cases on the CPU, with every instruction set that this machine has.
    pub fn on_cpu(precision: Precision, cases: &[Case<Cpu>]) {
        for isa in Isa::available() {
            assert_passes(&Cpu::with(isa, precision), cases);
        }
    }

    /// Runs the cases on the simulator. A test can call this only once.
    pub fn on_simulator(precision: Precision, cases: &[Case<Cuda>]) {
        simulate(&[], || assert_passes(&Cuda::open(0, precision).unwrap(), cases))
            .assert_finished();
    }
}
