//! Spans as plain values. A record in a file decodes to these types, and analysis and export take
//! them.

mod id;
mod random_flag;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

pub use self::id::{SpanContext, SpanId, TraceId};
#[doc(hidden)]
pub use self::random_flag::FlaggedContext;
use crate::Role;
use crate::identity::Identity;

/// The name of the span event that records a kernel's execution, and the keys of that event's
/// attributes.
#[allow(missing_docs)]
pub mod keys {
    /// The name of the event. The other constants are keys.
    pub const KERNEL_EXECUTION: &str = "kernel_execution";
    pub const KERNEL_ID: &str = "kernel.id";
    pub const DURATION_NS: &str = "kernel.duration_ns";
    pub const MEMORY_BYTES: &str = "kernel.memory_bytes";
    pub const OPERATIONS_PER_SECOND: &str = "kernel.operations_per_second";
    pub const OCCUPANCY: &str = "kernel.occupancy";
    pub const CACHE_HIT_RATE: &str = "kernel.cache_hit_rate";
    pub const INSTRUCTION_THROUGHPUT: &str = "kernel.instruction_throughput";
    pub const MEMORY_BANDWIDTH: &str = "kernel.memory_bandwidth";
}

/// What a profiler measured during one execution of a kernel, which is any named, timed piece of
/// work, on a CPU or a device. Leave a field as `None` if it was not measured.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct KernelPerformance {
    /// The rate of operations, such as floating-point operations.
    pub operations_per_second: Option<f64>,
    /// The device's occupancy, from 0 to 1.
    pub occupancy: Option<f64>,
    /// The share of accesses that hit the cache, from 0 to 1.
    pub cache_hit_rate: Option<f64>,
    /// Instructions per second.
    pub instruction_throughput: Option<f64>,
    /// Bytes per second.
    pub memory_bandwidth: Option<f64>,
}

/// An attribute's value.
#[allow(missing_docs)]
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    Integer(i64),
    Float(f64),
    Bool(bool),
}

/// A key and its value, as a caller gives them.
pub type Attribute<'a> = (&'a str, Value<'a>);

macro_rules! value_from {
    ($($type:ty => $variant:ident),*) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(&'a str => Text, String => Text, i64 => Integer, i32 => Integer, u32 => Integer, f64 => Float, bool => Bool);

/// A number that is too large for an `i64` becomes text, with its decimal digits.
impl From<u64> for Value<'_> {
    fn from(value: u64) -> Self {
        i64::try_from(value).map_or_else(|_| value.to_string().into(), Self::Integer)
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(integer) => integer.fmt(f),
            Self::Float(float) => fmt::Debug::fmt(float, f),
            Self::Bool(bool) => bool.fmt(f),
        }
    }
}

macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $number:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[allow(missing_docs)]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])* $variant = $number,)* }

        impl $name {
            /// Returns the word that stands for this variant in text.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            /// Returns the variant whose [`name`](Self::name) is `name`, or `None` if there is
            /// none.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($text => Some(Self::$variant),)* _ => None }
            }

            /// Returns the variant that a file stores as `number`, or `None` if there is none.
            pub fn from_number(number: u64) -> Option<Self> {
                match number { $($number => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

named_enum! {
    /// A span's role in an exchange between services.
    SpanKind {
        /// The span is work within one service.
        #[default]
        Internal = 0 "internal",
        /// The span handles a request.
        Server = 1 "server",
        /// The span makes a request.
        Client = 2 "client",
        /// The span sends a message that is handled later.
        Producer = 3 "producer",
        /// The span handles a producer's message.
        Consumer = 4 "consumer",
    }
}

named_enum! {
    /// How a span ended. A trace has the status of its root span.
    SpanStatus {
        #[default]
        Ok = 0 "ok",
        Error = 1 "error",
        Timeout = 2 "timeout",
        Cancelled = 3 "cancelled",
        /// Only a part of the span's work succeeded.
        PartialFailure = 4 "partial_failure",
        /// The span was still open when its trace or its tracer was finished, or it was
        /// garbage-collected.
        Unfinished = 5 "unfinished",
        /// The span had not ended when its file was read. It is still running, or its process died.
        Open = 6 "open",
    }
}

impl SpanStatus {
    /// Returns whether other systems should show a span with this status as an error.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Timeout | Self::PartialFailure)
    }
}

/// The attributes of a [`Resource`] that hold its process's [`Role::rank`] and [`Role::child_of_rank`].
const RANK_KEY: &str = "ringtap.rank";
const CHILD_OF_RANK_KEY: &str = "ringtap.child_of_rank";

/// The process that spans come from.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Resource {
    /// The process's `service.name`.
    pub service: String,
    /// The process's host, process id, rank and labels.
    pub attributes: Vec<(String, Value<'static>)>,
}

impl Resource {
    /// Describes the writer of a ring.
    pub fn of(service: &str, identity: &Identity) -> Self {
        let mut attributes = vec![
            ("host.name".to_owned(), identity.host.clone().into()),
            ("process.pid".to_owned(), identity.pid.into()),
        ];
        let role = &identity.role;
        for (key, rank) in [(RANK_KEY, role.rank), (CHILD_OF_RANK_KEY, role.child_of_rank)] {
            attributes.extend(rank.map(|rank| (key.to_owned(), rank.into())));
        }
        for (key, value) in identity.labels.iter().filter(|(key, _)| key != "service.name") {
            attributes.retain(|(other, _)| other != key);
            attributes.push((key.clone(), value.clone().into()));
        }
        let service = if service.is_empty() { &identity.program } else { service };
        Self { service: service.into(), attributes }
    }

    /// Returns the process's rank in its job, or `None` if it is not a rank.
    pub fn rank(&self) -> Option<u32> {
        self.number(RANK_KEY)
    }

    fn number(&self, wanted: &str) -> Option<u32> {
        match self.attributes.iter().find(|(key, _)| key == wanted)? {
            (_, Value::Integer(number)) => u32::try_from(*number).ok(),
            _ => None,
        }
    }

    /// Returns a name for the process in a viewer. It is the service and any rank, as in
    /// `python (rank 3)`.
    pub fn process_name(&self) -> String {
        let role = Role {
            rank: self.rank(),
            child_of_rank: self.number(CHILD_OF_RANK_KEY),
            ..Role::default()
        };
        match role.rank_name() {
            Some(rank) => format!("{} ({rank})", self.service),
            None => self.service.clone(),
        }
    }
}

/// Something that happened at one moment of a span.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SpanEvent {
    pub name: String,
    /// When the event happened, in nanoseconds of Unix time.
    pub unix_ns: u64,
    pub attributes: Vec<(String, Value<'static>)>,
}

/// One span. A text field is empty if the span has no such text.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SpanRecord {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    /// The id of the parent span, or `None` if the span has no parent.
    pub parent_id: Option<SpanId>,
    pub name: String,
    /// The device that did the work. It is empty for work on no device.
    pub device_id: String,
    /// The correlation id. Only the span that began a process's part of the trace has it.
    pub correlation_id: String,
    pub kind: SpanKind,
    pub start_unix_ns: u64,
    /// When the span ended. For an open span, this is when the file was read or, if the writer is
    /// gone, the last time at which it is known to have been alive.
    pub end_unix_ns: u64,
    pub status: SpanStatus,
    /// The message that goes with `status`, such as the text of an error.
    pub message: String,
    pub attributes: Vec<(String, Value<'static>)>,
    pub events: Vec<SpanEvent>,
    /// How many attributes were left out because of a limit.
    pub dropped_attributes: u32,
    /// How many events were left out because of a limit.
    pub dropped_events: u32,
    /// The process that recorded the span.
    pub resource: Arc<Resource>,
    /// The Linux id of the thread that started the span, or `None` if it is not known.
    pub thread_id: Option<u32>,
}

impl SpanRecord {
    /// Creates an empty span that belongs to `resource`. Unlike `default`, it allocates nothing.
    #[doc(hidden)]
    pub fn of_resource(resource: Arc<Resource>) -> Self {
        Self {
            trace_id: TraceId(0),
            span_id: SpanId(0),
            parent_id: None,
            name: String::new(),
            device_id: String::new(),
            correlation_id: String::new(),
            kind: SpanKind::default(),
            start_unix_ns: 0,
            end_unix_ns: 0,
            status: SpanStatus::default(),
            message: String::new(),
            attributes: Vec::new(),
            events: Vec::new(),
            dropped_attributes: 0,
            dropped_events: 0,
            resource,
            thread_id: None,
        }
    }

    /// Returns the span's duration, or zero if the span ends before it starts.
    pub fn duration_ns(&self) -> u64 {
        self.end_unix_ns.saturating_sub(self.start_unix_ns)
    }

    /// Moves the span and its events in time by `ns` nanoseconds.
    pub fn shift(&mut self, ns: i64) {
        let events = self.events.iter_mut().map(|event| &mut event.unix_ns);
        for time in events.chain([&mut self.start_unix_ns, &mut self.end_unix_ns]) {
            *time = time.saturating_add_signed(ns);
        }
    }
}

/// The spans that share a trace id.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Trace {
    /// The trace's id.
    pub trace_id: TraceId,
    /// The spans, in the order of their start times.
    pub spans: Vec<SpanRecord>,
    /// Whether spans that could belong to this trace were overwritten, or not read from a recording.
    pub may_have_lost_spans: bool,
    /// Whether separate runs used this trace's correlation id, so that it mixes their spans.
    pub mixes_runs: bool,
}

impl Trace {
    /// Creates a trace, and sorts `spans` by their start times.
    pub fn new(trace_id: TraceId, mut spans: Vec<SpanRecord>) -> Self {
        spans.sort_by_cached_key(|span| {
            (span.start_unix_ns, std::cmp::Reverse(span.end_unix_ns), span.span_id)
        });
        Self { trace_id, spans, may_have_lost_spans: false, mixes_runs: false }
    }

    /// Groups spans from any sources into traces, and returns the oldest trace first.
    pub fn group(spans: impl IntoIterator<Item = SpanRecord>) -> Vec<Self> {
        let mut spans = Vec::from_iter(spans);
        spans.sort_by_cached_key(|span| span.trace_id);
        let mut traces = Vec::new();
        // Each trace is taken from the end, and its room is given back, so that no span is held twice.
        while let Some(trace_id) = spans.last().map(|span| span.trace_id) {
            let mut own = match spans.partition_point(|span| span.trace_id < trace_id) {
                0 => std::mem::take(&mut spans),
                first => spans.split_off(first),
            };
            own.shrink_to_fit();
            if spans.capacity() - spans.len() > spans.len() / 16 {
                spans.shrink_to_fit();
            }
            traces.push(Self::new(trace_id, own));
        }
        traces.sort_by_cached_key(|trace| (trace.bounds().0, trace.trace_id));
        traces
    }

    /// Returns the earliest start and the latest end of the trace's spans.
    pub fn bounds(&self) -> (u64, u64) {
        let start = self.spans.iter().map(|span| span.start_unix_ns).min().unwrap_or(0);
        // A span that ends before it starts counts as no time, at its start.
        let ends = self.spans.iter().map(|span| span.end_unix_ns.max(span.start_unix_ns));
        let end = ends.fold(start, u64::max);
        (start, end)
    }

    /// Returns the first correlation id that any of the trace's spans has.
    pub fn correlation_id(&self) -> Option<&str> {
        self.spans.iter().map(|span| &*span.correlation_id).find(|id| !id.is_empty())
    }
}

/// Something that keeps completed traces. `ringtap-trace` and `ringtap-export` add their methods to
/// every type that implements it.
pub trait TraceStore {
    /// Returns the traces that are still kept, oldest first. With `correlation_ids`, it returns
    /// only the traces that have one of those ids.
    fn recent_traces(&self, correlation_ids: Option<&[&str]>) -> Vec<Arc<Trace>>;
}

/// Counts of what a tracer left out or shortened because of its limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Cuts {
    /// Attributes that were left out.
    pub attributes: u64,
    /// Events that were left out.
    pub events: u64,
    /// Names and values that were shortened.
    pub texts: u64,
    /// Spans that were not recorded.
    pub spans: u64,
    /// Live traces that were ended early, to make room.
    pub traces: u64,
    /// Spans that the file did not show while they were open.
    pub unlisted: u64,
}

impl Cuts {
    /// Returns each count with its name.
    pub fn counts(&self) -> [(&'static str, u64); 6] {
        let Self { attributes, events, texts, spans, traces, unlisted } = *self;
        [
            ("attributes", attributes),
            ("events", events),
            ("texts", texts),
            ("spans", spans),
            ("traces", traces),
            ("unlisted", unlisted),
        ]
    }
}

/// Formats the counts that are not zero, as in `attributes 3, spans 1`.
impl fmt::Display for Cuts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = self.counts().into_iter().filter(|(_, count)| *count > 0);
        let parts: Vec<_> = cut.map(|(name, count)| format!("{name} {count}")).collect();
        f.write_str(&parts.join(", "))
    }
}
