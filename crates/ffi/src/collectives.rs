//! Records collectives. On a ring that was opened with RINGTAP_EVENTS, nothing is recorded.

use ::ringtap_writer::collective::{Collective, Group};

use crate::boundary::*;
use crate::events::ringtap_writer;

/// For ringtap_group_receive: whichever member sends.
pub const RINGTAP_ANY_PEER: u32 = 0xffff_ffff;

/// A group of ranks, such as an MPI communicator, from ringtap_group_open.
pub struct ringtap_group(Group);

/// A collective that this process has entered. Finish it exactly once, on any thread.
pub struct ringtap_collective(Collective);

/// Adds a group of `size` ranks to the ring. The group numbers its collectives, so keep it for as
/// long as the communicator lasts, and then free it with ringtap_group_close. Returns null if
/// `writer` is null.
///
/// `name` must be the same in every member, and `rank` is this process's rank within the group.
/// `members` points to each member's rank in the job, or is null if those are not known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringtap_group_open(
    writer: Option<&ringtap_writer>,
    name: ringtap_text,
    rank: u32,
    size: u32,
    members: *const u32,
) -> Option<Box<ringtap_group>> {
    // SAFETY: the caller promises null or `size` numbers.
    let members = unsafe { array(members, size as usize) };
    guarded(|| {
        let kernels = &writer?.0.kernels;
        let group = match members {
            [] => kernels.group_of_size(&name.get(), rank, size),
            _ => kernels.group(&name.get(), rank, members),
        };
        Some(Box::new(ringtap_group(group)))
    })
}

/// Frees a group's handle. The group stays in the ring, and its open collectives can still be
/// finished.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_group_close(group: Option<Box<ringtap_group>>) {
    guarded(|| drop(group));
}

fn enter(
    group: Option<&ringtap_group>,
    start: impl FnOnce(&Group) -> Collective,
) -> Option<Box<ringtap_collective>> {
    guarded(|| Some(Box::new(ringtap_collective(start(&group?.0)))))
}

/// Records that this process enters the group's next collective, and passes it `bytes`. The
/// collective is also an execution of the kernel named `operation`. Pass the result to
/// ringtap_collective_finish to end it.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_group_collective(
    group: Option<&ringtap_group>,
    operation: ringtap_text,
    bytes: u64,
) -> Option<Box<ringtap_collective>> {
    enter(group, |group| group.collective(&operation.get(), bytes))
}

/// Records that this process begins to send to the member whose rank in the group is `peer`.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_group_send(
    group: Option<&ringtap_group>,
    peer: u32,
    bytes: u64,
) -> Option<Box<ringtap_collective>> {
    enter(group, |group| group.send(peer, bytes))
}

/// Records that this process begins to receive from `peer`, which may be RINGTAP_ANY_PEER.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_group_receive(
    group: Option<&ringtap_group>,
    peer: u32,
    bytes: u64,
) -> Option<Box<ringtap_collective>> {
    enter(group, |group| group.receive((peer != RINGTAP_ANY_PEER).then_some(peer), bytes))
}

/// Ends a collective now, as a success or a failure, and frees its handle.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_collective_finish(
    collective: Option<Box<ringtap_collective>>,
    success: bool,
) {
    if let Some(collective) = collective {
        guarded(|| collective.0.finish(success));
    }
}

/// Ends the record of a collective whose call has returned, and whose completion the caller can't
/// observe. It frees the handle. Readers show the collective as `unobserved`.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_collective_finish_unobserved(
    collective: Option<Box<ringtap_collective>>,
) {
    if let Some(collective) = collective {
        guarded(|| collective.0.finish_unobserved());
    }
}
