//! Errors, panics, strings and arrays at the boundary.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringtap_writer::{Error, Outcome};

/// What became of a call. Errors are negative.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub enum ringtap_status {
    /// Done. An event or a batch is in the ring.
    RINGTAP_OK = 0,
    /// There was no room, and the ring counts the loss.
    RINGTAP_DROPPED = 1,
    /// The handle is null or disabled.
    RINGTAP_DISABLED = 2,
    /// An argument, a setting or a RINGTAP_* variable can't be used.
    RINGTAP_ERROR_INVALID = -1,
    /// A live writer, or a file that is not a ring of ours, has the name.
    RINGTAP_ERROR_IN_USE = -2,
    /// The directory is over its budget or not to be trusted, or the system refused.
    RINGTAP_ERROR_SYSTEM = -3,
    /// A fault in ringtap.
    #[default]
    RINGTAP_ERROR_INTERNAL = -4,
}

pub(crate) use ringtap_status::*;

impl From<Outcome> for ringtap_status {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Written => RINGTAP_OK,
            Outcome::Dropped => RINGTAP_DROPPED,
            Outcome::Disabled => RINGTAP_DISABLED,
        }
    }
}

impl From<Error> for ringtap_status {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Setting { .. } => RINGTAP_ERROR_INVALID,
            Error::InUse { .. } | Error::NotOurs { .. } => RINGTAP_ERROR_IN_USE,
            _ => RINGTAP_ERROR_SYSTEM,
        };
        fail(status, &error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

#[cold]
pub(crate) fn fail(status: ringtap_status, message: &str) -> ringtap_status {
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

/// The message of this thread's last error, which is good until its next. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// A panic gives the default: an internal error, null or nothing.
#[inline(always)]
pub(crate) fn guarded<T: Default>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        fail(RINGTAP_ERROR_INTERNAL, "ringtap panicked");
        T::default()
    })
}

/// For opening and closing, which a signal handler's `exit` or a cancellation must not interrupt.
pub(crate) fn guarded_and_uninterrupted<T: Default>(work: impl FnOnce() -> T) -> T {
    ringtap_writer::uninterrupted(|| guarded(work))
}

/// A string that ends in NUL, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ringtap_text(*const c_char);

impl ringtap_text {
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: only C makes one, and it promises a string that ends in NUL and outlives the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub(crate) fn get(&self) -> Cow<'_, str> {
        ringtap_model::text::decode(self.bytes().unwrap_or_default())
    }
}

pub(crate) fn padded<const N: usize>(text: &[u8]) -> [c_char; N] {
    std::array::from_fn(|at| text.get(at).map_or(0, |&byte| byte as c_char))
}

/// Null is empty. Otherwise `items` must point to `count` values that outlive `'a`.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: this function's caller promises it.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}
