use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ringtap_reader::Layout;
use ringtap_recording::EventTotalsRow;
use ringtap_tests::{NixlRing, Scratch, Tmpfs, csv, dump, emit, open, ring_with, tail};
use ringtap_writer::{Category, Mode, MpscWriter, Name, Options};

use super::*;

const LAZY: [&str; 2] = ["--flush-every", "1h"];

fn wait_until_consumed(ring: &Path) {
    wait_until("the rows are consumed", || open(ring).status().unwrap().unread == 0);
}

/// Kills a recorder once it has the ring's rows in its journal. It then puts the ring back as it was, as if
/// the kill had come just before the cursor moved.
fn kill_before_commit(ring: &Path, output: &Path) {
    let before = fs::read(ring).unwrap();
    let recorder = start(ring, output, &LAZY);
    wait_until_consumed(ring);
    recorder.kill();
    File::options().write(true).open(ring).unwrap().write_all_at(&before, 0).unwrap();
    assert!(open(ring).status().unwrap().unread > 0);
}

#[test]
fn rows_that_reached_the_journal_but_were_not_consumed_are_recorded_once() {
    for (mode, lanes) in [(Mode::Drop, false), (Mode::Overwrite, false), (Mode::Drop, true)] {
        let (rings, output) = (Scratch::new(), Scratch::new());
        let ring = rings.path("a");
        let options = Options::new().path(&ring).capacity(64).mode(mode).lanes(lanes);
        let writer = MpscWriter::create(&options).unwrap();
        let emit = |value| _ = writer.emit(Category::CUSTOM, Name::new("x").unwrap(), value);
        (0..10).for_each(emit);
        kill_before_commit(&ring, output.dir());
        (10..20).for_each(emit);
        record_once(&ring, output.dir(), &[]);
        assert_eq!(outline(output.dir()), "0-19", "{mode} {lanes}");
        let status = open(&ring).status().unwrap();
        assert_eq!((status.unread, status.lost), (0, Some(0)));
    }
}

#[test]
fn the_same_holds_for_nixl_unless_it_has_restarted() {
    for (restarts, expected) in [(false, "0-19"), (true, "0-9 unknown 50-69")] {
        let (rings, output) = (Scratch::new(), Scratch::new());
        let path = rings.path("agent");
        let agent = NixlRing::create(&path, Layout::V2, 64);
        agent.push(0..10);
        kill_before_commit(&path, output.dir());
        if restarts {
            NixlRing::create(&path, Layout::V2, 64).push(50..70);
        } else {
            agent.push(10..20);
        }
        record_once(&path, output.dir(), &[]);
        assert_eq!(outline(output.dir()), expected);
    }
}

#[test]
fn rows_that_another_consumer_took_in_between_are_a_gap() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 64, 0..5);
    record_once(rings.dir(), output.dir(), &[]);
    emit(&mut writer, 5..12);
    tail(rings.dir(), &["--count", "3"]).finish().success();
    record_once(rings.dir(), output.dir(), &[]);
    emit(&mut writer, 12..14);
    tail(rings.dir(), &["--count", "2"]).finish().success();
    for _ in 0..2 {
        record_once(rings.dir(), output.dir(), &[]);
        assert_eq!(outline(output.dir()), "0-4 lost:3 8-11 lost:2");
    }
}

