//! The functions that the Python hooks call, through `ctypes`. They are not promised, because the hooks
//! and the library always come from one build.
//!
//! A text or an array is a pointer and a length. The hooks pass each record's box back exactly once,
//! and keep each group's for the life of the process.
#![allow(unsafe_code, clippy::missing_safety_doc)]

use std::borrow::Cow;
use std::time::Duration;

use ringtap_writer::collective::{Collective, Group};
use ringtap_writer::global;
use ringtap_writer::kernel::Execution;

use crate::ring::{open_as, ring};
use crate::{cuda, guarded};

/// # Safety
///
/// `bytes` must point to `len` bytes that outlive `'a`.
unsafe fn text<'a>(bytes: *const u8, len: usize) -> Cow<'a, str> {
    // SAFETY: the caller promises that.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(bytes, len) })
}

/// Creates the ring unless it exists. With a `world_size` of 0, the variables give the rank.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub extern "C" fn ringtap_hook_open(rank: u32, world_size: u32) {
    guarded(|| _ = open_as((world_size > 0).then_some((rank, world_size))));
}

/// Returns whether this process has recorded anything.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub extern "C" fn ringtap_hook_has_ring() -> bool {
    global::existing_ring().is_some()
}

/// Names the calling thread.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub unsafe extern "C" fn ringtap_hook_name_thread(name: *const u8, len: usize) {
    // SAFETY: the hooks pass a bytes object and its length.
    guarded(|| ring().events.set_thread_name(&unsafe { text(name, len) }));
}

/// Adds a group. `members` is null, or has `size` ranks.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub unsafe extern "C" fn ringtap_hook_group(
    name: *const u8,
    len: usize,
    rank: u32,
    size: u32,
    members: *const u32,
) -> Option<Box<Group>> {
    // SAFETY: the hooks pass a bytes object and its length.
    let name = unsafe { text(name, len) };
    // SAFETY: the hooks pass null, or an array of `size` ranks.
    let members =
        (!members.is_null()).then(|| unsafe { std::slice::from_raw_parts(members, size as usize) });
    guarded(|| {
        Some(Box::new(match members {
            Some(members) => ring().kernels.group(&name, rank, members),
            None => ring().kernels.group_of_size(&name, rank, size),
        }))
    })
}

/// Moves a group's sequence number on, or back if `count` is negative.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub extern "C" fn ringtap_hook_skip(group: Option<&Group>, count: i64) {
    if let Some(group) = group {
        group.skip(count as u64);
    }
}

/// Enters a collective. `peer` is for the operations `send` and `recv`, and is negative for any member.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub unsafe extern "C" fn ringtap_hook_enter(
    group: Option<&Group>,
    operation: *const u8,
    len: usize,
    peer: i64,
    bytes: u64,
) -> Option<Box<Collective>> {
    // SAFETY: the hooks pass a bytes object and its length.
    let operation = unsafe { text(operation, len) };
    guarded(|| {
        Some(Box::new(match &*operation {
            "send" => group?.send(peer as u32, bytes),
            "recv" => group?.receive(peer.try_into().ok(), bytes),
            operation => group?.collective(operation, bytes),
        }))
    })
}

/// Ends a collective whose outcome is known.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub extern "C" fn ringtap_hook_leave(collective: Option<Box<Collective>>, success: bool) {
    guarded(|| collective.map(|collective| collective.finish(success)));
}

/// Ends a collective whose call returned `ago_ns` ago, and whose completion can't be observed.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub extern "C" fn ringtap_hook_lose_sight(collective: Option<Box<Collective>>, ago_ns: u64) {
    guarded(|| collective.map(|it| it.finish_unobserved_earlier(Duration::from_nanos(ago_ns))));
}

/// Starts an execution of a kernel.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub unsafe extern "C" fn ringtap_hook_start(
    kernel_id: *const u8,
    len: usize,
) -> Option<Box<Execution<'static>>> {
    // SAFETY: the hooks pass a bytes object and its length.
    guarded(|| Some(Box::new(ring().kernels.time(&unsafe { text(kernel_id, len) }))))
}

/// Ends an execution.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub extern "C" fn ringtap_hook_finish(execution: Option<Box<Execution<'static>>>, success: bool) {
    guarded(|| execution.map(|execution| execution.finish(success)));
}

/// Records the exception that is ending the process.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub unsafe extern "C" fn ringtap_hook_exception(description: *const u8, len: usize) {
    // SAFETY: the hooks pass a bytes object and its length.
    guarded(|| ringtap_writer::record_exception(&unsafe { text(description, len) }));
}

/// Records the code that the process is about to pass to `_exit`.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub extern "C" fn ringtap_hook_exit(code: i32) {
    cuda::before_exit();
    guarded(|| ringtap_writer::mark_exit(code));
}

/// Stops recording CUDA, because `torch.profiler` is about to start.
#[cfg_attr(ringtap_library, unsafe(no_mangle))]
pub extern "C" fn ringtap_hook_release_cupti() {
    guarded(cuda::step_aside);
}
