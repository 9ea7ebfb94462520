//! Finds the text model among a checkpoint's tensors, which may also be those of a vision tower.

/// The text model is the one with this module. What stands before the name is its prefix.
pub(super) const EMBEDDING: &str = "embed_tokens";
/// The language-model head, which stands outside that prefix.
pub(super) const HEAD: &str = "lm_head";
/// How the names of the text model's tensors start, after the prefix.
const TEXT: [&str; 5] =
    ["embed_tokens.", "embed_tokens_per_layer.", "layers.", "norm.", "per_layer_"];

pub(super) struct Prefixes {
    pub text: String,
    /// `None` if there is no head, or if it is not wanted.
    pub head: Option<String>,
}

impl Prefixes {
    /// Gives `None` if no tensor is an embedding.
    pub fn find<'a>(names: impl Iterator<Item = &'a str> + Clone, with_head: bool) -> Option<Self> {
        // Layers that predict several tokens ahead may have an embedding and a head of their own.
        let names = names.filter(|name| !name.split('.').any(|word| word == "mtp"));
        let prefixes = |module| names.clone().filter_map(move |name| prefix_of(module, name));
        let text = prefixes(EMBEDDING).min_by_key(|prefix| prefix.len())?;
        // The text model's head belongs to the innermost module that holds the text model.
        let head = prefixes(HEAD).max_by_key(|prefix| (text.starts_with(prefix), prefix.len()));
        Some(Self { text: text.into(), head: head.filter(|_| with_head).map(Into::into) })
    }

    /// A tensor's name without its prefix, if the tensor is wanted.
    pub fn strip<'a>(&self, name: &'a str) -> Option<&'a str> {
        let in_head = self.head.as_ref().and_then(|prefix| name.strip_prefix(prefix));
        let in_text = name.strip_prefix(&self.text);
        let in_text = in_text.filter(|name| TEXT.iter().any(|start| name.starts_with(start)));
        in_text.or(in_head.filter(|name| is_of(HEAD, name)))
    }

    /// The name that a tensor has in the files.
    pub fn restore(&self, name: &str) -> String {
        let head = self.head.as_ref().filter(|_| is_of(HEAD, name));
        format!("{}{name}", head.unwrap_or(&self.text))
    }
}

/// Whether a tensor is one of a module's own.
pub(super) fn is_of(module: &str, name: &str) -> bool {
    name.strip_prefix(module).is_some_and(|rest| rest.starts_with('.'))
}

fn prefix_of<'a>(module: &str, name: &'a str) -> Option<&'a str> {
    let (path, _) = name.rsplit_once('.')?;
    path.strip_suffix(module).filter(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}
