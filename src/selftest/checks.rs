//! All the cases for a device, with their backends bound.

use super::case::{Case, Repeat, Work};
use super::{
    attention, block_inputs, details, experts, long, measures, pass, predict, probing, quantised,
    recurrence, rows, short, take,
};
use crate::backend::Backend;
use crate::backend::cpu::{Cpu, Isa};
use crate::backend::cuda::{Cuda, WRAPPER_TOLERANCE};
use crate::engine::Opened;
use crate::error::Result;
use crate::spec::{Device, Precision};

pub(crate) struct Check<'a> {
    /// The hardware and the precision, for people.
    pub setting: &'a str,
    /// The check's name, in the form `device/precision/operation/shape`.
    pub name: &'a str,
    pub tolerance: f64,
    /// Runs the check and returns its error, as [`Case::body`] does.
    pub body: &'a dyn Fn(Repeat) -> Result<f64>,
    /// Gives the device's seconds for some work.
    #[cfg_attr(not(feature = "internals"), allow(dead_code))]
    pub time: &'a dyn Fn(Work) -> Result<f64>,
}

/// The shapes that the checks run at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub(crate) enum Shapes {
    /// Odd and small ones, which reach every path
    Small,
    /// Those of Llama-3.1-8B as well, which need some 4 GB on the host and 2 GB on the device
    All,
}

impl Shapes {
    /// Chooses the shapes for a device. A GPU gets them all, unless `GRAMLENS_SMALL_SHAPES` is set,
    /// as it is for a simulated one.
    fn default_for(device: &Opened) -> Self {
        let is_fast = matches!(device, Opened::Cuda(..));
        if is_fast && std::env::var_os("GRAMLENS_SMALL_SHAPES").is_none() {
            Self::All
        } else {
            Self::Small
        }
    }
}

type Visit<'a> = &'a mut dyn FnMut(Check);

/// The device's seconds from the start of some work to its end.
pub(crate) fn time<B: Backend>(backend: &B, work: Work) -> Result<f64> {
    let start = backend.mark()?;
    work()?;
    backend.seconds(&start, &backend.mark()?)
}

/// Hands each check of one backend to `visit`. The reference is the backend that the others' whole
/// passes are compared with.
fn visit_backend<B: Backend>(
    device: &str,
    is_reference: bool,
    shapes: Shapes,
    open: impl Fn(Precision) -> Result<B> + Copy + Send + Sync + 'static,
    mut cases: Vec<Case<B>>,
    visit: Visit,
) -> Result<()> {
    for precision in [Precision::Exact, Precision::Fast] {
        cases.extend(rows::cases(precision).into_iter().chain(attention::cases(precision)));
        cases.extend(
            [block_inputs::cases, quantised::cases, experts::cases, recurrence::cases]
                .iter()
                .flat_map(|it| it(precision)),
        );
        // The statistics and the probes are the same in both precisions.
        if precision == Precision::Exact {
            cases.extend(
                [
                    measures::cases(),
                    short::cases(),
                    long::cases(),
                    details::cases(),
                    probing::cases(),
                    predict::cases(),
                    take::cases(),
                ]
                .into_iter()
                .flatten(),
            );
        }
        cases.extend((!is_reference).then(|| pass::case(precision, open)));
        if shapes == Shapes::All {
            cases.extend(rows::large_cases(precision));
            cases.extend(attention::large_cases(precision));
            if precision == Precision::Exact {
                cases.extend(predict::large_cases());
            }
            cases.push(pass::large_case(precision, open));
        }

        let backend = open(precision)?;
        let setting = &format!("{}, {precision}", backend.describe());
        for Case { name, tolerance, body } in cases.drain(..) {
            let name = &format!("{device}/{precision}/{name}");
            let body = &|repeat: Repeat| body(&backend, repeat);
            let time = &|work: Work| time(&backend, work);
            visit(Check { setting, name, tolerance, body, time });
        }
    }
    Ok(())
}

/// Hands each check of a device to `visit`. On the CPU, the checks come once for each of `sets`.
pub(crate) fn each_check(
    device: Device,
    sets: &[Isa],
    shapes: Option<Shapes>,
    visit: Visit,
) -> Result<()> {
    let device = Opened::open(device, Precision::Exact)?;
    let shapes = shapes.unwrap_or_else(|| Shapes::default_for(&device));
    match device {
        Opened::Cpu(..) => sets.iter().try_for_each(|&isa| {
            let open = move |precision| Ok(Cpu::with(isa, precision));
            visit_backend("cpu", matches!(isa, Isa::Portable), shapes, open, Vec::new(), visit)
        }),
        Opened::Cuda(ordinal, cuda) => {
            let wrappers = cuda.check_wrappers()?.into_iter().map(|(name, error)| {
                Case::new(format!("ptx/{name}"), WRAPPER_TOLERANCE, move |_, _| Ok(error))
            });
            let open = move |precision| Cuda::open(ordinal, precision);
            visit_backend("cuda", false, shapes, open, wrappers.collect(), visit)
        }
    }
}
