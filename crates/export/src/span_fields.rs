//! What every trace format needs from a span: its attributes and its process.

use std::sync::Arc;

use ringtap_model::spans::{Attribute, Resource, SpanRecord, SpanStatus};

pub(crate) const DEVICE_KEY: &str = "device.id";
pub(crate) const CORRELATION_KEY: &str = "ringtap.correlation_id";
/// Only on a span that is neither plainly ok nor plainly an error.
pub(crate) const STATUS_KEY: &str = "ringtap.status";

/// A span's attributes, and those that stand for what the formats have no field for.
pub(crate) fn attributes_of(span: &SpanRecord) -> impl Iterator<Item = Attribute<'_>> {
    let status = if matches!(span.status, SpanStatus::Ok | SpanStatus::Error) {
        ""
    } else {
        span.status.name()
    };
    let ours = [
        (DEVICE_KEY, &*span.device_id),
        (CORRELATION_KEY, &*span.correlation_id),
        (STATUS_KEY, status),
    ];
    let ours = ours.into_iter().filter(|(_, text)| !text.is_empty());
    let taken = ours.clone();
    let own =
        span.attributes.iter().filter(move |(key, _)| taken.clone().all(|(ours, _)| ours != key));
    own.map(|(key, value)| (&**key, value.clone()))
        .chain(ours.map(|(key, text)| (key, text.into())))
}

/// In the order in which the processes first appear.
pub(crate) fn by_process<'a>(
    spans: impl IntoIterator<Item = &'a SpanRecord>,
) -> Vec<(&'a Resource, Vec<&'a SpanRecord>)> {
    let (mut groups, mut places) = (Vec::new(), std::collections::HashMap::new());
    let mut by_address = std::collections::HashMap::new();
    for span in spans {
        let place = *by_address.entry(Arc::as_ptr(&span.resource)).or_insert_with(|| {
            *places.entry(format!("{:?}", span.resource)).or_insert_with(|| {
                groups.push((&*span.resource, Vec::new()));
                groups.len() - 1
            })
        });
        groups[place].1.push(span);
    }
    groups
}
