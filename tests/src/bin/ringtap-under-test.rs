//! The `ringtap` command. Cargo builds for a test only the binaries of the test's own package.

fn main() -> std::process::ExitCode {
    let this = ringtap_tests::ringtap();
    ringtap_cli::set_launcher(this.get_program().into(), this.get_args().map(Into::into).collect());
    ringtap_cli::run(std::env::args_os()).into()
}
