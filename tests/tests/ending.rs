//! The file says how its process ended, and a failure is kept as evidence.

use std::path::Path;
use std::time::SystemTime;

use ringtap_reader::WriterState;
use ringtap_tests::{Running, Scratch, info, open, ring_with, ringtap, run, workload};
use serde_json::{Value, json};

fn end(ring: &Path, holder: &str, ending: &str) -> Value {
    run(workload("end", ring).args([holder, ending]).current_dir(ring.parent().unwrap()));
    info(ring)
}

fn exception(info: &Value) -> &str {
    info["exception"].as_str().unwrap_or("none")
}

#[test]
fn the_exit_code_and_the_time_are_recorded_however_the_writer_is_held() {
    for holder in ["local", "leaked", "closed"] {
        for (ending, code) in [("return", 0), ("exit-3", 3), ("panic", 101)] {
            let scratch = Scratch::new();
            let before = SystemTime::now();
            let info = end(&scratch.path("ring"), holder, ending);
            assert_eq!((&info["writer"], &info["exit_code"]), (&json!("exited"), &json!(code)));
            assert!(info["ended_at"].as_str() >= info["started_at"].as_str());
            let ended_at = open(&scratch.path("ring")).ending().unwrap().ended_at.unwrap();
            assert!((before..SystemTime::now()).contains(&ended_at));
            let text = exception(&info);
            match ending {
                "panic" => assert!(
                    text.starts_with("thread 'main' panicked at ")
                        && text.contains("endings.rs:")
                        && text.ends_with("out of memory"),
                    "{text}"
                ),
                _ => assert_eq!(text, "none", "a panic that was survived is not the end"),
            }
        }
    }
}

#[test]
fn the_cause_is_recorded_whichever_way_it_ends_the_process() {
    for (ending, writer, code) in [
        ("hook-exits", "exited", json!(7)),
        ("recorded", "exited", json!(1)),
        ("hook-aborts", "crashed", Value::Null),
        ("cannot-unwind", "crashed", Value::Null),
    ] {
        let scratch = Scratch::new();
        let info = end(&scratch.path("ring"), "leaked", ending);
        assert_eq!((&info["writer"], &info["exit_code"]), (&json!(writer), &code));
        assert!(exception(&info).contains("out of memory"), "{info}");
    }
    let scratch = Scratch::new();
    let info = end(&scratch.path("ring"), "local", "long-panic");
    assert!(exception(&info).ends_with('é') && (3063..=3064).contains(&exception(&info).len()));
}

#[test]
fn what_is_unknown_is_null_and_a_snapshot_says_what_it_saw() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let keys = |path: &Path| {
        let info = info(path);
        let keys = ["writer", "snapshot_writer", "exit_code", "exception", "ended_at"];
        assert_eq!(info["snapshot_at"].is_null(), info["snapshot_writer"].is_null());
        Value::from(keys.map(|key| info.get(key).unwrap().clone()))
    };
    let snapshot = |from: &Path, name| {
        run(ringtap().arg("snapshot").arg(from).arg(scratch.path(name))).success();
        scratch.path(name)
    };
    let writer = Running::start(workload("end", &ring).args(["local", "killed"]));
    writer.wait_for_stdout("waiting");
    assert_eq!(keys(&ring), json!(["alive", null, null, null, null]));
    let before = SystemTime::now();
    let of_live = snapshot(&ring, "of-live");
    let seen = open(&of_live).snapshot_info().unwrap().unwrap();
    assert!(
        seen.writer == WriterState::Alive && (before..SystemTime::now()).contains(&seen.taken_at)
    );
    writer.kill();
    assert_eq!(keys(&ring), json!(["crashed", null, null, null, null]));
    assert_eq!(keys(&of_live), json!(["unknown", "alive", null, null, null]));
    assert_eq!(keys(&snapshot(&ring, "of-dead")), json!(["unknown", "crashed", null, null, null]));
    assert_eq!(open(&snapshot(&of_live, "of-copy")).snapshot_info().unwrap(), Some(seen));

    let failed = end(&ring, "local", "panic");
    let [code, text, time] = ["exit_code", "exception", "ended_at"].map(|key| &failed[key]);
    assert_eq!(keys(&snapshot(&ring, "of-failed")), json!(["exited", "exited", code, text, time]));
}

#[test]
fn a_run_that_failed_or_left_work_open_is_kept_by_clean_and_by_a_restart() {
    for (ending, reason) in [
        ("return", None),
        ("exit-3", Some("its process failed")),
        ("panic", Some("its process failed")),
        ("open-span", Some("left 1 spans or executions open")),
        ("open-trace", Some("left 1 spans or executions open")),
        ("open-execution", Some("left 1 spans or executions open")),
    ] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let pid = end(&ring, "local", ending)["pid"].clone();
        run(ringtap().args(["tail", "--idle-exit=0s"]).arg(&ring)).success();
        let planned = run(ringtap().args(["clean", "--dry-run"]).arg(scratch.dir()));
        assert_eq!(planned.stdout.is_empty(), reason.is_some(), "{ending}");
        assert!(planned.stderr.contains(reason.unwrap_or("")), "{}", planned.stderr);

        let _next = ring_with(&ring, 16, []);
        match reason {
            Some(_) => assert_eq!(info(&scratch.path("ring.prev"))["pid"], pid),
            None => assert_eq!(scratch.names(), ["ring"]),
        }
        run(ringtap().args(["clean", "--force"]).arg(scratch.dir())).success();
        assert_eq!(scratch.names(), ["ring"]);
    }
}

#[test]
fn a_loop_of_failures_keeps_the_first_and_the_latest() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let pids: Vec<_> = (0..5).map(|_| end(&ring, "local", "exit-3")["pid"].clone()).collect();
    let kept = ["ring.first", "ring.prev"].map(|name| info(&scratch.path(name))["pid"].clone());
    assert_eq!(kept, [pids[0].clone(), pids[3].clone()]);
    assert_eq!(info(&ring)["crashes_before"], 0);
}
