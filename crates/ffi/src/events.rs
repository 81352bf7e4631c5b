//! Opens and closes rings, and emits events.

use std::ffi::{OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use ::ringtap_writer::{Category, Error, Event, Name, Options, RingBuilder, SpscWriter, Writers};

use crate::boundary::*;

/// The version in the header of every ring that ringtap writes.
pub const RINGTAP_TELEMETRY_VERSION: u32 = 2;

/// The categories of events.
pub const RINGTAP_MEMORY: u32 = 0;
pub const RINGTAP_TRANSFER: u32 = 1;
pub const RINGTAP_CONNECTION: u32 = 2;
pub const RINGTAP_BACKEND: u32 = 3;
pub const RINGTAP_ERROR: u32 = 4;
pub const RINGTAP_PERFORMANCE: u32 = 5;
pub const RINGTAP_SYSTEM: u32 = 6;
pub const RINGTAP_CUSTOM: u32 = 7;

/// For ringtap_open: the ring holds only events.
pub const RINGTAP_EVENTS: u32 = 0;
/// For ringtap_open: the ring holds events and kernel totals.
pub const RINGTAP_KERNELS: u32 = 1;
/// For ringtap_open: the ring holds events, kernel totals and spans.
pub const RINGTAP_SPANS: u32 = 3;

const _: () = {
    assert!(RINGTAP_TELEMETRY_VERSION == ::ringtap_writer::TELEMETRY_VERSION);
    assert!(
        size_of::<ringtap_event>() == size_of::<Event>()
            && align_of::<ringtap_event>() == align_of::<Event>()
    );
};

/// An event's name: 1 to 31 bytes, padded with zeroes. Create it with RINGTAP_DEFINE_NAME or
/// ringtap_name_init.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ringtap_name {
    bytes: [c_char; 32],
}

impl ringtap_name {
    #[inline(always)]
    fn get(&self) -> Name {
        // SAFETY: a `Name` is 32 bytes, and every bit pattern is a valid `Name`.
        unsafe { std::mem::transmute::<Self, Name>(*self) }
    }
}

/// One event of a batch.
#[repr(C)]
pub struct ringtap_event {
    category: u32,
    name: ringtap_name,
    /// Set this to 0.
    reserved: u32,
    value: u64,
}

/// A setting that overrides a RINGTAP_* environment variable. The key is the variable's name
/// without the prefix, such as "capacity" or "mode". The key "path" sets both the directory and the
/// name.
#[repr(C)]
pub struct ringtap_setting {
    key: ringtap_text,
    value: ringtap_text,
}

/// A writer that any number of threads may share.
// cbindgen ignores `cfg_attr`, and so keeps the type opaque in the header.
#[cfg_attr(true, repr(transparent))]
pub struct ringtap_writer(pub(crate) Writers);

/// A single-producer writer. It is the fastest writer, but only one thread at a time may use it.
pub struct ringtap_spsc(SpscWriter);

/// Calls `create` with the options from the environment and `settings`, and stores the handle in
/// `out`.
fn open<T>(
    out: Option<&mut *mut T>,
    settings: &[ringtap_setting],
    create: impl FnOnce(&Options) -> Result<T, Error>,
) -> ringtap_status {
    let Some(out) = out else {
        return fail(RINGTAP_ERROR_INVALID, "the output pointer for the handle is null");
    };
    *out = std::ptr::null_mut();
    let create_handle = || {
        let mut options = Options::from_env()?;
        for setting in settings {
            let value = OsStr::from_bytes(setting.value.bytes().unwrap_or_default());
            options = options.set(&setting.key.get(), value)?;
        }
        create(&options)
    };
    guarded_and_uninterrupted(|| match create_handle() {
        Ok(handle) => {
            *out = Box::into_raw(Box::new(handle));
            RINGTAP_OK
        }
        Err(error) => error.into(),
    })
}

/// Copies `text` into `name`. Returns RINGTAP_ERROR_INVALID if `text` is not a valid event name. A
/// name that is too long is an error, and is never truncated.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_name_init(
    name: Option<&mut ringtap_name>,
    text: ringtap_text,
) -> ringtap_status {
    guarded(|| match (name, Name::new(&text.get())) {
        (Some(name), Ok(checked)) => {
            name.bytes = padded(checked.as_bytes());
            RINGTAP_OK
        }
        (None, _) => fail(RINGTAP_ERROR_INVALID, "the name is null"),
        (_, Err(error)) => fail(RINGTAP_ERROR_INVALID, &error.to_string()),
    })
}

