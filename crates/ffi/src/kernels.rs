//! Records kernel totals. On a ring that was opened with RINGTAP_EVENTS, nothing is recorded.

use std::mem::MaybeUninit;
use std::time::Duration;

use ::ringtap_writer::kernel::{Execution, Kernel, KernelMetrics};
use ::ringtap_writer::{KernelProvider, Kernels};
use ringtap_model::time::unix_ns;

use crate::boundary::*;
use crate::events::ringtap_writer;

/// A handle to one kernel, from ringtap_kernel_open. Recording through it takes no lock and does
/// not allocate.
pub struct ringtap_kernel(pub(crate) Kernel);

/// An execution that has started, from ringtap_kernel_start or ringtap_execution_start. Finish it
/// exactly once, and do so before you close the handle that started it.
#[repr(C)]
pub struct ringtap_execution {
    opaque: [MaybeUninit<u64>; 4],
    is_running: bool,
}

const _: () = assert!(size_of::<Execution>() <= 32 && align_of::<Execution>() <= 8);

impl ringtap_execution {
    /// Holds the execution that `start` returns. Finishing it does nothing if there is none.
    #[inline(always)]
    pub(crate) fn of<'a>(start: impl FnOnce() -> Option<Execution<'a>>) -> Self {
        let mut held = Self { opaque: [MaybeUninit::zeroed(); 4], is_running: false };
        guarded(|| {
            if let Some(execution) = start() {
                // SAFETY: `opaque` has the size and alignment of an `Execution`, as asserted above.
                unsafe { held.opaque.as_mut_ptr().cast::<Execution>().write(execution) };
                held.is_running = true;
            }
        });
        held
    }

    #[inline(always)]
    pub(crate) fn finish(&mut self, success: bool) {
        if std::mem::take(&mut self.is_running) {
            // SAFETY: `is_running` showed that `of` wrote an `Execution`. The flag is now cleared,
            // so the value is read only once. The caller promises that the handle that the
            // `Execution` borrows is still open.
            guarded(|| unsafe { self.opaque.as_ptr().cast::<Execution>().read() }.finish(success));
        }
    }
}

/// The totals of one kernel, or of all kernels together, since their last reset.
#[derive(Default)]
#[repr(C)]
pub struct ringtap_metrics {
    executions: u64,
    succeeded: u64,
    failed: u64,
    in_flight: u64,
    success_rate: f64,
    failure_rate: f64,
    total_ns: u64,
    mean_ns: f64,
    min_ns: u64,
    max_ns: u64,
    p50_ns: u64,
    p90_ns: u64,
    p99_ns: u64,
    p999_ns: u64,
    bytes_allocated: u64,
    bytes_freed: u64,
    bytes_in_use: u64,
    peak_bytes: u64,
    bytes_per_execution: f64,
    messages: u64,
    message_bytes: u64,
    messages_per_second: f64,
    anomalies: u64,
    resets: u64,
    taken_at_unix_ns: u64,
}

impl From<KernelMetrics> for ringtap_metrics {
    fn from(metrics: KernelMetrics) -> Self {
        let latency = &metrics.latency;
        Self {
            executions: metrics.executions,
            succeeded: metrics.succeeded,
            failed: metrics.failed,
            in_flight: metrics.in_flight,
            success_rate: metrics.success_rate(),
            failure_rate: metrics.failure_rate(),
            total_ns: latency.sum().try_into().unwrap_or(u64::MAX),
            mean_ns: latency.mean(),
            min_ns: latency.min(),
            max_ns: latency.max(),
            p50_ns: latency.percentile(50.0),
            p90_ns: latency.percentile(90.0),
            p99_ns: latency.percentile(99.0),
            p999_ns: latency.percentile(99.9),
            bytes_allocated: metrics.bytes_allocated,
            bytes_freed: metrics.bytes_freed,
            bytes_in_use: metrics.bytes_in_use,
            peak_bytes: metrics.peak_bytes,
            bytes_per_execution: metrics.bytes_per_execution(),
            messages: metrics.messages,
            message_bytes: metrics.message_bytes,
            messages_per_second: metrics.messages_per_second(),
            anomalies: metrics.anomalies,
            resets: metrics.resets,
            taken_at_unix_ns: unix_ns(metrics.taken_at),
        }
    }
}

/// Runs `work` with the writer's kernel provider, or with a disabled one if the writer is null.
pub(crate) fn with_kernels<T: Default>(
    writer: Option<&ringtap_writer>,
    work: impl FnOnce(&Kernels) -> T,
) -> T {
    guarded(|| work(writer.map_or(&Kernels::disabled(), |writer| &writer.0.kernels)))
}

