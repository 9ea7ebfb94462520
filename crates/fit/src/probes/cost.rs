//! The FLOPs that a detector adds to generating the greedy answer, for one question.
//!
//! Each method may share all that generation has computed: the prompt, the states and the
//! log-probabilities. Attention's own products are left out, as they are in `bench`.

use std::ops::Range;

use gramlens_probe::Marks;
use serde::{Deserialize, Serialize};

/// This is all that the study needs to know about a model.
#[derive(Clone, Copy)]
pub struct ModelSize {
    pub width: usize,
    pub blocks: usize,
    /// One token's weight products take so many FLOPs in all the blocks together.
    pub row_flops: f64,
    /// One token's logits take so many FLOPs in the language-model head.
    pub head_flops: f64,
}

/// These are the sizes of an answered question.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub question: Range<usize>,
    pub response: Range<usize>,
    /// This counts all tokens, with the opening and with what closes the turn.
    pub total: usize,
    pub variants: usize,
    /// This counts the rows that only the variants have.
    pub variant_rows: usize,
}

fn rows(model: &ModelSize, count: usize) -> f64 {
    count as f64 * model.row_flops
}

/// Counts the FLOPs of decoding so many tokens after an answer's first, whose logits come with the
/// prompt. The last of them ends the answer.
pub fn decoding(model: &ModelSize, tokens: usize) -> f64 {
    rows(model, tokens) + tokens as f64 * model.head_flops
}

impl Tokens {
    /// Makes the sizes of an answer without variants.
    pub fn new(marks: &Marks, total: usize) -> Self {
        let Marks { question, response } = marks.clone();
        Self { question, response, total, variants: 0, variant_rows: 0 }
    }

    pub fn marks(&self) -> Marks {
        Marks { question: self.question.clone(), response: self.response.clone() }
    }

    /// Counts the FLOPs of the prompt. The opening is computed once for all questions, and is not
    /// counted.
    pub fn prompt(&self, model: &ModelSize) -> f64 {
        rows(model, self.question.len()) + model.head_flops
    }

    pub fn generation(&self, model: &ModelSize) -> f64 {
        self.prompt(model) + decoding(model, self.response.len())
    }

    /// Counts the FLOPs of the variants' rows and, for log-probabilities, of their logits.
    pub fn variants(&self, model: &ModelSize, has_log_prob: bool) -> f64 {
        if has_log_prob {
            decoding(model, self.variant_rows)
        } else {
            rows(model, self.variant_rows)
        }
    }

    /// Counts the FLOPs of the rows that close the turn, which generation never computes.
    pub fn closing(&self, model: &ModelSize) -> f64 {
        rows(model, self.total - self.response.end)
    }

    /// Counts the FLOPs at one layer of a Gram matrix, its Cholesky factor and its tridiagonal
    /// form.
    pub fn gram(&self, model: &ModelSize) -> f64 {
        let (order, width) = (self.total as f64, model.width as f64);
        order * order * width + 5.0 / 3.0 * order.min(width).powi(3)
    }
}
