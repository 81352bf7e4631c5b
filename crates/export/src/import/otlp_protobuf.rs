//! Reads OTLP as protobuf. One message may be the whole file, so the levels above a span are walked
//! field by field, and only a span is decoded at once.

use std::io::{self, BufRead, BufReader, Read};

use opentelemetry_proto::tonic::common::v1::{InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{Span, status::StatusCode};
use prost::Message;
use ringtap_model::spans::{SpanEvent, SpanId, SpanKind, SpanRecord, SpanStatus, TraceId, Value};

use super::collected::{Attributes, Collected, no_valid};
use super::{ImportError, MAX_SPAN_BYTES, conventions, ids};
use crate::otlp::SCOPE_NAME;
use crate::span_fields::THREAD_KEY;

/// The number of the field that holds a message's own description: a resource, or a scope.
const DESCRIPTION: u64 = 1;
/// The number of the field that holds its children: scopes, or spans.
const CHILDREN: u64 = 2;
/// The number under which early versions of OTLP held a resource's scopes.
const OLD_CHILDREN: u64 = 1000;

/// Reads an `ExportTraceServiceRequest` or a `TracesData`, which have the same fields.
pub(super) fn read(input: &mut dyn Read, collected: &mut Collected) -> Result<(), ImportError> {
    let mut wire = Wire { input: BufReader::new(input), at: 0 };
    wire.each_field(None, |wire, number, end| match number {
        1 => read_resource_spans(wire, end, collected),
        _ => Ok(()),
    })
}

fn read_resource_spans(
    wire: &mut Wire,
    end: u64,
    collected: &mut Collected,
) -> Result<(), ImportError> {
    let first = collected.len();
    let mut resource = Resource::default();
    let outcome = wire.each_field(Some(end), |wire, number, end| {
        match number {
            DESCRIPTION => resource = wire.decode(end)?.map_err(|problem| wire.damaged(problem))?,
            CHILDREN | OLD_CHILDREN => read_scope_spans(wire, end, collected)?,
            _ => {}
        }
        Ok(())
    });
    collected.assign(first, conventions::resource("", attributes(resource.attributes)))?;
    outcome
}

fn read_scope_spans(
    wire: &mut Wire,
    end: u64,
    collected: &mut Collected,
) -> Result<(), ImportError> {
    let first = collected.len();
    let mut scope = InstrumentationScope::default();
    let outcome = wire.each_field(Some(end), |wire, number, end| {
        let at = wire.at;
        match number {
            DESCRIPTION => scope = wire.decode(end)?.unwrap_or_default(),
            CHILDREN => {
                let span = wire.decode(end)?.map_err(|_| {
                    "the record is no valid OTLP span, and may be a metric or a log".to_owned()
                });
                let span = span.and_then(|span| convert(span, collected));
                collected.add_or_skip(span, format_args!("byte {at}"))?;
            }
            _ => {}
        }
        Ok(())
    });
    take_threads(&scope.name, &mut collected.spans[first..]);
    outcome
}

fn convert(proto: Span, collected: &Collected) -> Result<SpanRecord, String> {
    let mut span = collected.new_span();
    let span_id =
        |bytes: &[u8]| Some(SpanId(ids::of_bytes(bytes, 8) as u64)).filter(|id| id.0 != 0);
    span.trace_id = TraceId(ids::of_bytes(&proto.trace_id, 16));
    if span.trace_id.0 == 0 {
        return Err(no_valid(&proto.name, "traceId"));
    }
    span.span_id = span_id(&proto.span_id).ok_or_else(|| no_valid(&proto.name, "spanId"))?;
    span.parent_id = span_id(&proto.parent_span_id);
    span.name = proto.name;
    span.kind = kind_of_number(proto.kind as u64);
    span.start_unix_ns = proto.start_time_unix_nano;
    span.end_unix_ns = proto.end_time_unix_nano;
    span.attributes = attributes(proto.attributes);
    span.dropped_attributes = proto.dropped_attributes_count;
    span.dropped_events = proto.dropped_events_count;
    for proto in proto.events {
        let mut event = SpanEvent::default();
        event.name = proto.name;
        event.unix_ns = proto.time_unix_nano;
        event.attributes = attributes(proto.attributes);
        span.events.push(event);
    }
    let status = proto.status.unwrap_or_default();
    span.message = status.message;
    Ok(finish_span(span, status.code == StatusCode::Error as i32))
}

fn attributes(pairs: Vec<KeyValue>) -> Attributes {
    let mut attributes = Vec::with_capacity(pairs.len());
    for KeyValue { key, value, .. } in pairs {
        let value = value.unwrap_or_default();
        let value = match value.value {
            Some(any_value::Value::StringValue(text)) => text.into(),
            Some(any_value::Value::BoolValue(bool)) => bool.into(),
            Some(any_value::Value::IntValue(integer)) => integer.into(),
            Some(any_value::Value::DoubleValue(float)) => float.into(),
            _ => serde_json::to_string(&value).unwrap_or_default().into(),
        };
        attributes.push((key, value));
    }
    attributes
}

/// OTLP has the same kinds as ringtap in the same order, but numbers them from 1.
pub(super) fn kind_of_number(number: u64) -> SpanKind {
    number.checked_sub(1).and_then(SpanKind::from_number).unwrap_or_default()
}

/// Sets the status and the fields that OTLP holds as attributes.
pub(super) fn finish_span(mut span: SpanRecord, has_failed: bool) -> SpanRecord {
    if span.end_unix_ns == 0 && span.start_unix_ns > 0 {
        span.end_unix_ns = span.start_unix_ns;
        span.status = SpanStatus::Unfinished;
    } else if has_failed {
        span.status = SpanStatus::Error;
    }
    conventions::take_fields(&mut span);
    span
}

/// If ringtap exported the spans, moves the attribute that it adds last back into each one's thread.
pub(super) fn take_threads(scope: &str, spans: &mut [SpanRecord]) {
    for span in spans.iter_mut().filter(|_| scope == SCOPE_NAME) {
        if let Some((key, Value::Integer(id))) = span.attributes.last()
            && key == THREAD_KEY
            && let Ok(id) = u32::try_from(*id)
        {
            span.thread_id = Some(id);
            span.attributes.pop();
        }
    }
}

/// A stream in protobuf's wire format.
struct Wire<'a> {
    input: BufReader<&'a mut dyn Read>,
    /// How many bytes have been read.
    at: u64,
}

