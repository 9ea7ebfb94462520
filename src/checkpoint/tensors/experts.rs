//! Finds a mixture's router and experts, in each of the ways in which they are stored.
//!
//! [`Source`](crate::checkpoint::Source) gives the names under which they are asked for.

use super::{Place, Tensors};
use crate::checkpoint::tensor::ReadRow;
use crate::checkpoint::{Element, Tensor};
use crate::error::Result;

/// The modules of a block that may be its router, and those that may hold its experts.
const ROUTERS: [&str; 4] = ["mlp.gate", "block_sparse_moe.gate", "mlp.router", "router.proj"];
const HOLDERS: [&str; 3] = ["mlp.experts", "block_sparse_moe.experts", "experts"];
/// An expert's projections, each with its other name.
const PROJECTIONS: [(&str, &str); 3] =
    [("gate_proj", "w1"), ("up_proj", "w3"), ("down_proj", "w2")];

/// Turns the name of a router's tensor, or of a single expert's, into the one by which it is asked
/// for. Other names stay as they are.
pub(in crate::checkpoint) fn presented_name(name: &str) -> String {
    let presented = || {
        let (block, rest) = name.strip_prefix("layers.")?.split_once('.')?;
        let (module, field) = rest.rsplit_once('.')?;
        if ROUTERS.contains(&module) {
            return Some(format!("layers.{block}.mlp.gate.{field}"));
        }
        let rest = HOLDERS.iter().find_map(|it| module.strip_prefix(it)?.strip_prefix('.'))?;
        let (expert, own) = rest.split_once('.')?;
        let (projection, _) = PROJECTIONS.iter().find(|it| it.0 == own || it.1 == own)?;
        Some(format!("layers.{block}.mlp.experts.{expert}.{projection}.{field}"))
    };
    presented().unwrap_or_else(|| name.into())
}

impl Tensors {
    /// Gives a tensor of a mixture, or `None` if the name is of no mixture in these files.
    pub(super) fn of_mixture(&self, name: &str, shape: &[usize]) -> Option<Result<Tensor<'_>>> {
        let (block, rest) = name.split_once(".mlp.")?;
        let stored = |place: &Place| self.has(place);
        match rest.split('.').collect::<Vec<_>>()[..] {
            ["gate", field] => {
                let names = ROUTERS.iter().map(|it| Place::whole(format!("{block}.{it}.{field}")));
                Some(self.read(&names.into_iter().find(stored)?, shape))
            }
            ["experts", expert, projection, field] => {
                let expert: usize = expert.parse().ok()?;
                let &(projection, alias) = PROJECTIONS.iter().find(|it| it.0 == projection)?;
                HOLDERS.iter().find_map(|holder| {
                    let holder = format!("{block}.{holder}");
                    let own = |it| Place::whole(format!("{holder}.{expert}.{it}.{field}"));
                    match [projection, alias].map(own).into_iter().find(stored) {
                        Some(place) => Some(self.read(&place, shape)),
                        None => self.of_stack(&holder, expert, projection, field, shape),
                    }
                })
            }
            _ => None,
        }
    }

    /// Reads from a tensor that has all experts along its first axis, with the gate and the up
    /// projection as one.
    fn of_stack(
        &self,
        holder: &str,
        expert: usize,
        projection: &str,
        field: &str,
        shape: &[usize],
    ) -> Option<Result<Tensor<'_>>> {
        let half = ["gate_proj", "up_proj"].iter().position(|&it| it == projection);
        let stack = if half.is_some() { "gate_up_proj" } else { projection };
        let ending = if field == "bias" { "_bias" } else { "" };
        // Only gpt-oss has biases. Its matrices have a column for each output, and the gate's
        // outputs alternate with the others. Shapes cannot show that, because they may be square.
        let alternates = self.has(&Place::whole(format!("{holder}.gate_up_proj_bias")));
        let place = Place {
            name: format!("{holder}.{stack}{ending}"),
            expert: Some(expert),
            is_transposed: alternates && field == "weight",
        };
        if !self.has(&place) {
            return None;
        }
        let Some(half) = half else { return Some(self.read(&place, shape)) };
        let (&outputs, rest) = shape.split_first()?;
        let both = self.read(&place, &[&[2 * outputs], rest].concat());
        let output = move |it| if alternates { 2 * it + half } else { half * outputs + it };
        Some(both.map(|both| match rest {
            [] => entries(&both, outputs, output),
            _ => rows(both, output),
        }))
    }
}

/// Picks `count` entries from a vector of twice as many.
fn entries(vector: &Tensor, count: usize, source: impl Fn(usize) -> usize) -> Tensor<'static> {
    let values = vector.values(0, 2 * count);
    let bytes: Vec<u8> = (0..count).flat_map(|it| values[source(it)].to_le_bytes()).collect();
    Tensor::plain(Element::F32, bytes)
}

/// Picks rows from a matrix.
fn rows<'a>(matrix: Tensor<'a>, source: impl Fn(usize) -> usize + Send + Sync + 'a) -> Tensor<'a> {
    fn pick<'a, Row: ?Sized + 'a>(
        read: ReadRow<'a, Row>,
        source: impl Fn(usize) -> usize + Send + Sync + 'a,
    ) -> ReadRow<'a, Row> {
        Box::new(move |row, to| read(source(row), to))
    }
    match matrix {
        Tensor::Plain { element, read } => Tensor::Plain { element, read: pick(read, source) },
        Tensor::Quantised { scheme, read } => {
            Tensor::Quantised { scheme, read: pick(read, source) }
        }
    }
}
