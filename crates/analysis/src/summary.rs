//! One source's rows and kernel totals, summed up.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringtap_model::kernels::{KernelEntry, KernelMetrics};
use ringtap_model::{Category, Event, Histogram, Name, name};
use ringtap_reader::{Error, EventMap, KernelTable, Ring, Role, Status, Window, WriterState};

use crate::stragglers::Peer;
use crate::{DeviceSummary, LatestValue, Loss, OpenExecution, Unit};

/// Past this many distinct events in one source, the rest are summed as `(other)`.
const MAX_EVENT_KEYS: usize = 1 << 16;

/// The values of all the events that have one category and name.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventSummary {
    /// Their category.
    pub category: Category,
    /// Their name.
    pub name: Name,
    /// Their count, sum, extremes and percentiles.
    pub values: Histogram,
}

impl EventSummary {
    /// Returns the unit that the name implies.
    pub fn unit(&self) -> Unit {
        Unit::of(&self.name.to_text())
    }
}

/// A kernel or an event, in the form that the two share.
pub(crate) struct Series<'a> {
    pub(crate) name: String,
    /// It is `None` for an event.
    pub(crate) kernel_id: Option<&'a str>,
    /// Whether it is a kernel that has run on a device, so that its time is not the host's.
    pub(crate) is_on_device: bool,
    pub(crate) category: Option<Category>,
    pub(crate) unit: Unit,
    pub(crate) values: &'a Histogram,
    pub(crate) kernel: Option<&'a KernelMetrics>,
}

/// The figures of one ring or file, of several that were merged, or of one interval.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The name of the ring or the file.
    pub source: String,
    /// The ring's state. It is `None` unless the figures come straight from one ring.
    pub status: Option<Status>,
    /// The time that the figures cover, if they come from a recording's intervals.
    pub period: Option<Window>,
    /// The state of a recorded ring's writer at the period's end. It is `None` for one of NIXL's rings.
    pub recorded_writer: Option<WriterState>,
    /// The rows that are missing from the events' figures. Kernel totals are exact regardless.
    pub loss: Loss,
    /// Each kernel's totals. A file of `tail`'s output has none.
    pub kernels: Vec<KernelEntry>,
    /// The totals of all kernels together.
    pub all_kernels: KernelMetrics,
    /// The executions in flight that show their thread and their start, oldest first in each ring.
    pub open_executions: Vec<OpenExecution>,
    /// Each value's latest reading. A merged summary keeps every ring's own reading.
    pub values: Vec<LatestValue>,
    /// The devices that the process has used. A merged summary keeps every ring's own devices.
    pub devices: Vec<DeviceSummary>,
    /// The place of the ring's process in its job. It is empty for a text file, for one of NIXL's
    /// rings, and for a merged summary.
    pub role: Arc<Role>,
    /// The number of spans, if the figures come from trace files.
    pub spans: Option<u64>,
    pub(crate) started_unix_ns: u64,
    /// The ids of the kernels that have ever run on a device.
    device_kernels: HashSet<Arc<str>>,
    events: EventMap<EventSummary>,
}

impl Summary {
    /// Creates an empty summary.
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    /// Creates an empty summary that has the role of `ring`'s process.
    pub(crate) fn of_ring(source: impl Into<String>, ring: &Ring) -> Self {
        let role = ring.identity().map(|identity| identity.role.clone()).unwrap_or_default();
        let started_unix_ns = ring.identity().map_or(0, |identity| identity.started_unix_ns);
        Self { role: role.into(), started_unix_ns, ..Self::new(source) }
    }

