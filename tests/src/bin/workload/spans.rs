//! Processes that record spans.

use ringtap_writer::Tracer;
use ringtap_writer::trace::{SpanContext, SpanStatus};

use crate::say_and_wait;
use crate::system::{in_a_child, wait_for};

/// Leaves two spans open while others lap a log of 64 KiB more than ten times.
pub fn hung() {
    let tracer = Tracer::from_env().unwrap();
    let request = tracer.span_for("req-7", "request", "");
    let mut hung = request.child("all_reduce", "gpu3");
    hung.set_attribute("bytes", 4096);
    (0..10_000).for_each(|_| drop(tracer.span("other work", "gpu0", None)));
    request.child("matmul", "gpu0").finish(SpanStatus::Error, Some("out of memory"));
    say_and_wait("hung");
}

/// Leaves two spans open, and `then` gives one more sign of life, or none.
pub fn stuck(then: &str) {
    let tracer = Tracer::from_env().unwrap();
    let mut step = tracer.span_for("step-1", "step", "");
    drop(step.child("forward", ""));
    let _backward = step.child("backward", "");
    let started = tracer.now_unix_ns();
    // Clocks that are read in different ways may disagree by a little.
    while tracer.now_unix_ns() < started + 2_000_000 {
        std::thread::yield_now();
    }
    match then {
        "mark" => tracer.kernels().mark("alive"),
        "value" => tracer.kernels().record_value("loss", 0.5),
        "event" => step.record_event("alive", &[]),
        "exit" => std::process::exit(1),
        _ => {}
    }
    say_and_wait("stuck");
}

/// Records one root with a fixed correlation id, and exits when its input is closed.
pub fn root(name: &str) {
    let tracer = Tracer::from_env().unwrap();
    drop(tracer.span_for("req-7", name, ""));
    println!("recorded");
    std::io::read_to_string(std::io::stdin()).unwrap();
}

/// For each number on its input, records that many spans of 4 KB, and prints the total so far.
pub fn large() {
    let tracer = Tracer::from_env().unwrap();
    let text = "x".repeat(1000);
    let mut total = 0;
    for line in std::io::stdin().lines() {
        for _ in 0..line.unwrap().parse().unwrap() {
            let mut span = tracer.span(&format!("span-{total}"), "", None);
            for key in ["a", "b", "c", "d"] {
                span.set_attribute(key, text.as_str());
            }
            total += 1;
        }
        println!("{total}");
    }
}

/// The parent and two children each print their next ids. The children's inherited tracer is mute.
pub fn fork() {
    let tracer = Tracer::from_env().unwrap();
    tracer.start_trace("before", Some("live"), None, &[]);
    let print_ids = || println!("{}", tracer.span("after", "", None).context().traceparent());
    for _ in 0..2 {
        wait_for(in_a_child(|| {
            print_ids();
            assert!(tracer.finish_trace("live", SpanStatus::Error).is_none());
            tracer.close();
        }));
    }
    print_ids();
}

/// The parent only ever has a disabled tracer. Each child prints the ids that it makes.
pub fn disabled_then_fork() {
    let disabled = Tracer::disabled();
    let parent = SpanContext::from_traceparent(&format!("00-{:032x}-{:016x}-01", 7, 8));
    let new_ids =
        || [None, parent].map(|it| disabled.start_trace("x", None, it, &[]).correlation_id);
    drop((disabled.span("warm-up", "", None), new_ids()));
    for _ in 0..3 {
        wait_for(in_a_child(|| {
            let context = Tracer::from_env().unwrap().span("request", "", None).context();
            println!("{}\n{}\n{}", context.trace_id, context.span_id, new_ids().join("\n"));
        }));
    }
}
