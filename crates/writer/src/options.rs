use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ringtap_core::directory::{is_eviction_record, is_unfinished};
use ringtap_core::header::MAX_CAPACITY;
use ringtap_core::kernels::MAX_KERNELS;

use crate::{Error, Mode, TraceOptions};

/// A file name holds 255 bytes, and a restart may add `.first`.
const MAX_NAME_LEN: usize = 249;
const MAX_LABELS: usize = 16;
const MAX_LABEL_BYTES: usize = 2048;

/// Where a ring goes and how it behaves. Values are checked when the ring is made.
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
    pub(crate) max_kernels: u32,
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
            max_kernels: 128,
            kernel_rows: true,
            tracing: TraceOptions::default(),
        }
    }
}

impl Options {
    /// The defaults, whatever the environment says. See also [`Options::from_env`].
    pub fn new() -> Self {
        Self::default()
    }

    /// With `false`, creating a writer gives a disabled one and touches no file.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// The ring's directory, made if it is missing. By default `/dev/shm/ringtap-<uid>`.
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// The ring's file name, of up to 249 bytes. By default `<program>-<pid>-<random>`.
    pub fn name(self, name: impl Into<OsString>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Adds `-<pid>` to the name, if one is set, so that each of several processes gets its own.
    pub fn for_this_process(mut self) -> Self {
        self.name.iter_mut().for_each(|name| name.push(format!("-{}", std::process::id())));
        self
    }

    /// The directory and the name at once.
    pub fn path(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        match (path.parent(), path.file_name()) {
            (Some(directory), Some(name)) if !names_directory => {
                self.directory(directory).name(name)
            }
            _ => self.name(path),
        }
    }

    /// The number of slots: a power of two from 2 to 2^28, and 32,768 by default. The ring holds
    /// one event fewer, and a slot takes 48 bytes.
    pub fn capacity(self, capacity: u64) -> Self {
        Self { capacity, ..self }
    }

    /// What a full ring does. By default it drops the new events.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// The file's permissions, whatever the umask; `0o600` by default. Watching a ring needs read
    /// permission, and consuming it needs write permission too.
    pub fn permissions(self, permissions: u32) -> Self {
        Self { permissions, ..self }
    }

    /// The bytes that the directory's rings may take in all. By default half of its file system.
    pub fn budget(self, bytes: u64) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// Whether dead rings with unread data or a failure may be evicted to make room for this one,
    /// as they are by default. With `false`, creating the ring fails instead.
    pub fn evict(self, evict: bool) -> Self {
        Self { evict, ..self }
    }

    /// Describes the writer to its readers, replacing any label with this key. There may be 16
    /// labels, of 2,048 bytes in all.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        self.labels.retain(|(other, _)| *other != key);
        self.labels.push((key, value.into()));
        self
    }

    /// How many kernels get totals of their own: up to 16,384, and 128 by default. The rest are
    /// summed under `(other)`. Each takes 9,344 bytes of the file.
    pub fn max_kernels(self, max_kernels: u32) -> Self {
        Self { max_kernels, ..self }
    }

    /// Whether each record of a kernel also emits a row, as it does by default.
    pub fn kernel_rows(self, kernel_rows: bool) -> Self {
        Self { kernel_rows, ..self }
    }

    /// Changes the service, the sampling or the limits of a [`Tracer`](crate::Tracer).
    pub fn tracing(mut self, change: impl FnOnce(&mut TraceOptions)) -> Self {
        change(&mut self.tracing);
        self
    }

    /// Checks every value, as creating a writer does.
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
        if self.max_kernels > MAX_KERNELS {
            let problem = format!("{} is past the limit of {MAX_KERNELS}", self.max_kernels);
            return Err(Error::setting("max_kernels", problem));
        }
        self.tracing.validate()?;
        self.validate_name()?;
        self.validate_labels()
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
                "starts as the names of unfinished rings do".into()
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
                "{count} labels of {bytes} bytes, and the limit is {MAX_LABELS} of {MAX_LABEL_BYTES}"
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
