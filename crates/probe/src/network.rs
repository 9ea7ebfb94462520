//! The networks that a probe can be, and the tensors that each has.
//!
//! Every network starts with `x = (input - input.mean) * input.scale`, and ends in one logit that
//! grows with the risk. A *dense* layer is `weight · x + bias`, with a ReLU between two of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// [`Pooling::Pca`] joins so many principal directions.
pub const PCA_DIRECTIONS: usize = 4;
/// [`Pooling::Pca`] reads so many of a span's last tokens, whose Gram matrix fits any GPU's shared
/// memory.
pub const PCA_TOKENS: usize = 96;
/// A direction with no more than this share of the first one's variance is set to zero.
pub const PCA_FLOOR: f64 = 1e-9;

/// A transformer reads so many of a span's last tokens.
pub const TRANSFORMER_TOKENS: usize = 512;
pub const HEAD_WIDTH: usize = 64;
pub const ROPE_BASE: f32 = 10_000.0;
pub const NORM_EPSILON: f32 = 1e-5;
/// The MLP that scores each token for softmax pooling has so many hidden units.
pub const SCORER_WIDTH: usize = 64;

pub const DEFAULT_POOLING: Pooling = Pooling::Last;
pub const DEFAULT_WIDTH: usize = 256;
/// Together with the output layer, these make the four layers of the HALT paper.
pub const DEFAULT_HIDDEN_LAYERS: usize = 3;
pub const DEFAULT_BLOCKS: usize = 4;

const MOST_WIDTH: usize = 8192;
const MOST_LAYERS: usize = 32;

/// Pooling is how a span's states become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    Last,
    Mean,
    Max,
    /// This joins the top principal directions of the centred states, end to end. Each is a unit
    /// vector, signed so that the last token lies on its positive side.
    Pca,
}

impl Pooling {
    /// Returns how many vectors it leaves, each as wide as a state.
    pub fn vectors(self) -> usize {
        if self == Self::Pca { PCA_DIRECTIONS } else { 1 }
    }

    /// Returns how many of a span's last tokens it reads at most.
    pub fn tokens(self) -> usize {
        match self {
            Self::Last => 1,
            Self::Mean | Self::Max => usize::MAX,
            Self::Pca => PCA_TOKENS,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "architecture", rename_all = "lowercase")]
pub enum Network {
    /// One dense layer, `head.0`, reads the pooled states.
    Linear { pooling: Pooling },
    /// Dense layers from `head.0` on, with these hidden widths, read the pooled states.
    Mlp { pooling: Pooling, hidden: Vec<usize> },
    /// `project.0` maps each token's state, and Llama's blocks then attend to the whole span, with
    /// positions from 0. `scorer.0` and `scorer.1` score each token, the softmax of the scores
    /// weighs a sum of the tokens, and `head.0` reads that sum.
    Transformer { width: usize, layers: usize },
}

/// A stack is a run of dense layers, which are named `{name}.0` and on.
pub struct Stack {
    pub name: &'static str,
    /// The input's width comes first, and then that of each layer's output.
    pub widths: Vec<usize>,
}

/// These are the sizes and constants of a transformer probe's blocks, which have Llama's form.
pub struct Encoder {
    pub width: usize,
    pub mlp_width: usize,
    pub heads: usize,
    pub head_width: usize,
    pub blocks: usize,
    /// RoPE turns pair i of a head by its position times `frequencies[i]`.
    pub frequencies: Vec<f32>,
    pub norm_epsilon: f32,
    /// This multiplies the attention logits.
    pub query_scale: f32,
}

impl Network {
    /// Returns the default network of each architecture.
    pub fn defaults() -> [Self; 3] {
        let (pooling, width) = (DEFAULT_POOLING, DEFAULT_WIDTH);
        [
            Self::Linear { pooling },
            Self::Mlp { pooling, hidden: vec![width; DEFAULT_HIDDEN_LAYERS] },
            Self::Transformer { width, layers: DEFAULT_BLOCKS },
        ]
    }

    pub fn architecture(&self) -> &'static str {
        match self {
            Self::Linear { .. } => "linear",
            Self::Mlp { .. } => "mlp",
            Self::Transformer { .. } => "transformer",
        }
    }

    /// Counts the multiplications and additions of its products and its pooling, over so many
    /// tokens. The eigenvectors of `pca` count as ten sweeps.
    pub fn flops(&self, states: usize, tokens: usize) -> f64 {
        let matrices = self.tensors(states).into_values().filter(|shape| shape.len() == 2);
        let row = 2 * matrices.map(|shape| shape[0] * shape[1]).sum::<usize>();
        (match self {
            &Self::Transformer { width, layers } => tokens * (row + 4 * layers * tokens * width),
            _ if self.pooling() == Some(Pooling::Pca) => {
                row + tokens * states * (tokens + 2 * PCA_DIRECTIONS) + 60 * tokens.pow(3)
            }
            _ => row + tokens * states,
        }) as f64
    }

