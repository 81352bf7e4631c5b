//! Orders events on different hosts, without trusting the hosts' clocks to agree.
//!
//! No member can finish an all-reduce before another has entered it. So the collectives that two hosts
//! have both finished set limits on the difference between their clocks.

use std::collections::{HashMap, VecDeque};

use ringtap_reader::Parties;

use super::calls::Status;
use super::job::{Job, Seat};
use super::words::MILLISECOND;

/// How many of a group's latest collectives are used. Older ones would add the clocks' drift.
const NEWEST_USED: usize = 32;
/// Clocks drift apart by at most one part in this many.
const DRIFT: u64 = 5000;

/// A time on the clock of one process.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub process: usize,
    pub time: u64,
}

/// How one clock relates to the first clock of those that collectives connect it to.
#[derive(Clone, Copy)]
struct Offset {
    base: u64,
    ahead_by: i128,
    error: u64,
    /// When it was measured, on this clock.
    measured_at: u64,
}

pub(super) struct Clocks {
    of_processes: Vec<u64>,
    offsets: HashMap<u64, Offset>,
}

impl Clocks {
    pub fn of(job: &Job) -> Self {
        let of_processes = Vec::from_iter(job.processes.iter().map(|process| process.clock));
        let mut on_clock = HashMap::<u64, Vec<usize>>::new();
        for (process, clock) in of_processes.iter().enumerate() {
            on_clock.entry(*clock).or_default().push(process);
        }
        let mut offsets = HashMap::new();
        let mut is_used = Vec::from_iter(job.groups.iter().map(|group| group.is_ambiguous));
        for (first, &base) in of_processes.iter().enumerate() {
            if offsets.contains_key(&base) {
                continue;
            }
            let measured_at = job.processes[first].active_at();
            offsets.insert(base, Offset { base, ahead_by: 0, error: 0, measured_at });
            let mut reached = VecDeque::from([base]);
            while let Some(clock) = reached.pop_front() {
                for &process in &on_clock[&clock] {
                    for (group, membership) in job.memberships(process) {
                        if std::mem::replace(&mut is_used[group], true) {
                            continue;
                        }
                        let known = Seat { process, membership: Some(membership) };
                        for seat in job.groups[group].seats.values() {
                            let other = of_processes[seat.process];
                            if !offsets.contains_key(&other)
                                && let Some(offset) = measure(known, offsets[&clock], *seat)
                            {
                                offsets.insert(other, offset);
                                reached.push_back(other);
                            }
                        }
                    }
                }
            }
        }
        Self { of_processes, offsets }
    }

    /// Returns the least and the most by which `later` can be after `earlier`, or `None` if nothing
    /// connects their clocks.
    fn gap(&self, earlier: Moment, later: Moment) -> Option<(i128, i128)> {
        let gap = i128::from(later.time) - i128::from(earlier.time);
        let clocks = [earlier, later].map(|moment| self.of_processes[moment.process]);
        if clocks[0] == clocks[1] {
            return Some((gap, gap));
        }
        let [one, other] = clocks.map(|clock| self.offsets[&clock]);
        let error = |offset: Offset, time: u64| {
            i128::from(offset.error) + i128::from(time.abs_diff(offset.measured_at) / DRIFT)
        };
        let error = error(one, earlier.time) + error(other, later.time);
        let gap = gap - other.ahead_by + one.ahead_by;
        (one.base == other.base).then_some((gap - error, gap + error))
    }

    /// Returns whether `earlier` certainly came before `later`.
    pub fn is_before(&self, earlier: Moment, later: Moment) -> bool {
        self.gap(earlier, later).is_some_and(|(least, _)| least > 0)
    }

    pub fn are_connected(&self, one: usize, other: usize) -> bool {
        let [one, other] = [one, other].map(|process| self.offsets[&self.of_processes[process]]);
        one.base == other.base
    }

    /// Returns a key that sorts moments into their most likely order.
    pub fn estimate(&self, moment: Moment) -> i128 {
        i128::from(moment.time) - self.offsets[&self.of_processes[moment.process]].ahead_by
    }
}

/// Returns the offset of the clock of `seat`, given that of another member of its group.
fn measure(known: Seat, offset: Offset, seat: Seat) -> Option<Offset> {
    let membership = seat.membership?;
    let finished = seat.calls(Parties::All).iter().rev().filter(|call| call.status == Status::Ok);
    let pairs =
        finished.filter(|call| waits_for_all(membership.operation(call))).filter_map(|call| {
            Some((
                call,
                known.call(Parties::All, call.sequence).filter(|it| it.status == Status::Ok)?,
            ))
        });
    let mut pairs = pairs.take(NEWEST_USED).peekable();
    let measured_at = pairs.peek()?.0.end();
    let (mut least, mut most) = (i128::MIN, i128::MAX);
    for (own, other) in pairs {
        let drift = i128::from(measured_at.abs_diff(own.start) / DRIFT);
        least = least.max(i128::from(own.start) - i128::from(other.end()) - drift);
        most = most.min(i128::from(own.end()) - i128::from(other.start) + drift);
    }
    // Limits that cross show that the calls were not of the same collectives.
    let error = u64::try_from(most - least).ok()? / 2 + MILLISECOND / 10;
    Some(Offset {
        base: offset.base,
        ahead_by: offset.ahead_by + least.midpoint(most),
        error: offset.error.saturating_add(error),
        measured_at,
    })
}

/// The root of a broadcast, for one, can finish before the others have entered.
fn waits_for_all(operation: &str) -> bool {
    let letters = operation.to_ascii_lowercase().replace('_', "");
    ["allreduce", "allgather", "barrier"].iter().any(|name| letters.contains(name))
}
