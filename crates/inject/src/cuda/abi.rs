//! The numbers and the structures of CUPTI's interface that this library uses.
//!
//! A structure has only its leading fields, which are the same in every release of CUDA 12 and 13.
//! [`expectations`] lists them all, so that a test can check them against NVIDIA's headers.

use std::ffi::{c_char, c_void};

/// Defines constants, and lists each with its name in NVIDIA's headers.
macro_rules! constants {
    ($($name:ident = $value:literal is $c_name:ident,)*) => {
        $(pub(super) const $name: u32 = $value;)*
        const CONSTANTS: &[(&str, u32)] = &[$((stringify!($c_name), $name)),*];
    };
}

/// Defines structures, and lists the offset and the size of each field that has a name in the headers.
macro_rules! structures {
    ($($name:ident is $c_name:ident { $($field:ident: $type:ty $(as $($c_field:ident).+)?,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(super) struct $name { $(pub(super) $field: $type),* }
        )*
        const FIELDS: &[(&str, &[&str], usize, usize)] = &[$($((
            stringify!($c_name),
            &[$(stringify!($($c_field).+))?],
            std::mem::offset_of!($name, $field),
            size_of::<$type>(),
        ),)*)*];
    };
}

constants! {
    SUCCESS = 0 is CUPTI_SUCCESS,
    ALREADY_SUBSCRIBED = 39 is CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED,
    CAPTURE_ON_WRONG_THREAD = 908 is CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,

    DRIVER_CALLS = 1 is CUPTI_CB_DOMAIN_DRIVER_API,
    CALL_ENTERED = 0 is CUPTI_API_ENTER,
    FLUSH_FORCED = 1 is CUPTI_ACTIVITY_FLAG_FLUSH_FORCED,
    MAX_DEVICE_BUFFERS = 2 is CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT,

    COPY_RECORD = 1 is CUPTI_ACTIVITY_KIND_MEMCPY,
    FILL_RECORD = 2 is CUPTI_ACTIVITY_KIND_MEMSET,
    KERNEL_RECORD = 10 is CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    PEER_COPY_RECORD = 22 is CUPTI_ACTIVITY_KIND_MEMCPY2,
    GRAPH_RECORD = 51 is CUPTI_ACTIVITY_KIND_GRAPH_TRACE,

    HOST_TO_DEVICE = 1 is CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
    DEVICE_TO_HOST = 2 is CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
    HOST_TO_ARRAY = 3 is CUPTI_ACTIVITY_MEMCPY_KIND_HTOA,
    ARRAY_TO_HOST = 4 is CUPTI_ACTIVITY_MEMCPY_KIND_ATOH,
    HOST_TO_HOST = 9 is CUPTI_ACTIVITY_MEMCPY_KIND_HTOH,
    PEER_TO_PEER = 10 is CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,

    ON_DEVICE = 1 is CU_MEM_LOCATION_TYPE_DEVICE,
}

/// A context, a stream or a graph. This library never looks behind one.
pub(super) type Handle = usize;

structures! {
    CallData is CUpti_CallbackData {
        site: u32 as callbackSite,
        _function_name: *const c_char,
        arguments: *const c_void as functionParams,
        result: *const u32 as functionReturnValue,
        kernel_name: *const c_char as symbolName,
        context: Handle as context,
        _context_id: u32,
        _own_data: *mut u64,
        correlation: u32 as correlationId,
    }
    KernelArguments is cuLaunchKernel_params {
        _function: Handle,
        _sizes: [u32; 7],
        stream: Handle as hStream,
    }
    ConfiguredArguments is cuLaunchKernelEx_params {
        configuration: *const Configuration as config,
    }
    Configuration is CUlaunchConfig {
        _sizes: [u32; 7],
        stream: Handle as hStream,
    }
    GraphArguments is cuGraphLaunch_params {
        graph: Handle as hGraph,
        stream: Handle as hStream,
    }
    TransferArguments is cuMemcpyHtoD_v2_params {
        _target_and_source: [u64; 2],
        count: u64 as ByteCount,
    }
    AsyncTransferArguments is cuMemcpyHtoDAsync_v2_params {
        _target_and_source: [u64; 2],
        count: u64 as ByteCount,
        stream: Handle as hStream,
    }
    AllocationArguments is cuMemAlloc_v2_params {
        address: *const u64 as dptr,
        bytes: u64 as bytesize,
    }
    PitchedArguments is cuMemAllocPitch_v2_params {
        address: *const u64 as dptr,
        pitch: *const u64 as pPitch,
        _width: u64,
        height: u64 as Height,
    }
    CreationArguments is cuMemCreate_params {
        handle: *const u64 as handle,
        bytes: u64 as size,
        properties: *const MemoryProperties as prop,
    }
    MappingArguments is cuMemMap_params {
        address: u64 as ptr,
        _bytes_and_offset: [u64; 2],
        handle: u64 as handle,
    }
    UnmappingArguments is cuMemUnmap_params {
        address: u64 as ptr,
        bytes: u64 as size,
    }
    MemoryProperties is CUmemAllocationProp {
        _types: [u32; 2],
        place: u32 as location.type,
        device: u32 as location.id,
    }
    KernelRecord is CUpti_ActivityKernel {
        _header: [u32; 4],
        start: u64 as start,
        end: u64 as end,
        _completed: u64,
        device: u32 as deviceId,
        _context: u32,
        stream: u32 as streamId,
        _sizes: [u32; 10],
        correlation: u32 as correlationId,
        _grid: u64,
        name: *const c_char as name,
    }
    CopyRecord is CUpti_ActivityMemcpy {
        _kind: u32,
        direction: u8 as copyKind,
        bytes: u64 as bytes,
        start: u64 as start,
        end: u64 as end,
        device: u32 as deviceId,
        _context: u32,
        stream: u32 as streamId,
        correlation: u32 as correlationId,
    }
    FillRecord is CUpti_ActivityMemset {
        _header: [u32; 2],
        bytes: u64 as bytes,
        start: u64 as start,
        end: u64 as end,
        device: u32 as deviceId,
        _context: u32,
        stream: u32 as streamId,
        correlation: u32 as correlationId,
    }
    PeerCopyRecord is CUpti_ActivityMemcpyPtoP {
        _header: [u32; 2],
        bytes: u64 as bytes,
        start: u64 as start,
        end: u64 as end,
        device: u32 as deviceId,
        _context: u32,
        stream: u32 as streamId,
        _source_and_target: [u32; 4],
        correlation: u32 as correlationId,
    }
    GraphRecord is CUpti_ActivityGraphTrace {
        _kind: u32,
        correlation: u32 as correlationId,
        start: u64 as start,
        end: u64 as end,
        device: u32 as deviceId,
        _graph_and_context: [u32; 2],
        stream: u32 as streamId,
    }
}

/// Returns C expressions that must be true with NVIDIA's headers. A record's type stands for the newest
/// version of it in those headers.
pub fn expectations() -> Vec<String> {
    let constants = CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    let fields = FIELDS.iter().filter_map(|(structure, field, offset, size)| {
        Some(field_is(structure, field.first()?, *offset, *size))
    });
    constants.chain(fields).chain(super::calls::expectations()).collect()
}

pub(super) fn field_is(structure: &str, field: &str, offset: usize, size: usize) -> String {
    format!(
        "offsetof({structure}, {field}) == {offset} && sizeof((({structure} *)0)->{field}) == {size}"
    )
}
