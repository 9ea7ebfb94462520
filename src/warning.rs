//! What a reader of a result should know about it.

/// A caveat on a request's scores.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Warning {
    code: &'static str,
    message: String,
    #[serde(skip)]
    pub(crate) is_unlike_training: bool,
}

impl Warning {
    pub(crate) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_unlike_training: false }
    }

    /// Makes a warning that the probe was trained with `what`, and that this request differs.
    pub(crate) fn unlike_training(code: &'static str, what: &str) -> Self {
        let message = format!("the probe was trained with {what}, so its risk may be off");
        Self { code, message, is_unlike_training: true }
    }

    /// Adds this warning to the list, unless one with its code is there already.
    pub(crate) fn add_once(self, warnings: &mut Vec<Self>) {
        if warnings.iter().all(|other| other.code != self.code) {
            warnings.push(self);
        }
    }

    /// A stable name for programs, such as `near_singular`.
    pub fn code(&self) -> &str {
        self.code
    }

    /// A sentence for people. Its wording may change.
    pub fn message(&self) -> &str {
        &self.message
    }
}
