//! What each kind of reply means.

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use ringtap_export::otlp::{Delivery, Protocol};
use serde_json::{Value, json};

use crate::server::{ACCEPT, Action};
use crate::*;

/// Sends five spans to a server that gives this reply.
fn deliver(status: u16, reply: impl Into<Vec<u8>>) -> (usize, usize, String) {
    let reply = reply.into();
    let server = Server::start(move |_, _| Action::Reply(status, reply.clone()));
    let Delivery { delivered, lost, error, .. } =
        client(&server).deliver_spans(&spans(&[0; 5]), &Cancellation::new());
    (delivered, lost, error.map(|error| error.to_string()).unwrap_or_default())
}

fn partial(rejected_spans: i64, error_message: String) -> Vec<u8> {
    let partial_success = Some(ExportTracePartialSuccess { rejected_spans, error_message });
    ExportTraceServiceResponse { partial_success }.encode_to_vec()
}

#[test]
fn an_export_goes_on_after_a_refusal_and_says_how_many_spans_arrived() {
    let server = Server::start(|number, _| match number {
        0 => Action::Reply(400, b"bad".into()),
        1 => Action::Reply(200, partial(2, "old".into())),
        _ => ACCEPT,
    });
    let error = export(Format::Otlp, spans(&[0; 1100]), &server).unwrap_err().to_string();
    assert!(error.ends_with("400 Bad Request bad (586 of 1100 spans arrived)"), "{error}");
    assert_eq!(server.items(), Vec::from_iter(512..1100));
}

#[test]
fn an_export_stops_at_an_outage_and_says_how_many_spans_arrived() {
    let server =
        Server::start(|number, _| if number == 0 { ACCEPT } else { Action::Reply(503, vec![]) });
    let error = export(Format::Zipkin, spans(&[0; 2000]), &server).unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }));
    assert!(error.to_string().ends_with("(512 of 2000 spans arrived)"), "{error}");
    assert_eq!(server.lengths().len(), 2);
}

#[test]
fn partial_successes_add_up() {
    let server = Server::start(|_, _| Action::Reply(200, partial(2, "old".into())));
    let error = export(Format::Otlp, spans(&[0; 1100]), &server).unwrap_err();
    assert!(matches!(error, Error::Partial { rejected: 6, .. }), "{error}");
}

#[test]
fn metrics_go_on_after_a_refusal() {
    let server =
        Server::start(|number, _| if number == 0 { Action::Reply(400, vec![]) } else { ACCEPT });
    let outcome = client(&server).send_metrics(&snapshot(&[0; 4100]), &Cancellation::new());
    assert!(matches!(outcome, Err(Error::Refused { .. })));
    assert_eq!(server.items(), Vec::from_iter(2000..4100));
}

#[test]
fn a_web_page_settles_no_span() {
    for page in ["<!DOCTYPE html><p>Log in", "\u{feff}\n<html>Log in", "<?xml?><html>Log in"] {
        let (delivered, lost, said) = deliver(200, page);
        assert_eq!((delivered, lost), (0, 0));
        assert!(said.contains("is unavailable: a web page") && said.contains("Log in"), "{said}");
    }
}

#[test]
fn other_replies_are_successes_whatever_their_content_type() {
    let warning = partial(0, "w".repeat(58));
    assert!(warning.starts_with(b"\n<"));
    for reply in [&b""[..], b"OK", b"{}", br#"{"partialSuccess":{}}"#, &warning] {
        assert_eq!(deliver(200, reply), (5, 0, String::new()));
    }
}

#[test]
fn a_large_partial_success_is_read() {
    let message = "too old. ".repeat(100_000);
    let in_json =
        |count| json!({"partialSuccess": {"errorMessage": message, "rejectedSpans": count}});
    let texts = [json!(2), json!("2")].map(|count| in_json(count).to_string().into_bytes());
    for reply in texts.into_iter().chain([partial(2, message.clone())]) {
        let (delivered, lost, said) = deliver(200, reply);
        assert_eq!((delivered, lost), (3, 2));
        assert!(said.contains("too old.") && said.len() < 400, "{said}");
    }
}

#[test]
fn a_reply_past_the_limit_is_no_success() {
    let (delivered, lost, said) = deliver(200, partial(2, "x".repeat(5 << 20)));
    assert_eq!((delivered, lost), (0, 5));
    assert!(said.contains("more than 4 MiB"), "{said}");
}

#[test]
fn a_protobuf_error_is_shown_as_text() {
    // A `google.rpc.Status` with the code 3, a message of 33 bytes, and one detail.
    let status = b"\x08\x03\x12\x21the span's trace id is all zeroes\x1a\x06\x0a\x04type";
    for code in [400, 503] {
        let (_, _, said) = deliver(code, status);
        let text = said.replace("Bad Request", "").replace("Service Unavailable", "");
        assert!(text.ends_with(&format!("{code}  the span's trace id is all zeroes")), "{said}");
    }
}

#[test]
fn numbers_that_json_lacks_are_sent_as_strings_in_every_kind_of_metric() {
    let origin = Arc::<Origin>::default();
    let mut snapshot = Snapshot::at(1);
    for number in [f64::NAN, 1.5, f64::INFINITY, f64::NEG_INFINITY] {
        let histogram = Sample::Histogram { bounds: &[1.0], counts: [0, 1].into(), sum: number };
        for (name, kind, sample) in [
            ("a", Kind::Gauge, Sample::Real(number)),
            ("b", Kind::Counter, Sample::Real(number)),
            ("c", Kind::Histogram, histogram),
        ] {
            snapshot.add(&Metric { name, kind, help: "" }, &origin, &[], sample);
        }
    }
    let server = Server::start(|_, _| ACCEPT);
    let mut client = client(&server);
    client.protocol = Protocol::Json;
    client.send_metrics(&snapshot, &Cancellation::new()).unwrap();

    let request: Value = serde_json::from_slice(&server.accepted()[0]).unwrap();
    let metrics = &request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"];
    let places = [("gauge", "asDouble"), ("sum", "asDouble"), ("histogram", "sum")];
    for (index, (kind, field)) in places.into_iter().enumerate() {
        let points = metrics[index][kind]["dataPoints"].as_array().unwrap();
        let numbers = Value::from_iter(points.iter().map(|point| point[field].clone()));
        assert_eq!(numbers, json!(["NaN", 1.5, "Infinity", "-Infinity"]), "{kind}");
    }
}
