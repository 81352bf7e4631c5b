//! Where a process is, or was when it ended, and the words for that.

use ringtap_export::display_name;
use ringtap_reader::Thread;

use super::calls::Status;
use super::finding::Case;
use super::process::{Life, Process};
use super::threads::Open;
use super::words::{self, MILLISECOND, SECOND};
use crate::signal_name;

/// An exception is recorded within this time of leaving some work.
const UNWINDING: u64 = 500 * MILLISECOND;
/// It leaves nested work within this time.
const AT_ONCE: u64 = MILLISECOND;

pub(super) struct Place<'a> {
    /// The work or the collective, such as `load_batch`.
    pub name: String,
    /// Whether the process is still in it. Otherwise it is the last thing that the process finished.
    pub is_open: bool,
    /// Whether it ended just before the process's exception, which may therefore have ended it.
    pub may_have_raised: bool,
    /// When the process entered it or, if it is not open, left it.
    pub since: Option<u64>,
    pub thread: Option<&'a Thread>,
}

impl<'a> Case<'a> {
    pub fn place(&self, index: usize) -> Option<Place<'a>> {
        let process = &self.job.processes[index];
        let in_work = place_in_work(process);
        let Some(wait) = self.waits.main(index) else {
            return in_work.or_else(|| self.last_finished(index));
        };
        let is_later = |place: &Place| place.since > Some(wait.call.start);
        let thread = process.thread(wait.call.thread).map(|state| &state.thread);
        let in_wait =
            || Place::new(self.waits.describe(wait, &self.job), true, wait.call.start, thread);
        let has_gone_on = wait.call.status != Status::Failed && wait.since > wait.call.start;
        in_work.filter(|place| has_gone_on && is_later(place)).or_else(|| Some(in_wait()))
    }

    /// Returns where a process was while the job hung, even if the end of the job has taken it out of there.
    pub fn place_in_hang(&self, index: usize) -> Option<Place<'a>> {
        let process = &self.job.processes[index];
        let unwound =
            process.threads.iter().filter_map(|it| Some((&it.thread, it.unwound.as_ref()?)));
        let unwound = unwound.max_by_key(|(thread, work)| (process.is_main(thread), work.start));
        let current = self.place(index);
        match (unwound, current) {
            (Some((thread, work)), current)
                if current.as_ref().is_none_or(|it| !it.is_open || it.since < Some(work.start)) =>
            {
                Some(Place::in_work(thread, work))
            }
            (_, current) => current.map(|place| Place { may_have_raised: false, ..place }),
        }
    }

    fn last_finished(&self, index: usize) -> Option<Place<'a>> {
        let process = &self.job.processes[index];
        let work = process.threads.iter().filter_map(|state| {
            state
                .finished
                .last()
                .map(|work| (work.end(), work.name.to_string(), Some(&state.thread)))
        });
        let calls = self.job.memberships(index).flat_map(|(group, membership)| {
            let last = membership.streams.iter().filter_map(|(parties, calls)| {
                Some((*parties, calls.iter().rfind(|call| call.status != Status::Open)?))
            });
            last.map(move |(parties, call)| (call, group, parties, membership.operation(call)))
        });
        let call = calls.max_by_key(|(call, ..)| call.end()).map(|(call, group, parties, name)| {
            let thread = process.thread(call.thread).map(|state| &state.thread);
            (call.end(), self.job.describe(group, parties, name, call.sequence), thread)
        });
        let (end, name, thread) = work.chain(call).max_by_key(|(end, ..)| *end)?;
        let state = thread.and_then(|thread| process.thread(thread.id));
        let raised_at = process.exception_at.filter(|&time| time.saturating_sub(end) < UNWINDING);
        // An exception ends all the work that it passes through at once, and the innermost first.
        let at_once = state.iter().flat_map(|state| state.finished.iter().rev());
        let at_once = at_once.take_while(|work| work.end().saturating_add(AT_ONCE) >= end);
        match at_once.max_by_key(|work| work.start).filter(|_| raised_at.is_some()) {
            Some(work) => Some(Place {
                may_have_raised: true,
                ..Place::new(work.name.to_string(), false, end, thread)
            }),
            None => Some(Place::new(name, false, end, thread)),
        }
    }

    /// Returns a sentence that says where a process is, and since when.
    pub fn whereabouts(&self, index: usize) -> String {
        let process = &self.job.processes[index];
        match self.place(index) {
            Some(place) => place.sentence(process),
            None if process.devices.is_any_used => {
                "its threads have recorded no work on the host".into()
            }
            None if process.has_timeline => "it has recorded nothing since it started".into(),
            None => "its ring has no timeline to say where it is".into(),
        }
    }
}

