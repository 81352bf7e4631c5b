//! Code that is already instrumented with `tracing` or `metrics`.

use std::time::Duration;

use ringtap_tests::{HEADER, Scratch, dump, open};
use ringtap_writer::adapters::{Layer, Recorder};
use ringtap_writer::trace::{SpanStatus, TraceId};
use ringtap_writer::{MpscWriter, Options, Tracer};
use tracing_subscriber::prelude::*;

#[test]
fn the_layer_keeps_spans_and_makes_rows_of_whole_numbers_alone() {
    let scratch = Scratch::new();
    let tracer = Tracer::create(&Options::new().path(scratch.path("ring"))).unwrap();
    tracing::subscriber::with_default(
        tracing_subscriber::registry().with(Layer::new(tracer)),
        || {
            tracing::info!(ratio = 0.5, "outside");
            let _request = tracing::info_span!("request", correlation_id = "req-1").entered();
            let copy =
                tracing::info_span!("copy", device_id = "gpu0", late = tracing::field::Empty)
                    .entered();
            copy.record("late", true);
            tracing::info!(bytes = u64::MAX, ratio = 0.5, delta = -1, "copied");
            tracing::error!(code = 7, "it broke");
        },
    );
    assert_eq!(
        dump(&scratch.path("ring"), &[]),
        format!("{HEADER}CUSTOM,bytes,{}\nERROR,code,7\n", u64::MAX)
    );
    let spans = open(&scratch.path("ring")).spans().unwrap().unwrap().spans;
    let [outside, copy, request] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!((&*outside.name, &outside.attributes[0].1), ("outside", &0.5.into()));
    assert_eq!(
        (request.trace_id, copy.parent_id),
        (TraceId::of_correlation("req-1"), Some(request.span_id))
    );
    assert_eq!(
        (&*copy.device_id, copy.status, &*copy.message),
        ("gpu0", SpanStatus::Error, "it broke")
    );
    assert_eq!(
        (&copy.attributes[0].1, &copy.events[0].attributes[2].1),
        (&true.into(), &(-1).into())
    );
}

#[test]
fn the_recorder_rounds_nothing_silently() {
    let scratch = Scratch::new();
    let recorder =
        Recorder::new(MpscWriter::create(&Options::new().path(scratch.path("ring"))).unwrap());
    metrics::with_local_recorder(&recorder, || {
        metrics::counter!("requests", "gpu" => "0").increment(2);
        metrics::counter!("requests", "gpu" => "0").absolute(5);
        metrics::gauge!("queue").set(4);
        metrics::gauge!("queue").decrement(1);
        metrics::histogram!("wait_seconds").record(Duration::from_nanos(1_234_567));
        [0.5, -1.0, f64::NAN, 2e19]
            .into_iter()
            .for_each(|value| metrics::histogram!("odd").record(value));
        ["a", "b"].into_iter().for_each(|end| metrics::counter!("x".repeat(40) + end).increment(1));
    });
    let rows = dump(&scratch.path("ring"), &[]);
    let expected = "CUSTOM,requests{gpu=0},2\nCUSTOM,requests{gpu=0},3\nCUSTOM,queue,4\nCUSTOM,queue,3\nPERFORMANCE,wait_ns,1234567\n";
    let rest = rows
        .strip_prefix(&(HEADER.to_owned() + expected + &"SYSTEM,ringtap.not_u64,1\n".repeat(4)));
    let long: Vec<_> = rest.expect(&rows).lines().collect();
    assert!(long[0] != long[1] && long.iter().all(|row| row.contains("xxx~")), "{rows}");
}
