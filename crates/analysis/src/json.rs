//! The JSON form of each result, which the command prints and Python reads. The keys are promised.
//!
//! A sum can pass 64 bits, which `serde_json::Value` can't hold, so these serialize directly.

use std::time::{Duration, UNIX_EPOCH};

use ringtap_export::display_name;
use ringtap_model::Role;
use ringtap_model::devices::{DeviceExecution, DeviceKernel};
use ringtap_model::kernels::{Figure, KernelEntry, KernelMetrics};
use ringtap_model::text::non_finite_name;
use ringtap_model::time::Window;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::{Change, DeviceSummary, EventSummary, LatestValue, Loss, OpenExecution, Side};

/// Serializes a kernel's id, the stem of its rows' names, and its figures, as one object.
#[derive(Debug, Clone, Copy)]
pub struct KernelJson<'a>(pub &'a KernelEntry);

/// Serializes [`KernelMetrics::figures`] as one object.
#[derive(Debug, Clone, Copy)]
pub struct MetricsJson<'a>(pub &'a KernelMetrics);

/// Serializes the keys `rank` and `child_of_rank`, as one object.
#[derive(Debug, Clone, Copy)]
pub struct RankJson<'a>(pub &'a Role);

/// Serializes a period as the keys `observed_at`, which is its end, and `interval_ns`. `None` has no keys.
#[derive(Debug, Clone, Copy)]
pub struct PeriodJson(pub Option<Window>);

/// Serializes a process's rank, job, run and parent, as one object. What is not known is null.
pub(crate) struct RoleJson<'a>(pub(crate) &'a Role);

impl Serialize for RankJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        add_rank(&mut map, self.0)?;
        map.end()
    }
}

impl Serialize for PeriodJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        add_period(&mut map, self.0)?;
        map.end()
    }
}

fn add_period<M: SerializeMap>(map: &mut M, period: Option<Window>) -> Result<(), M::Error> {
    let Some(Window { since_unix_ns, until_unix_ns }) = period else { return Ok(()) };
    let end = UNIX_EPOCH + Duration::from_nanos(until_unix_ns);
    map.serialize_entry("observed_at", &humantime::format_rfc3339_micros(end).to_string())?;
    map.serialize_entry("interval_ns", &until_unix_ns.saturating_sub(since_unix_ns))
}

impl Serialize for RoleJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        add_role(&mut map, self.0)?;
        map.end()
    }
}

fn add_rank<M: SerializeMap>(map: &mut M, role: &Role) -> Result<(), M::Error> {
    map.serialize_entry("rank", &role.rank)?;
    map.serialize_entry("child_of_rank", &role.child_of_rank)
}

pub(crate) fn add_role<M: SerializeMap>(map: &mut M, role: &Role) -> Result<(), M::Error> {
    add_rank(map, role)?;
    map.serialize_entry("local_rank", &role.local_rank)?;
    map.serialize_entry("world_size", &role.world_size)?;
    map.serialize_entry("job", &Some(&role.job).filter(|job| !job.is_empty()))?;
    map.serialize_entry("run", &Some(&role.run).filter(|run| !run.is_empty()))?;
    map.serialize_entry("attempt", &role.known_attempt())?;
    map.serialize_entry("parent_pid", &role.parent_pid)
}

/// Serializes a value's reading as a number, or as a string if JSON has no number for it.
pub(crate) struct ReadingJson(pub(crate) f64);

impl Serialize for ReadingJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match non_finite_name(self.0) {
            Some(name) => serializer.serialize_str(name),
            None => serializer.serialize_f64(self.0),
        }
    }
}

impl Serialize for LatestValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("ring", &self.ring)?;
        map.serialize_entry("name", &self.reading.name)?;
        map.serialize_entry("value", &ReadingJson(self.reading.value))?;
        map.serialize_entry("recorded_at_unix_ns", &self.reading.unix_ns)?;
        add_rank(&mut map, &self.role)?;
        map.end()
    }
}

impl Serialize for OpenExecution {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let activity = &self.activity;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("ring", &self.ring)?;
        map.serialize_entry("name", &*activity.name)?;
        map.serialize_entry("thread_id", &activity.thread.id)?;
        map.serialize_entry("thread_name", &*activity.thread.name)?;
        map.serialize_entry("start_unix_ns", &activity.start_unix_ns)?;
        map.serialize_entry("duration_ns", &activity.duration_ns)?;
        map.serialize_entry("at_least", &self.at_least)?;
        add_rank(&mut map, &self.role)?;
        map.serialize_entry("display_name", &display_name(&activity.name))?;
        map.end()
    }
}

