//! Files that the first release wrote must open, whole, in every later one. Never write them anew.
//!
//! Beside each in `tests/data` is what that release made of it. Later ones may add keys.

use std::path::{Path, PathBuf};

use ringtap_tests::{Scratch, dump, json_lines, ringtap, run};
use serde_json::Value;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data").join(name)
}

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

#[test]
fn each_released_file_opens_whole() {
    let commands = [
        "info --json",
        "dump --history --format=jsonl",
        "stats --json",
        "trace export --format=zipkin",
    ];
    for name in ["drop", "overwrite", "crashed"] {
        let print = |command: &str| {
            run(ringtap().args(command.split(' ')).arg(data(&format!("{name}.ring.gz")))).success()
        };
        let now = json_lines(&commands.map(print).concat());
        let then = json_lines(&std::fs::read_to_string(data(&format!("{name}.jsonl"))).unwrap());
        assert!(still_has(&now.clone().into(), &then.into()), "{name}: {now:#?}");
    }
}

#[test]
fn an_unknown_section_is_passed_over_and_an_unknown_required_feature_is_refused() {
    let (scratch, mut bytes) = (Scratch::new(), Vec::new());
    let packed = std::fs::File::open(data("crashed.ring.gz")).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut bytes).unwrap();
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
