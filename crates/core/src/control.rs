//! The words of the control section. The comment on each word starts with who may change it.
//!
//! A *position* counts events since the ring was made, and never wraps; its slot is
//! `position & mask`. Words with different writers are 128 bytes apart, since processors fetch
//! cache lines in pairs. All zeroes is a new ring.

use crate::atomic::AtomicU64;

/// The start of the control section. An [`Identity`](ringtap_model::identity::Identity) follows it.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Control {
    /// Writer: the next position to hand out. It moves *before* a slot is touched, so a reader
    /// that copies a slot and then finds `claim` within a lap of it has an intact copy.
    pub claim: AtomicU64,
    /// MPSC writer: the unmasked position of `write_pos`, and the [`Control::BUSY`] bit.
    pub published: AtomicU64,
    reserved_1: Reserved<14>,
    /// Writer: the number of events that were dropped because the ring was full.
    pub dropped: AtomicU64,
    /// Writer: `claim` at the latest drop, which is where the gap belongs among the rows.
    pub dropped_at: AtomicU64,
    reserved_2: Reserved<14>,
    /// Consumer: the next position to deliver.
    pub consumed: AtomicU64,
    /// Consumer: the number of positions before `consumed` that it skipped as lost.
    pub skipped: AtomicU64,
    /// Consumer: how much of `dropped` it has reported.
    pub drops_reported: AtomicU64,
    reserved_3: Reserved<13>,
    /// Writer: 1 once it has ended cleanly. Set before its lock is released.
    pub ended: AtomicU64,
    /// Writer: the Unix time of that end in nanoseconds, or 0.
    pub ended_at: AtomicU64,
    /// Writer: its process's exit code with [`Control::HAS_EXIT_CODE`], or 0.
    pub exit_code: AtomicU64,
    /// Writer: [`Control::CLOSED`] once it has closed the ring and will emit nothing more.
    pub closed: AtomicU64,
    /// Writer: the number of spans and executions that were abandoned without being finished.
    pub abandoned: AtomicU64,
    /// Snapshot: the Unix time of the copy in nanoseconds. It is 0 in any other file.
    pub snapshot_at: AtomicU64,
    /// Snapshot: the writer's state at that time.
    pub snapshot_writer: AtomicU64,
    /// Evicting writer: 1 once it has removed the file and counted its unread rows as lost.
    pub evicted: AtomicU64,
    /// Witness: the latest Unix time at which it saw the writer alive, in nanoseconds, or 0.
    pub seen_alive_at: AtomicU64,
    /// Witness: the first Unix time at which it saw the writer gone, or 0.
    pub seen_gone_at: AtomicU64,
    /// Witness: the process's wait status with [`Control::HAS_WAIT_STATUS`], or 0.
    pub wait_status: AtomicU64,
    /// Writer: the Unix time at which it recorded its exception, or 0.
    pub exception_at: AtomicU64,
    /// Witness or snapshot: the latest Unix time at which it saw the process stopped, or 0.
    pub seen_stopped_at: AtomicU64,
    reserved_4: Reserved<3>,
}

/// Unused words. They are atomic like their neighbours, because another process may write them too.
#[derive(Debug)]
#[repr(transparent)]
struct Reserved<const WORDS: usize>([std::sync::atomic::AtomicU64; WORDS]);

impl<const WORDS: usize> Default for Reserved<WORDS> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Default::default()))
    }
}

impl Control {
    /// The length of a `Control` in a file, in bytes.
    pub const LEN: u64 = 512;
    /// The bit of `published` that a helper holds while it moves `write_pos`.
    pub const BUSY: u64 = 1 << 63;
    /// The bit of `exit_code` that distinguishes a code of 0 from no code.
    pub const HAS_EXIT_CODE: u64 = 1 << 32;
    /// The bit of `wait_status` that distinguishes a status of 0 from no status.
    pub const HAS_WAIT_STATUS: u64 = 1 << 32;
    /// The value of `closed` in a closed ring. It overrules the writer's lock, so it is a value
    /// that a stray store is unlikely to write.
    pub const CLOSED: u64 = u64::from_le_bytes(*b"CLOSED\0\0");
}

pin_layout!(Control, size Control::LEN as usize, align 8, {
    claim: 0, published: 8,
    dropped: 128, dropped_at: 136,
    consumed: 256, skipped: 264, drops_reported: 272,
    ended: 384, ended_at: 392, exit_code: 400, closed: 408, abandoned: 416,
    snapshot_at: 424, snapshot_writer: 432, evicted: 440,
    seen_alive_at: 448, seen_gone_at: 456, wait_status: 464,
    exception_at: 472, seen_stopped_at: 480,
});

/// Returns the latest position at or before `position` that lies in slot `index`.
#[inline]
pub const fn unmask_before(index: u64, position: u64, mask: u64) -> u64 {
    position.saturating_sub(position.wrapping_sub(index) & mask)
}

/// Returns the earliest position at or after `position` that lies in slot `index`.
#[inline]
pub const fn unmask_after(index: u64, position: u64, mask: u64) -> u64 {
    position.saturating_add(index.wrapping_sub(position) & mask)
}
