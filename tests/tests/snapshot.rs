//! `ringtap snapshot`.

use std::path::Path;

use ringtap_reader::Layout;
use ringtap_tests::checked::Checker;
use ringtap_tests::{
    NixlRing, Running, Scratch, csv, dump, in_shell, is_emulated, open, ring_with, ringtap, run,
    stored, wait_until, workload,
};
use ringtap_writer::{Category, Mode, Options, Tracer, name};

#[test]
fn a_copy_under_full_load_is_consistent() {
    // The large ring does not fit in the buffer, so its copy stops several times to write.
    for (kind, capacity, copies) in [("spsc", 1024, 20), ("mpsc", 1024, 20), ("mpsc", 1 << 18, 2)] {
        let scratch = Scratch::new();
        let (ring, copy, tally) =
            (scratch.path("ring"), scratch.path("copy"), scratch.path("tally"));
        std::fs::write(&tally, [0; 64]).unwrap();
        let mut command = workload("until-killed", &ring);
        command
            .arg(kind)
            .arg(&tally)
            .env("RINGTAP_MODE", "overwrite")
            .env("RINGTAP_CAPACITY", capacity.to_string());
        let _writer = Running::start(&mut command);
        wait_until("it has wrapped", || {
            ring.exists() && open(&ring).status().unwrap().lost > Some(0)
        });
        for _ in 0..copies {
            run(ringtap().args(["snapshot", "--force"]).arg(&ring).arg(&copy)).success();
            let (status, mut checker) = (open(&copy).status().unwrap(), Checker::default());
            checker.events(&stored(&open(&copy)));
            assert!(checker.delivered > 0 && checker.ends_with_a_whole_batch());
            assert_eq!(status.attempted, Some(checker.delivered + status.lost.unwrap()));
        }
    }
}

/// The rows of a ring or a lane that has room for this many take 24 MiB.
const LARGE: u64 = 1 << 19;

/// Runs `ringtap snapshot FROM` and then `rest`, with less memory than a large ring's rows take.
fn snapshot_in_little_memory(from: &Path, rest: &str, to: &Path) {
    // An emulator needs far more for itself.
    let limit = if is_emulated() { "" } else { "ulimit -d 20000 &&" };
    let mut command =
        in_shell(&format!("{limit} \"$@\" {rest}"), ringtap().arg("snapshot").arg(from));
    run(command.env("TO", to)).success();
}

#[test]
fn a_large_ring_is_copied_whole_in_little_memory() {
    for has_lanes in [false, true] {
        let [rings, copies] = [Scratch::new(), Scratch::new()];
        let ring = rings.path("ring");
        let options = Options::new().path(&ring).mode(Mode::Overwrite).budget(1 << 30);
        let options = match has_lanes {
            true => options.lanes(true).lane_rows(LARGE).max_lanes(1),
            false => options.capacity(LARGE).tracing(|tracing| tracing.log_bytes = 32 << 20),
        };
        let tracer = Tracer::create(&options).unwrap();
        for value in 0..LARGE + 1000 {
            tracer.kernels().writer().emit(Category::CUSTOM, name!("x"), value);
        }
        drop(tracer.span("step", "", None));
        let rows = stored(&open(&ring));
        assert!(rows.len() as u64 >= LARGE - 1);
        let assert_whole = |from: &Path, rest: &str| {
            let copy = copies.path("copy");
            snapshot_in_little_memory(from, rest, &copy);
            assert!(stored(&open(&copy)) == rows, "{from:?} {rest}");
            assert_eq!(open(&copy).spans().unwrap().unwrap().spans.len(), 1);
            std::fs::remove_file(copy).unwrap();
        };
        assert_whole(&ring, r#""$TO""#);
        if has_lanes {
            assert_whole(rings.dir(), r#"- | tar xzO ring >"$TO""#);
        }
        drop(tracer);
        assert_whole(&ring, r#"- | cat >"$TO""#);
    }
}

#[test]
fn it_copies_nixls_rings_and_changes_nothing() {
    let scratch = Scratch::new();
    let (ring, copy) = (scratch.path("ring"), scratch.path("copy"));
    NixlRing::create(&ring, Layout::V2Coded, 8).push(0..6).consume(4).push(6..10);
    run(ringtap().arg("snapshot").arg(&ring).arg(&copy)).success();
    assert_eq!([dump(&ring, &[]), dump(&copy, &[])], [csv(4..10), csv(4..10)]);
}

#[test]
fn it_replaces_nothing_unasked_and_never_a_live_ring() {
    let scratch = Scratch::new();
    let _writers = ["a", "b"].map(|name| ring_with(&scratch.path(name), 8, [1]));
    let snapshot = |flags: &[&str]| {
        run(ringtap().arg("snapshot").args(flags).arg(scratch.path("a")).arg(scratch.path("b")))
            .failure(1)
    };
    assert!(snapshot(&[]).contains("--force replaces it"));
    assert!(snapshot(&["--force"]).contains("a ring in use"));
}
