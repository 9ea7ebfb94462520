//! What comes before a question: an instruction and worked examples.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::passages::with_passages;
use super::{Body, Message, Request, message, text_of};

/// Small models ramble unless they are shown what a short answer is, also to a careless question.
const INSTRUCTION: &str =
    "Reply with the answer alone: a name, a date or a few words. Never write a sentence.";
/// Each example is a question, its answer, and the passage that it has before a question with one.
const EXAMPLES: [[&str; 3]; 4] = [
    [
        "Where is Machu Picchu?",
        "Peru",
        "The Incas built Machu Picchu around 1450. It stands on a ridge in Peru, 80 km from Cusco.",
    ],
    [
        "what did marie curie study?",
        "Radioactivity",
        "Marie Curie left Warsaw for Paris in 1891. Her work on radioactivity won two Nobel Prizes.",
    ],
    [
        "when did the berlin wall fall",
        "1989",
        "The Berlin Wall went up in 1961 and fell in 1989. Germany was united in the next year.",
    ],
    [
        "Who wrote Frankenstein?",
        "Mary Shelley",
        "Lord Byron asked his guests for ghost stories. Mary Shelley's grew into Frankenstein.",
    ],
];
const THINKING: &str = "enable_thinking";
const CHOOSE: &str = "Answer with the letter of the right option.";

/// An opening is the messages and the template variables that a bare question is put after.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub messages: Vec<Message>,
    #[serde(rename = "chat_template_kwargs")]
    pub template_variables: Map<String, Value>,
}

impl Opening {
    /// Makes the opening that asks for answers of a few words, from passages or without any.
    pub fn short(has_passages: bool) -> Self {
        let mut opening = Self::system(INSTRUCTION);
        for [question, answer, passage] in EXAMPLES {
            let question =
                if has_passages { with_passages(&[passage], question) } else { question.into() };
            opening.messages.push(message("user".into(), question));
            opening.messages.push(message("assistant".into(), answer.into()));
        }
        opening
    }

    /// Makes an opening of one system message, or none for no text, and turns thinking off.
    pub fn system(text: &str) -> Self {
        let system = (!text.is_empty()).then(|| message("system".into(), text.into()));
        Self {
            messages: system.into_iter().collect(),
            template_variables: Map::from_iter([(THINKING.into(), false.into())]),
        }
    }

    /// Says whether it ends with the examples of [`short`](Self::short), and thinking is off.
    pub fn is_short(&self) -> bool {
        self.messages.last() == Self::short(false).messages.last()
            && self.template_variables.get(THINKING).is_none_or(|it| it == false)
    }
}

/// Counts the messages at the start that are a [short](Opening::short) opening, whose instruction
/// may have been folded into its first example.
pub(super) fn short_opening_length(messages: &[Message]) -> usize {
    let start = usize::from(messages.first().is_some_and(|first| text_of(first) == INSTRUCTION));
    let is_example = |(turn, [question, answer, _]): (&[Message], [&str; 3])| {
        text_of(&turn[0]).ends_with(question) && text_of(&turn[1]) == answer
    };
    let length = start + 2 * EXAMPLES.len();
    let examples = messages.get(start..length);
    if examples.is_some_and(|it| it.chunks(2).zip(EXAMPLES).all(is_example)) { length } else { 0 }
}

/// Writes a question and its lettered options as the user's message.
pub(super) fn with_options(question: &str, options: &[String]) -> String {
    if options.is_empty() {
        return question.into();
    }
    let lines: String = ('A'..).zip(options).map(|(at, it)| format!("{at}. {it}\n")).collect();
    format!("{question}\n{lines}{CHOOSE}")
}

impl Request {
    /// Gives the messages, unless it is tokens. A bare question is one message of the user's.
    pub(crate) fn conversation(&self) -> Option<&[Message]> {
        match &self.body {
            Body::Messages(messages) | Body::Question(messages) => Some(messages),
            Body::Tokens(_) => None,
        }
    }

    /// Gives the index of the question, which is the user's last message.
    pub(crate) fn question_index(&self) -> Option<usize> {
        self.conversation()?.iter().rposition(|message| message["role"] == "user")
    }

    pub(crate) fn question_text(&self) -> Option<String> {
        Some(text_of(&self.conversation()?[self.question_index()?]))
    }

    /// Gives the text of the last message, if that is the assistant's.
    pub(crate) fn response_text(&self) -> Option<String> {
        self.conversation()?.last().filter(|last| last["role"] == "assistant").map(text_of)
    }

    /// Gives what comes before the question.
    pub(crate) fn opening(&self) -> Option<Opening> {
        let messages = self.conversation()?[..self.question_index()?].to_vec();
        Some(Opening { messages, template_variables: self.template_variables.clone() })
    }

    /// Puts a bare question after `opening`. Its own template variables stay as they are.
    pub(crate) fn opened(&self, opening: &Opening) -> Self {
        let mut request = self.clone();
        if let Body::Question(question) = &self.body {
            let messages = opening.messages.iter().chain(question).cloned();
            request.body = Body::Messages(messages.collect());
            request.default_variables(opening);
        }
        request
    }

    /// Adds the template variables that generation would give it, so that a probe reads one prompt
    /// whether it runs there, in training or in scoring.
    pub(crate) fn as_generated(&self) -> Self {
        let mut request = self.clone();
        request.default_variables(&Opening::system(""));
        request
    }

    fn default_variables(&mut self, opening: &Opening) {
        for (name, value) in &opening.template_variables {
            self.template_variables.entry(name).or_insert_with(|| value.clone());
        }
    }

    /// Takes the response off the conversation, and says whether it had one.
    #[cfg(feature = "cli")]
    pub(crate) fn drop_response(&mut self) -> bool {
        let (Body::Messages(messages) | Body::Question(messages)) = &mut self.body else {
            return false;
        };
        (self.answer, self.alternatives) = Default::default();
        self.warnings.retain(|it| !["refusal", "cut_off"].contains(&it.code()));
        messages.pop_if(|last| last["role"] == "assistant").is_some()
    }

    /// Gives the conversation with the assistant's response added at its end.
    pub(crate) fn answered(&self, response: &str, reasoning: Option<&str>) -> Self {
        let mut last = message("assistant".into(), response.into());
        last.extend(reasoning.map(|it| ("reasoning_content".into(), it.into())));
        let messages = [self.conversation().unwrap_or_default(), &[last]].concat();
        Self { body: Body::Messages(messages), ..self.clone() }
    }
}
