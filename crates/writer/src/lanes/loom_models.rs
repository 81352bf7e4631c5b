//! The real lanes and their real readers under loom: `.ci/run loom`. The kernels' shares have their
//! models in `kernels/loom_models.rs`.
//!
//! Each word that a reader can load either stale or fresh doubles the number of schedules, so a
//! reader races with as few records as each model allows.

use std::sync::Arc;

use loom::thread::{JoinHandle, spawn};
use ringtap_core::lanes::spans::SpanCursor;
use ringtap_core::lanes::timeline::{Head, RecordKind};
use ringtap_core::spans::record::FIXED_WORDS;
use ringtap_model::spans::SpanRecord;
use ringtap_reader::{Batch, Gap, LaneCursors};

use super::loom_support::{Threads, add_name, lanes_with, model, name_of, take};
use super::{Lane, Lanes, Shape};
use crate::{Category, Event, Name};

fn on_a_thread<T: 'static>(
    lanes: &Arc<Lanes>,
    work: impl FnOnce(&Lanes) -> T + 'static,
) -> JoinHandle<T> {
    let lanes = lanes.clone();
    spawn(move || work(&lanes))
}

/// Runs `write` on the first lane and `read` on another thread, and returns what `read` returns.
fn race<T: 'static>(
    lanes: &Arc<Lanes>,
    write: impl FnOnce(Lane) + 'static,
    read: impl FnOnce(&Lanes) -> T + 'static,
) -> T {
    let writer = on_a_thread(lanes, |lanes| write(lanes.lane_for_model(0)));
    let reader = on_a_thread(lanes, read);
    writer.join().unwrap();
    reader.join().unwrap()
}

/// Returns a heap whose first lane belongs to thread 1.
fn with_a_lane(change: impl FnOnce(&mut Shape)) -> Arc<Lanes> {
    let lanes = lanes_with(change);
    take(&lanes, &Threads::default(), 1).unwrap();
    lanes
}

#[test]
fn one_of_two_threads_gets_the_last_lane() {
    model(3, || {
        let lanes = lanes_with(|_| {});
        let threads = Threads::default();
        let takers = [1, 2].map(|id| {
            let threads = threads.clone();
            on_a_thread(&lanes, move |lanes| take(lanes, &threads, id).map(|_| id))
        });
        let owners: Vec<u32> = takers.into_iter().filter_map(|it| it.join().unwrap()).collect();
        let shown = lanes.heap().lanes().unwrap()[0].header.thread().unwrap();
        assert_eq!(owners, [shown.id]);
    });
}

#[test]
fn one_of_two_threads_gets_an_ended_threads_lane() {
    model(3, || {
        let lanes = with_a_lane(|_| {});
        let threads = Threads::default();
        threads.end(1);
        let takers = [2, 3].map(|id| {
            let threads = threads.clone();
            on_a_thread(&lanes, move |lanes| take(lanes, &threads, id))
        });
        assert_eq!(takers.into_iter().filter_map(|it| it.join().unwrap()).count(), 1);
    });
}

#[test]
fn a_reader_sees_a_new_lane_whole() {
    model(2, || {
        let lanes = lanes_with(|shape| shape.row_slots = 2);
        let taker = on_a_thread(&lanes, |lanes| take(lanes, &Threads::default(), 1));
        let reader = on_a_thread(&lanes, |lanes| {
            for lane in lanes.heap().lanes().unwrap() {
                assert_eq!(lane.row_log().unwrap().map(|log| log.capacity()), Some(2));
            }
        });
        taker.join().unwrap();
        reader.join().unwrap();
    });
}

#[test]
fn a_threads_id_goes_with_its_own_name() {
    model(2, || {
        let lanes = with_a_lane(|_| {});
        let threads = Threads::default();
        threads.end(1);
        let shown = race(
            &lanes,
            move |lane| assert_eq!(take(lane.lanes(), &threads, 2), Some(0)),
            |lanes| lanes.heap().lanes().unwrap()[0].header.thread(),
        );
        assert!(shown.iter().all(|thread| *thread.name == name_of(thread.id)), "{shown:?}");
    });
}

/// Returns the head of an execution of the kernel whose name is at the block `name`.
fn execution(name: u64) -> Head {
    Head::new(RecordKind::Execution, name, 1)
}

/// Returns each activity's name, its start, and whether it is open.
fn activities(lanes: &Lanes) -> Vec<(String, u64, bool)> {
    let found = lanes.heap().activities().unwrap().activities;
    // A finished execution in these models lasts as long as the time of its start.
    assert!(found.iter().all(|it| it.is_open || it.duration_ns == it.start_unix_ns), "{found:?}");
    found.iter().map(|it| (it.name.to_string(), it.start_unix_ns, it.is_open)).collect()
}

