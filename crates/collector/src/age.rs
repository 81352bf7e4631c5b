//! How long a ring has been idle, for a server that was not there to see it.

use std::time::{Duration, SystemTime};

use ringtap_model::time::unix_ns;
use ringtap_reader::{Activity, Error, Ring, WriterState};

/// Returns `None` if the file does not say. Rows have no timestamps, so that is so for a live ring that
/// has only rows.
pub fn of(ring: &Ring) -> Result<Option<Duration>, Error> {
    let Some(identity) = ring.identity() else { return Ok(None) };
    let timeline = ring.timeline()?;
    let threads = timeline.iter().flat_map(|timeline| &timeline.threads);
    let times = threads.flat_map(|thread| {
        let last_start = thread.open.last().map(|activity| activity.start_unix_ns);
        thread.finished.last().map(Activity::end_unix_ns).max(last_start)
    });
    let status = ring.status()?;
    let has_totals = ring.kernels()?.is_some_and(|table| !table.kernels.is_empty());
    let last_active = match times.max() {
        Some(time) => Some(time),
        None if status.attempted == Some(0) && !has_totals => Some(identity.started_unix_ns),
        None => ring.ending().map(|it| it.ended_at.or(it.seen_gone_at).map(unix_ns))?,
    };
    // A live timeline ends at the present, on the clock that its records use.
    let live_end =
        timeline.filter(|_| status.writer == WriterState::Alive).map(|it| it.end_unix_ns);
    let now = live_end.unwrap_or_else(|| unix_ns(SystemTime::now()));
    Ok(last_active.map(|time| Duration::from_nanos(now.saturating_sub(time))))
}
