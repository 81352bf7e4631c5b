//! Streaming a recording's tables into totals and plots.

use foldhash::HashSet;
use ringtap_analysis::read_error;
use ringtap_reader::{ActivityKind, Window};
use ringtap_recording::{
    DEVICE_EXECUTION, DeviceKernelRow, EventRow, EventTotalsRow, GroupRow, KernelRow, LossRow,
    ProcessRow, Record, Recording, Table, TimelineRow, Timestamp, ValueRow,
};

use super::losses::{Losses, NIXL_DROPPED};
use super::problems::Problems;
use super::scope::{Part, Recorded, Scope};
use crate::figures::grid::{MINUTE, Marks, common, length};
use crate::figures::plots::{Kind, Plots, Sample};
use crate::figures::readings::Reading;
use crate::figures::totals::{Choice, Key, Totals};

/// The kernels that count sends and receives, which the figures of groups leave out.
const POINT_TO_POINT: [&str; 2] = ["send", "recv"];
const HISTOGRAM: [&str; 3] = ["interval_start", "bucket_lows", "bucket_counts"];

pub struct Tables<'a> {
    pub recordings: &'a [Recording],
    pub scope: &'a Scope,
    pub problems: &'a mut Problems,
}

fn span(start: Timestamp, end: Timestamp) -> Window {
    Window::new(start.min(end).unix_ns(), end.unix_ns())
}

