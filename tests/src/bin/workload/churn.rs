//! Threads that come and go, 64 at a time, and keep a tally of all that they record.

use std::cell::Cell;
use std::collections::VecDeque;
use std::path::Path;
use std::process::abort;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, Mutex, OnceLock};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use ringtap_tests::tally::{Count, Tally};
use ringtap_writer::kernel::{Execution, Kernel};
use ringtap_writer::steps::{Step, set_hook};
use ringtap_writer::{KernelProvider, Kernels};

use crate::signals;

const AT_ONCE: u64 = 64;
const ROUNDS: u64 = 60;
/// This many steps cover a thread's set-up and its first few records.
const INTERRUPTED_STEPS: u32 = 30;

static JOB: OnceLock<Job> = OnceLock::new();

thread_local! {
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
    static STEPS: Cell<u32> = const { Cell::new(0) };
}

struct Job {
    tally: Tally,
    kernels: Kernels,
    recorded: Kernel,
    timed: Kernel,
    has_signals: bool,
    /// Where each thread leaves its guard for another to end, if guards are handed over.
    handed_over: Option<Mutex<Option<Execution<'static>>>>,
    /// The first threads wait for each other, so that there are certainly more threads than lanes.
    all_started: Barrier,
}

/// Runs this many threads in all. `troubles` can name `signals`, `handovers` and `resets`.
pub fn run(tally: &Path, threads: u64, troubles: &[&str]) {
    let kernels = Kernels::from_env().unwrap();
    let job = JOB.get_or_init(|| Job {
        tally: Tally::open(tally),
        recorded: kernels.kernel("recorded"),
        timed: kernels.kernel("timed"),
        kernels,
        has_signals: troubles.contains(&"signals"),
        handed_over: troubles.contains(&"handovers").then(Mutex::default),
        all_started: Barrier::new(AT_ONCE as usize),
    });
    signals::set_handler(record_in_handler);
    println!("running");
    // The flag guards no other data.
    let has_ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        if troubles.contains(&"resets") {
            scope.spawn(|| job.reset_until(&has_ended));
        }
        // Unwinding would wait forever for the thread that resets, and so hide the failure.
        let join = |thread: ScopedJoinHandle<()>| thread.join().unwrap_or_else(|_| abort());
        let mut running = VecDeque::new();
        for number in 0..threads {
            running.push_back(scope.spawn(move || job.work(number)));
            if running.len() == AT_ONCE as usize {
                join(running.pop_front().unwrap());
            }
        }
        running.into_iter().for_each(join);
        has_ended.store(true, Ordering::Relaxed);
    });
    job.end(job.exchange(None));
}

extern "C" fn record_in_handler(_: libc::c_int) {
    let job = JOB.get().unwrap();
    IS_IN_HANDLER.set(true);
    job.tally.around(&[(Count::Interruptions, 1)], || {
        job.record(700, true);
        job.end(Some(job.start()));
    });
    IS_IN_HANDLER.set(false);
}

fn interrupt_the_first_steps(_: Step) {
    if !IS_IN_HANDLER.get() && STEPS.replace(STEPS.get() + 1) < INTERRUPTED_STEPS {
        signals::interrupt_now();
    }
}

impl Job {
    fn work(&'static self, number: u64) {
        if self.has_signals {
            set_hook(interrupt_the_first_steps);
            if number.is_multiple_of(2) {
                // The handler makes this thread's very first record.
                signals::interrupt_now();
            }
        }
        self.record(1, true);
        if number < AT_ONCE {
            self.all_started.wait();
        }
        let rounds = || {
            for round in 0..ROUNDS {
                let guard = self.start();
                self.record((number % 1000 + 1) << (round % 30), !round.is_multiple_of(7));
                self.end(self.exchange(Some(guard)));
                if round.is_multiple_of(20) {
                    std::thread::yield_now();
                }
            }
        };
        if self.has_signals { signals::interrupted_by_a_timer(rounds) } else { rounds() }
    }

    fn record(&self, ns: u64, success: bool) {
        let failures = u64::from(!success);
        let amounts = [(Count::Executions, 1), (Count::TotalNs, ns), (Count::Failures, failures)];
        self.tally.around(&amounts, || self.recorded.record(Duration::from_nanos(ns), success));
    }

    fn start(&'static self) -> Execution<'static> {
        self.tally.around(&[(Count::GuardsStarted, 1)], || self.timed.start())
    }

    fn end(&self, guard: Option<Execution>) {
        if let Some(guard) = guard {
            self.tally.around(&[(Count::GuardsEnded, 1)], || drop(guard));
        }
    }

    /// Returns the guard that the caller should end.
    fn exchange(&self, own: Option<Execution<'static>>) -> Option<Execution<'static>> {
        match &self.handed_over {
            Some(place) => std::mem::replace(&mut place.lock().unwrap(), own),
            None => own,
        }
    }

    fn reset_until(&self, has_ended: &AtomicBool) {
        loop {
            self.tally.around(&[(Count::Resets, 1)], || self.kernels.reset_all_metrics());
            if has_ended.load(Ordering::Relaxed) {
                return;
            }
            // The pause only lets totals build up between resets.
            std::thread::sleep(Duration::from_micros(300));
        }
    }
}
