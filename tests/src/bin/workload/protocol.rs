//! Writers that race, and writers that are killed.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use ringtap_core::mapping::Mapping;
use ringtap_tests::checked::batch;
use ringtap_tests::wait_until;
use ringtap_writer::steps::set_hook;

use crate::{Writer, say_and_wait};

/// Once standard input closes, each thread emits batches of 1 to 3. It prints how many events
/// were attempted, and how many written.
pub fn stress(kind: &str, threads: u8, batches: u64) {
    let writers = Writer::for_threads(kind, threads);
    say_and_wait("ready");
    let work = move |thread, mut writer: Writer| {
        let (mut attempted, mut written) = (0, 0);
        for index in 0..batches {
            let events = batch(thread, attempted, 1 + (index % 3) as u8);
            attempted += events.len() as u64;
            match writer.emit(&events) {
                true => written += events.len() as u64,
                false => std::thread::yield_now(),
            }
        }
        [attempted, written]
    };
    let threads: Vec<_> = (0..)
        .zip(writers)
        .map(|(thread, writer)| std::thread::spawn(move || work(thread, writer)))
        .collect();
    let counts: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    let total = |index: usize| counts.iter().map(|counts| counts[index]).sum::<u64>();
    println!("{} {}", total(0), total(1));
}

/// Each thread numbers its written events without a gap, and keeps their count in a word of `tally`.
pub fn until_killed(kind: &str, tally: &Path) {
    let file = std::fs::OpenOptions::new().read(true).write(true).open(tally).unwrap();
    let tally = &Mapping::read_write(&file, 64).unwrap();
    std::thread::scope(|scope| {
        for (thread, mut writer) in (0..).zip(Writer::for_threads(kind, 3)) {
            scope.spawn(move || {
                let mut written = 0;
                loop {
                    let events = batch(thread, written, 1 + (written % 4) as u8);
                    if writer.emit(&events) {
                        written += events.len() as u64;
                        // Release: the count never gets ahead of the commit, for whoever reads both.
                        tally.words()[usize::from(thread)].store(written, Ordering::Release);
                    }
                }
            });
        }
        say_and_wait("running");
        std::process::abort();
    });
}

static STEP: OnceLock<String> = OnceLock::new();
static STOPPED: AtomicBool = AtomicBool::new(false);

/// Thread 0 writes `before` events, and stops at `step` in a batch of three. In an MPSC ring,
/// thread 1 then writes a batch of two behind it.
pub fn stop_at(kind: &str, step: &str, before: u64) {
    let mut writers = Writer::for_threads(kind, 2).into_iter();
    let (mut first, mut second) = (writers.next().unwrap(), writers.next());
    STEP.set(step.into()).unwrap();
    (0..before).for_each(|sequence| assert!(first.emit(&batch(0, sequence, 1))));
    if step == "TookBusyBit" {
        return stop_while_helping(first, second.unwrap(), before);
    }
    std::thread::spawn(move || {
        set_hook(stop_at_the_step);
        first.emit(&batch(0, before, 3));
    });
    // The flag guards no other data.
    wait_until("the step is reached", || STOPPED.load(Ordering::Relaxed));
    assert!(second.as_mut().is_none_or(|second| second.emit(&batch(1, 0, 2))));
    say_and_wait("stopped");
}

fn stop_at_the_step(step: ringtap_writer::steps::Step) {
    while STEP.get() == Some(&format!("{step:?}")) {
        STOPPED.store(true, Ordering::Relaxed);
        std::thread::park();
    }
}

/// The second batch is written within the first, whose thread then has to help it on.
fn stop_while_helping(mut first: Writer, second: Writer, before: u64) {
    static SECOND: OnceLock<ringtap_writer::MpscWriter> = OnceLock::new();
    let Writer::Mpsc(second) = second else { panic!("an SPSC ring has no helpers") };
    SECOND.set(second).unwrap();
    std::thread::spawn(move || {
        set_hook(|_| {
            set_hook(|_| {});
            assert!(SECOND.get().unwrap().emit_batch(&batch(1, 0, 2)).is_written());
            set_hook(stop_at_the_step);
        });
        first.emit(&batch(0, before, 3));
    });
    wait_until("the step is reached", || STOPPED.load(Ordering::Relaxed));
    say_and_wait("stopped");
}
