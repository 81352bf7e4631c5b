//! What a trace spent its time on, as pure functions.
//!
//! ```
//! use ringtap_trace::{Trace, analyze};
//!
//! fn slowest_stage(trace: &Trace) -> Option<String> {
//!     Some(analyze(trace).bottlenecks.first()?.name.clone())
//! }
//! ```
//!
//! Any spans will do. What is wrong with them is reported as a [`Problem`], and the result does not
//! depend on their order.

mod advice;
mod devices;
mod kernels;
mod path;
mod tree;

pub use advice::Recommendation;
pub use devices::{DeviceUse, IdleGap};
pub use kernels::MemoryUse;
pub use path::{Bottleneck, Step};
use ringtap_model::spans::TraceStore;
pub use ringtap_model::spans::{SpanId, SpanRecord, SpanStatus, Trace, TraceId};
use serde::{Serialize, Serializer};
pub use tree::{Problem, ProblemKind, Tree};

/// All that [`analyze`] finds. It serializes as `ringtap trace analyze --json` prints it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Analysis {
    /// The trace.
    #[serde(serialize_with = "as_text")]
    pub trace_id: TraceId,
    /// From its earliest start to its latest end.
    pub total_ns: u64,
    /// Its spans, each id once.
    pub span_count: usize,
    /// The devices that they name.
    pub device_count: usize,
    /// The duration of its main root, which the steps of the critical path add up to.
    pub root_ns: u64,
    /// The spans that the root waited for, in the order of their starts.
    pub critical_path: Vec<Step>,
    /// The steps, joined by name and device, with the longest first.
    pub bottlenecks: Vec<Bottleneck>,
    /// By id.
    pub devices: Vec<DeviceUse>,
    /// The devices' busy time, over their number times the time in which any was busy.
    pub parallel_efficiency: Option<f64>,
    /// The devices' busy time, over their number times the total time.
    pub device_efficiency: Option<f64>,
    /// Memory and bandwidth of each kernel, on all devices.
    pub memory_by_kernel: Vec<MemoryUse>,
    /// Memory and bandwidth of each device, for all kernels.
    pub memory_by_device: Vec<MemoryUse>,
    /// What to look at. A balanced trace has none.
    pub recommendations: Vec<Recommendation>,
    /// What is wrong with the spans themselves.
    pub problems: Vec<Problem>,
}

/// Analyses one trace, in time proportional to `n log n` of its spans.
pub fn analyze(trace: &Trace) -> Analysis {
    let tree = Tree::of(trace);
    let path = path::walk(&tree);
    let bounds = trace.bounds();
    let (devices, any_busy_ns) = devices::measure(&tree.spans, bounds);
    let busy_ns: f64 = devices.iter().map(|device| device.busy_ns as f64).sum();
    let efficiency =
        |ns: u64| (busy_ns > 0.0).then(|| busy_ns / (devices.len() as f64 * ns as f64));
    let root_ns = path.iter().map(|(_, ns)| ns).sum();
    let (memory_by_kernel, memory_by_device) = kernels::memory(&tree.spans);
    Analysis {
        trace_id: trace.trace_id,
        total_ns: bounds.1 - bounds.0,
        span_count: tree.spans.len(),
        device_count: devices.len(),
        root_ns,
        critical_path: path.iter().map(|&(index, ns)| Step::of(tree.spans[index], ns)).collect(),
        bottlenecks: path::bottlenecks(&tree, &path, root_ns),
        parallel_efficiency: efficiency(any_busy_ns),
        device_efficiency: efficiency(bounds.1 - bounds.0),
        memory_by_kernel,
        memory_by_device,
        recommendations: advice::give(&tree, &path, root_ns, &devices),
        devices,
        problems: tree.problems,
    }
}

/// Gives a tracer [`analyze`] as a method.
pub trait AnalyzeTrace {
    /// The same as [`analyze`].
    fn analyze_trace(&self, trace: &Trace) -> Analysis {
        analyze(trace)
    }
}

impl<T: TraceStore> AnalyzeTrace for T {}

fn as_text<S: Serializer>(id: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}
