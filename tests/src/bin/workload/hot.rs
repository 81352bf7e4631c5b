//! Threads that make every kind of record as fast as they can, and number each one.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ringtap_tests::checked::batch;
use ringtap_writer::{KernelProvider, Tracer};

use crate::say_and_wait;

const THREADS: u8 = 3;

/// Runs until standard input closes. A new thread then records too, and the totals are read.
pub fn run() {
    let tracer = Tracer::from_env().unwrap();
    // The flag guards no other data.
    let must_stop = AtomicBool::new(false);
    let all_recorded = Barrier::new(usize::from(THREADS) + 1);
    let work = |thread| {
        record_round(&tracer, thread, 0);
        all_recorded.wait();
        for round in (1..).take_while(|_| !must_stop.load(Ordering::Relaxed)) {
            record_round(&tracer, thread, round);
        }
    };
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || work(thread));
        }
        all_recorded.wait();
        say_and_wait("running");
        must_stop.store(true, Ordering::Relaxed);
    });
    record_round(&tracer, THREADS, 0);
    std::hint::black_box(tracer.kernels().aggregated_metrics());
    std::hint::black_box(tracer.kernels().writer().dropped());
    println!("finished");
}

fn record_round(tracer: &Tracer, thread: u8, round: u64) {
    let kernels = tracer.kernels();
    let _timed = kernels.time("timed");
    let mut span = tracer.span(&round.to_string(), "", None);
    // Spans of different lengths end at every place in the log.
    span.set_attribute("padding", "x".repeat(round as usize % 50).as_str());
    kernels.record_value("round", round as f64);
    kernels.kernel("recorded").record(Duration::from_nanos(1000), true);
    kernels.record_execution_start("by id", round);
    kernels.record_execution_end("by id", round + 1000, true);
    kernels.writer().emit_batch(&batch(thread, 3 * round, 2));
    let row = batch(thread, 3 * round + 2, 1)[0];
    kernels.writer().emit(row.category, row.name, row.value);
    if thread == 0 && round.is_multiple_of(500) {
        kernels.reset_metrics("recorded");
    }
}
