//! The series that say how a ring's lanes are used, and what there was no room for.

use std::sync::Arc;

use ringtap_export::metrics::{Metric, Origin, Sample, Snapshot};
use ringtap_reader::LaneUsage;

use crate::names::*;

type Figure = (Metric, fn(&LaneUsage) -> u64);

const COUNTERS: [Figure; 2] = [
    (THREADS_WITHOUT_LANE, |usage| usage.threads_without_lane),
    (MISSED_RECORDS, |usage| usage.missed_records),
];
const GAUGES: [Figure; 6] = [
    (LANES, |usage| usage.lanes),
    (LANES_LIMIT, |usage| usage.max_lanes),
    (PARTIAL_LANES, |usage| usage.partial_lanes),
    (SHARED_EXECUTIONS, |usage| usage.shared_executions),
    (COARSE_EXECUTIONS, |usage| usage.coarse_executions),
    (OUT_OF_ROOM_FOR_NAMES, |usage| usage.is_out_of_room_for_names.into()),
];

/// How many series a ring's lanes have.
pub const SERIES: usize = COUNTERS.len() + GAUGES.len();

/// A count for each of [`COUNTERS`].
pub type LaneCounters = [u64; COUNTERS.len()];

/// The sums of one or more rings' lane usage. The counters keep growing through restarts.
#[derive(Default)]
pub struct LaneTotals {
    counters: LaneCounters,
    gauges: [u64; GAUGES.len()],
}

impl LaneTotals {
    /// Adds one ring's gauges, and the growth of its counters.
    ///
    /// `counted` holds the highest value that each of the ring's counters has had, and is updated.
    pub fn add(&mut self, usage: &LaneUsage, counted: &mut LaneCounters) {
        for ((total, counted), (_, read)) in self.counters.iter_mut().zip(counted).zip(COUNTERS) {
            *total = total.saturating_add(read(usage).saturating_sub(*counted));
            *counted = read(usage).max(*counted);
        }
        for (total, (_, read)) in self.gauges.iter_mut().zip(GAUGES) {
            *total = total.saturating_add(read(usage));
        }
    }

    /// Sets the gauges to zero, so that [`add`](Self::add) can sum them again.
    pub fn clear_gauges(&mut self) {
        self.gauges = Default::default();
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        let totals = self.counters.into_iter().chain(self.gauges);
        for ((metric, _), total) in COUNTERS.iter().chain(&GAUGES).zip(totals) {
            snapshot.add(metric, origin, &[], Sample::Whole(total.into()));
        }
    }
}
