//! The Gram statistics of short spans: each operation alone, and all through their recorder.

mod plain;
mod shapes;

use self::shapes::Shape;
use super::case::{Case, Repeat, relative_error};
use super::inputs::{Outline, everything, plan};
use crate::backend::{ALIGN, Measures, Queue, ShortSpans, ShortWave, States};
use crate::error::{Error, Result};
use crate::plan::{Dimensions, Tuning, Wanted};
use crate::recorder::ShortRecorder;

/// What the fields hold that no operation should write.
const UNTOUCHED: Measures = Measures { hidden: 2.0, entropy: 3.0, attention: 4.0, pivot: 5.0 };

/// A shape on a backend.
struct Setup<B: ShortSpans> {
    batch: B::Batch,
    /// Each layer's states, on the host and on the backend.
    states: Vec<(Vec<f32>, B::Array<f32>)>,
    measures: B::Array<Measures>,
}

impl<B: ShortSpans> Setup<B> {
    fn new(backend: &B, shape: &Shape) -> Result<Self> {
        let Shape { width, layers, hidden, entropy, ridge, matrix_budget, .. } = *shape;
        let tuning = Tuning { matrix_budget, ..backend.tuning()? };
        let cut = |it: &Outline| Outline { tokens: it.tokens.min(tuning.short_span), ..*it };
        let outlines: Vec<_> = shape.outlines.iter().map(cut).collect();
        let wanted = Wanted { hidden, entropy, ..everything(layers, ridge) };
        let dimensions = Dimensions { width, heads: 1, kv_heads: 1 };
        let batch = backend.upload(plan(&outlines, dimensions, &wanted, tuning))?;
        let states = (0..layers).map(|layer| {
            let states = plain::states(&batch, shape.kind, layer);
            backend.array(&states).map(|array| (states, array))
        });
        let states = states.collect::<Result<_>>()?;
        let measures = backend.array(&vec![UNTOUCHED; layers * batch.spans.len()])?;
        Ok(Self { batch, states, measures })
    }

    fn pitch(&self) -> usize {
        self.batch.dimensions.width.next_multiple_of(ALIGN)
    }

    /// Every layer's entries, as one wave.
    fn wave(&self, backend: &B, repeat: Repeat) -> Result<ShortWave<B>> {
        let mut wave = ShortWave { layers: 0..self.states.len(), ..Default::default() };
        repeat(&mut || {
            self.states.iter().enumerate().try_for_each(|(layer, (_, values))| {
                backend.gram(
                    &self.batch,
                    &self.batch.short,
                    layer,
                    &States { values, pitch: self.pitch() },
                    &mut wave,
                )
            })
        })?;
        Ok(wave)
    }

    fn record(&mut self, backend: &B, repeat: Repeat) -> Result<()> {
        let (mut recorder, pitch) = (ShortRecorder::new(), self.pitch());
        repeat(&mut || {
            self.states.iter().enumerate().try_for_each(|(layer, (_, values))| {
                let (queue, states) = (&mut Queue::new(backend, false), States { values, pitch });
                recorder.record(queue, &self.batch, layer, &states, &mut self.measures)
            })
        })
    }

    fn read(&self, backend: &B) -> Result<Vec<Measures>> {
        backend.read(&self.measures, self.states.len() * self.batch.spans.len())
    }

    /// The largest absolute error: every field is a logarithm, or is compared as one.
    fn error(&self, backend: &B) -> Result<f64> {
        let actual = self.read(backend)?;
        let mut expected = vec![UNTOUCHED; actual.len()];
        for ((states, _), to) in self.states.iter().zip(expected.chunks_mut(self.batch.spans.len()))
        {
            plain::measure(&self.batch, states, to);
        }
        let fields = |it: &Measures| [it.hidden, it.entropy, it.attention, it.pivot.ln()];
        let pairs = actual.iter().flat_map(fields).zip(expected.iter().flat_map(fields));
        let errors = pairs.map(|(actual, expected)| match (actual.is_nan(), expected.is_nan()) {
            (false, false) => (actual - expected).abs(),
            (true, true) => 0.0,
            _ => f64::INFINITY,
        });
        Ok(errors.fold(0.0, f64::max))
    }
}

/// Compares each entry as a share of its two states' norms.
fn gram<B: ShortSpans>(backend: &B, shape: &Shape, repeat: Repeat) -> Result<f64> {
    let setup = Setup::new(backend, shape)?;
    let (batch, size) = (&setup.batch, setup.batch.short.entries);
    let entries = backend.read(&setup.wave(backend, repeat)?.entries, shape.layers * size)?;
    let (mut actual, mut expected) = (Vec::new(), Vec::new());
    for ((states, _), entries) in setup.states.iter().zip(entries.chunks(size)) {
        for span in &batch[batch.short.spans] {
            let gram = plain::gram(batch, states, span.index as usize);
            for (i, &line) in batch[batch.short.lines][span.lines.range()].iter().enumerate() {
                for j in 0..=i {
                    let norms = (gram[(i, i)] * gram[(j, j)]).sqrt();
                    actual.push(entries[line as usize + j] / norms);
                    expected.push(gram[(i, j)] / norms);
                }
            }
        }
    }
    Ok(relative_error(&actual, &expected))
}

