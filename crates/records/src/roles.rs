//! The keys that mean something to gramlens, and what each of them holds.

/// A cell of a table is text. A shape says what else that text may stand for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Text,
    /// This is a text that names something, so a word for "missing" is none.
    Name,
    Flag,
    Number,
    /// This is a whole number.
    Count,
    /// This is a list or an object.
    Structure,
    /// This is a text, or a list of texts.
    Texts,
    /// This is a text, or a list of messages or of their parts.
    Parts,
}

/// These keys are the user's to give. Messages offer them as the roles of `--key`.
const GIVEN: [(&str, Shape); 20] = [
    ("id", Shape::Text),
    ("question_id", Shape::Name),
    ("question", Shape::Text),
    ("prompt", Shape::Text),
    ("system", Shape::Parts),
    ("messages", Shape::Structure),
    ("response", Shape::Text),
    ("answer", Shape::Texts),
    ("references", Shape::Texts),
    ("options", Shape::Structure),
    ("alternatives", Shape::Structure),
    ("context", Shape::Texts),
    ("correct", Shape::Flag),
    (crate::spans::SPANS_KEY, Shape::Structure),
    ("risk", Shape::Number),
    ("tools", Shape::Structure),
    ("chat_template_kwargs", Shape::Structure),
    ("tokens", Shape::Structure),
    ("variants", Shape::Structure),
    ("response_start", Shape::Count),
];

/// Data sets, the logs of chat APIs and gramlens itself write these keys.
const WRITTEN: &[(&str, Shape)] = &[
    ("passage", Shape::Texts),
    ("knowledge", Shape::Texts),
    ("request", Shape::Structure),
    ("choices", Shape::Structure),
    ("conversation", Shape::Structure),
    ("conversations", Shape::Structure),
    ("instructions", Shape::Text),
    ("input", Shape::Parts),
    ("output", Shape::Parts),
    ("content", Shape::Parts),
    ("reasoning_content", Shape::Text),
    (crate::CONTEXT_KEY, Shape::Text),
    ("finish_reason", Shape::Name),
    ("labelled_by", Shape::Text),
    ("answered_by", Shape::Text),
    ("seen_in_training", Shape::Flag),
    ("error", Shape::Flag),
    ("warnings", Shape::Structure),
    ("token_count", Shape::Count),
    ("layers", Shape::Structure),
    ("hidden_score", Shape::Structure),
    ("matrix_entropy", Shape::Structure),
    ("attention_score", Shape::Structure),
    ("log_prob", Shape::Structure),
    ("log_prob.mean", Shape::Number),
    ("log_prob.min", Shape::Number),
    ("log_prob.entropy", Shape::Number),
    ("log_prob.answer_mean", Shape::Number),
    ("log_prob.answer_min", Shape::Number),
    ("log_prob.answer_entropy", Shape::Number),
    ("normalized", Shape::Structure),
    ("normalized.hidden_score", Shape::Structure),
    ("normalized.matrix_entropy", Shape::Structure),
    ("normalized.attention_score", Shape::Structure),
    ("normalized.log_prob", Shape::Number),
    ("numbers", Shape::Structure),
    ("model_alternatives", Shape::Structure),
    ("spectrum", Shape::Structure),
    ("per_token", Shape::Structure),
    ("token_risks", Shape::Structure),
    ("sentence_risks", Shape::Structure),
];

/// Lists every role with its shape.
pub(crate) fn all() -> impl Iterator<Item = (&'static str, Shape)> {
    GIVEN.iter().chain(WRITTEN).copied()
}

/// Gives the shape of a key, if the key is a role.
pub(crate) fn shape(key: &str) -> Option<Shape> {
    all().find_map(|(role, shape)| (role == key).then_some(shape))
}

/// Lists the roles that a message offers.
pub(crate) fn offered() -> String {
    GIVEN.map(|(role, _)| role).join(", ")
}
