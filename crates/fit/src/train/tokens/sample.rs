//! A bounded random sample of examples, for calibrating and for measuring.

use gramlens_probe::Calibration;

use crate::train::calibrate::calibrate;

/// A sample keeps so many examples. That leaves an AUROC or a calibration off by a few thousandths.
const MOST: usize = 1 << 16;

/// Each example that is offered is equally likely to be kept.
pub(super) struct Sample<T> {
    /// Each of these comes with whether it is wrong.
    pub kept: Vec<(T, bool)>,
    /// This counts the right and the wrong examples that were offered.
    pub counts: [usize; 2],
    rng: fastrand::Rng,
}

impl<T> Sample<T> {
    pub fn new(seed: u64) -> Self {
        Self { kept: Vec::new(), counts: [0; 2], rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn offer(&mut self, example: T, is_wrong: bool) {
        self.counts[usize::from(is_wrong)] += 1;
        if self.kept.len() < MOST {
            self.kept.push((example, is_wrong));
        } else if let Some(place) =
            self.kept.get_mut(self.rng.usize(..self.counts.iter().sum::<usize>()))
        {
            *place = (example, is_wrong);
        }
    }
}

impl Sample<f64> {
    /// Calibrates these logits. Without any, they are left as they are.
    pub fn calibration(&self) -> Calibration {
        let (logits, wrong): (Vec<_>, Vec<_>) = self.kept.iter().copied().unzip();
        if logits.is_empty() {
            return Calibration { slope: 1.0, intercept: 0.0 };
        }
        calibrate(&logits, &wrong)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_is_bounded_and_even() {
        let mut sample = Sample::new(0);
        (0..4 * MOST).for_each(|at| sample.offer((), at >= 3 * MOST));
        assert_eq!((sample.kept.len(), sample.counts), (MOST, [3 * MOST, MOST]));
        let late = sample.kept.iter().filter(|it| it.1).count() as f64 / MOST as f64;
        assert!((late - 0.25).abs() < 0.01, "{late}");
    }
}
