//! A program that gives a device every kind of work, and then exits or hangs.

use std::time::Duration;

use ringtap_tests::ODD_NAME;
use ringtap_writer::Kernels;
use ringtap_writer::device::{Direction, Work, now_ns};

use crate::say_and_wait;

const MS: u64 = 1_000_000;

pub fn run(ending: &str) {
    let kernels = Kernels::from_env().unwrap();
    kernels.writer().set_thread_name("trainer");
    let device = kernels.device("npu:0");
    device.report_starts();
    device.record_allocation(1 << 20);
    device.count_dropped(3);
    let step = kernels.time("step");
    let forward = kernels.time("forward");
    // Each has its start and end in milliseconds. Those of stream 2 overlap and nest.
    let launches = [
        (device.copy(1, Direction::HostToDevice, 4096), 0, 1, true),
        (device.fill(1, 512), 1, 2, true),
        (device.launch(1, "_ZN4blas4gemmIfEEvPT_"), 2, 8, true),
        (device.launch(2, "sort"), 1, 4, true),
        (device.launch(2, "scan"), 2, 7, true),
        (device.launch(2, "sum"), 3, 4, false),
    ];
    drop(forward);
    let origin = now_ns();
    std::thread::sleep(Duration::from_millis(12));
    for (launch, start, end, success) in launches {
        launch.finish_between(origin + start * MS, origin + end * MS, success);
    }
    device.record_work(2, Work::Kernel("replayed"), origin + 10 * MS, origin + 12 * MS);
    drop(device.launch(1, ODD_NAME));
    if ending == "exit" {
        return drop(step);
    }
    let _backward = kernels.time("backward");
    let mut spin = device.launch(1, "_Z4spinPi");
    spin.running();
    let _queued = device.launch(1, "update");
    say_and_wait("hung");
}
