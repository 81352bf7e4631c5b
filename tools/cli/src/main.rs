//! The `ringtap` command.

fn main() -> std::process::ExitCode {
    ringtap::run(std::env::args_os()).into()
}
