//! Builds spans by hand, and picks out the parts of an analysis.

#![allow(dead_code, reason = "each test file uses only some of these")]

use std::sync::Arc;

use ringtap_model::spans::Resource;
use ringtap_trace::{Analysis, SpanId, SpanRecord, SpanStatus, Trace, analyze};

/// `name` may end in `@device`. A parent of 0 is none.
pub fn span(id: u64, parent: u64, name: &str, start: u64, end: u64) -> SpanRecord {
    let (name, device) = name.split_once('@').unwrap_or((name, ""));
    let mut span = SpanRecord::default();
    (span.span_id, span.parent_id) = (SpanId(id), (parent != 0).then_some(SpanId(parent)));
    (span.name, span.device_id) = (name.into(), device.into());
    (span.start_unix_ns, span.end_unix_ns) = (start, end);
    span
}

pub fn of(spans: impl IntoIterator<Item = SpanRecord>) -> Analysis {
    let mut trace = Trace::default();
    trace.spans.extend(spans);
    analyze(&trace)
}

pub fn path(analysis: &Analysis) -> Vec<(&str, u64)> {
    analysis.critical_path.iter().map(|step| (&*step.name, step.exclusive_ns)).collect()
}

pub fn advice(analysis: &Analysis) -> Vec<(&str, &str)> {
    analysis.recommendations.iter().map(|it| (it.kind, &*it.subject)).collect()
}

pub fn in_rank(rank: u64, mut span: SpanRecord) -> SpanRecord {
    let mut resource = Resource::default();
    resource.attributes.push(("ringtap.rank".into(), rank.into()));
    span.resource = Arc::new(resource);
    span
}

pub fn in_service(service: &str, mut span: SpanRecord) -> SpanRecord {
    Arc::make_mut(&mut span.resource).service = service.into();
    span
}

pub fn open(mut span: SpanRecord) -> SpanRecord {
    span.status = SpanStatus::Open;
    span
}
