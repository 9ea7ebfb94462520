//! The lower tail of a binomial distribution, kept up to date as answers are added.

pub(super) struct Tail {
    /// This is the chance that one answer is wrong. It is above 0 and below 1.
    rate: f64,
    answers: f64,
    wrong: f64,
    /// This is the log of the chance of exactly so many wrong answers. Far from the mean the chance
    /// itself would underflow, and never come back.
    log_mass: f64,
    /// This is the chance of so many wrong answers or fewer. Its error is absolute, so a tiny one
    /// is only "about 0".
    pub chance: f64,
}

impl Tail {
    /// Starts with no answers.
    pub fn new(rate: f64) -> Self {
        Self { rate, answers: 0.0, wrong: 0.0, log_mass: 0.0, chance: 1.0 }
    }

    /// Adds an answer. With F the tail and f the mass, F(w; n + 1) = F(w; n) − rate · f(w; n).
    pub fn add(&mut self, is_wrong: bool) {
        self.chance -= self.rate * self.log_mass.exp();
        self.answers += 1.0;
        let right = self.answers - self.wrong;
        self.log_mass += (self.answers / right * (1.0 - self.rate)).ln();
        if is_wrong {
            self.wrong += 1.0;
            self.log_mass += (right / self.wrong * self.rate / (1.0 - self.rate)).ln();
            self.chance += self.log_mass.exp();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tail_equals_scipys_in_any_order_of_the_answers() {
        // Of scipy.stats.binom.cdf(wrong, answers, rate), in SciPy 1.17.1.
        for (answers, wrong, rate, chance) in [
            (46, 0, 0.1, 0.007855167211),
            (100, 3, 0.1, 0.007836487121),
            (200, 15, 0.1, 0.143075434),
            (7, 7, 0.3, 1.0),
            (1_000, 480, 0.5, 0.1087241466),
            (100_000, 9_800, 0.1, 0.01752532474),
            (100_000, 70, 0.001, 0.0009667927349),
            (1_000_000, 989_800, 0.99, 0.02274249736),
        ] {
            let wrong_first = Vec::from_iter((0..answers).map(|at| at < wrong));
            let (mut wrong_last, mut mixed) = (wrong_first.clone(), wrong_first.clone());
            wrong_last.reverse();
            fastrand::Rng::with_seed(0).shuffle(&mut mixed);
            for order in [wrong_first, wrong_last, mixed] {
                let mut tail = Tail::new(rate);
                order.into_iter().for_each(|is_wrong| tail.add(is_wrong));
                let got = tail.chance;
                assert!((got / chance - 1.0).abs() < 1e-6, "{wrong} of {answers}: {got}");
            }
        }
    }
}
