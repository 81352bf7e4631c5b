use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use ringtap_core::directory::{is_eviction_record, is_unfinished};
use ringtap_core::header::MAX_CAPACITY;
use ringtap_core::heap::MAX_LANES;
use ringtap_core::kernels::MAX_KERNELS;

use crate::{Error, Mode, TraceOptions};

/// A file name may have 255 bytes, and a restart may append `.first` to a ring's name.
const MAX_NAME_LEN: usize = 249;
const MAX_LABELS: usize = 16;
const MAX_LABEL_BYTES: usize = 2048;
const DEFAULT_MAX_KERNELS: u32 = 4096;
const DEFAULT_LANE_ROWS: u64 = 4096;
const MAX_LANE_ROWS: u64 = 1 << 22;
const TIMELINE_RECORDS: RangeInclusive<u64> = 16..=1 << 20;

/// The settings of a ring: where it is created, and how it behaves. The values are checked when the
/// ring is created.
///
/// ```no_run
/// use ringtap_writer::{Mode, Options, SpscWriter};
///
/// let options = Options::from_env()?.mode(Mode::Overwrite).label("rank", "3");
/// let writer = SpscWriter::create(&options)?;
/// # Ok::<(), ringtap_writer::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(crate) enabled: bool,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) name: Option<OsString>,
    pub(crate) capacity: u64,
    pub(crate) mode: Mode,
    pub(crate) permissions: u32,
    pub(crate) budget: Option<u64>,
    pub(crate) evict: bool,
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) rank: Option<(u32, u32)>,
    pub(crate) lanes: bool,
    pub(crate) lane_rows: Option<u64>,
    pub(crate) max_lanes: u32,
    pub(crate) timeline_records: u64,
    pub(crate) max_kernels: Option<u32>,
    pub(crate) kernel_rows: bool,
    pub(crate) tracing: TraceOptions,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            enabled: true,
            directory: None,
            name: None,
            capacity: 32_768,
            mode: Mode::Drop,
            permissions: 0o600,
            budget: None,
            evict: true,
            labels: Vec::new(),
            rank: None,
            lanes: false,
            lane_rows: None,
            max_lanes: 64,
            timeline_records: 2048,
            max_kernels: None,
            kernel_rows: true,
            tracing: TraceOptions::default(),
        }
    }
}

impl Options {
    /// Returns the default options, ignoring the environment. See also [`Options::from_env`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether the writer is enabled, as it is by default. With `false`, creating a writer
    /// returns a disabled writer and touches no file.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Sets the ring's directory, which is created if it is missing. The default is
    /// `/dev/shm/ringtap-<uid>`.
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Sets the ring's file name, which may have up to 249 bytes. The default is
    /// `<program>-<pid>-<random>`.
    pub fn name(self, name: impl Into<OsString>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Appends `-<pid>` to the name, if one is set, so that processes with the same options get
    /// different names.
    pub fn for_this_process(mut self) -> Self {
        if let Some(name) = &mut self.name {
            name.push(format!("-{}", std::process::id()));
        }
        self
    }

    /// Sets both the directory and the name, from the path of the ring's file.
    pub fn path(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        match (path.parent(), path.file_name()) {
            (Some(directory), Some(name)) if !names_directory => {
                self.directory(directory).name(name)
            }
            // The path has no file name. Validation will reject it as a name.
            _ => self.name(path),
        }
    }

    /// Sets the number of slots, which must be a power of two from 2 to 2^28. The default is
    /// 32,768.
    ///
    /// Each slot takes 48 bytes. The ring holds `capacity - 1` events.
    pub fn capacity(self, capacity: u64) -> Self {
        Self { capacity, ..self }
    }

    /// Sets what happens when the ring is full. By default, new events are dropped.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Sets the file's permissions, regardless of the umask. The default is `0o600`.
    ///
    /// Watching a ring needs read permission, and consuming it needs write permission too.
    pub fn permissions(self, permissions: u32) -> Self {
        Self { permissions, ..self }
    }

    /// Sets how many bytes all the rings in the directory may use together. The default is half of
    /// the directory's file system.
    pub fn budget(self, bytes: u64) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// Sets whether dead rings that have unread rows, or whose runs failed, may be evicted to make
    /// room for this ring. By default they may. With `false`, creating the ring fails instead.
    pub fn evict(self, evict: bool) -> Self {
        Self { evict, ..self }
    }

    /// Adds a label that describes the writer to its readers, replacing any label with the same
    /// key. There may be up to 16 labels, with 2,048 bytes in total.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        self.labels.retain(|(other, _)| *other != key);
        self.labels.push((key, value.into()));
        self
    }

