//! The driver's calls that are watched, and what is recorded when the program enters and leaves each.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::offset_of;
use std::sync::atomic::Ordering;

use ringtap_writer::device::{Direction, Work, now_ns};

use super::abi::{
    self, AllocationArguments, AsyncTransferArguments, CallData, ConfiguredArguments,
    CreationArguments, GraphArguments, Handle, KernelArguments, MappingArguments, PitchedArguments,
    TransferArguments, UnmappingArguments,
};
use super::cupti::{self, Failure};
use super::memory::Allocation;
use super::pending::{Kind, Stream};
use super::{Session, graphs, locked, recording};
use crate::guarded;

/// The flusher is woken this often, so that the open launches fit in the ring's table.
const LAUNCHES_PER_FLUSH: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    LaunchKernel,
    LaunchConfiguredKernel,
    LaunchGraph,
    DestroyGraph,
    BeginCapture,
    /// Destroying a stream ends its capture too.
    EndCapture,
    /// A transfer on the default stream.
    Transfer(Transfer),
    AsyncTransfer(Transfer),
    Allocate,
    AllocatePitched,
    Free,
    CreateMemory,
    ReleaseMemory,
    MapMemory,
    UnmapMemory,
    /// It blocks until some work has ended.
    Wait,
    /// It succeeds if some work has ended.
    Query,
}

/// Other copies are recorded when they end, because their calls don't say which way they go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Transfer {
    ToDevice,
    ToHost,
    /// A fill whose elements have this many bytes.
    Fill(u64),
}

/// Lists each call's functions, with the ids that CUPTI gives them.
macro_rules! calls {
    ($($call:expr => $($name:ident = $id:literal),+;)*) => {
        const CALLS: &[(u32, &str, Call)] = {
            use {Call::*, self::Transfer::*};
            &[$($(($id, stringify!($name), $call),)+)*]
        };

        fn call_with(id: u32) -> Option<(Call, &'static str)> {
            use {Call::*, self::Transfer::*};
            match id {
                $($($id => Some(($call, stringify!($name))),)+)*
                _ => None,
            }
        }
    };
}

calls! {
    LaunchKernel => cuLaunchKernel = 307, cuLaunchKernel_ptsz = 442,
        cuLaunchCooperativeKernel = 477, cuLaunchCooperativeKernel_ptsz = 478;
    LaunchConfiguredKernel => cuLaunchKernelEx = 652, cuLaunchKernelEx_ptsz = 653;
    LaunchGraph => cuGraphLaunch = 514, cuGraphLaunch_ptsz = 515;
    DestroyGraph => cuGraphExecDestroy = 516;
    BeginCapture => cuStreamBeginCapture = 495, cuStreamBeginCapture_ptsz = 496,
        cuStreamBeginCapture_v2 = 539, cuStreamBeginCapture_v2_ptsz = 540,
        cuStreamBeginCaptureToGraph = 720, cuStreamBeginCaptureToGraph_ptsz = 721;
    EndCapture => cuStreamEndCapture = 497, cuStreamEndCapture_ptsz = 498, cuStreamDestroy_v2 = 326;
    Call::Transfer(ToDevice) => cuMemcpyHtoD_v2 = 276, cuMemcpyHtoD_v2_ptds = 397;
    Call::Transfer(ToHost) => cuMemcpyDtoH_v2 = 278, cuMemcpyDtoH_v2_ptds = 398;
    Call::Transfer(Fill(1)) => cuMemsetD8_v2 = 249, cuMemsetD8_v2_ptds = 411;
    Call::Transfer(Fill(2)) => cuMemsetD16_v2 = 250, cuMemsetD16_v2_ptds = 412;
    Call::Transfer(Fill(4)) => cuMemsetD32_v2 = 251, cuMemsetD32_v2_ptds = 413;
    AsyncTransfer(ToDevice) => cuMemcpyHtoDAsync_v2 = 277, cuMemcpyHtoDAsync_v2_ptsz = 421;
    AsyncTransfer(ToHost) => cuMemcpyDtoHAsync_v2 = 279, cuMemcpyDtoHAsync_v2_ptsz = 422;
    AsyncTransfer(Fill(1)) => cuMemsetD8Async = 216, cuMemsetD8Async_ptsz = 428;
    AsyncTransfer(Fill(2)) => cuMemsetD16Async = 218, cuMemsetD16Async_ptsz = 429;
    AsyncTransfer(Fill(4)) => cuMemsetD32Async = 220, cuMemsetD32Async_ptsz = 430;
    Allocate => cuMemAlloc_v2 = 243, cuMemAllocManaged = 371, cuMemAllocAsync = 598,
        cuMemAllocAsync_ptsz = 599, cuMemAllocFromPoolAsync = 611, cuMemAllocFromPoolAsync_ptsz = 612;
    AllocatePitched => cuMemAllocPitch_v2 = 244;
    Free => cuMemFree_v2 = 245, cuMemFreeAsync = 600, cuMemFreeAsync_ptsz = 601;
    CreateMemory => cuMemCreate = 549;
    ReleaseMemory => cuMemRelease = 550;
    MapMemory => cuMemMap = 551;
    UnmapMemory => cuMemUnmap = 552;
    Wait => cuCtxSynchronize = 17, cuCtxSynchronize_v2 = 800, cuEventSynchronize = 121,
        cuStreamSynchronize = 126, cuStreamSynchronize_ptsz = 440;
    Query => cuEventQuery = 120, cuStreamQuery = 125, cuStreamQuery_ptsz = 439;
}

