//! OpenCL's types, constants and table of functions, and safe views of what a program passes.
//!
//! A pointer here comes from the program, or from a reference that outlasts the call. OpenCL requires
//! that it is null or valid during the call. Each `unsafe` block relies on that.
//!
//! The tests compare each place and each `CL_` constant in this file with Khronos's headers.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

pub(super) type Status = i32;
/// An argument that is only passed on.
pub(super) type Pointer = *const c_void;
/// An entry of a loader's table.
pub(super) type Function = Option<extern "C-unwind" fn()>;

pub(super) const CL_SUCCESS: Status = 0;
pub(super) const CL_PROFILING_INFO_NOT_AVAILABLE: Status = -7;
pub(super) const CL_INVALID_VALUE: Status = -30;
pub(super) const CL_COMPLETE: Status = 0;
pub(super) const CL_RUNNING: Status = 1;
pub(super) const CL_DEVICE_TYPE_ALL: u64 = 0xFFFF_FFFF;
pub(super) const CL_DEVICE_PLATFORM: u32 = 0x1031;
pub(super) const CL_DEVICE_PARENT_DEVICE: u32 = 0x1042;
pub(super) const CL_CONTEXT_DEVICES: u32 = 0x1081;
pub(super) const CL_QUEUE_DEVICE: u32 = 0x1091;
pub(super) const CL_QUEUE_PROPERTIES: u32 = 0x1093;
pub(super) const CL_QUEUE_PROPERTIES_ARRAY: u32 = 0x1098;
pub(super) const CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE: u64 = 1;
pub(super) const CL_QUEUE_PROFILING_ENABLE: u64 = 2;
pub(super) const CL_QUEUE_ON_DEVICE: u64 = 4;
pub(super) const CL_KERNEL_FUNCTION_NAME: u32 = 0x1190;
pub(super) const CL_EVENT_COMMAND_QUEUE: u32 = 0x11D0;
pub(super) const CL_EVENT_COMMAND_TYPE: u32 = 0x11D1;
pub(super) const CL_EVENT_REFERENCE_COUNT: u32 = 0x11D2;
pub(super) const CL_EVENT_COMMAND_EXECUTION_STATUS: u32 = 0x11D3;
pub(super) const CL_COMMAND_USER: u32 = 0x1204;
pub(super) const CL_PROFILING_COMMAND_QUEUED: u32 = 0x1280;
pub(super) const CL_PROFILING_COMMAND_START: u32 = 0x1282;
pub(super) const CL_PROFILING_COMMAND_END: u32 = 0x1283;
pub(super) const CL_LAYER_API_VERSION: u32 = 0x4240;
pub(super) const CL_LAYER_NAME: u32 = 0x4241;
pub(super) const CL_LAYER_API_VERSION_100: u32 = 100;

/// The address of one of the runtime's objects, or of shared virtual memory. It is never followed here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) usize);

impl Handle {
    pub(super) const NULL: Self = Self(0);

    pub(super) fn non_null(self) -> Option<Self> {
        (self != Self::NULL).then_some(self)
    }
}

/// A type for which any bytes are a valid value.
pub(super) trait Plain: Copy + Default {}

impl Plain for u8 {}
impl Plain for i32 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for usize {}
impl Plain for Handle {}

/// Where a function returns a value, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<'a, T>(*mut T, PhantomData<&'a ()>);

impl<'a, T: Copy> Out<'a, T> {
    pub(super) const NULL: Self = Self(null_mut(), PhantomData);

    pub(super) fn to(place: &'a mut T) -> Self {
        Self(place, PhantomData)
    }

    pub(super) fn to_all(places: &'a mut [T]) -> Self {
        Self(places.as_mut_ptr(), PhantomData)
    }

