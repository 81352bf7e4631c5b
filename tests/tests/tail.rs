//! `ringtap tail` on one ring.

use std::io::Read;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::process::Stdio;

use ringtap_reader::Layout;
use ringtap_tests::{
    HEADER, NixlRing, Running, Scratch, csv, dump, emit, info, open, ring_with, ringtap, rows, run,
    tail, unprivileged, wait_until,
};
use ringtap_writer::{Mode, Options, SpscWriter};

fn wait_until_consumed(path: &std::path::Path) {
    wait_until("the ring is consumed", || open(path).status().unwrap().unread == 0);
}

#[test]
fn it_waits_for_a_ring_that_is_missing_and_then_half_made() {
    let scratch = Scratch::new();
    let path = scratch.path("later/ring");
    let reader = tail(&path, &["-n2"]);
    reader.wait_for_stderr("does not exist yet");
    std::fs::create_dir(scratch.path("later")).unwrap();
    std::fs::write(&path, [0; 296]).unwrap();
    reader.wait_for_stderr("found version 0");
    NixlRing::create(&path, Layout::V4, 16).push(1..=2);
    assert_eq!(reader.finish().success(), csv(1..=2));
}

#[test]
fn a_count_consumes_that_many() {
    let scratch = Scratch::new();
    drop(ring_with(&scratch.path("ours"), 16, 0..8));
    NixlRing::create(&scratch.path("nixl"), Layout::V1, 16).push(0..8);
    for path in ["ours", "nixl"].map(|name| scratch.path(name)) {
        assert_eq!(tail(&path, &["-n5", "--peek"]).finish().success(), csv(0..5));
        assert_eq!(tail(&path, &["-n5"]).finish().success(), csv(0..5));
        assert_eq!(dump(&path, &[]), csv(5..8));
    }
}

#[test]
fn a_closed_pipe_or_a_kill_loses_nothing_that_was_not_handed_on() {
    for kill in [false, true] {
        let scratch = Scratch::new();
        let path = scratch.path("ring");
        drop(ring_with(&path, 1 << 15, 0..30_000));
        let mut child = ringtap().arg("tail").arg(&path).stdout(Stdio::piped()).spawn().unwrap();
        let (mut pipe, mut printed) = (child.stdout.take().unwrap(), vec![0; 200_000]);
        pipe.read_exact(&mut printed).unwrap();
        if kill {
            child.kill().unwrap();
            pipe.read_to_end(&mut printed).unwrap();
        }
        drop(pipe);
        assert_eq!(child.wait().unwrap().success(), !kill);
        let consumed = 30_000 - open(&path).status().unwrap().unread;
        let in_the_pipe = if kill { 0 } else { 1 << 16 };
        assert!(consumed > 0 && csv(0..consumed).len() <= printed.len() + in_the_pipe);
        assert_eq!(dump(&path, &[]), csv(consumed..30_000));
    }
}

#[test]
fn a_gap_is_marked_where_it_happened_whatever_the_filter() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let mut writer = ring_with(&path, 4, 0..5);
    let filtered = tail(&path, &["--peek", "--category=ERROR", "--idle-exit=0s"]);
    assert_eq!(filtered.finish().success(), HEADER.to_owned() + "SYSTEM,ringtap.lost,2\n");
    let reader = tail(&path, &["-n4"]);
    reader.wait_for_stdout("ringtap.lost");
    emit(&mut writer, [5]);
    assert_eq!(reader.finish().success(), csv(0..3) + "SYSTEM,ringtap.lost,2\n" + &rows([5]));

    NixlRing::create(&scratch.path("nixl"), Layout::V3, 4).push(0..5);
    let printed = tail(&scratch.path("nixl"), &["--idle-exit=0s"]).finish().success();
    assert_eq!(printed, csv(0..3) + "SYSTEM,ringtap.loss_unknown,1\n");
}

#[test]
fn a_lapped_reader_reports_the_size_of_the_gap() {
    let scratch = Scratch::new();
    let options = Options::new().path(scratch.path("ring")).capacity(4).mode(Mode::Overwrite);
    let mut writer = SpscWriter::create(&options).unwrap();
    emit(&mut writer, 0..100);
    let printed = tail(&scratch.path("ring"), &["-n3"]).finish().success();
    assert_eq!(printed, HEADER.to_owned() + "SYSTEM,ringtap.lost,97\n" + &rows(97..100));
}

#[test]
fn time_is_empty_for_the_backlog() {
    let scratch = Scratch::new();
    let mut writer = ring_with(&scratch.path("ring"), 8, [1]);
    let reader = tail(&scratch.path("ring"), &["--time", "-n2"]);
    reader.wait_for_stdout("value,observed_at\nTRANSFER,agent_rx_bytes,1,\n");
    emit(&mut writer, [2]);
    let printed = reader.finish().success();
    assert!(printed.contains("agent_rx_bytes,2,20") && printed.ends_with("Z\n"), "{printed}");
}

