//! Scores a right answer and a wrong one: `cargo run --release --example score [MODEL]`.

use gramlens::{Engine, Error, Request, Spec, Statistic};

fn main() -> Result<(), Error> {
    let model = std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct".into());
    let engine = Engine::builder(model).load()?;

    let answers = ["56", "58"];
    let requests =
        answers.map(|it| Request::new("What is 7 x 8?", format!("It is {it}.")).answer(it));
    let spec = Spec::default().layers([engine.layer_count() - 1]);
    for (answer, scores) in answers.iter().zip(engine.score_all(&requests, &spec)?) {
        println!("{answer}: {:?}", scores?.normalized(Statistic::HiddenScore));
    }
    Ok(())
}
