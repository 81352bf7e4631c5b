//! `clean --force` keeps the ring of a live writer whose lock it can't see, as under gVisor.
#![allow(unsafe_code)]

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use ringtap_reader::WriterState;
use ringtap_tests::{Scratch, Serve, crash, open, ringtap, run, wait_until};
use ringtap_writer::{Category, MpscWriter, Options, Tracer, name};

/// Replaces the page through which this process holds the ring's lock. The writer does not notice.
fn hide_lock(ring: &Path) {
    let inode = ring.metadata().unwrap().ino().to_string();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let is_lock_page = |line: &&str| {
        let fields = Vec::from_iter(line.split_whitespace());
        fields[1..3] == ["r--s", "00000000"] && fields[4] == inode
    };
    let address = maps.lines().find(is_lock_page).unwrap().split('-').next().unwrap();
    let page = std::ptr::without_provenance_mut(usize::from_str_radix(address, 16).unwrap());
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the writer never accesses the page, and only unmaps it.
    assert_eq!(unsafe { libc::mmap(page, 1, libc::PROT_NONE, flags, -1, 0) }, page);
    wait_until("it looks crashed", || open(ring).writer_state().unwrap() == WriterState::Crashed);
}

/// Runs `check` beside hidden writers, each of which keeps changing one part of its ring, and one
/// that is idle. Returns the names of the rings that are left.
fn beside_hidden_writers(check: impl FnOnce(&Scratch) + Send) -> Vec<String> {
    let scratch = Scratch::new();
    let options = |name| Options::new().path(scratch.path(name)).capacity(16).kernel_rows(false);
    let rows = MpscWriter::create(&options("rows")).unwrap();
    let lane_rows = MpscWriter::create(&options("lane-rows").lanes(true)).unwrap();
    let [_idle, totals, values, lane_spans, shared_spans] =
        ["idle", "totals", "values", "lane-spans", "shared-spans"]
            .map(|name| Tracer::create(&options(name).max_lanes(1)).unwrap());
    // This thread takes the only lane, so the other one uses the shared log.
    shared_spans.kernels().mark("the lane is taken");
    for name in scratch.names() {
        hide_lock(&scratch.path(name));
    }
    std::thread::scope(|scope| {
        let checking = scope.spawn(|| check(&scratch));
        scope.spawn(|| {
            while !checking.is_finished() {
                rows.emit(Category::CUSTOM, name!("row"), 1);
                lane_rows.emit(Category::CUSTOM, name!("row"), 1);
                totals.kernels().kernel("k").record(Duration::ZERO, true);
                values.kernels().record_value("loss", 0.5);
                drop(lane_spans.span("span", "", None));
                drop(shared_spans.span("span", "", None));
                std::thread::sleep(Duration::from_millis(2));
            }
            checking.join().unwrap();
        });
    });
    scratch.names()
}

const MOVING: [&str; 6] = ["lane-rows", "lane-spans", "rows", "shared-spans", "totals", "values"];

#[test]
fn clean_keeps_each_ring_in_which_anything_moves() {
    let left = beside_hidden_writers(|scratch| {
        let cleaned = run(ringtap().args(["clean", "--force"]).arg(scratch.dir()));
        assert_eq!(cleaned.stderr.matches("it is in use").count(), MOVING.len(), "{cleaned:?}");
    });
    assert_eq!(left, MOVING);
}

#[test]
fn so_does_serve() {
    let left = beside_hidden_writers(|scratch| {
        let serve = Serve::start(scratch.dir(), &["--linger=0s", "--clean", "--force"]);
        serve.wait_for("ringtap_rings", 0.0);
        // Rings are removed in the order in which they expired, so this one goes last.
        let elsewhere = Scratch::new();
        crash(&elsewhere.path("late"), 1);
        std::fs::rename(elsewhere.path("late"), scratch.path("late")).unwrap();
        wait_until("the last ring is removed", || !scratch.path("late").exists());
    });
    assert_eq!(left, MOVING);
}
