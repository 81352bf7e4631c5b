//! Opening rings, and emitting.

use std::ffi::{OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use ::ringtap_writer::{Category, Error, Event, Name, Options, RingBuilder, SpscWriter, Writers};

use crate::boundary::*;

/// The version in the header of every ring that ringtap writes.
pub const RINGTAP_TELEMETRY_VERSION: u32 = 2;

/// The categories.
pub const RINGTAP_MEMORY: u32 = 0;
pub const RINGTAP_TRANSFER: u32 = 1;
pub const RINGTAP_CONNECTION: u32 = 2;
pub const RINGTAP_BACKEND: u32 = 3;
pub const RINGTAP_ERROR: u32 = 4;
pub const RINGTAP_PERFORMANCE: u32 = 5;
pub const RINGTAP_SYSTEM: u32 = 6;
pub const RINGTAP_CUSTOM: u32 = 7;

/// A ring of events alone.
pub const RINGTAP_EVENTS: u32 = 0;
/// A ring with kernel totals too.
pub const RINGTAP_KERNELS: u32 = 1;
/// A ring with kernel totals and spans too.
pub const RINGTAP_SPANS: u32 = 3;

const _: () = {
    assert!(RINGTAP_TELEMETRY_VERSION == ::ringtap_writer::TELEMETRY_VERSION);
    assert!(
        size_of::<ringtap_event>() == size_of::<Event>()
            && align_of::<ringtap_event>() == align_of::<Event>()
    );
};

/// An event's name: 1 to 31 bytes, then zeroes. Make it with RINGTAP_DEFINE_NAME or ringtap_name_init.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ringtap_name {
    bytes: [c_char; 32],
}

impl ringtap_name {
    #[inline(always)]
    fn get(&self) -> Name {
        // SAFETY: a `Name` is 32 bytes, and any bytes will do.
        unsafe { std::mem::transmute::<Self, Name>(*self) }
    }
}

/// One row of a batch.
#[repr(C)]
pub struct ringtap_event {
    category: u32,
    name: ringtap_name,
    /// Set it to 0.
    reserved: u32,
    value: u64,
}

/// Overrides a RINGTAP_* variable. The key is its name without the prefix, such as "capacity" or
/// "mode", or else "path".
#[repr(C)]
pub struct ringtap_setting {
    key: ringtap_text,
    value: ringtap_text,
}

/// A ring that threads share.
pub struct ringtap_writer(pub(crate) Writers);

/// A ring with one writer, which is the fastest.
pub struct ringtap_spsc(SpscWriter);

fn open<T>(
    out: Option<&mut *mut T>,
    settings: &[ringtap_setting],
    create: impl FnOnce(&Options) -> Result<T, Error>,
) -> ringtap_status {
    let Some(out) = out else {
        return fail(RINGTAP_ERROR_INVALID, "the place for the handle is null");
    };
    *out = std::ptr::null_mut();
    let set = |options: Options, setting: &ringtap_setting| {
        options
            .set(&setting.key.get(), OsStr::from_bytes(setting.value.bytes().unwrap_or_default()))
    };
    guarded_and_uninterrupted(|| {
        match Options::from_env()
            .and_then(|options| create(&settings.iter().try_fold(options, set)?))
        {
            Ok(handle) => {
                *out = Box::into_raw(Box::new(handle));
                RINGTAP_OK
            }
            Err(error) => error.into(),
        }
    })
}

/// Checks `text` and copies it. It is never cut.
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

/// Creates a ring as the environment and then the settings describe it. `contents` is
/// RINGTAP_EVENTS, RINGTAP_KERNELS or RINGTAP_SPANS. After an error `*out` is null, and so disabled.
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

/// Frees the handle. A normal exit is a clean end without this.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_close(writer: Option<Box<ringtap_writer>>) {
    guarded_and_uninterrupted(|| drop(writer));
}

/// Writes one event. It never blocks, allocates or makes a system call.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_emit(
    writer: Option<&ringtap_writer>,
    category: u32,
    name: Option<&ringtap_name>,
    value: u64,
) -> ringtap_status {
    guarded(|| match (writer, name) {
        (Some(it), Some(name)) => {
            it.0.events.emit(Category::from_number(category), name.get(), value).into()
        }
        (None, _) => RINGTAP_DISABLED,
        (_, None) => fail(RINGTAP_ERROR_INVALID, "the name is null"),
    })
}

/// Writes events that arrive together or not at all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_emit_batch(
    writer: Option<&ringtap_writer>,
    events: *const ringtap_event,
    count: usize,
) -> ringtap_status {
    // SAFETY: the caller promises `count` events, which are laid out as `Event`s. Any bytes will do.
    let events = unsafe { array(events.cast::<Event>(), count) };
    guarded(|| writer.map_or(RINGTAP_DISABLED, |it| it.0.events.emit_batch(events).into()))
}

/// How many events have been dropped.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_dropped(writer: Option<&ringtap_writer>) -> u64 {
    writer.map_or(0, |it| it.0.events.dropped())
}

/// As ringtap_open, for a ring of events with one writer.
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

/// As ringtap_close.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_spsc_close(writer: Option<Box<ringtap_spsc>>) {
    guarded_and_uninterrupted(|| drop(writer));
}

/// As ringtap_emit.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_spsc_emit(
    writer: Option<&mut ringtap_spsc>,
    category: u32,
    name: Option<&ringtap_name>,
    value: u64,
) -> ringtap_status {
    guarded(|| match (writer, name) {
        (Some(it), Some(name)) => {
            it.0.emit(Category::from_number(category), name.get(), value).into()
        }
        (None, _) => RINGTAP_DISABLED,
        (_, None) => fail(RINGTAP_ERROR_INVALID, "the name is null"),
    })
}

/// As ringtap_emit_batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_spsc_emit_batch(
    writer: Option<&mut ringtap_spsc>,
    events: *const ringtap_event,
    count: usize,
) -> ringtap_status {
    // SAFETY: as in `ringtap_emit_batch`.
    let events = unsafe { array(events.cast::<Event>(), count) };
    guarded(|| writer.map_or(RINGTAP_DISABLED, |it| it.0.emit_batch(events).into()))
}

/// As ringtap_dropped.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_spsc_dropped(writer: Option<&ringtap_spsc>) -> u64 {
    writer.map_or(0, |it| it.0.dropped())
}

/// Marks every open ring as having ended cleanly. Call it before _exit or exec. It is
/// async-signal-safe.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_mark_clean_exit() {
    guarded(::ringtap_writer::mark_clean_exit);
}

/// As ringtap_mark_clean_exit, and records the code that you are about to pass to _exit. It is
/// async-signal-safe.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_mark_exit(code: c_int) {
    guarded(|| ::ringtap_writer::mark_exit(code));
}

/// Records the error that is about to end the process, as from a std::terminate handler. Text past
/// 3,064 bytes is cut. It is async-signal-safe if the text is UTF-8.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_exception(text: ringtap_text) {
    guarded(|| ::ringtap_writer::record_exception(&text.get()));
}