#[test]
fn the_timeline_laps_a_reader() {
    model(2, || {
        let lanes = with_a_lane(|_| {});
        let names = ["1", "2", "3"].map(|name| add_name(&lanes, name, 0));
        lanes.lane_for_model(0).log(execution(names[0]), 1, 1);
        let write = move |lane: Lane| {
            lane.log(execution(names[1]), 2, 2);
            lane.log(execution(names[2]), 3, 3);
        };
        for (name, start, _) in race(&lanes, write, activities) {
            assert_eq!(name, start.to_string(), "a torn record");
        }
    });
}

/// Execution `1` ends, and execution `2` starts in the same slot.
#[test]
fn an_execution_is_found_while_its_slot_is_reused() {
    model(2, || {
        let lanes = with_a_lane(|_| {});
        let names = ["1", "2"].map(|name| add_name(&lanes, name, 0));
        let slot = lanes.lane_for_model(0).show_open(execution(names[0]), 1);
        let write = move |lane: Lane| {
            lane.log(execution(names[0]), 1, 1);
            lane.prefer_slot(slot);
            slot.free(lane.lanes().heap());
            lane.show_open(execution(names[1]), 2);
        };
        let found = race(&lanes, write, activities);
        assert!(found.iter().all(|(name, start, _)| *name == start.to_string()), "{found:?}");
        assert_eq!(found.iter().filter(|(name, ..)| name == "1").count(), 1, "{found:?}");
    });
}

/// Execution `1` ends on another thread, while the lane's own thread looks for a slot.
#[test]
fn an_execution_is_found_while_it_ends_on_another_thread() {
    model(2, || {
        let lanes = with_a_lane(|shape| shape.max_lanes = 2);
        let other = take(&lanes, &Threads::default(), 2).unwrap();
        let names = ["1", "2"].map(|name| add_name(&lanes, name, 0));
        let slot = lanes.lane_for_model(0).show_open(execution(names[0]), 1);
        lanes.lane_for_model(0).prefer_slot(slot);
        let ending = on_a_thread(&lanes, move |lanes| {
            lanes.lane_for_model(other).log(execution(names[0]), 1, 1);
            slot.free(lanes.heap());
        });
        let found =
            race(&lanes, move |lane| _ = lane.show_open(execution(names[1]), 2), activities);
        assert!(found.iter().all(|(name, start, _)| *name == start.to_string()), "{found:?}");
        assert_eq!(found.iter().filter(|(name, ..)| name == "1").count(), 1, "{found:?}");
        ending.join().unwrap();
        assert_eq!(activities(&lanes), [("1".into(), 1, false), ("2".into(), 2, true)]);
    });
}

#[test]
fn a_new_segment_keeps_the_earlier_open_executions() {
    model(2, || {
        let lanes = with_a_lane(|_| {});
        let head = execution(add_name(&lanes, "1", 0));
        for start in [1, 2] {
            lanes.lane_for_model(0).show_open(head, start);
        }
        let found = race(&lanes, move |lane| _ = lane.show_open(head, 3), activities);
        assert!(found.len() >= 2, "{found:?}");
    });
}

/// Each word of it tells `value`.
fn event(value: u8) -> Event {
    let mut field = [value; 32];
    field[31] = 0;
    Event::new(Category::from_number(value.into()), Name::from_field(field), value.into())
}

/// Writes a row as `MpscWriter::emit` does.
fn emit(lane: &Lane, value: u8) {
    if !lane.lanes().try_push_row(&event(value)) {
        lane.push_rows(&event(value), &[]).unwrap();
    }
}

struct RowReader {
    cursors: LaneCursors,
    values: Vec<u8>,
    lost: u64,
}

impl RowReader {
    fn poll(&mut self, lanes: &Lanes) -> bool {
        let mut batch = Batch::new();
        self.cursors.poll(lanes.heap(), 4, &mut batch).unwrap();
        if let Some(Gap::Lost(count)) = batch.gap() {
            self.lost += count;
        }
        for found in batch.events() {
            let value = found.value as u8;
            assert!(value != 0 && *found == event(value), "a torn row: {found:?}");
            assert!(self.values.last() < Some(&value));
            self.values.push(value);
        }
        self.cursors.commit(lanes.heap(), usize::MAX);
        !batch.is_empty()
    }
}

/// Runs `write` against one poll of a consumer, in a lane that has the rows `before` already. Every
/// row that was attempted must then be delivered or counted.
fn race_rows(shape: (u64, bool), before: u8, write: fn(Lane), attempted: u64) -> RowReader {
    let lanes = with_a_lane(|it| (it.row_slots, it.drops_rows) = shape);
    // The reader comes first. Its first poll would otherwise deliver only the rows from before it.
    let cursors = LaneCursors::new(lanes.heap(), true).unwrap();
    for value in 1..=before {
        emit(&lanes.lane_for_model(0), value);
    }
    let mut reader = race(&lanes, write, |lanes| {
        let mut reader = RowReader { cursors, values: Vec::new(), lost: 0 };
        reader.poll(lanes);
        reader
    });
    while reader.poll(&lanes) {}
    assert_eq!(reader.values.len() as u64 + reader.lost, attempted);
    reader
}

