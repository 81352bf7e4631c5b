//! The state of a ring's process at the end of an interval.

use std::time::SystemTime;

use ringtap_model::time::unix_ns;
use ringtap_reader::{Error, Ring, WriterState};
use ringtap_recording::ProcessRow;
use serde_json::Value;

use super::open::Open;
use super::{FirstError, Interval};

/// A witness renews its note that a process is stopped well within this time.
const STOP_NOTE_AGE_NS: u64 = 1_500_000_000;

/// A snapshot of a ring whose writer had crashed counts as that ring does.
pub(super) fn as_when_copied(ring: &Ring, writer: WriterState) -> Result<WriterState, Error> {
    let when_copied = ring.snapshot_info()?.map(|snapshot| snapshot.writer);
    Ok(when_copied.filter(|it| it.is_gone() && writer == WriterState::Unknown).unwrap_or(writer))
}

/// `active_unix_ns` is the latest end of an activity that has been recorded.
pub(super) fn row(
    ring: &Ring,
    writer: WriterState,
    open: &Open,
    active_unix_ns: u64,
    interval: &Interval,
    errors: &mut FirstError,
) -> ProcessRow {
    let row = ProcessRow {
        interval_start: interval.start,
        path: ring.path().to_string_lossy().into(),
        is_nixl: ring.identity().is_none(),
        writer: writer.name().into(),
        ..interval.row()
    };
    let Some(identity) = ring.identity() else { return row };
    let ending = errors.or_default(ring.ending_without_count());
    // A witness notes its times on the ring's clock, but the writer reads the wall clock for its ending.
    let noted = |time: SystemTime| unix_ns(time).saturating_add_signed(interval.shift_ns);
    let seen_alive_unix_ns = match writer {
        WriterState::Alive => interval.end.unix_ns(),
        _ => open.last_alive_unix_ns.max(identity.started_unix_ns),
    };
    let active_unix_ns = active_unix_ns.max(open.latest_start());
    let still_stopped_from =
        active_unix_ns.max(seen_alive_unix_ns.saturating_sub(STOP_NOTE_AGE_NS));
    let was_seen_stopped = ending.seen_stopped_at.map(noted) >= Some(still_stopped_from);
    let timeline = open.timeline.as_ref();
    let without_thread = timeline.and_then(|it| it.open_without_thread.clone());
    ProcessRow {
        is_stopped: errors.or_default(ring.is_writer_stopped()).unwrap_or(was_seen_stopped),
        exit_code: ending.exit_code,
        signal: ending.signal,
        exception: ending.exception.map(Into::into),
        exception_unix_ns: ending.exception_at.map(unix_ns),
        ended_unix_ns: ending.ended_at.map(unix_ns),
        seen_alive_unix_ns: Some(seen_alive_unix_ns),
        seen_gone_unix_ns: ending.seen_gone_at.map(noted),
        has_timeline: timeline.is_some(),
        threads_without_lane: timeline.map_or(0, |it| it.threads_without_lane),
        open_without_thread: without_thread.map(|it| Value::from_iter(it).to_string().into()),
        collectives_missed: timeline.map_or(0, |it| it.collectives_missed),
        launches_missed: timeline.map_or(0, |it| it.launches_missed),
        ..row.with_identity(identity)
    }
}
