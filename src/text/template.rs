//! A chat template: where a model keeps it, and the text that it makes of a conversation.

use std::collections::BTreeMap;

use gramlens_records::reasoning::answer_bytes;
use minijinja::{Environment, Value};
use serde_json::{Value as Json, json};

use super::dialect::Dialect;
use super::{budget, jinja, meter};
use crate::checkpoint::Files;
use crate::error::{Error, Result};
use crate::request::{Message, Request, text_of};

/// Which chat template to use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Template {
    /// The model's own.
    #[default]
    Model,
    /// This Jinja source, or JSON with it under `chat_template`.
    Source(String),
    /// For a base model: the messages' texts joined by newlines, with the special tokens that the
    /// tokenizer puts around any text.
    None,
}

/// Template sources by name.
pub(super) type Sources = BTreeMap<String, String>;

const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";
const PLAIN: &str = r#"{{ messages | map(attribute="content") | join("\n") }}"#;

/// Arguments of transformers' `apply_chat_template` that a template never sees as variables.
const RESERVED: [&str; 4] = ["messages", "tools", "chat_template", "continue_final_message"];

impl Template {
    /// Gives the templates' sources. There are none if the model's own is wanted and the model has
    /// none.
    pub(super) fn sources(&self, files: &Files, tokenizer_config: &Json) -> Result<Sources> {
        match self {
            Self::Source(source) => given_sources(source),
            Self::None => Ok([(DEFAULT.into(), PLAIN.into())].into()),
            Self::Model => model_sources(files, tokenizer_config),
        }
    }
}

/// Reads a template that the user gave: Jinja, or a JSON file in which a model keeps it.
fn given_sources(source: &str) -> Result<Sources> {
    let sources = match serde_json::from_str(source) {
        Ok(file) => sources_in(&file),
        Err(_) => [(DEFAULT.into(), source.into())].into(),
    };
    // It would render the same text for every request, and that text would be scored.
    if !sources.values().any(|source| source.contains("messages")) {
        return Err(Error::Model(
            "the given template never reads the conversation: write a chat template as for \
             transformers, with {% for message in messages %}"
                .into(),
        ));
    }
    Ok(sources)
}

fn model_sources(files: &Files, tokenizer_config: &Json) -> Result<Sources> {
    let read = |name| files.parse(name, "UTF-8", |text| String::from_utf8(text.into()));
    if let Some(source) = read("chat_template.jinja")? {
        let mut sources = Sources::from([(DEFAULT.into(), source)]);
        if let Some(source) = read("additional_chat_templates/tool_use.jinja")? {
            sources.insert(TOOL_USE.into(), source);
        }
        return Ok(sources);
    }
    let sources = sources_in(tokenizer_config);
    if !sources.is_empty() {
        return Ok(sources);
    }
    Ok(sources_in(&files.json("chat_template.json")?.unwrap_or_default()))
}

/// The `chat_template` of a JSON file: a string or a list of named templates.
fn sources_in(file: &Json) -> Sources {
    let named = |entry: &Json| {
        let name = entry["name"].as_str().filter(|name| [DEFAULT, TOOL_USE].contains(name))?;
        Some((name.to_owned(), entry["template"].as_str()?.to_owned()))
    };
    match &file["chat_template"] {
        Json::String(source) => [(DEFAULT.into(), source.clone())].into(),
        Json::Array(list) => list.iter().filter_map(named).collect(),
        _ => Sources::new(),
    }
}

/// Compiled templates.
pub(super) struct Renderer {
    env: Environment<'static>,
    dialects: BTreeMap<&'static str, Dialect>,
    /// Every conversation starts with this text once, whether or not the template writes it.
    start: Option<String>,
}

