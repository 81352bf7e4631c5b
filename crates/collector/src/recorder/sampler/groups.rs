//! Each group's collectives in one interval.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringtap_reader::{Activity, Group, Parties};
use ringtap_recording::GroupRow;
use serde::{Deserialize, Serialize};

use super::Interval;

/// The keys are a group's name and its generation.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct GroupSums(BTreeMap<String, BTreeMap<u32, Sum>>);

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Sum {
    collectives: u64,
    total_ns: u64,
}

impl GroupSums {
    /// Counts `activity` if it is a collective of a whole group.
    pub(super) fn add(&mut self, activity: &Activity) {
        let collective = activity.collective.as_ref().filter(|it| it.parties == Parties::All);
        let Some(group) = collective.map(|it| &it.group) else { return };
        let sum =
            self.0.entry(group.name.clone()).or_default().entry(group.generation).or_default();
        sum.collectives = sum.collectives.saturating_add(1);
        sum.total_ns = sum.total_ns.saturating_add(activity.duration_ns);
    }

    /// Adds a row for each of the `groups`, and starts the next interval.
    pub(super) fn drain(
        &mut self,
        groups: &[Arc<Group>],
        interval: &Interval,
        rows: &mut Vec<GroupRow>,
    ) {
        let sums = std::mem::take(&mut self.0);
        for group in groups {
            let sum = sums.get(&group.name).and_then(|it| it.get(&group.generation));
            let Sum { collectives, total_ns } = sum.copied().unwrap_or_default();
            let interval_start = interval.start;
            let row = GroupRow { interval_start, collectives, total_ns, ..interval.row() };
            rows.push(row.with_group(group));
        }
    }
}
