//! A writer whose threads are stuck in many executions.

use ringtap_tests::{on_thread, thread_id};
use ringtap_writer::Tracer;

use crate::say_and_wait;

/// Two threads each start `count` guards and then lap their timelines. The first has ended, and the
/// second has taken over its lane. Each prints its id, and the times before and after its starts.
pub fn hold(count: u32) {
    let tracer = Tracer::from_env().unwrap();
    let get_stuck = |kernel_id| {
        let before = tracer.now_unix_ns();
        let guards = Vec::from_iter((0..count).map(|_| tracer.kernels().time(kernel_id)));
        println!("{} {before} {}", thread_id(), tracer.now_unix_ns());
        (0..3000).for_each(|_| drop(tracer.kernels().time("other work")));
        guards
    };
    let _loads = on_thread("loader", || get_stuck("load"));
    on_thread("trainer", || {
        let _reductions = get_stuck("all_reduce");
        say_and_wait("stuck");
    });
}
