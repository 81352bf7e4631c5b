//! What each thread remembers about its lanes.
//!
//! Nothing here has a destructor. Registering one can allocate, which a thread's first record must
//! not do, because it may come from a signal handler. So a thread keeps its lanes until it is gone,
//! even through its own destructors, and a later thread takes them over once Linux confirms that.
//!
//! The words are atomic only because a signal handler may use them, so relaxed accesses are enough.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, compiler_fence};

use ringtap_core::lanes::THREAD_NAME_WORDS;
use rustix::io::Errno;
use rustix::process::Pid;

/// How many rings a thread remembers having got no lane in.
const REMEMBERED_REFUSALS: usize = 8;
/// Linux never gives a thread an id of more bits than this.
const ID_BITS: u32 = 22;

thread_local! {
    static IS_BUSY: AtomicBool = const { AtomicBool::new(false) };
    static CURRENT: AtomicU64 = const { AtomicU64::new(0) };
    static SERIAL: AtomicU64 = const { AtomicU64::new(0) };
    static ID: AtomicU32 = const { AtomicU32::new(0) };
    static REFUSALS: (AtomicUsize, [AtomicU64; REMEMBERED_REFUSALS]) =
        const { (AtomicUsize::new(0), [const { AtomicU64::new(0) }; REMEMBERED_REFUSALS]) };
}

/// Marks this thread as being in the middle of using a lane, until it is dropped. A signal handler
/// that finds the mark uses the shared path.
#[derive(Debug)]
pub(crate) struct Busy(PhantomData<*const ()>);

impl Busy {
    /// Returns `None` if the thread is busy already.
    #[inline(always)]
    pub(crate) fn mark() -> Option<Self> {
        // A signal handler may run between the load and the store, but it then clears its own mark.
        if IS_BUSY.with(|is_busy| is_busy.load(Relaxed)) {
            return None;
        }
        IS_BUSY.with(|is_busy| is_busy.store(true, Relaxed));
        // This and the fence in `drop` keep the work between the two stores, as a handler sees them.
        compiler_fence(SeqCst);
        Some(Self(PhantomData))
    }

    /// Returns the key of the ring that this thread used last, plus its lane's index in that ring.
    #[inline(always)]
    pub(super) fn current(&self) -> u64 {
        CURRENT.with(|current| current.load(Relaxed))
    }

    pub(super) fn set_current(&self, word: u64) {
        CURRENT.with(|current| current.store(word, Relaxed));
    }
}

impl Drop for Busy {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        IS_BUSY.with(|is_busy| is_busy.store(false, Relaxed));
    }
}

/// Returns a number that no other thread of this process has had.
#[inline]
pub(crate) fn serial() -> u64 {
    #[cold]
    fn assign(serial: &AtomicU64) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let new = NEXT.fetch_add(1, Relaxed);
        serial.compare_exchange(0, new, Relaxed, Relaxed).err().unwrap_or(new)
    }
    SERIAL.with(|serial| match serial.load(Relaxed) {
        0 => assign(serial),
        known => known,
    })
}

/// Returns this thread's id as of its latest set-up, or 0 before its first.
#[inline]
pub(crate) fn known_id() -> u32 {
    ID.with(|id| id.load(Relaxed))
}

pub(super) fn was_refused(key: u64) -> bool {
    REFUSALS.with(|(_, keys)| keys.iter().any(|known| known.load(Relaxed) == key))
}

pub(super) fn remember_refusal(key: u64) {
    REFUSALS
        .with(|(count, keys)| keys[count.fetch_add(1, Relaxed) % keys.len()].store(key, Relaxed));
}

/// A thread's serial number and id in one word, so that one exchange can give a lane a new owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Owner(pub(super) u64);

impl Owner {
    /// Returns `None` if the id does not fit.
    pub(super) fn new(serial: u64, id: u32) -> Option<Self> {
        (id >> ID_BITS == 0).then_some(Self(serial << ID_BITS | u64::from(id)))
    }

    /// Asks Linux for this thread's id, which differs after a fork.
    pub(super) fn of_this_thread() -> Option<Self> {
        let id = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        ID.with(|known| known.store(id, Relaxed));
        Self::new(serial(), id)
    }

    pub(super) fn serial(self) -> u64 {
        self.0 >> ID_BITS
    }

    pub(super) fn id(self) -> u32 {
        (self.0 & ((1 << ID_BITS) - 1)) as u32
    }
}

/// Returns whether no thread has this id. If the id has been reused, the lane just stays taken.
pub(super) fn has_ended(id: u32) -> bool {
    // On Linux this call is about one thread, needs no permission, and changes nothing.
    Pid::from_raw(id as i32)
        .is_some_and(|id| rustix::process::getpriority_process(Some(id)) == Err(Errno::SRCH))
}

/// A thread's name as a lane holds it: up to 32 bytes, padded with zeroes.
pub(super) type ThreadName = [u64; THREAD_NAME_WORDS];

pub(super) fn encode_name(name: &[u8]) -> ThreadName {
    let mut words = ThreadName::default();
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    let len = name.len().min(bytes.len());
    bytes[..len].copy_from_slice(&name[..len]);
    words
}

/// Returns the name that Linux has for this thread.
pub(super) fn own_name() -> ThreadName {
    encode_name(&crate::process::thread_name())
}
