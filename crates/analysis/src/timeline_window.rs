//! Keeps the part of a timeline that is in a window, as it stood at the window's end.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringtap_reader::{
    Activity, ActivityKind, Device, DeviceExecution, Group, LaunchState, Parties, ThreadTimeline,
    Timeline, Window,
};

/// How many finished activities to keep of each thread, and of each stream of a device.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Keep {
    pub last: usize,
    /// With a number, that many collectives are kept besides.
    pub collectives: Option<usize>,
}

impl Keep {
    pub const ALL: Self = Self { last: usize::MAX, collectives: None };
}

/// The newest of some things that can come in any order, each with its end.
struct Newest<T> {
    items: Vec<(u64, T)>,
    limit: usize,
    omitted: u64,
}

impl<T> Newest<T> {
    fn new(limit: usize) -> Self {
        Self { items: Vec::new(), limit, omitted: 0 }
    }

    fn add(&mut self, end: u64, item: T) {
        self.items.push((end, item));
        if self.items.len() > self.limit.saturating_add(self.limit / 4 + 16) {
            self.prune();
        }
    }

    /// Puts the newest first. Of two that ended together, the one that was added first is the newer.
    fn prune(&mut self) {
        self.items.sort_by_key(|(end, _)| std::cmp::Reverse(*end));
        self.omitted += self.items.len().saturating_sub(self.limit) as u64;
        self.items.truncate(self.limit);
    }

    fn is_full_since(&self, time: u64) -> bool {
        self.items.len() >= self.limit
            && self.items.iter().filter(|(end, _)| *end >= time).count() >= self.limit
    }
}

/// One ring's activities in a window. Add the newest first.
pub(crate) struct Gathering {
    window: Window,
    keep: Keep,
    /// The key is a thread's id, and whether they are collectives that are counted apart.
    finished: BTreeMap<(u32, bool), Newest<Activity>>,
    open: Vec<Activity>,
    /// The key is a device's name and a stream.
    ended: BTreeMap<(Arc<str>, u32), Newest<DeviceExecution>>,
    launched: Vec<(Arc<str>, DeviceExecution)>,
    /// For each group's name and generation, the number of its first collective after the window.
    first_later: HashMap<(String, u32), u64>,
}

impl Gathering {
    pub fn new(window: Window, keep: Keep) -> Self {
        let (finished, open, ended, launched, first_later) = Default::default();
        Self { window, keep, finished, open, ended, launched, first_later }
    }

    pub fn add_activity(&mut self, mut activity: Activity) {
        let Window { since_unix_ns: since, until_unix_ns: until } = self.window;
        let end = activity.end_unix_ns();
        if activity.start_unix_ns > until {
            if let Some(call) = activity.collective.filter(|it| it.parties == Parties::All) {
                let key = (call.group.name.clone(), call.group.generation);
                let first = self.first_later.entry(key).or_insert(u64::MAX);
                *first = call.sequence.min(*first);
            }
        } else if activity.is_open || end > until {
            activity.is_open = true;
            activity.failed = false;
            activity.duration_ns = until - activity.start_unix_ns;
            if let Some(call) = &mut activity.collective {
                call.is_unobserved = false;
            }
            self.open.push(activity);
        } else if end >= since {
            let apart = self.keep.collectives.filter(|_| activity.kind == ActivityKind::Collective);
            let newest = self.finished.entry((activity.thread.id, apart.is_some()));
            newest.or_insert(Newest::new(apart.unwrap_or(self.keep.last))).add(end, activity);
        }
    }

    pub fn add_execution(&mut self, device: &Arc<str>, mut execution: DeviceExecution) {
        let Window { since_unix_ns: since, until_unix_ns: until } = self.window;
        let end = execution.end_unix_ns();
        if execution.launched_unix_ns > until {
            return;
        }
        if execution.state.is_open() || end > until {
            execution.start_unix_ns.take_if(|start| *start > until);
            execution.duration_ns = execution.start_unix_ns.map_or(0, |start| until - start);
            execution.state = match execution.start_unix_ns {
                Some(_) => LaunchState::Running,
                None => LaunchState::Launched,
            };
            self.launched.push((device.clone(), execution));
        } else if end >= since {
            let newest = self.ended.entry((device.clone(), execution.stream));
            newest.or_insert(Newest::new(self.keep.last)).add(end, execution);
        }
    }

    /// Returns how many activities and executions it holds.
    pub fn held(&self) -> usize {
        let finished: usize = self.finished.values().map(|it| it.items.len()).sum();
        let ended: usize = self.ended.values().map(|it| it.items.len()).sum();
        finished + ended + self.open.len() + self.launched.len()
    }

    /// Returns whether no thread or stream that it knows would keep anything that ended before `time`.
    pub fn is_full_since(&self, time: u64) -> bool {
        self.keep.last == 0
            || (self.has_context(time)
                && self.finished.values().all(|it| it.is_full_since(time))
                && self.ended.values().all(|it| it.is_full_since(time)))
    }

    /// Returns whether it has all the collectives that it would keep, if it keeps them apart.
    pub fn has_all_collectives(&self) -> bool {
        self.finished.iter().any(|(&(_, apart), it)| apart && it.items.len() >= it.limit)
    }

    pub fn has_a_collective(&self) -> bool {
        self.finished.keys().any(|&(_, apart)| apart)
    }

    /// Returns whether all that ended since `time` shows when each busy thread was last active.
    pub fn has_context(&self, time: u64) -> bool {
        let is_known = |open: &Activity| {
            let id = open.thread.id;
            let mut of_thread = self.open.iter().filter(|it| it.thread.id == id);
            self.finished.range((id, false)..=(id, true)).next().is_some()
                || of_thread.any(|it| it.start_unix_ns >= time)
        };
        !(self.finished.is_empty() && self.ended.is_empty()) && self.open.iter().all(is_known)
    }

