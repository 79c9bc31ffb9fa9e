//! The `jobgate` program.

fn main() -> std::process::ExitCode {
    jobgate::__cli_main(std::env::args_os()).into()
}