/// The main thread's work comes first, and then the work that began last. A thread that has long been idle
/// while the main thread went on says nothing of where the process is.
fn place_in_work(process: &Process) -> Option<Place<'_>> {
    let main_active_at = process.thread(process.identity.pid).map_or(0, |main| main.active_at);
    let recent =
        process.threads.iter().filter(|it| it.active_at.saturating_add(SECOND) >= main_active_at);
    let open = recent.filter_map(|it| Some((&it.thread, it.open.as_ref()?)));
    match open.max_by_key(|(thread, open)| (process.is_main(thread), open.start)) {
        Some((thread, open)) => Some(Place::in_work(thread, open)),
        None if process.open_without_thread.is_empty() => None,
        None => {
            let name =
                words::list(process.open_without_thread.iter().map(|id| display_name(id).into()));
            Some(Place { since: None, ..Place::new(name, true, 0, None) })
        }
    }
}

impl<'a> Place<'a> {
    pub fn new(name: String, is_open: bool, since: u64, thread: Option<&'a Thread>) -> Self {
        Self { name, is_open, may_have_raised: false, since: Some(since), thread }
    }

    pub fn in_work(thread: &'a Thread, work: &Open) -> Self {
        Self::new(work.name.to_string(), true, work.start, Some(thread))
    }

    /// Returns `in load_batch` or `after AdamW.step`.
    pub fn phrase(&self) -> String {
        let relation = match self {
            Self { is_open: true, .. } => "in",
            Self { may_have_raised: true, .. } => "in or just after",
            _ => "after",
        };
        format!("{relation} {}", self.name)
    }

    pub fn sentence(&self, process: &Process) -> String {
        let Self { name, .. } = self;
        let is_running = process.life == Life::Running;
        let Some(since) = self.since.map(words::time_of_day) else {
            return format!("it {} in {name}", if is_running { "is" } else { "was" });
        };
        if self.may_have_raised {
            return format!("that was {}", self.phrase());
        }
        if !self.is_open {
            let has = if is_running { "has" } else { "had" };
            return format!("it {has} nothing open, and last finished {name} at {since}");
        }
        let thread = match self.thread {
            Some(thread) if process.is_main(thread) => "its main thread".into(),
            Some(Thread { id, name, .. }) if name.is_empty() => format!("its thread {id}"),
            Some(Thread { id, name, .. }) => format!("its thread {id} ({name})"),
            None => "it".into(),
        };
        format!("{thread} {} been in {name} since {since}", if is_running { "has" } else { "had" })
    }
}

/// Returns what became of a process, such as `was killed by SIGKILL`, without its exception's text.
pub(super) fn fate(process: &Process) -> String {
    match (process.life, process.signal, process.exit_code) {
        _ if process.exception.is_some() => "raised an exception".into(),
        (Life::Running, ..) if process.is_stopped => "is stopped".into(),
        (Life::Running, ..) => "is running".into(),
        (_, Some(signal), _) => format!("was killed by {}", signal_name(signal)),
        (_, _, Some(code)) => format!("exited with code {code}"),
        (Life::Exited, ..) => "closed its ring".into(),
        (Life::Crashed, ..) => "ended abruptly".into(),
        (Life::Unknown, ..) => "may have ended".into(),
    }
}
