//! Writing processes for the tests. The first argument names the scenario, and the environment
//! describes the ring.

mod churn;
mod collectives;
mod device_faults;
mod endings;
mod family;
mod faults;
mod fork_handlers;
mod global;
mod groups;
mod host;
mod hot;
mod kernels;
mod lane_steps;
mod launches;
mod lockstep;
mod open_guards;
mod prepared;
mod protocol;
mod signals;
mod space;
mod spans;
#[cfg(target_arch = "x86_64")]
mod stepping;
mod streams;
mod system;
mod timeline;

use ringtap_writer::{Event, MpscWriter, SpscWriter};

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["stress", kind, threads, batches] => {
            protocol::stress(kind, threads.parse().unwrap(), batches.parse().unwrap())
        }
        ["until-killed", kind, tally] => protocol::until_killed(kind, tally.as_ref()),
        ["stop-at", kind, step, before] => protocol::stop_at(kind, step, before.parse().unwrap()),
        ["sealed-off", kind] => system::sealed_off(kind),
        ["fork"] => system::fork(),
        ["kernels"] => kernels::busy(),
        ["kernels-sealed-off"] => kernels::sealed_off(),
        ["kernels-fork"] => kernels::fork(),
        ["spans-hung"] => spans::hung(),
        ["spans-stuck", then] => spans::stuck(then),
        ["spans-root", name] => spans::root(name),
        ["spans-large"] => spans::large(),
        ["spans-fork"] => spans::fork(),
        ["timeline-hung"] => timeline::hung(),
        ["streams", ending] => streams::run(ending),
        ["collectives", how] => collectives::run(how),
        ["family", script] => family::follow(script),
        ["faults", script] => faults::follow(script),
        ["device-faults", script] => device_faults::follow(script),
        ["slow-pair"] => faults::slow_pair(),
        ["lockstep", suffix] => lockstep::run(suffix),
        ["static", ending] => endings::in_a_static(ending),
        ["end", holder, ending] => endings::end(holder, ending),
        ["job", rows, ending] => endings::job(rows.parse().unwrap(), ending),
        ["rank"] => endings::rank(),
        ["disabled-then-fork"] => spans::disabled_then_fork(),
        ["read-and-fork"] => host::read_and_fork(),
        ["sigbus", handler, fault] => host::sigbus(handler, fault),
        ["fall-back"] => endings::fall_back(),
        ["lane-stop-at", work, step, skipped] => {
            lane_steps::stop_at(work, step, skipped.parse().unwrap())
        }
        ["churn", tally, threads, ref troubles @ ..] => {
            churn::run(tally.as_ref(), threads.parse().unwrap(), troubles)
        }
        ["groups-busy", tally] => groups::busy(tally.as_ref()),
        ["groups-hung", ending] => groups::hung(ending),
        ["groups-fork"] => groups::fork(),
        ["groups-without-room"] => groups::without_room(),
        ["launches-busy", tally] => launches::busy(tally.as_ref()),
        ["launches-hung"] => launches::hung(),
        ["launches-fork"] => launches::fork(),
        ["launches-without-room", when] => launches::without_room(when == "early"),
        ["hot"] => hot::run(),
        ["open-guards", count] => open_guards::hold(count.parse().unwrap()),
        ["prepared", ring] => prepared::record_everything(ring),
        ["first-record"] => prepared::first_record_in_a_handler(),
        ["busy-rank", ring, names] => space::busy_rank(ring, names.parse().unwrap()),
        ["global"] => global::use_everything(),
        ["global-fork"] => global::fork(),
        ["global-opening-fork", delay] => global::fork_while_opening(delay.parse().unwrap()),
        #[cfg(target_arch = "x86_64")]
        ["global-stepped-fork"] => global::fork_at_each_lock(),
        ["panic-hook-fork", forker] => global::fork_during_a_panic_hook(forker),
        ["global-unused-fork"] => global::fork_before_first_use(),
        ["global-allocator"] => global::time_the_allocator(),
        ["early-fork-handler", what] => fork_handlers::record_in_an_early_handler(what),
        ["open-during-a-fork"] => fork_handlers::open_during_a_fork(),
        ["many-threads", names, threads] => {
            space::many_threads(names.parse().unwrap(), threads.parse().unwrap())
        }
        ["record-in-a-fork"] => fork_handlers::record_while_another_thread_opens(),
        ["locked-memory", when] => system::lock_memory(when),
        _ => panic!("no such scenario: {args:?}"),
    }
}

enum Writer {
    Spsc(SpscWriter),
    Mpsc(MpscWriter),
}

impl Writer {
    /// One for each thread: `threads` of an MPSC ring's, or an SPSC ring's only one.
    fn for_threads(kind: &str, threads: u8) -> Vec<Self> {
        match kind {
            "spsc" => vec![Self::Spsc(SpscWriter::from_env().unwrap())],
            _ => {
                let writer = MpscWriter::from_env().unwrap();
                (0..threads).map(|_| Self::Mpsc(writer.clone())).collect()
            }
        }
    }

    fn emit(&mut self, events: &[Event]) -> bool {
        let outcome = match (self, events) {
            (Self::Spsc(writer), [one]) => writer.emit(one.category, one.name, one.value),
            (Self::Mpsc(writer), [one]) => writer.emit(one.category, one.name, one.value),
            (Self::Spsc(writer), _) => writer.emit_batch(events),
            (Self::Mpsc(writer), _) => writer.emit_batch(events),
        };
        outcome.is_written()
    }
}

/// Tells the test, and waits until it closes standard input or kills this process.
fn say_and_wait(message: &str) {
    println!("{message}");
    std::io::read_to_string(std::io::stdin()).unwrap();
}
