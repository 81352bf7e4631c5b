//! Reads Chrome trace JSON, which is also what PyTorch's profiler writes.
//!
//! Its slices have no ids and no parents. A file is one trace, and its slices get their parents once
//! all of them have been read. Only ringtap's own export of spans has ids, and it keeps them.

mod finish;
mod parents;

use std::collections::HashMap;

use ringtap_model::spans::{SpanEvent, SpanRecord, SpanStatus};

use super::collected::{Collected, Line, event_bytes, no_valid, quoted};
use super::json::Object;
use super::{ImportError, conventions, ids};

/// Times may be negative until the file's base time is known, so they are kept with this added.
const TIME_BIAS: i64 = 1 << 62;
/// What a slice needs besides its span, until the file has been read.
const BYTES_PER_SLICE: usize = 100;
const BYTES_PER_TRACK: usize = 400;

/// The phases of flows, samples, snapshots and other events that are no spans.
const IGNORED_PHASES: [&str; 16] =
    ["s", "t", "f", "P", "N", "O", "D", "v", "V", "c", "(", ")", "=", "T", "p", "d"];
/// The categories of the slices in which a GPU is busy. Older versions of PyTorch wrote the last two.
const DEVICE_WORK: [&str; 5] = ["kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"];
/// The categories of the slices that PyTorch draws on a GPU, but which repeat what the host did.
const DEVICE_NOTES: [&str; 2] = ["gpu_user_annotation", "cuda_sync"];
const PYTORCH_HOST: [&str; 5] =
    ["cpu_op", "user_annotation", "python_function", "cuda_runtime", "operator"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It nests with the other slices of its thread.
    Nested,
    /// It may overlap anything.
    Async,
    DeviceWork,
    DeviceNote,
    /// The time for which PyTorch's profiler ran.
    Window,
    /// It has the ids that ringtap exported.
    Exported,
}

#[derive(Debug)]
struct Slice {
    /// The index of its span among all that have been collected.
    span: usize,
    track: u32,
    role: Role,
    /// PyTorch's number of the runtime call that it is or that launched it, or 0.
    call: u64,
    /// PyTorch's number of the operator that it is or that it belongs to, or 0.
    operator: u64,
}

/// One thread of one process, or one stream of one device.
#[derive(Debug, Default)]
struct Track {
    pid: String,
    tid: String,
    name: String,
    /// The spans that have begun and not ended, the innermost last.
    open: Vec<usize>,
}

/// The events of one file.
#[derive(Debug, Default)]
pub(super) struct Chrome {
    slices: Vec<Slice>,
    /// Instants and counters, with their tracks.
    moments: Vec<(u32, SpanEvent)>,
    tracks: Vec<Track>,
    track_numbers: HashMap<(String, String), u32>,
    /// The asynchronous spans that have not ended, by their process, category, id and name.
    open_async: HashMap<[String; 4], Vec<usize>>,
    /// The text of the arguments that name each process.
    processes: HashMap<String, String>,
    base_ns: u64,
    host: String,
    rank: Option<u64>,
    is_pytorch: bool,
    /// Whether `ringtap timeline` or `ringtap trace export` wrote the file.
    is_ours: bool,
    /// Whether the category `kernel` is known to mean a GPU's kernel.
    has_devices: bool,
}

impl Chrome {
    /// Takes what the members beside the events say about the whole file.
    pub(super) fn describe(&mut self, members: &Object) {
        let origin = members.get("otherData").object().get("origin_unix_ns").whole();
        self.is_ours = origin.is_some();
        self.base_ns = origin.or(members.get("baseTimeNanoseconds").whole()).unwrap_or(0);
        self.is_pytorch |= members.has("schemaVersion");
        self.host = members.text("host_name").into();
        self.rank = members.get("distributedInfo").object().get("rank").whole();
    }

