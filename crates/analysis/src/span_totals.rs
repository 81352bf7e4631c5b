//! Sums up a trace file as if each span were an execution of the kernel with its name.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ringtap_model::kernels::{KernelEntry, KernelMetrics};
use ringtap_model::spans::{SpanKind, SpanRecord, SpanStatus};
use ringtap_reader::DeviceKernel;

use crate::{DeviceSummary, Summary};

/// The only attributes that a summary needs.
pub(crate) const BYTES_KEYS: &[&str] = &["bytes", "ringtap.bytes"];

/// Returns the summary of one file's spans. For a file of PyTorch's profiler, it counts them as
/// `key_averages()` does.
pub(crate) fn summarize(source: String, mut spans: Vec<SpanRecord>, is_pytorch: bool) -> Summary {
    // A span that was exported twice counts once, and as finished if it ever was.
    spans.sort_unstable_by_key(|span| (span.trace_id, span.span_id, is_in_flight(span)));
    spans.dedup_by_key(|span| (span.trace_id, span.span_id));
    // An export of the profiler's file still has its root.
    let is_pytorch = is_pytorch || spans.iter().any(is_profilers_root);
    let is_repeat = if is_pytorch { find_repeats(&spans) } else { vec![false; spans.len()] };
    let counted = spans
        .iter()
        .zip(is_repeat)
        .filter(|(span, is_repeat)| !is_repeat && !is_profilers_root(span));
    let start = spans.iter().map(|span| span.start_unix_ns).min().unwrap_or(0);
    let end = spans.iter().map(|span| span.end_unix_ns).fold(start, u64::max);

    let mut by_name = BTreeMap::<Cow<str>, KernelMetrics>::new();
    let mut by_device = BTreeMap::<&str, Vec<&SpanRecord>>::new();
    for (span, _) in counted {
        let name = match span.name.strip_prefix("ProfilerStep#").filter(|_| is_pytorch) {
            Some(rest) => {
                format!("ProfilerStep*{}", rest.trim_start_matches(char::is_numeric)).into()
            }
            None => Cow::from(&span.name),
        };
        count(by_name.entry(name).or_default(), span);
        if !span.device_id.is_empty() {
            by_device.entry(&span.device_id).or_default().push(span);
        }
    }

    let mut summary = Summary::new(source);
    summary.spans = Some(spans.len() as u64);
    let rank = spans.first().and_then(|span| span.resource.rank());
    if spans.iter().all(|span| span.resource.rank() == rank) {
        Arc::make_mut(&mut summary.role).rank = rank;
    }
    for (name, mut metrics) in by_name {
        metrics.window = Duration::from_nanos(end - start);
        summary.all_kernels.merge(&metrics);
        summary.kernels.push(KernelEntry::new(
            name.to_string(),
            name.into(),
            metrics,
            Default::default(),
        ));
    }
    let devices = by_device.into_iter().map(|(name, spans)| device(&summary, name, spans, end));
    let devices = devices.collect();
    summary.set_devices(devices);
    summary
}

fn is_profilers_root(span: &SpanRecord) -> bool {
    span.name.starts_with("PyTorch Profiler (")
}

fn is_in_flight(span: &SpanRecord) -> bool {
    matches!(span.status, SpanStatus::Open | SpanStatus::Unfinished)
}

fn count(metrics: &mut KernelMetrics, span: &SpanRecord) {
    if is_in_flight(span) {
        metrics.in_flight += 1;
        return;
    }
    metrics.executions += 1;
    metrics.failed += u64::from(span.status.is_failure());
    metrics.succeeded += u64::from(!span.status.is_failure());
    metrics.latency.record(span.duration_ns());
}

/// Marks each operator that is the only child of one with the same name, as when one overload calls
/// another. `spans` are sorted by their ids.
fn find_repeats(spans: &[SpanRecord]) -> Vec<bool> {
    let parent_on_host = |span: &SpanRecord| {
        let id = (span.trace_id, span.parent_id.filter(|_| span.kind != SpanKind::Consumer)?);
        spans.binary_search_by_key(&id, |it| (it.trace_id, it.span_id)).ok()
    };
    let mut children = vec![0u8; spans.len()];
    for parent in spans.iter().filter_map(parent_on_host) {
        children[parent] = children[parent].saturating_add(1);
    }
    let is_repeat = |span: &SpanRecord| {
        parent_on_host(span).is_some_and(|it| children[it] == 1 && spans[it].name == span.name)
    };
    spans.iter().map(is_repeat).collect()
}

/// Sums up one device. Its window reaches from its first span to `end_ns`.
fn device(of: &Summary, name: &str, mut spans: Vec<&SpanRecord>, end_ns: u64) -> DeviceSummary {
    spans.sort_unstable_by_key(|span| span.start_unix_ns);
    let first_ns = spans.first().map_or(0, |span| span.start_unix_ns);
    let mut device = DeviceSummary {
        ring: of.source.clone(),
        role: of.role.clone(),
        name: name.into(),
        window_ns: end_ns.saturating_sub(first_ns),
        at_least: true,
        ..DeviceSummary::default()
    };
    let mut busy_until = first_ns;
    let mut kernels = BTreeMap::<&str, DeviceKernel>::new();
    for span in spans {
        device.busy_ns += span.end_unix_ns.saturating_sub(span.start_unix_ns.max(busy_until));
        busy_until = busy_until.max(span.end_unix_ns);
        if is_in_flight(span) {
            device.in_flight += 1;
            continue;
        }
        let kernel = kernels.entry(&span.name).or_insert_with(|| {
            let mut kernel = DeviceKernel::default();
            kernel.name = span.name.as_str().into();
            kernel
        });
        kernel.executions += 1;
        kernel.failed += u64::from(span.status.is_failure());
        kernel.total_ns = kernel.total_ns.saturating_add(span.duration_ns());
        kernel.bytes = kernel.bytes.saturating_add(bytes_of(span));
    }
    device.kernels = DeviceSummary::sum_kernels(kernels.values());
    device
}

/// Returns the size of a copy or a fill, as PyTorch's profiler or `ringtap timeline` wrote it.
fn bytes_of(span: &SpanRecord) -> u64 {
    let size = span.attributes.iter().find(|(key, _)| BYTES_KEYS.contains(&&**key));
    size.and_then(|(_, value)| value.to_string().trim_end_matches(".0").parse().ok()).unwrap_or(0)
}