fn cholesky<B: ShortSpans>(backend: &B, shape: &Shape, repeat: Repeat) -> Result<f64> {
    let mut setup = Setup::new(backend, &Shape { entropy: false, ..shape.clone() })?;
    let wave = setup.wave(backend, &mut |gram| gram())?;
    repeat(&mut || backend.cholesky(&setup.batch, &wave, &mut setup.measures))?;
    setup.error(backend)
}

fn eigenvalues<B: ShortSpans>(backend: &B, shape: &Shape, repeat: Repeat) -> Result<f64> {
    let mut setup = Setup::new(backend, &Shape { hidden: false, ..shape.clone() })?;
    let (wave, mut scratch) = (setup.wave(backend, &mut |gram| gram())?, Default::default());
    repeat(&mut || backend.eigenvalues(&setup.batch, &wave, &mut scratch, &mut setup.measures))?;
    setup.error(backend)
}

fn recorded<B: ShortSpans>(backend: &B, shape: &Shape, repeat: Repeat) -> Result<f64> {
    let mut setup = Setup::new(backend, shape)?;
    setup.record(backend, repeat)?;
    setup.error(backend)
}

/// The eigenvalue operation alone, on `count` matrices of `size` rows. Neither is zero.
pub(crate) fn eigenvalue_case<B: ShortSpans>(size: usize, count: usize) -> Case<B> {
    let outlines = vec![shapes::single(size); count];
    let shape = Shape { outlines, width: size, layers: 1, ..shapes::small() };
    Case::new(format!("eigenvalues/{count}x{size}"), shape.tolerance, move |backend: &B, repeat| {
        match backend.tuning()?.short_span {
            most if size > most => Err(Error::Spec(format!(
                "this device solves matrices of at most {most} rows in batches, not {size}"
            ))),
            _ => eigenvalues(backend, &shape, repeat),
        }
    })
}

pub(super) fn cases<B: ShortSpans>() -> Vec<Case<B>> {
    type Check<B> = fn(&B, &Shape, Repeat) -> Result<f64>;
    let case = |operation: &str, check: Check<B>, shape: Shape| {
        let name = format!("{operation}/{}", shape.name);
        Case::new(name, shape.tolerance, move |backend, repeat| check(backend, &shape, repeat))
    };
    let mut cases = vec![
        case("gram", gram, Shape { tolerance: 1e-14, ..shapes::smollm2() }),
        case("cholesky", cholesky, shapes::smollm2()),
        case("eigenvalues", eigenvalues, shapes::smollm2()),
        eigenvalue_case(64, 3),
    ];
    cases.extend(shapes::all().into_iter().map(|shape| case("short_spans", recorded, shape)));
    cases
}

#[cfg(test)]
mod tests {
    use super::plain::Kind;
    use super::*;
    use crate::backend::Memory;
    use crate::backend::cpu::{Cpu, Isa};
    use crate::backend::cuda::Cuda;
    use crate::selftest::case::testing::{on_cpu, on_simulator};
    use crate::simulator::simulate;
    use crate::spec::Precision::Exact;

    #[test]
    fn the_cpu_equals_plain_loops() {
        on_cpu(Exact, &cases());
    }

    #[test]
    fn simulated_cuda_equals_plain_loops() {
        on_simulator(Exact, &cases());
    }

    #[test]
    fn the_longest_short_span_fits_a_simulated_consumer_chip() {
        let outcome = simulate(&[("GPU_SIM_CHIP", "sm_89")], || {
            let (cuda, shape) = (Cuda::open(0, Exact).unwrap(), shapes::longest());
            assert!((150..160).contains(&cuda.tuning().unwrap().short_span));
            assert!(recorded(&cuda, &shape, &mut |record| record()).unwrap() <= shape.tolerance);
        });
        outcome.assert_finished();
    }

    #[test]
    fn a_matrix_gives_the_same_bytes_beside_any_others() {
        for isa in Isa::available() {
            let cpu = Cpu::with(isa, Exact);
            let bytes = |shape: &Shape| {
                let mut setup = Setup::new(&cpu, shape).unwrap();
                setup.record(&cpu, &mut |record| record()).unwrap();
                // The first request's three spans, at the first layer.
                bytemuck::cast_slice::<_, u64>(&setup.read(&cpu).unwrap()[..3]).to_vec()
            };
            let mut shape = shapes::mixed();
            let alone = bytes(&Shape { outlines: shape.outlines[..1].to_vec(), ..shape.clone() });
            // Each further request moves the first to other lanes, beside larger matrices.
            for tokens in 40..56 {
                shape.outlines.push(shapes::single(tokens));
                assert_eq!(bytes(&shape), alone, "{}", isa.name());
            }
            assert_eq!(bytes(&Shape { layers: 3, ..shape.clone() }), alone);
            shape.outlines = vec![shape.outlines[0], shapes::single(30)];
            assert_eq!(bytes(&Shape { kind: Kind::Poisoned(f32::NAN), ..shape }), alone);
        }
    }

    #[test]
    fn variants_and_requests_share_entries() {
        let outline = Outline { tokens: 10, common: 4, variants: 2, own: 1, span_start: 0 };
        let shape = Shape { outlines: vec![outline; 2], ..shapes::small() };
        let setup = Setup::new(&Cpu::new(Exact), &shape).unwrap();
        // Four common rows, and for each request five of its own and three last ones.
        let (common, own) = (1 + 2 + 3 + 4, 5 + 6 + 7 + 8 + 9 + 3 * 10);
        assert_eq!(setup.batch.short.entries, common + 2 * own);
    }
}
