//! Records the allocation and the release of buffers and of shared virtual memory.

use std::collections::BTreeMap;

use ringtap_writer::device::Direction;

use super::abi::{Array, CL_SUCCESS, Dispatch, Handle, Out, Pointer, Status};
use super::devices::KnownDevice;
use super::locks::ForkSafe;
use super::next;
use crate::guarded;
use crate::in_use::InUse;

/// By their handles.
static BUFFERS: ForkSafe<BTreeMap<Handle, InUse>> = ForkSafe::new();
/// The shared virtual memory, by its first address.
static SHARED: ForkSafe<BTreeMap<Handle, InUse>> = ForkSafe::new();

/// OpenCL doesn't say which of a context's devices holds the memory, so it counts for the first.
fn record_allocation(next: &Dispatch, context: Handle, bytes: usize) -> Option<InUse> {
    Some(InUse::record(KnownDevice::first_of_context(next, context)?.recorder(), bytes as u64))
}

fn add_buffer(next: &Dispatch, context: Handle, buffer: Handle, bytes: usize) -> Handle {
    guarded(|| {
        // The runtime frees a buffer only when its commands and its sub-buffers no longer need it.
        let watch = next.clSetMemObjectDestructorCallback;
        if watch(buffer.non_null()?, on_buffer_freed, buffer.0) != CL_SUCCESS {
            return None;
        }
        let allocation = record_allocation(next, context, bytes)?;
        BUFFERS.lock().insert(buffer, allocation)
    });
    buffer
}

extern "C" fn on_buffer_freed(_: Handle, buffer: usize) {
    guarded(|| BUFFERS.lock().remove(&Handle(buffer)));
}

pub(super) extern "C-unwind" fn create_buffer<const LOADER: usize>(
    context: Handle,
    flags: u64,
    bytes: usize,
    host: Pointer,
    status: Out<Status>,
) -> Handle {
    let next = next(LOADER);
    add_buffer(next, context, (next.clCreateBuffer)(context, flags, bytes, host, status), bytes)
}

pub(super) extern "C-unwind" fn create_buffer_with_properties<const LOADER: usize>(
    context: Handle,
    properties: Pointer,
    flags: u64,
    bytes: usize,
    host: Pointer,
    status: Out<Status>,
) -> Handle {
    let next = next(LOADER);
    let buffer =
        (next.clCreateBufferWithProperties)(context, properties, flags, bytes, host, status);
    add_buffer(next, context, buffer, bytes)
}

pub(super) extern "C-unwind" fn allocate_shared<const LOADER: usize>(
    context: Handle,
    flags: u64,
    bytes: usize,
    alignment: u32,
) -> Handle {
    let next = next(LOADER);
    let address = (next.clSVMAlloc)(context, flags, bytes, alignment);
    guarded(|| {
        let address = address.non_null()?;
        let allocation = record_allocation(next, context, bytes)?;
        SHARED.lock().insert(address, allocation)
    });
    address
}

pub(super) extern "C-unwind" fn free_shared<const LOADER: usize>(context: Handle, address: Handle) {
    // This comes first, because another thread may get the same address as soon as it is free.
    guarded(|| SHARED.lock().remove(&address));
    (next(LOADER).clSVMFree)(context, address);
}

/// The release counts when it is enqueued. If the program gives a function, that frees the memory itself.
pub(super) extern "C-unwind" fn enqueue_free_shared<const LOADER: usize>(
    queue: Handle,
    count: u32,
    addresses: Array<Handle>,
    free: Pointer,
    data: Pointer,
    waits: u32,
    wait_list: Pointer,
    event: Out<Handle>,
) -> Status {
    let freed = guarded(|| {
        let addresses = addresses.values(if free.is_null() { count as usize } else { 0 });
        Vec::from_iter(addresses.filter_map(|address| SHARED.lock().remove_entry(&address)))
    });
    let enqueue = next(LOADER).clEnqueueSVMFree;
    let status = enqueue(queue, count, addresses, free, data, waits, wait_list, event);
    guarded(|| if status == CL_SUCCESS { drop(freed) } else { SHARED.lock().extend(freed) });
    status
}

/// Shared virtual memory counts as the device's, and any other memory as the host's.
pub(super) fn direction(from: Handle, to: Handle) -> Direction {
    let shared = SHARED.lock();
    let is_shared = |address: Handle| {
        let before = shared.range(..=address).next_back();
        before
            .is_some_and(|(start, allocation)| ((address.0 - start.0) as u64) < allocation.bytes())
    };
    match (is_shared(from), is_shared(to)) {
        (false, false) => Direction::HostToHost,
        (false, true) => Direction::HostToDevice,
        (true, false) => Direction::DeviceToHost,
        (true, true) => Direction::DeviceToDevice,
    }
}

pub(super) fn after_fork() {
    BUFFERS.abandon();
    SHARED.abandon_if_locked();
}
