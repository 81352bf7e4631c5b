//! Programs with fork handlers of their own, which use the process-wide ring.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ringtap_writer::kernel::Kernel;
use ringtap_writer::{Category, MpscWriter, Options, global, name, scope};

use crate::system::{in_a_child, wait_for};

/// What the early handler does in a child.
static IN_THE_CHILD: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

// SAFETY: the loader calls each function in this section once, and this one ignores its arguments.
// The number makes it run before ringtap's, as it would if ringtap were loaded with `dlopen`.
#[unsafe(link_section = ".init_array.00098")]
#[used]
static INSTALL_EARLY_HANDLER: extern "C" fn() = {
    extern "C" fn in_the_child() {
        if let Some(work) = IN_THE_CHILD.get() {
            work();
        }
    }
    extern "C" fn install() {
        // SAFETY: the handler takes no arguments.
        unsafe { libc::pthread_atfork(None, None, Some(in_the_child)) };
    }
    install
};

fn record_every_power_of_two(kernel: &Kernel) {
    (0..40).for_each(|power| kernel.record(Duration::from_nanos(1 << power), true));
}

/// A child records in a handler that runs before ringtap's, and then takes two steps. The parent
/// takes 41 steps, times one `later`, records one value, and emits two rows.
pub fn record_in_an_early_handler(what: &str) {
    let emit = || _ = global::ring().events.emit(Category::CUSTOM, name!("row"), 1);
    let step = global::ring().kernels.kernel("step");
    drop(step.start());
    global::record_value("workers", 1.0);
    emit();
    let inherited = step.clone();
    let work: Box<dyn Fn() + Send + Sync> = match what {
        "name" => Box::new(|| drop(global::time("only in the child"))),
        "mark" => Box::new(|| global::mark("only in the child")),
        "handle" => Box::new(move || record_every_power_of_two(&inherited)),
        "memory" => Box::new(move || inherited.record_allocation(777)),
        "value" => Box::new(|| global::record_value("workers", 999.0)),
        "row" => Box::new(emit),
        _ => Box::new(|| {
            MpscWriter::create(&Options::from_env().unwrap().name("opened")).unwrap();
        }),
    };
    assert!(IN_THE_CHILD.set(work).is_ok());
    let child = in_a_child(|| (0..2).for_each(|_| drop(global::time("step"))));
    wait_for(child);
    drop(global::time("later"));
    record_every_power_of_two(&step);
    emit();
    println!("{child}");
}

fn wait_until_set(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        std::thread::yield_now();
    }
}

/// A handler records in the parent, while another thread that is opening the ring waits for the fork.
pub fn record_while_another_thread_opens() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
    extern "C" fn before_fork() {
        HAS_BEGUN.store(true, SeqCst);
        // The other thread has made the file, and takes its lock next.
        while DIRECTORY.get().unwrap().read_dir().unwrap().next().is_none() {
            std::thread::yield_now();
        }
        scope!("forking");
    }
    let directory = DIRECTORY.get_or_init(|| std::env::var_os("RINGTAP_DIR").unwrap().into());
    // SAFETY: the handler takes no arguments.
    unsafe { libc::pthread_atfork(Some(before_fork), None, None) };
    // This installs ringtap's handlers, which then run first.
    MpscWriter::create(&Options::new().path(directory.with_file_name("other"))).unwrap();
    let opener = std::thread::spawn(|| {
        wait_until_set(&HAS_BEGUN);
        scope!("step");
    });
    wait_for(in_a_child(|| {}));
    opener.join().unwrap();
}

/// Another thread opens the process's first ring after a fork has begun. The parent takes one step,
/// and the child two.
pub fn open_during_a_fork() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static HAS_OPENED: AtomicBool = AtomicBool::new(false);
    extern "C" fn before_fork() {
        HAS_BEGUN.store(true, SeqCst);
        wait_until_set(&HAS_OPENED);
    }
    let step = || {
        scope!("step");
    };
    // SAFETY: the handler takes no arguments.
    unsafe { libc::pthread_atfork(Some(before_fork), None, None) };
    std::thread::spawn(move || {
        wait_until_set(&HAS_BEGUN);
        step();
        HAS_OPENED.store(true, SeqCst);
    });
    let child = in_a_child(|| (0..2).for_each(|_| step()));
    wait_for(child);
    println!("{child}");
}
