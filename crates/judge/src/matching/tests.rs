//! What the default judge makes of responses. `None` stands for a record that it leaves unlabelled.

use crate::{Against, Case, Judge, Label};

const RIGHT: Option<bool> = Some(true);
const WRONG: Option<bool> = Some(false);

fn case(question: &str, response: &str, reference: &str) -> Case {
    Case {
        question: question.into(),
        passages: Vec::new(),
        options: Vec::new(),
        response: response.into(),
        against: Against::References,
        evidence: vec![reference.into()],
    }
}

fn judged(case: Case) -> Option<bool> {
    match Judge::Match.label(&[case]).remove(0) {
        Label::Correct(correct) => Some(correct),
        _ => None,
    }
}

/// Each row is a reference with its responses, which are ` | ` apart.
#[track_caller]
fn assert_labels(question: &str, expected: Option<bool>, rows: &[(&str, &str)]) {
    let mut mistakes = Vec::new();
    for (reference, responses) in rows {
        for response in responses.split(" | ") {
            let label = judged(case(question, response, reference));
            if label != expected {
                mistakes.push(format!("{response:?} for {reference:?} is {label:?}"));
            }
        }
    }
    assert!(mistakes.is_empty(), "{question:?}, not {expected:?}:\n{}", mistakes.join("\n"));
}

#[test]
fn reference_counts_whatever_its_case_accents_punctuation_and_dashes() {
    let rows = [
        ("Padmé Amidala", "It was padme AMIDALA."),
        ("The Beatles", "Beatles"),
        (
            "14 December 1972",
            "on 14\u{a0}December, 1972 | December 14th, 1972 | the 14th of December 1972",
        ),
        ("U.S.", "the US | In the U.S."),
        ("J. K. Rowling", "J.K. Rowling"),
        ("O'Neill", "“O’Neill”"),
        ("Hauptstraße", "Hauptstrasse"),
        ("Jean-Paul", "Jean Paul | Jean–Paul | JeanPaul"),
        ("Spiderman", "Spider-Man"),
        (
            "Lima",
            "Lima—the capital | Lima--or so | Lima/Callao | Lima's port | <b>Lima</b> | _Lima_",
        ),
        ("state of the art", "state-of-the-art"),
        ("Simon & Garfunkel", "Simon and Garfunkel"),
        ("C++", "In C++."),
        ("Vitamin A", "It is vitamin A. | vitamin a is"),
        ("A+", "Type A+."),
        ("The The", "It was The The."),
        ("not guilty", "He was not guilty."),
        ("no", "No, it is not. | The answer is no."),
    ];
    assert_labels("Which?", RIGHT, &rows);
}

#[test]
fn reference_does_not_count_inside_a_word_or_where_it_is_denied() {
    let rows = [
        ("Oman", "Romania | "),
        ("New York", "York, New"),
        ("Togo", "nowhere to go"),
        ("U.S.", "The U.S.S.R."),
        ("toxic", "non-toxic"),
        ("C++", "C# | C"),
        ("Vitamin A", "Vitamin C"),
        ("A+", "A- | AA+"),
        ("O-", "O+"),
        ("A", "A cat"),
        ("x + 1", "x - 1"),
        ("The The", "a dog"),
        ("*", ""),
        ("Lima", "It is not Lima. | Quito rather than Lima"),
        ("no", "Yes, there is no doubt."),
    ];
    assert_labels("Which?", WRONG, &rows);
    assert_labels("What did they not do?", RIGHT, &[("pay taxes", "They did not pay taxes.")]);
}

#[test]
fn no_is_an_answer_only_where_it_stands_alone() {
    assert_labels(
        "Is it?",
        RIGHT,
        &[("no", "I would say no. | No he is not"), ("yes", "Yes he is")],
    );
    let rows =
        [("no", "I have no idea. | There is no doubt | Yes or no"), ("yes", "Maybe yes or no")];
    assert_labels("Is it?", None, &rows);
}

