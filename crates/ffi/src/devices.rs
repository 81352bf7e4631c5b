//! Records launches on devices. On a ring that was opened with RINGTAP_EVENTS, nothing is recorded.

use ::ringtap_writer::device::{Device, Direction, Launch};

use crate::boundary::*;
use crate::events::ringtap_writer;

/// The directions of a copy, for ringtap_device_copy.
pub const RINGTAP_HOST_TO_DEVICE: u32 = 0;
pub const RINGTAP_DEVICE_TO_HOST: u32 = 1;
pub const RINGTAP_DEVICE_TO_DEVICE: u32 = 2;
pub const RINGTAP_PEER_TO_PEER: u32 = 3;
pub const RINGTAP_HOST_TO_HOST: u32 = 4;

/// A device that runs work asynchronously, such as a GPU, from ringtap_device_open.
pub struct ringtap_device(Device);

/// An execution that has been launched on a device. Finish or refuse it exactly once, on any thread.
pub struct ringtap_launch(Launch);

/// Returns a handle to the device with this name, such as "npu:0", and adds the device to the ring
/// if it is new. Free the handle with ringtap_device_close. Returns null if `writer` is null.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_open(
    writer: Option<&ringtap_writer>,
    name: ringtap_text,
) -> Option<Box<ringtap_device>> {
    guarded(|| Some(Box::new(ringtap_device(writer?.0.kernels.device(&name.get())))))
}

/// Frees a device's handle. The device stays in the ring, and its launches can still be finished.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_close(device: Option<Box<ringtap_device>>) {
    guarded(|| drop(device));
}

fn start(
    device: Option<&ringtap_device>,
    launch: impl FnOnce(&Device) -> Launch,
) -> Option<Box<ringtap_launch>> {
    guarded(|| Some(Box::new(ringtap_launch(launch(&device?.0)))))
}

fn with_device(device: Option<&ringtap_device>, work: impl FnOnce(&Device)) {
    if let Some(device) = device {
        guarded(|| work(&device.0));
    }
}

fn end(launch: Option<Box<ringtap_launch>>, finish: impl FnOnce(Launch)) {
    if let Some(launch) = launch {
        guarded(|| finish(launch.0));
    }
}

/// Records that the calling thread launches a kernel on the stream with this number. Call it just
/// before you queue the kernel, and finish the result when you learn that the kernel has ended.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_launch(
    device: Option<&ringtap_device>,
    stream: u32,
    kernel_id: ringtap_text,
) -> Option<Box<ringtap_launch>> {
    start(device, |device| device.launch(stream, &kernel_id.get()))
}

/// Records the launch of a copy, as a kernel that is named after its direction, such as
/// "copy_host_to_device". If `direction` is unknown, it returns null and sets the last error.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_copy(
    device: Option<&ringtap_device>,
    stream: u32,
    direction: u32,
    bytes: u64,
) -> Option<Box<ringtap_launch>> {
    let Some(&known) = Direction::ALL.get(direction as usize) else {
        fail(RINGTAP_ERROR_INVALID, &format!("{direction} is not the direction of a copy"));
        return None;
    };
    start(device, |device| device.copy(stream, known, bytes))
}

/// Records the launch of a fill, such as a memset, as the kernel "fill_memory".
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_fill(
    device: Option<&ringtap_device>,
    stream: u32,
    bytes: u64,
) -> Option<Box<ringtap_launch>> {
    start(device, |device| device.fill(stream, bytes))
}

/// Records an allocation of the device's memory, in the totals of the kernel "NAME memory".
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_record_allocation(device: Option<&ringtap_device>, bytes: u64) {
    with_device(device, |device| device.record_allocation(bytes));
}

/// Records that some of the device's memory was freed.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_record_deallocation(device: Option<&ringtap_device>, bytes: u64) {
    with_device(device, |device| device.record_deallocation(bytes));
}

/// Says that the device's clock now reads `device_now_ns`. The times that this handle's launches
/// are given from then on are on that clock. Until then they are on CLOCK_BOOTTIME. Two clocks
/// drift apart, so call it again now and then.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_align_clock(device: Option<&ringtap_device>, device_now_ns: u64) {
    with_device(device, |device| device.align_clock(device_now_ns));
}

/// Says that you call ringtap_launch_running for every execution that begins to run. Readers then
/// know that the other open launches are only waiting for their turn.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_device_report_starts(device: Option<&ringtap_device>) {
    with_device(device, Device::report_starts);
}

/// Records that the execution has just begun to run.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_launch_running(launch: Option<&mut ringtap_launch>) {
    if let Some(launch) = launch {
        guarded(|| launch.0.running());
    }
}

/// Records that the execution has been running since a time on the device's clock.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_launch_running_since(launch: Option<&mut ringtap_launch>, start_ns: u64) {
    if let Some(launch) = launch {
        guarded(|| launch.0.running_since(start_ns));
    }
}

/// Ends the execution now, and frees its handle. Its duration is the time since it was seen
/// running, or else since its launch.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_launch_finish(launch: Option<Box<ringtap_launch>>, success: bool) {
    end(launch, |launch| launch.finish(success));
}

/// Ends an execution that ran between two times on the device's clock, and frees its handle.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_launch_finish_between(
    launch: Option<Box<ringtap_launch>>,
    start_ns: u64,
    end_ns: u64,
    success: bool,
) {
    end(launch, |launch| launch.finish_between(start_ns, end_ns, success));
}

/// Ends the record of an execution whose times and outcome will not be known, and frees its handle.
/// Readers show it as `unobserved`, and the kernel's totals leave it out.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_launch_finish_unobserved(launch: Option<Box<ringtap_launch>>) {
    end(launch, Launch::finish_unobserved);
}

/// Ends an execution that failed without running, as when the runtime refuses its launch. It frees
/// the handle.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_launch_refuse(launch: Option<Box<ringtap_launch>>) {
    end(launch, Launch::refuse);
}
