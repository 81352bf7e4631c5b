//! Gives a file's slices their trace, their processes, their devices and their absolute times.

use std::collections::HashMap;
use std::sync::Arc;

use ringtap_model::spans::{Resource, SpanId, SpanKind, SpanRecord, SpanStatus, TraceId, Value};
use ringtap_model::text::stable_hash;

use super::{Chrome, Role, TIME_BIAS};
use crate::import::collected::Collected;
use crate::import::json::Json;
use crate::import::{ImportError, conventions};

impl Chrome {
    pub(in crate::import) fn finish(
        mut self,
        collected: &mut Collected,
    ) -> Result<(), ImportError> {
        collected.report.is_pytorch |= self.is_pytorch;
        let spans = &mut collected.spans;
        self.end_unfinished(spans);
        self.settle_devices(spans);
        self.assign_ids(spans);
        self.assign_parents(spans);
        self.make_times_absolute(spans);
        self.assign_processes(collected)
    }

    /// A slice that never ended lasted at least until the file's last event.
    fn end_unfinished(&self, spans: &mut [SpanRecord]) {
        let ends = self.slices.iter().map(|slice| spans[slice.span].end_unix_ns);
        let last = ends.chain(self.moments.iter().map(|(_, it)| it.unix_ns)).max().unwrap_or(0);
        for slice in self.slices.iter().filter(|slice| slice.role != Role::Exported) {
            let span = &mut spans[slice.span];
            if span.status == SpanStatus::Unfinished && span.duration_ns() == 0 {
                span.end_unix_ns = last;
            }
        }
    }

    /// Decides which slices keep a device, and gives each device a name of its own.
    fn settle_devices(&mut self, spans: &mut [SpanRecord]) {
        let has_devices = self.has_devices || self.is_pytorch;
        // For each name, the process that has used it, or `None` if several have.
        let mut owners = HashMap::<String, Option<&str>>::new();
        for slice in self.slices.iter_mut().filter(|slice| slice.role != Role::Exported) {
            let span = &mut spans[slice.span];
            let track = &self.tracks[slice.track as usize];
            let stream =
                track.name.rsplit_once(" stream ").filter(|_| !track.name.contains("(thread "));
            if let Some((device, _)) = stream.filter(|_| self.is_ours) {
                slice.role = Role::DeviceWork;
                span.device_id = device.into();
            } else if !has_devices && matches!(slice.role, Role::DeviceWork | Role::DeviceNote) {
                slice.role = Role::Nested;
                span.device_id.clear();
            }
            match slice.role {
                Role::DeviceWork => match owners.get_mut(&span.device_id) {
                    Some(owner) => *owner = owner.filter(|pid| *pid == track.pid),
                    None => drop(owners.insert(span.device_id.clone(), Some(&track.pid))),
                },
                Role::DeviceNote => {
                    span.name =
                        format!("{} (on {})", span.name, std::mem::take(&mut span.device_id));
                }
                _ => {
                    span.thread_id = track.tid.parse().ok().filter(|_| !self.is_ours);
                    continue;
                }
            }
            // The host does not wait for what it launches.
            span.kind = SpanKind::Consumer;
        }
        for slice in self.slices.iter().filter(|slice| slice.role == Role::DeviceWork) {
            let device = &mut spans[slice.span].device_id;
            if owners.get(device) == Some(&None) {
                *device = format!("{device} of process {}", self.tracks[slice.track as usize].pid);
            }
        }
    }

    /// The trace's id depends only on the slices, so it is the same each time that the file is read.
    fn assign_ids(&self, spans: &mut [SpanRecord]) {
        let slices = || self.slices.iter().filter(|slice| slice.role != Role::Exported);
        let hash = |span: &SpanRecord, pid: &str| {
            let SpanRecord { name, start_unix_ns: start, end_unix_ns: end, .. } = span;
            let (base, rank) = (self.base_ns, self.rank);
            stable_hash(format!("{start} {end} {name} {pid} {base} {rank:?}").as_bytes())
        };
        let hashes = slices().map(|it| hash(&spans[it.span], &self.tracks[it.track as usize].pid));
        let trace_id = TraceId(hashes.fold(0, u128::wrapping_add).max(1));
        for (slice, number) in slices().zip(1..) {
            spans[slice.span].trace_id = trace_id;
            spans[slice.span].span_id = SpanId(number);
        }
    }

    /// Adds the file's base time. If times would then be negative, it makes the earliest one zero.
    fn make_times_absolute(&self, spans: &mut [SpanRecord]) {
        let starts = self.slices.iter().map(|slice| spans[slice.span].start_unix_ns);
        let earliest = i128::from(starts.min().unwrap_or(0));
        let shift = (i128::from(self.base_ns) - i128::from(TIME_BIAS)).max(-earliest);
        for slice in &self.slices {
            spans[slice.span].shift(shift.try_into().unwrap_or(i64::MAX));
        }
    }

    fn assign_processes(&self, collected: &mut Collected) -> Result<(), ImportError> {
        // PyTorch draws each GPU as a process, but a file is of the one process that used them.
        let host = self.slices.iter().find(|slice| slice.role == Role::Nested && self.is_pytorch);
        let mut resources = HashMap::<&str, Arc<Resource>>::new();
        for slice in &self.slices {
            let owner =
                host.filter(|_| !matches!(slice.role, Role::Nested | Role::Async | Role::Exported));
            let pid = &self.tracks[owner.unwrap_or(slice).track as usize].pid;
            if !resources.contains_key(&**pid) {
                resources.insert(pid, collected.share(self.resource(pid))?);
            }
            collected.spans[slice.span].resource = resources[&**pid].clone();
        }
        Ok(())
    }

    fn resource(&self, pid: &str) -> Resource {
        let arguments = Json(self.processes.get(pid).map_or("null", |text| text)).object();
        if arguments.has("ringtap.service") {
            let attributes = arguments.get("ringtap.resource").object().attributes();
            return conventions::resource(&arguments.text("ringtap.service"), attributes);
        }
        let attributes = [
            ("host.name", Some(self.host.clone()).filter(|it| !it.is_empty()).map(Value::from)),
            // ringtap's own files number their processes.
            ("process.pid", pid.parse().ok().filter(|_| !self.is_ours).map(Value::Integer)),
            ("ringtap.rank", self.rank.map(Value::from)),
        ];
        let attributes =
            attributes.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
        conventions::resource(&arguments.text("name"), attributes.collect())
    }
}
