//! What recording a kernel costs.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use metrics_exporter_prometheus::PrometheusBuilder;
use ringtap_writer::kernel::Kernel;
use ringtap_writer::{KernelProvider, Kernels};

use crate::harness::{Race, time_each};
use crate::probe::{on_cores, slowest_on_cores};
use crate::support::{self, Drain, Scratch, Spawned};

/// Eight threads' rows fit in the ring.
const RECORDS: u64 = 8000;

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

#[inline(never)]
fn by_id(kernels: &Kernels) -> f64 {
    time_each(RECORDS, |index| {
        black_box(kernels).record_execution_start(black_box("matmul"), 0);
        black_box(kernels).record_execution_end(black_box("matmul"), nanoseconds(index), true);
        true
    })
}

pub fn record() -> Result<()> {
    let scratch = Scratch::new()?;
    let quiet = Kernels::create(&scratch.options("quiet").kernel_rows(false))?;
    let with_rows = Kernels::create(&scratch.options("rows"))?;
    let with_lanes = Kernels::create(&scratch.options("lanes").lanes(true))?;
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
    for (threads, title, handle_target, id_target) in [
        (1, "one thread", Some(0.2), Some(1.5)),
        (2, "two threads", Some(0.15), None),
        (8, "eight threads on two cores", None, None),
    ] {
        let ours = |kernels: &Kernels, sample: &(dyn Fn(&Kernel) -> f64 + Sync)| {
            let kernel = kernels.kernel("matmul");
            slowest_on_cores(threads, || kernels.writer().prepare_thread(), || sample(&kernel))
        };
        let drained = |kernels: &Kernels, drain: &mut Drain| {
            let ns = ours(kernels, &through_handle);
            assert_eq!(drain.all(), threads * RECORDS);
            ns
        };
        let mut drain = Drain::of(with_rows.writer().path())?;
        let mut lanes_drain = Drain::of(with_lanes.writer().path())?;
        Race::new(format!("one finished execution, {title}"))
            .enter("handle, rows off", || ours(&quiet, &through_handle))
            .enter("handle, rows on", || drained(&with_rows, &mut drain))
            .enter("handle, rows on, in lanes", || drained(&with_lanes, &mut lanes_drain))
            .enter("start and end by id, rows off", || ours(&quiet, &|_| by_id(&quiet)))
            .enter("metrics", || {
                let ns = slowest_on_cores(threads, || (), through_metrics);
                // Its histogram keeps every value until upkeep folds them, which is left off the clock.
                recorder.handle().run_upkeep();
                ns
            })
            .run(201)
            .ratio("handle, rows off", "metrics", handle_target)
            .ratio("handle, rows on", "metrics", None)
            .ratio("handle, rows on, in lanes", "metrics", None)
            .ratio("start and end by id, rows off", "metrics", id_target);
    }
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
