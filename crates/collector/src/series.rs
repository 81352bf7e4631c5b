//! The series that have one `ring` label. They continue through every ring that has had that name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ringtap_analysis::DeviceSummary;
use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_model::time::unix_ns;
use ringtap_reader::EventMap;
use ringtap_reader::{Category, Event, Gap, Identity, Reading, Role, Status, WriterState, name};

use crate::devices::DeviceTotals;
use crate::info::{self, Info};
use crate::kernels::{self, KernelTotals};
use crate::lanes::{self, LaneTotals};
use crate::names::*;
use crate::nixl::{self, AgentTotals};
use crate::values::Values;
use crate::{jobs, labels};

/// The label under which rings, events and kernels are summed when there is no room for them.
pub const OVERFLOW: &str = "(other)";
/// How many series describe a ring itself.
pub const HEALTH_SERIES: usize = 7 + STATES.len();
/// How many series each distinct event has.
const EVENT_SERIES: usize = 3;
/// The most distinct events in one ring, so that one ring can't use up all the series.
const MAX_EVENT_KEYS: usize = 1000;
const STATES: [WriterState; 4] =
    [WriterState::Alive, WriterState::Exited, WriterState::Crashed, WriterState::Unknown];

/// The totals behind one ring name's series.
///
/// Methods that may add series take a `budget`, which is how many more series the server may have.
pub struct RingSeries {
    /// The labels of ringtap's own series.
    origin: Arc<Origin>,
    /// When the first ring began, or `None` if no ring has said. The series that come from totals in
    /// the file start then. A later server gives them the same start, so they don't count twice.
    first_ring_unix_ns: Option<u64>,
    /// The labels of NIXL's series.
    agent_origin: Arc<Origin>,
    pub health: Health,
    /// How many series have been taken from the budget.
    pub reserved: usize,
    info: Option<Info>,
    agent: Option<Box<AgentTotals>>,
    destinations: EventMap<Destination>,
    kernels: BTreeMap<Arc<str>, KernelTotals>,
    devices: DeviceTotals,
    lanes: Option<LaneTotals>,
    has_room_for_oldest_open: bool,
    values: Values,
}

/// The values of the series that describe a ring itself.
pub struct Health {
    events: u64,
    lost: u128,
    unknown_gaps: u64,
    pub crashes: u64,
    pub status: Option<Status>,
    pub is_consuming: bool,
    /// When the writer last added an event, or changed its totals or values.
    pub active_at: Instant,
}

/// Where the events with one category and name are counted.
enum Destination {
    /// In NIXL's series, under this event code.
    Agent(usize),
    /// In series of their own.
    Own(Box<EventTotals>),
}

struct EventTotals {
    category: Arc<str>,
    name: Arc<str>,
    count: u64,
    sum: u128,
    latest: u64,
}

impl RingSeries {
    pub fn new() -> Self {
        let origin =
            Arc::new(Origin { labels: Vec::new(), start_unix_ns: unix_ns(SystemTime::now()) });
        let health = Health {
            events: 0,
            lost: 0,
            unknown_gaps: 0,
            crashes: 0,
            status: None,
            is_consuming: false,
            active_at: Instant::now(),
        };
        Self {
            agent_origin: origin.clone(),
            origin,
            first_ring_unix_ns: None,
            health,
            reserved: 0,
            info: None,
            agent: None,
            destinations: EventMap::default(),
            kernels: BTreeMap::new(),
            devices: DeviceTotals::default(),
            lanes: None,
            has_room_for_oldest_open: false,
            values: Values::default(),
        }
    }

    /// Sets the labels from the newest ring's identity. `host` is used if the ring has no identity.
    pub fn set_labels(&mut self, name: &str, host: &str, identity: Option<&Identity>) {
        let host = identity.map_or(host, |identity| &identity.host);
        let start_unix_ns = self.origin.start_unix_ns;
        let base_labels = |name_key: &str| {
            vec![(name_key.to_owned(), name.to_owned()), ("hostname".into(), host.into())]
        };
        let mut ring_labels = base_labels("ring");
        if let Some(identity) = identity {
            labels::extend(&mut ring_labels, &identity.labels);
        }
        self.origin = Arc::new(Origin { labels: ring_labels, start_unix_ns });
        self.agent_origin = Arc::new(Origin { labels: base_labels("agent_name"), start_unix_ns });
    }

    /// Notes that a ring's totals are added to these series.
    pub fn note_ring(&mut self, identity: Option<&Identity>) {
        if self.first_ring_unix_ns.is_none() {
            // The clock may have been set back since.
            self.first_ring_unix_ns =
                identity.map(|identity| identity.started_unix_ns.min(unix_ns(SystemTime::now())));
        }
    }

