//! Live rings, summed up one interval at a time.

use std::collections::BTreeMap;

use ringtap_reader::{
    Delivery, Error, Followed, Follower, KernelTable, Notice, Observer, Sink, Sources,
};

use crate::{DeviceSummary, Summary};

/// A [`Sink`] that sums up each ring's rows until they are [taken](Self::take).
#[derive(Debug)]
pub struct Intervals<O> {
    sources: Sources,
    observer: O,
    reads_open_executions: bool,
    /// The key is the follower's id for the ring.
    rings: BTreeMap<u64, Interval>,
}

#[derive(Debug)]
struct Interval {
    summary: Summary,
    kernels_before: KernelTable,
    devices_before: Vec<DeviceSummary>,
    /// A ring that has been closed is kept until its last interval has been taken.
    closed: Option<Box<Followed>>,
}

impl<O: Observer> Intervals<O> {
    /// Creates a sink for a follower of `sources`. It passes notices on to `observer`.
    pub fn new(sources: &Sources, observer: O) -> Self {
        let sources = sources.clone();
        Self { sources, observer, reads_open_executions: false, rings: BTreeMap::new() }
    }

    /// Sets whether the summaries have [`Summary::open_executions`]. By default they don't, because
    /// that copies each busy ring's timeline in every interval.
    #[must_use]
    pub fn open_executions(self, reads_open_executions: bool) -> Self {
        Self { reads_open_executions, ..self }
    }

    /// Returns what each ring has had since the last call, with the ring's id, in order of id.
    pub fn take(&mut self, follower: &Follower) -> Vec<(u64, Summary)> {
        let open = follower.rings();
        let mut summaries = Vec::new();
        for (&id, interval) in &mut self.rings {
            let mut next = Summary::new(&interval.summary.source);
            next.role = interval.summary.role.clone();
            next.started_unix_ns = interval.summary.started_unix_ns;
            let mut summary = std::mem::replace(&mut interval.summary, next);
            let still_open = open.binary_search_by_key(&id, Followed::id).ok().map(|at| &open[at]);
            if let Some(followed) = still_open.or(interval.closed.as_deref()) {
                let ring = followed.ring();
                summary.status = ring.status().ok();
                summary.loss.uncounted = ring.identity().is_none();
                let read = ring.kernels().and_then(|table| {
                    let Some(table) = table else { return Ok(()) };
                    summary.set_kernels(table.since(&interval.kernels_before));
                    interval.kernels_before = table;
                    if self.reads_open_executions {
                        summary.read_open_executions(ring)?;
                    }
                    summary.read_devices(ring)?;
                    let recent = since(&summary.devices, &interval.devices_before);
                    interval.devices_before = std::mem::replace(&mut summary.devices, recent);
                    summary.read_values(ring)
                });
                if let Err(error) = read {
                    self.observer.notice(Notice::Skipped(error));
                }
            }
            summaries.push((id, summary));
        }
        self.rings.retain(|_, interval| interval.closed.is_none());
        summaries
    }
}

/// Returns what the devices have done since they were as `before`.
fn since(devices: &[DeviceSummary], before: &[DeviceSummary]) -> Vec<DeviceSummary> {
    // Devices keep their order, and a new one comes last.
    let unused = DeviceSummary::default();
    let pairs = devices.iter().zip(before.iter().chain(std::iter::repeat(&unused)));
    pairs.map(|(device, earlier)| device.since(earlier)).collect()
}

impl<O: Observer> Sink for Intervals<O> {
    type Error = Error;

    fn opened(&mut self, ring: &Followed) -> Result<(), Error> {
        let summary = Summary::of_ring(self.sources.label(ring.ring().path()), ring.ring());
        let interval = Interval {
            summary,
            kernels_before: KernelTable::default(),
            devices_before: Vec::new(),
            closed: None,
        };
        self.rings.insert(ring.id(), interval);
        Ok(())
    }

    fn rows(&mut self, delivery: Delivery) -> Result<(), Error> {
        if let Some(Interval { summary, .. }) = self.rings.get_mut(&delivery.from().id()) {
            if let Some(gap) = delivery.batch().gap() {
                summary.loss.add_gap(gap);
            }
            summary.add_rows(delivery.batch().events());
        }
        delivery.commit_all();
        Ok(())
    }

    fn closed(&mut self, ring: Box<Followed>) -> Result<(), Error> {
        if let Some(interval) = self.rings.get_mut(&ring.id()) {
            interval.closed = Some(ring);
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice) -> Result<(), Error> {
        self.observer.notice(notice);
        Ok(())
    }
}