    pub(super) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Returns what a successful call has stored.
    pub(super) fn get(self) -> Option<T> {
        // SAFETY: see the module's comment.
        (!self.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    pub(super) fn set(self, value: T) {
        if !self.is_null() {
            // SAFETY: see the module's comment.
            unsafe { self.0.write_unaligned(value) };
        }
    }
}

/// The last three arguments of a function such as `clGetEventInfo`.
#[derive(Clone, Copy)]
pub(super) struct Answer<'a> {
    pub(super) room: usize,
    pub(super) value: Out<'a, u8>,
    pub(super) size: Out<'a, usize>,
}

impl<'a> Answer<'a> {
    pub(super) fn into_all<T: Plain>(values: &'a mut [T], size: Out<'a, usize>) -> Self {
        Self {
            room: size_of_val(values),
            value: Out(values.as_mut_ptr().cast(), PhantomData),
            size,
        }
    }

    /// Returns where the value is, if the caller gave room for a `T`.
    pub(super) fn value_as<T: Plain>(self) -> Out<'a, T> {
        if self.room < size_of::<T>() { Out::NULL } else { Out(self.value.0.cast(), PhantomData) }
    }

    /// Answers as a runtime would.
    pub(super) fn give<T: Plain>(self, values: &[T]) -> Status {
        let size = size_of_val(values);
        if !self.value.is_null() {
            if self.room < size {
                return CL_INVALID_VALUE;
            }
            // SAFETY: the caller has given room for `size` bytes, and `values` is the layer's own.
            unsafe { self.value.0.copy_from_nonoverlapping(values.as_ptr().cast(), size) };
        }
        self.size.set(size);
        CL_SUCCESS
    }
}

/// An array whose length is given in some other way, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array<'a, T>(*const T, PhantomData<&'a ()>);

impl<'a, T: Copy> Array<'a, T> {
    pub(super) fn of(values: &'a [T]) -> Self {
        Self(values.as_ptr(), PhantomData)
    }

    /// Returns the first `len` values, or none if the array is null.
    pub(super) fn values(self, len: usize) -> impl Iterator<Item = T> {
        // SAFETY: see the module's comment. `len` is the length that OpenCL specifies for the argument.
        (0..if self.0.is_null() { 0 } else { len }).map(move |at| unsafe { self.0.add(at).read() })
    }
}

impl Array<'_, u64> {
    /// Returns a list of keys and values, with the 0 that ends it. It is empty if the array is null.
    pub(super) fn properties(self) -> Vec<u64> {
        let mut list = Vec::new();
        for word in self.values(usize::MAX) {
            list.push(word);
            if word == 0 && list.len() % 2 == 1 {
                break;
            }
        }
        list
    }
}

/// A function such as `clGetEventInfo`.
pub(super) type GetInfo = extern "C-unwind" fn(Handle, u32, usize, Out<u8>, Out<usize>) -> Status;
type EventCallback = extern "C" fn(Handle, Status, usize);
type BufferCallback = extern "C" fn(Handle, usize);

