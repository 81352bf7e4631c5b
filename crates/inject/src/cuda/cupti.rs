//! Finds and loads NVIDIA's CUPTI library, and wraps its functions.
#![allow(unsafe_code)]

use std::env;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use super::abi::{self, Handle};

const VARIABLE: &str = "RINGTAP_CUPTI";
/// The Python hooks set it, to the directories in which the program's own packages have CUPTI.
const OF_PYTHON: &str = "_RINGTAP_CUPTI_OF_PYTHON";
/// The major versions of CUDA whose records [`abi`] describes, newest first.
const MAJORS: [u32; 2] = [13, 12];

pub(super) type OnCall = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
pub(super) type OnRequest = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub(super) type OnReturn = unsafe extern "C" fn(Handle, u32, *mut u8, usize, usize);

/// A function of CUPTI that has failed, and its `CUptiResult`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Failure {
    pub(super) function: &'static str,
    pub(super) result: u32,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The library's functions. It is never unloaded.
        #[allow(non_snake_case)]
        pub(super) struct Cupti {
            version: u32,
            $($name: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        impl Cupti {
            fn in_library(library: NonNull<c_void>) -> Result<Self, String> {
                Ok(Self { version: 0, $($name: {
                    let name = concat!(stringify!($name), "\0");
                    // SAFETY: the handle is open, and the name ends with a NUL.
                    let found = unsafe { libc::dlsym(library.as_ptr(), name.as_ptr().cast()) };
                    let found = NonNull::new(found).ok_or(concat!("it lacks ", stringify!($name)))?;
                    // SAFETY: CUPTI's function of this name has this type in every release.
                    unsafe {
                        std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn($($argument),*) -> u32>(found)
                    }
                },)* })
            }
        }
    };
}

functions! {
    cuptiGetVersion(&mut u32);
    cuptiGetResultString(u32, &mut *const c_char);
    cuptiSubscribe(&mut Handle, OnCall, *mut c_void);
    cuptiUnsubscribe(Handle);
    cuptiEnableCallback(u32, Handle, u32, u32);
    cuptiGetDeviceId(Handle, &mut u32);
    cuptiGetStreamIdEx(Handle, Handle, u8, &mut u32);
    cuptiActivityRegisterTimestampCallback(extern "C" fn() -> u64);
    cuptiActivityRegisterCallbacks(OnRequest, OnReturn);
    cuptiActivitySetAttribute(u32, &mut usize, &mut usize);
    cuptiActivityEnable(u32);
    cuptiActivityDisable(u32);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*mut u8, usize, &mut *const u32);
    cuptiActivityGetNumDroppedRecords(Handle, u32, &mut usize);
}

/// Calls a function whose arguments are plain values, references and callbacks.
macro_rules! call {
    ($cupti:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: the references outlive the call, and the callbacks stay loaded. A handle is one that
        // CUPTI or the program's current call has given.
        match unsafe { ($cupti.$name)($($argument),*) } {
            abi::SUCCESS => Ok(()),
            result => Err(Failure { function: stringify!($name), result }),
        }
    };
}

