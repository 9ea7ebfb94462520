//! The form in which a chat template wants its messages. Templates differ, and say so nowhere, so
//! each is tried out when it loads.

use gramlens_records::reasoning::{REASONING_KEYS, as_one_message, split_channels};
use minijinja::Value;
use serde_json::{Value as Json, json};

use crate::request::{Message, text_of};

/// A template may read content in parts for some of these roles, and not for others.
const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// For each of the [`ROLES`], it reads content given as parts. Most templates would print the
    /// list, or drop it.
    reads_parts: [bool; 4],
    /// It writes a `developer` message. The others get it as a system message.
    knows_developer: bool,
    /// It writes a tool call's `arguments` as they are if they are JSON in a string, as APIs log
    /// them. The others would encode them again or put them in more braces, and get an object.
    reads_encoded_arguments: bool,
    /// It puts a reply into channels, so one that is logged in channels must be taken out of them.
    writes_channels: bool,
    /// It writes a response's reasoning only if that is a part of the content.
    reads_reasoning_as_part: bool,
}

fn text_part(text: &str) -> Json {
    json!({"type": "text", "text": text})
}

fn reasoning_part(reasoning: &Json) -> Json {
    json!({"type": "thinking", "thinking": reasoning})
}

impl Dialect {
    /// Tries out a template. `render` gives its text for a list of messages, unless it refuses them.
    pub fn of(render: &dyn Fn(Json) -> Option<String>) -> Self {
        const PROBE: &str = r#"{"probe":1}"#;
        let said = |role: &str, content: Json| json!({"role": role, "content": content});
        let writes_probe = |messages| render(messages).is_some_and(|text| text.contains(PROBE));
        let user = said("user", "?".into());
        let function = json!({"name": "f", "arguments": PROBE});
        // Mistral's templates insist on an id of nine characters.
        let call = json!({"id": "123456789", "type": "function", "function": function});
        let calling = json!({"role": "assistant", "content": "", "tool_calls": [call]});
        let reads_parts = ROLES.map(|role| {
            let with = |content| {
                render(match role {
                    "system" => json!([said(role, content), user]),
                    "user" => json!([said(role, content)]),
                    "assistant" => json!([user, said(role, content)]),
                    _ => json!([user, calling, said(role, content)]),
                })
            };
            let as_parts = with(json!([text_part(PROBE)]));
            as_parts.is_some() && as_parts == with(PROBE.into())
        });
        let answered = render(json!([user, said("assistant", "!".into())])).unwrap_or_default();
        let keyed = json!({
            "role": "assistant", "content": "!", "reasoning_content": PROBE, "thinking": PROBE,
        });
        let in_parts = said("assistant", json!([reasoning_part(&PROBE.into()), text_part("!")]));
        Self {
            reads_parts,
            knows_developer: writes_probe(json!([said("developer", PROBE.into()), user])),
            reads_encoded_arguments: (render(json!([user, calling]))).is_some_and(|text| {
                text.contains(PROBE) && !text.contains(&format!("{{{PROBE}}}"))
            }),
            writes_channels: split_channels(&answered).is_some(),
            reads_reasoning_as_part: reads_parts[role_index("assistant")]
                && !writes_probe(json!([user, keyed]))
                && writes_probe(json!([user, in_parts])),
        }
    }

    /// Gives a message as the template wants it. The last one comes with `text` for its content.
    pub fn translate(self, message: &Message, text: Option<&str>) -> Value {
        let mut message = message.clone();
        if message["role"] == "developer" && !self.knows_developer {
            message["role"] = "system".into();
        }
        let reads_parts =
            self.reads_parts[role_index(message["role"].as_str().unwrap_or_default())];
        let is_flattened = !reads_parts && message.contains_key("content");
        if let Some(text) =
            text.map(String::from).or_else(|| is_flattened.then(|| text_of(&message)))
        {
            message.insert("content".into(), text.into());
        }
        let is_reply = message["role"] == "assistant";
        if self.writes_channels && is_reply {
            take_out_of_channels(&mut message);
        }
        // transformers passes reasoning under two names.
        if let Some(reasoning) = REASONING_KEYS.iter().find_map(|key| message.get(*key)).cloned() {
            if let Some(text) = text.filter(|_| self.reads_reasoning_as_part && is_reply) {
                message["content"] = json!([reasoning_part(&reasoning), text_part(text)]);
            }
            message.entry("thinking").or_insert_with(|| reasoning.clone());
            message.insert("reasoning_content".into(), reasoning);
        }
        if let Some(Json::Array(calls)) = message.get_mut("tool_calls")
            && !self.reads_encoded_arguments
        {
            calls.iter_mut().for_each(decode_arguments);
        }
        Value::from_serialize(&message)
    }
}

/// Gives the index of the role among the [`ROLES`] that a template treats this one like.
fn role_index(role: &str) -> usize {
    let position = |role| ROLES.iter().position(|it| *it == role);
    position(if role == "developer" { "system" } else { role }).unwrap_or(1)
}

/// Leaves only the answer in a message's content, and its reasoning as one text under `thinking`.
fn take_out_of_channels(message: &mut Message) {
    let text = text_of(message);
    let parts = split_channels(&text);
    let apart = REASONING_KEYS.iter().find_map(|key| message.get(*key)?.as_str());
    let inline = parts.and_then(|it| it.reasoning).filter(|it| !it.is_empty());
    if let Some(reasoning) = inline.or(apart).map(as_one_message) {
        message.insert("thinking".into(), reasoning.into());
    }
    if let Some(parts) = parts {
        message.insert("content".into(), parts.answer.unwrap_or_default().into());
    }
}

fn decode_arguments(call: &mut Json) {
    let path = if call.get("function").is_some() { "/function/arguments" } else { "/arguments" };
    if let Some(arguments) = call.pointer_mut(path)
        && let Some(Ok(object @ Json::Object(_))) = arguments.as_str().map(serde_json::from_str)
    {
        *arguments = object;
    }
}