/// The highest id that every supported release has.
const LAST_ID_OF_CUDA_12_0: u32 = 653;

/// Asks for the callbacks, except those of the queries.
pub(super) fn watch(session: &Session) -> Result<(), Failure> {
    for (id, ..) in CALLS.iter().filter(|it| it.2 != Call::Query) {
        match session.cupti.watch_call(session.subscriber, *id, true) {
            Err(failure) if *id <= LAST_ID_OF_CUDA_12_0 => return Err(failure),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn watch_queries(session: &Session, is_on: bool) {
    for (id, ..) in CALLS.iter().filter(|it| it.2 == Call::Query) {
        let _ = session.cupti.watch_call(session.subscriber, *id, is_on);
    }
}

/// CUPTI calls this on the program's thread, before and after each call that is watched.
pub(super) unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(session) = recording().filter(|_| domain == abi::DRIVER_CALLS) else { return };
    let Some((call, name)) = call_with(id) else { return };
    // SAFETY: in this domain, CUPTI passes a `CUpti_CallbackData` that lasts for the callback.
    let data = unsafe { &*data.cast::<CallData>() };
    let seen = Seen { session, call, name, data };
    guarded(|| if data.site == abi::CALL_ENTERED { seen.enter() } else { seen.leave() });
}

/// A call during its callback. `data` is CUPTI's, and is for a function that `calls!` lists under `call`.
struct Seen<'a> {
    session: &'static Session,
    call: Call,
    name: &'static str,
    data: &'a CallData,
}

impl Seen<'_> {
    /// # Safety
    ///
    /// The call's arguments must begin with the fields of `T`.
    unsafe fn arguments<T: Copy>(&self) -> Option<T> {
        // SAFETY: the caller promises the type.
        unsafe { self.data.arguments.cast::<T>().as_ref() }.copied()
    }

    fn first_handle(&self) -> Option<Handle> {
        // SAFETY: this is only used for the calls whose first argument is a handle or an address.
        unsafe { self.arguments() }
    }

    fn kind(&self) -> Option<Kind> {
        match self.call {
            Call::LaunchKernel | Call::LaunchConfiguredKernel => Some(Kind::Kernel),
            Call::LaunchGraph => Some(Kind::Graph),
            Call::Transfer(Transfer::Fill(_)) | Call::AsyncTransfer(Transfer::Fill(_)) => {
                Some(Kind::Fill)
            }
            Call::Transfer(_) | Call::AsyncTransfer(_) => Some(Kind::Copy),
            _ => None,
        }
    }

    fn enter(&self) -> Option<()> {
        let session = self.session;
        // Each of these is forgotten before the call, since another thread may then get the same handle.
        match self.call {
            Call::DestroyGraph => session.graphs.forget(self.first_handle()?),
            Call::Free => {
                locked(&session.allocations)
                    .remove(Allocation::Address(self.first_handle()? as u64));
            }
            Call::ReleaseMemory => {
                locked(&session.allocations)
                    .remove(Allocation::Handle(self.first_handle()? as u64));
            }
            Call::UnmapMemory => {
                // SAFETY: these are the arguments of `cuMemUnmap`.
                let UnmappingArguments { address, bytes } = unsafe { self.arguments() }?;
                locked(&session.allocations).unmap(address, bytes);
            }
            // With no context, the kernel's name may not be valid.
            _ if self.data.context == 0 => {}
            // What really runs during a capture is recorded when it ends.
            _ if session.graphs.may_capture() => {}
            _ => self.enter_launch()?,
        }
        Some(())
    }

    fn enter_launch(&self) -> Option<()> {
        // SAFETY: `expectations` checks each call's arguments against NVIDIA's headers. The program's
        // configuration and the kernel's name are null, or last for the call.
        unsafe {
            match self.call {
                Call::LaunchKernel => {
                    let stream = self.arguments::<KernelArguments>()?.stream;
                    self.launch(stream, Work::Kernel(&cupti::text(self.data.kernel_name)?))
                }
                Call::LaunchConfiguredKernel => {
                    let stream =
                        self.arguments::<ConfiguredArguments>()?.configuration.as_ref()?.stream;
                    self.launch(stream, Work::Kernel(&cupti::text(self.data.kernel_name)?))
                }
                Call::LaunchGraph => {
                    let GraphArguments { graph, stream } = self.arguments()?;
                    let name = self.session.graphs.name(graph);
                    self.launch(stream, Work::Kernel(name.as_deref().unwrap_or(graphs::UNNUMBERED)))
                }
                Call::Transfer(transfer) => {
                    self.launch(0, transfer.of(self.arguments::<TransferArguments>()?.count)?)
                }
                Call::AsyncTransfer(transfer) => {
                    let AsyncTransferArguments { count, stream, .. } = self.arguments()?;
                    self.launch(stream, transfer.of(count)?)
                }
                _ => None,
            }
        }
    }

    fn launch(&self, stream: Handle, work: Work) -> Option<()> {
        let Session { cupti, pending, flusher, .. } = self.session;
        let is_per_thread = self.name.ends_with("_ptsz") || self.name.ends_with("_ptds");
        let stream = Stream {
            device: cupti.device_of(self.data.context)?,
            id: cupti.stream_id(self.data.context, stream, is_per_thread)?,
        };
        let device = self.session.device(stream.device)?;
        let launches =
            locked(pending).launch((self.data.correlation, self.kind()?), device, stream, work);
        if launches.is_multiple_of(LAUNCHES_PER_FLUSH) {
            flusher.wake();
        }
        Some(())
    }

    fn leave(&self) -> Option<()> {
        let session = self.session;
        // SAFETY: after the call, this points to the `CUresult` that it returns.
        let result = *unsafe { self.data.result.as_ref() }?;
        let succeeded = result == abi::SUCCESS;
        if let Some(kind) = self.kind() {
            let newest_buffer = session.buffers.newest();
            locked(&session.pending).queued(
                (self.data.correlation, kind),
                succeeded,
                newest_buffer,
            );
        }
        match self.call {
            // A capture that has gone wrong ends too, with an error.
            Call::EndCapture if result != abi::CAPTURE_ON_WRONG_THREAD => {
                session.graphs.end_capture(self.first_handle()?);
            }
            _ if !succeeded => {}
            Call::BeginCapture => session.graphs.begin_capture(self.first_handle()?),
            Call::Wait | Call::Query | Call::Transfer(Transfer::ToHost) => {
                session.last_wait_ns.store(now_ns(), Ordering::Relaxed);
            }
            Call::MapMemory => {
                // SAFETY: these are the arguments of `cuMemMap`.
                let MappingArguments { address, handle, .. } = unsafe { self.arguments() }?;
                locked(&session.allocations).map(address, handle);
            }
            _ => self.leave_allocation()?,
        }
        Some(())
    }

    fn leave_allocation(&self) -> Option<()> {
        let current_device = || self.session.cupti.device_of(self.data.context);
        // SAFETY: `expectations` checks each call's arguments against NVIDIA's headers. The call has
        // succeeded, so the driver has just read or written through each of the pointers.
        let (allocation, device, bytes) = unsafe {
            match self.call {
                Call::Allocate => {
                    let AllocationArguments { address, bytes } = self.arguments()?;
                    (Allocation::Address(*address.as_ref()?), current_device()?, bytes)
                }
                Call::AllocatePitched => {
                    let PitchedArguments { address, pitch, height, .. } = self.arguments()?;
                    let bytes = pitch.as_ref()?.saturating_mul(height);
                    (Allocation::Address(*address.as_ref()?), current_device()?, bytes)
                }
                Call::CreateMemory => {
                    let CreationArguments { handle, bytes, properties } = self.arguments()?;
                    let properties = properties.as_ref().filter(|it| it.place == abi::ON_DEVICE)?;
                    (Allocation::Handle(*handle.as_ref()?), properties.device, bytes)
                }
                _ => return None,
            }
        };
        let device = self.session.device(device)?;
        if bytes > 0 {
            locked(&self.session.allocations).add(allocation, device, bytes);
        }
        Some(())
    }
}

