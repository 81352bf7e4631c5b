//! Files that a release wrote must open, whole, in every later one. Never write them anew.
//!
//! Beside each in `tests/data` is what that release made of it. Later ones may add keys.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use ringtap_reader::directory::evictions;
use ringtap_tests::{
    Scratch, data, dump, json_lines, ring_with, ringtap, run, run_with_input, unpacked,
};
use serde_json::Value;

fn still_has(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| still_has(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| still_has(now, then))
        }
        _ => now == then,
    }
}

const COMMANDS: [&str; 4] = [
    "info --json",
    "dump --history --format=jsonl",
    "stats --json",
    "trace export --format=zipkin",
];

/// Open spans that the release ended too early, with their right durations in microseconds. The first
/// lasts until its process exited, and the others until the end of their ring's timeline.
const CORRECTED_SPANS: [(&str, u64); 5] = [
    ("1eeb4ba781356842", 13_441),
    ("58462eec32bbcf5e", 225),
    ("51177a918f67a7e2", 26),
    ("0d286396b25e293d", 14),
    ("443de5c4276ea849", 3),
];

#[track_caller]
fn assert_opens_whole(name: &str, commands: &[&str]) {
    let print = |command: &&str| {
        run(ringtap().args(command.split(' ')).arg(data(&format!("{name}.ring.gz")))).success()
    };
    let now = json_lines(&String::from_iter(commands.iter().map(print)));
    let mut then = json_lines(&std::fs::read_to_string(data(&format!("{name}.jsonl"))).unwrap());
    for span in then.iter_mut().filter_map(Value::as_array_mut).flatten() {
        if let Some(&(_, duration)) = CORRECTED_SPANS.iter().find(|(id, _)| span["id"] == *id) {
            span["duration"] = duration.into();
        }
    }
    assert!(still_has(&now.clone().into(), &then.into()), "{name}: {now:#?}");
}

#[test]
fn each_released_file_opens_whole() {
    for name in ["drop", "overwrite", "crashed", "failed"] {
        assert_opens_whole(name, &COMMANDS);
    }
}

/// The writer of `lanes` was killed with executions and spans open, after a reset and after a lane
/// had passed to a new thread. `lane-rows` has rows that were consumed, dropped and given no lane.
#[test]
fn each_released_file_with_a_heap_opens_whole() {
    for name in ["lanes", "lane-rows"] {
        assert_opens_whole(name, &[&COMMANDS[..], &["timeline --json"]].concat());
    }
}

/// Its writer was a rank, which a witness saw hang and then saw killed. It has two groups of one name,
/// and collectives of every status and kind.
#[test]
fn the_released_file_with_collectives_opens_whole() {
    assert_opens_whole("collectives", &[&COMMANDS[..], &["timeline --json"]].concat());
}

/// A witness saw its writer hang and then saw it killed. It has two devices, and launches of every status
/// and operation.
#[test]
fn the_released_file_with_devices_opens_whole() {
    assert_opens_whole("devices", &[&COMMANDS[..3], &["timeline --json"]].concat());
}

/// It has an eviction record, a restarted ring, a NIXL ring, a rank that had exited and a live one.
#[test]
fn the_released_archive_opens_whole() {
    let archive = std::fs::read(data("job.tar.gz")).unwrap();
    let print = |command: &&str| {
        run_with_input(ringtap().args(command.split(' ')).arg("-"), &archive).success()
    };
    let now =
        json_lines(&String::from_iter(COMMANDS.iter().chain(&["timeline --json"]).map(print)));
    let then = json_lines(&std::fs::read_to_string(data("job.jsonl")).unwrap());
    assert!(still_has(&now.clone().into(), &then.into()), "{now:#?}");
}

/// It has two hosts, every table, and a NIXL ring. One host's oldest detail has been removed. The other's
/// recorder was killed, and has left a journal.
#[test]
fn the_released_recording_opens_whole_and_can_be_continued() {
    let (recording, empty) = (Scratch::new(), Scratch::new());
    tar::Archive::new(&unpacked("recording.tar.gz")[..]).unpack(recording.dir()).unwrap();
    let mut record = ringtap();
    record.args(["record", "--hostname", "node2", "--for", "0"]).arg(empty.dir());
    let finished = run(record.arg("--output").arg(recording.dir()));
    assert!(finished.status.success() && !finished.stderr.contains("damaged"), "{finished:?}");
    let print =
        |command| run(ringtap().args(str::split(command, ' ')).arg(recording.dir())).success();
    let commands = ["dump --format=jsonl", COMMANDS[2], COMMANDS[3], "timeline --json"];
    let now = json_lines(&String::from_iter(commands.map(print)));
    let then = json_lines(&std::fs::read_to_string(data("recording.jsonl")).unwrap());
    assert!(still_has(&now.clone().into(), &then.into()), "{now:#?}");
}

#[test]
fn an_unknown_section_is_passed_over_and_an_unknown_required_feature_is_refused() {
    let (scratch, mut bytes) = (Scratch::new(), unpacked("crashed.ring.gz"));
    let (extension, section_entry) = (4096, 24);
    let kind_of_the_last_section = extension + 32 + 2 * section_entry;
    assert_eq!(std::mem::replace(&mut bytes[kind_of_the_last_section], 99), 3);
    std::fs::write(scratch.path("later"), &bytes).unwrap();
    assert_eq!(dump(&scratch.path("later"), &[]), dump(&data("crashed.ring.gz"), &[]));

    bytes[extension + 16] = 4;
    std::fs::write(scratch.path("later"), &bytes).unwrap();
    let said = run(ringtap().arg("dump").arg(scratch.path("later"))).failure(3);
    assert!(said.contains("requires features 0x4") && said.contains("upgrade"), "{said}");
}

#[test]
fn a_released_eviction_record_is_read_and_added_to() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path(".ringtap-evicted"), unpacked("eviction-record.gz")).unwrap();
    let counts = || evictions(scratch.dir()).unwrap().unwrap().to_string();
    assert_eq!(counts(), "2 rings (2 failed) with 4 unread rows and 4 spans");
    (0..3).for_each(|_| drop(ring_with(&scratch.path("ring"), 16, [1])));
    assert_eq!(counts(), "3 rings (2 failed) with 5 unread rows and 4 spans");
}

#[test]
fn a_released_ring_opens_whole_after_it_has_given_back_its_pages() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("old"), unpacked("crashed.ring.gz")).unwrap();
    std::fs::set_permissions(scratch.path("old"), PermissionsExt::from_mode(0o600)).unwrap();
    let export = |path| run(ringtap().args(["trace", "export"]).arg::<PathBuf>(path)).success();
    let _next = ring_with(&scratch.path("next"), 16, []);
    let metadata = scratch.path("old").metadata().unwrap();
    assert!(metadata.blocks() * 512 < metadata.len());
    assert!(std::fs::read(scratch.path("old")).unwrap() == unpacked("crashed.ring.gz"));
    assert_eq!(export(scratch.path("old")), export(data("crashed.ring.gz")));
}
