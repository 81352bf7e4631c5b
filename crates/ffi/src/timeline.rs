//! Records marks and values in the calling thread's timeline, and prepares and names the thread.

use crate::boundary::*;
use crate::events::ringtap_writer;
use crate::kernels::with_kernels;

/// Records a named instant in the calling thread's timeline. A ring has room for the names of 4,096
/// marks, of up to 1,024 bytes each. A ring that was opened with RINGTAP_EVENTS has no timeline.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_mark(writer: Option<&ringtap_writer>, name: ringtap_text) {
    with_kernels(writer, |kernels| kernels.mark(&name.get()));
}

/// Records a reading of a named value, such as a loss, in the calling thread's timeline. The ring
/// also keeps each value's latest reading, however old it is. NaN is a reading like any other. The
/// limits are the same as for ringtap_mark.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_value(
    writer: Option<&ringtap_writer>,
    name: ringtap_text,
    value: f64,
) {
    with_kernels(writer, |kernels| kernels.record_value(&name.get(), value));
}

/// Does now the set-up that the calling thread's first record would do. Returns whether the thread
/// has a lane. A thread without a lane records more slowly and has no timeline, but its totals are
/// just as exact.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_prepare_thread(writer: Option<&ringtap_writer>) -> bool {
    guarded(|| writer.is_some_and(|writer| writer.0.events.prepare_thread()))
}

/// Sets the name under which the calling thread appears in the ring's timeline. It is truncated to
/// 32 bytes. The default is the name that Linux had for the thread at its first record.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_set_thread_name(writer: Option<&ringtap_writer>, name: ringtap_text) {
    guarded(|| {
        if let Some(writer) = writer {
            writer.0.events.set_thread_name(&name.get());
        }
    });
}