#[test]
fn a_journal_that_is_cut_anywhere_or_damaged_never_yields_a_wrong_row() {
    let (rings, output, empty) = (Scratch::new(), Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 64, 0..5);
    let recorder = start(rings.dir(), output.dir(), &["--flush-every", "1h", "--interval", "1h"]);
    wait_until_consumed(&rings.path("a"));
    let path = files_with("journal", output.dir()).remove(0);
    let first_len = fs::read(&path).unwrap().len();
    emit(&mut writer, 5..9);
    wait_until_consumed(&rings.path("a"));
    recorder.kill();
    let whole = fs::read(&path).unwrap();
    let flip = |place: usize| {
        let mut bytes = whole.clone();
        bytes[place] ^= 1;
        (bytes, "0-4", true)
    };
    let cut = |len: usize, expected| (whole[..len].to_vec(), expected, false);
    for (bytes, expected, is_damaged) in [
        cut(0, ""),
        cut(30, ""),
        cut(first_len + 9, "0-4"),
        cut(whole.len() - 1, "0-4"),
        cut(whole.len(), "0-8"),
        flip(first_len + 2),
        flip(whole.len() - 1),
    ] {
        let copy = Scratch::new();
        let journal = copy.path(path.strip_prefix(output.dir()).unwrap());
        fs::create_dir_all(journal.parent().unwrap()).unwrap();
        fs::write(journal, &bytes).unwrap();
        let said = record_once(empty.dir(), copy.dir(), &[]);
        assert_eq!(outline(copy.dir()), expected);
        assert_eq!(said.contains("only the journal's first part"), is_damaged, "{said}");
    }
}

#[test]
fn a_small_ring_is_drained_while_no_file_can_be_published() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 16, [0]);
    let recorder = start(rings.dir(), output.dir(), &[&EAGER[..], &["--hostname", "h"]].concat());
    wait_for_outline(output.dir(), "0-0");
    let lock = File::open(output.path("_recorder/host=h/lock")).unwrap();
    lock.lock().unwrap();
    for first in (1..2000).step_by(10) {
        emit(&mut writer, first..first + 10);
        wait_until_consumed(&rings.path("a"));
    }
    assert_eq!(outline(output.dir()), "0-0");
    drop(lock);
    recorder.terminate().success();
    assert_eq!(outline(output.dir()), "0-2000");
}

#[test]
fn a_ring_that_comes_back_does_not_wait_for_a_file_either() {
    let (rings, away, output) = (Scratch::new(), Scratch::new(), Scratch::new());
    let flags = ["--hostname", "h"];
    let mut writer = ring_with(&away.path("a"), 16, 0..5);
    record_once(away.dir(), output.dir(), &flags);
    let _other = ring_with(&rings.path("other"), 16, 5..7);
    let recorder = start(rings.dir(), output.dir(), &flags);
    wait_until_consumed(&rings.path("other"));
    let lock = File::open(output.path("_recorder/host=h/lock")).unwrap();
    lock.lock().unwrap();
    emit(&mut writer, 7..9);
    fs::rename(away.path("a"), rings.path("a")).unwrap();
    wait_until_consumed(&rings.path("a"));
    drop(lock);
    recorder.terminate().success();
    assert_eq!(outline(output.dir()), "0-8");
}

#[test]
fn a_second_recorder_adds_nothing_twice_and_takes_over() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let mut writer = ring_with(&rings.path("a"), 64, 0..5);
    let first = start(rings.dir(), output.dir(), &LAZY);
    wait_until_consumed(&rings.path("a"));
    let second = start(rings.dir(), output.dir(), &EAGER);
    second.wait_for_stderr("another recorder is adding it");
    emit(&mut writer, 5..9);
    wait_until_consumed(&rings.path("a"));
    first.kill();
    second.wait_for_stderr("consuming it now");
    emit(&mut writer, 9..12);
    wait_for_outline(output.dir(), "0-11");
}

#[test]
fn a_recorder_consumes_nothing_until_a_dying_one_has_let_go_of_its_journals() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let ring = rings.path("a");
    let mut writer = ring_with(&ring, 64, 0..5);
    kill_before_commit(&ring, output.dir());
    // Linux releases a killed process's locks one at a time. This one is the last.
    let journal = files_with("journal", output.dir()).remove(0);
    let lock = File::open(journal.with_file_name("lock")).unwrap();
    lock.lock().unwrap();
    emit(&mut writer, 5..9);
    let second = start(rings.dir(), output.dir(), &EAGER);
    second.wait_for_stderr("another recorder is adding it");
    wait_until("the second recorder stands by", || !open(&ring).status().unwrap().has_consumer);
    assert_eq!(open(&ring).status().unwrap().unread, 9);
    drop(lock);
    wait_until_consumed(&ring);
    second.terminate().success();
    assert_eq!(outline(output.dir()), "0-8");
}

