//! Which collectives each process is waiting in, and who has not arrived at them.

use std::collections::HashMap;

use ringtap_reader::Parties;

use super::calls::{Call, Membership, Status};
use super::clocks::{Clocks, Moment};
use super::job::{Job, Seat};
use super::process::{KEPT_PER_THREAD, Life, Process};

/// A collective that a process has not got past.
pub(super) struct Wait<'a> {
    pub process: usize,
    /// Its index in [`Waits::meetings`].
    pub meeting: usize,
    pub call: &'a Call,
    pub operation: &'a str,
    /// From when, and for how long, the process made no progress. An asynchronous call can be older.
    pub since: u64,
    pub length: u64,
}

/// One collective, as all the members see it.
pub(super) struct Meeting {
    pub group: usize,
    pub parties: Parties,
    pub sequence: u64,
    /// The indexes of its waits.
    pub waits: Vec<usize>,
    /// The processes that had not entered it when the first of the waits ended.
    pub absent: Vec<usize>,
    /// The processes that had.
    pub present: Vec<usize>,
    /// Whether it also needs a member whose calls are not known.
    pub has_unknown_member: bool,
}

pub(super) struct Waits<'a> {
    pub all: Vec<Wait<'a>>,
    pub meetings: Vec<Meeting>,
    /// For each process, the indexes of its waits, oldest first.
    of_processes: Vec<Vec<usize>>,
}

impl<'a> Waits<'a> {
    pub fn of(job: &Job<'a>, clocks: &Clocks) -> Self {
        let all_entered = job
            .groups
            .iter()
            .map(|group| group.seats.values().map(Seat::last_sequence).min().unwrap_or(0));
        let all_entered = Vec::from_iter(all_entered);
        let mut waits = Self { all: Vec::new(), meetings: Vec::new(), of_processes: Vec::new() };
        let mut places = HashMap::new();
        for (index, process) in job.processes.iter().enumerate() {
            let first = waits.all.len();
            let progress = Progress::of(process);
            for (group, membership) in job.memberships(index) {
                for (parties, calls) in &membership.streams {
                    let entered =
                        if *parties == Parties::All { all_entered[group] } else { u64::MAX };
                    let Some(call) = progress.first_pending(calls, entered) else { continue };
                    let owner = (*parties != Parties::All).then_some(index);
                    let key = (group, *parties, call.sequence, owner);
                    let meeting = *places.entry(key).or_insert(waits.meetings.len());
                    if meeting == waits.meetings.len() {
                        waits.meetings.push(Meeting::new(group, *parties, call.sequence));
                    }
                    waits.meetings[meeting].waits.push(waits.all.len());
                    let (since, length) = progress.stall(call);
                    let operation = Membership::operation(membership, call);
                    waits.all.push(Wait {
                        process: index,
                        meeting,
                        call,
                        operation,
                        since,
                        length,
                    });
                }
            }
            let mut own = Vec::from_iter(first..waits.all.len());
            own.sort_by_key(|&wait| waits.all[wait].call.start);
            waits.of_processes.push(own);
        }
        for meeting in &mut waits.meetings {
            meeting.take_attendance(&waits.all, job, clocks);
        }
        waits
    }

    pub fn of_process(&self, process: usize) -> impl Iterator<Item = &Wait<'a>> {
        self.of_processes[process].iter().map(|&wait| &self.all[wait])
    }

    /// Returns the wait that best says where a process is. A receive can be posted long in advance, so
    /// that is the newest, unless one has failed.
    pub fn main(&self, process: usize) -> Option<&Wait<'a>> {
        let failed = self.of_process(process).find(|wait| wait.call.status == Status::Failed);
        failed.or(self.of_process(process).last())
    }

    pub fn describe(&self, wait: &Wait, job: &Job) -> String {
        let Meeting { group, parties, sequence, .. } = self.meetings[wait.meeting];
        job.describe(group, parties, wait.operation, sequence)
    }
}

impl Meeting {
    fn new(group: usize, parties: Parties, sequence: u64) -> Self {
        let [waits, absent, present] = Default::default();
        Self { group, parties, sequence, waits, absent, present, has_unknown_member: false }
    }

