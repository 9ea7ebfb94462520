//! Embeddings and products with quantised weights, beside plain loops.

use std::sync::Arc;

use fastrand::Rng;
use half::f16;

use super::case::{Case, Repeat, relative_error};
use super::inputs::noise;
use super::operands::{Dense, TwinNorm, read_product, tolerance, widen};
use crate::backend::{ALIGN, Backend, Matrix, Purpose, Residual, Transformer, Values};
use crate::checkpoint::{Element, Format, Levels, Offsets, QuantisedRow, Scaling, Scheme, Tensor};
use crate::error::Result;
use crate::plan::{Dimensions, Plan, Readings, Rows, Wanted};
use crate::spec::Precision;

const fn scheme(levels: Levels, group: usize, scaling: Scaling, offsets: Offsets) -> Format {
    Format::Quantised(Scheme { levels, group, scaling, offsets })
}

const fn integers(bits: u8, middle: u8) -> Levels {
    Levels::Integers { bits, middle }
}

const UNEVEN_LEVELS: Levels =
    Levels::Table([-128, -97, -71, -50, -33, -20, -9, -2, 3, 11, 22, 37, 55, 76, 100, 127]);
const SMALL_LEVELS: Levels =
    Levels::Table([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);

/// Every kind of level, scaling and offset, with groups that are shorter and longer than the CPU's
/// blocks, that straddle them, and that are a whole row.
pub(super) const FORMATS: [(&str, Format); 16] = [
    ("8-bits", scheme(integers(8, 128), 32, Scaling::F16, Offsets::None)),
    ("8-bits-by-row", scheme(integers(8, 0), 1 << 20, Scaling::F32, Offsets::Zeros)),
    ("7-bits", scheme(integers(7, 64), 48, Scaling::F32, Offsets::Minimums)),
    ("6-bits-nested", scheme(integers(6, 32), 16, Scaling::Nested, Offsets::None)),
    ("5-bits", scheme(integers(5, 16), 32, Scaling::F16, Offsets::None)),
    ("5-bits-minimums", scheme(integers(5, 0), 32, Scaling::F16, Offsets::Minimums)),
    ("4-bits-nested", scheme(integers(4, 0), 32, Scaling::Nested, Offsets::Minimums)),
    ("4-bits-zeros", scheme(integers(4, 0), 128, Scaling::F16, Offsets::Zeros)),
    ("3-bits-nested", scheme(integers(3, 4), 16, Scaling::Nested, Offsets::None)),
    ("2-bits-nested", scheme(integers(2, 0), 16, Scaling::Nested, Offsets::Minimums)),
    ("table-nested", scheme(UNEVEN_LEVELS, 32, Scaling::Nested, Offsets::None)),
    ("small-table", scheme(SMALL_LEVELS, 32, Scaling::F32, Offsets::None)),
    ("8-bit-floats", scheme(Levels::E4m3, 128, Scaling::F32, Offsets::None)),
    ("bf16", Format::Plain(Element::Bf16)),
    ("f16", Format::Plain(Element::F16)),
    ("f32", Format::Plain(Element::F32)),
];

/// A row whose values are at most about `size`. Its scales have both signs, and if they are nested
/// their outer factors are subnormal in f16, as a real model's are.
fn noise_row(rng: &mut Rng, scheme: Scheme, columns: usize, size: f32) -> QuantisedRow {
    let mut row = QuantisedRow::new(scheme, columns);
    let codes = 0..=u8::MAX >> (8 - scheme.levels.bits());
    let levels = codes.clone().map(|code| scheme.levels.of(code).abs());
    let largest = levels.fold(0.0, f32::max);
    for code in &mut row.codes {
        *code =
            Some(rng.u8(codes.clone())).filter(|&it| !scheme.levels.of(it).is_nan()).unwrap_or(0);
    }
    row.zeros.fill_with(|| rng.u8(codes.clone()));
    for (factors, size) in [(&mut row.scales, size / largest), (&mut row.minimums, size / 2.0)] {
        factors.multiples.fill_with(|| rng.i8(..));
        factors.values.fill_with(|| {
            let value = size * (2.0 * rng.f32() - 1.0);
            match scheme.scaling {
                Scaling::F32 => value,
                Scaling::F16 => f16::from_f32(value).to_f32(),
                Scaling::Nested => f16::from_f32(value / 128.0).to_f32(),
            }
        });
    }
    row
}

fn tensor_of(scheme: Scheme, rows: Vec<QuantisedRow>) -> Tensor<'static> {
    let read = move |row: usize, to: &mut QuantisedRow| to.clone_from(&rows[row]);
    Tensor::Quantised { scheme, read: Box::new(read) }
}

