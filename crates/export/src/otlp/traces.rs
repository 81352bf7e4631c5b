//! Converts spans to an OTLP request.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as proto;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use ringtap_model::spans::{SpanRecord, SpanStatus};

use super::{Protocol, key_value, scope, with_defaults};
use crate::span_fields::{attributes_of, by_process};

/// Returns the body of one request.
pub(crate) fn encode(
    protocol: Protocol,
    spans: &[&SpanRecord],
    defaults: &[(String, String)],
) -> Vec<u8> {
    protocol.encode(&request(spans.iter().copied(), defaults))
}

/// Returns one request for all the spans. `defaults` are resource attributes, which are added to
/// each process that lacks their keys.
pub(crate) fn request<'a>(
    spans: impl IntoIterator<Item = &'a SpanRecord>,
    defaults: &[(String, String)],
) -> ExportTraceServiceRequest {
    let resource_spans = by_process(spans).into_iter().map(|(resource, spans)| {
        let service = key_value("service.name", &resource.service.as_str().into());
        let own = resource.attributes.iter().map(|(key, value)| key_value(key, value));
        let attributes = with_defaults([service].into_iter().chain(own).collect(), defaults);
        let spans = spans.into_iter().map(convert).collect();
        proto::ResourceSpans {
            resource: Some(Resource { attributes, ..Default::default() }),
            scope_spans: vec![proto::ScopeSpans { scope: scope(), spans, ..Default::default() }],
            ..Default::default()
        }
    });
    ExportTraceServiceRequest { resource_spans: resource_spans.collect() }
}

fn convert(span: &SpanRecord) -> proto::Span {
    let code = match span.status {
        SpanStatus::Ok => StatusCode::Ok,
        status if status.is_failure() => StatusCode::Error,
        _ => StatusCode::Unset,
    };
    let events = span.events.iter().map(|event| proto::span::Event {
        time_unix_nano: event.unix_ns,
        name: event.name.clone(),
        attributes: event.attributes.iter().map(|(key, value)| key_value(key, value)).collect(),
        ..Default::default()
    });
    proto::Span {
        trace_id: span.trace_id.0.to_be_bytes().into(),
        span_id: span.span_id.0.to_be_bytes().into(),
        parent_span_id: span.parent_id.map(|id| id.0.to_be_bytes().into()).unwrap_or_default(),
        name: span.name.clone(),
        // OTLP has the same kinds in the same order, but numbers them from 1.
        kind: span.kind as i32 + 1,
        start_time_unix_nano: span.start_unix_ns,
        end_time_unix_nano: span.end_unix_ns,
        attributes: attributes_of(span).map(|(key, value)| key_value(key, &value)).collect(),
        dropped_attributes_count: span.dropped_attributes,
        events: events.collect(),
        dropped_events_count: span.dropped_events,
        status: Some(proto::Status { message: span.message.clone(), code: code.into() }),
        ..Default::default()
    }
}
