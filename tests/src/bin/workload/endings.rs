//! How a program's telemetry starts and ends.

use std::sync::LazyLock;

use ringtap_writer::{Category, MpscWriter, Outcome, SpscWriter, Tracer, name};

use crate::say_and_wait;

static WRITER: LazyLock<MpscWriter> = LazyLock::new(MpscWriter::from_env_or_disabled);

/// Emits through a writer that is never dropped.
pub fn in_a_static(ending: &str) {
    WRITER.emit(Category::TRANSFER, name!("agent_rx_bytes"), 7);
    match ending {
        "return" => {}
        "exit" => std::process::exit(0),
        _ => std::process::abort(),
    }
}

/// Sets up two writers that can't be had, and goes on.
pub fn fall_back() {
    let outcomes = [
        WRITER.emit(Category::CUSTOM, name!("x"), 1),
        SpscWriter::from_env_or_disabled().emit(Category::CUSTOM, name!("x"), 1),
    ];
    assert_eq!(outcomes, [Outcome::Disabled; 2]);
}

/// Ends in one of many ways. With the holder `closed`, the ring is closed first.
pub fn end(holder: &str, ending: &str) {
    match ending {
        "hook-exits" => std::panic::set_hook(Box::new(|_| std::process::exit(7))),
        "hook-aborts" => std::panic::set_hook(Box::new(|_| std::process::abort())),
        _ => {}
    }
    let tracer = Tracer::from_env().unwrap();
    if holder == "closed" {
        drop(tracer);
    } else if holder == "leaked" {
        std::mem::forget(tracer);
    } else {
        return end_as(ending, Some(&tracer));
    }
    end_as(ending, None);
}

fn end_as(ending: &str, tracer: Option<&Tracer>) {
    extern "C" fn callback() {
        panic!("out of memory in a callback");
    }
    let survive_a_panic = || std::thread::spawn(|| panic!("survived")).join().unwrap_err();
    match (ending, tracer) {
        ("return", _) => drop(survive_a_panic()),
        ("exit-3", _) => {
            survive_a_panic();
            std::process::exit(3)
        }
        ("recorded", _) => {
            ringtap_writer::record_exception("out of memory");
            survive_a_panic();
            std::process::exit(1)
        }
        ("killed", _) => {
            survive_a_panic();
            say_and_wait("waiting");
        }
        ("panic" | "hook-exits" | "hook-aborts", _) => panic!("out of memory"),
        ("long-panic", _) => panic!("{}", "é".repeat(5000)),
        ("cannot-unwind", _) => callback(),
        ("open-span", Some(tracer)) => std::mem::forget(tracer.span("stuck", "", None)),
        ("open-trace", Some(tracer)) => drop(tracer.start_trace("stuck", None, None, &[])),
        ("open-execution", Some(tracer)) => std::mem::forget(tracer.kernels().kernel("k").start()),
        _ => panic!("no such ending: {ending}"),
    }
}

/// Writes this many rows and one span with every default. It never closes its ring.
pub fn job(rows: u64, ending: &str) {
    static TRACER: LazyLock<Tracer> = LazyLock::new(|| Tracer::from_env().unwrap());
    let tracer = &*TRACER;
    drop(tracer.span("step", "", None));
    for value in 0..rows {
        let writer = tracer.kernels().writer();
        assert!(writer.emit(Category::TRANSFER, name!("agent_rx_bytes"), value).is_written());
    }
    match ending {
        "ok" => {}
        "fail" => std::process::exit(1),
        _ => {
            let own = rustix::process::getpid();
            rustix::process::kill_process(own, rustix::process::Signal::KILL).unwrap();
        }
    }
}

/// Opens its ring when it is sent a line, and keeps it.
pub fn rank() {
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let tracer = Tracer::from_env();
    say_and_wait(&tracer.as_ref().map_or_else(|error| format!("done: {error}"), |_| "done".into()));
}
