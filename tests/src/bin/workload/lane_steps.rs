//! A writer that stops at one step of a lane's protocols, so that a test can kill it there.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ringtap_tests::checked::batch;
use ringtap_tests::on_thread;
use ringtap_writer::steps::{Step, set_hook};
use ringtap_writer::{KernelProvider, Tracer};

/// The step to stop at, and how many times to pass it first.
static STOP: OnceLock<(String, u32)> = OnceLock::new();

/// The thread `first` makes a history. Then it, or the thread `second`, stops in the middle of `work`.
pub fn stop_at(work: &str, step: &str, skipped: u32) {
    STOP.set((step.into(), skipped)).unwrap();
    let tracer = Tracer::from_env().unwrap();
    on_thread("first", || {
        make_history(&tracer);
        if work != "take-over" {
            do_work(&tracer, work);
        }
    });
    on_thread("second", || do_work(&tracer, "record"));
}

fn make_history(tracer: &Tracer) {
    let kernels = tracer.kernels();
    record(tracer, 100);
    record(tracer, 300);
    kernels.reset_metrics("recorded");
    record(tracer, 1000);
    std::mem::forget(kernels.time("stuck"));
    for number in 0..20 {
        kernels.mark(&format!("mark {number}"));
    }
    drop(tracer.span("earlier", "", None));
    for sequence in 0..10 {
        kernels.writer().emit_batch(&batch(0, sequence, 1));
    }
}

fn record(tracer: &Tracer, ns: u64) {
    tracer.kernels().kernel("recorded").record(Duration::from_nanos(ns), true);
}

fn do_work(tracer: &Tracer, work: &str) -> ! {
    let kernels = tracer.kernels();
    let row = batch(0, 10, 1)[0];
    set_hook(stop_at_the_step);
    match work {
        "record" => record(tracer, 50_000),
        "new-lane" => on_thread("second", || do_work(tracer, "record")),
        "rename" => kernels.writer().set_thread_name("renamed"),
        "new-kernel" => drop(kernels.kernel("new")),
        "reset" => {
            kernels.reset_metrics("recorded");
            record(tracer, 50_000);
        }
        "guard" => drop(kernels.time("stuck")),
        "many-guards" => (0..100).for_each(|_| std::mem::forget(kernels.time("stuck"))),
        "guard-elsewhere" => {
            let guard = kernels.time("stuck");
            on_thread("second", || {
                kernels.writer().prepare_thread();
                set_hook(stop_at_the_step);
                drop(guard);
            });
        }
        "by-id" => {
            kernels.record_execution_start("recorded", 10_000);
            kernels.record_execution_end("recorded", 60_000, true);
        }
        "value" => kernels.record_value("loss", 0.5),
        "span" => drop(tracer.span("later", "", None)),
        "many-spans" => (0..9999).for_each(|it| drop(tracer.span(&it.to_string(), "", None))),
        "row" => _ = kernels.writer().emit(row.category, row.name, row.value),
        "batch" => _ = kernels.writer().emit_batch(&batch(0, 10, 3)),
        _ => panic!("no such work: {work}"),
    }
    println!("the step was never reached");
    std::process::exit(1)
}

fn stop_at_the_step(step: Step) {
    // The count guards no other data.
    static PASSED: AtomicU32 = AtomicU32::new(0);
    let (wanted, skipped) = STOP.get().unwrap();
    if *wanted == format!("{step:?}") && PASSED.fetch_add(1, Ordering::Relaxed) == *skipped {
        crate::say_and_wait("stopped");
        std::process::abort();
    }
}
