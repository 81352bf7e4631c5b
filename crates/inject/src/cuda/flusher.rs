//! The thread that asks CUPTI for its records. The program's own threads never wait for a flush,
//! except briefly for the last one.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use super::{Session, abi, calls, locked};
use crate::guarded;

/// A crash loses the ends of about this long.
const PERIOD: Duration = Duration::from_millis(50);
/// A driver that is stuck must not keep the program from exiting.
const LONGEST_STOP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The process is exiting. What is still open stays so in the file.
    Exit,
    /// Another tool needs CUPTI.
    Release,
}

enum Order {
    Flush,
    /// Dropping the sender says that the order has been carried out.
    Stop(Ending, Sender<()>),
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
        let _ = self.0.send(Order::Stop(ending, sender));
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
        loop {
            // One flush serves all the requests that have piled up.
            let first = self.0.recv_timeout(PERIOD).ok();
            for order in first.into_iter().chain(self.0.try_iter()) {
                if let Order::Stop(ending, _done) = order {
                    return finish(session, ending);
                }
            }
            flush(session, false);
            let review = review(session);
            // Programs poll very often, so those calls are watched only while they can tell something.
            if review.needs_signs != is_watching_queries {
                is_watching_queries = review.needs_signs;
                calls::watch_queries(session, is_watching_queries);
            }
            if review.needs_forced_flush {
                flush(session, true);
            }
        }
    }
}

fn flush(session: &Session, is_forced: bool) {
    if session.buffers.is_any_lent() {
        session.is_forcing_flush.store(is_forced, Ordering::Relaxed);
        let _ = session.cupti.flush(if is_forced { abi::FLUSH_FORCED } else { 0 });
        session.is_forcing_flush.store(false, Ordering::Relaxed);
    }
    if let Some(device) = session.device(session.first_device.load(Ordering::Relaxed)) {
        device.count_dropped(session.cupti.take_dropped());
    }
}

fn review(session: &Session) -> super::pending::Review {
    let withheld = session.buffers.withheld();
    locked(&session.pending).review(withheld, session.last_wait_ns.load(Ordering::Relaxed))
}

fn finish(session: &Session, ending: Ending) {
    flush(session, false);
    flush(session, true);
    review(session);
    if ending == Ending::Release {
        session.release();
        // Another thread may have launched since. The next tool must not be handed one of our buffers.
        flush(session, true);
        locked(&session.pending).abandon();
    }
}
