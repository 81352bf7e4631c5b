//! Choosing the period that the plots cover, and filling them at the best resolution that the sources have.

use ringtap_reader::Window;

use super::losses::Losses;
use super::recorded::Tables;
use super::rings::{History, with_some_silence};
use crate::figures::grid::{Marks, length};
use crate::figures::plots::Plots;
use crate::figures::totals::{Choice, Key, Totals};

/// A recording with fewer intervals than this is drawn from its timeline and its rows.
const FEW_INTERVALS: u64 = 40;
/// That is not worth the time with more records than this.
const MOST_FINE_RECORDS: u64 = 20_000_000;

pub struct OverTime {
    pub period: Window,
    pub plots: Plots,
    /// The times for which the recordings have no figures of their own.
    pub gaps: Vec<Window>,
    pub loss: Vec<Window>,
    /// Whether newer records have replaced the oldest ones in some ring.
    pub has_wrapped: bool,
}

impl OverTime {
    /// Returns `None` if nothing has a time.
    pub fn read(
        tables: &mut Tables,
        history: &History,
        choice: &Choice,
        totals: &mut Totals,
        losses: &mut Losses,
    ) -> Option<Self> {
        let scope = tables.scope;
        let peers = scope.peers.len();
        let recorded = recorded_period(tables, totals);
        let period = recorded.into_iter().chain(history.period()).reduce(Window::union)?;
        let mut gaps = Marks::new(period);
        let mut loss = Marks::new(period);
        let fine = |count: &dyn Fn(&Key) -> u64| {
            let mut plots =
                Plots::fine(choice, period, peers, |key| count(key) / peers.max(1) as u64);
            history.add_to(&mut plots);
            plots
        };
        let plots = if recorded.is_some() {
            let mut plots = Plots::coarse(choice, period, scope.cadence.usual(), peers);
            history.add_to(&mut plots);
            tables.add_intervals(choice, totals, &mut plots);
            tables.add_losses(totals, losses, &mut loss);
            tables.mark_outages(&mut gaps);
            mark_idle_times(tables, history, &mut gaps);
            cut_backlogs(tables, choice, &mut plots);
            if is_short(tables, period, totals) {
                let mut finer = fine(&|key| totals.of(key).count);
                tables.visit_samples(|sample| finer.add_sample(&sample));
                if choice.plotted.iter().any(|key| key.category.is_some()) {
                    tables.add_rows(&mut finer);
                }
                refine(&mut plots, finer, totals);
            }
            plots
        } else {
            fine(&|key| history.count(key, period))
        };
        let has_wrapped = history.has_wrapped();
        Some(Self { period, plots, gaps: gaps.spans(), loss: loss.spans(), has_wrapped })
    }
}

/// A ring's first interval reaches back to the ring's creation, which can be long before the recorder began.
/// A ring that had died by then has only that interval, and only its timeline says when it was busy.
fn recorded_period(tables: &mut Tables, totals: &Totals) -> Option<Window> {
    let scope = tables.scope;
    let whole = scope.recorded_period()?;
    if !scope.cadence.is_steady()
        && totals.events.known.is_empty()
        && is_short(tables, whole, totals)
    {
        let mut busy = None::<Window>;
        tables.visit_samples(|it| busy = Some(busy.map_or(it.span, |busy| busy.union(it.span))));
        if let Some(busy) = busy.filter(|busy| busy.overlaps(whole)) {
            return Some(with_some_silence(busy, whole.until_unix_ns));
        }
    }
    let longest = scope.cadence.longest();
    let watched = scope.recorded.values().map(|ring| match length(ring.first_interval) > longest {
        true => Window::new(ring.first_interval.until_unix_ns, ring.period.until_unix_ns),
        false => ring.period,
    });
    watched.filter(|&period| length(period) > 0).reduce(Window::union).or(Some(whole))
}

fn is_short(tables: &Tables, period: Window, totals: &Totals) -> bool {
    let all = totals.kernels.known.values().chain(totals.events.known.values());
    let records = all.map(|total| total.count).fold(0, u64::saturating_add);
    length(period) / FEW_INTERVALS < tables.scope.cadence.usual() && records <= MOST_FINE_RECORDS
}

/// Marks the times at which no ring was recorded, such as those between two runs.
fn mark_idle_times(tables: &Tables, history: &History, gaps: &mut Marks) {
    let rings = tables.scope.recorded.values().map(|ring| ring.period);
    let mut periods = Vec::from_iter(rings.chain(history.period()));
    periods.sort_by_key(|period| period.since_unix_ns);
    let mut covered_until = None::<u64>;
    for period in periods {
        if let Some(until) = covered_until.filter(|&until| until < period.since_unix_ns) {
            gaps.add(Window::new(until, period.since_unix_ns));
        }
        covered_until = covered_until.max(Some(period.until_unix_ns));
    }
}

/// The first interval of a NIXL ring that was there before the recorder also has all its older events.
fn cut_backlogs(tables: &Tables, choice: &Choice, plots: &mut Plots) {
    let Some(whole) = tables.scope.recorded_period() else { return };
    let of_nixl = tables.scope.recorded.values().filter(|ring| ring.member.is_nixl);
    let soon = whole.since_unix_ns.saturating_add(tables.scope.cadence.usual());
    for first in of_nixl.map(|ring| ring.first_interval).filter(|it| it.since_unix_ns < soon) {
        for key in choice.plotted.iter().filter(|key| key.category.is_some()) {
            // An interval ends a little after the round time at which the next slice begins.
            plots.cut(key, first.until_unix_ns - length(first) / 10);
        }
    }
}

/// Takes each finer plot that has nearly everything that the totals count. The timeline lacks what was
/// lost or removed, and executions that were recorded with no time.
fn refine(plots: &mut Plots, finer: Plots, totals: &Totals) {
    let is_whole = |count: u64, total: u64| count >= total - total / 20;
    let mut are_all_whole = true;
    for (key, mut trend) in finer.trends {
        if !is_whole(trend.count() + trend.untimed, totals.of(&key).count) {
            are_all_whole = false;
            let coarse = &plots.trends[&key];
            if trend.count() == 0 || coarse.percentile(50.0).iter().flatten().count() > 1 {
                continue;
            }
            trend.whole_from = u64::MAX;
        }
        plots.trends.insert(key, trend);
    }
    for (name, readings) in finer.values {
        if is_whole(readings.count, totals.values.known[&name].count)
            && readings.non_finite >= plots.values[&name].non_finite
        {
            plots.values.insert(name, readings);
        }
    }
    if are_all_whole {
        plots.waits = finer.waits;
        plots.work = finer.work;
    }
}
