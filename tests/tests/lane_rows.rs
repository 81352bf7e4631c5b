//! Rows in lanes keep each thread's order and their batches, and every one is accounted for.

use std::path::Path;

use ringtap_reader::directory::evictions;
use ringtap_reader::{Access, Batch, Gap, ReadOptions, Reader, SpanFeed};
use ringtap_tests::checked::{Checker, Mark, batch};
use ringtap_tests::{Running, Scratch, lane_usage, on_thread, open, ring_with, stored, workload};
use ringtap_writer::{Mode, MpscWriter, Options, Outcome, Tracer};

const MODES: [Mode; 2] = [Mode::Drop, Mode::Overwrite];

/// A reader that polls for varying numbers of rows, and often commits only some of them.
struct Fickle {
    reader: Reader,
    checker: Checker,
    polls: usize,
}

impl Fickle {
    fn open(ring: &Path, access: Access) -> Self {
        let reader = Reader::open(ring, &ReadOptions::new(), access).unwrap();
        Self { reader, checker: Checker::default(), polls: 0 }
    }

    /// Returns whether there was anything to take.
    fn take(&mut self) -> bool {
        self.polls += 1;
        let mut batch = Batch::new();
        self.reader.poll([1, 5, 64][self.polls % 3], &mut batch).unwrap();
        if self.polls.is_multiple_of(11) {
            // With no commit, the next poll offers all of it again.
            return true;
        }
        if let Some(gap) = batch.gap() {
            let Gap::Lost(count) = gap else { panic!("our rings count their loss") };
            self.checker.gap(count);
        }
        let count = batch.events().len().min([usize::MAX, 0, 2, usize::MAX, 7][self.polls % 5]);
        self.checker.events(&batch.events()[..count]);
        self.reader.commit(count);
        !batch.is_empty()
    }

    fn drain(&mut self) {
        while self.take() {}
    }

    fn accounted(&self) -> u64 {
        self.checker.delivered + self.checker.lost
    }
}

fn stress(mode: &str, lane_rows: u64, max_lanes: u8) {
    const THREADS: u64 = 5;
    const ATTEMPTED: u64 = THREADS * 6000;
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let mut command = workload("stress", &ring);
    command.args(["mpsc", &THREADS.to_string(), "3000"]).env("RINGTAP_MODE", mode);
    command.env("RINGTAP_LANES", "on").env("RINGTAP_MAX_LANES", max_lanes.to_string());
    command.env("RINGTAP_CAPACITY", lane_rows.to_string());
    let writer = Running::start(command.env("RINGTAP_LANE_ROWS", lane_rows.to_string()));
    writer.wait_for_stdout("ready\n");
    let mut readers = [Access::Consume, Access::Watch].map(|access| Fickle::open(&ring, access));
    let writer = std::thread::spawn(|| writer.finish().success());
    while !writer.is_finished() {
        let [consumer, watcher] = &mut readers;
        if consumer.polls.is_multiple_of(64) {
            let status = consumer.reader.ring().status().unwrap();
            let accounted = consumer.checker.delivered + status.unread + status.lost.unwrap();
            assert_eq!(status.attempted, Some(accounted), "{mode}, {lane_rows} rows, while live");
        }
        if !(consumer.take() | watcher.take()) {
            std::thread::yield_now();
        }
    }
    let report = writer.join().unwrap();
    let written: u64 = report.split_whitespace().last().unwrap().parse().unwrap();

    let case = format!("{mode}, {lane_rows} rows, {max_lanes} lanes");
    let [consumer, watcher] = &mut readers;
    let status = open(&ring).status().unwrap();
    let accounted = consumer.checker.delivered + status.unread + status.lost.unwrap();
    assert_eq!((status.attempted, accounted), (Some(ATTEMPTED), ATTEMPTED), "{case}");
    for reader in [&mut *consumer, watcher] {
        reader.drain();
        assert_eq!(reader.accounted(), ATTEMPTED, "{case}");
        assert!(reader.checker.delivered > 0 && reader.checker.ends_with_a_whole_batch(), "{case}");
        assert!(lane_rows < ATTEMPTED || reader.checker.lost == 0, "{case}");
    }
    assert!(mode == "overwrite" || consumer.checker.delivered == written, "{case}");
    let status = open(&ring).status().unwrap();
    assert_eq!((status.unread, status.lost), (0, Some(consumer.checker.lost)), "{case}");
}

