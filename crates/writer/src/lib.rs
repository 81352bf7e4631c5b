//! Writes telemetry into a memory-mapped ring in a few nanoseconds, for another process to read.
//!
//! ```no_run
//! use ringtap_writer::{Category, MpscWriter, name};
//!
//! let writer = MpscWriter::from_env_or_disabled();
//! writer.emit(Category::TRANSFER, name!("tx_bytes"), 4096);
//! ```
//!
//! Threads share an [`MpscWriter`]; a hot thread takes an [`SpscWriter`], and so a ring, of its
//! own. Emitting never blocks, allocates, reads a clock, makes a system call or panics. There is
//! nothing to flush: an event is readable when `emit` returns, and survives `kill -9`.
//!
//! [`Kernels`] is a writer with exact totals for each kernel, and a [`Tracer`] adds spans to that.
//!
//! After `fork`, the child's inherited writers discard what they are given, whatever [`Outcome`]
//! they report. The child can create rings of its own.
//!
//! A ring records how its process ended: the exit code, the time, and any panic that ended it.
//! For that, the first ring wraps the panic hook, so set a hook of your own before creating one.

/// Marks a point between two stores, where a test may stop the thread and kill the process.
macro_rules! step {
    ($step:ident) => {
        #[cfg(all(feature = "step-hooks", debug_assertions))]
        $crate::steps::reached($crate::steps::Step::$step);
    };
}

#[cfg(any(feature = "metrics", feature = "tracing"))]
pub mod adapters;
mod builder;
mod clock;
mod env;
mod error;
mod file;
mod kernels;
mod mpsc;
mod options;
mod process;
mod protocol;
mod publish;
mod random;
mod shorten;
mod spsc;
#[cfg(feature = "step-hooks")]
#[doc(hidden)]
pub mod steps;
mod system;
mod trace_options;
mod tracer;
mod warning;

pub use builder::{RingBuilder, Writers};
pub use error::Error;
pub use kernels::{KernelProvider, Kernels};
pub use mpsc::MpscWriter;
pub use options::Options;
pub use process::{mark_clean_exit, mark_exit, record_exception, uninterrupted};
pub use ringtap_core::TELEMETRY_VERSION;
pub use ringtap_model::{Category, Event, Mode, Name, NameError, name};
pub use spsc::SpscWriter;
pub use tracer::Tracer;

use self::kernel::{Kernel, KernelMetrics};
use self::trace::TraceOptions;

/// What [`Kernels`] gives: handles, guards and snapshots.
pub mod kernel {
    pub use ringtap_model::Histogram;
    pub use ringtap_model::kernels::{Figure, KernelMetrics};

    pub use crate::kernels::{Execution, Kernel};
}

/// What a [`Tracer`] takes and gives.
pub mod trace {
    pub use ringtap_model::spans::{
        Attribute, Cuts, KernelPerformance, Resource, SpanContext, SpanEvent, SpanId, SpanKind,
        SpanRecord, SpanStatus, Trace, TraceId, TraceStore, Value,
    };

    pub use crate::trace_options::TraceOptions;
    pub use crate::tracer::{Span, TraceContext};
}

/// What became of an event or a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It is in the ring.
    Written,
    /// There was no room. The ring counts it as lost.
    Dropped,
    /// The writer has no ring.
    Disabled,
}

impl Outcome {
    /// Whether it is in the ring.
    #[inline]
    pub fn is_written(self) -> bool {
        self == Self::Written
    }
}
