//! Statistics and risks from someone else's activations.
//!
//! A step copies the rows that a spec reads into slots. Scoring gathers a request's slots, block by
//! block, and hands them to the recorder that the engine's own pass uses.

mod builder;
mod ledger;
mod marks;
mod request;
mod slots;
mod step;
mod store;
mod view;

use std::any::Any;
use std::fmt;

pub use self::builder::ObserverBuilder;
use self::ledger::Ledger;
pub use self::marks::{Observed, Segment};
use self::request::{Prepared, prepare};
use self::step::Step;
use self::store::{AnyStore, Shape};
#[cfg(feature = "python")]
pub(crate) use self::view::row_major;
pub use self::view::{Attention, Scalar, View};
use crate::backend::Prediction;
use crate::backend::cuda::CallerStream;
use crate::error::{Error, Result};
use crate::limits;
use crate::plan::Sequences;
use crate::readout::Readout;
use crate::recorder::PassOutput;
use crate::scores::Scores;

/// Gives an [`Engine`](crate::Engine)'s scores for a model that you run yourself.
///
/// Each forward pass is a *step*: [`begin`](Self::begin), then each block's
/// [`attention`](Self::attention) and [`states`](Self::states), then [`end`](Self::end). Between
/// steps, [`score`](Self::score) a sequence, and [`remove`](Self::remove) it when it has left.
/// On a GPU a step only queues work on your stream, and `score` waits for it.
///
/// A wrong shape, device or order of calls is an [`Error::Usage`], and changes nothing. Trouble with
/// one sequence fails no step: it is that sequence's result in `score`.
///
/// ```
/// use gramlens::{Observed, Observer, Segment, Spec, Statistic, View};
///
/// // One block of width 2, and a sequence of two tokens.
/// let spec = Spec::default().statistics([Statistic::MatrixEntropy]);
/// let mut observer = Observer::builder(1, 2).spec(&spec).build()?;
/// observer.begin(&[Segment::new(7, 0..2, 0)])?;
/// observer.states(0, &View::new(&[1f32, 0.0, 0.0, 1.0], &[2, 2])?)?;
/// observer.end()?;
///
/// let scores = observer.score(&[Observed::new(7)])?.remove(0)?;
/// let entropy = scores.values(Statistic::MatrixEntropy).unwrap()[0].unwrap();
/// assert!((entropy - 2f64.ln()).abs() < 1e-12);
/// observer.remove(7)?;
/// # Ok::<(), gramlens::Error>(())
/// ```
pub struct Observer {
    readout: Readout<'static>,
    layers: usize,
    head_width: usize,
    shape: Shape,
    ledger: Ledger,
    step: Option<Step>,
    store: Box<dyn AnyStore>,
    stream: Option<CallerStream>,
    /// The object that keeps the stream alive. It is dropped after the store, which uses that
    /// stream.
    _owner: Option<Box<dyn Any + Send>>,
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Usage(message.into()))
}

impl Observer {
    /// Starts to build an observer for a model with `layers` blocks, whose residual stream has this
    /// width.
    pub fn builder(layers: usize, width: usize) -> ObserverBuilder {
        ObserverBuilder::new(layers, width)
    }

    /// Whether a step needs this block's [`states`](Self::states). Others are ignored.
    pub fn reads_states(&self, layer: usize) -> bool {
        self.shape.blocks[0].contains(&layer)
    }

    /// Whether a step needs this block's [`attention`](Self::attention). Others are ignored.
    pub fn reads_attention(&self, layer: usize) -> bool {
        self.shape.blocks[1].contains(&layer)
    }

    /// Whether a score needs the host's [`log_probs`](Self::log_probs), or would show them.
    pub fn reads_log_probs(&self) -> bool {
        self.readout.wanted.head.is_some()
    }

    /// Takes the log-probabilities of a sequence's tokens from `position` on, each given the tokens
    /// before it, and perhaps the entropies of their distributions. Both are of the model's own
    /// distribution, before a temperature, in natural logarithms. They may come before their rows.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] if no step has had the sequence, or if the two lengths differ.
    pub fn log_probs(
        &mut self,
        id: u64,
        position: usize,
        log_probs: &[f32],
        entropies: Option<&[f32]>,
    ) -> Result<()> {
        let count = log_probs.len();
        if entropies.is_some_and(|it| it.len() != count) {
            return refuse(format!("{count} log-probabilities need as many entropies"));
        }
        if position.saturating_add(count) > limits::POSITIONS {
            return refuse(format!(
                "position {position} is past the limit of {}",
                limits::POSITIONS
            ));
        }
        let is_read = self.reads_log_probs();
        let given = log_probs.iter().enumerate().filter(|_| is_read).map(|(at, &log_prob)| {
            let entropy = entropies.map_or(f32::NAN, |it| it[at]);
            (position + at, Prediction { token: 0, log_prob, entropy })
        });
        self.ledger.get_mut(id)?.log_probs.extend(given);
        Ok(())
    }

