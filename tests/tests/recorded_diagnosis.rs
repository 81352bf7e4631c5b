//! `ringtap diagnose` and `ringtap timeline` on recordings of real processes, and with a window.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use ringtap_tests::faults::{Scripted, diagnose};
use ringtap_tests::{Scratch, hung_workload, json_lines, pick, ringtap, run, wait_until};
use serde_json::{Value, json};

const FAULTS: Scripted = Scripted("faults");
const QUICKLY: &str = "--hang-after=200ms";

/// Records the rings for a moment. The recording is in `output`.
fn record(rings: &Scratch, output: &Scratch) -> PathBuf {
    let recording = output.path("recording");
    let flags = ["--for=300ms", "--interval=100ms", "--output"];
    run(ringtap().arg("record").arg(rings.dir()).args(flags).arg(&recording)).success();
    recording
}

fn timeline(path: &Path, flags: &[&str]) -> Vec<Value> {
    json_lines(&run(ringtap().args(["timeline", "--json"]).arg(path).args(flags)).success())
}

fn activities(lines: &[Value]) -> Vec<Value> {
    let keys = ["type", "name", "thread_id", "thread_name", "open", "at_least", "failed", "value"];
    lines[1..].iter().map(|line| pick(line, &keys)).collect()
}

fn flag(name: &str, unix_ns: u64) -> String {
    format!(
        "--{name}={}",
        humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(unix_ns))
    )
}

#[test]
fn a_recording_agrees_with_the_rings_on_a_hang_and_on_a_failure() {
    let waiter = "all_reduce in-all_reduce";
    for (faulty, verdict) in
        [("all_reduce in-load", "hung"), ("all_reduce in-load raise", "failed")]
    {
        let [rings, output] = [Scratch::new(), Scratch::new()];
        let _processes = FAULTS.job(&rings, [waiter, faulty, waiter]);
        wait_until("the job is held up", || {
            !diagnose(rings.dir(), &[QUICKLY])["stalled_ns"].is_null()
        });
        let recorded = diagnose(&record(&rings, &output), &[QUICKLY, "--run=run7"]);
        let essence = |diagnosis: &Value| {
            let processes = diagnosis["processes"].as_array().unwrap().iter();
            let keys = ["rank", "ring", "pid", "part", "state", "where", "waits_for", "exception"];
            let processes = Vec::from_iter(processes.map(|process| pick(process, &keys)));
            (pick(diagnosis, &["verdict", "certain", "run", "world_size", "episodes"]), processes)
        };
        assert_eq!(essence(&recorded), essence(&diagnose(rings.dir(), &[QUICKLY])));
        assert_eq!(
            (&recorded["verdict"], &recorded["culprits"][0]["rank"]),
            (&json!(verdict), &json!(1))
        );
    }
}

#[test]
fn a_recording_and_its_ring_have_the_same_timeline_in_any_window() {
    let [rings, output] = [Scratch::new(), Scratch::new()];
    let ring = rings.path("ring");
    let writer = hung_workload(&ring, &[]);
    let recording = record(&rings, &output);
    let whole = timeline(&ring, &[]);
    assert_eq!(activities(&timeline(&recording, &[])), activities(&whole));
    assert_eq!(
        activities(&timeline(&recording, &["--last=3"])),
        activities(&timeline(&ring, &["--last=3"]))
    );

    writer.kill();
    record(&rings, &output);
    let dead = timeline(&recording, &[]);
    assert_eq!(
        (&dead[0]["writer"], activities(&dead)),
        (&json!("crashed"), activities(&timeline(&ring, &[])))
    );

    // The two put a time on the wall clock separately, so each gets a window of its own.
    for path in [&ring, &recording] {
        let whole = timeline(path, &[]);
        let times = |name: &str| {
            let line = whole.iter().find(|line| line["name"] == name).unwrap();
            ["start_unix_ns", "duration_ns"].map(|key| line[key].as_u64().unwrap())
        };
        let [start, _] = times("save");
        let before = timeline(path, &[&flag("until", start - 1_000_000_000_000)]);
        assert_eq!(before, Vec::<Value>::new());
        let after = timeline(path, &[&flag("since", start + 1_000_000_000_000)]);
        assert!(after.len() <= 1, "{after:?}");
        let [start, _] = times("all_reduce");
        let then = timeline(path, &[&flag("until", start + 100_000_000), "--last=0"]);
        let open = then.iter().find(|line| line["name"] == "all_reduce").unwrap();
        assert!(open["duration_ns"].as_u64().unwrap().abs_diff(100_000_000) < 1_000_000, "{open}");
        assert_eq!((&then[0]["writer"], &open["at_least"]), (&json!("alive"), &json!(false)));
    }
}

#[test]
fn a_window_needs_a_recording_and_an_empty_one_is_explained() {
    let [rings, output] = [Scratch::new(), Scratch::new()];
    let _process = FAULTS.start(&rings.path("ring"), "load", &[]);
    let refusal = run(ringtap().args(["diagnose", "--since=1m"]).arg(rings.dir())).failure(3);
    assert!(refusal.contains("not a recording"), "{refusal}");

    let recording = record(&rings, &output);
    let empty = run(ringtap().args(["diagnose", "--until=1h"]).arg(&recording));
    assert!(empty.stderr.contains("the recording covers"), "{}", empty.stderr);
    assert!(empty.success().starts_with("UNKNOWN. The recording has no process"));

    // A ring that is also in the recording is one process.
    let both = diagnose(&recording, &[rings.dir().to_str().unwrap()]);
    assert_eq!(
        (&both["verdict"], both["processes"].as_array().unwrap().len()),
        (&json!("healthy"), 1)
    );
}
