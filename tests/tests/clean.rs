//! `ringtap clean`.

use std::time::{Duration, SystemTime};

use ringtap_reader::Layout;
use ringtap_tests::{NixlRing, Running, Scratch, crash, ring_with, ringtap, run};

fn clean(scratch: &Scratch, flags: &[&str]) -> Vec<String> {
    run(ringtap().arg("clean").arg(scratch.dir()).args(flags)).success();
    scratch.names()
}

#[test]
fn only_force_removes_evidence_and_nothing_removes_a_live_ring() {
    let scratch = Scratch::new();
    let _alive = ring_with(&scratch.path("alive"), 16, []);
    crash(&scratch.path("crashed"), 1);
    NixlRing::create(&scratch.path("nixl"), Layout::V4, 16);
    std::fs::write(scratch.path("notes"), "keep me").unwrap();
    drop(ring_with(&scratch.path("spent"), 16, []));
    drop(ring_with(&scratch.path("unread"), 16, [1]));

    let planned = run(ringtap().args(["clean", "--dry-run"]).arg(scratch.dir())).success();
    assert_eq!(planned, format!("would remove {}\n", scratch.path("spent").display()));
    assert_eq!(clean(&scratch, &["--dry-run", "--force"]).len(), 6);
    assert_eq!(clean(&scratch, &[]), ["alive", "crashed", "nixl", "notes", "unread"]);
    assert_eq!(clean(&scratch, &["--force"]), ["alive", "notes"]);
}

#[test]
fn older_than_spares_the_recent() {
    let scratch = Scratch::new();
    ["old", "recent"].iter().for_each(|name| drop(ring_with(&scratch.path(name), 16, [])));
    let old = std::fs::File::open(scratch.path("old")).unwrap();
    old.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    assert_eq!(clean(&scratch, &["--older-than=1h"]), ["recent"]);
}

#[test]
fn a_ring_of_nixls_whose_cursors_move_survives_force() {
    let scratch = Scratch::new();
    let ring = NixlRing::create(&scratch.path("busy"), Layout::V4, 1 << 18);
    let cleaner = Running::start(ringtap().args(["clean", "--force"]).arg(scratch.dir()));
    ringtap_tests::wait_until("clean has judged it", || {
        ring.push([1]);
        cleaner.stderr().contains("it is in use")
    });
    assert_eq!((cleaner.finish().success(), scratch.names()), (String::new(), vec!["busy".into()]));
}
