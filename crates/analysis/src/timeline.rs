//! The timelines of several rings, on one clock.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ringtap_export::short_name;
use ringtap_model::time::unix_ns;
use ringtap_reader::{
    Alignment, Device, Error, Identity, Observer, Ring, Sources, Timeline, Window, WriterState,
};

use crate::{HostRanges, TimelineLine, lanes, timeline_recorded, timeline_window};

/// Why a ring has no timeline. Use `Display` to get the message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum NoTimeline {
    #[error("it has no timeline, because NIXL's rings hold only events")]
    Nixl,
    #[error("it has no timeline, because its writer records only events, and no kernels or spans")]
    EventsOnly,
    #[error("it has no timeline, because it was written by ringtap's first release")]
    FirstRelease,
    #[error("the recording has no timeline of it, because its ring had none")]
    NotRecorded,
}

/// What one ring's threads are doing, and what they did last.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RingTimeline {
    /// The path that the ring was opened by. For a recorded ring, it is its name under the recording's path.
    pub path: PathBuf,
    /// The ring's name.
    pub source: String,
    /// Who writes it. It is `None` for one of NIXL's rings.
    pub identity: Option<Identity>,
    /// Its writer's state. Unless the writer is alive, an open activity lasted *at least* as long as
    /// its duration.
    pub writer: WriterState,
    /// The timeline, or the reason why there is none.
    pub timeline: Result<Timeline, NoTimeline>,
    /// The finished activities and executions on devices that the file has, and that were left out for
    /// not being among the last. Of a recording, it counts only those that were read.
    pub omitted: u64,
    /// The signal that killed the writer, if a [witness](ringtap_reader::Witness) could learn it.
    pub signal: Option<i32>,
    /// When a witness first saw that the writer was gone, on the timeline's clock. No open activity
    /// lasted past that time.
    pub seen_gone_unix_ns: Option<u64>,
    /// The ranges that launched the executions on devices, including ranges that were left out.
    pub host_ranges: HostRanges,
    /// Whether it shows the ring as it was at some earlier time, from a recording or for a window. The
    /// writer's state is then as of the timeline's end.
    pub is_past: bool,
    pub(crate) is_windowed: bool,
    /// What a recording adds to the [notes](Self::notes).
    pub(crate) remarks: Vec<String>,
}

/// Yields each ring's timeline. It changes nothing.
///
/// With `last`, each thread keeps only that many of its finished activities, and all its open ones.
/// So does each stream of each device.
///
/// If the sources have a [window](Sources::within), each timeline has what ended in it, and what was open
/// at its end. The rings of recordings come first. A recording whose timelines would have more than
/// 1,000,000 activities is an error.
///
/// The rings of one host are put on one clock, as in [`read_traces`](crate::read_traces). After an
/// error, the iterator goes on with the next path.
pub fn read_timelines(
    sources: &Sources,
    last: Option<usize>,
    observer: &mut dyn Observer,
) -> impl Iterator<Item = Result<RingTimeline, Error>> {
    let mut found = Vec::new();
    let recordings = sources.recordings();
    for path in &recordings {
        match timeline_recorded::read(sources, path, last, observer) {
            Ok(rings) => found.extend(rings.into_iter().map(Ok)),
            Err(error) => found.push(Err(error)),
        }
    }
    let mut alignment = Alignment::now();
    let of_rings = sources.read_rings(observer, move |ring, _| {
        let writer = ring.writer_state()?;
        let ending = ring.ending()?;
        let shift_ns = ring.timeline_epoch()?.map_or(0, |epoch| alignment.shift_ns(epoch));
        let mut ring = RingTimeline {
            path: ring.path().into(),
            source: sources.label(ring.path()),
            identity: ring.identity().cloned(),
            writer,
            timeline: read_shifted(&ring, shift_ns)?,
            omitted: 0,
            signal: ending.signal,
            seen_gone_unix_ns: ending
                .seen_gone_at
                .map(|time| unix_ns(time).saturating_add_signed(shift_ns)),
            host_ranges: HostRanges::default(),
            is_past: false,
            is_windowed: false,
            remarks: Vec::new(),
        };
        ring.cut(sources.window());
        ring.keep_last(last);
        Ok(ring)
    });
    // A recording has no rings, which is no error here.
    let is_recording = move |error: &Error| recordings.iter().any(|path| path == error.path());
    let until = sources.window().until_unix_ns;
    let is_wanted = move |ring: &Result<RingTimeline, Error>| match ring {
        Ok(ring) => ring.identity.as_ref().is_none_or(|it| it.started_unix_ns <= until),
        Err(error) => !is_recording(error),
    };
    found.into_iter().chain(of_rings.filter(is_wanted))
}

impl RingTimeline {
    fn cut(&mut self, window: Window) {
        let Some(timeline) = self.timeline.as_mut().ok().filter(|_| window != Window::ALL) else {
            return;
        };
        self.is_windowed = true;
        self.is_past = window.until_unix_ns < timeline.end_unix_ns;
        timeline_window::cut(timeline, window);
        if self.is_past {
            timeline.open_without_thread = Some(BTreeMap::new());
            self.writer = WriterState::Alive;
            self.signal = None;
            self.seen_gone_unix_ns = None;
        }
    }

    /// Indexes the ranges that launched something, and then leaves out all but the `last` activities.
    pub(crate) fn keep_last(&mut self, last: Option<usize>) {
        let Ok(timeline) = &mut self.timeline else { return };
        self.host_ranges = HostRanges::of(timeline);
        let Some(last) = last else { return };
        for thread in &mut timeline.threads {
            let excess = thread.finished.len().saturating_sub(last);
            thread.finished.drain(..excess);
            thread.finished.shrink_to_fit();
            self.omitted += excess as u64;
        }
        self.omitted += timeline.devices.iter_mut().map(|it| keep_last(it, last)).sum::<u64>();
    }
}