#[test]
fn a_second_tail_watches_and_later_takes_over() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let mut writer = ring_with(&path, 16, []);
    let first = tail(&path, &[]);
    wait_until("the first consumes", || info(&path)["consumer"] == true);
    let second = tail(&path, &["-n3"]);
    second.wait_for_stderr("another reader is consuming it; watching");
    emit(&mut writer, 1..=2);
    wait_until_consumed(&path);
    assert_eq!(first.terminate().success(), csv(1..=2));
    second.wait_for_stderr("consuming it now");
    emit(&mut writer, [3]);
    assert_eq!(second.finish().success(), csv(1..=3));
    assert_eq!(dump(&path, &[]), HEADER);
}

#[test]
fn without_write_permission_it_watches() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    drop(ring_with(&path, 16, 1..=2));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o400)).unwrap();
    for (command, says) in [(&["tail", "-n2"][..], "no write permission"), (&["dump"], "")] {
        let Some(mut command) = unprivileged(ringtap().args(command).arg(&path)) else { return };
        let finished = run(&mut command);
        assert!(finished.stderr.contains(says), "{}", finished.stderr);
        assert_eq!(finished.success(), csv(1..=2));
    }
}

/// Holds `reader` still while `change` is made.
fn behind_its_back(reader: &Running, change: impl FnOnce()) {
    reader.signal(rustix::process::Signal::STOP);
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", reader.id())).unwrap();
    wait_until("it has stopped", || state().contains(") T "));
    change();
    reader.signal(rustix::process::Signal::CONT);
}

#[test]
fn a_foreign_consumer_is_noticed() {
    let scratch = Scratch::new();
    let path = scratch.path("ours");
    let mut writer = ring_with(&path, 16, [0]);
    let reader = tail(&path, &["-n2"]);
    wait_until("the slot is given back", || std::fs::read(&path).unwrap()[8] == 1);
    behind_its_back(&reader, || {
        emit(&mut writer, 1..=3);
        let file = std::fs::OpenOptions::new().write(true).open(&path).unwrap();
        file.write_all_at(&3u64.to_le_bytes(), 8).unwrap();
    });
    reader.wait_for_stderr("another consumer, which takes no lock, moved the cursor");

    let ring = NixlRing::create(&scratch.path("nixl"), Layout::V4, 16);
    let reader = tail(&scratch.path("nixl"), &[]);
    reader.wait_for_stdout(HEADER);
    behind_its_back(&reader, || {
        ring.push(1..=3).consume(2);
    });
    reader.wait_for_stdout(&("SYSTEM,ringtap.loss_unknown,1\n".to_owned() + &rows([3])));
    reader.wait_for_stderr("moved the cursor");
}

#[test]
fn a_watcher_reports_what_it_missed() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let mut writer = ring_with(&path, 4, [0]);
    let watcher = tail(&path, &["--peek", "-n4"]);
    watcher.wait_for_stdout(&csv([0]));
    behind_its_back(&watcher, || {
        for value in 1..10 {
            tail(&path, &["-n1"]).finish().success();
            emit(&mut writer, [value]);
        }
    });
    let finished = watcher.finish();
    assert!(finished.stderr.contains("missed 6 events"), "{}", finished.stderr);
    assert_eq!(finished.success(), csv([0]) + "SYSTEM,ringtap.lost,6\n" + &rows(7..10));
}

#[test]
fn it_follows_restarts_in_place_and_a_cut_to_nothing() {
    let scratch = Scratch::new();
    let path = scratch.path("agent");
    let (reader, mut expected) = (tail(&path, &[]), HEADER.to_owned());
    let runs = [
        (Layout::V2, 4096),
        (Layout::V2, 16),
        (Layout::V2Coded, 16),
        (Layout::V2Coded, 16),
        (Layout::V1, 8192),
    ];
    for (run, (layout, capacity)) in (1..).zip(runs) {
        let values = 100 * run..100 * run + 3 + run % 2;
        NixlRing::create(&path, layout, capacity).push(values.clone());
        expected += &rows(values);
        reader.wait_for_stdout(&expected);
        wait_until_consumed(&path);
    }
    std::fs::File::create(&path).unwrap();
    reader.wait_for_stderr("the file is empty");
    NixlRing::create(&path, Layout::V4, 16).push([7]);
    expected += &rows([7]);
    reader.wait_for_stdout(&expected);
    assert_eq!(reader.terminate().success(), expected);
}

#[test]
fn a_ring_of_ours_that_is_cut_under_it_raises_no_sigbus() {
    let scratch = Scratch::new();
    let path = scratch.path("ring");
    let mut writer = Running::start(ringtap().arg("emit").arg(&path));
    writer.send(rows([1]));
    let reader = tail(&path, &[]);
    reader.wait_for_stdout(&csv([1]));
    std::fs::File::create(&path).unwrap();
    reader.wait_for_stderr("cut or made anew");
    assert_eq!(reader.terminate().success(), csv([1]));
}
