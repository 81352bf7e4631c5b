//! How long a ring had already been idle before the server began to read it.

use std::time::{Duration, SystemTime};

use ringtap_model::time::unix_ns;
use ringtap_reader::{Error, Ring, ThreadTimeline, WriterState};

/// Returns the time since the ring's writer last recorded anything, or `None` if the file does not say.
/// Rows have no timestamps, so a live ring that has only rows returns `None`.
pub fn of(ring: &Ring) -> Result<Option<Duration>, Error> {
    let Some(identity) = ring.identity() else { return Ok(None) };
    let timeline = ring.timeline()?;
    let threads = timeline.iter().flat_map(|timeline| &timeline.threads);
    let times = threads.filter_map(ThreadTimeline::active_unix_ns);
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
