//! Watches each command's event until the command has ended.
//!
//! The runtime's callbacks are not enough. They may come after the program has seen the end and exited,
//! and PoCL never makes them for a command that fails. So the open commands are also checked whenever
//! the program has waited for them, and at exit. Whichever check first finds an end records it.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeBounds;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::fast::FixedState;
use ringtap_writer::device::{Launch, now_ns};

use super::abi::{
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_PROFILING_COMMAND_END,
    CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START, CL_RUNNING, CL_SUCCESS, Dispatch,
    Handle, Status,
};
use super::clock::Times;
use super::locks::{ForkSafe, InCall};
use super::query;
use super::queues::Stream;
use crate::guarded;
use crate::process;

static OPEN: ForkSafe<OpenCommands> = ForkSafe::new();
/// These two guard no other data.
static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
static HAS_STOPPED: AtomicBool = AtomicBool::new(false);

/// A stream's number, and then a number that grows with each command.
type Position = (u32, u64);

#[derive(Default)]
struct OpenCommands {
    by_event: HashMap<Handle, Arc<Command>, FixedState>,
    by_position: BTreeMap<Position, Arc<Command>>,
    next_number: u64,
}

/// It owns one reference to its event, so it must not be dropped while [`OPEN`] is locked.
struct Command {
    next: &'static Dispatch,
    event: Handle,
    stream: Stream,
    position: Position,
    state: Mutex<State>,
}

struct State {
    /// It is `None` once the end has been recorded.
    launch: Option<Launch>,
    has_run: bool,
}

impl Drop for Command {
    fn drop(&mut self) {
        (self.next.clReleaseEvent)(self.event);
    }
}

impl Command {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn times(&self) -> Option<Times> {
        let time = |name| query::value(self.next.clGetEventProfilingInfo, self.event, name);
        let times = Times {
            queued: time(CL_PROFILING_COMMAND_QUEUED)?,
            start: time(CL_PROFILING_COMMAND_START)?,
            end: time(CL_PROFILING_COMMAND_END)?,
        };
        (times.start > 0 && times.start <= times.end).then_some(times)
    }

    /// Records the end if there has been one, and returns whether there has. `hint` is a callback's
    /// status. The event's own comes first, because PoCL can pass `CL_COMPLETE` for a failure.
    fn check(&self, hint: Option<Status>) -> bool {
        let status =
            query::value(self.next.clGetEventInfo, self.event, CL_EVENT_COMMAND_EXECUTION_STATUS);
        let Some(status) = status.filter(|it| *it <= CL_COMPLETE).or(hint) else { return false };
        let success = status == CL_COMPLETE;
        let times = if success { self.times() } else { None };
        // The lock is held until the end is in the ring, so a second check can't return before that.
        let mut state = self.state();
        match (state.launch.take(), times) {
            (None, _) => {}
            (Some(launch), Some(times)) => {
                let (start_ns, end_ns) =
                    self.stream.device.clock.on_host(times, launch.launched_ns(), now_ns());
                launch.finish_between(start_ns, end_ns, true);
            }
            (Some(launch), None) if success || state.has_run => launch.finish(success),
            (Some(launch), None) => launch.refuse(),
        }
        drop(state);
        self.forget();
        true
    }

    /// In an in-order queue, one command's end means that the earlier ones have ended too.
    fn check_with_earlier(&self, hint: Option<Status>) -> bool {
        let has_ended = self.check(hint);
        if has_ended && self.stream.is_in_order {
            check_range((self.stream.number, 0)..self.position);
        }
        has_ended
    }

    /// The caller's own reference keeps the command from being dropped under the lock.
    fn forget(&self) {
        let mut open = OPEN.lock();
        if open.by_position.remove(&self.position).is_some() {
            open.by_event.remove(&self.event);
        }
    }
}

/// Takes over one reference to the event of a command that has just been enqueued.
pub(super) fn watch(
    next: &'static Dispatch,
    stream: Stream,
    event: Handle,
    launch: Launch,
    was_blocking: bool,
) {
    // Handlers run in reverse order, so this late one runs before the runtime shuts itself down.
    if !HAS_EXIT_HANDLER.load(Ordering::Relaxed) && !HAS_EXIT_HANDLER.swap(true, Ordering::Relaxed)
    {
        process::call_at_exit(at_exit);
    }
    let state = Mutex::new(State { launch: Some(launch), has_run: false });
    let mut open = OPEN.lock();
    open.next_number += 1;
    let position = (stream.number, open.next_number);
    let command = Arc::new(Command { next, event, stream, position, state });
    open.by_event.insert(event, command.clone());
    open.by_position.insert(position, command.clone());
    drop(open);
    if was_blocking && command.check_with_earlier(None) {
        return;
    }
    // A callback gets only the handle, so nothing leaks if it never comes. A runtime may refuse the first.
    (next.clSetEventCallback)(event, CL_RUNNING, on_running, event.0);
    if (next.clSetEventCallback)(event, CL_COMPLETE, on_end, event.0) != CL_SUCCESS
        && !command.check(None)
    {
        // It is left unobserved, because nothing might ever release its event.
        command.forget();
    }
}

fn find(event: Handle) -> Option<Arc<Command>> {
    if HAS_STOPPED.load(Ordering::Relaxed) {
        return None;
    }
    OPEN.lock().by_event.get(&event).cloned()
}

extern "C" fn on_running(_: Handle, status: Status, event: usize) {
    let _in_call = InCall::mark();
    guarded(|| {
        let command = find(Handle(event)).filter(|_| status == CL_RUNNING)?;
        let mut state = command.state();
        state.has_run = true;
        state.launch.as_mut().map(Launch::running)
    });
}

extern "C" fn on_end(_: Handle, status: Status, event: usize) {
    let _in_call = InCall::mark();
    guarded(|| find(Handle(event)).map(|command| command.check_with_earlier(Some(status))));
}

/// Returns whether the layer holds a reference to the event.
pub(super) fn holds(event: Handle) -> bool {
    find(event).is_some()
}

pub(super) fn check_event(event: Handle) {
    if let Some(command) = find(event) {
        command.check_with_earlier(None);
    }
}

pub(super) fn check_stream(number: u32) {
    check_range((number, 0)..=(number, u64::MAX));
}

pub(super) fn check_all() {
    check_range(..);
}

fn check_range(positions: impl RangeBounds<Position>) {
    let commands = Vec::from_iter(OPEN.lock().by_position.range(positions).map(|it| it.1.clone()));
    for command in commands {
        command.check(None);
    }
}

/// It doesn't wait. A command that has not ended stays open in the ring.
extern "C" fn at_exit() {
    // If a signal handler calls `exit`, the call that it interrupted may hold a lock that a check needs.
    if !InCall::is_marked() && !HAS_STOPPED.load(Ordering::Relaxed) {
        guarded(check_all);
    }
}

/// Keeps later callbacks from calling the layers below, which the loader is about to shut down.
pub(super) fn stop() {
    HAS_STOPPED.store(true, Ordering::Relaxed);
}

/// The parent's commands are the parent's to record.
pub(super) fn after_fork() {
    OPEN.abandon();
}
