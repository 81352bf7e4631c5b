//! Surroundings that a test sets up for a command, and what to do on a machine that can't.

use std::ffi::OsString;
use std::io::Write;
use std::process::Command;

/// Says so past the test harness's capture. In CI it fails.
#[track_caller]
pub fn cannot_run(why: &str) {
    assert!(std::env::var_os("CI").is_none() || is_emulated(), "this check can't run: {why}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = writeln!(std::io::stderr(), "\nNOT RUN: {test}: {why}");
}

/// The program that Cargo runs another architecture's binaries with.
pub(crate) fn emulator() -> Option<OsString> {
    let architecture = std::env::consts::ARCH.to_uppercase();
    std::env::var_os(format!("CARGO_TARGET_{architecture}_UNKNOWN_LINUX_GNU_RUNNER"))
}

pub fn is_emulated() -> bool {
    emulator().is_some()
}

fn wrapped(wrapper: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(inner.get_program()).args(inner.get_args());
    for (variable, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(variable, value),
            None => command.env_remove(variable),
        };
    }
    command
}

fn if_possible(wrapper: &[&str], inner: &Command) -> Option<Command> {
    let trial = wrapped(wrapper, &Command::new("true")).output();
    if trial.is_ok_and(|trial| trial.status.success()) {
        return Some(wrapped(wrapper, inner));
    }
    cannot_run(&format!("`{}` fails here", wrapper.join(" ")));
    None
}

/// Runs a shell script in which `"$@"` is the command.
pub fn in_shell(script: &str, inner: &Command) -> Command {
    wrapped(&["sh", "-c", script, "sh"], inner)
}

/// As root of new namespaces, which are named by `unshare`'s flags.
pub fn in_namespaces(flags: &[&str], inner: &Command) -> Option<Command> {
    if_possible(&[&["unshare", "--user", "--map-root-user"], flags].concat(), inner)
}

/// Without the power to pass over a file's permissions, which root has.
pub fn unprivileged(inner: &Command) -> Option<Command> {
    match rustix::process::geteuid().is_root() {
        true => if_possible(&["setpriv", "--bounding-set=-all", "--inh-caps=-all"], inner),
        false => Some(wrapped(&["env"], inner)),
    }
}
