//! Where a process is, or was when it ended, and the words for that.

use ringtap_reader::Thread;

use super::calls::Status;
use super::finding::Case;
use super::process::{Life, Process};
use super::words;
use crate::signal_name;

pub(super) struct Place<'a> {
    /// The work or the collective, such as `load_batch`.
    pub name: String,
    /// Whether the process is still in it. Otherwise it is the last thing that the process finished.
    pub is_open: bool,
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
        let in_wait = || Place {
            name: self.waits.describe(wait, &self.job),
            is_open: true,
            since: Some(wait.call.start),
            thread: process.thread(wait.call.thread).map(|state| &state.thread),
        };
        let has_gone_on = wait.call.status != Status::Failed && wait.since > wait.call.start;
        in_work.filter(|place| has_gone_on && is_later(place)).or_else(|| Some(in_wait()))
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
            let last =
                membership.streams.iter().filter_map(|(to, calls)| Some((*to, calls.last()?)));
            last.map(move |(parties, call)| (call, group, parties, membership.operation(call)))
        });
        let call = calls.max_by_key(|(call, ..)| call.end()).map(|(call, group, parties, name)| {
            let thread = process.thread(call.thread).map(|state| &state.thread);
            (call.end(), self.job.describe(group, parties, name, call.sequence), thread)
        });
        let (end, name, thread) = work.chain(call).max_by_key(|(end, ..)| *end)?;
        Some(Place { name, is_open: false, since: Some(end), thread })
    }

    /// Returns a sentence that says where a process is, and since when.
    pub fn whereabouts(&self, index: usize) -> String {
        let process = &self.job.processes[index];
        match self.place(index) {
            Some(place) => place.sentence(process),
            None if process.has_timeline => "it has recorded nothing since it started".into(),
            None => "its ring has no timeline to say where it is".into(),
        }
    }
}

/// The main thread's work comes first, and then the work that began last.
fn place_in_work(process: &Process) -> Option<Place<'_>> {
    let open = process.threads.iter().filter_map(|it| Some((&it.thread, it.open.as_ref()?)));
    match open.max_by_key(|(thread, open)| (process.is_main(thread), open.start)) {
        Some((thread, open)) => Some(Place {
            name: open.name.to_string(),
            is_open: true,
            since: Some(open.start),
            thread: Some(thread),
        }),
        None if process.open_without_thread.is_empty() => None,
        None => {
            let name = words::list(process.open_without_thread.iter().cloned());
            Some(Place { name, is_open: true, since: None, thread: None })
        }
    }
}

impl Place<'_> {
    /// Returns `in load_batch` or `after AdamW.step`.
    pub fn phrase(&self) -> String {
        format!("{} {}", if self.is_open { "in" } else { "after" }, self.name)
    }

    pub fn sentence(&self, process: &Process) -> String {
        let Self { name, .. } = self;
        let is_running = process.life == Life::Running;
        let Some(since) = self.since.map(words::time_of_day) else {
            return format!("it {} in {name}", if is_running { "is" } else { "was" });
        };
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
