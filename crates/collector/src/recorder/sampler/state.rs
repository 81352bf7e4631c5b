//! What a sampler needs to go on after a restart. The recorder saves it as JSON, with the rows.

use ringtap_reader::{SlotPosition, SpanPosition, TimelinePosition};
use serde::{Deserialize, Serialize};

use super::devices::DeviceTotals;
use super::groups::GroupSums;
use super::kernels::KernelTotals;
use super::loss::Losses;
use super::values::{LatestReadings, ValueSums};

/// How far a sampler has read the ring's logs. It is small, because it is saved after every poll that
/// yields rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::recorder) struct Position {
    #[serde(with = "TimelineFields")]
    pub(super) timeline: TimelinePosition,
    #[serde(with = "SpanFields")]
    pub(super) spans: SpanPosition,
    /// The readings so far in the present interval.
    pub(super) values: ValueSums,
    /// The collectives so far in the present interval.
    pub(super) groups: GroupSums,
    /// The latest end of an activity that has been recorded.
    pub(super) active_unix_ns: u64,
}

/// The ring's totals at the end of the last interval. It is saved once in each interval.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::recorder) struct Baseline {
    /// When the last interval ended, or `None` before the first.
    pub(super) ended_unix_ns: Option<u64>,
    /// Whether the writer's end has been recorded. The fields below are then empty.
    pub(super) is_complete: bool,
    /// If the ring is a copy that has been recorded, the last time at which it shows its writer running.
    pub(super) copy_unix_ns: Option<u64>,
    /// In the order of the ring's table, as the devices are.
    pub(super) kernels: Vec<KernelTotals>,
    pub(super) devices: Vec<DeviceTotals>,
    pub(super) values: LatestReadings,
    pub(super) losses: Losses,
}

/// Raises `counted` to `total`, and returns by how much. A total that was read in the middle of a change
/// can fall again, and must not then be counted twice.
pub(super) fn growth(counted: &mut u64, total: u64) -> u64 {
    let growth = total.saturating_sub(*counted);
    *counted += growth;
    growth
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TimelinePosition")]
struct TimelineFields {
    lanes: Vec<u64>,
    #[serde(with = "SlotFields")]
    collectives: SlotPosition,
    collectives_ahead: Vec<u64>,
    #[serde(with = "SlotFields")]
    launches: SlotPosition,
    activities_returned: u64,
    collectives_returned: u64,
    launches_returned: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SlotPosition")]
struct SlotFields {
    next: u64,
    pending: Vec<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SpanPosition")]
struct SpanFields {
    shared: (u64, u64),
    lanes: Vec<(u64, u64)>,
    returned: u64,
}
