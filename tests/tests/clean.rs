//! `ringtap clean`.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use ringtap_reader::Layout;
use ringtap_reader::directory::{MAX_FILES, evictions};
use ringtap_tests::{
    NixlRing, Running, Scratch, crash, ring_with, ringtap, rows, run, run_with_input, wait_until,
};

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
    let old = File::open(scratch.path("old")).unwrap();
    old.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    assert_eq!(clean(&scratch, &["--older-than=1h"]), ["recent"]);
}

#[test]
fn a_ring_of_nixls_whose_cursors_move_survives_force() {
    let scratch = Scratch::new();
    let ring = NixlRing::create(&scratch.path("busy"), Layout::V4, 1 << 18);
    let cleaner = Running::start(ringtap().args(["clean", "--force"]).arg(scratch.dir()));
    wait_until("clean has judged it", || {
        ring.push([1]);
        cleaner.stderr().contains("it is in use")
    });
    assert_eq!((cleaner.finish().success(), scratch.names()), (String::new(), vec!["busy".into()]));
}

#[test]
fn it_works_on_a_directory_that_is_past_the_readers_limit() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("spent"), 16, []));
    std::fs::write(scratch.path("0"), "not a ring").unwrap();
    for number in 1..=MAX_FILES {
        std::fs::hard_link(scratch.path("0"), scratch.path(number.to_string())).unwrap();
    }
    assert!(run(ringtap().arg("info").arg(scratch.dir())).failure(1).contains("ringtap clean"));
    assert_eq!(clean(&scratch, &[]).len(), MAX_FILES + 1);
    assert!(!scratch.path("spent").exists());
}

#[test]
fn force_frees_the_name_of_a_ring_that_was_emptied_or_cut() {
    let scratch = Scratch::new();
    let cut = |name, len| File::options().write(true).open(scratch.path(name))?.set_len(len);
    for (name, len) in [("emptied", 0), ("cut", 1000)] {
        drop(ring_with(&scratch.path(name), 64, [1]));
        cut(name, len).unwrap();
    }
    let live = Running::start(ringtap().arg("emit").arg(scratch.path("live")));
    wait_until("it exists", || scratch.path("live").exists());
    cut("live", 0).unwrap();
    // An empty file that others can read may be anything, so it has to be named.
    File::create(scratch.path("public"))
        .unwrap()
        .set_permissions(Permissions::from_mode(0o644))
        .unwrap();

    let restart = |name| run_with_input(ringtap().arg("emit").arg(scratch.path(name)), rows([2]));
    assert!(restart("emptied").failure(1).contains("ringtap clean --force"));
    assert_eq!(clean(&scratch, &[]).len(), 4);
    assert_eq!(clean(&scratch, &["--force"]), ["live", "public"]);
    run(ringtap().args(["clean", "--force"]).arg(scratch.path("public"))).success();
    for name in ["emptied", "cut", "public"] {
        restart(name).success();
    }
    live.kill();
}

#[test]
fn only_force_removes_the_eviction_record() {
    let scratch = Scratch::new();
    (1..=3).for_each(|value| drop(ring_with(&scratch.path("ring"), 16, [value])));
    clean(&scratch, &[]);
    assert_eq!(evictions(scratch.dir()).unwrap().unwrap().rows, 1);
    clean(&scratch, &["--force"]);
    assert_eq!(scratch.dir().read_dir().unwrap().count(), 0);
}

#[test]
fn the_empty_draft_of_a_writer_that_was_killed_is_removed() {
    let scratch = Scratch::new();
    let draft = |name| File::create(scratch.path(format!(".ringtap-new-{name}"))).unwrap();
    draft("old").set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    draft("new").set_modified(SystemTime::now() + Duration::from_secs(3600)).unwrap();
    let _writer = ring_with(&scratch.path("ring"), 16, []);
    assert_eq!(clean(&scratch, &[]), [".ringtap-new-new", "ring"]);
    assert_eq!(clean(&scratch, &["--force"]), ["ring"]);
}