    /// Fills in a timeline whose groups and devices are as they were at or after the window's end. Returns
    /// how many activities and executions were left out for not being among the last.
    pub fn finish(self, timeline: &mut Timeline) -> u64 {
        let mut omitted = 0;
        let mut threads = BTreeMap::<u32, ThreadTimeline>::new();
        for ((id, _), mut newest) in self.finished {
            newest.prune();
            omitted += newest.omitted;
            let thread = threads.entry(id).or_default();
            thread.thread.id = id;
            thread.finished.extend(newest.items.into_iter().rev().map(|(_, it)| it));
        }
        for activity in self.open.into_iter().rev() {
            threads.entry(activity.thread.id).or_default().open.push(activity);
        }
        for thread in threads.values_mut() {
            thread.finished.sort_by_key(Activity::end_unix_ns);
            thread.open.sort_by_key(|activity| activity.start_unix_ns);
            name_thread(thread);
        }
        timeline.threads = threads.into_values().collect();
        timeline.end_unix_ns = self.window.until_unix_ns;
        rewind_groups(timeline, &self.first_later);

        let mut executions = self.launched;
        for ((device, _), mut newest) in self.ended {
            newest.prune();
            omitted += newest.omitted;
            executions.extend(newest.items.into_iter().map(|(_, it)| (device.clone(), it)));
        }
        executions.reverse();
        executions.sort_by_key(|(_, execution)| execution.launched_unix_ns);
        add_executions(timeline, executions);
        omitted
    }
}

/// A recording does not name the thread of a finished span.
fn name_thread(timeline: &mut ThreadTimeline) {
    let ThreadTimeline { thread, finished, open, .. } = timeline;
    let all = finished.iter().chain(&*open).map(|activity| &activity.thread);
    if let Some(newest) = all.max_by_key(|thread| !thread.name.is_empty()) {
        *thread = newest.clone();
    }
    for activity in finished.iter_mut().filter(|it| it.thread.name.is_empty()) {
        activity.thread = thread.clone();
    }
}

/// Takes the later collectives out of each group's count, and points each collective to its group.
fn rewind_groups(timeline: &mut Timeline, first_later: &HashMap<(String, u32), u64>) {
    let key = |group: &Group| (group.name.clone(), group.generation);
    for group in &mut timeline.groups {
        if let Some(first) = first_later.get(&key(group)) {
            Arc::make_mut(group).last_sequence = group.last_sequence.min(first.saturating_sub(1));
        }
    }
    let groups = timeline.groups.iter().map(|it| ((&*it.name, it.generation), it));
    let groups = HashMap::from_iter(groups);
    let threads = timeline.threads.iter_mut();
    let activities = threads.flat_map(|it| it.finished.iter_mut().chain(&mut it.open));
    for call in activities.filter_map(|activity| activity.collective.as_mut()) {
        let known = groups.get(&(&*call.group.name, call.group.generation));
        if let Some(group) = known.map(|group| Arc::clone(group)) {
            call.group = group;
        }
    }
}

fn add_executions(timeline: &mut Timeline, executions: Vec<(Arc<str>, DeviceExecution)>) {
    let names = timeline.devices.iter().map(|device| Arc::<str>::from(&*device.name));
    let mut places = HashMap::from_iter(names.zip(0..));
    for (name, execution) in executions {
        let place = *places.entry(name.clone()).or_insert(timeline.devices.len());
        if place == timeline.devices.len() {
            let mut device = Device::default();
            device.name = name.to_string();
            timeline.devices.push(device);
        }
        timeline.devices[place].executions.push(execution);
    }
    for device in &mut timeline.devices {
        if device.busy_until_unix_ns > timeline.end_unix_ns {
            let begun = device.executions.iter().filter(|it| it.start_unix_ns.is_some());
            device.busy_until_unix_ns = begun.map(DeviceExecution::end_unix_ns).max().unwrap_or(0);
        }
    }
}

/// Cuts a ring's timeline down to `window`.
pub(crate) fn cut(timeline: &mut Timeline, mut window: Window) {
    window.until_unix_ns = window.until_unix_ns.min(timeline.end_unix_ns);
    let mut gathering = Gathering::new(window, Keep::ALL);
    if timeline.collectives_overwritten > 0 {
        // Nothing shows how far a group had got before its oldest collective that is left.
        let activities =
            || timeline.threads.iter().flat_map(|it| it.finished.iter().chain(&it.open));
        let earlier = activities().filter(|it| it.start_unix_ns <= window.until_unix_ns);
        let known = HashSet::from_iter(
            earlier.filter_map(|it| Some(Arc::as_ptr(&it.collective.as_ref()?.group))),
        );
        let is_whole = window.until_unix_ns == timeline.end_unix_ns;
        timeline.groups.retain(|group| is_whole || known.contains(&Arc::as_ptr(group)));
    }
    let has_ended_before = timeline.end_unix_ns < window.since_unix_ns;
    for thread in std::mem::take(&mut timeline.threads).into_iter().filter(|_| !has_ended_before) {
        let activities = thread.finished.into_iter().rev().chain(thread.open.into_iter().rev());
        activities.for_each(|activity| gathering.add_activity(activity));
    }
    for device in &mut timeline.devices {
        let name = Arc::from(&*device.name);
        let executions = std::mem::take(&mut device.executions).into_iter().rev();
        executions.filter(|_| !has_ended_before).for_each(|it| gathering.add_execution(&name, it));
    }
    gathering.finish(timeline);
}
