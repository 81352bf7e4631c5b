use std::time::Duration;

use ringtap_core::spans::MAX_SERVICE_LEN;

use crate::Error;

/// A [`Tracer`](crate::Tracer)'s service, sampling and limits. Change them with [`Options::tracing`](crate::Options::tracing).
///
/// Whatever a limit cuts is counted in the file. Besides these, a name or a text value holds
/// 1,024 bytes, and a whole span about 30 KiB.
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
    /// Its `service.name`, of up to 255 bytes. Empty, the default, stands for the program's name.
    pub service: String,
    /// The share of new traces to record, from 0 to 1; all by default. It goes by the trace id, so
    /// processes with one ratio agree. A parent's decision is always honoured.
    pub sample_ratio: f64,
    /// The bytes of the file that keep the newest finished spans: a power of two from 64 KiB to
    /// 1 GiB, and 512 KiB by default. A plain span takes about 100.
    pub log_bytes: u64,
    /// How many open spans the file can show: up to 2^20, and 2,048 by default, at 256 bytes each.
    /// Those past it are still recorded when they finish.
    pub max_open_spans: u32,
    /// The attributes of one span or event; 64 by default.
    pub max_attributes: u16,
    /// The events of one span; 128 by default.
    pub max_events: u16,
    /// The traces that [`start_trace`](crate::Tracer::start_trace) keeps live; 10,000 by default.
    /// Past it the oldest is finished as unfinished.
    pub max_live_traces: usize,
    /// The spans of one such trace; 10,000 by default.
    pub max_spans_per_trace: usize,
    /// How long the process keeps a completed trace, for export; an hour by default.
    pub retention: Duration,
    /// The spans of completed traces that it keeps; 20,000 by default.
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