/// Keeps each stream's open executions, and the `last` that ended on it. Returns how many were removed.
fn keep_last(device: &mut Device, last: usize) -> u64 {
    let mut ends = BTreeMap::<u32, Vec<_>>::new();
    for (index, execution) in device.executions.iter().enumerate() {
        if !execution.state.is_open() {
            ends.entry(execution.stream).or_default().push((execution.end_unix_ns(), index));
        }
    }
    let mut is_kept = vec![true; device.executions.len()];
    for stream in ends.values_mut() {
        stream.sort_unstable();
        for &(_, index) in stream.iter().rev().skip(last) {
            is_kept[index] = false;
        }
    }
    let mut decisions = is_kept.iter();
    device.executions.retain(|_| decisions.next() == Some(&true));
    (is_kept.len() - device.executions.len()) as u64
}

fn read_shifted(ring: &Ring, shift_ns: i64) -> Result<Result<Timeline, NoTimeline>, Error> {
    Ok(match ring.timeline()? {
        Some(mut timeline) => {
            timeline.shift(shift_ns);
            Ok(timeline)
        }
        None if ring.identity().is_none() => Err(NoTimeline::Nixl),
        None if ring.kernels()?.is_some() => Err(NoTimeline::FirstRelease),
        None => Err(NoTimeline::EventsOnly),
    })
}

impl RingTimeline {
    /// Returns sentences for a person about what the timeline lacks, and how to get more. They can
    /// include kernel ids, so escape them before printing.
    pub fn notes(&self) -> Vec<String> {
        let timeline = match &self.timeline {
            Ok(timeline) => timeline,
            Err(reason) => return vec![reason.to_string()],
        };
        let mut notes = self.remarks.clone();
        match &timeline.open_without_thread {
            Some(counts) if counts.is_empty() => {}
            Some(counts) => notes.push(describe_open_without_thread(counts)),
            None => notes.push(
                "its kernel totals are damaged, so more executions may be open than are shown"
                    .into(),
            ),
        }
        let is_empty = timeline.threads.is_empty() && timeline.devices.is_empty();
        if let count @ 1.. = timeline.threads_without_lane {
            notes.push(format!(
                "{count} thread(s) got no lane, so their executions, marks and values are not shown; \
                 `ringtap info` says how to make room"
            ));
        } else if is_empty && self.is_windowed {
            notes.push("its timeline has nothing in this window".into());
        } else if is_empty && self.remarks.is_empty() {
            notes.push(
                "its timeline is empty: no thread has timed a scope, or recorded a span, a mark or \
                 a value there"
                    .into(),
            );
        }
        if let count @ 1.. = timeline.overwritten {
            notes.push(format!(
                "{count} older record(s) were overwritten; raise RINGTAP_TIMELINE_RECORDS to keep more"
            ));
        }
        if let count @ 1.. = timeline.spans_overwritten {
            notes.push(format!(
                "{count} older span(s) were overwritten; raise RINGTAP_SPAN_LOG to keep more"
            ));
        }
        if let count @ 1.. = timeline.missed {
            notes.push(lanes::missed_records(count));
        }
        if let count @ 1.. = timeline.collectives_overwritten {
            notes.push(format!(
                "{count} older collective(s) were overwritten; any of them that a thread's timeline \
                 still holds are shown as executions"
            ));
        }
        if let count @ 1.. = timeline.collectives_missed {
            notes.push(format!(
                "{count} collective(s) found no room for their group and number, and so were \
                 recorded only as executions"
            ));
        }
        if let count @ 1.. = timeline.launches_overwritten {
            notes.push(format!(
                "{count} older execution(s) on devices were overwritten; the totals still count them"
            ));
        }
        if let count @ 1.. = timeline.launches_missed {
            notes.push(format!(
                "{count} launch(es) on devices found no room, and so count only in the totals"
            ));
        }
        for Device { name, dropped, .. } in timeline.devices.iter().filter(|it| it.dropped > 0) {
            notes.push(format!(
                "the profiler of {name} dropped {dropped} record(s), so some of its executions are \
                 missing or unobserved"
            ));
        }
        notes
    }

    /// Returns a name for the ring's process in a viewer, such as `train (python, pid 71)` or
    /// `train (rank 3, python, pid 71)`.
    pub fn process_name(&self) -> String {
        match &self.identity {
            Some(Identity { program, pid, role, .. }) => {
                let rank = role.rank_name().map(|rank| rank + ", ").unwrap_or_default();
                format!("{} ({rank}{program}, pid {pid})", self.source)
            }
            None => self.source.clone(),
        }
    }

    /// Returns the lines that `ringtap timeline --json` prints. The first describes the ring. Then
    /// come its groups, and then each thread's finished activities, followed by its open ones. Last
    /// comes each device, followed by its executions in the order of their launches.
    pub fn lines(&self) -> impl Iterator<Item = TimelineLine<'_>> {
        TimelineLine::all_of(self)
    }
}

fn describe_open_without_thread(counts: &BTreeMap<String, u64>) -> String {
    const MAX_NAMED: usize = 10;
    let named =
        counts.iter().take(MAX_NAMED).map(|(id, count)| format!("{count} of {}", short_name(id)));
    let mut list = Vec::from_iter(named).join(", ");
    if let more @ 1.. = counts.len().saturating_sub(MAX_NAMED) {
        list += &format!(", and some of {more} more kernel(s)");
    }
    format!(
        "these executions are open too, but have no known thread or start, because they were started \
         by id or found no room in a lane: {list}"
    )
}