    /// Starts sequence `id` with the first `len` positions of sequence `from`, for a host that does
    /// not compute them again: a variant, another sample, or a cached prefix. It copies no row.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] during a step, if `from` is unknown or shorter, or if `id` is in use.
    pub fn fork(&mut self, from: u64, id: u64, len: usize) -> Result<()> {
        self.between_steps("fork")?.fork(from, id, len)
    }

    /// How many positions a sequence has so far, if there is one of that id.
    pub fn positions(&self, id: u64) -> Option<usize> {
        self.ledger.get(id).ok().map(|track| track.len)
    }

    /// Forgets a sequence's positions from `len` on, with their log-probabilities: rejected draft
    /// tokens, or those of a preempted sequence that will be shown again.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] during a step, or if the sequence is unknown or shorter.
    pub fn truncate(&mut self, id: u64, len: usize) -> Result<()> {
        self.between_steps("truncate")?.truncate(id, len)
    }

    /// Frees a sequence's rows and its id, if there is one of that id.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] during a step.
    pub fn remove(&mut self, id: u64) -> Result<()> {
        self.between_steps("remove").map(|ledger| ledger.remove(id))
    }

    /// Scores each request by the rows observed so far. Its sequences stay, and may go on. The
    /// results are in the order of the requests, and one that fails loses no other.
    ///
    /// # Errors
    ///
    /// The whole call fails with [`Error::Usage`] during a step. A request fails with that for an
    /// unknown id, with [`Error::Request`] if rows or marks that it needs are missing, with
    /// [`Error::OutOfMemory`] if it did not fit the budget, or with [`Error::Device`].
    pub fn score(&mut self, requests: &[Observed]) -> Result<Vec<Result<Scores>>> {
        self.between_steps("score")?;
        let mut results = Vec::with_capacity(requests.len());
        let (mut batch, mut rows) = (Vec::new(), 0);
        for (at, request) in requests.iter().enumerate() {
            let prepared = prepare(request, &self.ledger, &self.readout);
            let read = prepared.iter().flat_map(|it| {
                it.read
                    .sequences
                    .iter()
                    .chain(probed(it))
                    .chain(it.read.tapping.as_ref().map(|it| &it.sequence))
            });
            rows += read.map(|it| it.tokens.len()).sum::<usize>().max(1);
            batch.push(prepared);
            if rows >= self.store.tuning().batch_rows || at + 1 == requests.len() {
                results.extend(self.score_batch(std::mem::take(&mut batch)));
                rows = 0;
            }
        }
        Ok(results)
    }

    fn score_batch(&mut self, batch: Vec<Result<Prepared>>) -> Vec<Result<Scores>> {
        let (mut reports, mut reads, mut predictions) = (Vec::new(), Vec::new(), Vec::new());
        let refusals = batch.into_iter().map(|prepared| {
            let Prepared { report, read, predictions: own } = prepared?;
            reports.push(report);
            reads.push(read);
            predictions.extend(own);
            Ok(())
        });
        let refusals: Vec<Result<()>> = refusals.collect();

        let wanted = &self.readout.wanted;
        let sequences = Sequences::new(&reads, wanted);
        let output = match sequences.keys(wanted).next() {
            Some(_) => self.store.score(&sequences, wanted),
            None => Ok(Default::default()),
        };
        let mut scores = output.map(|(it, tapped)| {
            self.readout.batch(&reports, &tapped, PassOutput { predictions, ..it }).into_iter()
        });
        let mut next = |()| match &mut scores {
            Ok(scores) => Ok(scores.next().expect("each prepared request has its scores")),
            Err(error) => Err(error.clone()),
        };
        refusals.into_iter().map(|it| it.and_then(&mut next)).collect()
    }

    fn between_steps(&mut self, action: &str) -> Result<&mut Ledger> {
        match self.step {
            Some(_) => refuse(format!("cannot {action} during a step: end the step first")),
            None => Ok(&mut self.ledger),
        }
    }
}

fn probed(prepared: &Prepared) -> Option<&crate::sequence::Sequence> {
    prepared.read.probed.as_ref().map(|it| &it.sequence)
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Observer");
        fields.field("layers", &self.layers).field("spec", &self.readout.spec);
        fields.finish_non_exhaustive()
    }
}