macro_rules! dispatch {
    ($($place:literal $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions of `cl_icd_dispatch` that the layer calls or replaces. They may unwind, because
        /// a thread can be cancelled while it waits in one.
        #[derive(Clone, Copy)]
        #[allow(non_snake_case)]
        pub(super) struct Dispatch {
            $(pub(super) $name: extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
        }

        impl Dispatch {
            /// Returns `None` if the table lacks one of the functions.
            pub(super) fn from_table(table: &[Function]) -> Option<Self> {
                // SAFETY: the function at each place has that place's signature.
                Some(unsafe {
                    Self {
                        $($name: std::mem::transmute::<
                            extern "C-unwind" fn(),
                            extern "C-unwind" fn($($argument),*) $(-> $result)?,
                        >((*table.get($place)?)?),)*
                    }
                })
            }

            /// Puts the functions in a table that [`from_table`](Self::from_table) has accepted.
            pub(super) fn store(&self, table: &mut [Function]) {
                // SAFETY: a loader calls the function at each place with that place's signature.
                $(table[$place] = Some(unsafe {
                    std::mem::transmute::<*const (), extern "C-unwind" fn()>(self.$name as *const ())
                });)*
            }
        }
    };
}

dispatch! {
    2 clGetDeviceIDs(Handle, u64, u32, Out<Handle>, Out<u32>) -> Status;
    3 clGetDeviceInfo(Handle, u32, usize, Out<u8>, Out<usize>) -> Status;
    8 clGetContextInfo(Handle, u32, usize, Out<u8>, Out<usize>) -> Status;
    9 clCreateCommandQueue(Handle, Handle, u64, Out<Status>) -> Handle;
    10 clRetainCommandQueue(Handle) -> Status;
    11 clReleaseCommandQueue(Handle) -> Status;
    12 clGetCommandQueueInfo(Handle, u32, usize, Out<u8>, Out<usize>) -> Status;
    13 clSetCommandQueueProperty(Handle, u64, u32, Out<u64>) -> Status;
    14 clCreateBuffer(Handle, u64, usize, Pointer, Out<Status>) -> Handle;
    39 clGetKernelInfo(Handle, u32, usize, Out<u8>, Out<usize>) -> Status;
    41 clWaitForEvents(u32, Array<Handle>) -> Status;
    42 clGetEventInfo(Handle, u32, usize, Out<u8>, Out<usize>) -> Status;
    43 clRetainEvent(Handle) -> Status;
    44 clReleaseEvent(Handle) -> Status;
    45 clGetEventProfilingInfo(Handle, u32, usize, Out<u8>, Out<usize>) -> Status;
    47 clFinish(Handle) -> Status;
    48 clEnqueueReadBuffer(Handle, Handle, u32, usize, usize, Pointer, u32, Array<Handle>, Out<Handle>)
        -> Status;
    49 clEnqueueWriteBuffer(Handle, Handle, u32, usize, usize, Pointer, u32, Array<Handle>, Out<Handle>)
        -> Status;
    50 clEnqueueCopyBuffer(Handle, Handle, Handle, usize, usize, usize, u32, Array<Handle>, Out<Handle>)
        -> Status;
    59 clEnqueueNDRangeKernel(Handle, Handle, u32, Pointer, Pointer, Pointer, u32,
        Array<Handle>, Out<Handle>) -> Status;
    60 clEnqueueTask(Handle, Handle, u32, Array<Handle>, Out<Handle>) -> Status;
    61 clEnqueueNativeKernel(Handle, Pointer, Pointer, usize, u32, Pointer, Pointer, u32,
        Array<Handle>, Out<Handle>) -> Status;
    81 clSetEventCallback(Handle, Status, EventCallback, usize) -> Status;
    83 clSetMemObjectDestructorCallback(Handle, BufferCallback, usize) -> Status;
    85 clSetUserEventStatus(Handle, Status) -> Status;
    86 clEnqueueReadBufferRect(Handle, Handle, u32, Pointer, Pointer, Array<usize>, usize, usize,
        usize, usize, Pointer, u32, Array<Handle>, Out<Handle>) -> Status;
    87 clEnqueueWriteBufferRect(Handle, Handle, u32, Pointer, Pointer, Array<usize>, usize, usize,
        usize, usize, Pointer, u32, Array<Handle>, Out<Handle>) -> Status;
    88 clEnqueueCopyBufferRect(Handle, Handle, Handle, Pointer, Pointer, Array<usize>, usize, usize,
        usize, usize, u32, Array<Handle>, Out<Handle>) -> Status;
    102 clEnqueueFillBuffer(Handle, Handle, Pointer, usize, usize, usize, u32, Array<Handle>, Out<Handle>)
        -> Status;
    123 clCreateCommandQueueWithProperties(Handle, Handle, Array<u64>, Out<Status>) -> Handle;
    126 clSVMAlloc(Handle, u64, usize, u32) -> Handle;
    127 clSVMFree(Handle, Handle);
    128 clEnqueueSVMFree(Handle, u32, Array<Handle>, Pointer, Pointer, u32, Pointer, Out<Handle>)
        -> Status;
    129 clEnqueueSVMMemcpy(Handle, u32, Handle, Handle, usize, u32, Array<Handle>, Out<Handle>) -> Status;
    130 clEnqueueSVMMemFill(Handle, Handle, Pointer, usize, usize, u32, Array<Handle>, Out<Handle>)
        -> Status;
    146 clCreateBufferWithProperties(Handle, Pointer, u64, usize, Pointer, Out<Status>) -> Handle;
}