    fn take_attendance(&mut self, all: &[Wait], job: &Job, clocks: &Clocks) {
        let group = &job.groups[self.group];
        if group.is_ambiguous {
            self.has_unknown_member = true;
            return;
        }
        let waits = self.waits.iter().map(|&wait| &all[wait]);
        let ends = waits.filter_map(|Wait { process, call, .. }| {
            let time = match call.status {
                Status::Failed => call.end(),
                _ => job.processes[*process].gone_by?,
            };
            Some(Moment { process: *process, time })
        });
        let first_end = ends.min_by_key(|&end| clocks.estimate(end));
        let came_too_late = |seat: &Seat, parties| {
            let entry = seat.call(parties, self.sequence);
            let entry = entry.map(|call| Moment { process: seat.process, time: call.start });
            first_end.zip(entry).is_some_and(|(end, entry)| clocks.is_before(end, entry))
        };
        let waiter = all[self.waits[0]].process;
        let own = job.memberships(waiter).find(|(group, _)| *group == self.group);
        let own_seat = own.map_or(0, |(_, membership)| membership.seat);
        let count = |seat: &Seat, parties| seat.calls(parties).last().map_or(0, |it| it.sequence);
        let has_entered = |seat: &Seat| match self.parties {
            Parties::All => {
                seat.last_sequence() >= self.sequence && !came_too_late(seat, Parties::All)
            }
            Parties::ReceiveFrom(_) => {
                let send = Parties::SendTo(own_seat);
                count(seat, send) >= self.sequence && !came_too_late(seat, send)
            }
            Parties::SendTo(_) => {
                let receive = Parties::ReceiveFrom(own_seat);
                let posted =
                    count(seat, receive).saturating_add(count(seat, Parties::ReceiveFromAny));
                posted >= self.sequence && !came_too_late(seat, receive)
            }
            _ => seat.process == waiter,
        };
        let (mut present, mut absent) = (Vec::new(), Vec::new());
        let peer = self.parties.peer();
        let needed = peer.map_or(0..=u32::MAX, |peer| peer..=peer);
        for (_, seat) in group.seats.range(needed) {
            if has_entered(seat) { &mut present } else { &mut absent }.push(seat.process);
        }
        self.has_unknown_member =
            peer.map_or(!group.is_complete(), |peer| !group.seats.contains_key(&peer));
        present.extend(peer.map(|_| waiter));
        self.present = present;
        self.absent = absent;
    }
}

/// When a process last got on with its collectives.
struct Progress<'a> {
    process: &'a Process,
    /// The start of the latest collective that has succeeded.
    last_success: u64,
}

impl<'a> Progress<'a> {
    fn of(process: &'a Process) -> Self {
        let succeeded = process.calls().filter(|call| call.status == Status::Ok);
        Self { process, last_success: succeeded.map(|call| call.start).max().unwrap_or(0) }
    }

    /// Returns the call that holds up a stream. Every known member has entered number `entered`.
    fn first_pending<'c>(&self, calls: &'c [Call], entered: u64) -> Option<&'c Call> {
        let succeeded = calls.iter().rposition(|call| call.status == Status::Ok);
        let is_pending = |call: &&Call| match call.status {
            // A program can catch the error, and go on in another group.
            Status::Failed => call.end() >= self.last_success,
            Status::Unobserved if call.sequence <= entered => false,
            _ => !self.process.has_succeeded(),
        };
        let mut pending = calls[succeeded.map_or(0, |at| at + 1)..].iter().filter(is_pending);
        let first = pending.next()?;
        if first.status == Status::Failed || first.sequence > entered {
            return Some(first);
        }
        pending.find(|call| call.sequence > entered).or(Some(first))
    }

    /// Returns the start and the length of the time in which a call held the process up.
    fn stall(&self, call: &Call) -> (u64, u64) {
        if call.status == Status::Failed {
            return (call.start, call.duration);
        }
        let thread = self.process.thread(call.thread);
        let work = thread.map_or(&[][..], |thread| &thread.finished);
        let known_from = if work.len() >= KEPT_PER_THREAD { work[0].start } else { 0 };
        let from = call.start.max(self.last_success).max(known_from);
        let open = thread.and_then(|thread| thread.open.as_ref()).map(|open| open.start);
        let starts = self.process.calls().map(|call| call.start);
        let starts = starts.chain(work.iter().map(|work| work.start)).chain(open);
        let mut times = Vec::from_iter(starts.filter(|&start| start > from));
        times.push(from);
        times.sort_unstable();
        times.push(self.process.last_seen);
        let mut gaps = times.windows(2).map(|pair| (pair[0], pair[1].saturating_sub(pair[0])));
        // A process that is told to stop may record some more before it ends.
        let gap = match self.process.life {
            Life::Running => gaps.next_back(),
            _ => gaps.max_by_key(|(_, length)| *length),
        };
        gap.unwrap_or((from, 0))
    }
}
