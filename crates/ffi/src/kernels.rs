//! The kernel provider. On a ring opened with RINGTAP_EVENTS it is disabled.

use std::mem::MaybeUninit;
use std::time::Duration;

use ::ringtap_writer::kernel::{Execution, Kernel, KernelMetrics};
use ::ringtap_writer::{KernelProvider, Kernels};
use ringtap_model::time::unix_ns;

use crate::boundary::*;
use crate::events::ringtap_writer;

/// One kernel's handle, which records without lock or allocation.
pub struct ringtap_kernel(pub(crate) Kernel);

/// An execution in flight. Finish it once, while its kernel's handle is open.
#[repr(C)]
pub struct ringtap_execution {
    opaque: [MaybeUninit<u64>; 4],
    is_running: bool,
}

const _: () = assert!(size_of::<Execution>() <= 32 && align_of::<Execution>() <= 8);

/// One kernel's figures, or all kernels', since their last reset.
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

fn provide<T: Default>(writer: Option<&ringtap_writer>, work: impl FnOnce(&Kernels) -> T) -> T {
    guarded(|| work(writer.map_or(&Kernels::disabled(), |it| &it.0.kernels)))
}

#[inline(always)]
fn record(kernel: Option<&ringtap_kernel>, work: impl FnOnce(&Kernel)) {
    guarded(|| kernel.map(|it| work(&it.0)));
}

/// An execution began. Timestamps are nanoseconds on any one clock for each kernel.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_execution_start(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    timestamp_ns: u64,
) {
    provide(writer, |it| it.record_execution_start(&kernel_id.get(), timestamp_ns));
}

/// It ended. It pairs with this thread's oldest start, or else with the oldest of all.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_execution_end(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    timestamp_ns: u64,
    success: bool,
) {
    provide(writer, |it| it.record_execution_end(&kernel_id.get(), timestamp_ns, success));
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_memory_allocation(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    bytes: u64,
) {
    provide(writer, |it| it.record_memory_allocation(&kernel_id.get(), bytes));
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_memory_deallocation(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    bytes: u64,
) {
    provide(writer, |it| it.record_memory_deallocation(&kernel_id.get(), bytes));
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_record_message_processed(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
    bytes: u64,
) {
    provide(writer, |it| it.record_message_processed(&kernel_id.get(), bytes));
}

/// An unknown kernel's are zero.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_metrics(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
) -> ringtap_metrics {
    provide(writer, |it| it.metrics(&kernel_id.get()).into())
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_aggregated_metrics(writer: Option<&ringtap_writer>) -> ringtap_metrics {
    provide(writer, |it| it.aggregated_metrics().into())
}

/// Starts again from zero, but for executions in flight and memory still held.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_reset_metrics(writer: Option<&ringtap_writer>, kernel_id: ringtap_text) {
    provide(writer, |it| it.reset_metrics(&kernel_id.get()));
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_reset_all_metrics(writer: Option<&ringtap_writer>) {
    provide(writer, Kernels::reset_all_metrics);
}

/// Looks a kernel up once, for hot code.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_open(
    writer: Option<&ringtap_writer>,
    kernel_id: ringtap_text,
) -> Option<Box<ringtap_kernel>> {
    guarded(|| writer.map(|it| Box::new(ringtap_kernel(it.0.kernels.kernel(&kernel_id.get())))))
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_close(kernel: Option<Box<ringtap_kernel>>) {
    guarded(|| drop(kernel));
}

/// Records an execution that has ended, as a device timer measured it.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_record(
    kernel: Option<&ringtap_kernel>,
    duration_ns: u64,
    success: bool,
) {
    record(kernel, |it| it.record(Duration::from_nanos(duration_ns), success));
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_record_allocation(kernel: Option<&ringtap_kernel>, bytes: u64) {
    record(kernel, |it| it.record_allocation(bytes));
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_record_deallocation(kernel: Option<&ringtap_kernel>, bytes: u64) {
    record(kernel, |it| it.record_deallocation(bytes));
}

#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_record_message(kernel: Option<&ringtap_kernel>, bytes: u64) {
    record(kernel, |it| it.record_message(bytes));
}

/// Times an execution from now until ringtap_execution_finish.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_kernel_start(kernel: Option<&ringtap_kernel>) -> ringtap_execution {
    let mut execution = ringtap_execution { opaque: [MaybeUninit::zeroed(); 4], is_running: false };
    record(kernel, |it| {
        // SAFETY: the words are large enough and aligned for it, as asserted above.
        unsafe { execution.opaque.as_mut_ptr().cast::<Execution>().write(it.start()) };
        execution.is_running = true;
    });
    execution
}

/// Records it. A second call does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ringtap_execution_finish(
    execution: Option<&mut ringtap_execution>,
    success: bool,
) {
    if let Some(execution) = execution.filter(|it| it.is_running) {
        execution.is_running = false;
        // SAFETY: the flag says that `ringtap_kernel_start` wrote one, and is cleared so that it is
        // read once. The caller promises that the kernel which it borrows is still open.
        guarded(|| unsafe { execution.opaque.as_ptr().cast::<Execution>().read() }.finish(success));
    }
}
