//! A layer for OpenCL's loader, which records kernels, transfers and allocations.
//!
//! The loader gives the layer a table of the functions below it, and gets back a table in which some are
//! replaced. Start with `enqueue.rs`, which records a launch, and `commands.rs`, which records its end.
//!
//! The layer never calls `report_starts`. It can ask to hear of a command's start only after the call that
//! enqueues it has returned. By then the command may have crashed the process, and a blocking one is over.
#![allow(unsafe_code)]

mod abi;
mod clock;
mod commands;
mod devices;
mod enqueue;
mod events;
mod gates;
mod locks;
mod memory;
mod query;
mod queues;

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use ringtap_writer::WarnOnce;

use self::abi::{
    Answer, Array, CL_INVALID_VALUE, CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME,
    CL_SUCCESS, Dispatch, Function, Out, Status,
};
use crate::{guarded, process};

/// A process can have several loaders, because a Python wheel may bring its own. They share this library,
/// and a call doesn't say which one it came from. So each loader gets its own copy of the replacements.
const REPLACEMENTS: [fn(Dispatch) -> Dispatch; 4] =
    [replace::<0>, replace::<1>, replace::<2>, replace::<3>];

/// The functions below the layer, for each loader.
static NEXT: [OnceLock<Dispatch>; REPLACEMENTS.len()] = [const { OnceLock::new() }; _];
/// It guards no other data.
static LOADERS: AtomicUsize = AtomicUsize::new(0);

fn next(loader: usize) -> &'static Dispatch {
    // It never waits, because the cell is filled before the loader gets the replacements.
    NEXT[loader].wait()
}

fn replace<const LOADER: usize>(next: Dispatch) -> Dispatch {
    enqueue::install::<LOADER>(Dispatch {
        clCreateCommandQueue: queues::create::<LOADER>,
        clCreateCommandQueueWithProperties: queues::create_with_properties::<LOADER>,
        clRetainCommandQueue: queues::retain::<LOADER>,
        clReleaseCommandQueue: queues::release::<LOADER>,
        clGetCommandQueueInfo: queues::get_info::<LOADER>,
        clSetCommandQueueProperty: queues::set_property::<LOADER>,
        clFinish: events::finish::<LOADER>,
        clWaitForEvents: events::wait::<LOADER>,
        clSetUserEventStatus: events::set_user_status::<LOADER>,
        clGetEventInfo: events::get_info::<LOADER>,
        clGetEventProfilingInfo: events::get_profiling_info::<LOADER>,
        clCreateBuffer: memory::create_buffer::<LOADER>,
        clCreateBufferWithProperties: memory::create_buffer_with_properties::<LOADER>,
        clSVMAlloc: memory::allocate_shared::<LOADER>,
        clSVMFree: memory::free_shared::<LOADER>,
        clEnqueueSVMFree: memory::enqueue_free_shared::<LOADER>,
        ..next
    })
}

/// Tells the loader the layer's version or its name.
#[cfg_attr(ringtap_library, unsafe(export_name = "clGetLayerInfo"))]
pub extern "C" fn get_info(name: u32, room: usize, value: Out<u8>, size: Out<usize>) -> Status {
    let answer = Answer { room, value, size };
    match name {
        CL_LAYER_API_VERSION => answer.give(&[CL_LAYER_API_VERSION_100]),
        CL_LAYER_NAME => answer.give(c"ringtap".to_bytes_with_nul()),
        _ => CL_INVALID_VALUE,
    }
}

/// Takes the table below the layer, and returns the layer's own. After an error, the loader goes on
/// without the layer.
#[cfg_attr(ringtap_library, unsafe(export_name = "clInitLayer"))]
pub extern "C" fn initialize(
    len: u32,
    below: Array<Function>,
    own_len: Out<u32>,
    own: Out<*const Function>,
) -> Status {
    let Some(table) = guarded(|| add_loader(below.values(len as usize).collect())) else {
        return CL_INVALID_VALUE;
    };
    own_len.set(len);
    own.set(table.as_ptr());
    CL_SUCCESS
}

/// Does what [`initialize`] does, for newer loaders. No properties are defined yet.
#[cfg_attr(ringtap_library, unsafe(export_name = "clInitLayerWithProperties"))]
pub extern "C" fn initialize_with_properties(
    len: u32,
    below: Array<Function>,
    own_len: Out<u32>,
    own: Out<*const Function>,
    _properties: Array<u64>,
) -> Status {
    initialize(len, below, own_len, own)
}

/// A newer loader calls this as the process exits.
#[cfg_attr(ringtap_library, unsafe(export_name = "clDeinitLayer"))]
pub extern "C" fn deinitialize() -> Status {
    commands::stop();
    CL_SUCCESS
}

fn add_loader(mut table: Vec<Function>) -> Option<&'static [Function]> {
    static WARNING: WarnOnce = WarnOnce::new();
    let Some(next) = Dispatch::from_table(&table) else {
        WARNING.warn(format_args!("OpenCL won't be recorded: its loader is older than OpenCL 3.0"));
        return None;
    };
    let loader = LOADERS.fetch_add(1, Ordering::Relaxed);
    let Some(replace) = REPLACEMENTS.get(loader) else {
        let most = REPLACEMENTS.len();
        WARNING
            .warn(format_args!("only the first {most} of a process's OpenCL loaders are recorded"));
        return None;
    };
    NEXT[loader].set(next).ok()?;
    // Callbacks and the exit handler run this code and call the loader's, even after a `dlclose`.
    process::keep_loaded(after_fork as *const c_void);
    process::keep_loaded(next.clGetEventInfo as *const c_void);
    if loader == 0 {
        process::call_in_forked_child(after_fork);
    }
    replace(next).store(&mut table);
    Some(table.leak())
}

extern "C" fn after_fork() {
    commands::after_fork();
    devices::after_fork();
    gates::after_fork();
    memory::after_fork();
    queues::after_fork();
}
