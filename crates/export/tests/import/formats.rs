//! The same trace, as each tool writes it.

use std::sync::Arc;

use ringtap_export::{Export, Format, TraceReader, otlp};
use ringtap_model::spans::{SpanKind, SpanRecord, SpanStatus, Trace, TraceId};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use crate::{family, framed, named, read, sample};

const START: u64 = 1_800_000_000_000_000_000;

#[track_caller]
fn check(spans: &[SpanRecord]) {
    assert_eq!(family(spans), [" > handle", "handle > call", "call > serve", "serve > décode"]);
    assert!(spans.iter().all(|span| span.trace_id == TraceId(0xa1)));
    let facts = |name| {
        let span = named(spans, name);
        (&*span.resource.service, span.kind, span.start_unix_ns - START, span.duration_ns())
    };
    assert_eq!(facts("handle"), ("gateway", SpanKind::Server, 0, 90_000_000));
    assert_eq!(facts("call"), ("gateway", SpanKind::Client, 10_000_000, 70_000_000));
    assert_eq!(facts("serve"), ("model", SpanKind::Server, 15_000_000, 60_000_000));
    let failed = named(spans, "décode");
    assert_eq!((failed.status, &*failed.message), (SpanStatus::Error, "out of memory"));
    assert_eq!(failed.device_id, "gpu1");
    assert_eq!(named(spans, "handle").attributes[0].1.to_string(), "12");
    let [event] = &named(spans, "call").events[..] else { panic!("{spans:?}") };
    assert_eq!((&*event.name, event.unix_ns - START), ("retry", 20_000_000));
    assert_eq!(event.attributes, [("late".into(), true.into())]);
}

fn otlp_documents() -> Vec<Value> {
    sample("otlp.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn otlp_groups() -> Vec<Value> {
    let documents = otlp_documents();
    [0, 2].map(|index| documents[index]["resourceSpans"][0].clone()).into()
}

fn reversed(json: &Value) -> Value {
    match json {
        Value::Object(members) => {
            members.iter().rev().map(|(key, it)| (key, reversed(it))).collect()
        }
        Value::Array(items) => items.iter().map(reversed).collect(),
        other => other.clone(),
    }
}

#[test]
fn each_format_gives_the_same_trace_in_any_layout_and_encoding() {
    let whole = json!({"resourceSpans": otlp_groups()}).to_string();
    for text in [whole, sample("jaeger.json"), sample("zipkin.json")] {
        let json: Value = serde_json::from_str(&text).unwrap();
        let pretty = format!("{json:#}");
        check(&read(&text));
        check(&read(reversed(&json).to_string()));
        check(&read(pretty.replace('\n', "\r\n")));
        check(&read(Vec::from_iter(pretty.lines().map(str::trim)).join("\n")));
        check(&read(format!("\u{feff}\n{text}")));
        let utf16 = format!("\u{feff}{pretty}");
        check(&read(Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes))));
    }
}

