//! Requests that are too large, and outages that look like them.

use ringtap_export::otlp::Protocol;

use crate::server::{ACCEPT, Action};
use crate::*;

const LIMIT: usize = 100_000;

fn too_large() -> Action {
    Action::Reply(413, b"<html>too large</html>".into())
}

fn limited(limit: usize, refusal: fn() -> Action) -> Server {
    Server::start(move |_, length| if length > limit { refusal() } else { ACCEPT })
}

const REFUSALS: [fn() -> Action; 2] = [too_large, || Action::Close];

#[test]
fn no_request_of_any_format_exceeds_a_mebibyte() {
    for format in [Format::Otlp, Format::OtlpJson, Format::Zipkin, Format::Jaeger] {
        let server = Server::start(|_, _| ACCEPT);
        export(format, spans(&[4000; 600]), &server).unwrap();
        assert_eq!(server.items(), Vec::from_iter(0..600));
        assert_eq!(server.lengths().len(), 4, "{format:?}");
        assert!(server.lengths().iter().all(|&length| length < 1 << 20));
    }
}

#[test]
fn requests_are_halved_until_they_fit_and_the_size_is_remembered() {
    for refusal in REFUSALS {
        let server = limited(LIMIT, refusal);
        let client = client(&server);
        let spans = spans(&[4000; 300]);
        client.send_spans(&spans, &Cancellation::new()).unwrap();
        assert_eq!(server.items(), Vec::from_iter(0..300));

        let before = server.lengths().len();
        client.clone().send_spans(&spans, &Cancellation::new()).unwrap();
        let later = &server.lengths()[before..];
        assert!(later.iter().all(|&length| length <= LIMIT) && later.len() < 30, "{later:?}");
    }
}

#[test]
fn a_span_that_cannot_fit_is_lost_and_the_others_arrive() {
    for refusal in REFUSALS {
        // The largest is more than a socket's buffers hold, so it is cut off during the write.
        let spans = spans(&[10, 2 * LIMIT, 10, 10, 20 << 20, 10]);
        let server = limited(LIMIT, refusal);
        let client = client(&server);
        let mut delivered = 0;
        let mut lost = 0;
        while delivered + lost < spans.len() {
            let delivery = client.deliver_spans(&spans[delivered + lost..], &Cancellation::new());
            assert!(delivery.delivered + delivery.lost > 0, "{delivery:?}");
            assert_eq!(delivery.error.is_some(), delivery.lost > 0);
            delivered += delivery.delivered;
            lost += delivery.lost;
        }
        assert_eq!((delivered, lost, server.items()), (4, 2, vec![0, 2, 3, 5]));
    }
}

#[test]
fn a_span_above_the_default_size_is_sent_alone() {
    let server = Server::start(|_, _| ACCEPT);
    export(Format::Otlp, spans(&[10, 2 << 20, 10]), &server).unwrap();
    assert_eq!((server.items(), server.lengths().len()), (vec![0, 1, 2], 3));
}

#[test]
fn metrics_are_cut_too_and_go_on_after_one_that_cannot_fit() {
    for (protocol, refusal) in [Protocol::Protobuf, Protocol::Json].into_iter().zip(REFUSALS) {
        let server = limited(LIMIT, refusal);
        let mut client = client(&server);
        client.protocol = protocol;
        let mut paddings = [1000; 500];
        paddings[0] = 2 * LIMIT;
        let error = client.send_metrics(&snapshot(&paddings), &Cancellation::new()).unwrap_err();
        assert!(matches!(error, Error::Refused { .. }));
        let said = error.to_string();
        assert!(said.contains("too large") && said.contains("499 of 500 data points"), "{said}");
        assert_eq!(server.items(), Vec::from_iter(1..500));
    }
}

#[test]
fn a_server_that_closes_every_connection_costs_no_span_and_shrinks_no_request() {
    for count in [1, 10] {
        let server = Server::start(|number, _| if number < 20 { Action::Close } else { ACCEPT });
        let client = client(&server);
        let spans = spans(&vec![50_000; count]);
        let mut delivery = client.deliver_spans(&spans, &Cancellation::new());
        while let Some(error) = delivery.error {
            assert!(matches!(error, Error::Unavailable { .. }), "{error}");
            assert_eq!((delivery.delivered, delivery.lost), (0, 0));
            delivery = client.deliver_spans(&spans, &Cancellation::new());
        }
        assert_eq!((delivery.delivered, server.items()), (count, Vec::from_iter(0..count)));
    }
}

#[test]
fn no_pattern_of_restarts_within_six_requests_costs_a_span() {
    let spans = spans(&[50_000]);
    for period in 2..=6 {
        // Each bit says whether one request of the period finds the server up.
        for pattern in 1..1 << period {
            let is_up = move |number| pattern >> (number % period) & 1 == 1;
            let server =
                Server::start(move |number, _| if is_up(number) { ACCEPT } else { Action::Close });
            let delivery = client(&server).deliver_spans(&spans, &Cancellation::new());
            assert_eq!(delivery.lost, 0, "{pattern:0period$b}");
            assert_eq!(delivery.delivered, server.items().len());
        }
    }
}

#[test]
fn a_small_span_waits_even_if_only_empty_requests_are_answered() {
    let server = limited(0, || Action::Close);
    let delivery = client(&server).deliver_spans(&spans(&[10; 8]), &Cancellation::new());
    assert!(matches!(delivery.error, Some(Error::Unavailable { .. })), "{delivery:?}");
    assert_eq!((delivery.delivered, delivery.lost), (0, 0));
}
