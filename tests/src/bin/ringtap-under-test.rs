//! The `ringtap` command. Cargo builds for a test only the binaries of the test's own package.

fn main() -> std::process::ExitCode {
    ringtap::run(std::env::args_os()).into()
}
