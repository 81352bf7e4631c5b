//! The columns of each table. `docs/format-recording.md` specifies them.
//!
//! A column may be added, but never removed or changed. Times whose names end in `_unix_ns` are on the
//! same clock as `observed_at`, which is the wall clock of the recorder's host.

use crate::record::record;
use crate::{Text, Timestamp, Unsigned};

record! {
    /// One event, or a row that marks lost events.
    EventRow {
        /// Numbers each ring's recorded rows, from 0.
        sequence: u64,
        /// Whether the event was already in the ring when the recorder opened it.
        backlog: bool,
        category: Text,
        event_name: Text,
        value: Unsigned,
    }
}

record! {
    /// One thing that a thread or a device did, or is still doing.
    TimelineRow {
        /// An activity's kind, or `device_execution`.
        kind: Text,
        name: Text,
        thread_id: u32,
        thread_name: Text,
        /// It is `None` only for an execution on a device that was not seen to start.
        start_unix_ns: Option<u64>,
        duration_ns: u64,
        status: Text,
        value: Option<f64>,
        bytes: Option<u64>,
        group_name: Option<Text>,
        group_generation: Option<u32>,
        sequence: Option<u64>,
        /// `all`, `send` or `receive`.
        parties: Option<Text>,
        peer: Option<u32>,
        device: Option<Text>,
        stream: Option<u32>,
        operation: Option<Text>,
        direction: Option<Text>,
        launched_unix_ns: Option<u64>,
    }
}

record! {
    /// One span.
    SpanRow {
        trace_id: Text,
        span_id: Text,
        parent_id: Option<Text>,
        name: Text,
        kind: Text,
        start_unix_ns: u64,
        duration_ns: u64,
        status: Text,
        message: Text,
        device_id: Text,
        correlation_id: Text,
        thread_id: Option<u32>,
        service: Text,
        /// A JSON object.
        resource: Text,
        /// A JSON object.
        attributes: Text,
        /// A JSON array.
        events: Text,
        dropped_attributes: u32,
        dropped_events: u32,
    }
}

record! {
    /// What one kernel did from `interval_start` to `observed_at`.
    KernelRow {
        interval_start: Timestamp,
        kernel: Text,
        row_name: Text,
        executions: u64,
        failed: u64,
        total_ns: u64,
        min_ns: u64,
        p50_ns: u64,
        p90_ns: u64,
        p99_ns: u64,
        max_ns: u64,
        /// The lowest value of each of the histogram's buckets that is not empty.
        bucket_lows: Vec<Unsigned>,
        bucket_counts: Vec<u64>,
        bytes_allocated: u64,
        bytes_freed: u64,
        messages: u64,
        message_bytes: u64,
        anomalies: u64,
        /// This column and the later ones are as of the interval's end.
        in_flight: u64,
        bytes_in_use: u64,
        peak_bytes: u64,
        resets: u64,
    }
}

record! {
    /// The events of one category and name that were read from `interval_start` to `observed_at`.
    EventTotalsRow {
        interval_start: Timestamp,
        category: Text,
        event_name: Text,
        count: u64,
        sum: u128,
        min: Unsigned,
        p50: Unsigned,
        p90: Unsigned,
        p99: Unsigned,
        max: Unsigned,
        /// The lowest value of each of the histogram's buckets that is not empty.
        bucket_lows: Vec<Unsigned>,
        bucket_counts: Vec<u64>,
    }
}

record! {
    /// The readings of one named value from `interval_start` to `observed_at`.
    ValueRow {
        interval_start: Timestamp,
        name: Text,
        /// How many readings the recorder saw.
        count: u64,
        /// How many of those were NaN or infinite. The next three columns leave them out.
        non_finite: u64,
        min: Option<f64>,
        mean: Option<f64>,
        max: Option<f64>,
        last: f64,
        last_unix_ns: u64,
    }
}

record! {
    /// One group that a process has joined, and its collectives from `interval_start` to `observed_at`.
    GroupRow {
        interval_start: Timestamp,
        group_name: Text,
        group_generation: u32,
        rank_in_group: u32,
        size: u32,
        members: Vec<u32>,
        last_sequence: u64,
        /// How many collectives of the whole group ended in the interval. Sends and receives don't count.
        collectives: u64,
        /// The sum of those collectives' durations.
        total_ns: u64,
    }
}

record! {
    /// What one device did for one process from `interval_start` to `observed_at`.
    DeviceRow {
        interval_start: Timestamp,
        device: Text,
        reports_starts: bool,
        busy_ns: u64,
        window_ns: u64,
        dropped_records: u64,
        /// This column and the later ones are as of the interval's end.
        in_flight: u64,
        bytes_in_use: Option<u64>,
        peak_bytes: Option<u64>,
        busy_since_unix_ns: Option<u64>,
        busy_until_unix_ns: Option<u64>,
    }
}

record! {
    /// What one device did under one kernel's id from `interval_start` to `observed_at`.
    DeviceKernelRow {
        interval_start: Timestamp,
        device: Text,
        kernel: Text,
        executions: u64,
        failed: u64,
        total_ns: u64,
        bytes: u64,
        unobserved: u64,
    }
}

record! {
    /// Data from between `interval_start` and `observed_at` that is missing from the recording.
    LossRow {
        interval_start: Timestamp,
        /// One of the constants of this type.
        what: Text,
        /// It is `None` if the number is not known.
        count: Option<Unsigned>,
    }
}

#[allow(missing_docs)]
impl LossRow {
    pub const ROWS: &str = "rows";
    /// Executions, marks and values.
    pub const TIMELINE: &str = "timeline";
    pub const SPANS: &str = "spans";
    pub const COLLECTIVES: &str = "collectives";
    pub const DEVICE_EXECUTIONS: &str = "device_executions";
}

record! {
    /// Who writes a ring, and what state it was in at `observed_at`.
    ProcessRow {
        /// When the ring's previous interval ended. For its first interval, it is when the ring was made or,
        /// for one of NIXL's rings, found.
        interval_start: Timestamp,
        path: Text,
        /// Whether the ring is NIXL's, and so says nothing about its process.
        is_nixl: bool,
        /// `alive`, `exited`, `crashed` or `unknown`.
        writer: Text,
        is_stopped: bool,
        exit_code: Option<i32>,
        signal: Option<i32>,
        exception: Option<Text>,
        exception_unix_ns: Option<u64>,
        ended_unix_ns: Option<u64>,
        /// The latest time at which the process is known to have been running.
        seen_alive_unix_ns: Option<u64>,
        seen_gone_unix_ns: Option<u64>,
        started_unix_ns: Option<u64>,
        ring_name: Option<Text>,
        program: Option<Text>,
        pid: Option<u32>,
        /// The host's name as the process saw it. In a container, it can differ from the recorder's.
        process_host: Option<Text>,
        /// A JSON object.
        labels: Option<Text>,
        job: Option<Text>,
        run: Option<Text>,
        attempt: Option<u32>,
        world_size: Option<u32>,
        local_rank: Option<u32>,
        child_of_rank: Option<u32>,
        parent_pid: Option<u32>,
        start_ticks: Option<u64>,
        pid_namespace: Option<u64>,
        launchers: Option<Text>,
        has_timeline: bool,
        threads_without_lane: u64,
        /// A JSON object of how many executions of each kernel are open with no known thread or start.
        open_without_thread: Option<Text>,
        /// How many collectives have found no room in the ring since it was made.
        collectives_missed: u64,
        /// The same for executions on devices.
        launches_missed: u64,
        /// At most how many of those executions have not ended.
        open_launches_missed: u64,
    }
}
