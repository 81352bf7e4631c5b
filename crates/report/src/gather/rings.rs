//! The totals and the timelines of rings, snapshots and archives.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use ringtap_analysis::{Summary, read_timelines, summarize};
use ringtap_reader::{ActivityKind, Rows, Sources, Timeline, Window};
use ringtap_recording::{LossRow, Text};

use super::losses::Losses;
use super::problems::Listener;
use super::scope::Scope;
use crate::figures::grid::length;
use crate::figures::plots::{Kind, Plots, Sample, Who};
use crate::figures::readings::Reading;
use crate::figures::totals::{Choice, Key, Totals};

/// The most records that are kept of all the rings' timelines together.
const MOST_SAMPLES: usize = 500_000;

pub fn add_totals(
    files: &Sources,
    scope: &Scope,
    totals: &mut Totals,
    losses: &mut Losses,
    listener: &mut Listener,
) {
    let mut errors = Vec::new();
    let mut seen = HashSet::default();
    for summary in summarize(files, Rows::History, listener) {
        match summary {
            Ok(it) if scope.files.contains_key(&it.source) && seen.insert(it.source.clone()) => {
                add_summary(&it, totals, losses)
            }
            Err(ringtap_analysis::Error::Source(error)) => errors.push(error),
            // Anything else is a text file, which the search for rings has refused already.
            _ => {}
        }
    }
    listener.keep(errors);
}

fn add_summary(summary: &Summary, totals: &mut Totals, losses: &mut Losses) {
    for kernel in &summary.kernels {
        let metrics = &kernel.metrics;
        totals.add_row_name(&kernel.row_name);
        totals.kernels.update(Key::kernel(&kernel.id.as_str().into()), |total| {
            total.add(metrics.executions, metrics.failed, metrics.latency.sum());
            total.values.merge(&metrics.latency);
        });
    }
    for kernel in summary.devices.iter().flat_map(|device| &device.kernels) {
        totals.kernels.update(Key::kernel(&kernel.name), |total| total.is_on_device = true);
    }
    for event in summary.events() {
        let name = event.name.to_text();
        if !totals.repeats_kernel(&name) {
            let key = Key::event(&event.category.to_string().into(), &name.into());
            totals.events.update(key, |total| {
                total.add(event.values.count(), 0, event.values.sum());
                total.values.merge(&event.values);
            });
        }
    }
    for latest in &summary.values {
        let ringtap_reader::Reading { name, value, unix_ns, .. } = &latest.reading;
        let last = Reading { unix_ns: *unix_ns, rank: summary.role.rank, value: *value };
        totals.values.update(name.as_str().into(), |total| total.add(0, last));
    }
    losses.add(LossRow::ROWS, Some(summary.loss.counted));
    if summary.loss.unknown {
        losses.add(LossRow::ROWS, None);
    }
}

/// What the rings' timelines still have of the chosen kernels and values.
#[derive(Default)]
pub struct History {
    samples: Vec<Sample>,
    /// For each name that has lost records, the time from which every ring has them all.
    cuts: HashMap<Text, u64>,
    /// The last time at which any of the rings is known to have been running.
    end: u64,
}

impl History {
    pub fn read(files: &Sources, scope: &Scope, choice: &Choice, listener: &mut Listener) -> Self {
        let kernels = choice.plotted.iter().chain(&choice.compared).map(|key| &key.name);
        let names = HashSet::from_iter(kernels.chain(&choice.values));
        let is_wanted = |it: &Sample| it.kind == Kind::Collective || names.contains(&it.name);
        let most = (MOST_SAMPLES / scope.files.len().max(1)).max(1);
        let mut history = Self::default();
        let mut errors = Vec::new();
        let mut seen = HashSet::default();
        for ring in read_timelines(files, None, listener) {
            let Ok(ring) = ring.map_err(|error| errors.push(error)) else { continue };
            if let (Some(member), Ok(timeline)) = (scope.files.get(&ring.source), &ring.timeline)
                && seen.insert(&member.label)
            {
                let mut samples = history.samples_of(timeline, member.who);
                samples.retain(is_wanted);
                history.keep_newest(samples, most);
            }
        }
        listener.keep(errors);
        history.cuts.retain(|name, _| names.contains(name));
        history
    }

