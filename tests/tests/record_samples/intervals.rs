//! What the end of an interval says of a live writer. Each run of the recorder is one interval.

use std::time::Duration;

use ringtap_core::Layout;
use ringtap_reader::{Access, ReadOptions, Reader, SpanFeed};
use ringtap_recording::{DEVICE_EXECUTION, LossRow};
use ringtap_tests::{NixlRing, ODD_NAME, hung_workload, open, wait_until};
use ringtap_writer::KernelProvider;
use rustix::process::Signal;

use crate::load::{Load, create};
use crate::{Host, OF_THREADS, count, lost};

#[test]
fn with_room_nothing_is_lost_and_no_collective_is_also_an_execution() {
    let host = Host::new();
    let load = Load::new(create(&host.ring("ring"), |it| it));
    let recorder = host.start();
    // Even if the recorder never ran, and one lane had it all, this would fit.
    (0..10).for_each(|_| load.burst(5));
    recorder.terminate().success();
    let tables = host.tables();
    assert_eq!(tables.loss, []);
    for kind in OF_THREADS.iter().chain(&[DEVICE_EXECUTION]) {
        assert_eq!(count(&tables, &[kind]), 200, "{kind}");
    }
    assert!(tables.timeline.iter().all(|row| &*row.thread_name == "worker" && row.rank == Some(1)));
    let mut attributes = Vec::from_iter(tables.spans.iter().map(|row| row.attributes.to_string()));
    attributes.sort_by_key(|text| (text.len(), text.clone()));
    assert_eq!(attributes, Vec::from_iter((0..200).map(|it| format!(r#"{{"number":{it}}}"#))));
    assert_eq!(tables.values.iter().map(|row| row.count).sum::<u64>(), 200);

    let mut unforwarded = Vec::new();
    let reader = Reader::open(host.ring("ring"), &ReadOptions::new(), Access::Consume).unwrap();
    let mut feed = SpanFeed::open(reader.ring()).unwrap().unwrap();
    feed.poll(&reader, 1000, &mut unforwarded).unwrap();
    assert_eq!(unforwarded.len(), 200, "the spans are still there for `serve`");
}

#[test]
fn a_kernel_has_a_row_only_when_it_is_active_and_a_reset_loses_nothing() {
    let host = Host::new();
    let ring = create(&host.ring("ring"), |it| it);
    let (busy, idle) = (ring.kernels.kernel("busy"), ring.kernels.kernel("idle"));
    let record =
        |ns: u64, times| (0..times).for_each(|_| busy.record(Duration::from_nanos(ns), true));
    idle.record(Duration::from_nanos(5), false);
    record(100, 10);
    host.record_once();
    record(70_000, 4);
    host.record_once();
    record(3_000_000, 3);
    ring.kernels.reset_metrics("busy");
    record(20, 1);
    host.record_once();
    host.record_once();

    let tables = host.tables();
    assert_eq!(tables.status.len(), 4);
    let rows = tables.kernels.iter().map(|it| (&*it.kernel, it.executions, it.failed, it.total_ns));
    let expected = [
        ("busy", 10, 0, 1000),
        ("idle", 1, 1, 5),
        ("busy", 4, 0, 280_000),
        ("busy", 4, 0, 9_000_020),
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    for (row, median) in [(0, 100), (2, 70_000), (3, 3_000_000)] {
        assert!(
            tables.kernels[row].p50_ns.abs_diff(median) <= median / 16,
            "{:?}",
            tables.kernels[row]
        );
    }
    assert_eq!((tables.kernels[3].min_ns, tables.kernels[3].resets), (20, 1));
    let started = tables.status[0].started_unix_ns.unwrap();
    assert_eq!(tables.kernels[0].interval_start.unix_ns(), started - started % 1000);
    assert_eq!(tables.kernels[3].interval_start, tables.status[1].observed_at);
}

#[test]
fn a_value_has_its_figures_and_its_latest_reading_even_if_the_log_lost_that() {
    let host = Host::new();
    let ring = create(&host.ring("ring"), |it| it.timeline_records(64));
    let kernels = &ring.kernels;
    [3.0, f64::NAN, -1.0, 4.0].into_iter().for_each(|it| kernels.record_value("loss", it));
    kernels.record_value("norm", f64::INFINITY);
    host.record_once();
    kernels.record_value("loss", 0.5);
    (0..100).for_each(|_| kernels.mark("other"));
    host.record_once();
    host.record_once();

    let tables = host.tables();
    let figures = tables
        .values
        .iter()
        .map(|it| (&*it.name, it.count, it.non_finite, [it.min, it.mean, it.max], it.last));
    let expected = [
        ("loss", 4, 1, [-1.0, 2.0, 4.0].map(Some), 4.0),
        ("norm", 1, 1, [None; 3], f64::INFINITY),
        ("loss", 1, 0, [Some(0.5); 3], 0.5),
    ];
    assert_eq!(Vec::from_iter(figures), expected);
    assert_eq!((count(&tables, &["value"]), lost(&tables, LossRow::TIMELINE)), (5, 101 - 63));
}

#[test]
fn launches_end_in_any_order_and_one_without_a_slot_is_lost_only_when_it_ends() {
    let host = Host::new();
    let ring = create(&host.ring("ring"), |it| it);
    let device = ring.kernels.device("npu:0");
    device.record_allocation(512);
    // The table has room for 4,096 open launches.
    let mut launches = Vec::from_iter((0..4099).map(|bytes| Some(device.fill(0, bytes))));
    launches.iter_mut().take(4096).step_by(2).for_each(|it| it.take().unwrap().finish(true));
    host.record_once();
    launches[4096].as_mut().unwrap().running();
    launches.into_iter().flatten().rev().for_each(|launch| launch.finish(true));
    host.record_once();

    let tables = host.tables();
    let mut recorded = Vec::from_iter(tables.timeline.iter().map(|row| row.bytes.unwrap()));
    recorded.sort_unstable();
    assert_eq!(recorded, Vec::from_iter(0..4097));
    assert_eq!((tables.loss.len(), lost(&tables, LossRow::DEVICE_EXECUTIONS)), (1, 2));
    let missed = tables.status.iter().map(|it| (it.launches_missed, it.open_launches_missed));
    assert_eq!(Vec::from_iter(missed), [(3, 3), (2, 0)]);
    let devices = tables.devices.iter().map(|it| (it.in_flight, it.bytes_in_use));
    assert_eq!(Vec::from_iter(devices), [(2048, Some(512)), (0, Some(512))]);
    assert_eq!(tables.open_timeline.len(), 2048);
    let busy_ns: u64 = tables.devices.iter().map(|it| it.busy_ns).sum();
    assert_eq!(busy_ns, open(&host.ring("ring")).devices().unwrap()[0].busy_ns);
}

#[test]
fn a_writer_that_is_killed_in_a_scope_has_one_last_interval() {
    let host = Host::new();
    let writer = hung_workload(&host.ring("ring"), &[]);
    let recorder = host.start();
    writer.signal(Signal::STOP);
    wait_until("it stops", || open(&host.ring("ring")).is_writer_stopped().unwrap() == Some(true));
    host.wait_for_status(|row| row.is_stopped);
    writer.signal(Signal::KILL);
    host.wait_for_status(|row| &*row.writer == "crashed");
    recorder.kill();
    host.record_once();
    let tables = host.tables();
    host.record_once();
    assert_eq!(format!("{:?}", host.tables()), format!("{tables:?}"));

    let [first, last] = &tables.processes[..] else { panic!("{:?}", tables.processes) };
    assert_eq!((&*first.writer, first.pid), ("alive", Some(writer.id())));
    assert_eq!(first.seen_alive_unix_ns, Some(first.observed_at.unix_ns()));
    assert_eq!((&*last.writer, last.signal), ("crashed", Some(9)));
    assert_eq!(tables.status.last(), Some(last));
    assert!(last.seen_alive_unix_ns <= last.seen_gone_unix_ns);
    for status in [first, last] {
        let open = tables.open_timeline.iter().filter(|row| row.observed_at == status.observed_at);
        let mut open = Vec::from_iter(open.map(|it| (&*it.kind, &*it.name, &*it.thread_name)));
        open.sort_unstable();
        let expected = [
            ("execution", ODD_NAME, ODD_NAME),
            ("execution", "all_reduce", "trainer"),
            ("execution", "step", "trainer"),
            ("span", "request", "trainer"),
        ];
        assert_eq!(open, expected);
        let spans = tables.open_spans.iter().filter(|row| row.observed_at == status.observed_at);
        let mut spans = Vec::from_iter(spans.map(|it| (&*it.name, &*it.status)));
        spans.sort_unstable();
        assert_eq!(spans, [("request", "open"), ("step", "open")]);
    }
    let died_in = tables.open_timeline.last().unwrap();
    assert_eq!(died_in.start_unix_ns.map(|it| it + died_in.duration_ns), last.seen_alive_unix_ns);
}

#[test]
fn a_nixl_ring_has_only_a_status_and_a_process() {
    let host = Host::new();
    NixlRing::create(&host.ring("agent"), Layout::V2, 16).push(0..3);
    host.record_once();
    host.record_once();
    let tables = host.tables();
    assert_eq!((tables.processes.len(), tables.status.len(), tables.len()), (1, 2, 3));
    assert!(
        tables.status.iter().all(|it| it.is_nixl && &*it.writer == "unknown" && it.pid.is_none())
    );
}
