//! Names the ranks that kept the others waiting.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::path::Path;
use crate::waits::{Lateness, Waits};
use crate::{Recommendation, SpanRecord, Tree, share};

/// A rank is named if the others wait for it for at least this share of the critical path.
const NOTABLE_WAIT_SHARE: f64 = 0.1;

/// Returns a recommendation for each late rank. The rank that cost most time comes first.
pub(crate) fn late_ranks(tree: &Tree, waits: &Waits, path: &Path) -> Vec<Recommendation> {
    let mut by_member = BTreeMap::<_, Vec<_>>::new();
    for &index in &path.late_spans {
        by_member
            .entry(member_name(tree.spans[index]))
            .or_default()
            .push((index, waits.late[&index]));
    }
    if by_member.is_empty() {
        return Vec::new();
    }
    let work = longest_work(tree, waits, path);
    let root_ns = path.length_ns();
    let mut found = Vec::new();
    for (member, delays) in by_member {
        let waited_ns = delays.iter().map(|(_, lateness)| lateness.ns).fold(0, u64::saturating_add);
        let figure = share(waited_ns.min(root_ns), root_ns);
        let worst = delays.iter().max_by_key(|(_, lateness)| (!lateness.has_arrived, lateness.ns));
        let Some(&(index, Lateness { waiter, has_arrived, .. })) = worst else { continue };
        let span = tree.spans[index];
        let collective = &tree.spans[waiter].name;
        let message = if !has_arrived {
            format!(
                "{member} has not reached {collective}, which other ranks have entered: look at its {}, which is still open",
                span.name
            )
        } else if figure >= NOTABLE_WAIT_SHARE {
            let advice = match work.get(&member) {
                Some(&Some(name)) => format!("look at its {name}"),
                _ => "trace what it does before its first span".into(),
            };
            format!(
                "{member} keeps the others waiting in {collective} for {:.0}% of the critical path: {advice}",
                100.0 * figure
            )
        } else {
            continue;
        };
        let rank = span.resource.rank();
        found.push(Recommendation { kind: "late_rank", subject: member, figure, message, rank });
    }
    found.sort_by(|one, other| other.figure.total_cmp(&one.figure));
    found
}

/// Returns `rank 3` or, for a process that is not a rank, the span's device or service.
fn member_name(span: &SpanRecord) -> String {
    match span.resource.rank() {
        Some(rank) => format!("rank {rank}"),
        None if span.device_id.is_empty() => span.resource.service.clone(),
        None => span.device_id.clone(),
    }
}

/// Returns the name under which each member has most time on the path. It is `None` for a gap.
fn longest_work<'a>(
    tree: &Tree<'a>,
    waits: &Waits,
    path: &Path,
) -> BTreeMap<String, Option<&'a str>> {
    let mut totals = BTreeMap::<_, u64>::new();
    for step in &path.steps {
        let is_collective = waits.matched.contains(&step.index)
            || waits.late.contains_key(&step.index)
            || waits.waited_for.contains_key(&step.index);
        if step.is_gap || !is_collective {
            let span = tree.spans[step.index];
            let name = (!step.is_gap).then_some(&*span.name);
            *totals.entry((member_name(span), name)).or_default() += step.exclusive_ns;
        }
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, ns)| Reverse(ns));
    let mut longest = BTreeMap::new();
    for ((member, name), _) in totals {
        longest.entry(member).or_insert(name);
    }
    longest
}
