//! Rebuilds rings' timelines, by reading backwards from the moment at which they were sighted.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringtap_reader::{
    Activity, ActivityKind, Cause, Device, Error, Group, Thread, Timeline, Window,
};
use ringtap_recording::{DeviceRow, GroupRow, Record, SpanRow, Table, Text, TimelineRow};

use super::host::Backwards;
use super::{Host, SECOND, Sighting};
use crate::timeline_window::{Gathering, Keep};

/// The most activities of one recording that its timelines can have.
pub(crate) const MOST_HELD: usize = 1_000_000;
/// A recorder reads the logs and what is open at slightly different times.
const SLACK: u64 = SECOND;
/// Two readings of one activity's start differ by less than this, as the clock's conversion changes.
const JITTER: u64 = SECOND / 1000;

/// How far back to read.
#[derive(Clone, Copy)]
pub(crate) struct Depth<'a> {
    /// What ended before this time is left out.
    pub since: u64,
    pub keep: Keep,
    /// A ring that uses a device keeps at least this many.
    pub last_with_devices: usize,
    /// What is left of [`MOST_HELD`].
    pub most_held: usize,
    /// Returns whether a ring needs no older rows. It takes the time that the reading has got back to,
    /// and how many rows of any ring have been read since the ring's own time.
    pub is_enough: &'a dyn Fn(&Sighting, &Gathering, u64, u64) -> bool,
}

pub(crate) struct Replayed {
    /// Its counts of overwritten records are 0.
    pub timeline: Timeline,
    /// The activities that were read, and left out for not being among the last.
    pub omitted: u64,
    /// Where the reading stopped, if there are older rows that it did not read.
    pub read_back_to: Option<u64>,
}

fn key(sighting: &Sighting) -> (Text, u64) {
    (sighting.ring.id().clone(), sighting.observed_at())
}

/// Returns each ring's groups, as they were at the end of its interval.
pub(crate) fn groups_of(
    host: &Host,
    sightings: &[Sighting],
) -> Result<Vec<Vec<Arc<Group>>>, Error> {
    let rows = host.rows_at::<GroupRow>(Table::Groups, &sightings.iter().map(key).collect())?;
    let of_ring = |sighting| rows.get(&key(sighting)).into_iter().flatten();
    Ok(sightings.iter().map(|it| of_ring(it).map(|row| Arc::new(row.group())).collect()).collect())
}

/// Returns the timeline of each of some rings of `host`.
pub(crate) fn replay(
    host: &Host,
    sightings: &[Sighting],
    depth: Depth,
) -> Result<Vec<Replayed>, Error> {
    let keys = HashSet::from_iter(sightings.iter().map(key));
    let mut open = host.rows_at::<TimelineRow>(Table::OpenTimeline, &keys)?;
    let devices = host.rows_at::<DeviceRow>(Table::Devices, &keys)?;
    let groups = groups_of(host, sightings)?;
    let rings = sightings.iter().zip(&groups).map(|(sighting, groups)| {
        let mut depth = depth;
        if devices.contains_key(&key(sighting)) {
            depth.keep.last = depth.keep.last.max(depth.last_with_devices);
        }
        Reading::new(sighting, groups, open.remove(&key(sighting)).unwrap_or_default(), depth)
    });
    let places = sightings.iter().map(|it| it.ring.id().clone()).zip(0..).collect();
    let mut reader = Reader { host, depth, rings: rings.collect(), places };
    reader.read::<TimelineRow>(Table::Timeline)?;
    reader.read::<SpanRow>(Table::Spans)?;

    let finish = |(ring, groups): (Reading, Vec<Arc<Group>>)| {
        let Reading { sighting, gathering, read_back_to, .. } = ring;
        let status = &sighting.status;
        let mut timeline = Timeline::default();
        timeline.groups = groups;
        timeline.devices = devices.get(&key(sighting)).into_iter().flatten().map(device).collect();
        timeline.threads_without_lane = status.threads_without_lane;
        timeline.collectives_missed = status.collectives_missed;
        timeline.launches_missed = status.launches_missed;
        timeline.open_without_thread = match &status.open_without_thread {
            Some(json) if !sighting.is_within_interval() => serde_json::from_str(json).ok(),
            _ => Some(Default::default()),
        };
        let omitted = gathering.finish(&mut timeline);
        Replayed { timeline, omitted, read_back_to }
    };
    Ok(reader.rings.into_iter().zip(groups).map(finish).collect())
}

