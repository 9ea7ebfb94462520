//! The statistics, and the ways to make the variants that they are compared across.

/// What can be computed. The first three are one number for each layer, where H is the residual
/// stream after a block, over a span of m tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Statistic {
    /// (1/m) log det(H Hᵀ).
    HiddenScore,
    /// The entropy of the eigenvalues of H Hᵀ, as shares of their sum.
    MatrixEntropy,
    /// The mean over heads and tokens of the log attention that a token pays to itself.
    AttentionScore,
    /// How likely the model finds the response and the answer: see [`Scores::log_prob`](crate::Scores::log_prob).
    LogProb,
    /// The eigenvalues of H Hᵀ: see [`Scores::spectrum`](crate::Scores::spectrum).
    Spectrum,
    /// Each token's shares of the scores: see [`Scores::per_token`](crate::Scores::per_token).
    PerToken,
}

impl Statistic {
    pub(crate) const GEOMETRIC: [Self; 3] =
        [Self::HiddenScore, Self::MatrixEntropy, Self::AttentionScore];

    pub(crate) const OTHERS: [Self; 3] = [Self::LogProb, Self::Spectrum, Self::PerToken];

    /// The statistic's key in a result.
    pub fn name(self) -> &'static str {
        match self {
            Self::HiddenScore => "hidden_score",
            Self::MatrixEntropy => "matrix_entropy",
            Self::AttentionScore => "attention_score",
            Self::LogProb => "log_prob",
            Self::Spectrum => "spectrum",
            Self::PerToken => "per_token",
        }
    }
}

/// How to make the variants of a request that is text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Perturb {
    /// Each number of the response is scored as an answer, in place of the request's own: see
    /// [`Scores::numbers`](crate::Scores::numbers).
    Numbers,
    /// An answer without alternatives gets the model's next most likely continuations.
    Model,
}