    /// Sets the process's rank, and the number of ranks in its job. By default they come from the
    /// variables of torchrun, Open MPI, MPICH or Slurm. A label with the key `rank` overrides both.
    pub fn rank(self, rank: u32, world_size: u32) -> Self {
        Self { rank: Some((rank, world_size)), ..self }
    }

    /// Sets whether each thread's rows go to its own lane, so that threads never slow each other
    /// down. By default they don't, and all rows are in one version 2 ring, in insertion order.
    ///
    /// With lanes, each thread's rows keep their order, but there is no order between threads.
    /// NIXL's reader does not see the rows in lanes. An [`SpscWriter`](crate::SpscWriter) ignores
    /// this option, and kernel totals and spans use lanes regardless of it.
    pub fn lanes(self, lanes: bool) -> Self {
        Self { lanes, ..self }
    }

    /// Sets how many rows each lane holds if [`lanes`](Self::lanes) is on, from 1 to 2^22. The default
    /// is an eighth of the [`capacity`](Self::capacity), but at least 4,096. Each row takes 48 bytes.
    pub fn lane_rows(self, rows: u64) -> Self {
        Self { lane_rows: Some(rows), ..self }
    }

    /// Sets how many threads can have a lane at once, up to 1,024. The default is 64.
    ///
    /// A lane takes space only once a thread uses it. Further threads record more slowly and have no
    /// timeline, but their totals are just as exact.
    pub fn max_lanes(self, max_lanes: u32) -> Self {
        Self { max_lanes, ..self }
    }

    /// Sets how many executions, marks and values each lane's timeline has room for. It must be a
    /// power of two from 16 to 2^20, and the default is 2,048. Each record takes 24 bytes.
    pub fn timeline_records(self, records: u64) -> Self {
        Self { timeline_records: records, ..self }
    }

    /// Sets how many kernels get totals of their own, up to 16,384. Further kernels are summed under
    /// `(other)`.
    ///
    /// Room for this many is reserved when the ring is created, at 2,304 bytes each. By default the
    /// limit is 4,096, and the room for all but 128 of those is reserved only as they appear.
    pub fn max_kernels(self, max_kernels: u32) -> Self {
        Self { max_kernels: Some(max_kernels), ..self }
    }

    /// Sets whether recording a kernel also emits rows, as it does by default.
    pub fn kernel_rows(self, kernel_rows: bool) -> Self {
        Self { kernel_rows, ..self }
    }

    /// Changes the service, the sampling or the limits of a [`Tracer`](crate::Tracer).
    pub fn tracing(mut self, change: impl FnOnce(&mut TraceOptions)) -> Self {
        change(&mut self.tracing);
        self
    }

    /// Checks every value. Creating a writer makes the same checks.
    pub fn validate(&self) -> Result<(), Error> {
        let Self { capacity, permissions, .. } = *self;
        if !capacity.is_power_of_two() || !(2..=MAX_CAPACITY).contains(&capacity) {
            let nearest = capacity.clamp(2, MAX_CAPACITY).next_power_of_two();
            let problem =
                format!("{capacity} is not a power of two from 2 to {MAX_CAPACITY}; try {nearest}");
            return Err(Error::setting("capacity", problem));
        }
        if permissions & !0o066 != 0o600 {
            let problem =
                format!("{permissions:o} is not 600 plus read or write for group and others");
            return Err(Error::setting("permissions", problem));
        }
        if self.kernel_limit() > MAX_KERNELS {
            let problem = format!("{} is past the limit of {MAX_KERNELS}", self.kernel_limit());
            return Err(Error::setting("max_kernels", problem));
        }
        self.validate_lanes()?;
        self.tracing.validate()?;
        self.validate_name()?;
        self.validate_labels()
    }

