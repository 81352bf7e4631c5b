//! What timing a scope costs, and what a thread's first record costs.

use std::hint::black_box;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringtap_writer::kernel::Kernel;
use ringtap_writer::{KernelProvider, Kernels, Options, RingBuilder, global};

use crate::harness::{Race, time, time_each};
use crate::languages::Sampler;
use crate::probe::{on_cores, slowest_on_cores};
use crate::support::{Drain, Scratch, root, succeed};

const SCOPES: u64 = 20_000;
/// The benchmark runs itself with this, so that the process-wide ring gets a scratch directory.
pub const RACE_COMMAND: &str = "--scopes";

#[allow(unsafe_code)]
#[inline(always)]
fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux lets a process read the virtual counter, and that touches no memory.
    return unsafe {
        let cycles;
        std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) cycles, options(nomem, nostack));
        cycles
    };
}

#[inline(never)]
pub fn two_reads() -> f64 {
    time_each(SCOPES, |_| {
        let start = black_box(cycles());
        black_box(cycles().wrapping_sub(start));
        true
    })
}

#[inline(never)]
pub fn through_guard(kernel: &Kernel) -> f64 {
    time_each(SCOPES, |_| {
        let _timed = black_box(kernel).start();
        true
    })
}

#[inline(never)]
fn through_macro() -> f64 {
    time_each(SCOPES, |_| {
        ringtap_writer::scope!("matmul");
        true
    })
}

pub fn run() -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--release", "--bin", "tracy-zones"]);
    succeed(cargo.current_dir(root().join("tools/bench")))?;
    let scratch = Scratch::new()?;
    let mut race = Command::new(std::env::current_exe()?);
    succeed(race.arg(RACE_COMMAND).env("RINGTAP_DIR", scratch.path("")))
}

pub fn race() -> Result<()> {
    let scratch = Scratch::new()?;
    let quiet = Kernels::create(&scratch.options("quiet").kernel_rows(false))?;
    let with_rows = Kernels::create(&scratch.options("rows"))?;
    let quiet_kernel = quiet.kernel("matmul");
    let kernel_with_rows = with_rows.kernel("matmul");
    let mut drain = Drain::of(with_rows.writer().path())?;
    let free_port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut tracy = Command::new(std::env::current_exe()?.with_file_name("tracy-zones"));
    let tracy = Sampler::start(tracy.env("TRACY_PORT", free_port.to_string()), &scratch)?;
    let from_threads = |threads| {
        slowest_on_cores(
            threads,
            || quiet.writer().prepare_thread(),
            || through_guard(&quiet_kernel),
        )
    };
    Race::new("a timed scope, with totals and a timeline")
        .enter("guard, rows off", || through_guard(&quiet_kernel))
        .enter("scope!, on the process-wide ring", through_macro)
        .enter("guard, rows on", || {
            let ns = through_guard(&kernel_with_rows);
            assert_eq!(drain.all(), 2 * SCOPES);
            ns
        })
        .enter("guard, rows off, two threads", || from_threads(2))
        .enter("two reads of the cycle counter", two_reads)
        .enter("Tracy zone", || tracy.sample(""))
        .run(201)
        .ratio("guard, rows off", "two reads of the cycle counter", Some(1.6))
        .ratio("scope!, on the process-wide ring", "two reads of the cycle counter", Some(1.6))
        .ratio("guard, rows on", "two reads of the cycle counter", None)
        .ratio("guard, rows off, two threads", "two reads of the cycle counter", None)
        .ratio("guard, rows off", "Tracy zone", None)
        .ratio("scope!, on the process-wide ring", "Tracy zone", None);
    let recorded = global::ring().kernels.metrics("matmul").executions;
    ensure!(recorded == 202 * SCOPES, "the process-wide ring has {recorded} executions");
    Ok(())
}

/// Each sample makes a new ring, so that a first record always finds it in the same state.
pub fn first_record() -> Result<()> {
    let scratch = Scratch::new()?;
    let sample = |builder: RingBuilder, options: Options, has_ended_thread: bool| {
        let ring = builder.create(&options).expect("create a ring");
        let kernel = ring.kernels.kernel("matmul");
        let record = |_| time(1, || kernel.record(Duration::from_micros(40), true));
        if has_ended_thread {
            on_cores(1, record);
            // Its rows are read, and Linux is given time to forget the thread.
            Drain::of(ring.events.path()).expect("open the ring").all();
            std::thread::sleep(Duration::from_millis(1));
        }
        let ns = on_cores(1, record)[0];
        std::fs::remove_file(ring.events.path().expect("a ring")).expect("remove the ring");
        ns
    };
    let options = || Options::new().path(scratch.path("ring"));
    let kernels = RingBuilder::new().kernels(true);
    let spans = RingBuilder::new().spans(true);
    Race::new("a thread's first record")
        .enter("a new lane, kernels", || sample(kernels, options(), false))
        .enter("a new lane, kernels and spans", || sample(spans, options(), false))
        .enter("a new lane, kernels, spans and rows", || {
            sample(spans, options().lanes(true), false)
        })
        .enter("an ended thread's lane", || sample(spans, options().lanes(true), true))
        .enter("no lane is free", || sample(kernels, options().max_lanes(1), false))
        .run(101);
    Ok(())
}
