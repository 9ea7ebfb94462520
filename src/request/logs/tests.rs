//! Each form of log gives the conversation that a chat completion of the same exchange has.

use serde_json::{Value, json};

use crate::request::tests::{assert_refused, codes, read};
use crate::request::{Request, text_of};

/// Gives what a template reads of each message, and the tools.
fn seen(record: &Value) -> Value {
    let request = read(record);
    let messages = request.conversation().unwrap().iter().map(|message| {
        let mut call =
            message.get("tool_calls").map_or(Value::Null, |it| it[0]["function"].clone());
        if let Some(json) = call["arguments"].as_str() {
            call["arguments"] = serde_json::from_str(json).unwrap();
        }
        json!([message["role"], text_of(message), message.get("reasoning_content"), call])
    });
    json!([Vec::from_iter(messages), request.tools])
}

#[test]
fn every_form_of_a_tool_call_is_one_conversation() {
    let (schema, call) = (json!({"type": "object"}), json!({"name": "f", "arguments": {"x": 1}}));
    let tool = json!({"type": "function", "function": {"name": "f", "parameters": schema}});
    let expected = json!([
        [
            ["system", "Be brief.", null, null],
            ["user", "When?", null, null],
            ["assistant", "", null, call],
            ["tool", "9:00", null, null],
            ["assistant", "At nine.", "It says 9.", null],
        ],
        [tool],
    ]);

    let text = |text| json!({"type": "text", "text": text});
    let anthropic = json!({
        "system": [text("Be brief.")],
        "tools": [{"name": "f", "input_schema": schema}],
        "messages": [
            {"role": "user", "content": "When?"},
            {"role": "assistant", "content": [
                {"type": "tool_use", "id": "1", "name": "f", "input": {"x": 1}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "1", "content": [text("9:00")]},
            ]},
        ],
    });
    let message = json!({"type": "message", "role": "assistant", "content": [
        {"type": "thinking", "thinking": "It says 9."}, {"type": "redacted_thinking"},
        text("At "), text("nine."),
    ]});
    let responses = json!({
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "f", "parameters": schema}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "When?"}]},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": r#"{"x":1}"#},
            {"type": "function_call_output", "call_id": "1", "output": "9:00"},
        ],
    });
    let output = json!([
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "It says 9."}]},
        {"type": "message", "role": "assistant",
         "content": [{"type": "output_text", "text": "At nine."}]},
    ]);
    let sharegpt = json!({
        "system": "Be brief.",
        "tools": json!([tool]).to_string(),
        "conversations": [
            {"from": "Human", "value": "When?"},
            {"from": "function_call", "value": call.to_string()},
            {"from": "observation", "value": "9:00"},
        ],
        "response": "At nine.",
        "reasoning_content": "It says 9.",
    });
    let with = |record: &Value, key: &str, value: &Value| {
        let mut record = record.clone();
        record[key] = value.clone();
        record
    };
    for record in [
        json!({"request": anthropic, "response": message}),
        with(&anthropic, "response", &message),
        json!({"request": responses, "response": {"object": "response", "output": output}}),
        with(&responses, "output", &output),
        sharegpt,
    ] {
        assert_eq!(seen(&record), expected, "{record}");
        assert_eq!(read(&record).warnings, [], "{record}");
    }
}