fn device(row: &DeviceRow) -> Device {
    let mut device = Device::default();
    device.name = row.device.to_string();
    device.reports_starts = row.reports_starts;
    device.busy_since_unix_ns = row.busy_since_unix_ns.unwrap_or(0);
    device.busy_until_unix_ns = row.busy_until_unix_ns.unwrap_or(0);
    device.dropped = row.dropped_records;
    device
}

/// How far the reading of one ring has got.
struct Reading<'a> {
    sighting: &'a Sighting<'a>,
    /// When the rows that it needs were observed.
    window: Window,
    groups: HashMap<Text, Vec<Arc<Group>>>,
    gathering: Gathering,
    /// The snapshot's rows that have not been seen to finish. They are added once the reading has got back
    /// to before the snapshot.
    open: Vec<TimelineRow>,
    rows_read: u64,
    is_done: bool,
    read_back_to: Option<u64>,
}

impl<'a> Reading<'a> {
    fn new(
        sighting: &'a Sighting<'a>,
        groups: &[Arc<Group>],
        open: Vec<TimelineRow>,
        depth: Depth,
    ) -> Self {
        let since = depth.since.max(sighting.ring.started_at().saturating_sub(SLACK));
        let slack = if sighting.ring.ending() == Some(&sighting.status) { 0 } else { SLACK };
        let mut by_name = HashMap::<Text, Vec<_>>::default();
        for group in groups {
            by_name.entry(group.name.as_str().into()).or_default().push(group.clone());
        }
        Self {
            sighting,
            window: Window::new(since, sighting.observed_at().saturating_add(slack)),
            groups: by_name,
            gathering: Gathering::new(Window::new(depth.since, sighting.time), depth.keep),
            open,
            rows_read: 0,
            is_done: !sighting.status.has_timeline,
            read_back_to: None,
        }
    }

    fn start_again(&mut self) {
        self.rows_read = 0;
        self.is_done = !self.sighting.status.has_timeline;
    }

    fn wants(&self, window: Window) -> bool {
        !self.is_done && self.window.overlaps(window)
    }

    /// What ended while the snapshot was being taken is in both tables.
    fn add_finished(&mut self, row: &TimelineRow) {
        let tolerance = JITTER.min(row.duration_ns / 2);
        let began = |it: &TimelineRow| it.launched_unix_ns.or(it.start_unix_ns).unwrap_or(0);
        let is_same = |it: &TimelineRow| {
            began(it).abs_diff(began(row)) <= tolerance
                && (it.thread_id, it.sequence, it.stream)
                    == (row.thread_id, row.sequence, row.stream)
                && (&it.name, &it.kind) == (&row.name, &row.kind)
        };
        let may_be_open = row.observed_at.unix_ns() >= self.sighting.observed_at();
        if may_be_open && let Some(place) = self.open.iter().position(is_same) {
            self.open.remove(place);
        }
        self.add(row);
    }

    fn add(&mut self, row: &TimelineRow) {
        if let Some((device, execution)) = row.device.as_ref().zip(row.device_execution()) {
            self.gathering.add_execution(device, execution);
        } else if let Some(activity) = row.activity(|name, number| self.group(name, number)) {
            self.gathering.add_activity(activity);
        }
    }

    /// Adds the snapshot's spans, or else its other rows.
    fn add_open(&mut self, is_of_spans: bool) {
        let is_wanted = |row: &mut TimelineRow| is_span(row) == is_of_spans;
        for row in Vec::from_iter(self.open.extract_if(.., is_wanted)).iter().rev() {
            self.add(row);
        }
    }