impl Tables<'_> {
    /// Passes each row of the scope's intervals to `visit`. A file that can't be read is skipped.
    fn visit<T: Record>(
        &mut self,
        table: Table,
        columns: &[&'static str],
        mut visit: impl FnMut(&Recorded, T),
    ) {
        let Some(period) = self.scope.recorded_period() else { return };
        // A ring's first poll can come just before its first interval.
        let period = Window::new(period.since_unix_ns.saturating_sub(MINUTE), period.until_unix_ns);
        let columns = [columns, &["ring_id"]].concat();
        for Part { recording, host, window } in &self.scope.parts {
            let scan = self.recordings[*recording].scan::<T>(table, common(period, window.times()));
            let batches = scan
                .of_host(host)
                .only(&columns)
                .filter_map(|it| self.problems.check(it.map_err(read_error)));
            for row in batches.flat_map(|batch| batch.rows) {
                let id = row.origin().ring_id;
                let at = row.observed_at().unix_ns();
                // A recorder publishes the status last, so any later rows may be incomplete.
                if let Some(ring) = self.scope.recorded.get(&id)
                    && ring.recording == *recording
                    && at <= ring.period.until_unix_ns
                    && window.contains(&id, at)
                {
                    visit(ring, row);
                }
            }
        }
    }

    /// Adds everything but the histograms, which are slow to decode.
    pub fn add_totals(&mut self, totals: &mut Totals) {
        let columns = ["kernel", "row_name", "executions", "failed", "total_ns"];
        self.visit(Table::Kernels, &columns, |_, row: KernelRow| {
            totals.add_row_name(&row.row_name);
            let key = Key::kernel(&row.kernel);
            totals
                .kernels
                .update(key, |it| it.add(row.executions, row.failed, row.total_ns.into()));
        });
        self.visit(Table::DeviceKernels, &["kernel"], |_, row: DeviceKernelRow| {
            totals.kernels.update(Key::kernel(&row.kernel), |it| it.is_on_device = true);
        });
        let columns = ["category", "event_name", "count", "sum"];
        self.visit(Table::Events, &columns, |_, row: EventTotalsRow| {
            if !totals.repeats_kernel(&row.event_name) {
                let key = Key::event(&row.category, &row.event_name);
                totals.events.update(key, |it| it.add(row.count, 0, row.sum));
            }
        });
        let columns = ["rank", "name", "count", "last", "last_unix_ns"];
        self.visit(Table::Values, &columns, |_, row: ValueRow| {
            let last = Reading { unix_ns: row.last_unix_ns, rank: row.rank, value: row.last };
            totals.values.update(row.name, |it| it.add(row.count, last));
        });
    }

    /// Marks the intervals that are too long to say when anything in them happened.
    pub fn mark_outages(&mut self, gaps: &mut Marks) {
        let longest = self.scope.cadence.longest();
        self.visit(Table::Status, &["interval_start"], |_, row: ProcessRow| {
            let span = span(row.interval_start, row.observed_at);
            if length(span) > longest {
                gaps.add(span);
            }
        });
    }

    pub fn add_losses(&mut self, totals: &Totals, losses: &mut Losses, marks: &mut Marks) {
        self.visit(Table::Loss, &["interval_start", "what", "count"], |_, row: LossRow| {
            losses.add(&row.what, row.count.map(|count| count.0.into()));
            marks.add(span(row.interval_start, row.observed_at));
        });
        if totals.events.known.keys().any(|key| &*key.name == NIXL_DROPPED) {
            self.visit(
                Table::Events,
                &["interval_start", "event_name", "sum"],
                |_, row: EventTotalsRow| {
                    if &*row.event_name == NIXL_DROPPED && row.sum > 0 {
                        losses.add_dropped_by_nixl(row.sum);
                        marks.add(span(row.interval_start, row.observed_at));
                    }
                },
            );
        }
    }

    /// Adds the intervals' figures to `plots`, and the histograms of what is listed to `totals`.
    pub fn add_intervals(&mut self, choice: &Choice, totals: &mut Totals, plots: &mut Plots) {
        let lists =
            [&choice.listed_kernels, &choice.listed_events, &choice.plotted, &choice.compared];
        let wanted = HashSet::from_iter(lists.into_iter().flatten());
        let longest = self.scope.cadence.longest();
        let columns =
            [&HISTOGRAM[..], &["kernel", "executions", "total_ns", "min_ns", "max_ns"]].concat();
        self.visit(Table::Kernels, &columns, |ring, row: KernelRow| {
            let span = span(row.interval_start, row.observed_at);
            let is_placed = length(span) <= longest;
            let key = Key::kernel(&row.kernel);
            if wanted.contains(&key) {
                let values = row.latency();
                if is_placed {
                    plots.add_interval(&key, ring.member.who, span, &values);
                }
                totals.kernels.update(key, |total| total.values.merge(&values));
            }
            if is_placed && POINT_TO_POINT.contains(&&*row.kernel) {
                plots.add_waits(ring.member.who, span, row.executions, row.total_ns);
            }
        });
        let columns = [&HISTOGRAM[..], &["category", "event_name", "sum", "min", "max"]].concat();
        self.visit(Table::Events, &columns, |ring, row: EventTotalsRow| {
            let span = common(span(row.interval_start, row.observed_at), ring.period);
            let key = Key::event(&row.category, &row.event_name);
            if wanted.contains(&key) {
                let values = row.values();
                if length(span) <= longest {
                    plots.add_interval(&key, ring.member.who, span, &values);
                }
                totals.events.update(key, |total| total.values.merge(&values));
            }
        });
        let columns = ["interval_start", "collectives", "total_ns"];
        self.visit(Table::Groups, &columns, |ring, row: GroupRow| {
            let span = span(row.interval_start, row.observed_at);
            if length(span) <= longest {
                plots.add_waits(ring.member.who, span, row.collectives, row.total_ns);
            }
        });
        self.visit(Table::Values, ValueRow::COLUMNS, |_, row: ValueRow| {
            let span = span(row.interval_start, row.observed_at);
            if let Some(readings) = plots.values.get_mut(&row.name) {
                readings.add_interval(span, &row, length(span) > longest);
            }
        });
    }

    /// Passes on each execution, collective and reading of the timeline.
    pub fn visit_samples(&mut self, mut visit: impl FnMut(Sample)) {
        let columns = ["kind", "name", "start_unix_ns", "duration_ns", "value"];
        self.visit(Table::Timeline, &columns, |ring, row: TimelineRow| {
            let kind = match (&*row.kind, row.value) {
                (_, Some(value)) => Kind::Reading(value),
                (kind, _) if kind == ActivityKind::Collective.name() => Kind::Collective,
                (kind, _) if kind == ActivityKind::Execution.name() => Kind::Execution,
                (DEVICE_EXECUTION, _) => Kind::Execution,
                _ => return,
            };
            if let Some(start) = row.start_unix_ns {
                let span = Window::new(start, start.saturating_add(row.duration_ns));
                visit(Sample { name: row.name, kind, span, who: ring.member.who });
            }
        });
    }

    /// Adds each event at the time of the poll that read it, unless it is older than the recording.
    pub fn add_rows(&mut self, plots: &mut Plots) {
        self.visit(
            Table::Rows,
            &["backlog", "category", "event_name", "value"],
            |ring, row: EventRow| {
                let key = Key::event(&row.category, &row.event_name);
                if !row.backlog {
                    plots.add_one(
                        &key,
                        ring.member.who,
                        span(row.observed_at, row.observed_at),
                        row.value.0,
                    );
                } else if let Some(trend) = plots.trends.get_mut(&key) {
                    trend.untimed += 1;
                }
            },
        );
    }
}
