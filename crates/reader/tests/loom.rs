//! The real writers and the real cursor under loom: `.ci/run loom`.
//!
//! Whatever the schedule, an event is whole, comes once and in its thread's order, and
//! attempted = delivered + lost.
#![allow(missing_docs)]
#![cfg(ringtap_loom)]

use loom::thread::spawn;
use ringtap_core::atomic::Ordering::{Acquire, Release};
use ringtap_core::shared::SharedRing;
use ringtap_reader::{Batch, Category, Event, Gap, Mode, Name, NativeCursor};
use ringtap_writer::{MpscWriter, SpscWriter};

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

/// Each word of it tells `value`, whose tens are its thread.
fn event(value: u8) -> Event {
    let mut field = [value; 32];
    field[31] = 0;
    Event::new(Category::from_number(value.into()), Name::from_field(field), value.into())
}

#[derive(Default)]
struct Seen {
    values: Vec<u8>,
    lost: u64,
}

impl Seen {
    fn add(&mut self, found: Event) {
        let value = found.value as u8;
        assert!(value != 0 && found == event(value), "a torn event: {found:?}");
        assert!(self.values.iter().all(|&earlier| earlier / 10 != value / 10 || earlier < value));
        self.values.push(value);
    }

    fn poll(&mut self, cursor: &mut NativeCursor) -> bool {
        let mut batch = Batch::new();
        cursor.poll(4, false, &mut batch);
        if let Some(Gap::Lost(count)) = batch.gap() {
            self.lost += count;
        }
        batch.events().iter().for_each(|&event| self.add(event));
        cursor.commit(usize::MAX);
        !batch.is_empty()
    }

    fn drain(&mut self, cursor: &mut NativeCursor, attempted: u64) {
        while self.poll(cursor) {}
        assert_eq!(self.values.len() as u64 + self.lost, attempted);
    }

    /// As NIXL's reader does: by `write_pos` and `read_pos` alone, and with no fence.
    fn consume_by_header(&mut self, ring: &SharedRing) {
        let cursors = ring.cursors();
        let (mut position, end) = (cursors.read_pos.load(Acquire), cursors.write_pos.load(Acquire));
        while position != end {
            self.add(ring.slot(position).copy().event());
            position = (position + 1) & ring.mask();
        }
        cursors.read_pos.store(end, Release);
    }
}

/// The writer laps a ring of two slots while a reader copies from it.
fn spsc(mode: Mode, consuming: bool) {
    model(3, move || {
        let ring = SharedRing::in_memory(2, mode);
        let mut writer = SpscWriter::over(ring.clone());
        let (mut cursor, mut seen) = (NativeCursor::new(ring, consuming), Seen::default());
        writer.emit_batch(&[event(1)]);
        let writing = spawn(move || [2, 3].map(|value| writer.emit_batch(&[event(value)])));
        seen.poll(&mut cursor);
        seen.poll(&mut cursor);
        let outcomes = writing.join().unwrap();
        seen.drain(&mut cursor, 3);
        match mode {
            Mode::Drop => {
                assert_eq!(seen.lost, outcomes.iter().filter(|it| !it.is_written()).count() as u64)
            }
            _ => assert_eq!(seen.values.last(), Some(&3)),
        }
    });
}

#[test]
fn spsc_with_a_consumer() {
    spsc(Mode::Drop, true);
}

#[test]
fn spsc_overwrites_under_a_consumer() {
    spsc(Mode::Overwrite, true);
}

#[test]
fn spsc_overwrites_under_a_watcher() {
    spsc(Mode::Overwrite, false);
}

#[test]
fn spsc_with_a_watcher_behind_a_consumer() {
    model(2, || {
        let ring = SharedRing::in_memory(2, Mode::Drop);
        let mut writer = SpscWriter::over(ring.clone());
        let (mut watcher, mut seen) = (NativeCursor::new(ring.clone(), false), Seen::default());
        let lapping = spawn(move || {
            for value in 1..=3 {
                assert!(writer.emit_batch(&[event(value)]).is_written());
                Seen::default().consume_by_header(&ring);
            }
        });
        seen.poll(&mut watcher);
        lapping.join().unwrap();
        seen.drain(&mut watcher, 3);
    });
}

#[test]
fn spsc_with_a_reader_that_goes_by_the_header() {
    model(3, || {
        let ring = SharedRing::in_memory(4, Mode::Drop);
        let (mut writer, mut seen) = (SpscWriter::over(ring.clone()), Seen::default());
        let writing = spawn(move || writer.emit_batch(&[event(1), event(2)]));
        seen.consume_by_header(&ring);
        assert!(seen.values.is_empty() || seen.values == [1, 2]);
        writing.join().unwrap();
    });
}

/// One thread writes a lone event while another writes a batch of two.
fn race(writer: &MpscWriter) -> impl FnOnce() -> u64 + use<> {
    let threads = [vec![event(11)], vec![event(21), event(22)]].map(|events| {
        let writer = writer.clone();
        spawn(move || u64::from(writer.emit_batch(&events).is_written()) * events.len() as u64)
    });
    || threads.into_iter().map(|thread| thread.join().unwrap()).sum()
}

#[test]
fn mpsc_with_a_consumer() {
    model(2, || {
        let ring = SharedRing::in_memory(4, Mode::Drop);
        let writer = MpscWriter::over(ring.clone());
        let (mut cursor, mut seen) = (NativeCursor::new(ring, true), Seen::default());
        writer.emit_batch(&[event(1)]);
        let join = race(&writer);
        seen.poll(&mut cursor);
        assert_eq!(seen.values.contains(&21), seen.values.contains(&22), "half a batch");
        let written = join();
        seen.drain(&mut cursor, 4);
        assert_eq!(seen.values.len() as u64, 1 + written);
    });
}

#[test]
fn mpsc_with_a_reader_that_goes_by_the_header() {
    model(2, || {
        let ring = SharedRing::in_memory(4, Mode::Drop);
        let (writer, mut seen) = (MpscWriter::over(ring.clone()), Seen::default());
        let join = race(&writer);
        seen.consume_by_header(&ring);
        assert_eq!(join(), 3);
        writer.flush();
        seen.consume_by_header(&ring);
        assert!(seen.values == [11, 21, 22] || seen.values == [21, 22, 11]);
    });
}

/// A batch may be left unpublished in a full ring, where only a failed push can help it on.
#[test]
fn mpsc_never_wedges_a_full_ring() {
    model(3, || {
        let ring = SharedRing::in_memory(4, Mode::Drop);
        let (writer, mut seen) = (MpscWriter::over(ring.clone()), Seen::default());
        race(&writer)();
        assert!(!writer.emit_batch(&[event(1)]).is_written());
        seen.consume_by_header(&ring);
        assert!(seen.values.len() == 3 && writer.emit_batch(&[event(2)]).is_written());
    });
}

#[test]
fn mpsc_overwrites_under_a_watcher() {
    model(2, || {
        let ring = SharedRing::in_memory(2, Mode::Overwrite);
        let writer = MpscWriter::over(ring.clone());
        let (mut watcher, mut seen) = (NativeCursor::new(ring, false), Seen::default());
        writer.emit_batch(&[event(1)]);
        let threads = [11, 21].map(|value| {
            let writer = writer.clone();
            spawn(move || writer.emit_batch(&[event(value)]))
        });
        seen.poll(&mut watcher);
        let outcomes = threads.map(|thread| thread.join().unwrap());
        seen.drain(&mut watcher, 3);
        assert!(outcomes.iter().any(|it| it.is_written()) && seen.values.last() > Some(&10));
    });
}