#[test]
fn plain_exchanges_equal_a_prompt_and_its_response() {
    let turns = json!([{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]);
    let output = json!([{"type": "message", "role": "assistant", "content": "b"}]);
    for record in [
        json!({"conversations": turns}),
        json!({"messages": turns}),
        json!({"conversation": [{"role": "user", "content": "a"}], "response": "b"}),
        json!({"request": {"input": "a"}, "response": {"output": output}}),
        json!({"input": "a", "output": output}),
        json!({"input": "a", "output": output, "tools": []}),
        json!({"conversations": turns, "tools": "[]"}),
        json!({"messages": [turns[0]], "role": "assistant", "content": [{"text": "b"}]}),
        json!({"messages": turns, "response": {"role": "assistant", "content": "b"}}),
    ] {
        assert_eq!(seen(&record), seen(&json!({"prompt": "a", "response": "b"})), "{record}");
    }
    // These are Alpaca's keys, and its instruction would be lost.
    let alpaca = json!({"instruction": "Add.", "input": "1, 2", "output": "3"});
    assert_refused(Request::from_json(&alpaca.to_string()), &["a request needs"]);
}

#[test]
fn system_key_is_read_once_and_a_name_is_no_prompt() {
    let system = json!({"role": "system", "content": "Be brief."});
    let listed = json!([system, {"role": "user", "content": "a"}]);
    let expected = seen(&json!({"messages": listed, "response": "b"}));
    for (record, warnings) in [
        (json!({"system": "Be brief.", "prompt": "a", "response": "b"}), &[][..]),
        (json!({"system": "Be brief.", "messages": listed, "response": "b"}), &[]),
        (json!({"system": "Be long.", "messages": listed, "response": "b"}), &["ignored_key"]),
    ] {
        assert_eq!(seen(&record), expected, "{record}");
        assert_eq!(codes(&read(&record)), warnings, "{record}");
    }
    let named = read(&json!({"system": "baseline-7b", "prompt": "a", "response": "b"}));
    assert_eq!((named.conversation().unwrap().len(), codes(&named)), (2, vec!["ignored_key"]));
}

#[test]
fn system_prompt_of_a_call_is_never_lost() {
    let (text, output) = ("Be brief.", json!([{"role": "assistant", "content": "b"}]));
    let expected = Request::messages([("system", text), ("user", text), ("assistant", "b")]);
    let call = json!({"system": text, "messages": [{"role": "user", "content": text}]});
    for record in [
        json!({"request": call, "response": "b"}),
        json!({"input": text, "response": {"instructions": text, "output": output}}),
    ] {
        assert_eq!(read(&record), expected, "{record}");
    }
}

#[test]
fn reply_goes_on_from_its_prefill_and_an_empty_list_is_no_tool_call() {
    let begun = json!([{"role": "user", "content": "a"}, {"role": "assistant", "content": "Li"}]);
    let rest = json!({"role": "assistant", "content": [{"text": "ma"}], "stop_reason": "end_turn"});
    let continued = json!({"messages": begun, "response": rest});
    assert_eq!(seen(&continued), seen(&json!({"prompt": "a", "response": "Lima"})));
    let message = json!({"role": "assistant", "content": "b", "tool_calls": []});
    assert_eq!(read(&json!({"prompt": "a", "response": message})), Request::new("a", "b"));
}

#[test]
fn refusal_is_the_response_and_is_told() {
    for message in [
        json!({"role": "assistant", "content": null, "refusal": "No."}),
        json!({"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}),
        json!({"role": "assistant", "content": "No.", "stop_reason": "refusal"}),
    ] {
        let request = read(&json!({"prompt": "a", "response": message}));
        assert_eq!(
            (request.response_text().unwrap(), codes(&request)),
            ("No.".into(), vec!["refusal"])
        );
    }
}

#[test]
fn what_a_log_lacks_is_told() {
    let message = json!({"type": "message", "role": "assistant", "content": "b"});
    let cut = json!({"choices": [{"message": message, "finish_reason": "content_filter"}]});
    for (record, code) in [
        (json!({"prompt": "a", "response": cut}), "cut_off"),
        (json!({"input": "a", "output": [{"type": "web_search_call"}, message]}), "text_left_out"),
        (json!({"input": "a", "output": [message], "previous_response_id": "r"}), "text_left_out"),
    ] {
        assert_eq!(codes(&read(&record)), [code], "{record}");
    }
}

#[test]
fn document_is_a_paragraph_of_its_message() {
    let source = json!({"type": "text", "media_type": "text/plain", "data": "At nine."});
    let content = json!([
        {"type": "document", "title": "Ferries", "source": source}, {"type": "text", "text": "When?"},
    ]);
    let request =
        read(&json!({"messages": [{"role": "user", "content": content}], "response": "9"}));
    assert_eq!(request.question_text().unwrap(), "Ferries\nAt nine.\n\nWhen?");
}
