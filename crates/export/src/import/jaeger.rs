//! Reads the JSON of Jaeger's query API, which is also what its UI downloads.

use std::collections::HashMap;

use ringtap_model::spans::{Resource, SpanEvent, SpanKind, SpanRecord, SpanStatus, Value};

use super::collected::{Attributes, Collected, Line, no_valid};
use super::conventions::{self, take, take_if};
use super::json::{Json, Object};
use super::scanner::{Scanner, Stop};
use super::zipkin::event_of_text;
use super::{ImportError, ids};

/// A trace's spans, which wait for the table of processes that may follow them.
#[derive(Default)]
pub(super) struct PendingTrace {
    /// The indices of the spans of each process id.
    by_process: HashMap<String, Vec<usize>>,
    has_spans: bool,
}

impl PendingTrace {
    /// Returns whether any of the items had the keys of a Jaeger span.
    pub(super) fn has_spans(&self) -> bool {
        self.has_spans
    }

    pub(super) fn read_spans(
        &mut self,
        scanner: &mut Scanner,
        collected: &mut Collected,
    ) -> Result<(), Stop> {
        scanner.each_item(|scanner| {
            let (line, text) = scanner.span()?;
            match Object::of_span(&text) {
                Ok(json) => self.add(&json, Line(line), collected)?,
                Err(problem) => collected.skip_span(Line(line), problem),
            }
            Ok(())
        })
    }

    fn add(
        &mut self,
        json: &Object,
        line: Line,
        collected: &mut Collected,
    ) -> Result<(), ImportError> {
        self.has_spans |= json.has("operationName") || json.has("spanID");
        collected.report.has_other_than_otlp = true;
        let mut span = match parse_span(json, collected) {
            Ok(span) => span,
            Err(problem) => return collected.add_or_skip(Err(problem), line),
        };
        if json.has("process") {
            span.resource = collected.share(resource(json.get("process")))?;
            return collected.add(span);
        }
        collected.add(span)?;
        self.by_process.entry(json.text("processID").into()).or_default().push(collected.len() - 1);
        Ok(())
    }

    pub(super) fn finish(
        mut self,
        processes: Json,
        collected: &mut Collected,
    ) -> Result<(), ImportError> {
        for (id, process) in processes.object().members() {
            let Some(indices) = self.by_process.remove(id) else { continue };
            let resource = collected.share(resource(process))?;
            for index in indices {
                collected.spans[index].resource = resource.clone();
            }
        }
        Ok(())
    }
}

fn resource(process: Json) -> Resource {
    let process = process.object();
    conventions::resource(&process.text("serviceName"), tags(process.get("tags")))
}

fn parse_span(json: &Object, collected: &Collected) -> Result<SpanRecord, String> {
    let mut span = collected.new_span();
    let name = json.text("operationName");
    let trace = json.text("traceID");
    let trace_id = ids::trace_id(&trace);
    // A reference to another trace is a link, and not a parent.
    let references = json.get("references").objects().filter(|reference| {
        !reference.has("traceID") || ids::trace_id(&reference.text("traceID")) == trace_id
    });
    let only_follows = |reference: &Object| reference.text("refType") == "FOLLOWS_FROM";
    let reference = references.min_by_key(only_follows);
    let parent = reference.as_ref().map_or(json.get("parentSpanID"), |it| it.get("spanID")).text();
    ids::set(&mut span, [&trace, &json.text("spanID"), &parent])
        .map_err(|key| no_valid(&name, &key.replace("Id", "ID")))?;
    let time = |key| json.get(key).micros_as_ns().ok_or_else(|| no_valid(&name, key));
    let duration = if json.has("duration") { time("duration")? } else { 0 };
    conventions::set_times(&mut span, time("startTime")?, Some(duration));
    span.name = name.into();
    span.attributes = tags(json.get("tags"));
    span.kind = take_if(&mut span.attributes, "span.kind", |it| conventions::kind(&it.to_string()))
        .unwrap_or_default();
    // Nothing waits for a span that only follows from its parent.
    if span.kind == SpanKind::Internal && reference.as_ref().is_some_and(only_follows) {
        span.kind = SpanKind::Consumer;
    }
    if take_if(&mut span.attributes, "error", |it| (it.to_string() == "true").then_some(()))
        .is_some()
    {
        span.status = SpanStatus::Error;
    }
    conventions::take_tags(&mut span);
    // Jaeger keeps the text of a Zipkin span's error here.
    if span.status.is_failure() && span.message.is_empty() {
        span.message = take(&mut span.attributes, "error.message").unwrap_or_default();
    }
    span.events = json.get("logs").objects().map(|log| parse_log(&log)).collect();
    Ok(span)
}

fn parse_log(log: &Object) -> SpanEvent {
    let mut event = SpanEvent::default();
    event.unix_ns = log.get("timestamp").micros_as_ns().unwrap_or(0);
    event.attributes = tags(log.get("fields"));
    // The name is the first such field, and any other is an attribute.
    event.attributes.reverse();
    let name = ["event", "message"].iter().find_map(|key| take(&mut event.attributes, key));
    event.attributes.reverse();
    event.name = name.unwrap_or_default();
    // A log with only a name may be an annotation that reached Jaeger in Zipkin's format.
    if event.attributes.is_empty() { event_of_text(&event.name, event.unix_ns) } else { event }
}

fn tags(list: Json) -> Attributes {
    let tag = |tag: Object| {
        let value = tag.get("value");
        // Jaeger writes an integer as a string if JavaScript would round it.
        let typed = match &*tag.text("type").to_ascii_lowercase() {
            "int64" => value.word().parse().map(Value::Integer).ok(),
            "float64" => value.text().parse().map(Value::Float).ok(),
            "bool" => value.text().parse().map(Value::Bool).ok(),
            _ => None,
        };
        (tag.text("key").into(), typed.unwrap_or_else(|| value.value()))
    };
    list.objects().map(tag).collect()
}
