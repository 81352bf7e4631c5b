//! The ring into which the library records. It is created at the process's first record.
#![allow(unsafe_code)]

use std::cell::Cell;

use ringtap_writer::{Error, Mode, Options, RingBuilder, Writers, global};

thread_local! {
    /// The rank and the world size for a ring that this thread is creating.
    static RANK: Cell<Option<(u32, u32)>> = const { Cell::new(None) };
}

#[inline(always)]
pub(crate) fn ring() -> &'static Writers {
    global::existing_ring().unwrap_or_else(|| open_as(None))
}

/// Creates the ring unless it exists. `rank` is a rank and a world size that no variable gives.
#[cold]
pub(crate) fn open_as(rank: Option<(u32, u32)>) -> &'static Writers {
    // SAFETY: the C library returns this thread's `errno`, which lasts as long as the thread.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: as above. The program may be about to report an earlier call's error.
    let saved = unsafe { errno.read() };
    RANK.set(rank);
    let ring = global::ring_created_by(default_options, create);
    // SAFETY: as above.
    unsafe { errno.write(saved) };
    ring
}

fn default_options() -> Options {
    let options = Options::new().mode(Mode::Overwrite).kernel_rows(false).capacity(1024);
    match RANK.take() {
        Some((rank, world_size)) => options.rank(rank, world_size),
        None => options,
    }
}

/// The ring never takes `RINGTAP_NAME` itself, because the program may want that for a ring of its own.
fn create(options: &Options) -> Result<Writers, Error> {
    RingBuilder::new().kernels(true).create_for_this_process(options)
}
