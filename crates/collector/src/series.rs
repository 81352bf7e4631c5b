//! The series of one name, through every ring that has had it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_model::time::unix_ns;
use ringtap_reader::EventMap;
use ringtap_reader::{Category, Event, Gap, Identity, Status, WriterState, name};

use crate::kernels::{self, KernelTotals};
use crate::labels;
use crate::names::*;
use crate::nixl::{self, AgentTotals};

pub const OVERFLOW: &str = "(other)";
pub const HEALTH_SERIES: usize = 7 + STATES.len();
const EVENT_SERIES: usize = 3;
/// So that one ring can't take every series.
const MAX_EVENT_KEYS: usize = 1000;
const STATES: [WriterState; 4] =
    [WriterState::Alive, WriterState::Exited, WriterState::Crashed, WriterState::Unknown];

pub struct RingSeries {
    origin: Arc<Origin>,
    agent_origin: Arc<Origin>,
    pub health: Health,
    /// How many series it has taken from the budget.
    pub series: usize,
    agent: Option<Box<AgentTotals>>,
    kinds: EventMap<Destination>,
    kernels: BTreeMap<Arc<str>, KernelTotals>,
}

pub struct Health {
    events: u64,
    lost: u128,
    unknown_gaps: u64,
    pub crashes: u64,
    pub status: Option<Status>,
    pub is_consuming: bool,
    pub active_at: Instant,
}

enum Destination {
    Agent(usize),
    Own(Box<EventTotals>),
}

struct EventTotals {
    labels: [(&'static str, Arc<str>); 2],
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
            health,
            series: 0,
            agent: None,
            kinds: EventMap::default(),
            kernels: BTreeMap::new(),
        }
    }

    /// Takes its labels from its newest ring.
    pub fn describe(&mut self, name: &str, host: &str, identity: Option<&Identity>) {
        let host = identity.map_or(host, |identity| &identity.host);
        let start_unix_ns = self.origin.start_unix_ns;
        let named =
            |key: &str| vec![(key.to_owned(), name.to_owned()), ("hostname".into(), host.into())];
        let mut own = named("ring");
        labels::extend(&mut own, identity.map_or(&[], |identity| &identity.labels));
        self.origin = Arc::new(Origin { labels: own, start_unix_ns });
        self.agent_origin = Arc::new(Origin { labels: named("agent_name"), start_unix_ns });
    }

    /// Tells whether there was room.
    pub fn spend(&mut self, series: usize, budget: &mut usize) -> bool {
        let fits = series <= *budget;
        if fits {
            (*budget, self.series) = (*budget - series, self.series + series);
        }
        fits
    }

    /// Gives it NIXL's series, and tells whether there was room.
    pub fn become_agent(&mut self, budget: &mut usize) -> bool {
        if self.agent.is_none() && self.spend(nixl::SERIES, budget) {
            self.agent = Some(Box::default());
        }
        self.agent.is_some()
    }

    pub fn note(&mut self, gap: Option<Gap>, events: usize) {
        match gap {
            Some(Gap::Lost(count)) => self.health.lost += u128::from(count),
            Some(Gap::Unknown) => self.health.unknown_gaps += 1,
            None => {}
        }
        self.health.events += events as u64;
        self.health.active_at = Instant::now();
    }

    /// Tells whether there was room for it.
    #[inline(always)]
    pub fn add(&mut self, event: &Event, budget: &mut usize) -> bool {
        loop {
            match (self.kinds.get_mut(event), &mut self.agent) {
                (Some(Destination::Agent(code)), Some(agent)) => agent.add(*code, event.value),
                (Some(Destination::Own(totals)), _) => {
                    (totals.count, totals.latest) = (totals.count + 1, event.value);
                    totals.sum += u128::from(event.value);
                }
                _ => match self.learn(event, budget) {
                    true => continue,
                    false => return false,
                },
            }
            return true;
        }
    }

    /// As the overflow: NIXL's events keep their series, and all others share one.
    pub fn add_overflow(&mut self, event: &Event) {
        let kept = nixl::code_of(&event.name).map(|code| ringtap_model::nixl::EVENTS[code]);
        let (category, name) = kept.unwrap_or((Category::CUSTOM, name!("(other)")));
        self.add(&Event::new(category, name, event.value), &mut { usize::MAX });
    }

    #[cold]
    fn learn(&mut self, event: &Event, budget: &mut usize) -> bool {
        let destination = match nixl::code_of(&event.name) {
            _ if self.kinds.len() >= MAX_EVENT_KEYS => return false,
            Some(code) if self.become_agent(budget) => Destination::Agent(code),
            None if self.spend(EVENT_SERIES, budget) => {
                let category: Arc<str> = event.category.to_string().into();
                // Bytes that are not UTF-8 become escapes, which another name may spell out.
                let is_taken = |name: &str| {
                    self.own_events()
                        .any(|it| *it.labels[1].1 == *name && it.labels[0].1 == category)
                };
                let name = labels::unique(event.name.to_text().into(), " #", is_taken);
                let labels = [("category", category), ("event", name.into())];
                Destination::Own(Box::new(EventTotals { labels, count: 0, sum: 0, latest: 0 }))
            }
            _ => return false,
        };
        self.kinds.get_or_insert(event, || destination);
        true
    }

    /// Gives nothing if it is new and there is no room.
    pub fn kernel(&mut self, id: &str, budget: &mut usize) -> Option<&mut KernelTotals> {
        if !self.kernels.contains_key(id) && self.spend(kernels::SERIES, budget) {
            self.kernels.insert(id.into(), KernelTotals::default());
        }
        self.kernels.get_mut(id)
    }

    pub fn clear_kernel_gauges(&mut self) {
        self.kernels.values_mut().for_each(|kernel| kernel.gauges = [0; 3]);
    }

    pub fn is_unused(&self) -> bool {
        self.series == 0 && self.health.lost == 0 && self.health.unknown_gaps == 0
    }

    pub fn report(&self, snapshot: &mut Snapshot) {
        self.health.report(snapshot, &self.origin);
        self.agent.iter().for_each(|agent| agent.report(snapshot, &self.agent_origin));
        for event in self.own_events() {
            for (metric, value) in [
                (EVENTS, event.count.into()),
                (EVENT_VALUES, event.sum),
                (EVENT_LAST, event.latest.into()),
            ] {
                snapshot.add(&metric, &self.origin, &event.labels, Sample::Whole(value));
            }
        }
        self.kernels.iter().for_each(|(id, kernel)| kernel.report(snapshot, &self.origin, id));
    }

    fn own_events(&self) -> impl Iterator<Item = &EventTotals> {
        self.kinds.values().filter_map(|destination| match destination {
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
        add(RING_CRASHES, Sample::Whole(self.crashes.into()));
        let Some(status) = self.status else { return };
        add(RING_FILL, Sample::Real(status.fill));
        add(RING_CONSUMING, Sample::Whole(self.is_consuming.into()));
        add(RING_AGE, Sample::Real(self.active_at.elapsed().as_millis() as f64 / 1e3));
        for state in STATES {
            snapshot.add(
                &RING_WRITER,
                origin,
                &[("state", state.name().into())],
                Sample::Whole((state == status.writer).into()),
            );
        }
    }
}
