//! Which rings take much longer than their peers over the same kernel or event.

use std::collections::{BTreeMap, HashMap};

use ringtap_export::{demangled, display_name};
use ringtap_model::Role;
use ringtap_model::collectives::{is_named_as_wait, is_named_as_wait_in_rank};
use serde::Serialize;

use crate::diagnosis::{Diagnosis, ProcessReport};
use crate::summary::Series;
use crate::{Summary, Unit};

/// A ring is a straggler if a median time of its own is at least this many times its peers'.
pub const STRAGGLER_RATIO: f64 = 1.5;
/// The endings of the names that a restart gives to earlier rings.
const MOVED_ASIDE: [&str; 2] = [".prev", ".first"];

/// A ring that lags behind its peers, and the kernel or event in which it lags furthest.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Straggler {
    /// The ring's name.
    pub source: String,
    /// The stem of the kernel's rows' names, or the event's name. If a diagnosis found the straggler, it is
    /// the work in which the rank loses time, or else a phrase such as `before all_reduce of group {0,1}`.
    pub name: String,
    /// The ring's median time, divided by the median of all rings' medians. If a diagnosis found the
    /// straggler, it is the length of the job's steps, divided by what they would take without the wait.
    pub ratio: f64,
    /// The rank of the ring's process, if it is a rank.
    pub rank: Option<u32>,
    /// The rank that started the ring's process, if it is a rank's child.
    pub child_of_rank: Option<u32>,
    /// The kernel's demangled name if its id is a mangled C++ name, and otherwise the same as `name`.
    pub display_name: String,
}

/// Returns the stragglers among `summaries`, the slowest first.
///
/// It compares every kernel, and every event whose name ends in a unit of time, unless it is named after
/// a collective. The children of ranks are compared only with each other, and a ring that a restart has
/// replaced is not compared at all. Waiting that is within a kernel of another name counts as that
/// kernel's time, which [`find_stragglers_with`] avoids.
///
/// A kernel that has run on a device is not compared, because it may spend its time waiting for other ranks.
pub fn find_stragglers(summaries: &[Summary]) -> Vec<Straggler> {
    find_stragglers_with(summaries, &[])
}

/// Does what [`find_stragglers`] does, but in a job that records collectives, the stragglers are the ranks
/// that its diagnosis finds slow. `diagnoses` must be of the same sources.
pub fn find_stragglers_with(summaries: &[Summary], diagnoses: &[Diagnosis]) -> Vec<Straggler> {
    let diagnosed = Diagnosed::of(diagnoses);
    let is_current = current_rings(summaries.iter().map(Summary::as_peer));
    let mut medians = Vec::new();
    for (ring, summary) in summaries.iter().enumerate().filter(|(ring, _)| is_current[*ring]) {
        let on_host = summary.series(|_| true).filter(|series| !series.is_on_device);
        for series in on_host.filter(|series| series.values.count() > 0) {
            let p50 = series.values.percentile(50.0) as f64;
            medians.push((ring, series, p50));
        }
    }
    let role_of = |ring: usize| &*summaries[ring].role;
    let peers =
        Peers::of(medians.iter().map(|(ring, it, p50)| (role_of(*ring), &*it.name, it.unit, *p50)));
    let mut worst = vec![None; summaries.len()];
    for (ring, Series { name, kernel_id, .. }, p50) in &medians {
        if let Some(ratio) = peers.ratio(role_of(*ring), name, *p50) {
            let source = &summaries[*ring].source;
            keep_worst(&mut worst[*ring], source, role_of(*ring), name, *kernel_id, ratio);
        }
    }
    for (ring, summary) in summaries.iter().enumerate().filter(|(ring, _)| is_current[*ring]) {
        diagnosed.correct(&summary.source, &mut worst[ring]);
    }
    let mut stragglers: Vec<Straggler> = worst.into_iter().flatten().collect();
    stragglers.sort_by(|one, other| other.ratio.total_cmp(&one.ratio));
    stragglers
}

/// What decides whether a ring is compared with the others.
pub(crate) struct Peer<'a> {
    pub(crate) source: &'a str,
    pub(crate) role: &'a Role,
    pub(crate) started_unix_ns: u64,
    pub(crate) has_ended: bool,
}

