//! Threads that record where an allocation or a system call would be noticed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ringtap_tests::checked::batch;
use ringtap_writer::kernel::Kernel;
use ringtap_writer::{KernelProvider, Kernels, Options, RingBuilder, global, scope};

use crate::signals;
use crate::system::{allocates, with_only_the_clock};

const ROUNDS: u64 = 2000;

/// The main thread uses each name first. Another thread then calls only `prepare_thread` before
/// it is sealed off, and has the main thread reset the totals now and then.
pub fn record_everything(ring: &str) {
    let options = Options::from_env().unwrap();
    let is_global = ring == "global";
    let ring = if is_global {
        global::ring().clone()
    } else {
        RingBuilder::new().spans(true).create(&options).unwrap()
    };
    let kernels = &ring.kernels;
    let kernel = kernels.kernel("recorded");
    let other_ring = Kernels::create(&options.name("other")).unwrap();
    let other_kernel = other_ring.kernel("recorded");
    for id in ["open", "timed", "by id", "scope"] {
        kernels.kernel(id);
    }
    kernels.mark("mark");
    kernels.record_value("value", 0.0);
    let rows = batch(0, 0, 3);
    let wants_reset = AtomicBool::new(false);

    let record_round = |round: u64| {
        // These durations reach every group of the histogram.
        kernel.record(Duration::from_nanos(1 << (round % 50)), round.is_multiple_of(2));
        kernel.record_message(round);
        kernel.record_allocation(round);
        other_kernel.record(Duration::from_nanos(round), true);
        kernels.record_execution_start("by id", round);
        kernels.record_execution_end("by id", 2 * round, true);
        kernels.mark("mark");
        kernels.record_value("value", round as f64);
        let mut span = ring.tracer.kernel_span("timed", "gpu0", None);
        span.set_attribute("round", round);
        drop(span.child("child", ""));
        ring.events.emit(rows[0].category, rows[0].name, rows[0].value);
        ring.events.emit_batch(&rows);
        if is_global {
            scope!("scope");
        }
    };
    std::thread::scope(|scope| {
        let sealed = scope.spawn(|| {
            let mut guards = Vec::with_capacity(ROUNDS as usize);
            let has_lane = ring.events.prepare_thread();
            other_ring.writer().prepare_thread();
            if !has_lane {
                // Without a lane, a start by id goes to a list that grows at its first use.
                kernels.record_execution_start("by id", 0);
                kernels.record_execution_end("by id", 0, true);
            }
            wait_for_a_reset(&wants_reset);
            with_only_the_clock(|| {
                for round in 0..ROUNDS {
                    guards.push(kernels.time("open"));
                    record_round(round);
                    if round.is_multiple_of(500) {
                        wait_for_a_reset(&wants_reset);
                    }
                }
                guards.truncate(guards.len() / 2);
            })
        });
        while !sealed.is_finished() {
            if wants_reset.load(Ordering::SeqCst) {
                kernels.reset_all_metrics();
                wants_reset.store(false, Ordering::SeqCst);
            }
            std::thread::yield_now();
        }
    });
}

fn wait_for_a_reset(wants_reset: &AtomicBool) {
    wants_reset.store(true, Ordering::SeqCst);
    while wants_reset.load(Ordering::SeqCst) {
        std::hint::spin_loop();
    }
}

/// The main thread's first record comes from a signal handler, where allocating could deadlock.
/// It takes over a lane if `RINGTAP_MAX_LANES` is 1, and otherwise builds one.
pub fn first_record_in_a_handler() {
    static KERNEL: OnceLock<Kernel> = OnceLock::new();
    extern "C" fn record(_: libc::c_int) {
        drop(KERNEL.get().unwrap().start());
    }
    let kernels = Kernels::from_env().unwrap();
    // With rows on, this leaves the lane with unread rows, which makes it the last choice.
    ringtap_tests::on_thread("earlier", || {
        drop(KERNEL.get_or_init(|| kernels.kernel("k")).start())
    });
    signals::set_handler(record);
    assert!(!allocates(signals::interrupt_now));
}
