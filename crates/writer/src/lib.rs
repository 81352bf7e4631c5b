//! Writes telemetry into a memory-mapped ring in a few nanoseconds, for another process to read.
//!
//! ```no_run
//! use ringtap_writer::{Category, MpscWriter, name};
//!
//! let writer = MpscWriter::from_env_or_disabled();
//! writer.emit(Category::TRANSFER, name!("tx_bytes"), 4096);
//! ```
//!
//! A *ring* is a file with a fixed number of slots, each of which holds one event. Emitting an
//! event never blocks, allocates, reads a clock, makes a system call or panics. There is nothing to
//! flush: an event is readable when `emit` returns, and it survives `kill -9`.
//!
//! # Choosing a type
//!
//! - [`MpscWriter`] writes events from any number of threads.
//! - [`SpscWriter`] writes events from one thread at a time, and is faster. Give a busy thread one
//!   of these, and so a ring of its own.
//! - [`Kernels`] also keeps exact totals for each kernel. A *kernel* is any named, timed piece of
//!   work, on a CPU or on a device.
//! - [`Tracer`] records spans as well as events and kernel totals.
//!
//! Use [`RingBuilder`] to choose at run time whether a ring has kernel totals and spans. To time a
//! scope with no set-up at all, use [`scope!`] and the [process-wide ring](global).
//!
//! # Lanes
//!
//! Each thread records kernel totals, spans and its timeline in a *lane* of its own in the ring's
//! file, so threads never slow each other down. With [`Options::lanes`], its events go there too. A
//! thread's first record takes a lane, and a name's first use adds that name. Those two may make a few
//! system calls. [`MpscWriter::prepare_thread`] and [`Kernels::kernel`] do them ahead of time.
//!
//! # Forking and exiting
//!
//! After `fork`, the writers that the child inherited discard everything, whatever [`Outcome`] they
//! return. The child can create rings of its own.
//!
//! A ring records how its process ended: the exit code, the time, and any panic that ended the
//! process. To record panics, creating the first ring wraps the panic hook. If you have a panic
//! hook of your own, install it before that.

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
pub mod global;
mod heap;
mod kernels;
mod lanes;
mod mpsc;
mod options;
mod process;
mod protocol;
mod publish;
mod random;
mod role;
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
#[doc(hidden)]
pub use file::prepare_directory;
pub use kernels::{KernelProvider, Kernels};
pub use mpsc::MpscWriter;
pub use options::Options;
pub use process::{mark_clean_exit, mark_exit, record_exception, uninterrupted};
pub use ringtap_core::TELEMETRY_VERSION;
pub use ringtap_model::{Category, Event, Mode, Name, NameError, name};
#[doc(hidden)]
pub use role::shared_run_id;
pub use spsc::SpscWriter;
pub use tracer::Tracer;
#[doc(hidden)]
pub use warning::WarnOnce;

use self::kernel::{Kernel, KernelMetrics};
use self::trace::TraceOptions;

/// The types that [`Kernels`] returns: kernel handles, guards and snapshots of totals.
pub mod kernel {
    pub use ringtap_model::Histogram;
    pub use ringtap_model::kernels::{Figure, KernelMetrics};

    pub use crate::kernels::{Execution, Kernel};
}

/// The types that record collectives: see [`Kernels::group`].
pub mod collective {
    pub use crate::kernels::{Collective, Group};
}

/// The types that record what runs on a device, such as a GPU: see [`Kernels::device`].
pub mod device {
    pub use ringtap_model::devices::Direction;

    #[doc(hidden)]
    pub use crate::kernels::Work;
    pub use crate::kernels::{Device, Launch, now_ns};
}

/// The types that a [`Tracer`]'s methods take and return.
pub mod trace {
    #[doc(hidden)]
    pub use ringtap_model::spans::FlaggedContext;
    pub use ringtap_model::spans::{
        Attribute, Cuts, KernelPerformance, Resource, SpanContext, SpanEvent, SpanId, SpanKind,
        SpanRecord, SpanStatus, Trace, TraceId, TraceStore, Value,
    };

    pub use crate::trace_options::TraceOptions;
    pub use crate::tracer::{MirroredSpan, Span, TraceContext};
}

/// The result of emitting an event or a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The event or batch is in the ring.
    Written,
    /// The ring had no room. It counts the events as lost.
    Dropped,
    /// The writer is disabled, so it has no ring.
    Disabled,
}

impl Outcome {
    /// Returns whether the event or batch is in the ring.
    #[inline]
    pub fn is_written(self) -> bool {
        self == Self::Written
    }
}
