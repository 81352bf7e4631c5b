//! The process-wide ring, which needs no set-up.
//!
//! ```no_run
//! fn decode_step() {
//!     ringtap_writer::scope!("decode");
//!     // The rest of the block is timed.
//! }
//! ringtap_writer::global::record_value("loss", 0.25);
//! ringtap_writer::global::mark("checkpoint saved");
//! ```
//!
//! The ring is created at its first use, and is never closed. It is a flight recorder by default: it
//! is in overwrite mode, its rows go to lanes, and its kernels emit no rows. The variables of
//! [`Options::from_env`] override those defaults.
//!
//! If the ring can't be created, there is one warning, and everything is discarded. A forked child
//! creates a ring of its own at its first use. If `RINGTAP_NAME` is in use, for example by another
//! copy of this library, the ring is named as [`RingBuilder::create_for_this_process`] says.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::kernel::Execution;
use crate::kernels::KernelState;
use crate::process::{self, Generation};
use crate::warning::WarnOnce;
use crate::{Error, Mode, Options, RingBuilder, Writers, env, uninterrupted};

/// The most forks that can lie between the first process and one that gets a ring.
const MAX_FORK_DEPTH: usize = 256;
/// The bytes that are reserved with the ring. Eight such rings are the default budget of a Docker
/// container, and each has room for five threads and 500 kernels even if it can't grow.
const RESERVED_LEN: u64 = 4 << 20;
const RESERVED_KERNELS: u64 = 512;

/// The ring of each depth of forks. A child uses a new cell, because a thread that exists only in the
/// parent may have been filling the parent's.
static RINGS: [OnceLock<Box<Writers>>; MAX_FORK_DEPTH] =
    [const { OnceLock::new() }; MAX_FORK_DEPTH];
static DISABLED: Writers = Writers::disabled();

type Create = fn(&Options) -> Result<Writers, Error>;

/// Times the rest of the enclosing block as one execution of a kernel, in the
/// [process-wide ring](crate::global).
///
/// The name must be a string literal, and is looked up only once. For any other name, or to end the
/// execution early, use [`global::time`](crate::global::time).
#[macro_export]
macro_rules! scope {
    ($kernel_id:literal) => {
        let _execution = {
            static SITE: $crate::global::CallSite = $crate::global::CallSite::new();
            SITE.start(|| $kernel_id)
        };
    };
}

/// Returns the writers of the process-wide ring, and creates the ring if this is its first use.
#[inline]
pub fn ring() -> &'static Writers {
    ring_created_by(default_options, create)
}

/// Does what [`ring`] does, for the library that `ringtap run` injects, which has its own copy of this
/// crate. If there is no ring yet, `create` is given `defaults`, overridden by the environment.
#[doc(hidden)]
#[inline]
pub fn ring_created_by(defaults: fn() -> Options, create: Create) -> &'static Writers {
    match existing_ring() {
        Some(ring) => ring,
        None => open(defaults, create),
    }
}

/// Returns the writers of the process-wide ring, or `None` before its first use.
#[doc(hidden)]
#[inline]
pub fn existing_ring() -> Option<&'static Writers> {
    RINGS.get(Generation::current().depth())?.get().map(|ring| &**ring)
}

/// Times an execution of a kernel until the returned guard is dropped.
#[inline]
pub fn time(kernel_id: &str) -> Execution<'static> {
    ring().kernels.time(kernel_id)
}

/// Records a named instant in the calling thread's timeline.
#[inline]
pub fn mark(name: &str) {
    ring().kernels.mark(name);
}

/// Records a reading of a named value, such as a loss.
#[inline]
pub fn record_value(name: &str, value: f64) {
    ring().kernels.record_value(name, value);
}

