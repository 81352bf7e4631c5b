//! The tracer, inside its process.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use ringtap_export::{Cancellation, Endpoint, Error, ExportTraces, Format, otlp};
use ringtap_model::time::unix_ns;
use ringtap_reader::{Access, ReadOptions, Reader, SpanFeed, StoredSpans};
use ringtap_tests::{Scratch, open};
use ringtap_trace::AnalyzeTrace;
use ringtap_writer::trace::{
    KernelPerformance, SpanContext, SpanId, SpanKind, SpanRecord, SpanStatus, Trace, TraceId,
    TraceOptions, TraceStore, Value,
};
use ringtap_writer::{KernelProvider, Options, Tracer};

fn tracer_with(change: impl FnOnce(&mut TraceOptions)) -> (Tracer, Scratch) {
    let scratch = Scratch::new();
    (Tracer::create(&Options::new().path(scratch.path("ring")).tracing(change)).unwrap(), scratch)
}

fn stored(scratch: &Scratch) -> StoredSpans {
    open(&scratch.path("ring")).spans().unwrap().unwrap()
}

fn statuses(trace: &Trace) -> Vec<(&str, &str)> {
    trace.spans.iter().map(|span| (&*span.name, span.status.name())).collect()
}

#[test]
fn with_every_section_at_its_default_a_file_is_within_its_budget() {
    let (_tracer, scratch) = tracer_with(|_| {});
    assert!(scratch.path("ring").metadata().unwrap().blocks() * 512 <= 15 << 18);
}

#[test]
fn a_trace_is_recorded_analysed_and_exported_in_one_process() {
    let (tracer, scratch) = tracer_with(|tracing| tracing.service = "decode".into());
    let before = unix_ns(SystemTime::now());
    let id = tracer.start_trace("request", None, None, &[("model", "7b".into())]).correlation_id;
    let attributes = [
        ("n", (-3).into()),
        ("ratio", 0.5.into()),
        ("warm", true.into()),
        ("big", u64::MAX.into()),
    ];
    let span = tracer.start_span(&id, "prefill", "gpu0", SpanKind::Client, &attributes).unwrap();
    tracer.record_event(span, "cache miss", &[("layer", 4.into())]);
    let performance = KernelPerformance { occupancy: Some(0.9), ..Default::default() };
    tracer.record_kernel_execution(span, "matmul", Duration::from_micros(5), 4096, &performance);
    tracer.start_child_span(span, "forgotten", "", SpanKind::Internal, &[]).unwrap();
    tracer.finish_span(span, SpanStatus::Timeout, Some("too slow"));
    tracer.finish_span(span, SpanStatus::Ok, None);
    let trace = tracer.finish_trace(&id, SpanStatus::PartialFailure).unwrap();

    assert_eq!(
        statuses(&trace),
        [("request", "partial_failure"), ("prefill", "timeout"), ("forgotten", "unfinished")]
    );
    let (root, prefill) = (&trace.spans[0], &trace.spans[1]);
    assert_eq!(
        (trace.trace_id.to_string(), prefill.parent_id, &*root.resource.service),
        (id.clone(), Some(root.span_id), "decode")
    );
    assert_eq!(prefill.attributes, attributes.map(|(key, value)| (key.to_owned(), value)));
    assert_eq!(
        (prefill.kind, &*prefill.message, &prefill.events[0].attributes[0].1),
        (SpanKind::Client, "too slow", &Value::Integer(4))
    );
    assert!((before - 100_000..unix_ns(SystemTime::now()) + 100_000).contains(&root.start_unix_ns));
    let totals = tracer.kernels().metrics("matmul");
    assert_eq!((totals.latency.sum(), totals.peak_bytes, totals.bytes_in_use), (5000, 4096, 0));
    assert_eq!(Trace::group(stored(&scratch).spans), [Trace::clone(&trace)]);
    assert_eq!(tracer.analyze_trace(&trace).memory_by_device[0].memory_bytes, 4096);

    let mut read_back = Vec::new();
    let export =
        tracer.export_traces(Format::OtlpJson, Some(&[&id]), &Cancellation::new()).unwrap();
    otlp::read_json(&export.to_bytes()[..], &mut read_back).unwrap();
    assert_eq!(read_back, trace.spans);
    assert!(tracer.start_span(&id, "late", "", SpanKind::Internal, &[]).is_none());
    assert!(tracer.finish_trace(&id, SpanStatus::Ok).is_none());
}

