//! The shared library that `ringtap run` has a program load, and the Python hooks that go with it.
//!
//! The crate is compiled twice. With `--cfg ringtap_library` it is the shared library, which exports
//! the functions of [`nvtx`], [`opencl`], [`cuda`] and [`python`]. Otherwise it has [`files`], which
//! holds that library's bytes.

pub mod cuda;
#[cfg(not(ringtap_library))]
pub mod files;
mod in_use;
pub mod nvtx;
pub mod opencl;
mod process;
pub mod python;
mod ring;
mod table;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work`, and stops a panic from unwinding into the program.
#[inline(always)]
fn guarded<T: Default>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_default()
}