/// Runs `work` with the kernel, unless the handle is null.
#[inline(always)]
fn with_kernel(kernel: Option<&ringtap_kernel>, work: impl FnOnce(&Kernel)) {
    guarded(|| {
        if let Some(kernel) = kernel {
            work(&kernel.0);
        }
    });
}

/// Records that an execution of a kernel started. Timestamps are in nanoseconds. They may come from
/// any clock, as long as each kernel always uses the same clock.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_execution_start(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    timestamp_ns: u64,
) {
    with_kernels(writer, |kernels| kernels.record_execution_start(&kernel_id.get(), timestamp_ns));
}

/// Records that an execution of a kernel ended. The end is paired with this thread's oldest start
/// of that kernel, or else with the oldest start on any thread.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_execution_end(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    timestamp_ns: u64,
    success: bool,
) {
    with_kernels(writer, |kernels| {
        kernels.record_execution_end(&kernel_id.get(), timestamp_ns, success)
    });
}

/// Records that a kernel allocated `bytes` of memory.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_memory_allocation(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    bytes: u64,
) {
    with_kernels(writer, |kernels| kernels.record_memory_allocation(&kernel_id.get(), bytes));
}

/// Records that a kernel freed `bytes` of memory.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_memory_deallocation(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    bytes: u64,
) {
    with_kernels(writer, |kernels| kernels.record_memory_deallocation(&kernel_id.get(), bytes));
}

/// Records that a kernel processed a message whose size is `bytes`.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_message_processed(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    bytes: u64,
) {
    with_kernels(writer, |kernels| kernels.record_message_processed(&kernel_id.get(), bytes));
}

/// Returns a snapshot of one kernel's totals. The totals of an unknown kernel are zero.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_metrics(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
) -> ringtap_metrics {
    with_kernels(writer, |kernels| kernels.metrics(&kernel_id.get()).into())
}

/// Returns a snapshot of the totals of all kernels together.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_aggregated_metrics(writer: Option<&ringtap_writer>) -> ringtap_metrics {
    with_kernels(writer, |kernels| kernels.aggregated_metrics().into())
}

/// Resets one kernel's totals to zero. Executions in flight and memory that is still held are kept.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_reset_metrics(writer: Option<&ringtap_writer>, kernel_id: ringtap_text) {
    with_kernels(writer, |kernels| kernels.reset_metrics(&kernel_id.get()));
}

/// Resets every kernel's totals, in the same way as ringtap_reset_metrics.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_reset_all_metrics(writer: Option<&ringtap_writer>) {
    with_kernels(writer, Kernels::reset_all_metrics);
}

/// Returns a handle to a kernel, so that performance-critical code need not look up its id each
/// time. It also prepares the calling thread, as ringtap_prepare_thread does. Free the handle with
/// ringtap_kernel_close. Returns null if `writer` is null.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_open(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
) -> Option<Box<ringtap_kernel>> {
    guarded(|| {
        let kernel = writer?.0.kernels.kernel(&kernel_id.get());
        Some(Box::new(ringtap_kernel(kernel)))
    })
}

/// Frees a kernel's handle. The kernel's totals stay in the ring.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_close(kernel: Option<Box<ringtap_kernel>>) {
    guarded(|| drop(kernel));
}

/// Records a finished execution whose duration you have measured, for example with a device's
/// timer.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_record(
    kernel: Option<&ringtap_kernel>,
    duration_ns: u64,
    success: bool,
) {
    with_kernel(kernel, |kernel| kernel.record(Duration::from_nanos(duration_ns), success));
}

/// Records that the kernel allocated `bytes` of memory.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_record_allocation(kernel: Option<&ringtap_kernel>, bytes: u64) {
    with_kernel(kernel, |kernel| kernel.record_allocation(bytes));
}

/// Records that the kernel freed `bytes` of memory.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_record_deallocation(kernel: Option<&ringtap_kernel>, bytes: u64) {
    with_kernel(kernel, |kernel| kernel.record_deallocation(bytes));
}

/// Records that the kernel processed a message whose size is `bytes`.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_record_message(kernel: Option<&ringtap_kernel>, bytes: u64) {
    with_kernel(kernel, |kernel| kernel.record_message(bytes));
}

/// Starts timing an execution. Pass the result to ringtap_execution_finish to end it.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_start(kernel: Option<&ringtap_kernel>) -> ringtap_execution {
    ringtap_execution::of(|| Some(kernel?.0.start()))
}

/// Starts timing an execution like ringtap_kernel_start, but looks the kernel up by its id each
/// time. Use it for an id that is known only at run time.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_execution_start(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
) -> ringtap_execution {
    ringtap_execution::of(|| Some(writer?.0.kernels.time(&kernel_id.get())))
}

/// Ends an execution, and records its duration. A second call does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_execution_finish(
    execution: Option<&mut ringtap_execution>,
    success: bool,
) {
    if let Some(execution) = execution {
        execution.finish(success);
    }
}
