//! `ringtap snapshot`.

use ringtap_reader::Layout;
use ringtap_tests::checked::Checker;
use ringtap_tests::{
    NixlRing, Running, Scratch, csv, dump, open, ring_with, ringtap, run, stored, wait_until,
    workload,
};

#[test]
fn a_copy_under_full_load_is_consistent() {
    for kind in ["spsc", "mpsc"] {
        let scratch = Scratch::new();
        let (ring, copy, tally) =
            (scratch.path("ring"), scratch.path("copy"), scratch.path("tally"));
        std::fs::write(&tally, [0; 64]).unwrap();
        let mut command = workload("until-killed", &ring);
        command
            .arg(kind)
            .arg(&tally)
            .env("RINGTAP_MODE", "overwrite")
            .env("RINGTAP_CAPACITY", "1024");
        let _writer = Running::start(&mut command);
        wait_until("it has wrapped", || {
            ring.exists() && open(&ring).status().unwrap().lost > Some(0)
        });
        for _ in 0..20 {
            run(ringtap().args(["snapshot", "--force"]).arg(&ring).arg(&copy)).success();
            let (status, mut checker) = (open(&copy).status().unwrap(), Checker::default());
            checker.events(&stored(&open(&copy)));
            assert!(checker.delivered > 0 && checker.ends_with_a_whole_batch());
            assert_eq!(status.attempted, Some(checker.delivered + status.lost.unwrap()));
        }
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