/// A tensor of noise, whose products with a normalised row are about 1.
pub(super) fn noise_tensor(
    rng: &mut Rng,
    format: Format,
    rows: usize,
    columns: usize,
) -> Tensor<'static> {
    let size = (6.0 / columns as f32).sqrt();
    match format {
        Format::Plain(element) => {
            let values = noise(rng, rows * columns).iter().map(|it| it * size / 2.0).collect();
            Dense::new(element, values, columns).into_tensor()
        }
        Format::Quantised(scheme) => {
            tensor_of(scheme, (0..rows).map(|_| noise_row(rng, scheme, columns, size)).collect())
        }
    }
}

/// Tensors, and the rows of theirs that make a matrix.
struct Stack {
    tensors: Vec<Tensor<'static>>,
    rows: Vec<Option<(usize, usize)>>,
    columns: usize,
}

impl Stack {
    /// Gives each format so many rows, which are picked backwards. Every thirteenth is padding.
    fn new(formats: &[Format], rows: usize, columns: usize) -> Self {
        let rng = &mut Rng::with_seed(1);
        let tensors = formats.iter().map(|&it| noise_tensor(rng, it, rows, columns)).collect();
        let source = |at: usize| (at % 13 != 12).then_some((at / rows, rows - 1 - at % rows));
        Self { tensors, rows: (0..formats.len() * rows).map(source).collect(), columns }
    }

    fn of_all_formats(columns: usize) -> Self {
        Self::new(&FORMATS.map(|(_, format)| format), ALIGN, columns)
    }

    /// Appends two bands of 8-bit floats, after `change` has had their first row.
    fn with_floats(mut self, change: fn(&mut QuantisedRow)) -> Self {
        let scheme = Scheme {
            levels: Levels::E4m3,
            group: 16,
            scaling: Scaling::F32,
            offsets: Offsets::None,
        };
        let (rng, tensor) = (&mut Rng::with_seed(2), self.tensors.len());
        let mut rows =
            Vec::from_iter((0..2 * ALIGN).map(|_| noise_row(rng, scheme, self.columns, 0.1)));
        change(&mut rows[0]);
        self.rows.extend((0..rows.len()).map(|row| Some((tensor, row))));
        self.tensors.push(tensor_of(scheme, rows));
        self
    }

    fn matrix(&self) -> Matrix<'_> {
        let values = Values::Tensors { tensors: &self.tensors, rows: &self.rows };
        Matrix { element: Element::F32, rows: self.rows.len(), columns: self.columns, values }
    }

    /// A row's values, by the formula of its format.
    fn row(&self, index: usize) -> Vec<f64> {
        let values = |(tensor, row): (usize, usize)| self.tensors[tensor].values(row, self.columns);
        widen(&self.rows[index].map_or(vec![0.0; self.columns], values))
    }
}

fn embed<B: Transformer>(backend: &B, format: Format, repeat: Repeat) -> Result<f64> {
    const SCALE: f32 = 1.5;
    let stack = Stack::new(&[format], 37, COLUMNS);
    let (table, tokens) = (backend.table(&stack.matrix())?, [36, 0, 12, 17]);
    let mut rows = Rows::new(tokens.len());
    rows.push(&tokens, &[0, 1, 2, 3]);
    let dimensions = Dimensions { width: COLUMNS, heads: 1, kv_heads: 1 };
    let plan =
        Plan::of(&rows, Readings::default(), dimensions, &Wanted::default(), backend.tuning()?);
    let (batch, mut residual) = (backend.upload(Arc::new(plan))?, B::Array::default());
    let last = B::Array::default();
    repeat(&mut || backend.embed(&batch, &last, &table, SCALE, &mut residual))?;
    let expected = tokens.iter().flat_map(|&token| stack.row(token as usize));
    let expected: Vec<f64> = expected.map(|value| value * f64::from(SCALE)).collect();
    Ok(relative_error(&widen(&backend.read(&residual, expected.len())?), &expected))
}

