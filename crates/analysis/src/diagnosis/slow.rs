//! Finds the ranks that keep the others waiting, and the work in which they lose the time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ringtap_reader::Parties;

use super::Verdict;
use super::calls::{Blocked, Call, Status};
use super::finding::{Case, Finding, Slowdown};
use super::job::{Group, Job, Seat};
use super::lateness::{self, Lateness};
use super::process::Process;
use super::threads::KEPT_PER_THREAD;
use super::words;
use crate::stragglers::Peers;
use crate::{STRAGGLER_RATIO, Unit};

/// Without collectives, a kernel counts only if it has run this many times.
pub(super) const FEWEST_EXECUTIONS: u64 = 10;
/// Its extra time must also be at least its process's life, divided by this.
const LEAST_SHARE_OF_LIFE: u64 = 10;

struct Late<'a> {
    group: &'a Group<'a>,
    own: Seat<'a>,
    other: Seat<'a>,
    lateness: Lateness<'a>,
}

/// In a recording, a slowdown is an episode, and no part of the state at the window's end.
pub(super) fn find_current<'a>(case: &Case<'a>) -> Option<Finding<'a>> {
    if case.is_past { None } else { find(case) }
}

pub(super) fn find<'a>(case: &Case<'a>) -> Option<Finding<'a>> {
    let job = &case.job;
    if job.groups.is_empty() {
        return by_kernel_times(job);
    }
    let mut found = BTreeMap::<usize, Late>::new();
    let all = job.groups.iter().filter(|it| !it.is_ambiguous).flat_map(|it| late_in(job, it));
    for late in all.filter(|late| late.lateness.is_current || case.is_past) {
        if found.get(&late.own.process).is_none_or(|it| it.lateness.share < late.lateness.share) {
            found.insert(late.own.process, late);
        }
    }
    let mut found = Vec::from_iter(found.into_values());
    found.sort_by(|one, other| other.lateness.share.total_cmp(&one.lateness.share));
    let worst = found.first()?;
    let Late { group, own, lateness, .. } = worst;
    let has_ended = job.processes[own.process].has_ended();
    let conclusion = format!(
        "SLOW. {} {} {} late at {} of {}, which costs the others {:.0}% of their time.",
        words::capitalized(&job.name(own.process)),
        if has_ended { "kept arriving" } else { "keeps arriving" },
        words::duration(lateness.late_by),
        own.membership?.operation(lateness.typical),
        group.label(),
        100.0 * lateness.share,
    );
    let mut finding = Finding::new(Verdict::Slow, conclusion);
    let is_cut = lateness.is_from_the_start && job.processes[own.process].has_lost_calls;
    finding.explain(format!(
        "it {} late {} times since {}{}",
        if has_ended { "was" } else { "has been" },
        lateness.late_rounds,
        words::time_of_day(lateness.first[0].start),
        if is_cut { ", which is as far back as its ring goes" } else { "" },
    ));
    finding.explain(match slow_work(job, worst) {
        Some(name) => format!("it loses the time in {name}"),
        None => "its timeline does not show where it loses the time".into(),
    });
    finding.culprits = found.iter().map(|late| late.own.process).collect();
    if let [_, others @ ..] = &finding.culprits[..]
        && !others.is_empty()
    {
        let verb = if has_ended {
            words::agree(others.len(), "was", "were")
        } else {
            words::agree(others.len(), "is", "are")
        };
        finding.explain(format!("{} {verb} slow too", job.names(others)));
    }
    let groups = HashMap::<_, _>::from_iter(found.iter().map(|it| (it.group.key, it.group)));
    let members = groups.values().flat_map(|group| group.seats.values().map(|it| it.process));
    let mut waiting = BTreeSet::from_iter(members);
    finding.culprits.iter().for_each(|culprit| _ = waiting.remove(culprit));
    finding.waiting = waiting.into_iter().collect();
    finding.slowdowns = found.iter().filter_map(|late| slowdown(job, late)).collect();
    finding.duration = finding.slowdowns.first().map(|slowdown| slowdown.duration);
    Some(finding)
}

/// Compares each member with one that waits about as much as most do.
fn late_in<'a>(job: &Job, group: &'a Group<'a>) -> Vec<Late<'a>> {
    let mut seats = Vec::from_iter(group.seats.values().copied());
    seats.retain(|seat| !seat.calls(Parties::All).is_empty());
    let oldest_in_all = seats.iter().map(|seat| seat.calls(Parties::All)[0].sequence).max();
    seats.sort_by_cached_key(|seat| {
        let calls = seat.calls(Parties::All).iter();
        let shared =
            calls.filter(|it| it.status == Status::Ok && Some(it.sequence) >= oldest_in_all);
        shared.map(|call| u128::from(call.duration)).sum::<u128>()
    });
    let middle = seats.len() / 2;
    if middle == 0 {
        return Vec::new();
    }
    let late = seats.iter().enumerate().filter_map(|(place, &own)| {
        let other = seats[if place == middle { middle - 1 } else { middle }];
        Some(Late { group, own, other, lateness: lateness::measure(job, own, other)? })
    });
    late.collect()
}

