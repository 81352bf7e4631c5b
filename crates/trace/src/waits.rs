//! Finds the spans in which one rank only waited for another.
//!
//! A collective ends at about the same time in every rank, soon after the last rank enters it. So the
//! other ranks' spans are waits, and the time belongs to whatever the last rank was doing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use ringtap_model::collectives::{is_named_as_wait, is_named_as_wait_in_rank};

use crate::{SpanRecord, SpanStatus, Tree};

/// The spans of one collective end within this fraction of the longest one's duration.
const END_SPREAD: f64 = 0.25;
/// Spans without a collective's name must end within this fraction of the spread of their starts.
const UNNAMED_END_SPREAD: f64 = 0.05;
/// Two hosts' clocks may differ by this fraction of a wait.
const CLOCK_SKEW: f64 = 0.01;
/// The attributes that tell the processes of one service apart.
const PROCESS_KEYS: [&str; 3] = ["host.name", "process.pid", "service.instance.id"];

/// How late the last rank came to a collective.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lateness {
    /// The span of a rank that waited.
    pub(crate) waiter: usize,
    /// The median of the other ranks' waits.
    pub(crate) ns: u64,
    /// If this is false, the late rank's span is the open one that it is still in.
    pub(crate) has_arrived: bool,
}

/// The collectives of one trace. Spans are given by their indices in [`Tree::spans`].
#[derive(Debug, Default)]
pub(crate) struct Waits {
    /// For each span that waited, the span of the rank that it waited for.
    pub(crate) waited_for: HashMap<usize, usize>,
    /// For each span that others waited for, how late it was.
    pub(crate) late: HashMap<usize, Lateness>,
    /// The spans that have a collective's name, and that were matched with another rank's span.
    pub(crate) matched: HashSet<usize>,
}

/// A member of a collective. Without ranks, it is one device of one process.
#[derive(PartialEq, Eq, Hash)]
enum Member<'a> {
    Rank(u32),
    Device { service: &'a str, process: Vec<String>, device: &'a str },
}

impl<'a> Member<'a> {
    fn of(span: &'a SpanRecord) -> Self {
        if let Some(rank) = span.resource.rank() {
            return Self::Rank(rank);
        }
        let process =
            span.resource.attributes.iter().filter(|(key, _)| PROCESS_KEYS.contains(&&**key));
        Self::Device {
            service: &span.resource.service,
            process: process.map(|(_, value)| value.to_string()).collect(),
            device: &span.device_id,
        }
    }
}

pub(crate) fn has_name_of_wait(span: &SpanRecord) -> bool {
    match span.resource.rank() {
        Some(_) => is_named_as_wait_in_rank(&span.name),
        None => is_named_as_wait(&span.name),
    }
}

impl Waits {
    pub(crate) fn of(tree: &Tree) -> Self {
        let mut waits = Self::default();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        let mut unmet = Vec::new();
        for (index, is_named) in candidates(tree) {
            let span = tree.spans[index];
            let is_open = span.status == SpanStatus::Open;
            if is_named && span.resource.rank().is_some() && (is_open || span.status.is_failure()) {
                unmet.push(index);
            }
            if !is_open {
                // A receive is matched with a send.
                let name = if is_named {
                    span.name.to_ascii_lowercase().replace("send", "recv")
                } else {
                    span.name.clone()
                };
                by_name.entry((name, is_named)).or_default().push(index);
            }
        }
        for ((_, is_named), spans) in by_name {
            for group in ending_together(tree, spans) {
                if is_named || shows_a_wait(tree, &group) {
                    waits.add_collective(tree, &group, is_named);
                }
            }
        }
        waits.add_unmet_waits(tree, &unmet);
        waits
    }

    fn add_collective(&mut self, tree: &Tree, group: &[usize], is_named: bool) {
        let start = |index: usize| tree.spans[index].start_unix_ns;
        let Some(last) = group.iter().copied().max_by_key(|&index| start(index)) else { return };
        if is_named && group.len() > 1 {
            self.matched.extend(group);
        }
        let waiters = group.iter().copied().filter(|&index| start(index) < start(last));
        self.add(last, true, waiters.map(|index| (start(last) - start(index), index)).collect());
    }

