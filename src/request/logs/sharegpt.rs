//! ShareGPT's turns, which have `from` and `value`.

use serde_json::{Value, json};

/// Writes such a turn as a message, and leaves anything else as it is.
pub(super) fn translate(turn: Value) -> Value {
    let (None, Some(from), Some(value)) =
        (turn.get("role"), turn["from"].as_str(), turn.get("value"))
    else {
        return turn;
    };
    let from = from.trim().to_lowercase();
    let role = match from.as_str() {
        "human" => "user",
        "gpt" | "chatgpt" | "bard" | "bing" | "model" => "assistant",
        "observation" | "function_response" => "tool",
        "function_call" => {
            let call = value.as_str().and_then(|json| serde_json::from_str::<Value>(json).ok());
            if let Some(call) = call.filter(|call| call["name"].is_string()) {
                return json!({"role": "assistant", "content": null, "function_call": call});
            }
            "assistant"
        }
        other => other,
    };
    json!({"role": role, "content": value})
}
