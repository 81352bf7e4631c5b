//! The name, type and help text of every metric except NIXL's. The names are promised to users.

use ringtap_export::metrics::{Kind, Metric};

macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:literal $help:literal;)*) => {
        $(pub const $constant: Metric = Metric { name: $name, kind: Kind::$kind, help: $help };)*
    };
}

metrics! {
    RINGS: Gauge "ringtap_rings" "Rings that are being followed, or whose last values still linger.";
    REFUSED_FILES: Gauge "ringtap_refused_files" "Files that are not being read, by cause.";
    SERIES: Gauge "ringtap_series" "Series that count against the limit.";
    SERIES_LIMIT: Gauge "ringtap_series_limit" "The limit on series. Beyond it, new series are summed under the ring label (other).";
    VALUES_OMITTED: Gauge "ringtap_values_omitted" "Values that are not exported because of the limit on series.";
    PUSH_FAILURES: Counter "ringtap_otlp_push_failures_total" "Pushes of metrics that the collector did not fully accept.";
    RECORDING: Gauge "ringtap_recording_up" "1 while the server writes its recording, and 0 after that has failed.";
    SPANS_FINISHED: Counter "ringtap_spans_finished_total" "Finished spans that this server has had to forward. Each is forwarded, lost, queued or unread.";
    SPANS_FORWARDED: Counter "ringtap_spans_forwarded_total" "Spans that the collector accepted.";
    SPANS_LOST: Counter "ringtap_spans_lost_total" "Spans that were overwritten before they could be forwarded, or that the collector refused.";
    SPANS_QUEUED: Gauge "ringtap_spans_queued" "Spans that are waiting to be sent to the collector.";
    SPANS_UNREAD: Gauge "ringtap_spans_unread" "Finished spans that are waiting in their rings, and are not queued yet.";
    EVICTED_RINGS: Counter "ringtap_evicted_rings_total" "Dead rings that writers removed to make room or to free a name.";
    EVICTED_FAILURES: Counter "ringtap_evicted_failures_total" "Evicted rings whose process crashed, failed or left work open.";
    EVICTED_ROWS: Counter "ringtap_evicted_rows_total" "Unread rows in evicted rings, and their dropped rows that no reader had reported.";
    EVICTED_SPANS: Counter "ringtap_evicted_spans_total" "Spans in evicted rings that had not been forwarded.";

    JOB_VERDICT: Gauge "ringtap_job_verdict" "1 for the verdict that ringtap diagnose gives the run, and 0 for the other verdicts.";
    JOB_CULPRIT: Gauge "ringtap_job_culprit" "Always 1. Its labels name a process that is to blame for the verdict.";
    JOB_STALLED: Gauge "ringtap_job_stalled_seconds" "How long running processes have been held up, once that is long enough to be a hang, and otherwise 0.";

    RING_INFO: Gauge "ringtap_ring_info" "Always 1. Its labels give the rank, the job and the run of the ring's writer.";
    RING_EVENTS: Counter "ringtap_ring_events_total" "Events read.";
    RING_LOST: Counter "ringtap_ring_lost_events_total" "Events dropped, overwritten or missed.";
    RING_LOSS_UNKNOWN: Counter "ringtap_ring_loss_unknown_total" "Gaps of unknown size, as when one of NIXL's rings was full.";
    RING_CRASHES: Counter "ringtap_ring_writer_crashes_total" "Writers with this ring name that have crashed.";
    RING_FILL: Gauge "ringtap_ring_fill_ratio" "Unread events as a fraction of the most that the ring can hold.";
    RING_WRITER: Gauge "ringtap_ring_writer_state" "1 for the writer's current state, and 0 for the other states.";
    RING_CONSUMING: Gauge "ringtap_ring_consuming" "1 if this server consumes the ring, and 0 if it only watches.";
    RING_AGE: Gauge "ringtap_ring_last_event_age_seconds" "Time since the last event, reading of a value or change in the kernel totals was seen. It starts from the time of the ring's newest timed record.";
    RING_OLDEST_OPEN: Gauge "ringtap_ring_oldest_open_execution_seconds" "How long the oldest execution or collective that has not ended has run, or 0.";

    LANES: Gauge "ringtap_ring_lanes" "Lanes that threads have taken.";
    LANES_LIMIT: Gauge "ringtap_ring_lanes_limit" "The most lanes that the ring can have.";
    PARTIAL_LANES: Gauge "ringtap_ring_partial_lanes" "Lanes that had no room for rows or spans of their own.";
    THREADS_WITHOUT_LANE: Counter "ringtap_ring_threads_without_lane_total" "Threads that got no lane, and so record more slowly and have no timeline.";
    MISSED_RECORDS: Counter "ringtap_ring_missed_records_total" "Executions, marks and values that could not be put in the timeline.";
    SHARED_EXECUTIONS: Gauge "ringtap_ring_shared_executions" "Executions since the last reset that were added to the totals without a lane.";
    COARSE_EXECUTIONS: Gauge "ringtap_ring_coarse_executions" "Executions since the last reset whose durations the percentiles know only to a power of two.";
    OUT_OF_ROOM_FOR_NAMES: Gauge "ringtap_ring_out_of_room_for_names" "1 if the ring had no room for the name of a kernel, a mark or a value.";

    VALUE: Gauge "ringtap_value" "The latest reading of the value with this name.";

    DEVICE_BUSY: Counter "ringtap_device_busy_seconds_total" "Time in which the device ran at least one of the process's executions.";
    DEVICE_WINDOW: Counter "ringtap_device_window_seconds_total" "Time since the device's first execution for which it is known whether the device was busy.";
    DEVICE_IN_FLIGHT: Gauge "ringtap_device_in_flight" "Launches on the device that have not ended.";
    DEVICE_FAILURES: Counter "ringtap_device_failures_total" "Executions on the device that failed.";
    DEVICE_UNOBSERVED: Counter "ringtap_device_unobserved_total" "Launches on the device whose ends were not seen.";
    DEVICE_DROPPED: Counter "ringtap_device_dropped_records_total" "Records that the device's profiler dropped.";
    DEVICE_KERNEL_EXECUTIONS: Counter "ringtap_device_kernel_executions_total" "Executions of the kernel on the device that have ended, including those that failed.";
    DEVICE_KERNEL_TIME: Counter "ringtap_device_kernel_seconds_total" "The sum of the durations of the kernel's executions on the device.";

    EVENTS: Counter "ringtap_events_total" "Events of this category and name.";
    EVENT_VALUES: Counter "ringtap_event_values_total" "The sum of the values of the events with this category and name.";
    EVENT_LAST: Gauge "ringtap_event_last_value" "The value of the latest event with this category and name.";

    EXECUTIONS: Counter "ringtap_kernel_executions_total" "Executions that have ended, including those that failed.";
    FAILURES: Counter "ringtap_kernel_failures_total" "Executions that failed.";
    IN_FLIGHT: Gauge "ringtap_kernel_in_flight" "Executions that have begun and not ended.";
    DURATION: Histogram "ringtap_kernel_duration_seconds" "How long executions took.";
    ALLOCATED: Counter "ringtap_kernel_allocated_bytes_total" "Bytes of memory allocated.";
    FREED: Counter "ringtap_kernel_freed_bytes_total" "Bytes of memory freed.";
    IN_USE: Gauge "ringtap_kernel_memory_in_use_bytes" "Bytes of memory held now.";
    PEAK: Gauge "ringtap_kernel_memory_peak_bytes" "The most memory held at once since the last reset.";
    MESSAGES: Counter "ringtap_kernel_messages_total" "Messages processed.";
    MESSAGE_BYTES: Counter "ringtap_kernel_message_bytes_total" "The total size of the messages processed, in bytes.";
    ANOMALIES: Counter "ringtap_kernel_anomalies_total" "Calls that could not be recorded normally, such as an end with no start, an end before its start, or a free of more memory than was held.";
}
