//! The functions that enqueue kernels, copies and fills.

use ringtap_writer::device::Direction::{DeviceToDevice, DeviceToHost, HostToDevice};
use ringtap_writer::device::{Device, Direction, Launch};

use super::abi::{
    Array, CL_KERNEL_FUNCTION_NAME, CL_SUCCESS, Dispatch, Handle, Out, Pointer, Status,
};
use super::locks::InCall;
use super::{commands, gates, memory, next, query, queues};
use crate::guarded;

/// The id of every native kernel, which has an address but no name.
const NATIVE_KERNEL_ID: &str = "native_kernel";

/// What a command is recorded in.
struct Target<'a> {
    next: &'a Dispatch,
    device: Device,
    stream: u32,
}

impl Target<'_> {
    fn kernel(&self, kernel: Handle) -> Option<Launch> {
        // Asking each time is cheap, and stays right when a new kernel gets an old one's handle.
        let name = query::text(self.next.clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME)?;
        Some(self.device.launch(self.stream, &name))
    }

    fn copy(&self, direction: Direction, bytes: usize) -> Option<Launch> {
        Some(self.device.copy(self.stream, direction, bytes as u64))
    }

    fn fill(&self, bytes: usize) -> Option<Launch> {
        Some(self.device.fill(self.stream, bytes as u64))
    }
}

/// Records the launch, and only then lets `enqueue` make the command, which may run at once.
fn record(
    next: &'static Dispatch,
    queue: Handle,
    is_blocking: bool,
    (waits, wait_list): (u32, Array<Handle>),
    event: Out<Handle>,
    launch: &dyn Fn(Target) -> Option<Launch>,
    enqueue: &dyn Fn(Out<Handle>) -> Status,
) -> Status {
    let _in_call = InCall::mark();
    let launched = guarded(|| {
        let stream = queues::stream(next, queue)?;
        let target = Target { next, device: stream.device.recorder(), stream: stream.number };
        let is_recorded = |launch: &Launch| launch.launched_ns() != 0;
        Some((stream, launch(target).filter(is_recorded)?))
    });
    let Some((stream, launch)) = launched else { return enqueue(event) };
    let mut own_event = Handle::NULL;
    let place = if event.is_null() { Out::to(&mut own_event) } else { event };
    let status = enqueue(place);
    guarded(|| {
        if status != CL_SUCCESS {
            return launch.refuse();
        }
        for awaited in wait_list.values(waits as usize) {
            gates::note_wait(next, stream.device, awaited);
        }
        if let Some(made) = place.get().and_then(Handle::non_null)
            && (event.is_null() || (next.clRetainEvent)(made) == CL_SUCCESS)
        {
            commands::watch(next, stream, made, launch, is_blocking);
        }
    });
    status
}

/// Returns the bytes in a region of a width, a height and a depth.
fn volume(region: Array<usize>) -> usize {
    region.values(3).reduce(usize::saturating_mul).unwrap_or(0)
}

/// Defines each replacement, and [`install`]. Every such function takes a queue, then the arguments that
/// are listed, and then a wait list and a place for an event.
macro_rules! replacements {
    ($(
        $name:ident($($argument:ident: $type:ty),*) $(blocks if $blocking:ident)? => $launch:expr;
    )*) => {
        $(
            #[allow(non_snake_case)]
            extern "C-unwind" fn $name<const LOADER: usize>(
                queue: Handle,
                $($argument: $type,)*
                waits: u32,
                wait_list: Array<Handle>,
                event: Out<Handle>,
            ) -> Status {
                let next = next(LOADER);
                let is_blocking = false $(|| $blocking != 0)?;
                record(next, queue, is_blocking, (waits, wait_list), event, &$launch, &|event| {
                    (next.$name)(queue, $($argument,)* waits, wait_list, event)
                })
            }
        )*

        pub(super) fn install<const LOADER: usize>(functions: Dispatch) -> Dispatch {
            Dispatch { $($name: $name::<LOADER>,)* ..functions }
        }
    };
}

replacements! {
    clEnqueueNDRangeKernel(
        kernel: Handle, dimensions: u32, offset: Pointer, global: Pointer, local: Pointer
    ) => |on| on.kernel(kernel);

    clEnqueueTask(kernel: Handle) => |on| on.kernel(kernel);

    clEnqueueNativeKernel(
        function: Pointer, arguments: Pointer, size: usize, count: u32, buffers: Pointer,
        places: Pointer
    ) => |on| Some(on.device.launch(on.stream, NATIVE_KERNEL_ID));

    clEnqueueReadBuffer(
        buffer: Handle, blocking: u32, offset: usize, bytes: usize, host: Pointer
    ) blocks if blocking => |on| on.copy(DeviceToHost, bytes);

    clEnqueueWriteBuffer(
        buffer: Handle, blocking: u32, offset: usize, bytes: usize, host: Pointer
    ) blocks if blocking => |on| on.copy(HostToDevice, bytes);

    clEnqueueCopyBuffer(
        from: Handle, to: Handle, from_offset: usize, to_offset: usize, bytes: usize
    ) => |on| on.copy(DeviceToDevice, bytes);

    clEnqueueReadBufferRect(
        buffer: Handle, blocking: u32, origin: Pointer, host_origin: Pointer, region: Array<usize>,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Pointer
    ) blocks if blocking => |on| on.copy(DeviceToHost, volume(region));

    clEnqueueWriteBufferRect(
        buffer: Handle, blocking: u32, origin: Pointer, host_origin: Pointer, region: Array<usize>,
        row: usize, slice: usize, host_row: usize, host_slice: usize, host: Pointer
    ) blocks if blocking => |on| on.copy(HostToDevice, volume(region));

    clEnqueueCopyBufferRect(
        from: Handle, to: Handle, from_origin: Pointer, to_origin: Pointer, region: Array<usize>,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize
    ) => |on| on.copy(DeviceToDevice, volume(region));

    clEnqueueFillBuffer(
        buffer: Handle, pattern: Pointer, pattern_size: usize, offset: usize, bytes: usize
    ) => |on| on.fill(bytes);

    clEnqueueSVMMemcpy(
        blocking: u32, to: Handle, from: Handle, bytes: usize
    ) blocks if blocking => |on| on.copy(memory::direction(from, to), bytes);

    clEnqueueSVMMemFill(
        address: Handle, pattern: Pointer, pattern_size: usize, bytes: usize
    ) => |on| on.fill(bytes);
}
