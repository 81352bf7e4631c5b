//! A ring that has no writer when the recorder finds it is recorded as the reader shows it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ringtap_core::dead_ring;
use ringtap_core::extension::{Section, read_at};
use ringtap_core::heap::HeapWord;
use ringtap_core::mapping::WORD;
use ringtap_reader::{ActivityKind, Alignment};
use ringtap_recording::{
    LossRow, ProcessRow, Record, Recording, Resources, SpanRow, Table, TimelineRow, Window,
};
use ringtap_tests::{hung_workload, open, unpacked, used_bytes};

use crate::kills::assert_kernels_add_up;
use crate::load::{Load, create};
use crate::{Host, lost, read};

/// Returns the rows as sorted text, in which a NaN equals itself.
fn sorted(rows: &[impl std::fmt::Debug]) -> Vec<String> {
    let mut rows = Vec::from_iter(rows.iter().map(|row| format!("{row:?}")));
    rows.sort();
    rows
}

/// Records the host's ring twice, and compares the rows with one full read of the ring.
#[track_caller]
fn assert_is_recorded_whole(host: &Host) {
    host.record_once();
    host.record_once();
    let tables = host.tables();
    let ([process], [status]) = (&tables.processes[..], &tables.status[..]) else {
        panic!("{:?}", tables.status)
    };
    assert_eq!(process, status);
    let ring = open(&host.ring("ring"));
    assert_eq!(ring.epoch().map_or(0, |it| Alignment::now().shift_ns(it)), 0);
    assert_eq!(&*status.writer, ring.writer_state().unwrap().name());
    let ending = ring.ending().unwrap();
    assert_eq!((status.exit_code, status.signal), (ending.exit_code, ending.signal));
    assert_eq!(status.exception.as_deref(), ending.exception.as_deref());
    assert_eq!(status.has_timeline, ring.has_timeline());
    assert_kernels_add_up(&tables, &host.ring("ring"));

    let timeline = ring.timeline().unwrap().unwrap_or_default();
    let row = || TimelineRow::at(status.observed_at, &status.origin());
    let activities = timeline.threads.iter().flat_map(|it| it.finished.iter().chain(&it.open));
    let activities = activities.filter(|it| it.is_open || it.kind != ActivityKind::Span);
    let mut expected = Vec::from_iter(activities.map(|it| row().with_activity(it)));
    for device in &timeline.devices {
        let convert = |it| row().with_device_execution(device.name.as_str().into(), it);
        expected.extend(device.executions.iter().map(convert));
    }
    let mut recorded = [&tables.timeline[..], &tables.open_timeline].concat();
    recorded.iter_mut().for_each(|row| row.observed_at = status.observed_at);
    assert_eq!(sorted(&recorded), sorted(&expected));
    assert_eq!(lost(&tables, LossRow::TIMELINE), timeline.overwritten + timeline.missed);
    assert_eq!(tables.groups.len(), timeline.groups.len());
    assert_eq!(tables.devices.len(), timeline.devices.len());
    if ring.has_timeline() {
        assert_eq!(status.seen_alive_unix_ns, Some(timeline.end_unix_ns));
    }

    let (spans, overwritten) =
        ring.spans().unwrap().map(|it| (it.spans, it.lost)).unwrap_or_default();
    let convert = |span| {
        SpanRow::at(status.observed_at, &status.origin()).with_span(span, &mut Resources::default())
    };
    let mut recorded = [&tables.spans[..], &tables.open_spans].concat();
    recorded.iter_mut().for_each(|row| row.observed_at = status.observed_at);
    assert_eq!(sorted(&recorded), sorted(&Vec::from_iter(spans.iter().map(convert))));
    assert_eq!(lost(&tables, LossRow::SPANS), overwritten);
}

/// The first two are of the first release, and have no timeline.
#[test]
fn each_released_file_is_recorded_whole() {
    for name in ["crashed", "failed", "lanes", "lane-rows", "collectives", "devices"] {
        let host = Host::new();
        std::fs::write(host.ring("ring"), unpacked(&format!("{name}.ring.gz"))).unwrap();
        println!("{name}");
        assert_is_recorded_whole(&host);
    }
}

