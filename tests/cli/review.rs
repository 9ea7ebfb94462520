//! `gramlens review`. `tests/browser` tries the page itself.

use serde_json::{Value, json};

use crate::harness::*;

fn review(scratch: &Scratch, name: &str, input: impl AsRef<[u8]>) -> Run {
    scratch.write(name, input);
    Run::of(&mut scratch.command(&format!("review {name} -o page.html")))
}

/// The page's data blocks of one kind.
fn blocks(scratch: &Scratch, kind: &str) -> Vec<Value> {
    let (page, start) =
        (scratch.read("page.html"), format!(r#"<script type="application/json" data-{kind}>"#));
    let blocks =
        page.lines().filter_map(|line| line.strip_prefix(&start)?.strip_suffix("</script>"));
    blocks.map(|json| serde_json::from_str(json).unwrap()).collect()
}

#[test]
fn scored_table_gives_the_same_page_in_every_format() {
    let scratch = Scratch::new();
    scratch.write("probe", std::fs::read(data("probes/tokens.safetensors")).unwrap());
    scratch.write(
        "logs.csv",
        "\u{feff}prompt,response,doc,team\r\nWhy?,\"É 😀, so.\",A passage.,red\r\n",
    );
    let pages = ["jsonl", "csv", "parquet"].map(|format| {
        let words = format!("logs.csv --context doc --probe probe --layers 1 --format {format}");
        scratch.score(&format!("{words} -o out.{format}")).succeeds();
        Run::of(&mut scratch.command(&format!("review out.{format} -o page.html"))).succeeds();
        let (mut answer, bulk) =
            (blocks(&scratch, "answer").remove(0), blocks(&scratch, "bulk").remove(0));
        answer["line"].take();
        (answer, bulk["token_risks"].clone(), bulk["sentence_risks"].clone())
    });
    let (answer, tokens, sentences) = &pages[0];
    assert_eq!((&answer["question"], &answer["response"]), (&json!("Why?"), &json!("É 😀, so.")));
    assert_eq!(
        (&answer["passages"], &answer["columns"]),
        (&json!(["A passage."]), &json!([["team", "red"]]))
    );
    assert_eq!((&tokens[0][1], &sentences[0][1]), (&json!(1), &json!(8)));
    assert_eq!([&pages[1], &pages[2]], [&pages[0]; 2]);
}

#[test]
fn what_does_not_fit_is_a_warning_beside_the_rest() {
    let scratch = Scratch::new();
    let risks = json!([{"start": 0, "end": 9, "risk": 0.5}]);
    let input = lines([
        json!({"prompt": "a", "response": "b", "risk": 0.2, "token_risks": risks, "wrong_spans": ["c"]}),
    ]);
    review(&scratch, "in", input + "{\"prompt\": \"cut\n")
        .ends(0, &["1 of the records cannot be read"]);
    let answers = blocks(&scratch, "answer");
    assert_has(&answers[0]["warnings"].to_string(), &["does not occur", "score the record again"]);
    assert_eq!([&answers[0]["is_whole"], &answers[1]["is_whole"]], [true, false]);
    assert_eq!(blocks(&scratch, "bulk")[0]["token_risks"], json!([]));
}

#[test]
fn empty_or_endless_input_is_refused_and_an_input_is_never_replaced() {
    let scratch = Scratch::new();
    review(&scratch, "in", "\n").fails(1, &["no records"]);
    review(&scratch, "in", "{}\n".repeat(100_001)).fails(1, &["limit of 100000 records"]);
    assert!(!scratch.path("page.html").exists());
    assert_ne!(review(&scratch, "page.html", "{}").status, Some(0));
    assert_eq!(scratch.read("page.html"), "{}");
}

#[test]
fn risks_of_a_shorter_text_are_not_shown() {
    let (scratch, risks) = (Scratch::new(), json!([{"start": 0, "end": 4, "risk": 0.5}]));
    let input = ["Lima \n", "Well, Lima"]
        .map(|it| json!({"prompt": "a", "response": it, "token_risks": risks}));
    review(&scratch, "in", lines(input)).succeeds();
    let shades =
        Vec::from_iter(blocks(&scratch, "bulk").into_iter().map(|it| it["token_risks"].clone()));
    assert_eq!(shades, [json!([[0, 4, 0.5]]), json!([])]);
}