#[test]
fn rows_are_dropped_or_delivered() {
    model(2, || {
        let write = |lane: Lane| [2, 3].into_iter().for_each(|value| emit(&lane, value));
        assert_eq!(race_rows((2, true), 1, write, 3).values[0], 1);
    });
}

/// The fourth row takes the slow path into a new lap, and the next two take the fast path. The sixth
/// overwrites a row that a reader still wants if it has not seen the fifth.
#[test]
fn a_single_row_laps_a_reader() {
    model(1, || {
        let write = |lane: Lane| [5, 6].into_iter().for_each(|value| emit(&lane, value));
        race_rows((3, false), 4, write, 6);
    });
}

#[test]
fn a_new_row_is_whole() {
    model(2, || {
        assert_eq!(race_rows((4, false), 1, |lane| emit(&lane, 2), 2).values, [1, 2]);
    });
}

#[test]
fn a_batch_of_rows_laps_a_reader() {
    model(1, || {
        let write = |lane: Lane| _ = lane.push_rows(&event(3), &[event(4)]);
        race_rows((3, false), 2, write, 4);
    });
}

/// Returns the shortest record of span `id`. Every word but the summary holds `id`.
fn span(id: u64) -> [u64; FIXED_WORDS] {
    [id, id, id, id, id, id, 0]
}

fn id_of_whole(span: &SpanRecord) -> u64 {
    let id = span.span_id.0;
    let trace = span.trace_id.0;
    let parent = span.parent_id.unwrap_or_default().0;
    let words = [(trace >> 64) as u64, trace as u64, parent, span.start_unix_ns, span.end_unix_ns];
    assert!(id != 0 && words == [id; 5], "a torn span: {span:?}");
    id
}

/// Reads a lane's log on from `cursor`, and returns the spans' ids and the number lost.
fn read_log(lanes: &Lanes, cursor: &mut SpanCursor) -> (Vec<u64>, u64) {
    let lane = lanes.heap().lanes().unwrap()[0];
    let mut found = Vec::new();
    let lost = cursor.read(&lane, &Arc::default(), usize::MAX, &mut found).unwrap();
    (found.iter().map(id_of_whole).collect(), lost)
}

/// Runs `write` against a reader of a log of `words` words that has span 1 already. Both spans must
/// be delivered or counted, and it returns how many were counted as lost.
fn race_span_log(words: u64, write: fn(Lane)) -> u64 {
    let lanes = with_a_lane(|shape| shape.span_log_words = words);
    lanes.lane_for_model(0).log_span(&span(1));
    let ((first, lost), mut cursor) = race(&lanes, write, |lanes| {
        let mut cursor = SpanCursor::default();
        (read_log(lanes, &mut cursor), cursor)
    });
    let (rest, lost_later) = read_log(&lanes, &mut cursor);
    let delivered = [first, rest].concat();
    assert!(delivered == [1, 2] || delivered == [2], "{delivered:?}");
    assert_eq!(delivered.len() as u64 + lost + lost_later, 2);
    lost + lost_later
}

#[test]
fn a_span_log_with_room_loses_nothing() {
    model(2, || assert_eq!(race_span_log(32, |lane| _ = lane.log_span(&span(2))), 0));
}

/// The padding, which a reader skips, wraps around to overwrite span 1's trace id.
#[test]
fn a_span_log_laps_a_reader() {
    model(2, || _ = race_span_log(16, |lane| _ = lane.log_span(&[&span(2)[..], &[0]].concat())));
}

#[test]
fn a_span_is_found_while_its_slot_is_reused() {
    model(1, || {
        let lanes = with_a_lane(|shape| (shape.span_log_words, shape.open_span_slots) = (32, 1));
        let slot = lanes.lane_for_model(0).open_span(&span(1)).unwrap();
        let write = move |lane: Lane| {
            lane.log_span(&span(1));
            slot.free(lane.lanes().heap());
            lane.open_span(&span(2)).unwrap();
        };
        let found = race(&lanes, write, |lanes| {
            let open = lanes.heap().lanes().unwrap()[0].open_spans(&Arc::default()).unwrap();
            let (finished, _) = read_log(lanes, &mut SpanCursor::default());
            Vec::from_iter(open.iter().map(id_of_whole).chain(finished))
        });
        assert!(found.contains(&1), "{found:?}");
    });
}
