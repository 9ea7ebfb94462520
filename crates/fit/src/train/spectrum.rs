//! The directions in which features vary most, which precondition a regression.
//!
//! The loss curves along each direction in proportion to the number of examples, while the penalty
//! stays as it is. With correlated features, more examples would thus take more iterations too.

use candle_core::{DType, Device, Error, Result, Tensor};
use faer::{Mat, Side};

use super::vector::{add, dot, length};

/// So many directions are found. The others count as varying like the last of these.
const DIRECTIONS: usize = 128;

/// This holds the leading eigenvectors of XᵀX, roughly, with their eigenvalues.
pub(super) struct Spectrum {
    /// These are orthonormal, and come in ascending order of their values.
    vectors: Vec<Vec<f64>>,
    values: Vec<f64>,
}

impl Spectrum {
    /// Takes X and its transpose. One step of subspace iteration from random vectors is enough,
    /// since an error here costs only iterations.
    pub fn new(by_example: &Tensor, by_feature: &Tensor) -> Result<Self> {
        let (width, mut rng) = (by_example.dim(1)?, fastrand::Rng::with_seed(0));
        let random = (0..DIRECTIONS.min(width) * width).map(|_| rng.f32() - 0.5).collect();
        let random = Tensor::from_vec::<_, f32>(random, ((), width), &Device::Cpu)?;
        let basis = orthonormal(rows(&random.matmul(by_feature)?.matmul(by_example)?)?);
        let basis = Tensor::new(basis, &Device::Cpu)?.to_dtype(DType::F32)?;

        let projected = basis.matmul(by_feature)?;
        let gram = rows(&projected.matmul(&projected.t()?)?)?;
        let gram = Mat::from_fn(gram.len(), gram.len(), |row, column| gram[row][column]);
        let eigen = gram.self_adjoint_eigen(Side::Lower);
        let eigen = eigen.map_err(|error| Error::msg(format!("no eigenvectors: {error:?}")))?;
        let order = 0..gram.nrows();
        let turn = order.clone().map(|at| eigen.U().col(at).iter().map(|&it| it as f32).collect());
        let turn = Tensor::new(turn.collect::<Vec<Vec<f32>>>(), &Device::Cpu)?;
        let values = order.map(|at| eigen.S()[at].max(0.0)).collect();
        Ok(Self { vectors: rows(&turn.matmul(&basis)?)?, values })
    }

    /// Multiplies `vector` by about the inverse of `weight · XᵀX + penalty · I`.
    pub fn solve(&self, weight: f64, penalty: f64, vector: &[f64]) -> Vec<f64> {
        let inverse = |value: f64| (weight * value + penalty).recip();
        let others = inverse(self.values[0]);
        let mut solution: Vec<_> = vector.iter().map(|it| others * it).collect();
        for (direction, &value) in self.vectors.iter().zip(&self.values) {
            add(&mut solution, (inverse(value) - others) * dot(direction, vector), direction);
        }
        solution
    }
}

fn rows(matrix: &Tensor) -> Result<Vec<Vec<f64>>> {
    matrix.to_dtype(DType::F64)?.to_vec2()
}

/// Applies Gram–Schmidt, and drops the vectors that add nothing but rounding errors.
fn orthonormal(vectors: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    let mut basis = Vec::<Vec<f64>>::new();
    for mut vector in vectors {
        let whole = length(&vector);
        for earlier in &basis {
            let share = dot(earlier, &vector);
            add(&mut vector, -share, earlier);
        }
        let rest = length(&vector);
        if rest > 1e-7 * whole {
            basis.push(vector.iter().map(|it| it / rest).collect());
        }
    }
    basis
}
