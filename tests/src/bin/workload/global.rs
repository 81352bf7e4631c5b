//! Programs that use the process-wide ring.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use ringtap_tests::{on_thread, wait_until};
use ringtap_writer::{Category, global, name, scope};

use crate::say_and_wait;
use crate::system::{TIMES_ALLOCATIONS, ThreadState, in_a_child, wait_for};

fn step() {
    scope!("step");
}

/// Makes each kind of record, and waits within two scopes.
pub fn use_everything() {
    step();
    on_thread("worker", step);
    drop(global::time(&format!("layer {}", 7)));
    global::mark("saved");
    global::record_value("loss", 0.25);
    drop(global::ring().tracer.span("request", "", None));
    global::ring().events.emit(Category::TRANSFER, name!("agent_rx_bytes"), 7);
    scope!("outer");
    scope!("inner");
    say_and_wait("waiting");
}

/// The parent takes one step, its child two, and its grandchild three. Each prints its id.
pub fn fork() {
    let take_steps = |count| {
        (0..count).for_each(|_| step());
        drop(global::ring().tracer.span("request", "", None));
        println!("{}", std::process::id());
    };
    take_steps(1);
    let mut inherited = Some(global::time("across the fork"));
    wait_for(in_a_child(|| {
        inherited = None;
        global::mark("a name that moves the others");
        take_steps(2);
        wait_for(in_a_child(|| take_steps(3)));
    }));
}

/// Only a child takes a step. The parent prints the child's id.
pub fn fork_before_first_use() {
    let child = in_a_child(step);
    wait_for(child);
    println!("{child}");
}

/// Takes a step and makes a mark, while the allocator times each of its calls.
pub fn time_the_allocator() {
    TIMES_ALLOCATIONS.store(true, Relaxed);
    std::hint::black_box(vec![1]);
    step();
    global::mark("saved");
}

/// Forks about `delay_us` after another thread has begun to open the ring. The parent takes one
/// step, and the child two. It prints whether the opening had made the ring's directory by then.
pub fn fork_while_opening(delay_us: u64) {
    let directory = std::path::PathBuf::from(std::env::var_os("RINGTAP_DIR").unwrap());
    let take_steps = |count| {
        (0..count).for_each(|_| step());
        // With an unread row, a ring is kept even if the other process takes its name.
        global::ring().events.emit(Category::TRANSFER, name!("agent_rx_bytes"), 7);
    };
    let both_ready = Barrier::new(2);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            both_ready.wait();
            take_steps(1);
        });
        both_ready.wait();
        let start = Instant::now();
        while start.elapsed() < Duration::from_micros(delay_us) {}
        let had_begun = directory.exists();
        wait_for(in_a_child(|| take_steps(2)));
        println!("{had_begun}");
    });
}

/// Forks while the thread that opens the ring is waiting to wrap a panic hook that is running. The
/// `forker` is that `hook`, or a `helper` thread that the hook waits for.
pub fn fork_during_a_panic_hook(forker: &str) {
    let has_helper = forker == "helper";
    static HOOK_HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static IS_OPENING: AtomicBool = AtomicBool::new(false);
    let opener = ThreadState::of_this_thread();
    std::panic::set_hook(Box::new(move |_| {
        HOOK_HAS_BEGUN.store(true, SeqCst);
        wait_until("the opener waits", || IS_OPENING.load(SeqCst) && opener.is_asleep());
        let fork = || wait_for(in_a_child(|| {}));
        if has_helper { on_thread("helper", fork) } else { fork() }
    }));
    let panicking = std::thread::spawn(|| panic!("to run the hook"));
    wait_until("the hook runs", || HOOK_HAS_BEGUN.load(SeqCst));
    IS_OPENING.store(true, SeqCst);
    step();
    panicking.join().unwrap_err();
}

/// Forks wherever a thread that opens the ring may hold a lock, and prints the number of forks. Each
/// child records, panics and exits. `RINGTAP_DIR` must be a relative path.
#[cfg(target_arch = "x86_64")]
pub fn fork_at_each_lock() {
    std::panic::set_hook(Box::new(|_| {}));
    std::fs::create_dir("child").unwrap();
    let forks = crate::stepping::fork_after_each_atomic(step, || {
        // The stopped thread may hold the lock of the parent's directory.
        std::env::set_current_dir("child").unwrap();
        step();
        std::fs::remove_file(global::ring().events.path().unwrap()).unwrap();
        std::panic::catch_unwind(|| panic!("in a child")).unwrap_err();
    });
    println!("{forks}");
}