impl Transfer {
    /// Returns `None` for an empty transfer, which the device never sees.
    fn of(self, count: u64) -> Option<Work<'static>> {
        (count > 0).then_some(match self {
            Self::ToDevice => Work::Copy(Direction::HostToDevice, count),
            Self::ToHost => Work::Copy(Direction::DeviceToHost, count),
            Self::Fill(size) => Work::Fill(count.saturating_mul(size)),
        })
    }
}

/// Returns C expressions that check each function's id, and where its arguments are.
pub(super) fn expectations() -> impl Iterator<Item = String> {
    CALLS.iter().flat_map(|&(id, name, call)| {
        let count =
            |transfer| if matches!(transfer, Transfer::Fill(_)) { "N" } else { "ByteCount" };
        // Each field's name in the header, and the field of our structure that stands for it.
        let fields = match call {
            Call::LaunchKernel => vec![("hStream", offset_of!(KernelArguments, stream))],
            Call::LaunchConfiguredKernel => {
                vec![("config", offset_of!(ConfiguredArguments, configuration))]
            }
            Call::LaunchGraph => vec![
                (
                    if name.ends_with("_ptsz") { "hGraphExec" } else { "hGraph" },
                    offset_of!(GraphArguments, graph),
                ),
                ("hStream", offset_of!(GraphArguments, stream)),
            ],
            Call::Transfer(it) => vec![(count(it), offset_of!(TransferArguments, count))],
            Call::AsyncTransfer(it) => vec![
                (count(it), offset_of!(AsyncTransferArguments, count)),
                ("hStream", offset_of!(AsyncTransferArguments, stream)),
            ],
            Call::Allocate => vec![
                ("dptr", offset_of!(AllocationArguments, address)),
                ("bytesize", offset_of!(AllocationArguments, bytes)),
            ],
            Call::DestroyGraph => vec![("hGraphExec", 0)],
            Call::BeginCapture | Call::EndCapture => vec![("hStream", 0)],
            Call::Free => vec![("dptr", 0)],
            Call::ReleaseMemory => vec![("handle", 0)],
            // These have one function each, which `abi.rs` checks.
            Call::AllocatePitched | Call::CreateMemory | Call::MapMemory | Call::UnmapMemory => {
                vec![]
            }
            Call::Wait | Call::Query => vec![],
        };
        let fields = fields.into_iter().map(move |(field, offset)| {
            abi::field_is(&format!("{name}_params"), field, offset, size_of::<Handle>())
        });
        fields.chain([format!("CUPTI_DRIVER_TRACE_CBID_{name} == {id}")])
    })
}
