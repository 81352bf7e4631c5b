//! Finds out what a trace spent its time on, and summarizes many traces. The analysis consists of pure functions.
//!
//! ```
//! use ringtap_trace::{Trace, analyze};
//!
//! fn slowest_stage(trace: &Trace) -> Option<String> {
//!     Some(analyze(trace).bottlenecks.first()?.name.clone())
//! }
//! ```
//!
//! Any set of spans can be analysed. A defect, such as a missing parent, is reported as a
//! [`Problem`]. The result does not depend on the order of the spans.

mod advice;
mod devices;
mod filter;
mod kernels;
mod late;
mod path;
mod summary;
mod tree;
mod waits;
mod walk;

pub use advice::Recommendation;
pub use devices::{DeviceUse, IdleGap};
pub use filter::{StatusFilter, TraceFilter, TraceOrder};
pub use kernels::MemoryUse;
pub use path::{Bottleneck, Step};
use ringtap_model::spans::TraceStore;
pub use ringtap_model::spans::{SpanId, SpanRecord, SpanStatus, Trace, TraceId};
use serde::{Serialize, Serializer};
pub use summary::{Durations, LateRank, LeftOut, OperationSummary, Stage, summarize_traces};
pub use tree::{Problem, ProblemKind, Tree};

/// The result of [`analyze`]. It serializes to the JSON that `ringtap trace analyze --json` prints.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Analysis {
    /// The trace's id.
    #[serde(serialize_with = "as_text")]
    pub trace_id: TraceId,
    /// The time from the earliest start of any span to the latest end.
    pub total_ns: u64,
    /// The number of spans. Spans with the same id count once.
    pub span_count: usize,
    /// The number of devices that the spans name.
    pub device_count: usize,
    /// The length of the critical path, which the exclusive times of its steps add up to. In a trace
    /// with one finished root, it is that root's duration.
    pub root_ns: u64,
    /// The spans that the trace waited for, in the order of their starts.
    pub critical_path: Vec<Step>,
    /// The steps of the critical path, grouped by name, device and rank. The group with the most
    /// exclusive time comes first.
    pub bottlenecks: Vec<Bottleneck>,
    /// How busy each device was, sorted by device id.
    pub devices: Vec<DeviceUse>,
    /// The sum of the devices' busy times, divided by the number of devices and by the time in
    /// which any device was busy. It is `None` if no device was busy.
    pub parallel_efficiency: Option<f64>,
    /// The sum of the devices' busy times, divided by the number of devices and by the trace's
    /// total time. It is `None` if no device was busy.
    pub device_efficiency: Option<f64>,
    /// The memory use and bandwidth of each kernel, over all devices.
    pub memory_by_kernel: Vec<MemoryUse>,
    /// The memory use and bandwidth of each device, over all kernels.
    pub memory_by_device: Vec<MemoryUse>,
    /// Suggestions for what to investigate. A balanced trace has none.
    pub recommendations: Vec<Recommendation>,
    /// The defects in the spans themselves.
    pub problems: Vec<Problem>,
}

/// Analyses one trace. For `n` spans, it takes `O(n log n)` time.
pub fn analyze(trace: &Trace) -> Analysis {
    let tree = Tree::of(trace);
    let waits = waits::Waits::of(&tree);
    let path = walk::critical_path(&tree, &waits);
    let steps = Vec::from_iter(path.steps.iter().map(|step| Step::of(&tree, step)));
    let bounds = trace.bounds();
    let total_ns = bounds.1 - bounds.0;
    let (devices, any_busy_ns) = devices::measure(&tree.spans, bounds);
    let busy_ns: f64 = devices.iter().map(|device| device.busy_ns as f64).sum();
    let efficiency =
        |ns: u64| (busy_ns > 0.0).then(|| busy_ns / (devices.len() as f64 * ns as f64));
    let root_ns = path.length_ns();
    let (memory_by_kernel, memory_by_device) = kernels::memory_use(&tree.spans);
    Analysis {
        trace_id: trace.trace_id,
        total_ns,
        span_count: tree.spans.len(),
        device_count: devices.len(),
        root_ns,
        bottlenecks: path::bottlenecks(&steps, root_ns),
        critical_path: steps,
        parallel_efficiency: efficiency(any_busy_ns),
        device_efficiency: efficiency(total_ns),
        memory_by_kernel,
        memory_by_device,
        recommendations: advice::recommendations(&tree, &waits, &path, &devices),
        devices,
        problems: tree.problems,
    }
}

/// Adds [`analyze`] to a tracer as a method.
pub trait AnalyzeTrace {
    /// Analyses one trace, exactly as [`analyze`] does.
    fn analyze_trace(&self, trace: &Trace) -> Analysis {
        analyze(trace)
    }
}

impl<T: TraceStore> AnalyzeTrace for T {}

fn as_text<S: Serializer>(id: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

/// Returns `part / whole`. A `whole` of 0 is treated as 1.
fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}