    fn group(&self, name: &str, generation: u32) -> Arc<Group> {
        let mut known = self.groups.get(name).into_iter().flatten();
        known.find(|it| it.generation == generation).cloned().unwrap_or_else(|| {
            let mut group = Group::default();
            group.name = name.into();
            group.generation = generation;
            Arc::new(group)
        })
    }
}

fn is_span(row: &TimelineRow) -> bool {
    &*row.kind == ActivityKind::Span.name()
}

/// A row that a timeline shows.
trait Shown: Record {
    const IS_SPAN: bool;

    fn ring_id(&self) -> &Text;

    fn into_timeline_row(self) -> TimelineRow;
}

impl Shown for TimelineRow {
    const IS_SPAN: bool = false;

    fn ring_id(&self) -> &Text {
        &self.ring_id
    }

    fn into_timeline_row(self) -> TimelineRow {
        self
    }
}

impl Shown for SpanRow {
    const IS_SPAN: bool = true;

    fn ring_id(&self) -> &Text {
        &self.ring_id
    }

    fn into_timeline_row(self) -> TimelineRow {
        let mut activity = Activity::default();
        activity.kind = ActivityKind::Span;
        activity.thread = Thread::new(self.thread_id.unwrap_or(0), Text::default());
        activity.start_unix_ns = self.start_unix_ns;
        activity.duration_ns = self.duration_ns;
        activity.failed = &*self.status == ringtap_model::spans::SpanStatus::Error.name();
        activity.name = self.name;
        TimelineRow { observed_at: self.observed_at, ..Default::default() }.with_activity(&activity)
    }
}

struct Reader<'a> {
    host: &'a Host,
    depth: Depth<'a>,
    rings: Vec<Reading<'a>>,
    places: HashMap<Text, usize>,
}

impl Reader<'_> {
    fn read<T: Shown>(&mut self, table: Table) -> Result<(), Error> {
        for ring in &mut self.rings {
            ring.start_again();
        }
        let host = self.host;
        host.read_backwards::<T>(table, self)?;
        for ring in &mut self.rings {
            ring.add_open(T::IS_SPAN);
        }
        Ok(())
    }
}

impl<T: Shown> Backwards<T> for Reader<'_> {
    fn wants(&mut self, window: Window) -> bool {
        let reached = window.until_unix_ns;
        let is_enough = self.depth.is_enough;
        let mut is_wanted = false;
        for ring in self.rings.iter_mut().filter(|ring| ring.wants(window)) {
            // Every row that was observed after the ring's time may have been open then.
            if reached.saturating_add(SLACK) < ring.sighting.time {
                ring.add_open(T::IS_SPAN);
                ring.is_done = is_enough(ring.sighting, &ring.gathering, reached, ring.rows_read);
            }
            if ring.is_done {
                ring.read_back_to = ring.read_back_to.max(Some(reached));
            }
            is_wanted |= !ring.is_done;
        }
        is_wanted
    }

    fn take(&mut self, window: Window, rows: Vec<T>) -> Result<(), Error> {
        for ring in self.rings.iter_mut().filter(|ring| ring.wants(window)) {
            ring.rows_read += rows.len() as u64;
        }
        for row in rows.into_iter().rev() {
            let Some(&place) = self.places.get(row.ring_id()) else { continue };
            let ring = &mut self.rings[place];
            if !ring.is_done && ring.window.contains(row.observed_at().unix_ns()) {
                ring.add_finished(&row.into_timeline_row());
            }
        }
        let held: usize = self.rings.iter().map(|ring| ring.gathering.held()).sum();
        if held > self.depth.most_held {
            let problem = format!(
                "its timelines have more than {MOST_HELD} activities, which is the most that can be \
                 held: choose a shorter window, or fewer of each thread's last activities"
            );
            return Err(Error::new(self.host.recording.path(), Cause::Refused(problem)));
        }
        Ok(())
    }
}