#[test]
fn a_second_recorder_goes_back_if_the_first_has_recorded_nothing() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let ring = rings.path("a");
    let mut writer = ring_with(&ring, 64, []);
    record_once(&ring, output.dir(), &["--hostname", "h"]);
    let claim = files_with("lock", &output.path("_recorder/host=h/rings")).remove(0);
    let claim = File::open(claim).unwrap();
    claim.lock().unwrap();
    emit(&mut writer, 0..5);
    let second = start(&ring, output.dir(), &["--hostname", "h"]);
    second.wait_for_stderr("another recorder is adding it");
    wait_until("the second recorder stands by", || !open(&ring).status().unwrap().has_consumer);
    drop(claim);
    wait_until_consumed(&ring);
    second.terminate().success();
    assert_eq!(outline(output.dir()), "0-4");
}

#[test]
fn a_recorder_does_not_consume_the_rows_that_another_has_yet_to_record() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let ring = rings.path("a");
    let mut writer = ring_with(&ring, 64, 0..5);
    let first = start(&ring, output.dir(), &[&EAGER[..], &["--peek"]].concat());
    wait_for_outline(output.dir(), "0-4");
    record_once(&ring, output.dir(), &[]);
    assert_eq!(dump(&ring, &[]), csv(0..5));
    first.kill();
    emit(&mut writer, 5..9);
    record_once(&ring, output.dir(), &[]);
    assert_eq!(outline(output.dir()), "0-8");
}

#[test]
fn a_run_of_nixl_that_repeats_the_last_one_is_recorded_too() {
    let (rings, output) = (Scratch::new(), Scratch::new());
    let path = rings.path("agent");
    for _ in 0..2 {
        NixlRing::create(&path, Layout::V2, 64).push(0..10);
        record_once(&path, output.dir(), &[]);
    }
    assert_eq!(outline(output.dir()), "0-9 unknown 0-9");
}

#[test]
fn a_full_disk_is_a_clear_error_and_loses_nothing() {
    let Some(disk) = Tmpfs::new("2m") else { return };
    let rings = Scratch::new();
    let (ring, output) = (rings.path("a"), disk.path("recording"));
    let mut writer = ring_with(&ring, 1 << 17, 0..1000);
    record_once(&ring, &output, &[]);
    emit(&mut writer, 1000..100_000);
    // The disk fills up at the start, within the journal, and while that is being published.
    for free in [0, 20_000, 300_000, 1_010_000] {
        disk.fill();
        let filler = File::options().write(true).open(disk.path("tensors")).unwrap();
        filler.set_len(filler.metadata().unwrap().len().saturating_sub(free)).unwrap();
        let finished = run(record(&ring, &output).args(["--idle-exit", "0"]));
        if free < 1_000_000 {
            let said = finished.failure(1);
            assert!(said.contains("can't record to") && said.contains("No space left"), "{said}");
        }
        let so_far = outline(&output);
        assert!(so_far.starts_with("0-") && !so_far.contains(' '), "{so_far}");
    }
    fs::remove_file(disk.path("tensors")).unwrap();
    record_once(&ring, &output, &[]);
    assert_eq!(outline(&output), "0-99999");
    assert_eq!(dump(&ring, &[]), csv([]));
}