impl Renderer {
    pub fn new(
        sources: &Sources,
        special_tokens: &BTreeMap<String, String>,
        start: Option<&str>,
    ) -> Result<Self, minijinja::Error> {
        let mut env = jinja::environment();
        for (name, token) in special_tokens {
            env.add_global(name.clone(), token.clone());
        }
        env.add_global("add_generation_prompt", false);
        env.add_global("documents", ());
        env.add_global("tools", ());
        for (name, source) in sources {
            env.add_template_owned(name.clone(), meter::metered(name, &jinja::translate(source))?)?;
        }
        let dialect = |name: &'static str| {
            let render = |messages: Json| {
                let tools = (name == TOOL_USE).then(|| json!([]));
                let [messages, tools] = [messages, tools.into()].map(Value::from_serialize);
                budget::render(&env, name, [("messages", messages), ("tools", tools)]).ok()
            };
            (name, Dialect::of(&render))
        };
        let dialects = [DEFAULT, TOOL_USE].map(dialect).into();
        Ok(Self { env, dialects, start: start.map(String::from) })
    }

    /// Does the work that a request's variants share.
    pub fn prepare<'a>(
        &'a self,
        request: &'a Request,
        history: &[Message],
        last: &'a Message,
    ) -> Result<Conversation<'a>> {
        let variables = &request.template_variables;
        let is_set = |name: &&str| variables.get(*name).is_some_and(|value| value != false);
        if let Some(name) = RESERVED.into_iter().find(is_set) {
            return Err(Error::Request(format!(
                "{name:?} is no variable of a chat template: remove it from chat_template_kwargs"
            )));
        }
        let has_tool_use = self.env.get_template(TOOL_USE).is_ok();
        let name = if request.tools.is_some() && has_tool_use { TOOL_USE } else { DEFAULT };
        self.env.get_template(name).map_err(|_| {
            Error::Request(
                "the model's only chat template is for tools: pass --template FILE".into(),
            )
        })?;

        let dialect = self.dialects[name];
        let mut variables: BTreeMap<_, _> = (variables.iter())
            .map(|(name, value)| (name.as_str(), Value::from_serialize(value)))
            .collect();
        variables.insert("tools", Value::from_serialize(&request.tools));
        Ok(Conversation {
            env: &self.env,
            start: self.start.as_deref(),
            name,
            variables,
            dialect,
            history: history.iter().map(|message| dialect.translate(message, None)).collect(),
            last,
        })
    }
}

/// A conversation that lacks only the text of its response.
pub(super) struct Conversation<'a> {
    env: &'a Environment<'static>,
    start: Option<&'a str>,
    name: &'static str,
    variables: BTreeMap<&'a str, Value>,
    dialect: Dialect,
    history: Vec<Value>,
    last: &'a Message,
}

impl Conversation<'_> {
    /// Makes the template add the opening of the assistant's turn after the last message.
    pub fn prompting(mut self) -> Self {
        self.variables.insert("add_generation_prompt", true.into());
        self
    }

    pub fn render(&self, response: &str) -> Result<String> {
        let has_content = !response.is_empty() || self.last.contains_key("content");
        let last = self.dialect.translate(self.last, has_content.then_some(response));
        let messages = || self.history.iter().chain([&last]).cloned();
        let render = |messages: Value| {
            let variables = self.variables.clone().into_iter().chain([("messages", messages)]);
            budget::render(self.env, self.name, variables)
        };
        // A template that knows nothing of tool calls fails on a message without content.
        let with_content = |message: Value| match message.get_attr("content") {
            Ok(content) if content.is_undefined() => {
                minijinja::context! { content => "", ..message }
            }
            _ => message,
        };
        (render(messages().collect()).or_else(|_| render(messages().map(with_content).collect())))
            .map(|text| match self.start {
                Some(start) => [start, text.trim_start_matches(start)].concat(),
                None => text,
            })
            .map_err(|error| {
                let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
                let line = error.line().unwrap_or(1);
                Error::Request(format!(
                    "the chat template refuses this conversation, at its line {line}: {cause}"
                ))
            })
    }

    /// How many characters come before the last message's text, and how many after it. Reasoning is
    /// no part of a response's text, whether it has a key of its own or stands inline.
    ///
    /// Found with stand-ins, since a template may trim the real response or quote it elsewhere.
    pub fn frame(&self) -> Result<(usize, usize)> {
        let text =
            if self.last["role"] == "assistant" { text_of(self.last) } else { String::new() };
        let answer = answer_bytes(&text);
        self.frame_between(&text[..answer.start], &text[answer.end..])
    }

    /// Does what [`frame`](Self::frame) does for a part of the response, which has these texts on
    /// its two sides.
    pub fn frame_between(&self, before: &str, after: &str) -> Result<(usize, usize)> {
        let [a, b] = ["\0", "\x01"].map(|part| self.render(&[before, part, after].concat()));
        let (a, b) = (a?, b?);
        if a == b {
            return Err(Error::Request(
                "the chat template leaves out the last message's text, so the response has no \
                 tokens: use --span all"
                    .into(),
            ));
        }
        let same = |(a, b): &(char, char)| a == b;
        let before = a.chars().zip(b.chars()).take_while(same).count();
        let after = a.chars().rev().zip(b.chars().rev()).take_while(same).count();
        Ok((before, after))
    }
}
