//! One forward pass of the host: the order of its calls, and the shapes of its views.

use std::collections::BTreeSet;

use super::ledger::Before;
use super::{Attention, Observer, Segment, View, refuse};
use crate::backend::{Foreign, Logits};
use crate::error::Result;
use crate::plan::Dimensions;

/// A kind of activation. The values serve as indices into [`Shape::blocks`](super::Shape::blocks).
#[derive(Clone, Copy)]
enum Part {
    States,
    Attention,
}

const PARTS: [&str; 2] = ["states", "attention"];

pub(super) struct Step {
    segments: Vec<Segment>,
    before: Before,
    /// For each part, the blocks for which the host has not yet given it.
    missing: [BTreeSet<usize>; 2],
    /// The number of rows of the step's first view, which all other views must have too.
    rows: Option<usize>,
}

impl Step {
    /// Checks the views of one call against the step's segments, and gives their number of rows.
    fn check_rows(&self, views: &[(&str, Foreign, bool)]) -> Result<usize> {
        let rows = self.rows.unwrap_or(views[0].1.rows());
        for &(name, tensor, is_padded) in views {
            if tensor.rows() != rows {
                let own = tensor.rows();
                return refuse(format!("{name} have {own} rows, and the step's others {rows}"));
            }
            for Segment { id, rows: own, .. } in &self.segments {
                if own.end > rows {
                    return refuse(format!(
                        "{name} have {rows} rows, but sequence {id} has {own:?}"
                    ));
                }
                let tokens = tensor.tokens();
                if is_padded && own.start / tokens != (own.end - 1) / tokens {
                    return refuse(format!(
                        "{name} have {tokens} tokens in a batch entry, so the rows {own:?} of \
                         sequence {id} run into the next"
                    ));
                }
            }
        }
        Ok(rows)
    }
}

impl Observer {
    /// Begins a step in which the host computes these rows. Rows that no segment names, such as
    /// padding, are never read.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`](crate::Error::Usage) during a step, without a segment, or if a segment is
    /// empty or repeats a position. The device's errors too. No step has then begun.
    pub fn begin(&mut self, segments: &[Segment]) -> Result<()> {
        let ledger = self.between_steps("begin a step")?;
        if segments.is_empty() {
            return refuse("a step needs a segment: skip one that has nothing to observe");
        }
        let capacities = ledger.capacities();
        let (intake, before) = ledger.admit(segments)?;
        if let Err(error) = self.store.begin(intake, self.ledger.capacities()) {
            self.ledger.undo(before, capacities);
            return Err(error);
        }
        let missing = self.shape.blocks.each_ref().map(|it| it.iter().copied().collect());
        self.step = Some(Step { segments: segments.into(), before, missing, rows: None });
        Ok(())
    }

    /// Takes the residual stream after block `layer`, as `[rows, width]`. After the last block
    /// that is before the final norm.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`](crate::Error::Usage) outside a step, for a block that has come already,
    /// or for a view of another shape or device. The device's errors too.
    pub fn states(&mut self, layer: usize, states: &View) -> Result<()> {
        self.take_states(layer, &[states])
    }

    /// Does what [`states`](Self::states) does, for a host that holds the residual stream as two
    /// addends until the next norm.
    ///
    /// # Errors
    ///
    /// As [`states`](Self::states).
    pub fn states_sum(&mut self, layer: usize, first: &View, second: &View) -> Result<()> {
        self.take_states(layer, &[first, second])
    }

    fn take_states(&mut self, layer: usize, addends: &[&View]) -> Result<()> {
        let width = [self.shape.dimensions.width];
        let views: Vec<_> = addends.iter().map(|&view| ("the states", view, &width[..])).collect();
        self.take(Part::States, layer, &views, |this, addends| this.store.states(layer, addends))
    }

    /// Takes the queries and keys of block `layer`.
    ///
    /// # Errors
    ///
    /// As [`states`](Self::states), and if a log-sum-exp was promised and is missing.
    pub fn attention(&mut self, layer: usize, attention: &Attention) -> Result<()> {
        let Attention { queries, keys, scale, window, sums } = attention;
        let (Dimensions { heads, kv_heads, .. }, width) = (self.shape.dimensions, self.head_width);
        let shapes = [[heads, width], [kv_heads, width]];
        let mut views =
            vec![("the queries", queries, &shapes[0][..]), ("the keys", keys, &shapes[1])];
        views.extend(sums.iter().map(|it| ("the log-sum-exps", &it.0, &shapes[0][..1])));
        self.take(Part::Attention, layer, &views, |this, tensors| {
            let (scale, window) = (scale.unwrap_or((width as f32).sqrt().recip()), *window);
            if !scale.is_finite() || window == 0 {
                return refuse(format!(
                    "no attention has a scale of {scale} and a window of {window}"
                ));
            }
            if sums.is_none() && this.shape.head_width.is_none() {
                return refuse("the observer keeps no keys, so attention needs its log-sum-exp");
            }
            let logits = Logits { queries: tensors[0], keys: tensors[1], scale, window };
            this.store.attention(layer, &logits, sums.as_ref().map(|it| (tensors[2], it.1)))
        })
    }

    /// Checks a call and its views, each of which has a name and the shape of a row.
    fn take(
        &mut self,
        part: Part,
        layer: usize,
        views: &[(&str, &View, &[usize])],
        keep: impl FnOnce(&mut Self, &[Foreign]) -> Result<()>,
    ) -> Result<()> {
        let (part, name) = (part as usize, PARTS[part as usize]);
        let Some(step) = &self.step else {
            return refuse(format!("cannot take {name} outside a step: begin one first"));
        };
        if layer >= self.layers {
            let last = self.layers - 1;
            return refuse(format!(
                "there is no layer {layer}: this model's layers are 0 to {last}"
            ));
        }
        if !self.shape.blocks[part].contains(&layer) {
            return Ok(());
        }
        if !step.missing[part].contains(&layer) {
            return refuse(format!("this step has had the {name} of layer {layer} already"));
        }
        let tensors = views.iter().map(|&(name, view, inner)| {
            view.foreign(name, inner, self.stream).map(|(tensor, padded)| (name, tensor, padded))
        });
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let rows = step.check_rows(&tensors)?;
        keep(self, &tensors.iter().map(|it| it.1).collect::<Vec<_>>())?;
        if let Some(step) = &mut self.step {
            step.missing[part].remove(&layer);
            step.rows = Some(rows);
        }
        Ok(())
    }

    /// Ends the step. Call it also if the host's pass has failed.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`](crate::Error::Usage) outside a step, or if a block that is read has not
    /// come. The step is then taken back, and can be run again.
    pub fn end(&mut self) -> Result<()> {
        let Some(Step { before, missing, .. }) = self.step.take() else {
            return refuse("cannot end a step: none has begun");
        };
        let lacking = missing.iter().zip(PARTS).find_map(|(it, name)| Some((it.first()?, name)));
        let ended = self.store.end().and_then(|()| match lacking {
            Some((layer, name)) => {
                refuse(format!("the step lacks the {name} of layer {layer}, so it is taken back"))
            }
            None => Ok(()),
        });
        ended.inspect_err(|_| self.ledger.undo(before, self.ledger.capacities()))
    }
}
