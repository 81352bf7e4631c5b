//! The thread that asks CUPTI for its records. The program's own threads never wait for a flush,
//! except briefly for the last one.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use ringtap_writer::device::now_ns;

use super::pending::Review;
use super::{Session, abi, calls, give_up, locked};
use crate::guarded;

/// A crash loses the ends of about this long.
const PERIOD: Duration = Duration::from_millis(50);
/// A driver that is stuck must not keep the program from exiting.
const LONGEST_STOP: Duration = Duration::from_secs(2);
/// CUPTI's own thread may still be returning a buffer for this long after a forced flush.
const LONGEST_RETURN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The process is exiting. What is still open stays so in the file.
    Exit,
    /// Another tool needs CUPTI.
    Release,
}

enum Order {
    Flush,
    /// The caller waits until the deadline, or until the sender is dropped.
    Stop(Ending, Instant, Sender<()>),
}

pub(super) struct Flusher(Sender<Order>);

pub(super) struct Orders(Receiver<Order>);

impl Flusher {
    pub(super) fn new() -> (Self, Orders) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), Orders(receiver))
    }

    /// Asks for a flush before the period is over.
    pub(super) fn wake(&self) {
        let _ = self.0.send(Order::Flush);
    }

    pub(super) fn stop(&self, ending: Ending) {
        let (sender, done) = mpsc::channel();
        let _ = self.0.send(Order::Stop(ending, Instant::now() + LONGEST_STOP, sender));
        let _ = done.recv_timeout(LONGEST_STOP);
    }
}

impl Orders {
    /// Starts the thread.
    pub(super) fn serve(self, session: &'static Session) -> io::Result<()> {
        let thread = thread::Builder::new().name("ringtap-cuda".into());
        thread.spawn(move || guarded(|| self.run(session))).map(drop)
    }

    fn run(self, session: &Session) {
        let mut is_watching_queries = false;
        // The time of a recent forced flush, and how many buffers had come back before it.
        let mut forced: Option<(Instant, u64)> = None;
        loop {
            // One flush serves all the requests that have piled up.
            let first = self.0.recv_timeout(PERIOD).ok();
            for order in first.into_iter().chain(self.0.try_iter()) {
                if let Order::Stop(ending, deadline, _done) = order {
                    return finish(session, ending, deadline);
                }
            }
            flush(session, false);
            let returned = session.buffers.returned();
            if session.buffers.is_over_limit() {
                give_up("CUPTI is holding too many records back");
                return finish(session, Ending::Release, Instant::now() + LONGEST_STOP);
            }
            if forced
                .take_if(|it| it.0.elapsed() > LONGEST_RETURN)
                .is_some_and(|it| it.1 == returned)
            {
                give_up("CUPTI returns no records, as when another profiler has taken it over");
                return leave_alone(session);
            }
            let review = review(session);
            // Programs poll very often, so those calls are watched only while they can tell something.
            if (review.needs_signs || review.needs_forced_flush) != is_watching_queries {
                is_watching_queries = !is_watching_queries;
                calls::watch_queries(session, is_watching_queries);
            }
            if review.needs_forced_flush && forced.is_none() {
                flush(session, true);
                forced = Some((Instant::now(), returned));
            }
        }
    }
}

fn flush(session: &Session, is_forced: bool) {
    if session.buffers.is_any_lent() {
        let withheld = is_forced.then(|| session.buffers.withheld());
        let forced_at_ns = if is_forced { now_ns() } else { 0 };
        session.forced_at_ns.store(forced_at_ns, Ordering::Relaxed);
        let _ = session.cupti.flush(if is_forced { abi::FLUSH_FORCED } else { 0 });
        session.forced_at_ns.store(0, Ordering::Relaxed);
        if let Some(withheld) = withheld {
            locked(&session.pending).lose_all(withheld, forced_at_ns);
        }
    }
    if let Some(device) = session.device(session.first_device.load(Ordering::Relaxed)) {
        device.count_dropped(session.cupti.take_dropped());
    }
}

fn review(session: &Session) -> Review {
    let withheld = session.buffers.withheld();
    locked(&session.pending).review(withheld, session.last_wait_ns.load(Ordering::Relaxed))
}

/// After the deadline, the caller has gone on, and CUPTI may be another tool's or may be shutting down.
fn finish(session: &Session, ending: Ending, deadline: Instant) {
    for is_forced in [false, true] {
        if Instant::now() < deadline {
            flush(session, is_forced);
        }
    }
    review(session);
    match ending {
        Ending::Exit => {}
        Ending::Release if Instant::now() >= deadline => leave_alone(session),
        Ending::Release => {
            session.release();
            // Another thread may have launched since. The next tool must not get one of our buffers.
            flush(session, true);
            locked(&session.pending).abandon();
        }
    }
}

/// Stops without touching the records, which another tool may be using.
fn leave_alone(session: &Session) {
    let _ = session.cupti.unsubscribe(session.subscriber);
    locked(&session.pending).abandon();
}
