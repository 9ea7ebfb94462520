//! Chooses a round's penalty and layers, by the cross-validation inside it.

use faer::Mat;

use super::answers::Answer;
use super::ridge::PENALTIES;

/// A probe's logit is the mean of these layers' predictions, at one of the penalties.
pub(super) struct Choice {
    pub penalty: usize,
    /// These are in ascending order.
    pub layers: Vec<usize>,
}

impl Choice {
    /// Takes one round's part of [`Splits::predict`](super::splits::Splits::predict).
    pub fn logits(&self, predictions: &[Mat<f64>]) -> Vec<f64> {
        let logit = |token| {
            let each = self.layers.iter().map(|&layer| predictions[layer][(self.penalty, token)]);
            each.sum::<f64>() / self.layers.len() as f64
        };
        (0..predictions[0].ncols()).map(logit).collect()
    }
}

/// For each penalty, this sums the products of the layers' predictions, a 1 and the label. That is
/// enough to tell how well any mean of layers follows the labels.
pub(super) struct Trials {
    layers: usize,
    sums: Vec<Mat<f64>>,
}

impl Trials {
    pub fn new(layers: usize) -> Self {
        Self { layers, sums: vec![Mat::zeros(layers + 2, layers + 2); PENALTIES.len()] }
    }

    /// Adds an answer, which counts as much as any other.
    pub fn add(&mut self, answer: &Answer, predictions: &[Mat<f64>]) {
        let (tokens, layers) = (&answer.tokens, self.layers);
        let scale = (tokens.len() as f64).sqrt().recip();
        for (penalty, sums) in self.sums.iter_mut().enumerate() {
            let vectors = Mat::from_fn(layers + 2, tokens.len(), |row, token| match row {
                _ if row < layers => scale * predictions[row][(penalty, token)],
                _ if row == layers => scale,
                _ => scale * f64::from(tokens[token].is_wrong()),
            });
            *sums += &vectors * vectors.transpose();
        }
    }

    /// Gives the correlation of these layers' mean with the labels, up to a factor that all share.
    fn correlation(&self, penalty: usize, layers: &[usize]) -> f64 {
        let (sums, one, label) = (&self.sums[penalty], self.layers, self.layers + 1);
        let with_mean = |other: usize| -> f64 {
            let centred =
                |at| sums[(at, other)] - sums[(at, one)] * sums[(other, one)] / sums[(one, one)];
            layers.iter().copied().map(centred).sum()
        };
        let variance: f64 = layers.iter().copied().map(with_mean).sum();
        if variance > 0.0 { with_mean(label) / variance.sqrt() } else { 0.0 }
    }

    /// Tries the best layer, the best two and so on. Trying every set would mostly find luck.
    pub fn best(&self) -> Choice {
        let mut best = (f64::NEG_INFINITY, Choice { penalty: 0, layers: vec![0] });
        for penalty in 0..PENALTIES.len() {
            let alone = |layer: usize| self.correlation(penalty, &[layer]);
            let mut ranked: Vec<_> = (0..self.layers).collect();
            ranked.sort_by(|&a, &b| alone(b).total_cmp(&alone(a)));
            for layers in (1..=self.layers).map(|count| &ranked[..count]) {
                let correlation = self.correlation(penalty, layers);
                if correlation > best.0 {
                    best = (correlation, Choice { penalty, layers: layers.into() });
                }
            }
        }
        best.1.layers.sort_unstable();
        best.1
    }
}
