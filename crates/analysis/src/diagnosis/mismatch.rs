//! Finds the first collective at which a group's members asked for different things.

use std::collections::{BTreeMap, HashSet};

use ringtap_reader::Parties;

use super::Verdict;
use super::calls::{Call, Status};
use super::clocks::Moment;
use super::failure::Failures;
use super::finding::{Case, Finding};
use super::job::Group;
use super::places::Place;
use super::words::{self, SECOND};

/// The operations in which every member passes the same number of bytes, unless its tensors are sparse
/// or uneven. Those that take neither come first.
const EQUAL_SIZES: [&str; 5] =
    ["broadcast", "reduce", "all_reduce", "all_gather", "reduce_scatter"];
const ALWAYS_EQUAL: usize = 2;

/// One member's call.
struct Entry<'a> {
    process: usize,
    call: &'a Call,
    operation: &'a str,
}

struct Mismatch<'a> {
    group: &'a Group<'a>,
    /// The members that agree with each other, the most numerous first.
    sides: Vec<Vec<Entry<'a>>>,
    is_of_sizes: bool,
    /// When two sides had entered.
    at: Moment,
}

pub(super) fn find<'a>(case: &Case<'a>, failures: &Failures) -> Option<Finding<'a>> {
    let groups = case.job.groups.iter().filter(|group| !group.is_ambiguous);
    let found = groups.filter_map(|group| first_in(case, group));
    let mismatch = found.min_by_key(|it| case.clocks.estimate(it.at))?;
    // A process that is on its way out often calls a last barrier.
    let is_earlier = |at: Moment| case.clocks.is_before(at, mismatch.at);
    if failures.all.iter().any(|failure| failure.latest.is_some_and(is_earlier)) {
        return None;
    }
    let mut finding = conclude(case, &mismatch);
    let culprits = HashSet::<_>::from_iter(finding.culprits.iter().copied());
    let is_other = |process: &usize| !culprits.contains(process);
    finding.victims = failures.all.iter().map(|it| it.process).filter(is_other).collect();
    let waiting = (0..case.job.processes.len()).filter(|&it| case.waits.main(it).is_some());
    finding.waiting = waiting.filter(is_other).collect();
    Some(finding)
}

fn first_in<'a>(case: &Case, group: &'a Group<'a>) -> Option<Mismatch<'a>> {
    // For each number, the first call that was seen, and whether any operation or size differs from it.
    let mut seen = BTreeMap::<u64, (&str, u64, bool, bool)>::new();
    for membership in group.seats.values().filter_map(|seat| seat.membership) {
        for call in membership.calls(Parties::All) {
            let operation = membership.operation(call);
            let known = seen.entry(call.sequence).or_insert((operation, call.bytes, false, false));
            known.2 |= known.0 != operation;
            known.3 |= known.1 != call.bytes;
        }
    }
    let mut uneven = HashSet::new();
    for (sequence, (operation, _, has_other_operation, has_other_size)) in seen {
        let rule = EQUAL_SIZES.iter().position(|name| *name == operation);
        let may_be_wrong = has_other_size && rule.is_some() && !uneven.contains(operation);
        if !has_other_operation && !may_be_wrong {
            continue;
        }
        let entries = Vec::from_iter(group.seats.values().filter_map(|seat| {
            let call = seat.call(Parties::All, sequence)?;
            Some(Entry { process: seat.process, call, operation: seat.membership?.operation(call) })
        }));
        // An open call may only be waiting for a member that is late.
        let is_stuck = |it: &Entry| it.call.status == Status::Open && it.call.duration >= SECOND;
        let has_failed = |Entry { process, call, .. }: &Entry| {
            call.status == Status::Failed
                || (call.status == Status::Open && case.job.processes[*process].has_ended())
        };
        let is_complete = entries.len() >= group.seats.len();
        let mut open = entries.iter().filter(|it| it.call.status == Status::Open).peekable();
        let went_wrong = entries.iter().any(has_failed)
            || (is_complete && open.peek().is_some() && open.all(is_stuck));
        let must_be_equal = rule < Some(ALWAYS_EQUAL) && entries.iter().all(|it| it.call.bytes > 0);
        if has_other_operation || went_wrong || must_be_equal {
            return Some(Mismatch::of(case, group, entries, !has_other_operation));
        }
        uneven.insert(operation);
    }
    None
}

impl<'a> Mismatch<'a> {
    fn of(case: &Case, group: &'a Group<'a>, entries: Vec<Entry<'a>>, is_of_sizes: bool) -> Self {
        let mut sides = BTreeMap::<_, Vec<Entry>>::new();
        for entry in entries {
            let bytes = is_of_sizes.then_some(entry.call.bytes);
            sides.entry((entry.operation, bytes)).or_default().push(entry);
        }
        let mut sides = Vec::from_iter(sides.into_values());
        sides.sort_by_key(|side| (std::cmp::Reverse(side.len()), side[0].process));
        let mut firsts = Vec::from_iter(sides.iter().filter_map(|side| {
            let entries = side.iter().map(|it| Moment { process: it.process, time: it.call.start });
            entries.min_by_key(|&moment| case.clocks.estimate(moment))
        }));
        firsts.sort_by_key(|&moment| case.clocks.estimate(moment));
        Self { group, at: firsts[1], sides, is_of_sizes }
    }

    fn describe(&self, side: &[Entry]) -> String {
        let Entry { operation, call, .. } = side[0];
        if self.is_of_sizes {
            format!("{operation} of {} bytes", call.bytes)
        } else {
            operation.into()
        }
    }
}

fn conclude<'a>(case: &Case<'a>, mismatch: &Mismatch) -> Finding<'a> {
    let Mismatch { group, sides, .. } = mismatch;
    let processes = |side: &[Entry]| Vec::from_iter(side.iter().map(|it| it.process));
    let sequence = sides[0][0].call.sequence;
    let has_majority = sides[0].len() * 2 > group.key.size as usize;
    let suspects = &sides[usize::from(has_majority)..];
    let entered = |side: &Vec<Entry>| {
        format!("{} entered {}", case.job.names(&processes(side)), mismatch.describe(side))
    };
    let (others, label) = (words::list(sides[1..].iter().map(entered)), group.label());
    let conclusion = format!(
        "MISMATCH at #{sequence} of {label}. {}, but {}.",
        words::capitalized(&others),
        entered(&sides[0])
    );
    let mut finding = Finding::new(Verdict::Mismatch, conclusion);
    finding.is_certain = has_majority;
    if !has_majority {
        finding.explain(
            "neither side has a majority of the group, so the files can't tell which is wrong",
        );
    }
    for side in suspects {
        for entry in side {
            let name = format!("{} #{sequence} of {label}", entry.operation);
            let thread = case.job.processes[entry.process].thread(entry.call.thread);
            let thread = thread.map(|state| &state.thread);
            let place = Place::new(name, true, entry.call.start, thread);
            finding.places.insert(entry.process, place);
            finding.culprits.push(entry.process);
        }
    }
    finding.culprits.sort_by_key(|&it| case.job.processes[it].rank());
    finding
}