#[test]
fn a_failed_or_cancelled_export_is_an_error_and_can_be_made_again() {
    let (tracer, scratch) = tracer_with(|_| {});
    tracer.start_trace("request", Some("a"), None, &[]);
    tracer.finish_trace("a", SpanStatus::Ok);
    let cancellation = Cancellation::new();
    let export = |ids| tracer.export_traces(Format::Zipkin, ids, &cancellation);
    assert!(matches!(export(Some(&["a", "b"])), Err(Error::UnknownTrace(id)) if id == "b"));
    assert!(matches!(
        export(None).unwrap().write(scratch.path("no/such")),
        Err(Error::File { .. })
    ));

    let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = Endpoint::new(&format!("http://{}", deaf.local_addr().unwrap()))
        .unwrap()
        .timeout(Duration::from_millis(50));
    let (ready, once) = (export(None).unwrap(), endpoint.clone().retry_for(Duration::ZERO));
    assert!(matches!(ready.send(&once, &cancellation), Err(Error::Unavailable { .. })));
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| ready.send(&endpoint.retry_for(Duration::MAX), &cancellation));
        let _both_attempts = [deaf.accept().unwrap(), deaf.accept().unwrap()];
        cancellation.cancel();
        assert!(matches!(sending.join().unwrap(), Err(Error::Cancelled)));
    });
    tracer
        .export_traces(Format::Zipkin, None, &Cancellation::new())
        .unwrap()
        .write(scratch.path("out"))
        .unwrap();
    assert!(std::fs::read_to_string(scratch.path("out")).unwrap().contains(r#""name":"request""#));
}

#[test]
fn guards_cross_threads_take_the_callers_times_and_note_a_panic() {
    let (tracer, scratch) = tracer_with(|_| {});
    let mut root = tracer.span("root", "", None);
    root.set_times(1000, 9000);
    let sent = root.child("sent", "gpu0").into_owned();
    let failing = std::thread::spawn(move || {
        let _span = sent;
        panic!("a kernel fails")
    });
    assert!(failing.join().is_err());
    drop(root);
    let trace = Trace::group(stored(&scratch).spans).remove(0);
    assert_eq!(statuses(&trace), [("root", "ok"), ("sent", "error")]);
    assert_eq!((trace.spans[0].start_unix_ns, trace.spans[0].end_unix_ns), (1000, 9000));
    assert!(tracer.recent_traces(None).is_empty());
}

#[test]
fn sampling_is_one_decision_for_a_trace_and_a_parents_is_honoured() {
    let [(half, scratch), (other_half, _), (none, _)] =
        [0.5, 0.5, 0.0].map(|ratio| tracer_with(|it| it.sample_ratio = ratio));
    let mut sampled = 0;
    for id in (0..1000).map(|number| format!("req-{number}")) {
        let root = half.span_for(&id, "root", "");
        drop(root.child("child", ""));
        assert_eq!(
            other_half.start_trace("root", Some(&id), None, &[]).root.sampled,
            root.context().sampled
        );
        assert_eq!(root.context().trace_id, TraceId::of_correlation(&id));
        sampled += usize::from(root.context().sampled);
    }
    assert!((400..600).contains(&sampled) && stored(&scratch).spans.len() == 2 * sampled);
    let parent =
        |flags| SpanContext::from_traceparent(&format!("00-{:032x}-{:016x}-{flags}", 7, 8));
    assert!(none.span("x", "", parent("01")).context().sampled);
    assert_eq!(Some(Tracer::disabled().span("x", "", parent("01")).context()), parent("01"));
    let unsampled = half.start_trace("x", None, parent("00"), &[]);
    assert!(
        !half
            .start_span(&unsampled.correlation_id, "y", "", SpanKind::Internal, &[])
            .unwrap()
            .sampled
    );
    assert!(half.finish_trace(&unsampled.correlation_id, SpanStatus::Ok).unwrap().spans.is_empty());
}

#[test]
fn whatever_a_limit_cuts_is_counted() {
    let (tracer, scratch) = tracer_with(|it| {
        (it.max_attributes, it.max_events, it.max_open_spans) = (1, 1, 1);
        (it.max_live_traces, it.max_spans_per_trace, it.retained_spans) = (1, 2, 2);
    });
    let root = tracer
        .start_trace(&"é".repeat(600), Some("a"), None, &[("kept", 1.into()), ("cut", 2.into())])
        .root;
    (0..3).for_each(|_| tracer.record_event(root, "event", &[]));
    (0..4).for_each(|_| {
        assert!(tracer.start_span("a", "span", "", SpanKind::Internal, &[]).is_some())
    });
    tracer.start_trace("next", Some("b"), None, &[]);
    assert_eq!(
        stored(&scratch).cuts.to_string(),
        "attributes 1, events 2, texts 1, spans 3, traces 1, unlisted 2"
    );
    let first = &tracer.recent_traces(Some(&["a"]))[0].spans[0];
    assert_eq!((first.name.len(), first.dropped_attributes, first.dropped_events), (1024, 1, 2));
    tracer.finish_trace("b", SpanStatus::Ok);
    assert_eq!(tracer.recent_traces(None).len(), 1);
}

#[test]
fn the_largest_span_fits_the_smallest_log() {
    let (tracer, scratch) = tracer_with(|it| it.log_bytes = 64 << 10);
    let (mut span, long) = (tracer.span("large", "", None), "x".repeat(1024));
    (0..64).for_each(|key| span.set_attribute(&format!("{key:01024}"), &*long));
    span.finish(SpanStatus::Error, Some(&long));
    let span = stored(&scratch).spans.remove(0);
    assert_eq!(
        (span.attributes.len() + span.dropped_attributes as usize, span.message),
        (64, long)
    );
}

#[test]
fn closing_finishes_what_is_open_and_is_harmless_twice() {
    for closes in [0, 2] {
        let (tracer, scratch) = tracer_with(|it| it.retention = Duration::ZERO);
        tracer.start_trace("request", Some("a"), None, &[]);
        (0..closes).for_each(|_| tracer.close());
        assert!(tracer.recent_traces(None).is_empty());
        drop(tracer);
        assert_eq!(statuses(&Trace::group(stored(&scratch).spans)[0]), [("request", "unfinished")]);
    }
}

#[test]
fn a_feed_beside_racing_threads_gets_each_span_whole_or_counts_it() {
    let (tracer, scratch) = tracer_with(|it| it.log_bytes = 64 << 10);
    let consumer =
        || Reader::open(scratch.path("ring"), &ReadOptions::new(), Access::Consume).unwrap();
    let (reader, mut spans, mut lost) = (consumer(), Vec::new(), 0);
    let mut feed = SpanFeed::open(reader.ring()).unwrap().unwrap();
    let name = "abcdefghijklmnopqrstuvwxyz".repeat(5);
    let record = || {
        for round in 0..5000 {
            let mut span = tracer.span(&name[..round % name.len()], "", None);
            span.set_attribute("id", span.context().span_id.to_string());
        }
    };
    std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(record));
        while !threads.iter().all(|thread| thread.is_finished()) {
            lost += feed.poll(&reader, 100, &mut spans).unwrap();
        }
    });
    drop((tracer, reader));
    let reader = consumer();
    lost += SpanFeed::open(reader.ring())
        .unwrap()
        .unwrap()
        .poll(&reader, usize::MAX, &mut spans)
        .unwrap();
    assert!(spans.iter().all(|span| span.attributes[0].1 == span.span_id.to_string().into()));
    assert!(spans.iter().all(|span| name.starts_with(&span.name)));
    let distinct = std::collections::HashSet::<_>::from_iter(spans.iter().map(|span| span.span_id));
    assert_eq!((distinct.len(), spans.len() as u64 + lost), (spans.len(), 20_000));
    assert_eq!(stored(&scratch).spans.len() as u64 + stored(&scratch).lost, 20_000);
}

