//! Processes that record kernels.

use std::time::Duration;

use ringtap_writer::kernel::Figure;
use ringtap_writer::{KernelProvider, Kernels};

use crate::say_and_wait;
use crate::system::{in_a_child, wait_for, without_the_system};

/// Records far more than its ring holds, prints its aggregate, and waits with one in flight.
pub fn busy() {
    let kernels = Kernels::from_env().unwrap();
    for round in 0..5000 {
        let kernel = kernels.kernel(["matmul", "copy"][round as usize % 2]);
        kernel.record(Duration::from_nanos(round * round), round % 7 != 0);
        kernel.record_allocation(round);
        kernel.record_deallocation(round / 2);
        kernel.record_message(round);
        if round == 100 {
            kernels.reset_metrics("copy");
        }
    }
    let _hung = kernels.kernel("hung").start().into_owned();
    let figures =
        kernels.aggregated_metrics().figures().into_iter().map(|(name, figure)| match figure {
            Figure::Whole(whole) => (name.to_owned(), serde_json::json!(whole as u64)),
            Figure::Real(real) => (name.to_owned(), serde_json::json!(real)),
        });
    say_and_wait(&serde_json::Value::Object(figures.collect()).to_string());
}

/// Uses a handle in every way that reads no clock.
pub fn sealed_off() {
    let kernel = Kernels::from_env().unwrap().kernel("k");
    without_the_system(|| {
        for round in 0..1000 {
            kernel.record(Duration::from_nanos(round), round % 2 == 0);
            kernel.record_allocation(round);
            kernel.record_deallocation(round);
        }
    })
}

/// Forks again and again while another thread is within the provider's locks.
pub fn fork() {
    let kernels = Kernels::from_env().unwrap();
    let use_it = |id| {
        kernels.record_execution_start(id, 0);
        kernels.record_execution_end(id, 1, true);
        kernels.reset_metrics(id);
    };
    let handle = kernels.kernel("parent's");
    std::thread::scope(|scope| {
        let busy = scope.spawn(|| (0..3000).for_each(|_| use_it("busy")));
        while !busy.is_finished() {
            wait_for(in_a_child(|| {
                ["busy", "child's"].into_iter().for_each(use_it);
                drop(handle.start());
                assert_eq!(kernels.aggregated_metrics().executions, 0);
            }));
        }
    });
}
