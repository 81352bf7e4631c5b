//! Notes when a device's commands wait for a user event, which only the program can set.
//!
//! Not every runtime reports starts promptly, so readers usually take an old launch for one that may be
//! running. Behind such an event, they must take it to be waiting.

use std::collections::BTreeSet;
use std::ptr;

use super::abi::{
    CL_COMMAND_USER, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_EVENT_COMMAND_TYPE,
    Dispatch, Handle, Status,
};
use super::devices::KnownDevice;
use super::locks::ForkSafe;
use super::query;

/// Each device that waits, with the user events that it waits for.
static GATES: ForkSafe<Vec<(&KnownDevice, BTreeSet<Handle>)>> = ForkSafe::new();

/// A command that waits for `event` has been enqueued on `device`.
pub(super) fn note_wait(next: &Dispatch, device: &'static KnownDevice, event: Handle) {
    let is_unset = || {
        query::value::<Status>(next.clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS)
            .is_some_and(|status| status > CL_COMPLETE)
    };
    let kind = query::value::<u32>(next.clGetEventInfo, event, CL_EVENT_COMMAND_TYPE);
    if kind != Some(CL_COMMAND_USER) || !is_unset() {
        return;
    }
    let mut gates = GATES.lock();
    match gates.iter_mut().find(|it| ptr::eq(it.0, device)) {
        Some((_, events)) => _ = events.insert(event),
        None => gates.push((device, [event].into())),
    }
    device.recorder().set_reports_starts(true);
    drop(gates);
    // Another thread may have set it meanwhile.
    if !is_unset() {
        note_set(event);
    }
}

pub(super) fn note_set(event: Handle) {
    GATES.lock().retain_mut(|(device, events)| {
        events.remove(&event);
        if events.is_empty() {
            device.recorder().set_reports_starts(false);
        }
        !events.is_empty()
    });
}

pub(super) fn after_fork() {
    GATES.abandon();
}
