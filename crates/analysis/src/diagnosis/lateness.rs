//! Measures how late one member of a group arrives, compared with another, and whether it keeps doing so.

use ringtap_reader::Parties;

use super::calls::{Blocked, Call, Status};
use super::job::{Job, Seat};
use super::words::{MILLISECOND, SECOND};

/// A rank must cost the others at least one part in this many of their time.
pub(super) const LEAST_SHARE: i64 = 10;
/// It must be late this many times. Lateness beyond that of as many rounds is cut off, so that a rare
/// pause, such as a checkpoint, counts no more than an ordinary round.
const FEWEST_LATE: usize = 10;
/// It must be late at least this many times for each time that it is as early.
const LATE_PER_EARLY: usize = 10;
/// A busy machine's scheduler alone can hold one process up by less than this, time after time.
pub(super) const LEAST_LATENESS: i64 = 15 * MILLISECOND as i64;
/// On a busy machine, any rank can be the last for a little while. So it must be late for this long, or
/// for nearly all of a shorter job.
pub(super) const SHORTEST_PERIOD: u64 = 10 * SECOND;

/// Some collectives that overlap, such as those of one backward pass, count as one round.
#[derive(Debug, Clone, Copy)]
struct Round<'a> {
    /// The last call of the round, in the member and in the other.
    own: &'a Call,
    other: &'a Call,
    /// How much later than the other the member arrived. It is negative if the member waited.
    late: i64,
    /// The time since the previous round.
    elapsed: i64,
    /// The part of that in which the other was not in this round's collectives.
    worked: i64,
}

