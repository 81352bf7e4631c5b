//! A writer that records a known amount of everything, on threads that come and go.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ringtap_tests::on_thread;
use ringtap_writer::{KernelProvider, Options, RingBuilder, Writers};

pub fn create(path: &Path, change: impl FnOnce(Options) -> Options) -> Writers {
    let options = Options::new().path(path).capacity(16).kernel_rows(false).rank(1, 2);
    RingBuilder::new().spans(true).create(&change(options)).unwrap()
}

/// Makes the logs overflow soon, and leaves some of four threads without a lane.
pub fn cramped(options: Options) -> Options {
    options.timeline_records(64).max_lanes(3).tracing(|it| it.log_bytes = 64 << 10)
}

/// Each round has a number of its own, which its value, its collective, its fill and its span carry.
pub struct Load {
    pub ring: Writers,
    group: ringtap_writer::collective::Group,
    device: ringtap_writer::device::Device,
    rounds: AtomicU64,
}

impl Load {
    /// The executions, marks, values and collectives in one round.
    pub const ACTIVITIES: u64 = 4;

    pub fn new(ring: Writers) -> Self {
        let group = ring.kernels.group("world", 1, &[0, 1]);
        let device = ring.kernels.device("npu:0");
        Self { ring, group, device, rounds: AtomicU64::new(0) }
    }

    pub fn rounds(&self) -> u64 {
        self.rounds.load(Relaxed)
    }

    /// Runs this many rounds on each of four new threads, which all have the name `worker`.
    pub fn burst(&self, rounds: u64) {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| on_thread("worker", || (0..rounds).for_each(|_| self.round())));
            }
        });
    }

    pub fn round(&self) {
        let number = self.rounds.fetch_add(1, Relaxed);
        let kernels = &self.ring.kernels;
        let mut span = self.ring.tracer.span("request", "", None);
        span.set_attribute("number", number);
        let step = kernels.time("step");
        let fill = self.device.fill(0, number);
        self.group.collective("all_reduce", number).finish(true);
        kernels.mark("checkpoint");
        kernels.record_value("number", number as f64);
        fill.finish(true);
        step.finish(!number.is_multiple_of(5));
    }

    pub fn reset(&self) {
        self.ring.kernels.reset_all_metrics();
    }
}

#[track_caller]
pub fn assert_distinct<T: Ord>(items: impl IntoIterator<Item = T>) {
    let mut items = Vec::from_iter(items);
    items.sort();
    assert!(items.is_sorted_by(|first, second| first < second), "something is there twice");
}
