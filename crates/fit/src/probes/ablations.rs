//! What a probe's skill depends on, in the first set.

use anyhow::Result;
use gramlens_probe::{DEFAULT_BLOCKS, DEFAULT_HIDDEN_LAYERS, DEFAULT_WIDTH, Network, Pooling};

use super::comparison::HEADLINE;
use super::data::{Split, fixed_block};
use super::figures::{Figures, Place};
use super::learner::{LINEAR, Learner, Reading};
use super::{ANSWER_PROBE, COMBINED, LOG_PROB, NO_STATES, QUESTION_PROBE, Study};

const FEWEST_LABELS: usize = 100;
const FRACTIONS: [f64; 5] = [0.05, 0.25, 0.5, 0.75, 1.0];
const MLP_WIDTHS: [usize; 4] = [128, DEFAULT_WIDTH, 512, 1024];
/// These are pairs of a width and a depth.
const TRANSFORMERS: [(usize, usize); 3] = [(64, 1), (128, 2), (DEFAULT_WIDTH, DEFAULT_BLOCKS)];

/// The ablations run on the first set, if it has enough labels to train on.
pub struct Ablations<'a> {
    study: Study<'a>,
    name: &'a str,
    answers: Vec<usize>,
    folds: Vec<Split>,
}

type Run<'a> = fn(&Ablations<'a>, &mut Figures) -> Result<()>;

fn mlp(pooling: Pooling, width: usize) -> Network {
    Network::Mlp { pooling, hidden: vec![width; DEFAULT_HIDDEN_LAYERS] }
}

fn of_answer(network: Network) -> Learner {
    Learner::probe(Reading::Span { network, reach: 1.0 })
}

impl<'a> Ablations<'a> {
    /// These are the ablations by name, with the slowest last.
    pub const ALL: [(&'static str, Run<'a>); 5] = [
        ("number of labels", Self::labels),
        ("layer", Self::layer),
        ("fraction of the answer", Self::fraction),
        ("pooling", Self::pooling),
        ("architecture and size", Self::architecture),
    ];

    /// Prepares the ablations on the set's first `most` questions.
    pub fn new(study: Study<'a>, name: &'a str, most: usize) -> Result<Self> {
        let answers = study.data.of_set(0, most);
        Ok(Self { study, name, folds: study.data.folds(&answers, study.seed)?, answers })
    }

    fn place(&self, experiment: &'static str, method: &str, setting: impl ToString) -> Place {
        Place::new(experiment, self.name).of(method).at(setting)
    }

    fn judge(&self, place: Place, learner: &Learner, figures: &mut Figures) -> Result<()> {
        let scored = self.study.score(learner, &self.folds)?;
        figures.judge(&place, self.study.data, &scored, &self.answers);
        Ok(())
    }

    /// No probe is made much wider than the model that it reads.
    fn widest(&self) -> usize {
        self.study.data.model.width.next_power_of_two().max(64)
    }

    /// Each fold trains on a random part of the others, which doubles until it is all of them.
    fn labels(&self, figures: &mut Figures) -> Result<()> {
        let Study { data, seed, .. } = self.study;
        let all = self.folds.iter().map(|fold| fold.train.len()).min().unwrap_or(0);
        let counts = (0..).map(|times| FEWEST_LABELS << times).take_while(|&count| count < all);
        for count in counts.map(Some).chain([None]) {
            let part = |Split { train, test }: &Split| {
                let mut train = train.clone();
                fastrand::Rng::with_seed(seed).shuffle(&mut train);
                train.truncate(count.unwrap_or(usize::MAX));
                train.sort_unstable();
                Split { train, test: test.clone() }
            };
            let (splits, count) =
                (Vec::from_iter(self.folds.iter().map(part)), count.unwrap_or(all));
            if splits.iter().any(|it| data.folds(&it.train, seed).is_err()) {
                figures.notes.push(format!(
                    "{count} labels are too few to train on, or have too few of one kind."
                ));
                continue;
            }
            for (method, learner) in [
                (COMBINED, Learner::COMBINED),
                (ANSWER_PROBE, Learner::ANSWER),
                (NO_STATES, Learner::features(false, true, true)),
                (LOG_PROB, Learner::features(false, true, false)),
            ] {
                let (place, scored) = (
                    self.place("training_labels", method, count),
                    self.study.score(&learner, &splits)?,
                );
                figures.judge(&place, data, &scored, &self.answers);
            }
        }
        Ok(())
    }

    fn layer(&self, figures: &mut Figures) -> Result<()> {
        for (method, of_response) in [(ANSWER_PROBE, true), (QUESTION_PROBE, false)] {
            for block in 0..self.study.data.model.blocks {
                let learner = Learner::probe(Reading::Last { of_response, block: Some(block) });
                self.judge(self.place("layer", method, block), &learner, figures)?;
            }
        }
        Ok(())
    }

    fn fraction(&self, figures: &mut Figures) -> Result<()> {
        // Not from the span, where the prompt's last token may have merged with the response.
        let block = Some(fixed_block(&self.study.data.model));
        let none = (0.0, Reading::Last { of_response: false, block });
        let some = FRACTIONS.map(|reach| (reach, Reading::Span { network: LINEAR, reach }));
        [none].into_iter().chain(some).try_for_each(|(reach, reading)| {
            self.judge(
                self.place("fraction", ANSWER_PROBE, reach),
                &Learner::probe(reading),
                figures,
            )
        })
    }

    fn pooling(&self, figures: &mut Figures) -> Result<()> {
        use Pooling::{Last, Max, Mean, Pca};
        for (name, pooling) in [("last", Last), ("mean", Mean), ("max", Max), ("pca", Pca)] {
            for network in
                [Network::Linear { pooling }, mlp(pooling, DEFAULT_WIDTH.min(self.widest()))]
            {
                let place = self.place("pooling", network.architecture(), name);
                self.judge(place, &of_answer(network), figures)?;
            }
        }
        Ok(())
    }

    /// Compares the networks on the first fold alone, as a transformer is slow to fit.
    fn architecture(&self, figures: &mut Figures) -> Result<()> {
        let Self { study, answers, folds, .. } = self;
        let linear = study.score(&of_answer(LINEAR), &folds[..1])?;
        figures.judge(&self.place("architecture", "linear", ""), study.data, &linear, answers);
        let mlps =
            MLP_WIDTHS.map(|width| (width, DEFAULT_HIDDEN_LAYERS, mlp(Pooling::Last, width)));
        let transformers = TRANSFORMERS
            .map(|(width, layers)| (width, layers, Network::Transformer { width, layers }));
        let networks = mlps.into_iter().chain(transformers).filter(|it| it.0 <= self.widest());
        for (width, depth, network) in networks {
            let place =
                self.place("architecture", network.architecture(), format!("{depth} x {width}"));
            let scored = study.score(&of_answer(network), &folds[..1])?;
            figures.judge(&place, study.data, &scored, answers);
            figures.compare((&place, "lead_over_linear"), study.data, [&scored, &linear], answers);
        }
        Ok(())
    }

    /// Adds this model's part of the comparison of models.
    pub fn model(&self, model: &str, figures: &mut Figures) -> Result<()> {
        let accuracy = self.study.data.labels(&self.answers).accuracy();
        figures.add(&self.place("model", "", model), "accuracy", accuracy, self.answers.len());
        HEADLINE
            .iter()
            .try_for_each(|it| self.judge(self.place("model", it.0, model), &it.1, figures))
    }
}