#[test]
fn each_row_is_there_once_through_random_kills() {
    let kills = std::env::var("KILLS").map_or(40, |kills| kills.parse().unwrap());
    let (rings, output) = (Scratch::new(), Scratch::new());
    let create = |name: &str, mode, lanes| {
        let options = Options::new().path(rings.path(name)).capacity(256).lane_rows(256);
        MpscWriter::create(&options.mode(mode).lanes(lanes)).unwrap()
    };
    let writers = [
        create("drop", Mode::Drop, false),
        create("overwrite", Mode::Overwrite, false),
        create("lanes", Mode::Drop, true),
    ];
    let (is_done, attempted) = (AtomicBool::new(false), AtomicU64::new(0));
    std::thread::scope(|scope| {
        for thread in ["one", "other"] {
            let (writers, is_done, attempted) = (&writers, &is_done, &attempted);
            scope.spawn(move || {
                for value in (0..100_000).take_while(|_| !is_done.load(Relaxed)) {
                    for writer in writers {
                        writer.emit(Category::CUSTOM, Name::new(thread).unwrap(), value);
                    }
                    attempted.fetch_add(1, Relaxed);
                    std::thread::sleep(Duration::from_micros(100));
                }
            });
        }
        let seed = u64::from(std::process::id());
        for random in noise(seed).take(kills) {
            let recorder = start(rings.dir(), output.dir(), &EAGER);
            let is_reading = || open(&rings.path("drop")).status().unwrap().has_consumer;
            if random >> 62 > 0 {
                wait_until("the recorder reads", is_reading);
            }
            std::thread::sleep(Duration::from_micros((random >> 20) % 60_000));
            recorder.kill();
        }
        is_done.store(true, Relaxed);
    });
    record_once(rings.dir(), output.dir(), &[]);

    let (rows, totals) =
        (events(output.dir()), table::<EventTotalsRow>(output.dir(), Table::Events));
    for source in ["drop", "overwrite", "lanes"] {
        let rows = Vec::from_iter(rows.iter().filter(|row| &*row.source == source));
        assert!(rows.iter().map(|row| row.sequence).eq(0..rows.len() as u64), "{source}");
        let values = |name: &str| {
            let named = rows.iter().filter(|row| &*row.event_name == name);
            Vec::from_iter(named.map(|row| row.value.0))
        };
        let (one, other, lost) = (values("one"), values("other"), values("ringtap.lost"));
        assert!(
            [&one, &other].iter().all(|it| it.is_sorted_by(|one, next| one < next)),
            "{source}"
        );
        let (recorded, lost) = ((one.len() + other.len()) as u64, lost.iter().sum::<u64>());
        assert_eq!(recorded + lost, attempted.load(Relaxed), "{source}");
        // Only what the ring itself counts as lost is missing.
        assert_eq!(open(&rings.path(source)).status().unwrap().lost, Some(lost), "{source}");
        let counted = totals.iter().filter(|row| &*row.source == source).map(|row| row.count);
        assert_eq!(counted.sum::<u64>(), recorded, "{source}");
    }
}

#[test]
fn a_reader_is_told_of_a_journal_that_only_a_dead_recorder_knows() {
    let (rings, output, empty) = (Scratch::new(), Scratch::new(), Scratch::new());
    let _writer = ring_with(&rings.path("a"), 64, 0..5);
    let recorder = start(rings.dir(), output.dir(), &[&LAZY[..], &["--hostname", "h"]].concat());
    wait_until_consumed(&rings.path("a"));
    let notices = |command: &str| {
        let said = run(ringtap().args(command.split(' ')).arg(output.dir())).stderr;
        said.matches("a recorder on h ended abruptly").count()
    };
    let commands = ["dump", "stats", "timeline", "trace list", "diagnose", "report --output -"];
    assert_eq!(commands.map(notices), [0; 6]);
    recorder.kill();
    assert_eq!(commands.map(notices), [1; 6]);
    run(record(empty.dir(), output.dir()).args(["--hostname", "h", "--for", "0"])).success();
    assert_eq!((outline(output.dir()), commands.map(notices)), ("0-4".into(), [0; 6]));
}