#[test]
fn a_disabled_tracer_with_no_parent_leaves_tracing_on_downstream() {
    let (downstream, _scratch) = tracer_with(|_| {});
    let disabled = Tracer::disabled();
    for context in [
        disabled.span("x", "", None).context(),
        disabled.span("x", "", None).child("y", "").context(),
        disabled.span_for("req-1", "x", "").context(),
        disabled.start_trace("x", None, None, &[]).root,
        disabled.start_trace("x", Some("req-1"), None, &[]).root,
    ] {
        assert_eq!(context, SpanContext::INVALID);
        assert_eq!(SpanContext::from_traceparent(&context.traceparent()), None);
        let started = downstream.start_trace("x", None, Some(context), &[]).root;
        for next in [downstream.span("x", "", Some(context)).context(), started] {
            assert!(next.is_valid() && next.sampled);
        }
    }
}

#[test]
fn an_open_span_shows_what_its_slot_had_no_room_for() {
    let (tracer, scratch) = tracer_with(|_| {});
    let shown = || stored(&scratch).spans.pop().unwrap();
    // Every length, so that the cut falls on each byte of a field and between fields.
    for len in 0..130 {
        let (mut span, path) = (tracer.span("load", "gpu0", None), "aé".repeat(len));
        span.set_attribute("path", &*path);
        span.set_attribute("rank", 5);
        span.record_event("retry", &[]);
        let open = shown();
        let text = open.attributes[0].1.to_string();
        let is_marked = text.strip_suffix('…').is_some_and(|start| path.starts_with(start));
        assert!(open.status == SpanStatus::Open && (text == path) != is_marked, "{text}");
        assert_eq!(open.attributes.len() + open.dropped_attributes as usize, 2);
        assert_eq!(open.events.len() + open.dropped_events as usize, 1);
    }
    let long = "x".repeat(300);
    for (name, device, shown_name) in
        [(&*long, "", format!("{}…", &long[..176])), ("n", &long, "…".into())]
    {
        let _open = tracer.span(name, device, None);
        assert_eq!(shown().name, shown_name);
    }
    let _whole = tracer.span("in the same slot", "", None);
    assert_eq!((shown().dropped_attributes, shown().dropped_events), (0, 0));
}

#[test]
fn a_mirrored_span_ends_as_its_original_does_but_keeps_its_ids_and_its_start() {
    let (tracer, scratch) = tracer_with(|tracing| tracing.sample_ratio = 0.0);
    let mut original = SpanRecord::default();
    original.trace_id = TraceId(7);
    original.name = "GET".into();
    original.start_unix_ns = 1000;
    original.attributes = vec![("removed".into(), true.into())];
    let _without_an_id = tracer.mirror_span(&original);
    original.span_id = SpanId(8);
    let mirror = tracer.mirror_span(&original);
    let [open] = &stored(&scratch).spans[..] else { panic!("one span is open") };
    assert_eq!((open.status, &open.attributes), (SpanStatus::Open, &original.attributes));

    original.name = "GET /generate".into();
    original.device_id = "gpu0".into();
    original.correlation_id = "req-7".into();
    original.end_unix_ns = 3000;
    original.status = SpanStatus::Timeout;
    original.attributes.clear();
    original.resource = open.resource.clone();
    original.thread_id = open.thread_id;
    let expected = original.clone();
    original.span_id = SpanId(9);
    original.start_unix_ns = 2000;
    mirror.finish(&original);
    assert_eq!(stored(&scratch).spans, [expected]);
}
