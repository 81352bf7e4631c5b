//! What recording a kernel costs.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use metrics_exporter_prometheus::PrometheusBuilder;
use ringtap_writer::kernel::Kernel;
use ringtap_writer::{KernelProvider, Kernels};

use crate::harness::{Race, time_each};
use crate::probe::on_cores;
use crate::support::{self, Drain, Scratch, Spawned};

const RECORDS: u64 = 20_000;

fn nanoseconds(index: u64) -> u64 {
    40_000 + index % 1024 * 8
}

#[inline(never)]
fn through_handle(kernel: &Kernel) -> f64 {
    time_each(RECORDS, |index| {
        black_box(kernel).record(Duration::from_nanos(nanoseconds(index)), true);
        true
    })
}

pub fn record() -> Result<()> {
    let scratch = Scratch::new()?;
    let quiet = Kernels::create(&scratch.options("quiet").kernel_rows(false))?;
    let with_rows = Kernels::create(&scratch.options("rows"))?;
    let (quiet_kernel, kernel_with_rows) = (quiet.kernel("matmul"), with_rows.kernel("matmul"));
    let mut drain = Drain::of(with_rows.writer().path())?;
    let recorder = PrometheusBuilder::new().build_recorder();
    let (counter, histogram) = metrics::with_local_recorder(&recorder, || {
        (metrics::counter!("executions"), metrics::histogram!("latency"))
    });
    let through_metrics = || {
        time_each(RECORDS, |index| {
            black_box(&counter).increment(1);
            black_box(&histogram).record(nanoseconds(index) as f64);
            true
        })
    };
    let from_two =
        |work: &(dyn Fn() -> f64 + Sync)| on_cores(2, |_| work()).into_iter().fold(0.0, f64::max);
    // Its histogram keeps every value until upkeep folds them, which is left off the clock.
    let upkeep = || recorder.handle().run_upkeep();
    Race::new("one finished execution")
        .enter("handle, rows off", || through_handle(&quiet_kernel))
        .enter("handle, rows on", || {
            let ns = through_handle(&kernel_with_rows);
            assert_eq!(drain.all(), RECORDS);
            ns
        })
        .enter("string id, start and end, rows off", || {
            time_each(RECORDS, |index| {
                quiet.record_execution_start(black_box("matmul"), 0);
                quiet.record_execution_end(black_box("matmul"), nanoseconds(index), true);
                true
            })
        })
        .enter("metrics", || (through_metrics(), upkeep()).0)
        .enter("handle, two threads", || from_two(&|| through_handle(&quiet_kernel)))
        .enter("metrics, two threads", || (from_two(&through_metrics), upkeep()).0)
        .run(201)
        .ratio("handle, rows off", "metrics", Some(0.7))
        .ratio("handle, rows on", "metrics", None)
        .ratio("string id, start and end, rows off", "metrics", None)
        .ratio("handle, two threads", "metrics, two threads", None);
    Ok(())
}

#[inline(never)]
fn kernel_body(steps: u64) -> bool {
    black_box(
        (0..steps).fold(black_box(1u64), |state, step| (state ^ step).wrapping_mul(state | 3)),
    );
    true
}

/// A guard times each execution, rows are on, and `ringtap tail` prints them from the other core.
pub fn overhead() -> Result<()> {
    const EXECUTIONS: u64 = 2000;
    let scratch = Scratch::new()?;
    let kernels = Kernels::create(&scratch.options("ring"))?;
    let mut tail = Command::new(support::ringtap()?);
    let _tail =
        Spawned::beside_us(tail.arg("tail").arg(scratch.path("ring")).stdout(Stdio::null()))?;
    let kernel = kernels.kernel("matmul");
    let steps = (10_000.0 * 10_000.0 / time_each(EXECUTIONS, |_| kernel_body(10_000))) as u64;
    Race::new("a 10 us kernel, with a reader attached")
        .enter("bare", || on_cores(1, |_| time_each(EXECUTIONS, |_| kernel_body(steps)))[0])
        .enter("timed and recorded", || {
            let timed = |_| {
                let _timed = kernel.start();
                kernel_body(steps)
            };
            on_cores(1, |_| time_each(EXECUTIONS, timed))[0]
        })
        .run(201)
        .ratio("timed and recorded", "bare", Some(1.01));
    ensure!(kernels.writer().dropped() == 0, "the reader fell behind");
    Ok(())
}