/// Creates a ring, and stores its writer in `*out`.
///
/// `contents` is RINGTAP_EVENTS, RINGTAP_KERNELS or RINGTAP_SPANS. The ring is configured by the
/// RINGTAP_* environment variables, and the `count` entries of `settings` override them. After an
/// error `*out` is null, which is a disabled handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_open(
    out: Option<&mut *mut ringtap_writer>,
    contents: u32,
    settings: *const ringtap_setting,
    count: usize,
) -> ringtap_status {
    let create = |options: &Options| {
        let builder = match contents {
            RINGTAP_EVENTS => RingBuilder::new(),
            RINGTAP_KERNELS => RingBuilder::new().kernels(true),
            RINGTAP_SPANS => RingBuilder::new().spans(true),
            other => {
                return Err(Error::Setting {
                    setting: "contents",
                    problem: format!("{other} is unknown"),
                });
            }
        };
        builder.create(options).map(ringtap_writer)
    };
    // SAFETY: the caller promises `count` settings.
    open(out, unsafe { array(settings, count) }, create)
}

/// Frees the writer. The ring is closed once no kernel handle or span uses it. Calling this is
/// optional, because a normal exit also marks the ring as having ended cleanly.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_close(writer: Option<Box<ringtap_writer>>) {
    guarded_and_uninterrupted(|| drop(writer));
}

/// Writes one event. It never blocks or allocates. It makes no system call, except in a thread's
/// first record with lanes on. Returns RINGTAP_DROPPED if the ring has no room.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_emit(
    writer: Option<&ringtap_writer>,
    category: u32,
    name: Option<&ringtap_name>,
    value: u64,
) -> ringtap_status {
    guarded(|| match (writer, name) {
        (Some(writer), Some(name)) => {
            writer.0.events.emit(Category::from_number(category), name.get(), value).into()
        }
        (None, _) => RINGTAP_DISABLED,
        (_, None) => fail(RINGTAP_ERROR_INVALID, "the name is null"),
    })
}

/// Writes a batch of `count` events. Readers see the whole batch or none of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_emit_batch(
    writer: Option<&ringtap_writer>,
    events: *const ringtap_event,
    count: usize,
) -> ringtap_status {
    // SAFETY: the caller promises `count` events. They have the layout of an `Event`, for which
    // every bit pattern is valid.
    let events = unsafe { array(events.cast::<Event>(), count) };
    guarded(|| writer.map_or(RINGTAP_DISABLED, |writer| writer.0.events.emit_batch(events).into()))
}

/// Returns how many events have been dropped because the ring had no room.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_dropped(writer: Option<&ringtap_writer>) -> u64 {
    writer.map_or(0, |writer| writer.0.events.dropped())
}

/// Creates a ring that holds only events, and stores its single-producer writer in `*out`. Settings
/// and errors are the same as for ringtap_open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_spsc_open(
    out: Option<&mut *mut ringtap_spsc>,
    settings: *const ringtap_setting,
    count: usize,
) -> ringtap_status {
    // SAFETY: the caller promises `count` settings.
    open(out, unsafe { array(settings, count) }, |options| {
        SpscWriter::create(options).map(ringtap_spsc)
    })
}

/// Frees the writer, and closes its ring. Calling this is optional, because a normal exit also
/// marks the ring as having ended cleanly.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_spsc_close(writer: Option<Box<ringtap_spsc>>) {
    guarded_and_uninterrupted(|| drop(writer));
}

/// Writes one event. It never blocks, allocates or makes a system call. Returns RINGTAP_DROPPED if
/// the ring has no room.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_spsc_emit(
    writer: Option<&mut ringtap_spsc>,
    category: u32,
    name: Option<&ringtap_name>,
    value: u64,
) -> ringtap_status {
    guarded(|| match (writer, name) {
        (Some(writer), Some(name)) => {
            writer.0.emit(Category::from_number(category), name.get(), value).into()
        }
        (None, _) => RINGTAP_DISABLED,
        (_, None) => fail(RINGTAP_ERROR_INVALID, "the name is null"),
    })
}

/// Writes a batch of `count` events. Readers see the whole batch or none of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_spsc_emit_batch(
    writer: Option<&mut ringtap_spsc>,
    events: *const ringtap_event,
    count: usize,
) -> ringtap_status {
    // SAFETY: the caller promises `count` events. They have the layout of an `Event`, for which
    // every bit pattern is valid.
    let events = unsafe { array(events.cast::<Event>(), count) };
    guarded(|| writer.map_or(RINGTAP_DISABLED, |writer| writer.0.emit_batch(events).into()))
}

/// Returns how many events have been dropped because the ring had no room.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_spsc_dropped(writer: Option<&ringtap_spsc>) -> u64 {
    writer.map_or(0, |writer| writer.0.dropped())
}

/// Marks every open ring as having ended cleanly. Call it before _exit or exec, because the rings
/// would otherwise count as crashed. It is async-signal-safe.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_mark_clean_exit() {
    guarded(::ringtap_writer::mark_clean_exit);
}

/// Marks every open ring as having ended cleanly, and records the code that you are about to pass
/// to _exit. It is async-signal-safe.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_mark_exit(code: c_int) {
    guarded(|| ::ringtap_writer::mark_exit(code));
}

/// Records the error that is about to end the process, for example from a std::terminate handler.
/// The text is truncated to 3,064 bytes. It is async-signal-safe if the text is valid UTF-8.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_exception(text: ringtap_text) {
    guarded(|| ::ringtap_writer::record_exception(&text.get()));
}