impl Cupti {
    /// Loads the library. An error says why there is none.
    pub(super) fn load() -> Result<Self, String> {
        let library = match env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => open(path.as_ref(), 0)
                .ok_or_else(|| format!("{VARIABLE} can't be loaded: {}", loader_error()))?,
            None => find().ok_or_else(|| {
                format!(
                    "there is no libcupti.so.12 or libcupti.so.13, so set {VARIABLE} to its path"
                )
            })?,
        };
        let cupti = Self::in_library(library).map_err(|it| format!("CUPTI is too old: {it}"))?;
        let mut version = 0;
        call!(cupti.cuptiGetVersion(&mut version)).map_err(|it| cupti.describe(it))?;
        // CUDA 12 numbers the versions from 18. From 13 on, 130001 stands for 13.0.1.
        match version {
            18..=99 | 130_000..140_000 => Ok(Self { version, ..cupti }),
            _ => Err(format!("CUPTI's version {version} is not of CUDA 12 or 13")),
        }
    }

    /// Before CUDA 12.9, CUPTI can crash if it is refused a buffer, although its header allows that.
    pub(super) fn accepts_no_buffer(&self) -> bool {
        self.version >= 27
    }

    pub(super) fn describe(&self, failure: Failure) -> String {
        let mut name = std::ptr::null();
        let is_named = call!(self.cuptiGetResultString(failure.result, &mut name)).is_ok();
        // SAFETY: CUPTI returns a constant string.
        let name = is_named.then(|| unsafe { text(name) }).flatten();
        format!(
            "{} returned {}",
            failure.function,
            name.unwrap_or(failure.result.to_string().into())
        )
    }

    pub(super) fn subscribe(&self, on_call: OnCall) -> Result<Handle, Failure> {
        let mut subscriber = 0;
        call!(self.cuptiSubscribe(&mut subscriber, on_call, std::ptr::null_mut()))?;
        Ok(subscriber)
    }

    pub(super) fn unsubscribe(&self, subscriber: Handle) -> Result<(), Failure> {
        call!(self.cuptiUnsubscribe(subscriber))
    }

    pub(super) fn watch_call(
        &self,
        subscriber: Handle,
        id: u32,
        is_on: bool,
    ) -> Result<(), Failure> {
        call!(self.cuptiEnableCallback(is_on.into(), subscriber, abi::DRIVER_CALLS, id))
    }

    pub(super) fn device_of(&self, context: Handle) -> Option<u32> {
        let mut device = 0;
        call!(self.cuptiGetDeviceId(context, &mut device)).ok().map(|()| device)
    }

    /// `is_per_thread` says that a null `stream` is the calling thread's own default stream.
    pub(super) fn stream_id(
        &self,
        context: Handle,
        stream: Handle,
        is_per_thread: bool,
    ) -> Option<u32> {
        let mut id = 0;
        call!(self.cuptiGetStreamIdEx(context, stream, is_per_thread.into(), &mut id))
            .ok()
            .map(|()| id)
    }

    pub(super) fn set_clock(&self, clock: extern "C" fn() -> u64) -> Result<(), Failure> {
        call!(self.cuptiActivityRegisterTimestampCallback(clock))
    }

    pub(super) fn set_buffers(
        &self,
        request: OnRequest,
        on_return: OnReturn,
    ) -> Result<(), Failure> {
        call!(self.cuptiActivityRegisterCallbacks(request, on_return))
    }

    pub(super) fn set_attribute(&self, attribute: u32, mut value: usize) -> Result<(), Failure> {
        call!(self.cuptiActivitySetAttribute(attribute, &mut size_of::<usize>(), &mut value))
    }

    pub(super) fn enable(&self, kind: u32) -> Result<(), Failure> {
        call!(self.cuptiActivityEnable(kind))
    }

    pub(super) fn disable(&self, kind: u32) -> Result<(), Failure> {
        call!(self.cuptiActivityDisable(kind))
    }

    /// Has CUPTI return its buffers, on this thread. It does not wait for the device.
    pub(super) fn flush(&self, flags: u32) -> Result<(), Failure> {
        call!(self.cuptiActivityFlushAll(flags))
    }

    /// Returns how many records CUPTI has dropped since the last call.
    pub(super) fn take_dropped(&self) -> u64 {
        let mut dropped = 0;
        call!(self.cuptiActivityGetNumDroppedRecords(0, 0, &mut dropped))
            .map_or(0, |()| dropped as u64)
    }

    /// Returns a pointer to each record in a buffer. A record starts with its kind.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `buffer` must be records that CUPTI has written, and must outlast the iterator.
    pub(super) unsafe fn records(
        &self,
        buffer: *mut u8,
        len: usize,
    ) -> impl Iterator<Item = *const u32> {
        let mut record = std::ptr::null();
        std::iter::from_fn(move || {
            call!(self.cuptiActivityGetNextRecord(buffer, len, &mut record)).ok().map(|()| record)
        })
    }
}

/// # Safety
///
/// `text` must be null, or a string that ends with a NUL and outlives `'a`.
pub(super) unsafe fn text<'a>(text: *const c_char) -> Option<std::borrow::Cow<'a, str>> {
    // SAFETY: the caller promises that.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
}

/// The program's own library comes first. The loader would give the program any other copy of the same
/// name that was loaded before, and an older one may lack functions that the program needs.
fn find() -> Option<NonNull<c_void>> {
    let name = |major: &u32| PathBuf::from(format!("libcupti.so.{major}"));
    if let Some(loaded) = MAJORS.iter().find_map(|it| open(&name(it), libc::RTLD_NOLOAD)) {
        return Some(loaded);
    }
    let newest = driver_major().unwrap_or(u32::MAX);
    let search = |directories: Vec<PathBuf>| {
        let mut names = MAJORS.iter().filter(|major| **major <= newest).map(name);
        names.find_map(|name| directories.iter().find_map(|it| open(&it.join(&name), 0)))
    };
    let of_python = env::var_os(OF_PYTHON).and_then(|it| search(env::split_paths(&it).collect()));
    let toolkits =
        env::var_os("CUDA_HOME").map(PathBuf::from).into_iter().chain(["/usr/local/cuda".into()]);
    let in_toolkits = toolkits.flat_map(|it| [it.join("lib64"), it.join("extras/CUPTI/lib64")]);
    // The empty directory stands for the loader's own search.
    of_python.or_else(|| search([PathBuf::new()].into_iter().chain(in_toolkits).collect()))
}

/// Returns the newest major version of CUDA that the driver can run.
fn driver_major() -> Option<u32> {
    let driver = open("libcuda.so.1".as_ref(), libc::RTLD_NOLOAD)?;
    let mut version: c_int = 0;
    // SAFETY: the handle is open. The function has this type, and works before the driver has started.
    unsafe {
        let function = NonNull::new(libc::dlsym(driver.as_ptr(), c"cuDriverGetVersion".as_ptr()))?;
        std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn(&mut c_int) -> u32>(function)(
            &mut version,
        );
    }
    (version > 0).then_some(version as u32 / 1000)
}

fn open(path: &Path, flags: c_int) -> Option<NonNull<c_void>> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: the path ends with a NUL. Loading CUPTI here is what NVIDIA's own injected tools do.
    NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL | flags) })
}

fn loader_error() -> String {
    // SAFETY: the message is null or a string, and lasts until this thread next calls the loader.
    unsafe { text(libc::dlerror()) }.unwrap_or_default().into_owned()
}