#[test]
fn a_snapshot_and_a_crashed_ring_are_recorded_whole() {
    let (host, other) = (Host::new(), Host::new());
    let writer = hung_workload(&host.ring("ring"), &[("RINGTAP_TIMELINE_RECORDS", "64")]);
    open(&host.ring("ring")).snapshot(&File::create(other.ring("ring")).unwrap()).unwrap();
    writer.kill();
    assert_is_recorded_whole(&host);
    assert_is_recorded_whole(&other);
    assert_eq!(lost(&host.tables(), LossRow::TIMELINE), 105 - 63);

    let later = Host::new();
    open(&host.ring("ring")).snapshot(&File::create(later.ring("ring")).unwrap()).unwrap();
    later.record_once();
    assert_eq!(&*later.tables().status[0].writer, "crashed");
}

#[test]
fn a_ring_with_too_many_spans_for_two_polls_is_recorded_to_its_end() {
    let host = Host::new();
    let ring = create(&host.ring("ring"), |it| it.tracing(|it| it.log_bytes = 4 << 20));
    (0..33_000).for_each(|_| drop(ring.tracer.span("request", "", None)));
    drop(ring);
    host.record_once();
    let scan = Recording::open(host.output()).unwrap().scan::<SpanRow>(Table::Spans, Window::ALL);
    let spans: usize = scan.only(&["observed_at"]).map(|batch| batch.unwrap().rows.len()).sum();
    assert_eq!(spans, 33_000);
    assert_eq!(read::<ProcessRow>(&host.output(), Table::Status).unwrap().len(), 1);
}

/// Leaves a closed ring that has had three rounds.
fn closed_ring() -> (Host, File) {
    let host = Host::new();
    let load = Load::new(create(&host.ring("ring"), |it| it));
    (0..3).for_each(|_| load.round());
    drop(load);
    let file = File::options().read(true).write(true).open(host.ring("ring")).unwrap();
    (host, file)
}

#[test]
fn the_holes_of_a_dead_ring_stay_holes() {
    let (host, file) = closed_ring();
    let extension = dead_ring::recognize(&file).unwrap().unwrap();
    dead_ring::free_unused_pages(&file, &extension).unwrap();
    assert!(dead_ring::has_freed_pages(&file, &extension).unwrap());
    let used = used_bytes(&host.ring("ring"));
    assert_is_recorded_whole(&host);
    assert_eq!(used_bytes(&host.ring("ring")), used);
}

/// Changes one word of the heap's header.
fn change(file: &File, word: HeapWord, change: impl FnOnce(u64) -> u64) {
    let heap = dead_ring::recognize(file).unwrap().unwrap().section(Section::HEAP).unwrap();
    let offset = heap.offset + word as u64 * WORD;
    file.write_all_at(&change(read_at(file, offset).unwrap()).to_le_bytes(), offset).unwrap();
}

#[test]
fn times_are_on_the_present_wall_clock_although_it_has_been_stepped() {
    const HOUR_NS: u64 = 3600 * 1_000_000_000;
    let (host, file) = closed_ring();
    change(&file, HeapWord::EpochOffsetNs, |offset_ns| offset_ns - HOUR_NS);
    host.record_once();
    let tables = host.tables();
    let starts = tables.timeline.iter().map(|row| row.start_unix_ns.unwrap());
    let others = [tables.values[0].last_unix_ns, tables.devices[0].busy_until_unix_ns.unwrap()];
    let now = tables.status[0].observed_at.unix_ns();
    assert_eq!(starts.chain(others).filter(|time| time.abs_diff(now) < HOUR_NS / 2).count(), 17);
}

#[test]
fn a_damaged_part_is_reported_and_the_rest_is_recorded() {
    use HeapWord::*;
    for (link, activities, spans) in [
        (Launches, 12, 3),
        (Collectives, 15, 3),
        (NewestGroup, 12, 3),
        (NewestName, 0, 3),
        (MaxLanes, 0, 0),
    ] {
        let (host, file) = closed_ring();
        change(&file, link, |_| 1 << 40);
        let stderr = host.record_once();
        assert!(stderr.contains("the heap section"), "{link:?}: {stderr}");
        let tables = host.tables();
        assert_eq!((tables.timeline.len(), tables.spans.len()), (activities, spans), "{link:?}");
        assert!(tables.loss.iter().any(|row| row.count.is_none()), "{link:?}");
        assert_eq!(Vec::from_iter(tables.status.iter().map(|it| &*it.writer)), ["exited"]);
    }
}
