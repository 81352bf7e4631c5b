//! What the reader's API shows of each thread: its open work, its newest records, and its name.

use std::path::Path;
use std::time::Duration;

use ringtap_reader::{Activity, ActivityKind};
use ringtap_tests::{
    Running, Scratch, kernel, lane_usage, on_thread, open, thread_id, timeline, workload,
};
use ringtap_writer::trace::SpanStatus;
use ringtap_writer::{KernelProvider, Options, Tracer};

/// Each thread has its own estimate of the clock, and they can differ by this much.
const CLOCK_ERROR_NS: u64 = 50_000;

fn create(ring: &Path, change: impl FnOnce(Options) -> Options) -> Tracer {
    Tracer::create(&change(Options::new().path(ring))).unwrap()
}

/// The finished activities of the ring's only thread.
fn finished(ring: &Path) -> Vec<Activity> {
    let [thread] = <[_; 1]>::try_from(timeline(ring).threads).unwrap();
    thread.finished
}

#[test]
fn thousands_of_old_guards_show_their_threads_and_starts_live_and_after_a_kill() {
    const GUARDS: usize = 3000;
    for lanes in ["off", "on"] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let mut command = workload("open-guards", &ring);
        command
            .arg(GUARDS.to_string())
            .env("RINGTAP_LANES", lanes)
            .env("RINGTAP_KERNEL_ROWS", "off");
        let writer = Running::start(&mut command);
        writer.wait_for_stdout("stuck\n");
        let live = open(&ring).open_executions().unwrap();
        let report = writer.kill().stdout;
        let dead = open(&ring).open_executions().unwrap();

        let identify = |it: &Activity| (it.name.clone(), it.thread.clone(), it.start_unix_ns);
        assert!(live.iter().map(identify).eq(dead.iter().map(identify)));
        for (id, line) in ["load", "all_reduce"].into_iter().zip(report.lines()) {
            let numbers = Vec::from_iter(line.split(' ').map(|it| it.parse::<u64>().unwrap()));
            let [thread, before, after] = numbers[..] else { panic!("{report}") };
            let shown = Vec::from_iter(dead.iter().filter(|it| &*it.name == id));
            assert_eq!(shown.len(), GUARDS, "{id}, lanes {lanes}");
            assert_eq!(kernel(&ring, id).metrics.in_flight, GUARDS as u64);
            for execution in shown {
                assert_eq!(u64::from(execution.thread.id), thread);
                let started = before - CLOCK_ERROR_NS..after + CLOCK_ERROR_NS;
                assert!(started.contains(&execution.start_unix_ns), "{execution:?}");
                assert!(execution.end_unix_ns() + CLOCK_ERROR_NS >= after, "{execution:?}");
            }
        }
        assert_eq!(&*dead.last().unwrap().thread.name, "trainer");
        assert!(timeline(&ring).overwritten > 3000);
    }
}

#[test]
fn guards_that_end_in_any_order_and_on_any_thread_keep_their_starting_thread() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let tracer = create(&ring, |options| options);
    let mut guards =
        Vec::from_iter((0..200).map(|it| Some(tracer.kernels().time(&it.to_string()))));
    let mut end_every = |step, first| (first..200).step_by(step).for_each(|it| guards[it] = None);
    end_every(3, 0);
    on_thread("other", || end_every(3, 1));
    // New guards take the freed slots, and must leave the others alone.
    (0..500).for_each(|_| drop(tracer.kernels().time("later")));

    let [thread] = &timeline(&ring).threads[..] else { panic!("{:?}", timeline(&ring)) };
    let mut still_open =
        Vec::from_iter(thread.open.iter().map(|it| it.name.parse::<u32>().unwrap()));
    still_open.sort_unstable();
    assert_eq!(still_open, Vec::from_iter((2..200).step_by(3)));
    assert_eq!((thread.thread.id, thread.finished.len()), (thread_id(), 134 + 500));
}

#[test]
fn the_newest_records_are_kept_and_the_rest_are_counted() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let tracer = create(&ring, |options| options.timeline_records(16));
    (0..100).for_each(|number| tracer.kernels().time(&number.to_string()).finish(number % 2 == 0));
    let kept = finished(&ring);
    let found = Vec::from_iter(kept.iter().map(|it| (it.name.parse().unwrap(), it.failed)));
    assert_eq!(found, Vec::from_iter((85..100).map(|number| (number, number % 2 == 1))));
    assert_eq!(timeline(&ring).overwritten, 85);
    for execution in kept {
        assert_eq!(kernel(&ring, &execution.name).lifetime.total_ns, execution.duration_ns);
    }
}

#[test]
fn threads_that_have_ended_keep_their_names_in_a_lane_that_they_shared() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let tracer = create(&ring, |options| options);
    let long_name = format!("x{}", "é".repeat(20));
    let mut expected = Vec::new();
    for (own_name, shown) in
        [(None, "loader"), (Some(&long_name), &long_name[..31]), (None, "loader")]
    {
        on_thread("loader", || {
            tracer.kernels().mark("loaded");
            if let Some(name) = own_name {
                tracer.kernels().writer().set_thread_name(name);
            }
            expected.push((thread_id(), shown.to_owned(), 1));
        });
    }
    expected.sort();
    let threads = timeline(&ring).threads.into_iter();
    let found = threads.map(|it| (it.thread.id, it.thread.name.to_string(), it.finished.len()));
    assert_eq!(Vec::from_iter(found), expected);
    assert_eq!((lane_usage(&ring).lanes, timeline(&ring).overwritten), (1, 0));
}

