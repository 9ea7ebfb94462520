//! A fitted network before its calibration, from which several risks can be made.

use anyhow::Result;
use gramlens_probe::Network;

use super::model::{Model, Tensors};
use super::{
    Examples, FOLDS, Fitted, Progress, STATELESS, Table, calibrate, choose_layer, combine, descent,
    linear,
};

pub(super) struct Raw<'a> {
    /// This is `None` for a risk without states, whose logits are all 0.
    network: Option<Network>,
    layer: usize,
    tensors: Tensors,
    /// Each of these examples has one of `unseen_logits`, from weights that were not fitted to it.
    unseen: Examples<'a>,
    unseen_logits: Vec<f64>,
}

impl<'a> Raw<'a> {
    /// Chooses the layer, and fits the network there.
    pub fn new(
        examples: &Examples<'a>,
        network: Option<&Network>,
        seed: u64,
        progress: Progress,
    ) -> Result<Self> {
        let layer = network.map_or(Ok(0), |it| choose_layer(examples, it, seed, progress))?;
        Self::at(layer, examples, network, seed, progress)
    }

    pub fn at(
        layer: usize,
        examples: &Examples<'a>,
        network: Option<&Network>,
        seed: u64,
        progress: Progress,
    ) -> Result<Self> {
        let ((tensors, unseen_logits), unseen) = match network {
            None => {
                let zeros = |(name, shape): (_, Vec<_>)| (name, vec![0.0; shape.iter().product()]);
                let tensors = STATELESS.tensors(examples.states.width).into_iter().map(zeros);
                ((tensors.collect(), vec![0.0; examples.records.len()]), examples.clone())
            }
            Some(Network::Linear { .. }) => (linear::fit(examples, layer, seed)?, examples.clone()),
            Some(network) => {
                let split = examples.split(&examples.folds(FOLDS, seed), 0);
                (descent::fit(&split, layer, network, seed, progress)?, split[1].clone())
            }
        };
        Ok(Self { network: network.cloned(), layer, tensors, unseen, unseen_logits })
    }

    pub fn logits(&self, examples: &Examples) -> Result<Vec<f64>> {
        let Some(network) = &self.network else { return Ok(vec![0.0; examples.records.len()]) };
        let model = Model::new(network, examples.states.width, &self.tensors)?;
        Ok(model.predict(&examples.inputs(self.layer))?)
    }

    /// Calibrates the logit, together with the statistics of `table` if there is one.
    pub fn finish(&self, table: Option<&Table>, seed: u64) -> Result<Fitted> {
        let Self { layer, unseen, unseen_logits, .. } = self;
        let (calibration, terms) = match table {
            Some(table) => combine::fit(table, unseen, unseen_logits, seed)?,
            None => (calibrate::calibrate(unseen_logits, &unseen.wrong), Vec::new()),
        };
        let network = self.network.clone().unwrap_or(STATELESS);
        Ok(Fitted { network, layer: *layer, tensors: self.tensors.clone(), calibration, terms })
    }
}
