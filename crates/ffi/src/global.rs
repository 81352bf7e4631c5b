//! The process-wide ring, and the calls behind `RINGTAP_SCOPE`.

use ::ringtap_writer::global::{self, CallSite};

use crate::boundary::*;
use crate::events::ringtap_writer;
use crate::kernels::ringtap_execution;

/// Remembers which kernel one RINGTAP_SCOPE times. It starts as zeroes, and only ringtap changes it.
#[repr(C)]
pub struct ringtap_call_site {
    opaque: u64,
}

const _: () = assert!(
    size_of::<ringtap_call_site>() == size_of::<CallSite>()
        && align_of::<ringtap_call_site>() == align_of::<CallSite>()
);

/// Returns the writer of the process-wide ring, which holds events, kernel totals and spans. The
/// first call creates the ring. Never close this writer.
///
/// The ring is in overwrite mode with lanes on, unless the RINGTAP_* environment variables say
/// otherwise. If it can't be created, there is one warning, and the writer is disabled.
///
/// In a forked child, a new call returns the child's own ring. A writer that was returned before
/// the fork discards everything there, so call this function each time instead of keeping its result.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_global() -> Option<&'static ringtap_writer> {
    // SAFETY: a `ringtap_writer` is a transparent wrapper of `Writers`, and these live for ever.
    guarded(|| unsafe { std::ptr::from_ref(global::ring()).cast::<ringtap_writer>().as_ref() })
}

/// For RINGTAP_SCOPE: starts an execution in the process-wide ring. Any number of threads may share
/// `site`, but every call with it must pass the same `kernel_id`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_scope_start(
    site: *mut ringtap_call_site,
    kernel_id: ringtap_text,
) -> ringtap_execution {
    // SAFETY: the caller promises null or a site that only ringtap accesses. A `CallSite` is one
    // atomic word, with the size and alignment that are asserted above.
    let site = unsafe { site.cast::<CallSite>().as_ref() };
    ringtap_execution::of(|| Some(site?.start(|| kernel_id.get())))
}

/// For RINGTAP_SCOPE: ends an execution as a success.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_scope_end(execution: Option<&mut ringtap_execution>) {
    if let Some(execution) = execution {
        execution.finish(true);
    }
}