/// A period in which a member kept arriving late.
pub(super) struct Lateness<'a> {
    /// The calls at which it was first and last late, each with the other's call.
    pub first: [&'a Call; 2],
    pub last: [&'a Call; 2],
    /// A call at which it was late by the usual amount.
    pub typical: &'a Call,
    pub late_by: u64,
    pub late_rounds: usize,
    /// The part of the period that it cost the other, from 0 to 1.
    pub share: f64,
    /// Whether it was late from the oldest collective that the rings still have.
    pub is_from_the_start: bool,
    /// Whether it went on until about the latest collective.
    pub is_current: bool,
}

pub(super) fn measure<'a>(job: &Job, own: Seat<'a>, other: Seat<'a>) -> Option<Lateness<'a>> {
    let is_same_clock = job.processes[own.process].clock == job.processes[other.process].clock;
    let mut rounds = rounds(own, other, is_same_clock);
    if rounds.iter().filter(|round| round.late >= LEAST_LATENESS).count() < FEWEST_LATE {
        return None;
    }
    subtract_other_waits(job, own, other, &mut rounds);
    cut_off_outliers(&mut rounds);
    let (start, end) = latest_costly_period(&rounds)?;
    let period = &rounds[start..=end];
    let typical = typical(period)?;
    let is_late = |round: &&Round| round.late >= typical.late / 2;
    let late = Vec::from_iter(period.iter().filter(is_late));
    let early = period.iter().filter(|round| round.late <= -typical.late / 2).count();
    let (first, last) = (late.first()?, late.last()?);
    let elapsed = |rounds: &[Round]| rounds.iter().map(|it| it.elapsed as f64).sum::<f64>();
    let (length, since_then) = (elapsed(period), elapsed(&rounds[end + 1..]));
    let is_long = length >= SHORTEST_PERIOD as f64 || length >= 0.5 * elapsed(&rounds);
    let recent = (SHORTEST_PERIOD as f64).max(4.0 * length / late.len() as f64);
    let has_ended = job.processes[own.process].has_ended();
    let is_current = since_then <= length / 2.0 && (has_ended || since_then <= recent);
    let is_steady = late.len() >= FEWEST_LATE.max(early * LATE_PER_EARLY)
        && is_frequent(job, own.process, period, &late);
    let cost: f64 = period.iter().map(|round| round.late as f64).sum();
    (typical.late >= LEAST_LATENESS && is_steady && is_long).then(|| Lateness {
        first: [first.own, first.other],
        last: [last.own, last.other],
        typical: typical.own,
        late_by: typical.late as u64,
        late_rounds: late.len(),
        share: (cost / length).min(1.0),
        is_from_the_start: start <= rounds.len() / late.len(),
        is_current,
    })
}

/// Times are limited, so that no sum of them overflows.
fn signed(ns: u64) -> i64 {
    ns.min(1 << 50) as i64
}

fn difference(later: u64, earlier: u64) -> i64 {
    if later >= earlier { signed(later - earlier) } else { -signed(earlier - later) }
}

fn rounds<'a>(own: Seat<'a>, other: Seat<'a>, is_same_clock: bool) -> Vec<Round<'a>> {
    let mut others = other.calls(Parties::All).iter().peekable();
    let mut rounds: Vec<Round> = Vec::new();
    // When each of the two had left all the collectives so far, and had left the previous round.
    let mut ends = None;
    let mut previous_ends = [0; 2];
    for call in own.calls(Parties::All) {
        while others.next_if(|other| other.sequence < call.sequence).is_some() {}
        let Some(other) = others.next_if(|other| other.sequence == call.sequence) else { continue };
        if call.status != Status::Ok || other.status != Status::Ok {
            continue;
        }
        let so_far = *ends.get_or_insert([call.start, other.start]);
        let now = [so_far[0].max(call.end()), so_far[1].max(other.end())];
        let overlapped =
            if call.start < so_far[0] || other.start < so_far[1] { rounds.pop() } else { None };
        if overlapped.is_none() {
            previous_ends = so_far;
        }
        let late = match is_same_clock {
            true => difference(call.start, other.start),
            // All the members leave at about the same time, so the one that came last waits least.
            false => difference(other.duration, call.duration),
        };
        let worked = difference(other.start, previous_ends[1]).max(0);
        rounds.push(Round {
            own: call,
            other,
            late: late.clamp(-signed(call.duration), signed(other.duration)),
            elapsed: difference(now[1], previous_ends[1]),
            worked: overlapped.map_or(worked, |round| round.worked),
        });
        ends = Some(now);
    }
    rounds
}

/// A member that is late because it waited in another group is not to blame.
fn subtract_other_waits(job: &Job, own: Seat, other: Seat, rounds: &mut [Round]) {
    let blocked = [own, other].map(|seat| {
        let everywhere = Blocked::by(job.processes[seat.process].blocking_calls());
        (everywhere, Blocked::by(seat.calls(Parties::All).iter()))
    });
    let mut previous = None;
    for round in rounds {
        let starts = [round.own.start, round.other.start];
        let elsewhere = [0, 1].map(|side| {
            let (everywhere, here) = &blocked[side];
            let from = previous.map_or(0, |previous: [u64; 2]| previous[side]);
            everywhere.between(from, starts[side]).saturating_sub(here.between(from, starts[side]))
        });
        let net = round.late - difference(elsewhere[0], elsewhere[1]);
        round.late = net.clamp(round.late.min(0), round.late.max(0));
        previous = Some(starts);
    }
}

fn cut_off_outliers(rounds: &mut [Round]) {
    let limit = |figure: fn(&Round) -> i64| {
        let mut figures = Vec::from_iter(rounds.iter().map(figure));
        *figures.select_nth_unstable_by_key(FEWEST_LATE - 1, |figure| -figure).1
    };
    let (most_late, longest) = (limit(|it| it.late).max(0), limit(|it| it.elapsed));
    for round in rounds {
        round.late = round.late.clamp(-most_late, most_late);
        round.elapsed = round.elapsed.min(longest);
        round.worked = round.worked.min(longest);
    }
}

/// Returns the first and last round of the latest period in which the lateness was over the least share,
/// unless later rounds have made up for it.
fn latest_costly_period(rounds: &[Round]) -> Option<(usize, usize)> {
    let (mut start, mut sum) = (0, 0);
    let mut peak = None;
    for (index, round) in rounds.iter().enumerate() {
        sum += round.late - round.elapsed / LEAST_SHARE;
        if sum <= 0 {
            (start, sum, peak) = (index + 1, 0, None);
        }
        peak = peak.max(Some((sum, index)).filter(|_| sum > 0));
    }
    peak.map(|(_, end)| (start, end))
}

/// Returns the round such that half of all the lateness is in rounds that are no later than it.
fn typical<'a>(period: &[Round<'a>]) -> Option<Round<'a>> {
    let mut late = Vec::from_iter(period.iter().filter(|round| round.late > 0));
    late.sort_by_key(|round| round.late);
    let mut left = late.iter().map(|round| round.late).sum::<i64>() / 2;
    let is_middle = |round: &&Round| {
        left -= round.late;
        left <= 0
    };
    late.into_iter().find(is_middle).copied()
}

/// Returns whether the member is late in most steps, and not only for something like a checkpoint.
///
/// A step can have hundreds of collectives, and a slow rank can be late only for the first.
fn is_frequent(job: &Job, process: usize, period: &[Round], late: &[&Round]) -> bool {
    let (first, last) = (period[0].own.start, period[period.len() - 1].own.end());
    let work = job.processes[process].threads.iter().flat_map(|thread| &thread.finished);
    let steps = work.filter(|it| it.name.ends_with(".step") && (first..last).contains(&it.start));
    let steps = Vec::from_iter(steps);
    if let Some(oldest) = steps.iter().min_by_key(|step| step.start) {
        let late = late.iter().filter(|round| round.own.start >= oldest.start).count();
        return 2 * (late + 1) >= steps.iter().filter(|step| step.name == oldest.name).count();
    }
    let worked_before_late: i64 = late.iter().map(|round| round.worked).sum();
    4 * late.len() >= period.len()
        || 2 * worked_before_late >= period.iter().map(|round| round.worked).sum()
}
