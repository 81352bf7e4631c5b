//! What `serve` notes in the rings whose writers it watches, and how the commands show that.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ringtap_analysis::signal_name;
use ringtap_reader::{Ending, ReadOptions, Ring};
use ringtap_tests::{
    Running, Scratch, Serve, family, hung_workload, info, json_lines, pick, ringtap, run,
    wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

const HANG: Duration = Duration::from_secs(1);

fn print(command: &str, path: &Path) -> String {
    run(ringtap().args(command.split(' ')).arg(path)).success()
}

fn ending(path: &Path) -> Ending {
    Ring::open(path, &ReadOptions::new()).unwrap().ending().unwrap()
}

fn wait_until_seen_alive(path: &Path, time: SystemTime) {
    wait_until("serve sees the writer alive", || ending(path).seen_alive_at > Some(time));
}

/// Returns how long the open span `request` has run according to `trace`, and then the open execution
/// `all_reduce` according to `timeline` and to `stats`.
fn lengths(ring: &Path) -> [Duration; 3] {
    ["trace list --json", "timeline --json", "stats --json"].map(|command| {
        let lines = json_lines(&print(command, ring));
        let (name, key) = match command {
            "trace list --json" => ("request", "total_ns"),
            _ => ("all_reduce", "duration_ns"),
        };
        let line = lines.iter().find(|line| line["name"] == name).unwrap();
        Duration::from_nanos(line[key].as_u64().unwrap())
    })
}

#[test]
fn a_hang_that_is_killed_keeps_its_length() {
    let scratch = Scratch::new();
    let elsewhere = Scratch::new();
    let ring = scratch.path("ring");
    let began = SystemTime::now();
    let writer = hung_workload(&ring, &[]);
    let hung = SystemTime::now();
    let serve = Serve::start(scratch.dir(), &[]);
    // The margin covers the difference between the writer's clock and this one.
    wait_until_seen_alive(&ring, hung + HANG + HANG / 10);
    assert_eq!(pick(&info(&ring), &["signal", "seen_gone_at"]), json!([null, null]));
    // It is not reaped yet, so that any Linux can tell the signal.
    writer.signal(Signal::KILL);
    serve.wait_for(r#"ringtap_ring_writer_crashes_total{ring="ring"}"#, 1.0);
    drop(writer);

    let copy = elsewhere.path("ring");
    run(ringtap().arg("snapshot").args([&ring, &copy])).success();
    for path in [&ring, &copy] {
        for length in lengths(path) {
            assert!(HANG <= length && length < began.elapsed().unwrap(), "{length:?}");
        }
    }
    let waterfall = print("trace show", &ring);
    assert!(waterfall.contains("s+ ") && !waterfall.contains(" 0+ "), "{waterfall}");

    let facts = info(&ring);
    assert_eq!(pick(&facts, &["writer", "signal", "exit_code"]), json!(["crashed", 9, null]));
    let [alive, gone] = ["seen_alive_at", "seen_gone_at"].map(|key| facts[key].as_str().unwrap());
    let expected = format!(
        "  killed    by SIGKILL\n  witness   last seen alive at {alive}\n  \
         witness   first seen gone at {gone}\n"
    );
    assert!(print("info", &ring).contains(&expected), "{}", print("info", &ring));

    let text = print("timeline", &ring);
    assert!(text.contains(": writer crashed, killed by SIGKILL, last seen running at "), "{text}");
    assert!(text.contains("at most that much longer") && !text.contains("doesn't show"), "{text}");
    let line = json_lines(&print("timeline --json", &ring)).remove(0);
    assert_eq!(line["signal"], 9);
    assert!(line["end_unix_ns"].as_u64().unwrap() < line["seen_gone_unix_ns"].as_u64().unwrap());
}

#[test]
fn a_witness_that_left_first_does_not_claim_to_know_the_end() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let writer = hung_workload(&ring, &[]);
    let serve = Serve::start(scratch.dir(), &[]);
    wait_until_seen_alive(&ring, SystemTime::now());
    serve.process.terminate().success();
    writer.kill();
    assert_eq!(pick(&info(&ring), &["signal", "seen_gone_at"]), json!([null, null]));
    let text = print("timeline", &ring);
    assert!(
        text.contains("doesn't show when the writer died") && !text.contains("killed"),
        "{text}"
    );
}

#[test]
fn a_ring_that_was_already_dead_is_left_as_it_was() {
    let scratch = Scratch::new();
    run(&mut family(scratch.dir(), "ring:exited")).success();
    run(&mut family(scratch.dir(), "ring:crashed _exit:1")).failure(1);
    let start_of = |name| {
        // The rest of the file is a long hole.
        let mut bytes = vec![0; 2 << 20];
        std::fs::File::open(scratch.path(name)).unwrap().read_exact_at(&mut bytes, 0).unwrap();
        bytes
    };
    let before = ["exited", "crashed"].map(start_of);
    let serve = Serve::start(scratch.dir(), &[]);
    serve.wait_for(r#"ringtap_ring_writer_crashes_total{ring="crashed"}"#, 1.0);
    serve.wait_for(r#"ringtap_ring_writer_state{ring="exited",state="exited"}"#, 1.0);
    serve.process.terminate().success();
    assert!(["exited", "crashed"].map(start_of) == before);
    assert_eq!(info(&scratch.path("crashed"))["seen_gone_at"], Value::Null);
}

#[test]
fn an_exit_has_its_code_and_no_signal_even_if_the_writer_could_not_record_it() {
    for (last_step, state, code) in [("", "exited", 0), ("_exit:3", "crashed", 3)] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let serve = Serve::start(scratch.dir(), &[]);
        let mut writer =
            Running::start(&mut family(scratch.dir(), &format!("ring:ring wait {last_step}")));
        writer.wait_for_stdout("waiting");
        wait_until_seen_alive(&ring, SystemTime::now());
        writer.close_input();
        wait_until("serve sees it gone", || {
            let ending = ending(&ring);
            ending.seen_gone_at.is_some() && (code == 0 || ending.exit_code.is_some())
        });
        serve.process.terminate().success();
        assert_eq!(pick(&info(&ring), &["writer", "signal"]), json!([state, null]));
        let text = print("info", &ring);
        assert_eq!(text.contains("with exit code 3\n"), code == 3, "{text}");
        assert_eq!(ending(&ring).is_failure(), code == 3);
    }
}

#[test]
fn signals_have_the_names_that_the_shell_gives_them() {
    let listed = run(std::process::Command::new("bash").args(["-c", "kill -l {1..31}"])).success();
    let names = Vec::from_iter(listed.lines().map(|name| format!("SIG{name}")));
    assert_eq!(Vec::from_iter((1..=31).map(signal_name)), names);
    assert_eq!([0, 40].map(signal_name), ["signal 0", "signal 40"]);
}
