//! Which rings take much longer than their peers over the same kernel or event.

use std::collections::BTreeMap;

use ringtap_model::Role;
use serde::Serialize;

use crate::{Summary, Unit};

/// A ring is a straggler if a median time of its own is at least this many times its peers'.
pub const STRAGGLER_RATIO: f64 = 1.5;

/// The rank that spends longest in a collective is the one that waits, and not the one that is late.
const COLLECTIVES: &[&str] = &[
    "all_gather",
    "all_reduce",
    "all_to_all",
    "barrier",
    "broadcast",
    "gather",
    "monitored_barrier",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
];

/// A ring that lags behind its peers, and the kernel or event in which it lags furthest.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Straggler {
    /// The ring's name.
    pub source: String,
    /// The stem of the kernel's rows' names, or the event's name.
    pub name: String,
    /// The ring's median time, divided by the median of all rings' medians.
    pub ratio: f64,
    /// The rank of the ring's process, if it is a rank.
    pub rank: Option<u32>,
    /// The rank that started the ring's process, if it is a rank's child.
    pub child_of_rank: Option<u32>,
}

/// Returns the stragglers among `summaries`, the slowest first.
///
/// It compares every kernel, and every event whose name ends in a unit of time. In a rank, it leaves
/// out kernels that are named after a collective, such as `all_reduce`. Any other time that a rank spends
/// waiting counts as its own. The children of ranks are compared only with each other.
pub fn find_stragglers(summaries: &[Summary]) -> Vec<Straggler> {
    let mut medians = Vec::new();
    for (ring, summary) in summaries.iter().enumerate() {
        for series in summary.series(|_| true).filter(|series| series.values.count() > 0) {
            let p50 = series.values.percentile(50.0) as f64;
            medians.push((ring, series.name, series.unit, p50));
        }
    }
    let role_of = |ring: usize| &*summaries[ring].role;
    let peers = Peers::of(
        medians.iter().map(|(ring, name, unit, p50)| (role_of(*ring), &**name, *unit, *p50)),
    );
    let mut worst = vec![None; summaries.len()];
    for (ring, name, _, p50) in &medians {
        if let Some(ratio) = peers.ratio(role_of(*ring), name, *p50) {
            keep_worst(&mut worst[*ring], &summaries[*ring].source, role_of(*ring), name, ratio);
        }
    }
    let mut stragglers: Vec<Straggler> = worst.into_iter().flatten().collect();
    stragglers.sort_by(|one, other| other.ratio.total_cmp(&one.ratio));
    stragglers
}

/// The usual median time of each name that at least two rings have.
pub(crate) struct Peers {
    of_children: BTreeMap<String, f64>,
    of_others: BTreeMap<String, f64>,
}

impl Peers {
    /// Takes each ring's median of each name. Those that are not times are ignored.
    pub(crate) fn of<'a>(medians: impl Iterator<Item = (&'a Role, &'a str, Unit, f64)>) -> Self {
        let mut by_name = BTreeMap::<(bool, &str), Vec<f64>>::new();
        for (role, name, unit, median) in medians {
            if unit.nanoseconds().is_some() && !is_waiting(role, name) {
                by_name.entry((role.child_of_rank.is_some(), name)).or_default().push(median);
            }
        }
        let mut peers = Self { of_children: BTreeMap::new(), of_others: BTreeMap::new() };
        for ((is_child, name), mut medians) in by_name {
            medians.sort_by(f64::total_cmp);
            // The lower of two middle values, so that of two rings the slower one stands out.
            let middle = medians[(medians.len() - 1) / 2];
            if medians.len() > 1 && middle > 0.0 {
                let usual = if is_child { &mut peers.of_children } else { &mut peers.of_others };
                usual.insert(name.to_owned(), middle);
            }
        }
        peers
    }

    pub(crate) fn ratio(&self, role: &Role, name: &str, median: f64) -> Option<f64> {
        let usual = if role.child_of_rank.is_some() { &self.of_children } else { &self.of_others };
        usual.get(name).filter(|_| !is_waiting(role, name)).map(|usual| median / usual)
    }
}

fn is_waiting(role: &Role, name: &str) -> bool {
    role.rank.is_some() && COLLECTIVES.contains(&name)
}

/// Replaces `worst` if `ratio` makes a straggler, and is no lower than the one in `worst`.
pub(crate) fn keep_worst(
    worst: &mut Option<Straggler>,
    source: &str,
    role: &Role,
    name: &str,
    ratio: f64,
) {
    if ratio >= worst.as_ref().map_or(STRAGGLER_RATIO, |worst| worst.ratio) {
        let Role { rank, child_of_rank, .. } = *role;
        *worst = Some(Straggler {
            source: source.into(),
            name: name.into(),
            ratio,
            rank,
            child_of_rank,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_waits_in_a_collective_is_not_compared() {
        let mut rank = Role::default();
        rank.rank = Some(0);
        let ratio = |role: &Role, name| {
            let medians = [1.0, 50.0].map(|median| (role, name, Unit::Nanoseconds, median));
            Peers::of(medians.into_iter()).ratio(role, name, 50.0)
        };
        assert_eq!(ratio(&rank, "all_reduce"), None);
        assert_eq!(ratio(&rank, "matmul"), Some(50.0));
        assert_eq!(ratio(&Role::default(), "reduce"), Some(50.0));
    }
}