    pub(super) fn add(
        &mut self,
        event: &Object,
        line: Line,
        collected: &mut Collected,
    ) -> Result<(), ImportError> {
        let track = self.track_of(event, collected)?;
        let problem = match &*event.get("ph").word() {
            "M" => return self.add_metadata(event, track, collected),
            "i" | "I" | "n" | "R" | "C" => return self.add_moment(event, track, collected),
            phase @ ("X" | "B" | "b" | "S") => match self.parse_slice(event, track, collected) {
                Ok((span, slice)) => return self.add_slice(event, phase, span, slice, collected),
                Err(problem) => problem,
            },
            phase @ ("E" | "e" | "F") => match self.end_slice(event, phase, track, collected) {
                Ok(span) => return collected.extend(span, event.get("args").object().attributes()),
                Err(problem) => problem,
            },
            // Chrome ends its list with an empty object.
            _ if event.members().next().is_none() => return Ok(()),
            phase if IGNORED_PHASES.contains(&phase) => return Ok(()),
            _ => no_valid(&event.text("name"), "ph"),
        };
        collected.skip_span(line, problem);
        Ok(())
    }

    fn track_of(&mut self, event: &Object, collected: &mut Collected) -> Result<u32, ImportError> {
        let key = (event.get("pid").word(), event.get("tid").word());
        if let Some(&number) = self.track_numbers.get(&key) {
            return Ok(number);
        }
        collected.charge(BYTES_PER_TRACK + 2 * (key.0.len() + key.1.len()))?;
        let number = self.tracks.len() as u32;
        self.tracks.push(Track { pid: key.0.clone(), tid: key.1.clone(), ..Track::default() });
        self.track_numbers.insert(key, number);
        Ok(number)
    }

    fn add_metadata(
        &mut self,
        event: &Object,
        track: u32,
        collected: &mut Collected,
    ) -> Result<(), ImportError> {
        let track = &mut self.tracks[track as usize];
        let arguments = event.get("args");
        match &*event.text("name") {
            "process_name" => drop(self.processes.insert(track.pid.clone(), arguments.0.into())),
            "thread_name" => track.name = arguments.object().text("name").into(),
            _ => return Ok(()),
        }
        collected.charge(arguments.0.len())
    }

    fn add_moment(
        &mut self,
        event: &Object,
        track: u32,
        collected: &mut Collected,
    ) -> Result<(), ImportError> {
        let Some(time) = biased_time(event) else { return Ok(()) };
        let mut moment = SpanEvent::default();
        moment.name = event.text("name").into();
        moment.unix_ns = time;
        moment.attributes = event.get("args").object().attributes();
        collected.charge(2 * size_of::<SpanEvent>() + event_bytes(&moment))?;
        match self.slices.last() {
            // ringtap exports a span's events right after it, and they may lie outside its time.
            Some(slice) if slice.role == Role::Exported && slice.track == track => {
                collected.spans[slice.span].events.push(moment);
            }
            _ => self.moments.push((track, moment)),
        }
        Ok(())
    }

    fn parse_slice(
        &mut self,
        event: &Object,
        track: u32,
        collected: &Collected,
    ) -> Result<(SpanRecord, Slice), String> {
        let mut span = collected.new_span();
        span.name = event.text("name").into();
        let start = biased_time(event).ok_or_else(|| no_valid(&span.name, "ts"))?;
        let duration = match event.get("dur") {
            duration if duration.is_null() || event.get("ph").word() != "X" => None,
            duration => match duration.micros_as_ns::<i64>() {
                // Perfetto writes this for a slice that never ended.
                Some(-1000) => None,
                Some(ns @ 0..TIME_BIAS) => Some(ns as u64),
                _ => return Err(no_valid(&span.name, "dur")),
            },
        };
        let category = event.text("cat");
        let arguments = event.get("args").object();
        let role = self.role_of(&span.name, &category.trim().to_ascii_lowercase(), &arguments);
        span.attributes = arguments.attributes();
        if role == Role::Exported {
            restore_exported(&mut span, &category)?;
        } else {
            take_timeline_status(&mut span);
            if !category.is_empty() {
                span.attributes.push(("category".into(), category.into_owned().into()));
            }
        }
        if let Role::DeviceWork | Role::DeviceNote = role {
            let device =
                if arguments.has("device") { arguments.get("device") } else { event.get("pid") };
            span.device_id = format!("gpu{}", device.word());
        }
        conventions::set_times(&mut span, start, duration);
        let number = |key| arguments.get(key).whole().unwrap_or(0);
        let operator = number("External id").max(number("external id"));
        Ok((
            span,
            Slice { span: collected.len(), track, role, call: number("correlation"), operator },
        ))
    }