#[test]
fn live_readers_get_each_threads_order_whole_batches_and_an_exact_account() {
    for mode in ["drop", "overwrite"] {
        for lane_rows in [2, 4, 64, 32_768] {
            // With two lanes, some of the threads use the version 2 slots.
            stress(mode, lane_rows, 2);
            stress(mode, lane_rows, 64);
        }
    }
}

fn options(ring: &Path, mode: Mode) -> Options {
    Options::new().path(ring).mode(mode).lanes(true)
}

/// Emits single rows with these sequence numbers, and returns how many were written.
fn emit(writer: &MpscWriter, thread: u8, sequences: std::ops::Range<u64>) -> usize {
    let rows = sequences.map(|sequence| batch(thread, sequence, 1)[0]);
    rows.filter(|row| writer.emit(row.category, row.name, row.value).is_written()).count()
}

fn unread(ring: &Path) -> Vec<(u8, u64)> {
    stored(&open(ring)).iter().map(Mark::of).map(|mark| (mark.thread, mark.sequence)).collect()
}

#[test]
fn a_lane_holds_4096_rows_by_default_even_after_a_short_lived_thread() {
    for mode in MODES {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let writer = MpscWriter::create(&options(&ring, mode).capacity(16)).unwrap();
        let mut expected = Vec::new();
        for thread in 0..4 {
            let written = on_thread("short", || {
                assert_eq!(writer.room(), 4096);
                emit(&writer, thread, 0..4100)
            });
            let kept = if mode == Mode::Drop { 0..4096 } else { 4..4100 };
            assert_eq!(written as u64, kept.end);
            expected.extend(kept.map(|sequence| (thread, sequence)));
        }
        assert!(unread(&ring) == expected, "{mode:?}");
        let status = open(&ring).status().unwrap();
        assert_eq!((status.attempted, status.lost, status.full), (Some(4 * 4100), Some(16), true));
        assert_eq!(writer.dropped(), if mode == Mode::Drop { 16 } else { 0 });
    }
}

#[test]
fn threads_in_sequence_reuse_a_lane_once_its_rows_are_read() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let writer = MpscWriter::create(&options(&ring, Mode::Drop).lane_rows(10)).unwrap();
    let mut consumer = Fickle::open(&ring, Access::Consume);
    for thread in 0..=255 {
        assert_eq!(on_thread("short", || emit(&writer, thread, 0..7)), 7);
        consumer.drain();
    }
    assert_eq!((consumer.checker.delivered, lane_usage(&ring).lanes), (256 * 7, 1));
}

#[test]
fn a_batch_that_does_not_fit_in_the_lane_is_dropped_whole() {
    for mode in MODES {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let writer = MpscWriter::create(&options(&ring, mode).lane_rows(4)).unwrap();
        assert_eq!(writer.emit_batch(&batch(0, 0, 5)), Outcome::Dropped);
        assert_eq!(writer.emit_batch(&batch(0, 5, 3)), Outcome::Written);
        assert_eq!(writer.emit_batch(&batch(0, 8, 2)).is_written(), mode == Mode::Overwrite);
        let kept = if mode == Mode::Drop { 5..8 } else { 6..10 };
        assert_eq!(unread(&ring), Vec::from_iter(kept.map(|sequence| (0, sequence))));
        let status = open(&ring).status().unwrap();
        assert_eq!((status.attempted, status.lost), (Some(10), Some(10 - status.unread)));
    }
}

