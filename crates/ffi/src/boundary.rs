//! Converts errors, panics, strings and arrays at the boundary between Rust and C.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringtap_writer::{Error, Outcome};

/// The result of a call. Errors are negative.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub enum ringtap_status {
    /// The call succeeded. After an emit, the event or batch is in the ring.
    RINGTAP_OK = 0,
    /// The ring had no room. It counts the events as lost.
    RINGTAP_DROPPED = 1,
    /// The handle is null or disabled.
    RINGTAP_DISABLED = 2,
    /// An argument, a setting or a RINGTAP_* variable is invalid.
    RINGTAP_ERROR_INVALID = -1,
    /// A live writer, or a file that is not a ringtap ring, already has the ring's name.
    RINGTAP_ERROR_IN_USE = -2,
    /// The directory is over its budget, another user controls it, or a system call failed.
    RINGTAP_ERROR_SYSTEM = -3,
    /// A bug in ringtap caused a panic.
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

/// Saves `message` for [`ringtap_last_error`], and returns `status`.
#[cold]
pub(crate) fn fail(status: ringtap_status, message: &str) -> ringtap_status {
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

/// Returns the message of this thread's last error. The pointer is never null, and stays valid
/// until this thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs `work`, and stops a panic from unwinding into C. After a panic it returns `T::default()`,
/// such as `RINGTAP_ERROR_INTERNAL`, null or zero.
#[inline(always)]
pub(crate) fn guarded<T: Default>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        fail(RINGTAP_ERROR_INTERNAL, "ringtap panicked");
        T::default()
    })
}

/// Runs `work` like [`guarded`], with signals and thread cancellation deferred. Opening and closing
/// a ring need this, because a cancellation or a signal handler's `exit` must not interrupt them.
pub(crate) fn guarded_and_uninterrupted<T: Default>(work: impl FnOnce() -> T) -> T {
    ringtap_writer::uninterrupted(|| guarded(work))
}

/// A NUL-terminated string, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ringtap_text(*const c_char);

impl ringtap_text {
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: only C creates this type, and the caller promises a NUL-terminated string that
        // outlives the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub(crate) fn get(&self) -> Cow<'_, str> {
        ringtap_model::text::decode(self.bytes().unwrap_or_default())
    }

    pub(crate) fn get_unless_null(&self) -> Option<Cow<'_, str>> {
        self.bytes().map(ringtap_model::text::decode)
    }
}

/// Copies `text` into a C array, and fills the rest with zeroes.
pub(crate) fn padded<const N: usize>(text: &[u8]) -> [c_char; N] {
    std::array::from_fn(|at| text.get(at).map_or(0, |&byte| byte as c_char))
}

/// Converts a C array to a slice. A null pointer becomes an empty slice.
///
/// # Safety
///
/// Unless it is null, `items` must point to `count` values that outlive `'a`.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: this function's caller promises that `items` points to `count` values.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}