impl Wire<'_> {
    /// Calls `read` with the number and the end of each field that has a length, and skips whatever it
    /// leaves. The message reaches to `end`, or else to the end of the input.
    fn each_field(
        &mut self,
        end: Option<u64>,
        mut read: impl FnMut(&mut Self, u64, u64) -> Result<(), ImportError>,
    ) -> Result<(), ImportError> {
        while end.is_none_or(|end| self.at < end) {
            if end.is_none() && self.input.fill_buf()?.is_empty() {
                break;
            }
            let tag = self.varint()?;
            let len = match tag & 7 {
                0 => self.varint().map(|_| 0)?,
                1 => 8,
                2 => self.varint()?,
                5 => 4,
                _ => return Err(self.damaged("a field has an unknown type")),
            };
            let field_end = self.at.saturating_add(len);
            if tag < 8 || end.is_some_and(|end| field_end > end) {
                return Err(self.damaged("a field does not fit in its message"));
            }
            if tag & 7 == 2 {
                read(self, tag >> 3, field_end)?;
            }
            self.copy_until(field_end, &mut io::sink())?;
        }
        Ok(())
    }

    /// Decodes the message that reaches to `end`. The inner error leaves the stream usable.
    fn decode<M: Message + Default>(
        &mut self,
        end: u64,
    ) -> Result<Result<M, &'static str>, ImportError> {
        if end - self.at > MAX_SPAN_BYTES as u64 {
            return Ok(Err("a message is too long"));
        }
        let mut bytes = Vec::new();
        self.copy_until(end, &mut bytes)?;
        Ok(M::decode(&*bytes).map_err(|_| "a message is not valid"))
    }

    fn varint(&mut self) -> Result<u64, ImportError> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            self.copy_until(self.at + 1, &mut &mut byte[..])?;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(self.damaged("a number is too long"))
    }

    fn copy_until(&mut self, end: u64, output: &mut impl io::Write) -> Result<(), ImportError> {
        while self.at < end {
            let bytes = self.input.fill_buf()?;
            let len = bytes.len().min((end - self.at).try_into().unwrap_or(usize::MAX));
            if len == 0 {
                return Err(self.damaged("the protobuf ends too early"));
            }
            output.write_all(&bytes[..len])?;
            self.input.consume(len);
            self.at += len as u64;
        }
        Ok(())
    }

    fn damaged(&self, problem: &str) -> ImportError {
        ImportError::Damaged(format!("at byte {}, {problem}", self.at))
    }
}