    /// Ranks whose collective is open or has failed were waiting for a rank that is still in something
    /// else.
    fn add_unmet_waits(&mut self, tree: &Tree, unmet: &[usize]) {
        let Some(&first) = unmet.first() else { return };
        let given_up_at = |&index: &usize| match tree.spans[index] {
            span if span.status == SpanStatus::Open => u64::MAX,
            span => span.end_unix_ns,
        };
        let deadline = unmet.iter().map(given_up_at).max().unwrap_or(0);
        let waiting: HashSet<_> =
            unmet.iter().map(|&index| tree.spans[index].resource.rank()).collect();
        let mut innermost = BTreeMap::new();
        for &index in &tree.order {
            let span = tree.spans[index];
            let rank = span.resource.rank();
            if span.status == SpanStatus::Open && rank.is_some() && !waiting.contains(&rank) {
                innermost.insert(rank, index);
            }
        }
        // A span that holds the collective, as a job's root can, is waiting for it too.
        let holders: HashSet<_> =
            std::iter::successors(Some(first), |&index| tree.waiting_parent(index)).collect();
        let absent = innermost.into_values().filter(|index| {
            !holders.contains(index) && tree.spans[*index].start_unix_ns <= deadline
        });
        if let Some(stuck) = absent.min_by_key(|&index| tree.spans[index].start_unix_ns) {
            let waiters = unmet.iter().map(|&index| (tree.spans[index].duration_ns(), index));
            self.add(stuck, false, waiters.collect());
        }
    }

    /// `waiters` has the length of each wait, and its span.
    fn add(&mut self, late: usize, has_arrived: bool, mut waiters: Vec<(u64, usize)>) {
        waiters.sort_unstable();
        let Some(&(ns, waiter)) = waiters.get(waiters.len() / 2) else { return };
        self.late.insert(late, Lateness { waiter, ns, has_arrived });
        self.waited_for.extend(waiters.iter().map(|&(_, index)| (index, late)));
    }
}

/// Returns the spans that could be waits, and whether each has a collective's name. Those are the
/// innermost spans with such a name, and the ranks' other leaves. None of them is inside another.
fn candidates(tree: &Tree) -> Vec<(usize, bool)> {
    let is_named = Vec::from_iter(tree.spans.iter().map(|span| has_name_of_wait(span)));
    let mut holds_named = vec![false; is_named.len()];
    for &index in tree.order.iter().rev() {
        holds_named[index] = tree.awaited(index).any(|child| is_named[child] || holds_named[child]);
    }
    let mut is_in_named = vec![false; is_named.len()];
    let mut found = Vec::new();
    for &index in &tree.order {
        if tree.waiting_parent(index).is_some_and(|parent| is_in_named[parent]) {
            is_in_named[index] = true;
        } else if is_named[index] && !holds_named[index] {
            is_in_named[index] = true;
            found.push((index, true));
        } else if tree.is_leaf(index) && tree.spans[index].resource.rank().is_some() {
            found.push((index, false));
        }
    }
    found
}

/// Splits spans of one name into groups that overlap, end together, and have each member once.
fn ending_together(tree: &Tree, mut spans: Vec<usize>) -> Vec<Vec<usize>> {
    spans.sort_by_key(|&index| (Reverse(tree.spans[index].end_unix_ns), index));
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut members = HashSet::new();
    let mut latest_start = 0;
    let mut longest_ns = 0;
    for index in spans {
        let span = tree.spans[index];
        let member = Member::of(span);
        longest_ns = span.duration_ns().max(longest_ns);
        let is_within = |time: u64, fraction: f64, of_ns: u64| {
            time.saturating_sub(span.end_unix_ns) as f64 <= fraction * of_ns as f64
        };
        if let Some(group) = groups.last_mut()
            && !members.contains(&member)
            && is_within(latest_start, CLOCK_SKEW, span.duration_ns())
            && is_within(tree.spans[group[0]].end_unix_ns, END_SPREAD, longest_ns)
        {
            group.push(index);
            latest_start = span.start_unix_ns.max(latest_start);
        } else {
            groups.push(vec![index]);
            members = HashSet::new();
            latest_start = span.start_unix_ns;
            longest_ns = span.duration_ns();
        }
        members.insert(member);
    }
    groups
}

/// Returns whether the spans began at different times, and yet ended all but at once.
fn shows_a_wait(tree: &Tree, group: &[usize]) -> bool {
    let spread = |time: fn(&SpanRecord) -> u64| {
        let times = group.iter().map(|&index| time(tree.spans[index]));
        (times.clone().max().unwrap_or(0) - times.min().unwrap_or(0)) as f64
    };
    spread(|span| span.end_unix_ns) <= UNNAMED_END_SPREAD * spread(|span| span.start_unix_ns)
}
