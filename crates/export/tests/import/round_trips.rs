//! Each export is read back with nothing lost but what its format can't hold.

use std::sync::Arc;

use ringtap_export::{Export, Format};
use ringtap_model::spans::{
    Resource, SpanEvent, SpanId, SpanKind, SpanRecord, SpanStatus, Trace, TraceId, Value,
};

use crate::read;

const FORMATS: [Format; 5] =
    [Format::Otlp, Format::OtlpJson, Format::Zipkin, Format::Jaeger, Format::Perfetto];
const ODD_TEXT: &str = "\u{1b}[2J\n\"é\\行\u{202e}";

/// Returns spans of two traces in two processes, with every kind and status. `unit` is their clock's.
fn spans(unit: u64) -> Vec<SpanRecord> {
    let resources = [0, 1].map(|rank| {
        let mut resource = Resource::default();
        resource.service = format!("service {rank}");
        resource.attributes =
            vec![("host.name".into(), "7".into()), ("ringtap.rank".into(), rank.into())];
        Arc::new(resource)
    });
    let span = |number: u64| {
        let mut span = SpanRecord::default();
        span.trace_id = TraceId(u128::MAX - u128::from(number % 2));
        span.span_id = SpanId(u64::MAX - number);
        span.parent_id = number.checked_sub(2).map(|parent| SpanId(u64::MAX - parent));
        span.name = format!("{ODD_TEXT}{number}");
        span.resource = resources[usize::from(number > 4)].clone();
        span.kind = SpanKind::from_number(number % 5).unwrap();
        span.status = SpanStatus::from_number(number % 7).unwrap();
        // The traces are years apart, which a float of microseconds would not survive.
        span.start_unix_ns =
            (1_800_000_000_000_000_123 - number % 2 * (1 << 57)) / unit * unit + number * unit;
        span.end_unix_ns = span.start_unix_ns + 999 * unit;
        if number.is_multiple_of(3) {
            span.device_id = "gpu1".into();
            span.correlation_id = "req-7".into();
            span.message = ODD_TEXT.into();
            span.thread_id = Some(77);
            span.dropped_attributes = 2;
            span.dropped_events = 3;
            span.attributes = vec![
                (ODD_TEXT.into(), ODD_TEXT.into()),
                ("integer".into(), (-5).into()),
                ("float".into(), 2.0.into()),
                ("bool".into(), false.into()),
            ];
            let mut event = SpanEvent::default();
            event.name = ODD_TEXT.into();
            event.unix_ns = span.end_unix_ns + unit;
            span.events.push(event.clone());
            event.attributes = span.attributes.clone();
            span.events.push(event);
        }
        span
    };
    (0..14).map(span).collect()
}

fn export(format: Format, spans: Vec<SpanRecord>) -> Vec<u8> {
    Export::new(format, Trace::group(spans).into_iter().map(Arc::new).collect()).to_bytes()
}

#[test]
fn every_field_survives_each_format() {
    for format in FORMATS {
        let mut expected =
            spans(if matches!(format, Format::Zipkin | Format::Jaeger) { 1000 } else { 1 });
        let bytes = export(format, expected.clone());
        assert!(format == Format::Otlp || !String::from_utf8_lossy(&bytes).contains('\u{202e}'));
        if format == Format::Zipkin {
            for (_, value) in expected.iter_mut().flat_map(|span| &mut span.attributes) {
                *value = value.to_string().into();
            }
        }
        assert_eq!(Trace::group(read(bytes)), Trace::group(expected), "{format:?}");
    }
}

#[test]
fn an_export_of_nothing_is_read_as_no_traces() {
    for format in FORMATS {
        assert_eq!(read(export(format, Vec::new())), [], "{format:?}");
    }
}

#[test]
fn nan_and_the_infinities_survive_otlp() {
    let mut span = spans(1).remove(0);
    let floats = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    span.attributes = floats.map(|float| ("loss".into(), Value::Float(float))).into();
    span.events[0].attributes = span.attributes.clone();
    for format in [Format::Otlp, Format::OtlpJson] {
        let bytes = export(format, vec![span.clone()]);
        assert_eq!(format!("{:?}", read(&bytes)), format!("{:?}", [&span]));
        for word in ["NaN", "Infinity", "-Infinity"].iter().filter(|_| format == Format::OtlpJson) {
            assert!(
                String::from_utf8_lossy(&bytes).contains(&format!(r#"{{"doubleValue":"{word}"}}"#))
            );
        }
    }
}

#[test]
fn more_spans_than_fit_in_one_part_come_back_in_each_format() {
    let many = (1..3000).map(|number| {
        let mut span = SpanRecord::default();
        span.trace_id = TraceId(1);
        span.span_id = SpanId(number);
        span.parent_id = (number > 1).then_some(SpanId(1));
        span.start_unix_ns = 1000 * number;
        span.end_unix_ns = if number == 1 { 9_000_000 } else { 1000 * number + 1000 };
        span
    });
    for format in FORMATS {
        let bytes = export(format, many.clone().collect());
        // The root's room outlasts the pruning of the others', so one track is enough.
        assert!(!String::from_utf8_lossy(&bytes).contains("host (2)"));
        let ends = |spans: Vec<SpanRecord>| {
            Vec::from_iter(spans.iter().map(|it| (it.span_id, it.end_unix_ns)))
        };
        assert_eq!(ends(read(bytes)), ends(many.clone().collect()));
    }
}