    /// Returns how many of a span's last tokens it reads at most.
    pub fn tokens(&self) -> usize {
        self.pooling().map_or(TRANSFORMER_TOKENS, Pooling::tokens)
    }

    pub fn pooling(&self) -> Option<Pooling> {
        match self {
            Self::Linear { pooling } | Self::Mlp { pooling, .. } => Some(*pooling),
            Self::Transformer { .. } => None,
        }
    }

    /// Returns its dense layers in the order in which they run, on states of this width.
    pub fn stacks(&self, states: usize) -> Vec<Stack> {
        let stack = |name, widths: &[usize]| Stack { name, widths: widths.into() };
        match self {
            Self::Linear { pooling } => vec![stack("head", &[pooling.vectors() * states, 1])],
            Self::Mlp { pooling, hidden } => {
                vec![stack("head", &[&[pooling.vectors() * states], &hidden[..], &[1]].concat())]
            }
            &Self::Transformer { width, .. } => vec![
                stack("project", &[states, width]),
                stack("scorer", &[width, SCORER_WIDTH, 1]),
                stack("head", &[width, 1]),
            ],
        }
    }

    /// Describes a transformer's blocks. Other networks have none.
    pub fn encoder(&self) -> Option<Encoder> {
        let &Self::Transformer { width, layers } = self else { return None };
        let frequency = |pair| ROPE_BASE.powf(-2.0 * pair as f32 / HEAD_WIDTH as f32);
        Some(Encoder {
            width,
            mlp_width: 2 * width,
            heads: width / HEAD_WIDTH,
            head_width: HEAD_WIDTH,
            blocks: layers,
            frequencies: (0..HEAD_WIDTH / 2).map(frequency).collect(),
            norm_epsilon: NORM_EPSILON,
            query_scale: (HEAD_WIDTH as f32).powf(-0.5),
        })
    }

    /// Returns each tensor's shape, on states of this width.
    pub fn tensors(&self, states: usize) -> BTreeMap<String, Vec<usize>> {
        let stacks = self.stacks(states);
        let mut shapes = BTreeMap::new();
        for name in ["input.mean", "input.scale"] {
            shapes.insert(name.into(), vec![stacks[0].widths[0]]);
        }
        for Stack { name, widths } in &stacks {
            for (layer, pair) in widths.windows(2).enumerate() {
                shapes.insert(format!("{name}.{layer}.weight"), vec![pair[1], pair[0]]);
                shapes.insert(format!("{name}.{layer}.bias"), vec![pair[1]]);
            }
        }
        let Some(Encoder { width, mlp_width, blocks, .. }) = self.encoder() else {
            return shapes;
        };
        for layer in 0..blocks {
            let mut add = |parts: &[&str], shape: &[usize]| {
                let name = |part| format!("layers.{layer}.{part}.weight");
                shapes.extend(parts.iter().map(|part| (name(part), shape.into())));
            };
            add(&["input_layernorm", "post_attention_layernorm"], &[width]);
            add(&["self_attn.q_proj", "self_attn.k_proj"], &[width, width]);
            add(&["self_attn.v_proj", "self_attn.o_proj"], &[width, width]);
            add(&["mlp.gate_proj", "mlp.up_proj"], &[mlp_width, width]);
            add(&["mlp.down_proj"], &[width, mlp_width]);
        }
        shapes
    }

    pub fn check(&self) -> Result<(), String> {
        let (widths, layers, unit) = match self {
            Self::Linear { .. } => return Ok(()),
            Self::Mlp { hidden, .. } => (&hidden[..], hidden.len(), 1),
            Self::Transformer { width, layers } => {
                (std::slice::from_ref(width), *layers, HEAD_WIDTH)
            }
        };
        if !(1..=MOST_LAYERS).contains(&layers) {
            return Err(format!("a probe has 1 to {MOST_LAYERS} hidden layers, not {layers}"));
        }
        let fits = |width: usize| (1..=MOST_WIDTH).contains(&width) && width.is_multiple_of(unit);
        match widths.iter().find(|&&width| !fits(width)) {
            None => Ok(()),
            Some(width) => Err(format!(
                "this probe's width goes in steps of {unit} up to {MOST_WIDTH}, so it cannot be \
                 {width}"
            )),
        }
    }
}