#[test]
fn otlp_json_is_read_in_each_tools_wrapping() {
    let groups = otlp_groups();
    check(&read(sample("otlp.jsonl")));
    for document in [
        json!({"batches": groups}),
        json!({"trace": {"resourceSpans": groups}, "metrics": {"inspectedBytes": "9"}}),
        json!({"result": {"resourceSpans": groups}}),
        json!(otlp_documents()),
    ] {
        check(&read(document.to_string()));
    }
    check(&read(sample("otlp.jsonl").replace(r#""code":2"#, r#""code":2.0"#)));
    // Java's logging exporter writes one process on each line.
    check(&read(format!("{}\n{}\n", groups[0], reversed(&groups[1]))));
    let halves = format!(r#"{{"low":{},"high":{}}}"#, START as i32, START >> 32);
    check(&read(sample("otlp.jsonl").replace(&format!("\"{START}\""), &halves)));
}

#[test]
fn the_collectors_records_are_read_as_json_or_protobuf_and_compressed_or_not() {
    let as_protobuf = |json: &Vec<u8>| {
        let traces = Trace::group(read(json)).into_iter().map(Arc::new);
        Export::new(Format::Otlp, traces.collect()).to_bytes()
    };
    let json = Vec::from_iter(otlp_documents().iter().map(|it| it.to_string().into_bytes()));
    let protobuf = Vec::from_iter(json.iter().map(as_protobuf));
    check(&read(protobuf.concat()));
    for records in [json, protobuf] {
        check(&read(framed(&records)));
        let packed = records.iter().map(|it| compress_to_vec(&it[..], CompressionLevel::Fastest));
        check(&read(framed(&Vec::from_iter(packed))));
    }
}

#[test]
fn jaeger_and_zipkin_are_read_in_each_of_their_wrappings() {
    let jaeger: Value = serde_json::from_str(&sample("jaeger.json")).unwrap();
    check(&read(jaeger["data"].to_string()));
    check(&read(jaeger["data"][0].to_string()));
    let zipkin: Vec<Value> = serde_json::from_str(&sample("zipkin.json")).unwrap();
    check(&read(json!([zipkin[..1], zipkin[1..]]).to_string()));
    check(&read(String::from_iter(zipkin.iter().map(|span| format!("{span}\n")))));
}

#[test]
fn a_zipkin_server_shares_its_id_only_if_its_client_is_in_some_file() {
    let zipkin: Vec<Value> =
        serde_json::from_str(&sample("zipkin.json").replace(r#""shared": true,"#, "")).unwrap();
    let mut reader = TraceReader::new(usize::MAX);
    for part in zipkin.chunks(2) {
        assert!(reader.read(json!(part).to_string().as_bytes()).error.is_none());
    }
    check(&reader.into_spans());
    let elsewhere = sample("zipkin.json").replacen(r#""model""#, r#""database""#, 1);
    assert_eq!(family(&read(elsewhere))[3], "serve > décode");
    let beside_client = sample("zipkin.json").replacen(r#""model""#, r#""gateway""#, 1);
    assert_eq!(family(&read(beside_client))[3], "call > décode");
    let without_client = read(json!([zipkin[0], zipkin[1], zipkin[3]]).to_string());
    assert_eq!(family(&without_client), [" > handle", "handle > serve", "serve > décode"]);
}

#[test]
fn a_server_span_that_also_came_as_otlp_is_not_taken_for_its_own_client() {
    let spans = read(sample("otlp.jsonl"));
    let traces = Trace::group(spans.clone()).into_iter().map(Arc::new).collect();
    let mut reader = TraceReader::new(usize::MAX);
    reader.add(spans).unwrap();
    assert!(reader.read(&Export::new(Format::Zipkin, traces).to_bytes()[..]).error.is_none());
    assert!(reader.into_spans().iter().all(|span| span.span_id.0 <= 4));
}

#[test]
fn ids_need_not_be_hex() {
    let span = |id: &str, parent: &str| json!({"traceId": "req-7", "id": id, "parentId": parent, "name": id, "timestamp": id.len()});
    let spans = read(
        json!([
            span("root", ""),
            span("span-ü", "root"),
            span("0x00000a1", "span-ü"),
            span("AAAAAAAAAAI=", "A1")
        ])
        .to_string(),
    );
    assert_eq!(
        family(&spans),
        [" > root", "root > span-ü", "span-ü > 0x00000a1", "0x00000a1 > AAAAAAAAAAI="]
    );
    assert_eq!(
        (spans[0].trace_id, &*spans[0].correlation_id),
        (TraceId::of_correlation("req-7"), "req-7")
    );
    assert_eq!(spans[3].span_id.0, 2);
    assert_eq!(spans[0].status, SpanStatus::Unfinished);
}

#[test]
fn read_json_still_takes_only_otlp() {
    let mut spans = Vec::new();
    assert!(otlp::read_json(sample("zipkin.json").as_bytes(), &mut spans).is_err());
    let error = otlp::read_json((sample("otlp.jsonl") + "{").as_bytes(), &mut spans).unwrap_err();
    assert!(error.to_string().contains("line 4"), "{error}");
    check(&spans);
}
