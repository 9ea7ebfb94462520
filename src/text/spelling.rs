//! The text of generated tokens, one at a time.

use super::Encoder;
use super::tokenizer::{TextStream, Tokenizer};

/// Without a tokenizer, it gives no text.
pub(crate) struct Speller<'e>(Option<(&'e Tokenizer, TextStream<'e>)>);

impl Encoder {
    pub fn speller(&self) -> Speller<'_> {
        Speller(self.text.as_ref().ok().map(|(_, tokenizer)| (tokenizer, tokenizer.text_stream())))
    }
}

impl Speller<'_> {
    /// Gives the characters that this token completes, as [`Encoder::decode`] would write them.
    pub fn spell(&mut self, token: u32) -> String {
        let Some((tokenizer, stream)) = self.0.as_mut().filter(|it| it.0.is_shown(token)) else {
            return String::new();
        };
        stream.step(token).map(Option::unwrap_or_default).unwrap_or_else(|_| {
            // A stray byte has spoilt characters that were given already, so the text starts anew.
            *stream = tokenizer.text_stream();
            char::REPLACEMENT_CHARACTER.into()
        })
    }
}