/// Where a product goes.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// It gets a bias, and is as accurate as f32.
    General,
    /// It is for the gate, so a backend may keep it in 16 bits.
    Gate,
    /// It is added to the residual, if the backend can do that.
    Residual,
}

/// The products of so many rows by a backend, and by a plain loop. The rows' first entry is zero.
fn products<B: Transformer>(
    backend: &B,
    stack: &Stack,
    rows: usize,
    by: Use,
    repeat: Repeat,
) -> Result<[Vec<f64>; 2]> {
    let (rng, columns, outputs) = (&mut Rng::with_seed(3), stack.columns, stack.rows.len());
    let norm = TwinNorm::new(backend, rng, columns, 1.0)?;
    let bias = (by == Use::General).then(|| noise(rng, outputs));
    let mut inputs = noise(rng, rows * columns);
    inputs.chunks_mut(columns).for_each(|row| row[0] = 0.0);
    let operand = norm.operand(backend, Element::F32, &inputs, 0..rows)?;
    let purpose = match by {
        Use::Gate => Purpose::Gate { norm: &norm.norm, is_normalized_later: false },
        Use::General | Use::Residual => Purpose::General,
    };
    let weight = backend.weight(&stack.matrix(), bias.as_deref(), purpose)?;

    let (weights, normed) =
        (Vec::from_iter((0..outputs).map(|at| stack.row(at))), norm.plain(&widen(&inputs)));
    let product = |at: usize| {
        let terms = normed[at / outputs * columns..].iter().zip(&weights[at % outputs]);
        let bias = bias.as_ref().map_or(0.0, |bias| bias[at % outputs]);
        terms.map(|(x, w)| x * w).sum::<f64>() + f64::from(bias)
    };
    let mut expected: Vec<f64> = (0..rows * outputs).map(product).collect();
    if by == Use::Residual {
        let before = noise(rng, rows * outputs);
        let values = &mut backend.array(&before)?;
        if backend.accumulate(
            &operand,
            &weight,
            Residual { values, pitch: outputs, rows: 0..rows },
        )? {
            expected.iter_mut().zip(before).for_each(|(sum, before)| *sum += f64::from(before));
            return Ok([widen(&backend.read(values, rows * outputs)?), expected]);
        }
    }
    let mut product = B::Product::default();
    repeat(&mut || backend.linear(&operand, &weight, &mut product))?;
    Ok([read_product(backend, &product, rows, outputs)?, expected])
}

/// It ends within a superblock, a block of the CPU, most groups and a turn of a GPU's warp.
const COLUMNS: usize = 336;
/// Each backend multiplies the last of these by widened weights, and the first straight from the
/// codes. The others fill its tiles for a few rows in part.
const ROW_COUNTS: [usize; 4] = [1, 3, 27, 33];

