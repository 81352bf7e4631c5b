use std::time::Duration;

use ringtap_core::spans::MAX_SERVICE_LEN;

use crate::Error;

/// A [`Tracer`](crate::Tracer)'s service name, sampling ratio and limits. Change them with
/// [`Options::tracing`](crate::Options::tracing).
///
/// The file counts everything that a limit removes. There are also two fixed limits: a name or a
/// text value may have 1,024 bytes, and a whole span about 30 KiB.
///
/// ```
/// let options = ringtap_writer::Options::new().tracing(|tracing| {
///     tracing.service = "decode".into();
///     tracing.sample_ratio = 0.1;
/// });
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TraceOptions {
    /// The `service.name` of the spans, up to 255 bytes. If it is empty, as it is by default, the
    /// program's name is used.
    pub service: String,
    /// The fraction of new traces to record, from 0 to 1. The default is 1.
    ///
    /// The decision is made from the trace id, so processes with the same ratio agree. A span with
    /// a parent always follows the parent's decision.
    pub sample_ratio: f64,
    /// The size in bytes of the span log, which holds the newest finished spans. It must be a power
    /// of two from 64 KiB to 1 GiB. The default is 512 KiB. A plain span takes about 110 bytes. Each
    /// thread's lane has a log of this size.
    pub log_bytes: u64,
    /// How many open spans the file can show, up to 2^20. The default is 2,048, and each takes 256
    /// bytes. Each lane shows up to 16 more. Further spans are still recorded when they finish.
    pub max_open_spans: u32,
    /// The most attributes in one span or event. The default is 64.
    pub max_attributes: u16,
    /// The most events in one span. The default is 128.
    pub max_events: u16,
    /// The most traces from [`start_trace`](crate::Tracer::start_trace) that can be open at once.
    /// The default is 10,000. Starting one more ends the oldest, with the status `unfinished`.
    pub max_live_traces: usize,
    /// The most spans in one trace from `start_trace`. The default is 10,000.
    pub max_spans_per_trace: usize,
    /// How long the process keeps a completed trace in memory for export. The default is an hour.
    pub retention: Duration,
    /// How many spans of completed traces the process keeps in memory. The default is 20,000.
    pub retained_spans: usize,
}

impl Default for TraceOptions {
    fn default() -> Self {
        Self {
            service: String::new(),
            sample_ratio: 1.0,
            log_bytes: 512 << 10,
            max_open_spans: 2048,
            max_attributes: 64,
            max_events: 128,
            max_live_traces: 10_000,
            max_spans_per_trace: 10_000,
            retention: Duration::from_secs(3600),
            retained_spans: 20_000,
        }
    }
}

impl TraceOptions {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let Self { service, sample_ratio, log_bytes, max_open_spans, .. } = self;
        let (setting, problem) = if service.len() > MAX_SERVICE_LEN || service.contains('\0') {
            ("service", format!("{service:?} has a NUL, or more than {MAX_SERVICE_LEN} bytes"))
        } else if !(0.0..=1.0).contains(sample_ratio) {
            ("sample_ratio", format!("{sample_ratio} is not from 0 to 1"))
        } else if !log_bytes.is_power_of_two() || !(64 << 10..=1 << 30).contains(log_bytes) {
            ("log_bytes", format!("{log_bytes} is not a power of two from 64 KiB to 1 GiB"))
        } else if *max_open_spans > 1 << 20 {
            ("max_open_spans", format!("{max_open_spans} is past the limit of 1048576"))
        } else if self.max_live_traces == 0 || self.max_spans_per_trace == 0 {
            ("trace limits", "max_live_traces and max_spans_per_trace must be at least 1".into())
        } else {
            return Ok(());
        };
        Err(Error::setting(setting, problem))
    }
}
