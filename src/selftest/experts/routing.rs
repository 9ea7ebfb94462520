//! Choosing each row's experts.

use fastrand::Rng;

use crate::backend::{ALIGN, Experts, Purpose, Routes, Routing};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::selftest::case::{Case, Repeat, relative_error};
use crate::selftest::inputs::noise;
use crate::selftest::operands::{Dense, TwinNorm, read_product};

/// The weights are a few operations in f32 away from the logits.
const TOLERANCE: f64 = 2e-6;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub rows: usize,
    pub experts: usize,
    pub active: usize,
    pub renormalizes: bool,
    pub weighs_shared: bool,
    /// The experts' logits repeat after so many, which makes ties.
    pub distinct: usize,
    /// What is added to every logit of an expert, which is below that of their padding if negative.
    pub offset: f32,
    /// A row whose logits are all NaN.
    pub spoilt_row: Option<usize>,
}

pub(super) const ODD: Shape = Shape {
    rows: 13,
    experts: 5,
    active: 2,
    renormalizes: true,
    weighs_shared: false,
    distinct: usize::MAX,
    offset: 0.0,
    spoilt_row: None,
};

const SHAPES: [(&str, Shape); 7] = [
    ("odd", ODD),
    ("whole-softmax", Shape { renormalizes: false, weighs_shared: true, ..ODD }),
    ("beyond-exp", Shape { renormalizes: false, offset: -200.0, ..ODD }),
    ("all-active", Shape { rows: 1, active: 5, ..ODD }),
    ("ties", Shape { experts: 150, active: 7, distinct: 37, ..ODD }),
    ("nan", Shape { spoilt_row: Some(6), weighs_shared: true, ..ODD }),
    ("most", Shape { rows: 2, experts: 1024, active: 32, renormalizes: false, ..ODD }),
];

/// Some logits, and the routing that they are for.
pub(super) struct Router<B: Experts> {
    pub logits: B::Product,
    pub routing: Routing<B>,
    scales: Vec<f32>,
}

impl<B: Experts> Router<B> {
    pub fn new(backend: &B, rng: &mut Rng, shape: Shape) -> Result<Self> {
        let Shape { rows, experts, active, renormalizes, weighs_shared, .. } = shape;
        let scales: Vec<f32> = noise(rng, experts).iter().map(|it| 1.0 + it / 2.0).collect();
        let routing = Routing {
            experts,
            active,
            renormalizes,
            scales: backend.array(&scales)?,
            weighs_shared,
        };

        let mut inputs = noise(rng, rows * ALIGN);
        if let Some(row) = shape.spoilt_row {
            inputs[row * ALIGN] = f32::NAN;
        }
        let norm = TwinNorm::new(backend, rng, ALIGN, 1.0)?;
        let input = norm.operand(backend, Element::F32, &inputs, 0..rows)?;
        let distinct = noise(rng, shape.distinct.min(routing.pitch()) * ALIGN);
        let weights = distinct.into_iter().cycle().take(routing.pitch() * ALIGN).collect();
        let mut bias = vec![0.0; routing.pitch()];
        bias[..experts].fill(shape.offset);
        let weight = Dense::new(Element::F32, weights, ALIGN)
            .load(|matrix| backend.weight(matrix, Some(&bias), Purpose::General))?;
        let mut logits = B::Product::default();
        backend.linear(&input, &weight, &mut logits)?;
        Ok(Self { logits, routing, scales })
    }

    /// A row's experts and their weights, and then the shared MLP's weight.
    fn plain(&self, logits: &[f64]) -> (Vec<usize>, Vec<f64>) {
        let Routing { experts, active, renormalizes, .. } = self.routing;
        let mut ranked: Vec<usize> = (0..experts).collect();
        if !logits[0].is_nan() {
            ranked.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        }
        let in_softmax = &ranked[..if renormalizes { active } else { experts }];
        let total: f64 = in_softmax.iter().map(|&expert| logits[expert].exp()).sum();
        let weight =
            |&expert: &usize| logits[expert].exp() / total * f64::from(self.scales[expert]);
        let mut weights: Vec<f64> = ranked[..active].iter().map(weight).collect();
        let sigmoid = |column: usize| 1.0 / (1.0 + (-logits[column]).exp());
        weights.push(self.routing.shared_column().map_or(1.0, sigmoid));
        (ranked[..active].to_vec(), weights)
    }
}

/// The error of the weights, or infinity if an expert is not the plain loop's.
fn route<B: Experts>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    let router = Router::new(backend, &mut Rng::with_seed(1), shape)?;
    let mut routes = Routes::default();
    repeat(&mut || backend.route(&router.logits, &router.routing, &mut routes))?;
    let choices = backend.read(&routes.choices, shape.rows * shape.active)?;
    let shared_weights = backend.read(&routes.shared_weights, shape.rows)?;

    // The plain loop starts from the backend's own logits, so rounding cannot flip a choice.
    let pitch = router.routing.pitch();
    let logits = read_product(backend, &router.logits, shape.rows, pitch)?;
    let (mut actual, mut expected) = (Vec::new(), Vec::new());
    for ((logits, choices), shared_weight) in
        logits.chunks(pitch).zip(choices.chunks(shape.active)).zip(shared_weights)
    {
        let (experts, weights) = router.plain(logits);
        if !choices.iter().map(|choice| choice.expert as usize).eq(experts) {
            return Ok(f64::INFINITY);
        }
        actual.extend(
            choices.iter().map(|choice| choice.weight).chain([shared_weight]).map(f64::from),
        );
        expected.extend(weights);
    }
    Ok(relative_error(&actual, &expected))
}

pub(super) fn cases<B: Experts>() -> Vec<Case<B>> {
    let case = |(name, shape)| {
        Case::new(format!("route/{name}"), TOLERANCE, move |backend, repeat| {
            route(backend, shape, repeat)
        })
    };
    SHAPES.map(case).into()
}
