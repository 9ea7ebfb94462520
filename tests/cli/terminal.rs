//! What a person at a terminal sees.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::Command;

use crate::harness::*;

/// A pseudo-terminal: the end that a person sees, and the end for a program.
fn terminal() -> (File, File) {
    let screen = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: `screen` is open, neither call takes a pointer, and the descriptor that the second
    // returns is checked and has no other owner.
    let program = unsafe {
        assert_eq!(libc::unlockpt(screen.as_raw_fd()), 0);
        let peer = libc::ioctl(screen.as_raw_fd(), libc::TIOCGPTPEER, flags);
        assert!(peer >= 0);
        File::from_raw_fd(peer)
    };
    (screen, program)
}

/// What appears on a terminal that is the command's standard output.
fn shown(scratch: &Scratch, words: &str, status: i32) -> String {
    shown_by(scratch.score_command(words), status)
}

fn shown_by(mut command: Command, status: i32) -> String {
    let (mut screen, program) = terminal();
    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        // A terminal ends with an error once the other end is closed.
        let _ = screen.read_to_end(&mut bytes);
        String::from_utf8(bytes).unwrap().replace("\r\n", "\n")
    });
    Run::of(command.stdout(program)).ends(status, &[]);
    drop(command);
    reader.join().unwrap()
}

#[test]
fn terminal_gets_a_table_of_the_deepest_layer() {
    let scratch = Scratch::new();
    let odd = r#"{"id": "\u001b[2J", "prompt": "a", "response": "Lima", "answer": "Lima"}"#;
    let json = scratch.score_file(requests(1) + odd + "\n{}", "").ends(1, &[]);
    let table = shown(&scratch, "in", 1);
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], [["id", "answer", "tokens"], STATISTICS].concat());

    let result = &records(&json)[0];
    let mut expected = vec!["1".into(), "40".into(), result["token_count"].to_string()];
    for name in STATISTICS {
        let [raw, normalized] =
            [result, &result["normalized"]].map(|it| it[name][2].as_f64().unwrap());
        expected.extend([format!("{raw:.3}"), format!("({normalized:+.2})")]);
    }
    assert_eq!(rows[1], expected);
    assert_has(
        &table,
        &["give \"alternatives\"", "line 3: a request needs", "Layer 2.", "-o FILE"],
    );
    assert!(!table.contains('\x1b'));
    assert!(table.lines().take(3).all(|line| line.chars().count() <= 80), "{table}");

    assert_eq!(shown(&scratch, "in -o -", 1), json);
}

#[test]
fn table_shows_a_probes_risk() {
    let scratch = Scratch::new();
    scratch.write("probe", std::fs::read(data("probes/linear.safetensors")).unwrap());
    let stored = records(&read_data("probes/risks.jsonl")).remove(0);
    scratch.write("in", stored.to_string());
    let table = shown(&scratch, "in --probe probe --statistics none", 0);
    let risk = format!("{:.3}", stored["linear"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(table.split_whitespace()), ["id", "answer", "risk", "1", &risk]);
}

#[test]
fn forgotten_input_is_an_error_not_a_wait() {
    let (scratch, (_screen, keyboard)) = (Scratch::new(), terminal());
    Run::of(scratch.score_command("").stdin(keyboard)).fails(2, &["no input"]);
}

#[test]
fn token_probe_shades_the_doubtful_words() {
    let scratch = Scratch::new();
    scratch.write("probe", std::fs::read(data("probes/tokens.safetensors")).unwrap());
    let stored = records(&read_data("probes/token-risks.jsonl")).remove(0);
    scratch.write(
        "in",
        lines([stored.clone(), serde_json::json!({"prompt": "\x1b[2J", "response": "a\x1b[2J"})]),
    );
    let shown = |variable: &str| {
        let mut command = scratch.score_command("in --probe probe --statistics none");
        command.env_remove("NO_COLOR").env("TERM", "xterm").env(variable, "1");
        shown_by(command, 0)
    };
    let (plain, coloured) = (shown("NO_COLOR"), shown("CLICOLOR"));
    assert!(
        !plain.contains('\x1b') && !coloured.contains("\x1b[2J") && coloured.contains("\x1b[48;5;")
    );

    let text = stored["response"].as_str().unwrap();
    let line = String::from_iter(plain.lines().skip(2).take(2).map(str::trim));
    assert_eq!(line.replace(['⟦', '⟧'], ""), text.replace('\n', ""));
    let doubted = stored["token_risks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["risk"].as_f64() >= Some(0.5));
    let offsets = doubted.flat_map(|it| it["start"].as_u64().unwrap()..it["end"].as_u64().unwrap());
    let doubted = String::from_iter(offsets.flat_map(|at| text.chars().nth(at as usize)));
    let bracketed = String::from_iter(line.split(['⟦', '⟧']).skip(1).step_by(2));
    assert_eq!(bracketed.replace(' ', ""), doubted.replace([' ', '\n'], ""));
    assert!(!doubted.is_empty() && doubted != text);
}
