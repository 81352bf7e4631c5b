//! The `ringtap` command.

fn main() -> std::process::ExitCode {
    ringtap_cli::run(std::env::args_os()).into()
}