    pub(crate) fn as_peer(&self) -> Peer<'_> {
        let writer = self.status.map(|status| status.writer).or(self.recorded_writer);
        Peer {
            source: &self.source,
            role: &self.role,
            started_unix_ns: self.started_unix_ns,
            has_ended: writer.is_some_and(|writer| writer != WriterState::Alive),
        }
    }

    /// Creates an empty summary named `(all)`, into which others are to be merged.
    pub fn of_all() -> Self {
        Self::new("(all)")
    }

    /// Counts rows. A row that only marks a gap counts as loss, and not as an event.
    pub fn add_rows(&mut self, events: &[Event]) {
        for event in events {
            if !self.loss.add_row(event) {
                match self.events.get_mut(event) {
                    Some(known) => known.values.record(event.value),
                    None => self.values_of(event.category, event.name).record(event.value),
                }
            }
        }
    }

    /// Counts events that have already been summed up.
    pub(crate) fn add_values(&mut self, category: Category, name: Name, values: &Histogram) {
        self.values_of(category, name).merge(values);
    }

    /// Replaces the kernel totals.
    pub fn set_kernels(&mut self, table: KernelTable) {
        self.all_kernels = table.aggregate();
        self.kernels = table.kernels;
    }

    pub(crate) fn read_values(&mut self, ring: &Ring) -> Result<(), Error> {
        let latest =
            |reading| LatestValue { ring: self.source.clone(), reading, role: self.role.clone() };
        self.values = ring.values()?.into_iter().map(latest).collect();
        Ok(())
    }

    /// Call it after [`set_kernels`](Self::set_kernels), because the totals count the devices' memory.
    pub(crate) fn read_devices(&mut self, ring: &Ring) -> Result<(), Error> {
        self.set_devices(DeviceSummary::read(ring, &self.source, &self.kernels)?);
        Ok(())
    }

    pub(crate) fn set_devices(&mut self, devices: Vec<DeviceSummary>) {
        self.devices = devices;
        let kernels = self.devices.iter().flat_map(|device| &device.kernels);
        self.device_kernels = kernels.map(|kernel| kernel.name.clone()).collect();
    }

    /// Call it after [`set_kernels`](Self::set_kernels), because it reads nothing unless the totals
    /// have an execution in flight.
    pub(crate) fn read_open_executions(&mut self, ring: &Ring) -> Result<(), Error> {
        if self.all_kernels.in_flight > 0 {
            let at_least = ring.writer_state()? != WriterState::Alive;
            let open = |activity| OpenExecution {
                ring: self.source.clone(),
                activity,
                at_least,
                role: self.role.clone(),
            };
            self.open_executions = ring.open_executions()?.into_iter().map(open).collect();
        }
        Ok(())
    }

    /// Returns the figures of each category and name, in the order of their first rows.
    pub fn events(&self) -> impl Iterator<Item = &EventSummary> {
        self.events.values()
    }

    /// Returns how many events it has counted.
    pub fn rows(&self) -> u64 {
        self.events().map(|event| event.values.count()).fold(0, u64::saturating_add)
    }

    /// Adds `other`. Events are joined by category and name, and kernels by id.
    pub fn merge(&mut self, other: Self) {
        self.loss.merge(&other.loss);
        self.spans = self.spans.into_iter().chain(other.spans).reduce(u64::saturating_add);
        self.period = self.period.into_iter().chain(other.period).reduce(Window::union);
        self.all_kernels.merge(&other.all_kernels);
        for event in other.events() {
            self.values_of(event.category, event.name).merge(&event.values);
        }
        let places: HashMap<String, usize> =
            self.kernels.iter().map(|kernel| kernel.id.clone()).zip(0..).collect();
        for kernel in other.kernels {
            match places.get(&kernel.id) {
                Some(&place) => self.kernels[place].metrics.merge(&kernel.metrics),
                None => self.kernels.push(kernel),
            }
        }
        self.open_executions.extend(other.open_executions);
        self.values.extend(other.values);
        self.devices.extend(other.devices);
        self.device_kernels.extend(other.device_kernels);
    }

    /// Returns its kernels, and then the events that `keep` accepts and that repeat no kernel.
    pub(crate) fn series(
        &self,
        keep: impl Fn(&EventSummary) -> bool,
    ) -> impl Iterator<Item = Series<'_>> {
        let kernels = self.kernels.iter().map(|kernel| Series {
            name: kernel.row_name.clone(),
            kernel_id: Some(&kernel.id),
            is_on_device: self.device_kernels.contains(&*kernel.id),
            category: None,
            unit: Unit::Nanoseconds,
            values: &kernel.metrics.latency,
            kernel: Some(&kernel.metrics),
        });
        let is_kernel_row = self.kernel_row_test();
        let events = self.events().filter(move |event| keep(event) && !is_kernel_row(event));
        kernels.chain(events.map(|event| Series {
            name: event.name.to_text().into(),
            kernel_id: None,
            is_on_device: false,
            category: Some(event.category),
            unit: event.unit(),
            values: &event.values,
            kernel: None,
        }))
    }

    /// Returns a test of whether an event repeats the executions of one of the kernels, whose totals
    /// are more exact.
    pub(crate) fn kernel_row_test(&self) -> impl Fn(&EventSummary) -> bool {
        let stems: HashSet<&str> = self.kernels.iter().map(|kernel| &*kernel.row_name).collect();
        move |event| {
            event.name.to_text().rsplit_once('.').is_some_and(|(stem, ending)| {
                ["started", "time_ns", "failed"].contains(&ending) && stems.contains(stem)
            })
        }
    }

    #[cold]
    fn values_of(&mut self, category: Category, name: Name) -> &mut Histogram {
        let mut key = Event::new(category, name, 0);
        if self.events.len() >= MAX_EVENT_KEYS && self.events.get_mut(&key).is_none() {
            key = Event::new(Category::CUSTOM, name!("(other)"), 0);
        }
        let new =
            || EventSummary { category: key.category, name: key.name, values: Histogram::new() };
        &mut self.events.get_or_insert(&key, new).values
    }
}