#[cold]
fn open(defaults: fn() -> Options, create: Create) -> &'static Writers {
    thread_local!(static IS_OPENING: Cell<bool> = const { Cell::new(false) });
    // A logger or an allocator that times its own work would otherwise wait for itself.
    if IS_OPENING.replace(true) {
        return &DISABLED;
    }
    process::detect_fork_early();
    let depth = Generation::current().depth();
    let ring = uninterrupted(|| {
        let Some(cell) = RINGS.get(depth) else {
            static TOO_DEEP: WarnOnce = WarnOnce::new();
            TOO_DEEP
                .warn(format_args!("telemetry is disabled after {MAX_FORK_DEPTH} nested forks"));
            return &DISABLED;
        };
        let options = boxed_options(defaults);
        if options.as_ref().is_ok_and(|options| options.enabled) {
            // This takes the loader's lock, whose holder may be a constructor that records and so
            // waits for the cell. Creating the ring reports any failure.
            let _ = process::prepare();
        }
        &**cell.get_or_init(|| {
            let ring = options.and_then(|options| create(&options));
            Box::new(env::or_disabled(ring, Writers::disabled))
        })
    });
    IS_OPENING.set(false);
    ring
}

/// The box keeps copies of the options out of the frames that create the ring.
#[inline(never)]
fn boxed_options(defaults: fn() -> Options) -> Result<Box<Options>, Error> {
    env::apply_variables(defaults()).map(Box::new)
}

fn default_options() -> Options {
    // With lanes on, the version 2 slots and the shared spans serve only the shared path.
    let options =
        Options::new().mode(Mode::Overwrite).lanes(true).kernel_rows(false).capacity(4096);
    options.tracing(|tracing| {
        tracing.log_bytes = 64 << 10;
        tracing.max_open_spans = 128;
    })
}

/// Creates the ring. A forked child never takes its parent's name, even if the parent has ended.
fn create(options: &Options) -> Result<Writers, Error> {
    let has_parent = Generation::current().depth() > 0;
    let create = |builder: RingBuilder| match (!has_parent).then(|| builder.create(options)) {
        None | Some(Err(Error::InUse { .. })) => builder.create_for_this_process(options),
        Some(result) => result,
    };
    let builder = RingBuilder::new().spans(true);
    match create(builder.reserving(RESERVED_LEN, RESERVED_KERNELS)) {
        Err(Error::OverBudget { .. } | Error::Io { .. }) => create(builder),
        result => result,
    }
}

/// Remembers which kernel one place in a program times. [`scope!`](crate::scope) makes one.
#[doc(hidden)]
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct CallSite {
    /// One more than the depth of forks, above the kernel's slot in that ring's table of names. It is
    /// only a hint, so relaxed accesses are enough.
    known: AtomicU64,
}

impl CallSite {
    /// Creates a site that knows no kernel yet. It is all zeroes.
    pub const fn new() -> Self {
        Self { known: AtomicU64::new(0) }
    }

    /// Starts an execution. `kernel_id` must always return the same name.
    #[inline]
    pub fn start<T: AsRef<str>>(&self, kernel_id: impl FnOnce() -> T) -> Execution<'static> {
        self.kernel_in(ring(), kernel_id).start()
    }

    /// Returns the kernel that [`start`](Self::start) would time. `ring` must be the process-wide ring.
    #[inline(always)]
    pub fn kernel_in<T: AsRef<str>>(
        &self,
        ring: &'static Writers,
        kernel_id: impl FnOnce() -> T,
    ) -> GlobalKernel {
        let kernels = &ring.kernels;
        let ring_number = Generation::current().depth() as u64 + 1;
        let known = self.known.load(Ordering::Relaxed);
        let kernel = if known >> 32 == ring_number { kernels.at_slot(known as u32) } else { None };
        let kernel = kernel.or_else(|| {
            let (slot, kernel) = kernels.registry()?.kernel(kernel_id().as_ref())?;
            self.known.store(ring_number << 32 | slot as u64, Ordering::Relaxed);
            Some(kernel)
        });
        GlobalKernel(kernel)
    }
}

/// A kernel of the process-wide ring. In a forked child it records nothing.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct GlobalKernel(Option<&'static Arc<KernelState>>);

impl GlobalKernel {
    /// Starts an execution.
    #[inline(always)]
    pub fn start(self) -> Execution<'static> {
        Execution::start(self.0)
    }
}
