//! What a Rust program can do without the command: build a ring, follow it, and analyse a job.

use std::ops::ControlFlow;
use std::time::Duration;

use ringtap_analysis::{
    Intervals, RollingWindow, Summary, Verdict, compare, find_stragglers, read_traces,
    select_traces, summarize,
};
use ringtap_reader::{Access, Error, Notice, ReadOptions, Rows, Sources, Until};
use ringtap_tests::{Scratch, open, ring_with};
use ringtap_writer::{Kernels, Options, RingBuilder, Tracer};

fn sources(scratch: &Scratch) -> Sources {
    Sources::new([scratch.dir()], &ReadOptions::new())
}

fn no_notice(notice: Notice) {
    panic!("unexpected: {notice}");
}

fn rank(scratch: &Scratch, name: &str, matmul_ms: u64) -> Kernels {
    let kernels = Kernels::create(&Options::new().path(scratch.path(name))).unwrap();
    kernels.kernel("matmul").record(Duration::from_millis(matmul_ms), true);
    kernels
}

fn summaries(scratch: &Scratch) -> Vec<Summary> {
    summarize(&sources(scratch), Rows::Unread, &mut no_notice).map(Result::unwrap).collect()
}

#[test]
fn the_builder_makes_exactly_the_sections_that_were_asked_for() {
    let scratch = Scratch::new();
    for (builder, has_kernels, has_spans) in [
        (RingBuilder::new(), false, false),
        (RingBuilder::new().kernels(true), true, false),
        (RingBuilder::new().spans(true), true, true),
    ] {
        let path = scratch.path(format!("{has_kernels}-{has_spans}"));
        let writers = builder.create(&Options::new().path(&path)).unwrap();
        writers.kernels.kernel("matmul").record(Duration::from_millis(1), true);
        drop(writers.tracer.span("request", "", None));

        assert_eq!(writers.events.path(), Some(&*path));
        let ring = open(&path);
        let kernels = ring.kernels().unwrap().map(|table| table.kernels.len());
        let spans = ring.spans().unwrap().map(|stored| stored.spans.len());
        assert_eq!((kernels, spans), (has_kernels.then_some(1), has_spans.then_some(1)));
    }
}

#[test]
fn stragglers_start_at_one_and_a_half_times_the_peers_and_the_slowest_comes_first() {
    let scratch = Scratch::new();
    for (name, ms) in [("a", 150), ("b", 100), ("c", 149), ("d", 400), ("e", 100), ("f", 100)] {
        rank(&scratch, name, ms);
    }
    let summaries = summaries(&scratch);
    let found: Vec<_> =
        find_stragglers(&summaries).into_iter().map(|it| (it.source, it.ratio)).collect();
    assert_eq!(found, [("d".into(), 4.0), ("a".into(), 1.5)]);
    assert_eq!(find_stragglers(&summaries[3..4]), [], "one ring has no peers");

    let changes = compare(&summaries[1], &summaries[3], |_| true);
    let verdicts: Vec<_> = changes.iter().map(|it| (&*it.name, it.verdict())).collect();
    assert_eq!(verdicts, [("matmul", Verdict::Slower)]);
}

#[test]
fn a_named_file_that_is_bad_is_an_error_and_one_in_a_directory_is_a_notice() {
    let scratch = Scratch::new();
    rank(&scratch, "good", 1);
    std::fs::write(scratch.path("bad"), [7; 100]).unwrap();
    let sources = Sources::new([scratch.path("bad"), scratch.dir().into()], &ReadOptions::new());
    let mut notices = Vec::new();
    let outcomes: Vec<_> =
        summarize(&sources, Rows::Unread, &mut |notice| notices.push(notice)).collect();

    assert!(matches!(&outcomes[..], [Err(_), Ok(good)] if good.rows() == 1), "{outcomes:?}");
    assert!(matches!(&notices[..], [Notice::Skipped(error)] if error.path().ends_with("bad")));
}

#[test]
fn one_request_is_joined_from_two_rings() {
    let scratch = Scratch::new();
    for name in ["front", "back"] {
        let tracer = Tracer::create(&Options::new().path(scratch.path(name))).unwrap();
        drop(tracer.span_for("request-1", name, ""));
        drop(tracer.span("unrelated", "", None));
    }
    let joined = read_traces(&sources(&scratch), &mut no_notice);
    assert_eq!((joined.traces.len(), joined.errors.len()), (3, 0));
    let selected = select_traces(joined.traces, &["request-1".into()], None).unwrap();
    let names: Vec<_> = selected.iter().flat_map(|it| &it.spans).map(|it| &*it.name).collect();
    assert_eq!(names, ["front", "back"]);
}

#[test]
fn a_live_run_drains_every_row_before_it_ends_as_idle() {
    let scratch = Scratch::new();
    // It takes several rounds to read this many.
    let _events = ring_with(&scratch.path("events"), 16_384, 0..10_000);
    let _ranks = [rank(&scratch, "fast", 10), rank(&scratch, "slow", 30)];
    let sources = sources(&scratch);
    let mut follower = sources.follow(Access::Consume);
    let mut intervals = Intervals::new(&sources, no_notice);
    let until = Until::new().idle(Some(Duration::ZERO));
    follower
        .run(&mut intervals, until, |_, _, _| Ok::<_, Error>(ControlFlow::Continue(())))
        .unwrap();

    let first = intervals.take(&follower);
    assert_eq!(Vec::from_iter(first.iter().map(|(_, summary)| summary.rows())), [10_000, 1, 1]);
    assert_eq!(open(&scratch.path("events")).status().unwrap().unread, 0);
    let second = intervals.take(&follower);
    assert!(second.iter().all(|(_, it)| it.rows() == 0 && it.all_kernels.executions == 0));

    let mut window = RollingWindow::new();
    window.update(&first, Duration::from_secs(1), |_| true);
    window.update(&second, Duration::from_secs(1), |_| true);
    let stragglers = window.overview().rings.into_iter().filter_map(|ring| ring.straggler);
    assert_eq!(Vec::from_iter(stragglers.map(|it| it.source)), ["slow"]);
}
