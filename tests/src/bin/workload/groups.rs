//! Processes that use groups of ranks until they are killed, across forks, and without room.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ringtap_tests::tally::{Count, Tally};
use ringtap_writer::{Kernels, Tracer, global};

use crate::say_and_wait;
use crate::system::{in_a_child, wait_for};

/// Leaves one `barrier` open, and then laps the table on three threads until it is killed.
///
/// Thread `n` has the group `n`. Its collective `s` has `3 * s + n` bytes, and fails if 5 divides `s`.
pub fn busy(tally: &Path) {
    let tally = Tally::open(tally);
    let kernels = Kernels::from_env().unwrap();
    let _stuck = kernels.group("stuck", 0, &[0, 1]).collective("barrier", 0);
    let work = |number: u64| {
        let group = kernels.group_of_size(&number.to_string(), 0, 2);
        for sequence in 1.. {
            let enter = || group.collective("all_reduce", 3 * sequence + number);
            let entered = tally.around(&[(Count::GuardsStarted, 1)], enter);
            tally.around(&[(Count::GuardsEnded, 1)], || entered.finish(sequence % 5 != 0));
        }
    };
    std::thread::scope(|scope| {
        for number in 0..3 {
            scope.spawn(move || work(number));
        }
    });
}

/// Records collectives of every status and kind, in two groups of one name. It then waits with a span
/// and two collectives open, and ends as `ending` says once its input is closed.
pub fn hung(ending: &str) {
    let tracer = Tracer::from_env().unwrap();
    let kernels = tracer.kernels();
    kernels.writer().set_thread_name("trainer");
    let _step = tracer.span("step", "", None);
    kernels.group("world", 1, &[0, 1, 2, 3]).collective("broadcast", 64).finish(true);
    let world = kernels.group("world", 1, &[0, 1, 3]);
    let pipeline = kernels.group_of_size("pipeline", 0, 2);
    world.collective("all_reduce", 4096).finish(true);
    world.collective("all_gather", 512).finish(false);
    world.collective("all_reduce", 4096).finish_unobserved();
    pipeline.send(1, 100).finish(true);
    pipeline.send(1, 200).finish(true);
    pipeline.receive(None, 300).finish(true);
    let _receive = pipeline.receive(Some(1), 400);
    let _all_reduce = world.collective("all_reduce", 8192);
    say_and_wait("hung");
    if ending == "_exit" {
        // SAFETY: it takes no pointers, and nothing needs this process afterwards.
        unsafe { libc::_exit(3) }
    }
}

/// Forks again and again, with a collective open, while another thread is within the groups' locks.
/// Each child uses what it inherited. The last one records in a ring of its own, and its id is printed.
pub fn fork() {
    let kernels = &global::ring().kernels;
    let world = kernels.group("world", 0, &[0, 1]);
    let mut open = Some(world.collective("all_reduce", 1));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                world.send(1, 0).finish(true);
                kernels.group_of_size("busy", 0, 2);
            }
        });
        for _ in 0..20 {
            wait_for(in_a_child(|| {
                open.take().unwrap().abandon();
                world.collective("child's", 1).finish(true);
                world.send(1, 1).finish(true);
                kernels.group("child's", 0, &[0]).collective("child's", 1).finish(true);
            }));
        }
        is_done.store(true, SeqCst);
    });
    let last = in_a_child(|| {
        global::ring().kernels.group("own", 0, &[0]).collective("barrier", 0).finish(true);
    });
    wait_for(last);
    world.collective("all_reduce", 2).finish(true);
    say_and_wait(&format!("{last}\ndone"));
}

/// Each time it is sent a line, it adds groups with long names and records a collective in each.
pub fn without_room() {
    let kernels = Kernels::from_env().unwrap();
    let members = Vec::from_iter(0..5000);
    println!("ready");
    for round in std::io::stdin().lines() {
        for _ in 0..2000 {
            kernels.group(&"x".repeat(256), 0, &members).collective("barrier", 1).finish(true);
        }
        println!("{}", round.unwrap());
    }
}
