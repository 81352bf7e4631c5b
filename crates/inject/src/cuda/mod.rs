//! Records CUDA's kernels, copies, graphs and allocations, through NVIDIA's CUPTI library.
//!
//! CUPTI tells of each launch twice. A callback comes during the driver's call (`calls.rs`), and puts
//! the launch in the file. A record with the times comes later in a buffer (`records.rs`), and ends it.
//! `pending.rs` matches the two, and `flusher.rs` has the thread that asks for the buffers.

mod abi;
mod buffers;
mod calls;
mod cupti;
mod flusher;
mod graphs;
mod memory;
mod pending;
mod records;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::SystemTime;

use ringtap_writer::WarnOnce;
use ringtap_writer::device::{self, Device};

use self::abi::Handle;
pub use self::abi::expectations;
use self::cupti::{Cupti, Failure};
use self::flusher::{Ending, Flusher};
use crate::ring::ring;
use crate::{guarded, process};

/// CUPTI keeps the times in buffers of about 3 MB on the device, and would take up to 250 of those.
const MAX_DEVICE_BUFFERS: usize = 16;
const MAX_DEVICES: usize = 256;

static SESSION: OnceLock<Session> = OnceLock::new();
static NOTICE: WarnOnce = WarnOnce::new();
// These flags guard no other data, so they are relaxed.
static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static HAS_STEPPED_ASIDE: AtomicBool = AtomicBool::new(false);

/// What the callbacks and the flusher share. No thread calls CUPTI while it holds one of the locks.
struct Session {
    cupti: Cupti,
    subscriber: Handle,
    flusher: Flusher,
    buffers: buffers::Buffers,
    pending: Mutex<pending::Pending>,
    graphs: graphs::Graphs,
    allocations: Mutex<memory::Allocations>,
    devices: Box<[OnceLock<Device>]>,
    // These guard no other data, so they are relaxed.
    /// The first device that was used, or `u32::MAX`. CUPTI does not say whose records it has dropped.
    first_device: AtomicU32,
    /// When one of the program's waits for the device last succeeded.
    last_wait_ns: AtomicU64,
    /// When the forced flush that is under way began, or 0.
    forced_at_ns: AtomicU64,
}

/// The driver calls this while it starts, because `CUDA_INJECTION64_PATH` names the library.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
#[allow(non_snake_case, unsafe_code)]
pub extern "C" fn InitializeInjection() -> c_int {
    // A `Once` would deadlock if CUPTI started the driver again. The flag guards no other data.
    static HAS_BEEN_CALLED: AtomicBool = AtomicBool::new(false);
    if !HAS_BEEN_CALLED.swap(true, Ordering::Relaxed) {
        guarded(|| {
            if let Err(problem) = start() {
                NOTICE.warn(format_args!("CUDA won't be recorded: {problem}"));
            }
        });
    }
    // This means success. The program must run whether or not it is recorded.
    1
}

fn start() -> Result<(), String> {
    if HAS_STEPPED_ASIDE.load(Ordering::Relaxed) {
        return Err("torch.profiler needs CUPTI, which serves one tool at a time".into());
    }
    let cupti = Cupti::load()?;
    process::keep_loaded(before_exit as *const _);
    let (flusher, orders) = Flusher::new();
    let subscriber = cupti.subscribe(calls::on_call).map_err(|failure| match failure.result {
        abi::ALREADY_SUBSCRIBED => "another profiler holds CUPTI".into(),
        _ => cupti.describe(failure),
    })?;
    let session = SESSION.get_or_init(|| Session {
        buffers: buffers::Buffers::new(cupti.accepts_no_buffer()),
        cupti,
        subscriber,
        flusher,
        pending: Default::default(),
        graphs: Default::default(),
        allocations: Default::default(),
        devices: (0..MAX_DEVICES).map(|_| OnceLock::new()).collect(),
        first_device: AtomicU32::new(u32::MAX),
        last_wait_ns: AtomicU64::new(0),
        forced_at_ns: AtomicU64::new(0),
    });
    let started = session.enable().map_err(|it| session.cupti.describe(it)).and_then(|()| {
        process::without_signals(|| orders.serve(session))
            .map_err(|it| format!("no thread can start: {it}"))
    });
    if started.is_err() {
        session.release();
        return started;
    }
    process::call_in_forked_child(after_fork_in_child);
    process::call_at_exit(before_exit);
    IS_RECORDING.store(true, Ordering::Relaxed);
    Ok(())
}

impl Session {
    fn enable(&self) -> Result<(), Failure> {
        // The clock must be set before any kind of record is enabled.
        self.cupti.set_clock(clock)?;
        self.cupti.set_attribute(abi::MAX_DEVICE_BUFFERS, MAX_DEVICE_BUFFERS)?;
        self.cupti.set_buffers(records::on_request, records::on_return)?;
        records::KINDS.iter().try_for_each(|kind| self.cupti.enable(*kind))?;
        calls::watch(self)
    }

    /// Leaves CUPTI free for another tool.
    fn release(&self) {
        for kind in records::KINDS {
            let _ = self.cupti.disable(kind);
        }
        let _ = self.cupti.unsubscribe(self.subscriber);
        HAS_STEPPED_ASIDE.store(true, Ordering::Relaxed);
    }

    /// Returns the device with this ordinal. The first call creates the ring, unless it exists.
    fn device(&self, ordinal: u32) -> Option<&Device> {
        Some(self.devices.get(ordinal as usize)?.get_or_init(|| {
            let device = ring().kernels.device(&format!("cuda:{ordinal}"));
            static FIRST: Once = Once::new();
            FIRST.call_once(|| {
                self.first_device.store(ordinal, Ordering::Relaxed);
                // The newest handler runs first, and the last flush must precede the ring's own end.
                process::call_at_exit(before_exit);
            });
            device
        }))
    }
}

/// Returns the session, unless it has ended or this is a forked child.
fn recording() -> Option<&'static Session> {
    SESSION.get().filter(|_| IS_RECORDING.load(Ordering::Relaxed))
}

/// Returns whether this call is the one that ended the session.
fn stop(ending: Ending) -> bool {
    let session = SESSION.get().filter(|_| IS_RECORDING.swap(false, Ordering::Relaxed));
    session.map(|session| session.flusher.stop(ending)).is_some()
}

/// Collects the last records.
pub(crate) extern "C" fn before_exit() {
    guarded(|| stop(Ending::Exit));
}

/// Stops recording for good, so that `torch.profiler` can have CUPTI.
pub(crate) fn step_aside() {
    if stop(Ending::Release) {
        NOTICE.warn(
            "CUDA is no longer recorded: torch.profiler needs CUPTI, which serves one tool at a time",
        );
    }
    HAS_STEPPED_ASIDE.store(true, Ordering::Relaxed);
}

/// The flusher calls this before it ends the session itself.
fn give_up(reason: &str) {
    IS_RECORDING.store(false, Ordering::Relaxed);
    NOTICE.warn(format_args!("CUDA is no longer recorded: {reason}"));
}

/// A child has no flusher, can't use CUDA, and may find the locks held.
extern "C" fn after_fork_in_child() {
    IS_RECORDING.store(false, Ordering::Relaxed);
}

/// CUPTI can't forget a clock. So once another tool has CUPTI, this is CUPTI's default clock.
extern "C" fn clock() -> u64 {
    if HAS_STEPPED_ASIDE.load(Ordering::Relaxed) {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_nanos() as u64)
    } else {
        device::now_ns()
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