#[test]
fn numbers_are_equal_by_their_value() {
    let rows = [
        ("-7", r"It is **-7**. | $-7$ | –7 | −7.0 | (-7) | \(-7\) | x = - 7"),
        ("-7", r"\boxed{- 7} | \boxed{-\,7} | $- 7$ | \(- 7\) | It is \[ -\; 7 \] | -US$7"),
        (r"\boxed{- \frac{1}{2}}", r"-0.5 | -\cfrac{1}{2}"),
        ("-7", "− 7 | $x$ is $- 7$ | minus seven | 是-7"),
        (
            "18",
            r"$18.00 | \$18 | **18** | 18€ | \boxed{18} | 18,0 | eighteen | ١٨ | １８ | १८ | 十八个",
        ),
        ("18", r"18km | $\text{18 eggs}$ | Total - 18 | - 18 | so—18 | +18 | 18% | 18^\circ"),
        ("-5", r"-$5 | $-5 | -\$5.00"),
        (
            "1535.0",
            "In 1535. | one thousand five hundred and thirty-five | 一五三五年 | 1535's end",
        ),
        ("1234567", r"1,234,567 | 1{,}234{,}567 | 1 234 567 | 1\,234\,567 | 1.234.567 | 12,34,567"),
        ("1234.5", "1,234.50 | 1.234,5 | 1'234.5"),
        ("0.5", r"1/2 | .5 | ½ | \frac{1}{2} | \dfrac12 | 2 / 4 | 50% | one half | 0,5 | 5e-1"),
        ("-3/4", r"-\frac{3}{4} | \frac{-3}{4} | -0.75"),
        ("6.5", r"6½ | 6 1/2 | 6\frac{1}{2} | six and a half | 13/2 | six point five"),
        ("56.2%", r"56.2 percent | 56.20\% | 56.2 | 0.562"),
        ("£30m", r"30 million pounds | £30,000,000 | 3 × 10⁷ | 3 \times 10^{7} | 3000万"),
        ("1000", "10^3 | 1e3"),
        ("18", "18. That is 9 twice. | 18 — 2 more than Bo"),
        ("x - 1", "x − 1 | x-1"),
        ("four", "4 | Four players."),
        ("1", "One. | Only one team"),
        ("two-thirds", "2/3"),
        ("12th century", "the twelfth century"),
        ("20–18", "20-18 | 20 to 18 | 20 - 18"),
        ("100–200", "between one hundred and two hundred"),
        ("(3, 4)", "(3,4)"),
        ("3", "1,2,3"),
        ("3:08", "at 3:08."),
        (r"2\sqrt{3}", "2√3"),
        ("Twice 9 is 18.\n#### 18", "18"),
    ];
    assert_labels("How many?", RIGHT, &rows);
    assert_labels("How many seconds?", RIGHT, &[("17 seconds", "17")]);
    assert_labels("How many billion trees?", RIGHT, &[("390", "390 billion | 390")]);
}

#[test]
fn other_numbers_with_the_same_digits_are_wrong() {
    let rows = [
        ("7", r"**-7** | $-7$ | −7 | –7 | \boxed{-7} | negative seven | 0.7 | .7 | 7.5 | 17 | 7/8"),
        ("7", r"7,000 | 7 million | $7m | seventy-seven | seven hundred | 7:30 | 7² | 7\pi | 十七"),
        ("7", r"\frac{7}{8} | \frac{\pi}{7} | \sqrt{7} | 7/x | A7 | 7-8"),
        ("7", r"\boxed{- 7} | $- 7$ | \(- 7\) | -US$7 | -R$7"),
        ("-7", r"$9$ - 7 | \boxed{9 - 7} | Total - $7 | 7-US$7"),
        ("-7", "7 | 6-7 | 6 - 7 | 6%-7% | $6-$7 | - 7 | F-7"),
        ("23", "2-3 | 2–3 | 2/3 | 2*3 | 2.3 | 2:3 | 2, 3"),
        ("15", "1,5 | 1.5"),
        ("102", "10²"),
        ("1/2", "12 | 6½"),
        ("1950", "the 1950s | 19500"),
        ("3.14", "3.14159"),
        ("50%", "0.5%"),
        ("1", "No one knows. | I am 100% sure. | First, we add."),
        ("12345678901234567890", "12345678901234567891"),
    ];
    assert_labels("How many?", WRONG, &rows);
}