    /// Replaces the series of the writer's role, if there is room for it. Call it after
    /// [`set_labels`](Self::set_labels). One of NIXL's rings has no role.
    pub fn set_role(&mut self, role: Option<&Role>, budget: &mut usize) {
        if self.info.take().is_some() {
            self.reserved -= info::SERIES;
            *budget += info::SERIES;
        }
        if let Some(role) = role
            && self.reserve(info::SERIES, budget)
        {
            self.info = Some(Info::new(role, &self.origin));
        }
    }

    /// Makes room for the series of the oldest open execution, if it can.
    pub fn add_oldest_open(&mut self, budget: &mut usize) {
        if !self.has_room_for_oldest_open {
            self.has_room_for_oldest_open = self.reserve(jobs::RING_SERIES, budget);
        }
    }

    /// Returns the labels for the series of the oldest open execution, if it has room.
    pub fn oldest_open_origin(&self) -> Option<Arc<Origin>> {
        self.has_room_for_oldest_open.then(|| self.origin.clone())
    }

    /// Takes `count` series from the budget. Returns `false`, and takes none, if it has too few.
    pub fn reserve(&mut self, count: usize, budget: &mut usize) -> bool {
        if count > *budget {
            return false;
        }
        *budget -= count;
        self.reserved += count;
        true
    }

    /// Adds NIXL's series unless they exist already. Returns `false` if there is no room for them.
    pub fn add_agent_series(&mut self, budget: &mut usize) -> bool {
        if self.agent.is_none() && self.reserve(nixl::SERIES, budget) {
            self.agent = Some(Box::default());
        }
        self.agent.is_some()
    }

    /// Counts a batch's gap and its number of events in the ring's health.
    pub fn count_batch(&mut self, gap: Option<Gap>, events: usize) {
        match gap {
            Some(Gap::Lost(count)) => self.health.lost += u128::from(count),
            Some(Gap::Unknown) => self.health.unknown_gaps += 1,
            None => {}
        }
        self.health.events += events as u64;
    }

    /// Adds an event to its series. Returns `false` if it needs new series and there is no room.
    #[inline(always)]
    pub fn add(&mut self, event: &Event, budget: &mut usize) -> bool {
        loop {
            match (self.destinations.get_mut(event), &mut self.agent) {
                (Some(Destination::Agent(code)), Some(agent)) => {
                    agent.add(*code, event.value);
                    return true;
                }
                (Some(Destination::Own(totals)), _) => {
                    totals.count += 1;
                    totals.latest = event.value;
                    totals.sum += u128::from(event.value);
                    return true;
                }
                // The event is the first of its kind. The next lookup finds its new destination.
                _ => {
                    if !self.add_destination(event, budget) {
                        return false;
                    }
                }
            }
        }
    }

    /// Adds an event to the overflow series, which have no budget. NIXL's events keep their own
    /// series, and all other events are summed as one.
    pub fn add_overflow(&mut self, event: &Event) {
        let (category, name) = match nixl::code_of(&event.name) {
            Some(code) => ringtap_model::nixl::EVENTS[code],
            None => (Category::CUSTOM, name!("(other)")),
        };
        let mut unlimited = usize::MAX;
        self.add(&Event::new(category, name, event.value), &mut unlimited);
    }

    /// Creates the series for an event's category and name. Returns `false` if there is no room.
    #[cold]
    fn add_destination(&mut self, event: &Event, budget: &mut usize) -> bool {
        if self.destinations.len() >= MAX_EVENT_KEYS {
            return false;
        }
        let destination = if let Some(code) = nixl::code_of(&event.name) {
            if !self.add_agent_series(budget) {
                return false;
            }
            Destination::Agent(code)
        } else {
            if !self.reserve(EVENT_SERIES, budget) {
                return false;
            }
            let category: Arc<str> = event.category.to_string().into();
            // Bytes that are not UTF-8 become escapes, so two different names can have one text.
            let is_taken = |name: &str| {
                self.own_events().any(|other| *other.name == *name && other.category == category)
            };
            let name = labels::unique(event.name.to_text().into(), " #", is_taken).into();
            Destination::Own(Box::new(EventTotals { category, name, count: 0, sum: 0, latest: 0 }))
        };
        self.destinations.get_or_insert(event, || destination);
        true
    }

    /// Returns a kernel's totals, or `None` if the kernel is new and there is no room for it. A new
    /// kernel must `leave` that many series in the budget.
    pub fn kernel(
        &mut self,
        id: &str,
        budget: &mut usize,
        leave: usize,
    ) -> Option<&mut KernelTotals> {
        let has_room = budget.saturating_sub(leave) >= kernels::SERIES;
        if has_room && !self.kernels.contains_key(id) && self.reserve(kernels::SERIES, budget) {
            self.kernels.insert(id.into(), KernelTotals::default());
        }
        self.kernels.get_mut(id)
    }

