//! Which collectives each process is waiting in, and who has not arrived at them.

use foldhash::HashMap;
use ringtap_reader::Parties;

use super::calls::{Call, Membership, Status};
use super::clocks::{Clocks, Moment};
use super::job::{Group, Job, Seat};
use super::process::{Life, Process};
use super::threads::KEPT_PER_THREAD;

/// A pipeline's stage posts up to this many sends and receives together, and then waits for them all.
const LARGEST_EXCHANGE: usize = 8;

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
    /// Whether the process has finished other collectives since it made the call, as when a thread listens for
    /// a message. It is then unlikely to be waiting for this one.
    pub is_standing: bool,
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
        let mut places = HashMap::default();
        for (index, process) in job.processes.iter().enumerate() {
            let first = waits.all.len();
            let progress = Progress::of(process);
            for (group, membership) in job.memberships(index) {
                for (parties, calls) in &membership.streams {
                    let is_of_all = *parties == Parties::All;
                    let entered = match is_of_all {
                        true => Some(all_entered[group]),
                        false => answered(&job.groups[group], membership.seat, *parties),
                    };
                    let Some(call) = progress.first_pending(calls, is_of_all, entered) else {
                        continue;
                    };
                    let key = match parties {
                        Parties::All => (group, *parties, call.sequence, None),
                        Parties::ReceiveFromAny => (group, *parties, 0, None),
                        _ => (group, *parties, call.sequence, Some(index)),
                    };
                    let meeting = *places.entry(key).or_insert(waits.meetings.len());
                    if meeting == waits.meetings.len() {
                        waits.meetings.push(Meeting::new(group, *parties, call.sequence));
                    }
                    waits.meetings[meeting].waits.push(waits.all.len());
                    let (since, length) = progress.stall(call, is_of_all);
                    let operation = Membership::operation(membership, call);
                    waits.all.push(Wait {
                        process: index,
                        meeting,
                        call,
                        operation,
                        since,
                        length,
                        is_standing: !is_of_all && progress.has_left_behind(call),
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

    /// Returns the wait that best says where a process is. That is the newest, unless one has failed.
    pub fn main(&self, process: usize) -> Option<&Wait<'a>> {
        let failed = self.of_process(process).find(|wait| wait.call.status == Status::Failed);
        failed.or(self.of_process(process).filter(|wait| !wait.is_standing).last())
    }

    pub fn describe(&self, wait: &Wait, job: &Job) -> String {
        let Meeting { group, parties, .. } = self.meetings[wait.meeting];
        job.describe(group, parties, wait.operation, wait.call.sequence)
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
        let has_entered = |seat: &Seat| match self.parties {
            Parties::All => {
                seat.last_sequence() >= self.sequence && !came_too_late(seat, Parties::All)
            }
            Parties::ReceiveFromAny => self.waits.len() == 1 && seat.process == waiter,
            parties => {
                answered(group, own_seat, parties) >= Some(self.sequence)
                    && !came_too_late(seat, counterpart(parties, own_seat))
            }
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

/// Returns the peer's half of a send or a receive by the member in `seat`.
fn counterpart(parties: Parties, seat: u32) -> Parties {
    match parties {
        Parties::SendTo(_) => Parties::ReceiveFrom(seat),
        _ => Parties::SendTo(seat),
    }
}

/// Returns how many of the sends or receives of the member in `seat` its peer has matched, if that is known.
fn answered(group: &Group, seat: u32, parties: Parties) -> Option<u64> {
    let peer = group.seats.get(&parties.peer()?)?;
    let count = |parties| peer.calls(parties).last().map_or(0, |call| call.sequence);
    let from_any =
        if matches!(parties, Parties::SendTo(_)) { count(Parties::ReceiveFromAny) } else { 0 };
    Some(count(counterpart(parties, seat)).saturating_add(from_any))
}

/// When a process last got on with its collectives.
struct Progress<'a> {
    process: &'a Process,
    /// For each thread, the starts of its latest collective and of the latest that has succeeded.
    latest: HashMap<u32, (u64, u64)>,
}

impl<'a> Progress<'a> {
    fn of(process: &'a Process) -> Self {
        let mut latest = HashMap::<u32, (u64, u64)>::default();
        for call in process.calls() {
            let (entered, succeeded) = latest.entry(call.thread).or_default();
            *entered = call.start.max(*entered);
            if call.status == Status::Ok {
                *succeeded = call.start.max(*succeeded);
            }
        }
        Self { process, latest }
    }

    /// Returns the starts of the latest collective, and of the latest success, that show that `call` is no
    /// obstacle. A receive may be posted ahead by any thread, but a side thread's heartbeat does not get the
    /// main thread past a collective.
    fn since(&self, call: &Call, is_of_all: bool) -> (u64, u64) {
        let counts =
            |thread: u32| !is_of_all || [call.thread, self.process.identity.pid].contains(&thread);
        let threads = self.latest.iter().filter(|(thread, _)| counts(**thread));
        threads.fold((0, 0), |one, (_, other)| (one.0.max(other.0), one.1.max(other.1)))
    }

    /// Returns whether the process has done more since a send or a receive than the rest of one exchange.
    fn has_left_behind(&self, call: &Call) -> bool {
        let is_later = |other: &&Call| other.status == Status::Ok && other.start > call.start;
        let mut of_all = self.process.memberships.iter().flat_map(|it| it.calls(Parties::All));
        of_all.any(|other| is_later(&other))
            || self.process.calls().filter(is_later).nth(LARGEST_EXCHANGE).is_some()
    }

    /// Returns the call that holds up a stream. All whose calls are known have entered number `entered`.
    fn first_pending<'c>(
        &self,
        calls: &'c [Call],
        is_of_all: bool,
        entered: Option<u64>,
    ) -> Option<&'c Call> {
        let succeeded = calls.iter().rposition(|call| call.status == Status::Ok);
        let is_ahead = |call: &Call| entered.is_some_and(|entered| call.sequence > entered);
        let is_pending = |call: &&Call| match call.status {
            // A program can catch the error, and go on in another group.
            Status::Failed => call.end() >= self.since(call, is_of_all).1,
            _ if self.process.has_succeeded() => false,
            Status::Unobserved => is_ahead(call),
            // An asynchronous send stays open until the program waits for it, however long ago it was received.
            _ => is_of_all || is_ahead(call) || entered.is_none(),
        };
        let mut pending = calls[succeeded.map_or(0, |at| at + 1)..].iter().filter(is_pending);
        let first = pending.next()?;
        if first.status == Status::Failed || is_ahead(first) {
            return Some(first);
        }
        pending.find(|call| is_ahead(call)).or(Some(first))
    }

    /// Returns the start and the length of the time in which a call held the process up.
    fn stall(&self, call: &Call, is_of_all: bool) -> (u64, u64) {
        let has_failed = call.status == Status::Failed;
        let end = if has_failed { call.end() } else { self.process.last_seen };
        let (last_entry, last_success) = self.since(call, is_of_all);
        let thread = self.process.thread(call.thread);
        let work = thread.map_or(&[][..], |thread| &thread.finished);
        let known_from = if work.len() >= KEPT_PER_THREAD { work[0].start } else { 0 };
        let open = thread.and_then(|thread| thread.open.as_ref()).map(|open| open.start);
        let starts = work.iter().map(|work| work.start).chain(open).chain([last_entry]);
        // A collective on a device has its turn only when the kernels before it have ended.
        let on_device = self.process.devices.progress_of(call.thread);
        let from = call.start.max(last_success).max(known_from).max(on_device).min(end);
        let mut times = Vec::from_iter(starts.filter(|start| (from..end).contains(start)));
        times.extend([from, end]);
        times.sort_unstable();
        let mut gaps = times.windows(2).map(|pair| (pair[0], pair[1] - pair[0]));
        // A process that is told to stop may record some more before it ends.
        let gap = match self.process.life {
            Life::Running if !has_failed => gaps.next_back(),
            _ => gaps.max_by_key(|(_, length)| *length),
        };
        gap.unwrap_or((from, 0))
    }
}
