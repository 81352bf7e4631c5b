//! The bytes of a telemetry ring, and the mapping that shares them between processes.
//!
//! ```text
//! 0    header, 40 bytes               header::Header
//! 40   capacity x 48-byte events      Event, each with a stamp::Stamp in its padding
//! ...  extension, on the next page    extension::Extension; NIXL's readers never look here
//! ```
//!
//! Programs use `ringtap-writer` or `ringtap-reader`, which export what they need from here.

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_pointer_width = "64",
    target_endian = "little"
)))]
compile_error!("ringtap runs on Linux, on x86-64 and aarch64");

/// Pins a type's size, its alignment and the offset of each field.
macro_rules! pin_layout {
    ($type:ty, size $size:expr, align $align:expr, { $($field:ident: $offset:expr),* $(,)? }) => {
        #[cfg(not(ringtap_loom))]
        static_assertions::const_assert!(
            size_of::<$type>() == $size
                && align_of::<$type>() == $align
                $(&& std::mem::offset_of!($type, $field) == $offset)*
        );
    };
}

pub mod clock;
pub mod collectives;
pub mod control;
pub mod dead_ring;
pub mod devices;
pub mod directory;
pub mod ending;
mod event;
pub mod evictions;
pub mod extension;
mod file_id;
pub mod header;
pub mod heap;
pub mod kernels;
pub mod lanes;
pub mod lapping;
pub mod launches;
pub mod layout;
pub mod liveness;
pub mod lock;
mod machine;
pub mod mapping;
pub mod pointers;
pub mod process;
pub mod shared;
pub mod slot_cursor;
pub mod slots;
pub mod spans;
pub mod sparse;
pub mod stamp;

pub use file_id::file_id;
pub use header::TELEMETRY_VERSION;
pub use layout::Layout;
// These were defined here in the first release, so their old paths keep working.
pub use ringtap_model::{
    Category, Event, Histogram, Mode, Name, NameError, UnknownCategory, histogram, identity, name,
    nixl, text,
};

/// The atomics that every shared-memory protocol uses. They are the standard library's, except
/// under `--cfg ringtap_loom`, where they are loom's so that loom can check the protocols.
pub mod atomic {
    use std::time::Duration;
    #[cfg(not(ringtap_loom))]
    pub use std::{
        sync::atomic::{AtomicU64, Ordering, fence},
        thread::yield_now,
    };

    #[cfg(ringtap_loom)]
    pub use loom::{
        sync::atomic::{AtomicU64, Ordering, fence},
        thread::yield_now,
    };

    /// Returns `limit`, the longest time to wait for another thread. Under loom it returns a
    /// century, because a model must not depend on real time.
    pub const fn timeout(limit: Duration) -> Duration {
        if cfg!(ringtap_loom) { Duration::from_secs(100 * 365 * 24 * 60 * 60) } else { limit }
    }

    /// Loads `word` with acquire ordering, in a way that is also defined on read-only memory. Only
    /// relaxed loads are defined there, so this is a relaxed load and a fence.
    #[inline]
    pub fn acquire(word: &AtomicU64) -> u64 {
        let value = word.load(Ordering::Relaxed);
        // Acquire: each caller names the release that this pairs with.
        fence(Ordering::Acquire);
        value
    }
}
