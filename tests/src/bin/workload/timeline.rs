//! Processes that leave a timeline.

use std::sync::Barrier;

use ringtap_tests::ODD_NAME;
use ringtap_writer::trace::SpanStatus;
use ringtap_writer::{Category, Tracer, name};

use crate::say_and_wait;

/// Two threads work, and then each waits within something that it has opened.
///
/// Each also emits the rows 0 to 99, under a name of its own.
pub fn hung() {
    let tracer = Tracer::from_env().unwrap();
    let kernels = tracer.kernels();
    let writer = kernels.writer();
    let barrier = Barrier::new(2);

    writer.set_thread_name("trainer");
    for step in 0..100 {
        let _forward = kernels.time("forward");
        writer.emit(Category::CUSTOM, name!("trainer"), step);
    }
    kernels.time("save").finish(false);
    tracer.span("upload", "", None).finish(SpanStatus::Ok, None);
    kernels.mark("checkpoint");
    for loss in [0.25, f64::NAN] {
        kernels.record_value("loss", loss);
    }
    kernels.record_value("norm", f64::INFINITY);
    let _request = tracer.span("request", "", None);
    let _step = tracer.kernel_span("step", "gpu0", None);
    let _all_reduce = kernels.time("all_reduce");

    std::thread::scope(|scope| {
        scope.spawn(|| {
            writer.set_thread_name(ODD_NAME);
            for batch in 0..100 {
                writer.emit(Category::CUSTOM, name!("loader"), batch);
            }
            // These two overlap, and neither is within the other.
            let first = kernels.time("first");
            wait_for_a_tick(&tracer);
            let second = kernels.time("second");
            wait_for_a_tick(&tracer);
            drop(first);
            wait_for_a_tick(&tracer);
            drop(second);
            let _odd = kernels.time(ODD_NAME);
            kernels.mark(ODD_NAME);
            kernels.record_value(ODD_NAME, -1.5);
            barrier.wait();
            barrier.wait();
        });
        barrier.wait();
        say_and_wait("hung");
        barrier.wait();
    });
}

fn wait_for_a_tick(tracer: &Tracer) {
    let start = tracer.now_unix_ns();
    while tracer.now_unix_ns() < start + 1000 {
        std::hint::spin_loop();
    }
}
