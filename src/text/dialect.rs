//! The form in which a chat template wants its messages. Templates differ, and say so nowhere, so
//! each is tried out when it loads.

use gramlens_records::reasoning::REASONING_KEYS;
use minijinja::Value;
use serde_json::{Value as Json, json};

use crate::request::{Message, text_of};

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// It reads content given as parts. Most templates would print the list, or drop it.
    reads_parts: bool,
    /// It writes a `developer` message. The others get it as a system message.
    knows_developer: bool,
    /// It writes a tool call's `arguments` as they are if they are JSON in a string, as APIs log
    /// them. The others would encode them again, and get an object.
    reads_encoded_arguments: bool,
}

impl Dialect {
    /// Tries out a template. `render` gives its text for a list of messages, unless it refuses them.
    pub fn of(render: &dyn Fn(Json) -> Option<String>) -> Self {
        const PROBE: &str = r#"{"probe":1}"#;
        let user = |content| json!({"role": "user", "content": content});
        let writes_probe = |messages| render(messages).is_some_and(|text| text.contains(PROBE));
        let as_parts = render(json!([user(json!([{"type": "text", "text": PROBE}]))]));
        let function = json!({"name": "f", "arguments": PROBE});
        // Mistral's templates insist on an id of nine characters.
        let call = json!({"id": "123456789", "type": "function", "function": function});
        let calling = json!({"role": "assistant", "content": "", "tool_calls": [call]});
        let developer = json!({"role": "developer", "content": PROBE});
        Self {
            reads_parts: as_parts.is_some() && as_parts == render(json!([user(json!(PROBE))])),
            knows_developer: writes_probe(json!([developer, user(json!("?"))])),
            reads_encoded_arguments: writes_probe(json!([user(json!("?")), calling])),
        }
    }

    /// Gives a message as the template wants it, with `text` for its content if that is given.
    pub fn translate(self, message: &Message, text: Option<&str>) -> Value {
        let mut message = message.clone();
        let is_flattened = !self.reads_parts && message.contains_key("content");
        if let Some(text) =
            text.map(String::from).or_else(|| is_flattened.then(|| text_of(&message)))
        {
            message.insert("content".into(), text.into());
        }
        // transformers passes reasoning under two names.
        if let Some(reasoning) = REASONING_KEYS.iter().find_map(|key| message.get(*key)).cloned() {
            message.entry("thinking").or_insert_with(|| reasoning.clone());
            message.insert("reasoning_content".into(), reasoning);
        }
        if message["role"] == "developer" && !self.knows_developer {
            message["role"] = "system".into();
        }
        if let Some(Json::Array(calls)) = message.get_mut("tool_calls")
            && !self.reads_encoded_arguments
        {
            calls.iter_mut().for_each(decode_arguments);
        }
        Value::from_serialize(&message)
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
