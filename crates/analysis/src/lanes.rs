//! Sentences about what a ring's lanes had no room for, and which setting makes room.

use ringtap_reader::LaneUsage;

/// A ring grows only while its directory's budget and its file system have room.
const MORE_ROOM: &str = "raise RINGTAP_BUDGET or free some space";

pub(crate) fn notes(usage: &LaneUsage) -> Vec<String> {
    let mut notes = Vec::new();
    if let count @ 1.. = usage.threads_without_lane {
        let hint =
            if usage.lanes >= usage.max_lanes { "raise RINGTAP_MAX_LANES" } else { MORE_ROOM };
        notes.push(format!(
            "{count} thread(s) got no lane, so they record more slowly and have no timeline; {hint}"
        ));
    }
    if let count @ 1.. = usage.partial_lanes {
        notes.push(format!(
            "{count} lane(s) had no room for rows or spans, which take the slower shared path; \
             {MORE_ROOM}, or lower RINGTAP_LANE_ROWS or RINGTAP_SPAN_LOG"
        ));
    }
    if let count @ 1.. = usage.missed_records {
        notes.push(missed_records(count));
    }
    if let count @ 1.. = usage.coarse_executions {
        notes.push(format!(
            "the percentiles know the durations of {count} execution(s) only to a power of two; \
             {MORE_ROOM}"
        ));
    }
    if usage.is_out_of_room_for_names {
        notes.push(
            "a new name found no room, so later kernels may be summed under (other), and later \
             marks and values left out; set RINGTAP_MAX_KERNELS to reserve room with the ring"
                .into(),
        );
    }
    notes
}

pub(crate) fn missed_records(count: u64) -> String {
    format!(
        "{count} record(s) are missing from the timeline, because a thread had no lane, a name \
         found no room, or a handler recorded in the middle of a fork or of another record; the kernel totals are still exact"
    )
}