/// Three threads each emit 50 rows, into two lanes and the version 2 slots, which each hold 31.
fn with_three_full_logs(ring: &Path, mode: Mode) -> MpscWriter {
    let options = options(ring, mode).lane_rows(31).capacity(32).max_lanes(2);
    let writer = MpscWriter::create(&options).unwrap();
    emit(&writer, 0, 0..50);
    on_thread("second", || {
        emit(&writer, 1, 0..50);
        on_thread("third", || emit(&writer, 2, 0..50));
    });
    assert_eq!(lane_usage(ring).threads_without_lane, 1);
    writer
}

#[test]
fn a_later_consumer_goes_on_exactly_where_the_last_one_stopped() {
    for mode in MODES {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let _writer = with_three_full_logs(&ring, mode);
        let mut checker = Checker::default();
        for polls in 0..300 {
            let mut consumer = Fickle { checker, polls, ..Fickle::open(&ring, Access::Consume) };
            consumer.take();
            checker = consumer.checker;
            let status = open(&ring).status().unwrap();
            assert_eq!((checker.delivered + status.unread, status.lost), (93, Some(57)));
        }
        assert_eq!((checker.delivered, checker.lost), (93, 57), "{mode:?}");
    }
}

#[test]
fn a_standby_takes_over_only_once_it_has_caught_up_in_every_lane() {
    for mode in MODES {
        for polls in [0, 3, 8, 1000] {
            let scratch = Scratch::new();
            let ring = scratch.path("ring");
            let writer = with_three_full_logs(&ring, mode);
            let mut consumer = Fickle::open(&ring, Access::Consume);
            let mut standby = Fickle::open(&ring, Access::Consume);
            (0..polls).for_each(|_| _ = consumer.take());
            assert!(!standby.reader.try_take_over());
            let is_behind = consumer.checker.delivered > 0;
            drop(consumer);
            assert_eq!(standby.reader.try_take_over(), !is_behind, "{mode:?}, {polls} polls");
            while !standby.reader.is_consuming() {
                assert!(standby.take(), "it has caught up, and still can't take over");
                standby.reader.try_take_over();
            }
            standby.drain();
            assert_eq!(emit(&writer, 0, 50..81), 31, "the new consumer frees the lane's slots");
            standby.drain();
            let status = open(&ring).status().unwrap();
            assert_eq!((standby.checker.delivered, standby.checker.lost), (93 + 31, 57));
            assert_eq!((status.unread, status.lost), (0, Some(57)), "{mode:?}, {polls} polls");
        }
    }
}

/// Two more runs of the same name push a successful run out of the directory.
fn evict(ring: &Path) {
    (0..2).for_each(|run| drop(ring_with(ring, 16, [run])));
}

#[test]
fn an_eviction_counts_the_unread_and_the_unreported_rows_in_lanes() {
    for mode in MODES {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        drop(with_three_full_logs(&ring, mode));
        let mut consumer = Fickle::open(&ring, Access::Consume);
        (0..4).for_each(|_| _ = consumer.take());
        let Fickle { checker, reader, .. } = consumer;
        drop(reader);
        evict(&ring);
        let evicted = evictions(scratch.dir()).unwrap().unwrap();
        assert!((1..93).contains(&checker.delivered));
        let expected = (93 - checker.delivered, 57 - checker.lost);
        assert_eq!((evicted.rows, evicted.dropped_rows), expected, "{mode:?}");
    }
}

#[test]
fn an_eviction_counts_the_spans_in_lanes_that_were_not_forwarded() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let tracer = Tracer::create(&Options::new().path(&ring).max_lanes(2)).unwrap();
    let finish_ten = || (0..10).for_each(|_| drop(tracer.span("finished", "", None)));
    finish_ten();
    on_thread("second", || {
        finish_ten();
        on_thread("without a lane", finish_ten);
    });
    let reader = Reader::open(&ring, &ReadOptions::new(), Access::Consume).unwrap();
    let mut forwarded = Vec::new();
    SpanFeed::open(reader.ring()).unwrap().unwrap().poll(&reader, 12, &mut forwarded).unwrap();
    drop(reader);
    drop(tracer);
    evict(&ring);
    assert_eq!((forwarded.len(), evictions(scratch.dir()).unwrap().unwrap().spans), (12, 18));
}