    /// Returns the records of all the ring's logs, and notes how far back those that have wrapped go.
    fn samples_of(&mut self, timeline: &Timeline, who: Who) -> Vec<Sample> {
        self.end = self.end.max(timeline.end_unix_ns);
        let mut collectives = Vec::new();
        let mut lanes = Vec::new();
        for thread in &timeline.threads {
            let logged = thread.finished.iter().filter(|it| !matches!(it.kind, ActivityKind::Span));
            let oldest =
                logged.clone().find(|it| it.collective.is_none()).map(|it| it.end_unix_ns());
            let samples = logged.clone().filter_map(|activity| Sample::of(activity, who));
            let (waits, others): (Vec<_>, Vec<_>) =
                samples.partition(|it| it.kind == Kind::Collective);
            collectives.extend(waits);
            lanes.push((logged.count(), oldest, others));
        }
        // The file does not say which threads have wrapped, but those are among the fullest.
        let fullest = lanes.iter().map(|&(records, ..)| records).max().unwrap_or(0);
        let mut samples = Vec::new();
        for (records, oldest, lane) in lanes {
            self.cut(&lane, oldest.filter(|_| timeline.overwritten > 0 && records >= fullest / 4));
            samples.extend(lane);
        }
        let ended =
            timeline.devices.iter().flat_map(|it| &it.executions).filter(|it| !it.state.is_open());
        let on_devices = Vec::from_iter(ended.filter_map(|execution| {
            let span = Window::new(execution.start_unix_ns?, execution.end_unix_ns());
            Some(Sample { name: execution.name.clone(), kind: Kind::Execution, span, who })
        }));
        let logs = [
            (collectives, timeline.collectives_overwritten),
            (on_devices, timeline.launches_overwritten),
        ];
        for (log, overwritten) in logs {
            self.cut(
                &log,
                log.iter().map(|it| it.span.until_unix_ns).min().filter(|_| overwritten > 0),
            );
            samples.extend(log);
        }
        samples
    }

    fn keep_newest(&mut self, mut samples: Vec<Sample>, most: usize) {
        if samples.len() > most {
            samples.sort_unstable_by_key(|sample| Reverse(sample.span.until_unix_ns));
            self.cut(&samples[most..], Some(samples[most].span.until_unix_ns));
            samples.truncate(most);
        }
        self.samples.append(&mut samples);
    }

    fn cut(&mut self, samples: &[Sample], unix_ns: Option<u64>) {
        let Some(unix_ns) = unix_ns else { return };
        for sample in samples {
            let cut = self.cuts.entry(sample.name.clone()).or_default();
            *cut = unix_ns.max(*cut);
        }
    }

    pub fn has_wrapped(&self) -> bool {
        !self.cuts.is_empty()
    }

    /// Returns the period to draw. One quiet thread can go back hours further than the busy ones, so
    /// once any log has wrapped, the period goes back only as far as half of the names do.
    pub fn period(&self) -> Option<Window> {
        let all = self.samples.iter().map(|sample| sample.span).reduce(Window::union)?;
        let mut oldest = HashMap::default();
        for Sample { name, span, .. } in &self.samples {
            let known = oldest.entry(name).or_insert(u64::MAX);
            *known = span.since_unix_ns.min(*known);
        }
        let mut starts = Vec::from_iter(oldest.into_values());
        starts.sort_unstable();
        let since = if self.has_wrapped() { starts[(starts.len() - 1) / 2] } else { starts[0] };
        Some(with_some_silence(Window::new(since, all.until_unix_ns), self.end))
    }

    /// Returns how many executions of a kernel it has in `period`.
    pub fn count(&self, key: &Key, period: Window) -> u64 {
        self.samples.iter().filter(|it| it.name == key.name && it.span.overlaps(period)).count()
            as u64
    }

    pub fn add_to(&self, plots: &mut Plots) {
        self.samples.iter().for_each(|sample| plots.add_sample(sample));
        self.cuts.iter().for_each(|(name, &unix_ns)| plots.cut(&Key::kernel(name), unix_ns));
    }
}

/// Extends a busy period towards `end`, but not so far that a long hang would squeeze it out of sight.
pub fn with_some_silence(busy: Window, end: u64) -> Window {
    let latest = busy.until_unix_ns.saturating_add(length(busy).max(2) / 2);
    Window::new(busy.since_unix_ns, end.clamp(busy.until_unix_ns, latest))
}
