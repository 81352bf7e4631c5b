//! What a process is in at the end of an interval.

use ringtap_reader::{Ring, SpanRecord, Timeline, TimelineFeed, WriterState};
use ringtap_recording::{Resources, SpanRow, Tables, TimelineRow};

use super::{FirstError, Interval};

/// Its times are on the ring's own clock until it is [shifted](Self::shift).
pub(super) struct Open {
    /// For a live writer, it has only what is open.
    pub timeline: Option<Timeline>,
    spans: Vec<SpanRecord>,
    /// If the writer is not alive, the last time at which the ring shows it running. Otherwise it is 0.
    pub last_alive_unix_ns: u64,
}

impl Open {
    pub(super) fn read(
        ring: &Ring,
        writer: WriterState,
        feed: &mut TimelineFeed,
        errors: &mut FirstError,
    ) -> Self {
        if writer == WriterState::Alive {
            let spans = errors.or_default(ring.live_open_spans());
            let timeline = errors.or_default(feed.open_timeline(ring, &spans));
            return Self { timeline, spans, last_alive_unix_ns: 0 };
        }
        let (mut spans, open_count) =
            errors.or_default(ring.spans()).map(|it| (it.spans, it.open_count)).unwrap_or_default();
        let timeline = errors.or_default(ring.timeline());
        let end = match &timeline {
            Some(timeline) => timeline.end_unix_ns,
            None => errors.or_default(ring.last_known_alive(writer)),
        };
        let last_alive_unix_ns = spans.iter().map(|span| span.end_unix_ns).fold(end, u64::max);
        Self { timeline, spans: spans.split_off(spans.len() - open_count), last_alive_unix_ns }
    }

    pub(super) fn shift(&mut self, ns: i64) {
        if let Some(timeline) = &mut self.timeline {
            timeline.shift(ns);
        }
        for span in &mut self.spans {
            span.shift(ns);
        }
        if self.last_alive_unix_ns > 0 {
            self.last_alive_unix_ns = self.last_alive_unix_ns.saturating_add_signed(ns);
        }
    }

    /// Returns the latest start of an open activity, or 0.
    pub(super) fn latest_start(&self) -> u64 {
        let threads = self.timeline.iter().flat_map(|timeline| &timeline.threads);
        threads.flat_map(|it| &it.open).map(|it| it.start_unix_ns).max().unwrap_or(0)
    }

    pub(super) fn add_rows(
        &self,
        interval: &Interval,
        resources: &mut Resources,
        tables: &mut Tables,
    ) {
        for span in &self.spans {
            tables.open_spans.push(interval.row::<SpanRow>().with_span(span, resources));
        }
        let Some(timeline) = &self.timeline else { return };
        for activity in timeline.threads.iter().flat_map(|thread| &thread.open) {
            tables.open_timeline.push(interval.row::<TimelineRow>().with_activity(activity));
        }
        for device in &timeline.devices {
            for execution in device.executions.iter().filter(|it| it.state.is_open()) {
                let row = interval.row::<TimelineRow>();
                let name = device.name.as_str().into();
                tables.open_timeline.push(row.with_device_execution(name, execution));
            }
        }
    }
}