pub(super) fn cases<B: Backend>(precision: Precision) -> Vec<Case<B>> {
    let mut cases = Vec::new();
    let mut add = |name: String, stack: fn() -> Stack, rows: usize, by: Use| {
        cases.push(Case::new(name, tolerance(precision), move |backend: &B, repeat| {
            let [actual, expected] = products(backend, &stack(), rows, by, repeat)?;
            Ok(relative_error(&actual, &expected))
        }));
    };
    for rows in ROW_COUNTS {
        add(
            format!("stored/all-formats-{rows}"),
            || Stack::of_all_formats(COLUMNS),
            rows,
            Use::General,
        );
    }
    fn narrow() -> Stack {
        Stack::new(&[FORMATS[0].1, FORMATS[6].1], 2 * ALIGN, 32)
    }
    // The huge weight meets only zeros, but one scale for the matrix would flush all the others.
    let loose = || {
        narrow().with_floats(|row| {
            row.codes.fill(0);
            (row.codes[0], row.scales.values[0]) = (0x38, 1e12);
        })
    };
    let not_a_number = || narrow().with_floats(|row| row.codes[21] = 0xff);
    let wide = || Stack::new(&[FORMATS[3].1], ALIGN, 2064);
    let plain = || Stack::new(&[FORMATS[13].1, FORMATS[15].1], ALIGN, 48);
    for rows in [2, 33] {
        add(format!("stored/gate-{rows}"), narrow, rows, Use::Gate);
        add(format!("stored/residual-{rows}"), narrow, rows, Use::Residual);
        add(format!("stored/loose-{rows}"), loose, rows, Use::General);
        add(format!("stored/nan-{rows}"), not_a_number, rows, Use::General);
        add(format!("stored/wide-{rows}"), wide, rows, Use::General);
        add(format!("stored/bf16-beside-f32-{rows}"), plain, rows, Use::General);
    }
    // A table is the same in both precisions.
    for (name, format) in FORMATS.into_iter().filter(|_| precision == Precision::Exact) {
        let body = move |backend: &B, repeat: Repeat| embed(backend, format, repeat);
        cases.push(Case::new(format!("embed/stored-{name}"), 1e-6, body));
    }
    cases
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::{Cpu, Isa};
    use crate::backend::cuda::Cuda;
    use crate::selftest::case::testing::{assert_passes, on_cpu, on_simulator};
    use crate::simulator::simulate;
    use crate::spec::Precision::{Exact, Fast};

    /// Each format alone, which a backend may treat otherwise than among plain ones, and in which
    /// no other's larger products hide an error.
    fn single_formats<B: Backend>(precision: Precision) -> Vec<Case<B>> {
        let case = |(name, format): (&str, Format), rows: usize| {
            Case::new(format!("{name}-{rows}"), tolerance(precision), move |backend: &B, repeat| {
                let stack = Stack::new(&[format], 2 * ALIGN, COLUMNS);
                let [actual, expected] = products(backend, &stack, rows, Use::Gate, repeat)?;
                Ok(relative_error(&actual, &expected))
            })
        };
        FORMATS.into_iter().flat_map(|format| [2, 33].map(|rows| case(format, rows))).collect()
    }

    fn all_cases<B: Backend>(precision: Precision) -> Vec<Case<B>> {
        cases(precision).into_iter().chain(single_formats(precision)).collect()
    }

    #[test]
    fn cpu_stored_weights_equal_plain_loops() {
        for precision in [Exact, Fast] {
            on_cpu(precision, &all_cases(precision));
        }
    }

    #[test]
    fn simulated_exact_stored_weights_equal_plain_loops() {
        on_simulator(Exact, &all_cases(Exact));
    }

    #[test]
    fn simulated_fast_stored_weights_equal_plain_loops() {
        on_simulator(Fast, &all_cases(Fast));
    }

    #[test]
    fn simulated_weight_is_widened_in_pieces_when_it_is_too_large() {
        simulate(&[], || {
            for precision in [Exact, Fast] {
                let cuda = Cuda::open(0, precision).unwrap();
                // That is two bands of the narrow matrices in f16, and one in f32.
                cuda.limit_widening(2 * ALIGN * 32 * size_of::<f16>());
                let mut cases = cases(precision);
                cases.retain(|case| {
                    ["gate-33", "residual-33", "loose-33"].iter().any(|it| case.name.ends_with(it))
                });
                assert_passes(&cuda, &cases);
            }
        })
        .assert_finished();
    }

    #[test]
    fn cpu_row_has_the_same_products_among_any_number_of_rows() {
        // In f32, only a panel with one kind of code is multiplied straight from the codes.
        let formats = FORMATS.map(|(_, format)| format);
        for stack in [Stack::of_all_formats(1040), Stack::new(&formats, 4 * ALIGN, COLUMNS)] {
            assert_rows_keep_their_products(&stack);
        }
    }

    fn assert_rows_keep_their_products(stack: &Stack) {
        for (isa, precision) in
            Isa::available().into_iter().flat_map(|it| [(it, Exact), (it, Fast)])
        {
            let cpu = Cpu::with(isa, precision);
            let [first, others @ ..] = [1, 2, 3, 4, 13].map(|rows| {
                products(&cpu, stack, rows, Use::General, &mut |work| work()).unwrap()[0].clone()
            });
            let mut fewer = first;
            for more in others {
                assert!(fewer == more[..fewer.len()], "{isa:?}, {precision}");
                fewer = more;
            }
        }
    }
}