/// Returns for each ring whether it is current, and not one that a restart has left behind.
pub(crate) fn current_rings<'a>(rings: impl Iterator<Item = Peer<'a>>) -> Vec<bool> {
    let rings = Vec::from_iter(rings);
    let mut latest = HashMap::<u32, u64>::new();
    for ring in &rings {
        if let Some(rank) = ring.role.rank {
            let start = latest.entry(rank).or_default();
            *start = ring.started_unix_ns.max(*start);
        }
    }
    let is_replaced = |ring: &Peer| {
        let rank = ring.role.rank.or(ring.role.child_of_rank);
        let has_successor = rank.and_then(|it| latest.get(&it)) > Some(&ring.started_unix_ns);
        has_successor || MOVED_ASIDE.iter().any(|suffix| ring.source.ends_with(suffix))
    };
    rings.iter().map(|ring| !(ring.has_ended && is_replaced(ring))).collect()
}

/// The processes of the jobs that record collectives, by the names of their rings.
pub(crate) struct Diagnosed<'a>(HashMap<&'a str, &'a ProcessReport>);

impl<'a> Diagnosed<'a> {
    pub(crate) fn of(diagnoses: &'a [Diagnosis]) -> Self {
        let attempts = diagnoses.iter().flat_map(|it| it.earlier_attempts.iter().chain([it]));
        let processes = attempts.flat_map(|it| &it.processes).filter(|it| it.has_collectives);
        Self(processes.flat_map(|it| it.rings.iter().map(move |ring| (&**ring, it))).collect())
    }

    /// Returns whether the time of this name in this ring includes waiting for other ranks.
    pub(crate) fn includes_waiting(&self, source: &str, name: &str) -> bool {
        self.0.get(source).is_some_and(|it| it.names_with_waits.contains(name))
    }

    /// Replaces what the kernels say of a rank with what its diagnosis says, if it has one.
    pub(crate) fn correct(&self, source: &str, straggler: &mut Option<Straggler>) {
        let Some(process) = self.0.get(source).filter(|it| it.child_of_rank.is_none()) else {
            return;
        };
        let place = process.place.as_deref().unwrap_or_default();
        let name = place.strip_prefix("in ").unwrap_or(place);
        *straggler = process.slowdown.filter(|_| process.ring == source).map(|ratio| Straggler {
            source: source.into(),
            name: name.into(),
            ratio,
            rank: process.rank,
            child_of_rank: None,
            display_name: display_name(name).into(),
        });
    }
}

/// The usual median time of each name that at least two rings of one job have.
pub(crate) struct Peers<'a>(BTreeMap<(Cohort<'a>, &'a str), f64>);

/// Whether a ring is that of a rank's child, and the id and size of its job if it has a rank.
type Cohort<'a> = (bool, Option<(&'a str, u32)>);

fn cohort(role: &Role) -> Cohort<'_> {
    (role.child_of_rank.is_some(), role.world_size.map(|size| (&*role.job, size)))
}

impl<'a> Peers<'a> {
    /// Takes each ring's median of each name. Those that are not times are ignored.
    pub(crate) fn of(medians: impl Iterator<Item = (&'a Role, &'a str, Unit, f64)>) -> Self {
        let mut by_name = BTreeMap::<_, Vec<f64>>::new();
        for (role, name, unit, median) in medians {
            if unit.nanoseconds().is_some() && !is_waiting(role, name) {
                by_name.entry((cohort(role), name)).or_default().push(median);
            }
        }
        let usual = by_name.into_iter().filter_map(|(key, mut medians)| {
            medians.sort_by(f64::total_cmp);
            // The lower of two middle values, so that of two rings the slower one stands out.
            let middle = medians[(medians.len() - 1) / 2];
            (medians.len() > 1 && middle > 0.0).then_some((key, middle))
        });
        Self(usual.collect())
    }

    pub(crate) fn ratio(&self, role: &Role, name: &str, median: f64) -> Option<f64> {
        let usual = self.0.get(&(cohort(role), name))?;
        (!is_waiting(role, name)).then(|| median / usual)
    }
}

/// The process that spends longest in a collective is the one that waits, and not the one that is late.
pub(crate) fn is_waiting(role: &Role, name: &str) -> bool {
    if role.rank.is_some() { is_named_as_wait_in_rank(name) } else { is_named_as_wait(name) }
}

/// Replaces `worst` if `ratio` makes a straggler, and is no lower than the one in `worst`.
pub(crate) fn keep_worst(
    worst: &mut Option<Straggler>,
    source: &str,
    role: &Role,
    name: &str,
    kernel_id: Option<&str>,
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
            display_name: kernel_id.and_then(demangled).unwrap_or_else(|| name.into()),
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
        assert_eq!(ratio(&Role::default(), "all_reduce"), None);
        assert_eq!(ratio(&Role::default(), "reduce"), Some(50.0));
    }
}