    /// Adds what one ring's devices have done since they were `counted`. A device or a kernel that finds no
    /// room is left out. A new kernel must `leave` that many series in the budget.
    pub fn add_devices(
        &mut self,
        devices: &[DeviceSummary],
        counted: &mut DeviceTotals,
        budget: &mut usize,
        leave: usize,
    ) {
        let mut totals = std::mem::take(&mut self.devices);
        totals.add(devices, counted, |count, is_kernel| {
            (!is_kernel || budget.saturating_sub(leave) >= count) && self.reserve(count, budget)
        });
        self.devices = totals;
    }

    /// Returns the lanes' totals, or `None` if they are new and there is no room for them.
    pub fn lanes(&mut self, budget: &mut usize) -> Option<&mut LaneTotals> {
        if self.lanes.is_none() && self.reserve(lanes::SERIES, budget) {
            self.lanes = Some(LaneTotals::default());
        }
        self.lanes.as_mut()
    }

    /// Stores each value's latest reading. Returns how many values there was no room for.
    pub fn set_values(&mut self, readings: Vec<Reading>, budget: &mut usize) -> usize {
        let mut omitted = 0;
        for reading in readings {
            if !self.values.contains(&reading.name) && !self.reserve(1, budget) {
                omitted += 1;
            } else if self.values.set(reading) {
                self.health.active_at = Instant::now();
            }
        }
        omitted
    }

    /// Removes the values' series, and gives them back to the budget.
    pub fn clear_values(&mut self, budget: &mut usize) {
        let count = std::mem::take(&mut self.values).len();
        self.reserved -= count;
        *budget += count;
    }

    /// Zeroes the gauges that are sums over rings.
    pub fn clear_gauges(&mut self) {
        for kernel in self.kernels.values_mut() {
            kernel.clear_gauges();
        }
        self.devices.clear_gauges();
        if let Some(lanes) = &mut self.lanes {
            lanes.clear_gauges();
        }
    }

    /// Returns whether no series have been reserved and no loss has been counted.
    pub fn is_unused(&self) -> bool {
        self.reserved == 0 && self.health.lost == 0 && self.health.unknown_gaps == 0
    }

    /// Adds the current value of every series to `snapshot`.
    pub fn report(&self, snapshot: &mut Snapshot) {
        let start_unix_ns = self.first_ring_unix_ns.unwrap_or(self.origin.start_unix_ns);
        let file_origin = Arc::new(Origin { labels: self.origin.labels.clone(), start_unix_ns });
        self.health.report(snapshot, &self.origin);
        snapshot.add(&RING_CRASHES, &file_origin, &[], Sample::Whole(self.health.crashes.into()));
        if let Some(info) = &self.info {
            info.report(snapshot);
        }
        if let Some(agent) = &self.agent {
            agent.report(snapshot, &self.agent_origin);
        }
        for event in self.own_events() {
            let labels = [("category", event.category.clone()), ("event", event.name.clone())];
            for (metric, value) in [
                (EVENTS, event.count.into()),
                (EVENT_VALUES, event.sum),
                (EVENT_LAST, event.latest.into()),
            ] {
                snapshot.add(&metric, &self.origin, &labels, Sample::Whole(value));
            }
        }
        for (id, kernel) in &self.kernels {
            kernel.report(snapshot, &file_origin, id);
        }
        if let Some(lanes) = &self.lanes {
            lanes.report(snapshot, &file_origin);
        }
        self.devices.report(snapshot, &file_origin);
        self.values.report(snapshot, &self.origin);
    }

    fn own_events(&self) -> impl Iterator<Item = &EventTotals> {
        self.destinations.values().filter_map(|destination| match destination {
            Destination::Own(totals) => Some(&**totals),
            Destination::Agent(_) => None,
        })
    }
}

impl Health {
    fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        let mut add = |metric, sample| snapshot.add(&metric, origin, &[], sample);
        add(RING_EVENTS, Sample::Whole(self.events.into()));
        add(RING_LOST, Sample::Whole(self.lost));
        add(RING_LOSS_UNKNOWN, Sample::Whole(self.unknown_gaps.into()));
        let Some(status) = self.status else { return };
        add(RING_FILL, Sample::Real(status.fill));
        add(RING_CONSUMING, Sample::Whole(self.is_consuming.into()));
        add(RING_AGE, Sample::Real(self.active_at.elapsed().as_millis() as f64 / 1e3));
        for state in STATES {
            let labels = [("state", state.name().into())];
            let is_current = state == status.writer;
            snapshot.add(&RING_WRITER, origin, &labels, Sample::Whole(is_current.into()));
        }
    }
}