    fn role_of(&mut self, name: &str, category: &str, arguments: &Object) -> Role {
        self.is_pytorch |= PYTORCH_HOST.contains(&category);
        if arguments.has("ringtap.span_id") {
            Role::Exported
        } else if DEVICE_WORK.contains(&category) {
            self.has_devices |= arguments.has("device") || arguments.has("stream");
            // On AMD's GPUs, a barrier is listed among the kernels.
            if name == "Marker" { Role::DeviceNote } else { Role::DeviceWork }
        } else if DEVICE_NOTES.contains(&category) {
            Role::DeviceNote
        } else if category == "trace" && name.starts_with("PyTorch Profiler") {
            Role::Window
        } else {
            Role::Nested
        }
    }

    fn add_slice(
        &mut self,
        event: &Object,
        phase: &str,
        span: SpanRecord,
        mut slice: Slice,
        collected: &mut Collected,
    ) -> Result<(), ImportError> {
        let key = matches!(phase, "b" | "S").then(|| async_key(event));
        let key_bytes = key.iter().flatten().map(|part| 2 * size_of::<String>() + part.len());
        collected.charge(BYTES_PER_SLICE + key_bytes.sum::<usize>())?;
        collected.add(span)?;
        if let Some(key) = key {
            slice.role = if slice.role == Role::Nested { Role::Async } else { slice.role };
            self.open_async.entry(key).or_default().push(slice.span);
        } else if phase == "B" {
            self.tracks[slice.track as usize].open.push(slice.span);
        }
        self.slices.push(slice);
        Ok(())
    }

    /// Ends the slice that `event` belongs to. Returns the index of its span.
    fn end_slice(
        &mut self,
        event: &Object,
        phase: &str,
        track: u32,
        collected: &mut Collected,
    ) -> Result<usize, String> {
        let name = event.text("name");
        let end = biased_time(event).ok_or_else(|| no_valid(&name, "ts"))?;
        let open = match phase {
            "E" => self.tracks[track as usize].open.pop(),
            _ => self.open_async.get_mut(&async_key(event)).and_then(Vec::pop),
        };
        let index = open.ok_or_else(|| format!("the end of {} has no beginning", quoted(&name)))?;
        let span = &mut collected.spans[index];
        span.end_unix_ns = end;
        if span.status == SpanStatus::Unfinished {
            span.status = SpanStatus::Ok;
        }
        Ok(index)
    }
}

fn biased_time(event: &Object) -> Option<u64> {
    let ns =
        event.get("ts").micros_as_ns::<i64>().filter(|ns| ns.unsigned_abs() < TIME_BIAS as u64)?;
    Some((ns + TIME_BIAS) as u64)
}

fn async_key(event: &Object) -> [String; 4] {
    let id = if event.has("id") { "id" } else { "id2" };
    ["pid", "cat", id, "name"].map(|key| event.get(key).word())
}

/// Restores the fields that `ringtap trace export` writes as arguments.
fn restore_exported(span: &mut SpanRecord, category: &str) -> Result<(), String> {
    let keys = ["ringtap.trace_id", "ringtap.span_id", "ringtap.parent_id", "ringtap.message"];
    let [trace, own, parent, message] =
        keys.map(|key| conventions::take(&mut span.attributes, key).unwrap_or_default());
    ids::set(span, [&trace, &own, &parent]).map_err(|key| no_valid(&span.name, key))?;
    span.message = message;
    span.kind = conventions::kind(category).unwrap_or_default();
    conventions::take_tags(span);
    Ok(())
}

/// Restores the status that `ringtap timeline` writes as an argument, and repeats in the name.
fn take_timeline_status(span: &mut SpanRecord) {
    let Some(status) = conventions::take(&mut span.attributes, "ringtap.status") else { return };
    span.status = match &*status {
        "failed" => SpanStatus::Error,
        "open" | "running" => SpanStatus::Open,
        "unobserved" => SpanStatus::Unfinished,
        _ => SpanStatus::Ok,
    };
    if let Some(name) = span.name.strip_suffix(&format!(" ({status})")) {
        span.name = name.into();
    }
}