impl Serialize for DeviceSummary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("ring", &self.ring)?;
        map.serialize_entry("device", &self.name)?;
        map.serialize_entry("busy_share", &self.busy_share())?;
        map.serialize_entry("busy_ns", &self.busy_ns)?;
        map.serialize_entry("window_ns", &self.window_ns)?;
        map.serialize_entry("executions", &self.executions())?;
        map.serialize_entry("failed", &self.failed())?;
        map.serialize_entry("in_flight", &self.in_flight)?;
        map.serialize_entry("unobserved", &self.unobserved())?;
        map.serialize_entry("dropped_records", &self.dropped_records)?;
        map.serialize_entry("bytes_in_use", &self.bytes_in_use)?;
        map.serialize_entry("peak_bytes", &self.peak_bytes)?;
        add_rank(&mut map, &self.role)?;
        map.serialize_entry("kernels", &Vec::from_iter(self.kernels.iter().map(DeviceKernelJson)))?;
        let running = self.running.iter().map(|it| RunningJson(it, self.at_least));
        map.serialize_entry("running", &Vec::from_iter(running))?;
        map.end()
    }
}

/// An execution, and whether it may have run for longer.
struct RunningJson<'a>(&'a DeviceExecution, bool);

impl Serialize for RunningJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("kernel_id", &*self.0.name)?;
        map.serialize_entry("display_name", &display_name(&self.0.name))?;
        map.serialize_entry("stream", &self.0.stream)?;
        map.serialize_entry("duration_ns", &self.0.duration_ns)?;
        map.serialize_entry("at_least", &self.1)?;
        map.end()
    }
}

struct DeviceKernelJson<'a>(&'a DeviceKernel);

impl Serialize for DeviceKernelJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let kernel = self.0;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("kernel_id", &*kernel.name)?;
        map.serialize_entry("display_name", &display_name(&kernel.name))?;
        map.serialize_entry("executions", &kernel.executions)?;
        map.serialize_entry("failed", &kernel.failed)?;
        map.serialize_entry("unobserved", &kernel.unobserved)?;
        map.serialize_entry("total_ns", &kernel.total_ns)?;
        map.serialize_entry("bytes", &kernel.bytes)?;
        map.end()
    }
}

impl Serialize for KernelJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("kernel_id", &self.0.id)?;
        map.serialize_entry("row_name", &self.0.row_name)?;
        add_figures(&mut map, &self.0.metrics)?;
        map.serialize_entry("display_name", &display_name(&self.0.id))?;
        map.end()
    }
}

impl Serialize for MetricsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        add_figures(&mut map, self.0)?;
        map.end()
    }
}

fn add_figures<M: SerializeMap>(map: &mut M, metrics: &KernelMetrics) -> Result<(), M::Error> {
    for (name, figure) in metrics.figures() {
        match figure {
            Figure::Whole(whole) => map.serialize_entry(name, &whole)?,
            Figure::Real(real) => map.serialize_entry(name, &real)?,
        }
    }
    Ok(())
}

impl Serialize for Loss {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("lost", &self.known())?;
        map.serialize_entry("loss_unknown", &self.unknown)?;
        map.end()
    }
}

impl Serialize for EventSummary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let values = &self.values;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("category", &self.category.to_string())?;
        map.serialize_entry("event_name", &self.name.to_text())?;
        map.serialize_entry("unit", &self.unit().symbol())?;
        map.serialize_entry("count", &values.count())?;
        map.serialize_entry("sum", &values.sum())?;
        map.serialize_entry("min", &values.min())?;
        map.serialize_entry("mean", &values.mean())?;
        map.serialize_entry("max", &values.max())?;
        for (key, percent) in [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p999", 99.9)] {
            map.serialize_entry(key, &values.percentile(percent))?;
        }
        map.end()
    }
}

impl Serialize for Change<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(category) = self.category {
            map.serialize_entry("type", "event")?;
            map.serialize_entry("category", &category.to_string())?;
            map.serialize_entry("event_name", &self.name)?;
        } else {
            map.serialize_entry("type", "kernel")?;
            map.serialize_entry("kernel_id", &self.name)?;
            map.serialize_entry("display_name", &display_name(&self.name))?;
        }
        map.serialize_entry("verdict", self.verdict().name())?;
        map.serialize_entry("mean_ratio", &self.ratio())?;
        map.serialize_entry("before", &self.before)?;
        map.serialize_entry("after", &self.after)?;
        map.end()
    }
}

impl Serialize for Side<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let lost = self.loss.known().map(|lost| u64::try_from(lost).unwrap_or(u64::MAX));
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &self.values.count())?;
        map.serialize_entry("mean", &self.values.mean())?;
        map.serialize_entry("p50", &self.values.percentile(50.0))?;
        map.serialize_entry("p99", &self.values.percentile(99.0))?;
        map.serialize_entry("lost", &lost)?;
        map.serialize_entry("loss_unknown", &self.loss.unknown)?;
        add_period(&mut map, self.period)?;
        map.end()
    }
}