fn slowdown(job: &Job, late: &Late) -> Option<Slowdown> {
    let Lateness { first, last, typical, late_by, share, .. } = late.lateness;
    let operation = late.own.membership?.operation(typical);
    let place = match slow_work(job, late) {
        Some(name) => format!("in {name}"),
        None => format!("before {operation} of {}", late.group.label()),
    };
    Some(Slowdown {
        process: late.own.process,
        place,
        since: first[0].start,
        duration: last[0].end().saturating_sub(first[0].start),
        late_by,
        // A job that does nothing but wait has no time of its own to compare with.
        ratio: 1.0 / (1.0 - share).max(0.01),
        is_cut: late.lateness.is_from_the_start && late.own.calls(Parties::All)[0].sequence > 1,
    })
}

/// Returns the innermost work that accounts for at least half of the lateness.
fn slow_work<'a>(job: &Job<'a>, late: &Late) -> Option<&'a str> {
    let Lateness { first, last, share, .. } = late.lateness;
    let [own, other] = [(late.own, 0), (late.other, 1)]
        .map(|(seat, side)| shares_of_work(&job.processes[seat.process], first[side], last[side]));
    let explains =
        |(name, part): &(&str, f64)| part - other.get(name).unwrap_or(&0.0) >= share / 2.0;
    let candidates = own.into_iter().filter(explains);
    candidates.min_by(|one, other| one.1.total_cmp(&other.1)).map(|(name, _)| name)
}

/// Returns the part of the time between two calls that went to each name, without collectives.
fn shares_of_work<'a>(process: &'a Process, first: &Call, last: &Call) -> BTreeMap<&'a str, f64> {
    let blocked = Blocked::by(process.blocking_calls());
    let mut shares = BTreeMap::new();
    for thread in &process.threads {
        let is_cut = thread.finished.len() >= KEPT_PER_THREAD;
        let from = if is_cut { first.end().max(thread.finished[0].end()) } else { first.end() };
        let length = last.end().saturating_sub(from).max(1) as f64;
        for work in &thread.finished {
            let (start, end) = (work.start.max(from), work.end().min(last.end()));
            let own_time = end.saturating_sub(start).saturating_sub(blocked.between(start, end));
            *shares.entry(&*work.name).or_default() += own_time as f64 / length;
        }
    }
    shares
}

/// Ranks that record no collectives are compared by their kernels, as any other rings are.
fn by_kernel_times<'a>(job: &Job<'a>) -> Option<Finding<'a>> {
    let ranks = || job.by_rank.values().map(|&index| (index, &job.processes[index]));
    let kernels = || {
        ranks()
            .flat_map(|(index, it)| it.kernel_times.iter().map(move |kernel| (index, it, kernel)))
    };
    let peers = Peers::of(kernels().map(|(_, process, kernel)| {
        (&process.identity.role, &*kernel.id, Unit::Nanoseconds, kernel.median as f64)
    }));
    let mut worst = BTreeMap::<usize, (Slowdown, u64)>::new();
    for (index, process, kernel) in kernels() {
        let Some(ratio) = peers.ratio(&process.identity.role, &kernel.id, kernel.median as f64)
        else {
            continue;
        };
        let late_by = kernel.median.saturating_sub((kernel.median as f64 / ratio) as u64);
        let cost = late_by.saturating_mul(kernel.executions);
        let life = process.last_seen.saturating_sub(process.started_at());
        let is_costly =
            kernel.executions >= FEWEST_EXECUTIONS && cost >= life / LEAST_SHARE_OF_LIFE;
        if ratio >= STRAGGLER_RATIO && is_costly && worst.get(&index).is_none_or(|it| it.1 < cost) {
            let (place, since) = (format!("in {}", kernel.id), process.started_at());
            let slowdown = Slowdown {
                process: index,
                place,
                since,
                duration: life,
                late_by,
                ratio,
                is_cut: false,
            };
            worst.insert(index, (slowdown, cost));
        }
    }
    let mut slowdowns = Vec::from_iter(worst.into_values().map(|(slowdown, _)| slowdown));
    slowdowns.sort_by(|one, other| other.ratio.total_cmp(&one.ratio));
    let describe = |Slowdown { process, ratio, place, .. }: &Slowdown| {
        format!("{} takes {ratio:.1} times as long as its peers {place}", job.name(*process))
    };
    let first = describe(slowdowns.first()?);
    let mut finding = Finding::new(Verdict::Slow, format!("SLOW. {}", words::sentence(&first)));
    if let [_, second, ..] = &slowdowns[..] {
        finding.explain(format!("but {}", describe(second)));
    }
    // If every rank is the slowest at something, some of that must be waiting under another name.
    if slowdowns.len() == job.by_rank.len() {
        finding.is_certain = false;
        finding.explain(
            "no collectives were recorded, so the files can't tell which of them is only waiting",
        );
    }
    finding.culprits = slowdowns.iter().map(|it| it.process).collect();
    finding.slowdowns = slowdowns;
    Some(finding)
}
