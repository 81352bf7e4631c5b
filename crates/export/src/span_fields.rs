//! Helpers that the trace formats share: a span's attributes, and grouping spans by process.

use std::collections::HashMap;
use std::sync::Arc;

use ringtap_model::spans::{Attribute, Resource, SpanRecord, SpanStatus};

pub(crate) const DEVICE_KEY: &str = "device.id";
pub(crate) const CORRELATION_KEY: &str = "ringtap.correlation_id";
/// OpenTelemetry's key for a thread's id. A span's own attribute with this key takes its place.
pub(crate) const THREAD_KEY: &str = "thread.id";
/// Set only on a span whose status is neither `ok` nor `error`.
pub(crate) const STATUS_KEY: &str = "ringtap.status";
/// OpenTelemetry's keys for the fields that only OTLP has.
pub(crate) const STATUS_CODE_KEY: &str = "otel.status_code";
pub(crate) const DESCRIPTION_KEY: &str = "otel.status_description";
pub(crate) const DROPPED_ATTRIBUTES_KEY: &str = "otel.dropped_attributes_count";
pub(crate) const DROPPED_EVENTS_KEY: &str = "otel.dropped_events_count";

/// Returns a span's attributes, followed by attributes for the fields that the export formats lack:
/// the device, the correlation id, the status and the thread.
///
/// Except for the thread, an added attribute replaces one of the span's own that has the same key.
pub(crate) fn attributes_of(span: &SpanRecord) -> impl Iterator<Item = Attribute<'_>> {
    let status = if matches!(span.status, SpanStatus::Ok | SpanStatus::Error) {
        ""
    } else {
        span.status.name()
    };
    let added = [
        (DEVICE_KEY, &*span.device_id),
        (CORRELATION_KEY, &*span.correlation_id),
        (STATUS_KEY, status),
    ];
    let added = added.into_iter().filter(|(_, text)| !text.is_empty());
    let added_keys = added.clone().map(|(key, _)| key);
    let own = span
        .attributes
        .iter()
        .filter(move |(key, _)| added_keys.clone().all(|added_key| added_key != key))
        .map(|(key, value)| (&**key, value.clone()));
    let thread =
        span.thread_id.filter(|_| span.attributes.iter().all(|(key, _)| key != THREAD_KEY));
    let thread = thread.map(|id| (THREAD_KEY, id.into()));
    own.chain(added.map(|(key, text)| (key, text.into()))).chain(thread)
}

/// Returns [`attributes_of`] the span, and its counts of dropped data, for a format other than OTLP.
pub(crate) fn tags_of(span: &SpanRecord) -> impl Iterator<Item = Attribute<'_>> {
    let counts = [
        (DROPPED_ATTRIBUTES_KEY, span.dropped_attributes),
        (DROPPED_EVENTS_KEY, span.dropped_events),
    ];
    let counts = counts.into_iter().filter(|(_, count)| *count > 0);
    attributes_of(span).chain(counts.map(|(key, count)| (key, count.into())))
}

/// Groups spans by their process. The groups are in the order in which the processes first appear.
pub(crate) fn by_process<'a>(
    spans: impl IntoIterator<Item = &'a SpanRecord>,
) -> Vec<(&'a Resource, Vec<&'a SpanRecord>)> {
    let mut groups = Vec::new();
    // Equal resources belong in one group. Looking up the address first avoids formatting the
    // resource again for each span.
    let mut by_address = HashMap::new();
    let mut by_content = HashMap::new();
    for span in spans {
        let index = *by_address.entry(Arc::as_ptr(&span.resource)).or_insert_with(|| {
            *by_content.entry(format!("{:?}", span.resource)).or_insert_with(|| {
                groups.push((&*span.resource, Vec::new()));
                groups.len() - 1
            })
        });
        groups[index].1.push(span);
    }
    groups
}
