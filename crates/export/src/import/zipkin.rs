//! Reads Zipkin's version 2 JSON.

use std::collections::HashMap;

use ringtap_model::spans::{SpanEvent, SpanId, SpanKind, SpanRecord, SpanStatus, TraceId, Value};

use super::collected::{Attributes, Collected, Line, no_valid};
use super::conventions::{self, take_if};
use super::json::{Json, Object};
use super::{ImportError, TraceReader, ids};

/// Zipkin has no place for a process's attributes, so these arrive as tags of each span.
const PROCESS_KEYS: [&str; 4] =
    ["host.name", "process.pid", "ringtap.rank", "ringtap.child_of_rank"];
/// What [`SharedIds`] needs for one span.
const BYTES_PER_SERVER: usize = 100;

pub(super) fn add(json: &Object, line: Line, reader: &mut TraceReader) -> Result<(), ImportError> {
    let collected = &mut reader.collected;
    let mut span = match parse_span(json, collected) {
        Ok(span) => span,
        Err(problem) => return collected.add_or_skip(Err(problem), line),
    };
    let service = json.get("localEndpoint").object().text("serviceName");
    let process = conventions::resource(&service, take_process(&mut span.attributes));
    span.resource = collected.share(process)?;
    let may_share_id = span.kind == SpanKind::Server || json.text("shared") == "true";
    collected.add(span)?;
    if may_share_id {
        reader.shared_ids.servers.push(collected.len() - 1);
        collected.charge(BYTES_PER_SERVER)?;
    }
    Ok(())
}

fn parse_span(json: &Object, collected: &Collected) -> Result<SpanRecord, String> {
    let mut span = collected.new_span();
    let name = json.text("name");
    let [trace, own, parent] = ["traceId", "id", "parentId"].map(|key| json.text(key));
    ids::set(&mut span, [&trace, &own, &parent])
        .map_err(|key| no_valid(&name, &key.replace("spanId", "id")))?;
    span.kind = conventions::kind(&json.text("kind")).unwrap_or_default();
    span.attributes = json.get("tags").object().attributes();
    let remote = json.get("remoteEndpoint").object();
    if remote.has("serviceName") && span.attributes.iter().all(|(key, _)| key != "peer.service") {
        span.attributes.push(("peer.service".into(), remote.get("serviceName").value()));
    }
    let error = take_if(&mut span.attributes, "error", |value| {
        Some(value.to_string()).filter(|text| text != "false")
    });
    if error.is_some() {
        span.status = SpanStatus::Error;
    }
    conventions::take_tags(&mut span);
    if let Some(error) = error.filter(|text| ![span.status.name(), "true"].contains(&&**text))
        && span.message.is_empty()
    {
        span.message = error;
    }
    let time = |key| json.get(key).micros_as_ns().ok_or_else(|| no_valid(&name, key));
    let duration = json.has("duration").then(|| time("duration")).transpose()?;
    conventions::set_times(&mut span, time("timestamp")?, duration);
    span.name = name.into();
    span.events = json.get("annotations").objects().map(|it| parse_annotation(&it)).collect();
    Ok(span)
}

fn take_process(tags: &mut Attributes) -> Attributes {
    let take = |key: &str| {
        let value = take_if(tags, key, |value| {
            let number = value.to_string().parse().ok().filter(|_| key != "host.name");
            Some(number.map_or_else(|| value.to_string().into(), Value::Integer))
        });
        Some((key.into(), value?))
    };
    PROCESS_KEYS.into_iter().filter_map(take).collect()
}

fn parse_annotation(annotation: &Object) -> SpanEvent {
    let unix_ns = annotation.get("timestamp").micros_as_ns().unwrap_or(0);
    event_of_text(&annotation.text("value"), unix_ns)
}

/// Parses an annotation's text. OpenTelemetry writes an event that has attributes as
/// `"name": {"key": "value"}`.
pub(super) fn event_of_text(text: &str, unix_ns: u64) -> SpanEvent {
    let mut event = SpanEvent::default();
    event.unix_ns = unix_ns;
    let braced = format!("{{{text}}}");
    match Vec::from_iter(Json(&braced).object().members())[..] {
        [(name, attributes)] if attributes.0.starts_with('{') => {
            event.name = name.into();
            event.attributes = attributes.object().attributes();
        }
        _ => event.name = text.into(),
    }
    event
}

/// In Zipkin, the server of a call may use the same span id as its client. The two may be in different
/// files.
#[derive(Debug, Default)]
pub(super) struct SharedIds {
    /// The indices of the spans that may share their ids.
    servers: Vec<usize>,
}

impl SharedIds {
    /// Gives each such server's span an id of its own, and makes it the child of the client's span.
    /// The id's children move to the server, unless they are in the client's service alone.
    pub(super) fn separate(self, spans: &mut [SpanRecord]) {
        let mut calls = HashMap::<(TraceId, SpanId), Call>::new();
        let id_of = |span: &SpanRecord| (span.trace_id, span.span_id);
        for &index in &self.servers {
            calls.insert(id_of(&spans[index]), Call { client: None, server: index });
        }
        for (index, span) in spans.iter().enumerate().filter(|_| !self.servers.is_empty()) {
            if let Some(call) = calls.get_mut(&id_of(span))
                && span.kind != SpanKind::Server
                && self.servers.binary_search(&index).is_err()
            {
                call.client = Some(index);
            }
        }
        calls.retain(|_, call| call.client.is_some());
        let mut shared = self.servers;
        shared.retain(|&index| calls.contains_key(&id_of(&spans[index])));
        // A call may reach several services, and each has its own children.
        let in_service = |id: SpanId, span: &SpanRecord| {
            (span.trace_id, ids::hashed(format!("{id}{}", span.resource.service).as_bytes()))
        };
        let by_service: HashMap<_, _> =
            shared.iter().map(|&at| (in_service(spans[at].span_id, &spans[at]), at)).collect();
        for index in 0..spans.len() {
            let span = &spans[index];
            let Some(parent) = span.parent_id else { continue };
            let Some(call) = calls.get(&(span.trace_id, parent)) else { continue };
            let is_beside = |other: usize| spans[other].resource.service == span.resource.service;
            let server = by_service.get(&in_service(parent, span)).copied();
            if let Some(server) =
                server.or((!call.client.is_some_and(is_beside)).then_some(call.server))
            {
                spans[index].parent_id = Some(own_id(&spans[server]));
            }
        }
        for index in shared {
            let span = &mut spans[index];
            span.parent_id = Some(span.span_id);
            span.span_id = own_id(span);
        }
    }
}

/// The indices of the spans that have one id.
struct Call {
    client: Option<usize>,
    server: usize,
}

/// Returns a server's new id. A call that was retried has several servers, so the start is a part of it.
fn own_id(server: &SpanRecord) -> SpanId {
    let SpanRecord { span_id, start_unix_ns, resource, .. } = server;
    ids::hashed(format!("{span_id}{start_unix_ns}{}", resource.service).as_bytes())
}
