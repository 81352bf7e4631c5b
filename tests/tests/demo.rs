//! `ringtap demo`.

use std::os::unix::fs::symlink;
use std::process::Command;

use ringtap_tests::{Scratch, cannot_run, is_emulated, ringtap, run};

fn figure(output: &str, label: &str) -> u64 {
    let line = output.lines().find(|line| line.starts_with(label)).unwrap();
    line.split_whitespace().nth(1).unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn it_streams_rows_balances_its_account_and_removes_its_ring() {
    let output = run(ringtap().arg("demo")).success();
    assert!(output.contains("PERFORMANCE  matmul.time_ns"), "{output}");
    assert!(figure(&output, "delivered") > 0);
    assert_eq!(figure(&output, "written"), figure(&output, "delivered") + figure(&output, "lost"));
    assert!(figure(&output, "matmul ") > 0, "the kernel table ends it");
    // Which span is slowest depends on the machine's load; that both processes are there does not.
    assert!(
        output.contains("spans: 7, devices: 1") && output.contains("prefill  cpu0"),
        "{output}"
    );
    let ring = output.split_whitespace().find(|word| word.contains("ringtap-demo-")).unwrap();
    assert!(!std::path::Path::new(ring.trim_end_matches('.')).parent().unwrap().exists());
}

#[test]
fn with_crash_it_shows_what_was_running() {
    let output = run(ringtap().args(["demo", "--crash"])).success();
    assert!(output.contains("the file says: writer crashed, running "), "{output}");
    let all = output.lines().find(|line| line.starts_with("(all)")).unwrap();
    assert!(["1", "2", "3"].contains(&all.split_whitespace().nth(3).unwrap()), "{output}");
    let diagnosis = output.split_once("makes of this job:\n\n").unwrap().1;
    assert!(diagnosis.starts_with("FAILED. Process ") && diagnosis.contains(" by SIGKILL at "));
    assert!(diagnosis.contains(" had been in "), "{output}");
}

#[test]
fn with_hang_it_ends_with_the_diagnosis() {
    let output = run(ringtap().args(["demo", "--hang"])).success();
    let diagnosis = Vec::from_iter(output.split_once("makes of this job:\n\n").unwrap().1.lines());
    assert!(diagnosis[0].starts_with("HUNG for "), "{output}");
    assert!(diagnosis[0].ends_with(". Rank 3 never entered all_reduce #21 of group {2,3}."));
    assert!(diagnosis[1].starts_with("Its main thread has been in load_batch since "), "{output}");
    let waits = "Rank 2 waits for it, and ranks 0 and 1 wait for ranks 2 and 3.";
    assert!(diagnosis[1].ends_with(waits), "{output}");
}

#[test]
fn it_shows_units_and_explains_each_part_in_about_two_screens() {
    let output = run(ringtap().arg("demo")).success();
    let value = |name: &str| {
        let row = output.lines().find(|line| line.contains(&format!("  {name} "))).expect(&output);
        row.split_whitespace().last().unwrap()
    };
    assert_eq!(value("copy.bytes"), "512KiB");
    assert!(value("matmul.time_ns").ends_with('s'), "{output}");
    let explanations_and_parts = [
        "writes its telemetry to a ring",
        "Each line is a span",
        "* CRITICAL PATH",
        "A kernel is any named, timed piece of work",
        "each event as a row",
        "\nCATEGORY ",
        "delivered to this reader",
        "\nwritten ",
        "totals for each kernel",
        "\nKERNEL ",
    ];
    let places = explanations_and_parts.map(|text| output.find(text).expect(text));
    assert!(places.is_sorted(), "{output}");
    assert!(output.lines().count() <= 64, "{output}");
}

/// Runs `command` with `directory` first on its `PATH`, and returns its output.
fn run_with_path(command: &mut Command, directory: &Scratch) -> String {
    let path = format!("{}:{}", directory.dir().display(), std::env::var("PATH").unwrap());
    run(command.env("PATH", path)).success()
}

fn suggestion(output: &str) -> &str {
    output.lines().last().unwrap().trim()
}

#[test]
fn the_commands_that_it_suggests_work_when_it_is_not_installed() {
    // On this PATH, the plain name finds a program that fails.
    let bin = Scratch::new();
    symlink("/bin/false", bin.path("ringtap")).unwrap();
    let follow =
        |output: &str| run_with_path(Command::new("sh").args(["-c", suggestion(output)]), &bin);

    let demo = run_with_path(ringtap().arg("demo"), &bin);
    assert!(suggestion(&demo).ends_with(" demo --crash"), "{demo}");
    let crash = follow(&demo);
    assert!(crash.contains("writer crashed") && crash.contains("Its ring outlives it"), "{crash}");
}

#[test]
fn it_suggests_the_plain_name_when_it_is_installed() {
    if is_emulated() {
        return cannot_run("the program needs its emulator");
    }
    let bin = Scratch::new();
    symlink(ringtap().get_program(), bin.path("ringtap")).unwrap();
    let demo = run_with_path(ringtap().arg("demo"), &bin);
    assert_eq!(suggestion(&demo), "ringtap demo --crash");
}
