//! What a ring says about its spans, which the spans themselves don't show.

use std::collections::HashMap;
use std::sync::Arc;

use ringtap_model::spans::{Resource, SpanRecord};
use ringtap_model::time::unix_ns;
use ringtap_reader::{Error, Ring, Role, StoredSpans, Window, WriterState};
use ringtap_recording::ProcessRow;

/// The columns that [`Origin::set_status`] needs.
pub(super) const COLUMNS: &[&str] = &[
    "ring_id",
    "rank",
    "writer",
    "started_unix_ns",
    "ended_unix_ns",
    "seen_alive_unix_ns",
    "run",
    "attempt",
    "child_of_rank",
];

/// The ring that some spans came from. Its times are aligned as those of its spans are.
#[derive(Default)]
pub(super) struct Origin {
    /// All the ring's spans share this allocation, so its address leads from a span to its ring.
    resource: Arc<Resource>,
    pub(super) ring_id: u64,
    pub(super) role: Role,
    pub(super) started_ns: u64,
    /// When the writer is last known to have run, or `u64::MAX` if it was alive when it was read or
    /// copied.
    pub(super) ended_ns: u64,
    pub(super) overwritten_until_ns: Option<u64>,
    /// For a recorded ring, the periods in which the spans ended that the recorder missed.
    pub(super) lost_periods: Vec<Window>,
    last_span_end_ns: u64,
}

impl Origin {
    /// Describes a ring whose times are moved by `shift_ns`. Returns `None` if it holds no spans.
    pub(super) fn of(
        ring: &Ring,
        stored: &StoredSpans,
        shift_ns: i64,
    ) -> Result<Option<Self>, Error> {
        let Some((span, identity)) = stored.spans.first().zip(ring.identity()) else {
            return Ok(None);
        };
        let aligned = |ns: u64| ns.saturating_add_signed(shift_ns);
        let copied_state = ring.snapshot_info()?.map(|info| info.writer);
        let ended_ns = if copied_state.unwrap_or(ring.writer_state()?) == WriterState::Alive {
            u64::MAX
        } else {
            let ending = ring.ending()?;
            let noted = ending.ended_at.max(ending.seen_alive_at).map_or(0, unix_ns);
            aligned(stored.spans.iter().map(|span| span.end_unix_ns).fold(noted, u64::max))
        };
        Ok(Some(Self {
            resource: span.resource.clone(),
            ring_id: identity.ring_id,
            role: identity.role.clone(),
            started_ns: aligned(identity.started_unix_ns),
            ended_ns,
            overwritten_until_ns: stored.overwritten_until_ns.map(aligned),
            lost_periods: Vec::new(),
            last_span_end_ns: 0,
        }))
    }

    pub(super) fn add_recorded_span(&mut self, span: &SpanRecord) {
        self.resource = span.resource.clone();
        self.last_span_end_ns = self.last_span_end_ns.max(span.end_unix_ns);
        // Until the ring has a status, nothing says that its writer has ended.
        self.ended_ns = u64::MAX;
    }

    pub(super) fn add_loss(&mut self, period: Window) {
        match self.lost_periods.last_mut() {
            Some(last) if last.overlaps(period) => *last = last.union(period),
            _ => self.lost_periods.push(period),
        }
    }

    /// Takes a recorded ring's process from its latest status. Call it after the spans have been added.
    pub(super) fn set_status(&mut self, status: &ProcessRow) {
        self.ring_id = u64::from_str_radix(&status.ring_id, 16).unwrap_or(0);
        self.role = status.role();
        self.started_ns = status.started_unix_ns.unwrap_or(0);
        let noted = status.ended_unix_ns.max(status.seen_alive_unix_ns).unwrap_or(0);
        let is_alive = &*status.writer == WriterState::Alive.name();
        self.ended_ns = if is_alive { u64::MAX } else { noted.max(self.last_span_end_ns) };
    }
}

/// The rings that were read.
pub(super) struct Origins {
    pub(super) all: Vec<Origin>,
    by_resource: HashMap<*const Resource, usize>,
}

impl Origins {
    pub(super) fn new(all: Vec<Origin>) -> Self {
        let by_resource = all.iter().map(|origin| Arc::as_ptr(&origin.resource)).zip(0..).collect();
        Self { all, by_resource }
    }

    /// Returns the index of the span's ring, or `None` if the span came from another tool's file.
    pub(super) fn index_of(&self, span: &SpanRecord) -> Option<usize> {
        self.by_resource.get(&Arc::as_ptr(&span.resource)).copied()
    }
}