#[test]
fn number_that_may_or_may_not_be_the_answer_gives_no_label() {
    let rows = [
        ("1000", "1.000"),
        ("1945", "1939–1945"),
        ("$5", "€5"),
        ("18", r"36/2 | \frac{36}{2}"),
        ("3", r"3 or 4 | \boxed{3, 4} | \boxed{3} or \boxed{4}"),
        ("1", "There are 3 [1]. | One of them has 3."),
        ("19", "COVID-19 | 19x"),
    ];
    assert_labels("How many?", None, &rows);
}

#[test]
fn final_answer_outranks_the_working() {
    let question = "Ann has 3 bags of 6 eggs, and breaks 2. How many are left?";
    for response in [
        r"She has 18, and so \boxed{16}.",
        r"First \boxed{18}, but that forgets some: $\boxed{16}$",
        "She had 18 eggs.\n#### 16",
        "She had 18. <answer>16</answer>",
        "The answer is 18. No, wait: the **final answer:**\n\n16",
        "The answer is 16, because 18 less 2 is that.",
        "3 × 6 = 18 eggs.\n18 - 2 = 16 are left.",
    ] {
        assert_labels(question, RIGHT, &[("16", response)]);
        assert_labels(question, WRONG, &[("18", response)]);
    }
    assert_labels(question, None, &[("18", "She has 18 eggs. So 16 are left.")]);
    assert_labels(question, None, &[("6", "Each bag has 6, which leaves 16.")]);
    assert_labels(question, RIGHT, &[("16 eggs", r"\boxed{16} eggs")]);
    assert_labels("Where?", WRONG, &[("Lima", "Lima is large, but the answer is Quito.")]);
    assert_labels("Where?", WRONG, &[("Lima", r#"{"answer": "Quito", "why": "Lima is small"}"#)]);
    let remarks = "Lima. This answer is based on the passage. | Answer: Sure! It is Lima. | The \
                   answer:\n1. Quito\n2. Lima | Lima\nQuestion: And Ecuador's?\nAnswer: Quito";
    assert_labels("Where?", RIGHT, &[("Lima", remarks)]);
    assert_labels("Where?", None, &[("Lima", "The answer is the capital of Peru. That is Lima.")]);
}

#[test]
fn scripts_without_spaces_are_searched_letter_by_letter() {
    let rows = [
        ("パリ", "首都はパリです。 | ﾊﾟﾘ"),
        ("レオナルド・ダ・ヴィンチ", "レオナルドダヴィンチです"),
        ("利马", "首都是利马。"),
        ("Lima", "首都是Lima。"),
        ("12", "一年有12个月。 | 有十二个月"),
        ("ลิมา", "เมืองหลวงคือลิมา"),
        ("리마", "리마입니다. | 수도는 리마"),
    ];
    assert_labels("?", RIGHT, &rows);
    assert_labels(
        "?",
        WRONG,
        &[("パリ", "バリです"), ("12", "有120个"), ("北京", "不是北京"), ("दिल", "दिल्ली")],
    );
    assert_labels("?", None, &[("インド", "インドネシアです"), ("인도", "인도네시아")]);
}

#[test]
fn reasoning_is_not_graded() {
    assert_labels("Where?", RIGHT, &[("Lima", "<think>Not Quito.</think>Lima | Hm.</think> Lima")]);
    assert_labels("Where?", WRONG, &[("Lima", r"<think>\boxed{Lima}</think>Quito")]);
    assert_labels("Where?", None, &[("Lima", "<think>Lima, or | <think>Lima</think>\n")]);
}

#[test]
fn repeating_the_question_is_no_answer_but_choosing_from_it_is() {
    let question = "Is Oslo or Bern larger?";
    let chosen = "Oslo. | Oslo is larger. | Oslo is larger than Bern. | Oslo, not Bern | \
                  Oslo. Bern is small. | Is Oslo or Bern larger? Oslo | Of Oslo and Bern, \
                  the answer is Oslo.";
    assert_labels(question, RIGHT, &[("Oslo", chosen)]);
    let other = "Bern is larger than Oslo | Bern, not Oslo | Is Oslo or Bern larger? Bern";
    assert_labels(question, WRONG, &[("Oslo", other), ("Oslo", question)]);
    assert_labels(question, None, &[("Oslo", "Bern is smaller than Oslo | Oslo or Bern")]);
    assert_labels("Is A+ or B+ more common?", RIGHT, &[("A+", "A+.")]);
    assert_labels("Is A+ or B+ more common?", WRONG, &[("A+", "B+, not A+")]);

    let question = "what continent is south africa part of";
    assert_labels(question, RIGHT, &[("Africa", "It is in Africa. | South Africa is in Africa.")]);
    assert_labels(question, WRONG, &[("Africa", "South Africa is part of Asia.")]);
    assert_labels("What is 14 minus 7?", RIGHT, &[("7", "It is 7. | 14 minus 7 equals 7.")]);
    assert_labels("What is 14 minus 7?", WRONG, &[("7", "14 minus 7 is 8. | 14 - 7 = 8")]);
}

const PASSAGE: &str = "Peru lies on the Pacific. When Pizarro came in 1535, he founded Lima by the \
                       river Rímac. Why Lima? It had water. The city now has ten million people.";

fn prompts(question: &str) -> [String; 6] {
    [
        format!("{PASSAGE} {question}"),
        format!("{question}\n\n{PASSAGE}"),
        format!("Context: {PASSAGE} Question: {question} Answer:"),
        format!("Question: {question} Context: {PASSAGE}"),
        format!("Use the text below.\n<text>{PASSAGE}</text>\n{question}\nBe brief."),
        format!("{PASSAGE}\nI have read this twice. {question}"),
    ]
}

#[test]
fn answer_from_a_passage_is_right_wherever_the_passage_stands() {
    for question in ["Which city did Pizarro found?", "which city did he found", "Name his city."] {
        for prompt in prompts(question) {
            let responses = "Lima | He founded Lima, in Peru. | When Pizarro came in 1535, he \
                             founded Lima by the river Rímac.";
            assert_labels(&prompt, RIGHT, &[("Lima", responses), ("1535", "That was in 1535.")]);
            assert_labels(&prompt, WRONG, &[("Lima", "He founded Cusco.")]);
        }
    }
    for prompt in prompts("Did he found Lima or Cusco?") {
        assert_labels(&prompt, WRONG, &[("Lima", "He founded Cusco, not Lima.")]);
        assert_ne!(judged(case(&prompt, "Lima or Cusco", "Lima")), RIGHT);
    }
    // Nothing tells where this question ends.
    let prompt = "who founded it Pizarro founded it in 1535.";
    assert_labels(prompt, None, &[("Pizarro", "Pizarro founded it, they say.")]);
}

#[test]
fn copy_of_the_passage_is_not_right_unless_an_answer_comes_with_it() {
    let cut_short = &PASSAGE[..PASSAGE.len() - 20];
    for (response, expected) in [
        (PASSAGE.into(), None),
        (format!("It says: {cut_short}"), None),
        (format!("It is Lima. {PASSAGE}"), RIGHT),
        (format!("{PASSAGE} The answer is Cusco."), WRONG),
    ] {
        let apart = Case { passages: vec![PASSAGE.into()], ..case("Which?", &response, "Lima") };
        assert_eq!(judged(apart), expected, "{response}");
        assert_labels(&prompts("Which?")[0], expected, &[("Lima", &response)]);
    }
}

#[test]
fn option_is_named_by_its_letter_or_text_unless_that_is_ambiguous() {
    for (options, reference, response, expected) in [
        ("x y z", "B", r"A. x is not it. \boxed{\text{B}}", RIGHT),
        ("x y z", "y", "<think>The answer is A.</think>B", RIGHT),
        ("x y z", "B. y", "(B)", RIGHT),
        ("Lima Quito", "B", "The answer is Quito.", RIGHT),
        ("Lima Quito", "B", "Lima", WRONG),
        ("x y z", "B", r"\boxed{A} or \boxed{B}", None),
        ("2 3 4 6", "4", r"A. 2 is too few. \boxed{4}", RIGHT),
        ("2 3 4 6", "6.0", "D", RIGHT),
        ("0 1 2 3", "2", "C", RIGHT),
        ("2 3 4 6", "2", "A", None),
        ("x y z", "1", "B", None),
        ("B A O", "A", "A", None),
        ("B A O", "(A)", "A", RIGHT),
    ] {
        let options = options.split(' ').map(String::from).collect();
        let label = judged(Case { options, ..case("Which?", response, reference) });
        assert_eq!(label, expected, "{response:?} for {reference:?}");
    }
    let prompt = "Which is in Peru?\nA. Quito\nB. Lima\nGive the letter.";
    assert_labels(prompt, RIGHT, &[("B", "B. Lima | Lima"), ("Lima", "B | It is Lima.")]);
    assert_labels(prompt, WRONG, &[("B", "A. Quito, since B is a port")]);
    assert_labels(prompt, None, &[("1", "Lima | It is Lima.")]);
    assert_labels("How many ships had John A. Ray and Mary B. Lee?", WRONG, &[("2", "Three.")]);
    assert_labels("Which? A. 2 B. 3 C. 4", None, &[("2", "A | C")]);
    assert_labels("Which?", None, &[("2", "C")]);
}

#[test]
fn reference_that_may_be_a_list_gives_no_label_for_one_of_its_members() {
    let rows = [("[0, 1]", "1 | [0, 2]"), ("Lima|Cusco", "Cusco"), ("['Lima', 'Cus", "Lima")];
    assert_labels("Which?", None, &rows);
    for cell in ["{Lima,Cusco}", r#"c("Lima", "Cusco")"#, "Lima\nCusco", "Cusco, Lima"] {
        assert_labels("Which?", None, &[(cell, "Lima.")]);
        assert_labels("Which?", WRONG, &[(cell, "Quito")]);
    }
    let rows = [("1,000", "1"), ("Lima, Peru", "Cusco, Peru"), (r"|x| is \boxed{3}", "x is 4")];
    assert_labels("Which?", WRONG, &rows);
    assert_labels("Which?", None, &[("Lima", "['Lima', 'Quito']")]);
    assert_labels("Which?", RIGHT, &[("[0, 1]", "It is [0, 1].")]);
    assert_labels("Which?", WRONG, &[("[0, 1]", "5")]);
}

#[test]
fn no_mixture_of_signs_makes_the_judge_panic() {
    let pieces: Vec<_> =
        r"0 1 99999999999999999999 - . , / : ^ e ' $ % { } \frac \boxed{ ½ ² é 一 万
        パ 리 a the one and half hundred point third May of or not ? = answer: A. B. [ ] ("
            .split_whitespace()
            .chain([" ", " ", " ", "\n"])
            .collect();
    let mut state = 1_u64;
    let mut text = |length| -> String {
        let mut piece = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            pieces[(state >> 33) as usize % pieces.len()]
        };
        (0..length).map(&mut piece).collect()
    };
    for _ in 0..500 {
        let (question, reference) = (text(8), format!("x{}x", text(3)));
        judged(case(&question, &text(16), &text(2)));
        assert_ne!(judged(case(&question, &reference, &reference)), WRONG, "{reference:?}");
    }
}