    pub(crate) fn kernel_limit(&self) -> u32 {
        self.max_kernels.unwrap_or(DEFAULT_MAX_KERNELS)
    }

    pub(crate) fn rows_in_a_lane(&self) -> u64 {
        self.lane_rows.unwrap_or((self.capacity / 8).clamp(DEFAULT_LANE_ROWS, MAX_LANE_ROWS))
    }

    fn validate_lanes(&self) -> Result<(), Error> {
        let rows = self.rows_in_a_lane();
        let records = self.timeline_records;
        let (setting, problem) = if !(1..=MAX_LANE_ROWS).contains(&rows) {
            ("lane_rows", format!("{rows} is not from 1 to {MAX_LANE_ROWS}"))
        } else if self.max_lanes > MAX_LANES {
            ("max_lanes", format!("{} is past the limit of {MAX_LANES}", self.max_lanes))
        } else if !records.is_power_of_two() || !TIMELINE_RECORDS.contains(&records) {
            let (least, most) = TIMELINE_RECORDS.into_inner();
            ("timeline_records", format!("{records} is not a power of two from {least} to {most}"))
        } else {
            return Ok(());
        };
        Err(Error::setting(setting, problem))
    }

    fn validate_name(&self) -> Result<(), Error> {
        let Some(name) = &self.name else { return Ok(()) };
        let bytes = name.as_encoded_bytes();
        let problem =
            if matches!(bytes, b"" | b"." | b"..") || bytes.contains(&b'/') || bytes.contains(&0) {
                "is not a file name".into()
            } else if bytes.len() > MAX_NAME_LEN {
                format!("has {} bytes, and the limit is {MAX_NAME_LEN}", bytes.len())
            } else if is_unfinished(name) {
                "starts with the prefix that is reserved for unfinished rings".into()
            } else if is_eviction_record(name) {
                "is the name of the eviction record".into()
            } else {
                return Ok(());
            };
        Err(Error::setting("ring name", format!("{name:?} {problem}")))
    }

    fn validate_labels(&self) -> Result<(), Error> {
        let count = self.labels.len();
        let bytes: usize = self.labels.iter().map(|(key, value)| key.len() + value.len()).sum();
        if count > MAX_LABELS || bytes > MAX_LABEL_BYTES {
            let problem = format!(
                "{count} labels have {bytes} bytes, and the limits are {MAX_LABELS} labels and {MAX_LABEL_BYTES} bytes"
            );
            Err(Error::setting("labels", problem))
        } else if self.labels.iter().any(|(key, _)| key.is_empty()) {
            Err(Error::setting("labels", "a key is empty"))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bad_option_is_named() {
        let many = (0..17).fold(Options::new(), |options, key| options.label(key.to_string(), ""));
        for (options, message) in [
            (
                Options::new().capacity(1000),
                "capacity: 1000 is not a power of two from 2 to 268435456; try 1024",
            ),
            (Options::new().capacity(1), "try 2"),
            (Options::new().capacity(u64::MAX), "try 268435456"),
            (Options::new().name("../up"), "ring name: \"../up\" is not a file name"),
            (Options::new().path("rings/"), "is not a file name"),
            (Options::new().name("n".repeat(250)), "has 250 bytes, and the limit is 249"),
            (Options::new().permissions(0o4755), "permissions: 4755"),
            (Options::new().label("", "x"), "a key is empty"),
            (many, "17 labels"),
        ] {
            let error = options.validate().unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