#[test]
fn marks_and_values_keep_their_bits_and_a_latest_reading_outlives_the_timeline() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let tracer = create(&ring, |options| options.timeline_records(16));
    let kernels = tracer.kernels();
    let readings = [0.25, -0.0, f64::NEG_INFINITY, f64::NAN];
    let before = tracer.now_unix_ns() - CLOCK_ERROR_NS;
    // A mark, a value and a kernel may have the same name.
    kernels.mark("loss");
    readings.into_iter().for_each(|reading| kernels.record_value("loss", reading));
    kernels.kernel("loss").record(Duration::from_nanos(5), true);
    let period = before..tracer.now_unix_ns() + CLOCK_ERROR_NS;

    let found = finished(&ring);
    assert!(found.iter().all(|it| &*it.name == "loss" && it.duration_ns == 0));
    assert!(found.iter().all(|it| period.contains(&it.start_unix_ns)));
    let mut expected = vec![(ActivityKind::Mark, None)];
    expected.extend(readings.map(|reading| (ActivityKind::Value, Some(reading.to_bits()))));
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.kind, it.value.map(f64::to_bits)))),
        expected
    );

    (0..20).for_each(|_| kernels.mark("later"));
    let [latest] = &open(&ring).values().unwrap()[..] else { panic!("there is one value") };
    assert!(latest.name == "loss" && latest.value.is_nan() && period.contains(&latest.unix_ns));
    assert_eq!(open(&ring).kernels().unwrap().unwrap().kernels.len(), 1);
}

#[test]
fn records_that_find_no_name_or_no_lane_are_counted_as_missed() {
    let scratch = Scratch::new();
    let ring = scratch.path("ring");
    let tracer = create(&ring, |options| options.max_lanes(1));
    let kernels = tracer.kernels();
    (0..4099).for_each(|number| kernels.mark(&number.to_string()));
    kernels.record_value(&"x".repeat(1025), 1.0);
    assert_eq!(timeline(&ring).missed, 3 + 1);
    on_thread("without a lane", || {
        kernels.mark("0");
        kernels.record_value("loss", 0.5);
        drop(kernels.time("k"));
    });
    assert_eq!(timeline(&ring).missed, 4 + 3);
    assert_eq!((open(&ring).values().unwrap()[0].value, kernels.metrics("k").executions), (0.5, 1));
}

#[test]
fn a_kernel_span_counts_whether_or_not_it_is_sampled_and_shows_once() {
    for (sample_ratio, spans) in [(1.0, 3), (0.0, 0)] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let tracer = create(&ring, |it| it.tracing(|tracing| tracing.sample_ratio = sample_ratio));
        drop(tracer.kernel_span("ok", "gpu0", None));
        tracer.kernel_span("failed", "gpu0", None).finish(SpanStatus::Error, Some("out of memory"));
        let _running = tracer.kernel_span("running", "gpu0", None).into_owned();

        let counts = ["ok", "failed", "running"].map(|id| {
            let metrics = kernel(&ring, id).metrics;
            (metrics.executions, metrics.failed, metrics.in_flight)
        });
        assert_eq!(counts, [(1, 0, 0), (1, 1, 0), (0, 0, 1)]);
        let stored = open(&ring).spans().unwrap().unwrap().spans;
        assert_eq!(stored.len(), spans);
        for span in stored.iter().filter(|span| span.status != SpanStatus::Open) {
            assert_eq!(kernel(&ring, &span.name).lifetime.total_ns, span.duration_ns());
        }
        let thread = timeline(&ring).threads.remove(0);
        let shown = thread.finished.iter().chain(&thread.open);
        let shown = Vec::from_iter(shown.map(|it| (&*it.name, it.failed, it.is_open)));
        assert_eq!(
            shown,
            [("ok", false, false), ("failed", true, false), ("running", false, true)]
        );
    }
}

#[test]
fn a_kernel_spans_own_times_go_to_its_totals() {
    for sample_ratio in [1.0, 0.0] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let tracer = create(&ring, |it| it.tracing(|tracing| tracing.sample_ratio = sample_ratio));
        let start = tracer.now_unix_ns() - 9_000_000;
        let mut span = tracer.kernel_span("matmul", "gpu0", None);
        span.set_times(start, start + 7_000_000);
        drop(span.into_owned());
        let metrics = kernel(&ring, "matmul").metrics;
        assert_eq!((metrics.executions, metrics.latency.sum()), (1, 7_000_000));
        let spans = open(&ring).spans().unwrap().unwrap().spans;
        let times = Vec::from_iter(spans.iter().map(|it| (it.start_unix_ns, it.duration_ns())));
        assert_eq!(times, Vec::from_iter((sample_ratio > 0.0).then_some((start, 7_000_000))));
    }
}

#[test]
fn a_span_has_the_thread_that_started_it_with_or_without_a_lane() {
    // A lane has a few slots for open spans, and further ones go to the shared slots.
    const OPEN: usize = 300;
    for max_lanes in [64, 1, 0] {
        let scratch = Scratch::new();
        let ring = scratch.path("ring");
        let tracer = create(&ring, |options| options.max_lanes(max_lanes));
        let start_spans = || {
            let name = thread_id().to_string();
            Vec::from_iter((0..OPEN).map(|_| tracer.span(&name, "", None)))
        };
        let mut own = start_spans();
        let mut others = on_thread("other", || {
            own.truncate(OPEN / 2);
            start_spans()
        });
        others.drain(..OPEN / 2);

        let spans = open(&ring).spans().unwrap().unwrap().spans;
        assert_eq!(spans.len(), 2 * OPEN);
        assert!(spans.iter().all(|span| span.thread_id == span.name.parse().ok()), "{max_lanes}");
        let threads = timeline(&ring).threads;
        let counts = Vec::from_iter(threads.iter().map(|it| (it.open.len(), it.finished.len())));
        assert_eq!(counts, [(OPEN / 2, OPEN / 2); 2]);
    }
}
