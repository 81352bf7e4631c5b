//! Reads many rings, on several threads.

use std::sync::mpsc::{self, TrySendError};
use std::sync::{Mutex, PoisonError};

use ringtap_reader::{Alignment, Error, Notice, Observer, Sources};

use super::calls::MemberLists;
use super::facts::Unread;
use super::process::Process;

/// Returns what each ring shows, and the errors of the paths that were named.
pub(super) fn read(
    sources: &Sources,
    lists: &MemberLists,
    threads: usize,
    observer: &mut dyn Observer,
) -> (Vec<Process>, Vec<Error>) {
    let read_one = |ring: Unread| ring.read().map(|facts| Process::of(facts, lists));
    let mut outcomes = Vec::new();
    let mut errors = Vec::new();
    // A queued ring holds a descriptor and perhaps a temporary file, so the queue is short.
    let (sender, queue) = mpsc::sync_channel(2 * (threads - 1));
    let queue = Mutex::new(queue);
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
    let drain = || Vec::from_iter(std::iter::from_fn(next).map(read_one));
    std::thread::scope(|scope| {
        let helpers = (1..threads).map(|_| std::thread::Builder::new().spawn_scoped(scope, drain));
        let helpers = Vec::from_iter(helpers.flatten());
        let mut alignment = Alignment::now();
        let opened = sources.read_rings(observer, |ring, _| {
            let name = sources.label(ring.path());
            Unread::of(ring, name, &mut alignment)
        });
        for ring in opened.filter_map(|it| it.map_err(|error| errors.push(error)).ok()?) {
            if let Err(TrySendError::Full(ring)) = sender.try_send(ring) {
                outcomes.push(read_one(ring));
            }
        }
        drop(sender);
        outcomes.extend(drain());
        for helper in helpers {
            outcomes.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
    });
    let mut rings = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(ring) => rings.push(ring),
            Err(error) if sources.paths().iter().any(|path| path == error.path()) => {
                errors.push(error)
            }
            Err(error) => observer.notice(Notice::Skipped(error)),
        }
    }
    (rings, errors)
}
