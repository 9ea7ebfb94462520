//! The `gramlens` command.

fn main() -> std::process::ExitCode {
    gramlens::cli::run(std::env::args_os()).into()
}
