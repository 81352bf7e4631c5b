//! Processes that launch work on devices until they are killed, across forks, and without room.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ringtap_tests::tally::{Count, Tally};
use ringtap_writer::device::{Direction, Launch, now_ns};
use ringtap_writer::{Kernels, global};

use crate::say_and_wait;
use crate::system::{in_a_child, wait_for};

/// Leaves `stuck` running, and then laps the table on three threads until it is killed.
///
/// Thread `n` uses stream `n`. Its fill number `s` has `3 * s + n` bytes, takes `s % 100` ns, and fails
/// if 5 divides `s`.
pub fn busy(tally: &Path) {
    let tally = Tally::open(tally);
    let device = Kernels::from_env().unwrap().device("npu:0");
    let mut stuck = device.launch(9, "stuck");
    stuck.running();
    let work = |stream: u32| {
        for number in 1.. {
            let launch = || device.fill(stream, 3 * number + u64::from(stream));
            let mut launch = tally.around(&[(Count::GuardsStarted, 1)], launch);
            launch.running();
            let start_ns = now_ns();
            let finish =
                || launch.finish_between(start_ns, start_ns + number % 100, number % 5 != 0);
            tally.around(&[(Count::GuardsEnded, 1)], finish);
        }
    };
    std::thread::scope(|scope| {
        for stream in 0..3 {
            scope.spawn(move || work(stream));
        }
    });
}

/// Records executions of every state and operation, on two devices. It then waits, within the range
/// `step`, while one execution is running and another is queued behind it.
pub fn hung() {
    let kernels = Kernels::from_env().unwrap();
    kernels.writer().set_thread_name("trainer");
    let _step = kernels.time("step");
    let first = kernels.device("npu:0");
    let second = kernels.device("npu:1");
    first.report_starts();
    first.record_allocation(8192);
    for (&direction, bytes) in Direction::ALL.iter().zip([4096, 512, 256, 128, 64]) {
        run_for(first.copy(1, direction, bytes), 1000, true);
    }
    run_for(first.fill(1, 32), 2000, true);
    run_for(first.launch(0, "_Z4gemmPKfPf"), 30_000, true);
    run_for(first.launch(0, "_Z4gemmPKfPf"), 4000, false);
    second.launch(0, "too_large").refuse();
    second.launch(0, "forgotten").finish_unobserved();
    second.count_dropped(3);
    let mut running = first.launch(0, "spin");
    let _queued = first.launch(0, "_Z4gemmPKfPf");
    running.running();
    say_and_wait("hung");
}

fn run_for(launch: Launch, duration_ns: u64, success: bool) {
    let start_ns = now_ns();
    while now_ns() < start_ns + duration_ns {}
    launch.finish_between(start_ns, start_ns + duration_ns, success);
}

/// Forks again and again, with a launch open, while another thread is within the devices' locks.
/// Each child uses what it inherited. The last one records in a ring of its own, and its id is printed.
pub fn fork() {
    let kernels = &global::ring().kernels;
    let device = kernels.device("npu:0");
    let mut open = Some(device.launch(0, "before"));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                kernels.device("npu:0").fill(0, 0).finish(true);
            }
        });
        for _ in 0..20 {
            wait_for(in_a_child(|| {
                let mut inherited = open.take().unwrap();
                inherited.running();
                inherited.finish(false);
                device.fill(0, 1).finish(true);
                device.record_allocation(1);
                device.report_starts();
                kernels.device("child's").launch(0, "child's").finish(true);
            }));
        }
        is_done.store(true, SeqCst);
    });
    let last = in_a_child(|| global::ring().kernels.device("own").launch(0, "own").finish(true));
    wait_for(last);
    device.launch(0, "after").finish(true);
    say_and_wait(&format!("{last}\ndone"));
}

/// Each time it is sent a line, it runs 60 kernels on each of 200 devices. With `is_early`, it adds the
/// devices before it says that it is ready. Otherwise the names of marks take any room first.
pub fn without_room(is_early: bool) {
    let kernels = Kernels::from_env().unwrap();
    let devices = || (0..200).map(|number| kernels.device(&number.to_string()));
    if is_early {
        devices().for_each(drop);
    }
    println!("ready");
    for round in std::io::stdin().lines() {
        if !is_early {
            (0..2000).for_each(|number| kernels.mark(&format!("{number:01000}")));
        }
        for device in devices() {
            (0..60).for_each(|id| device.launch(0, &id.to_string()).finish(true));
        }
        println!("{}", round.unwrap());
    }
}
