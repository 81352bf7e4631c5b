//! The variables that turn recording on.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringtap_inject::files::{LIBRARY_NAME, PYTHON_DIRECTORY};
use ringtap_model::text::printable_path;
use ringtap_model::time::unix_ns;
use ringtap_writer::Options;
use rustix::fs::Access;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::hook_directory;

/// Each source whose runtime loads one tool, with its name and the variable that names the tool.
const INJECTED: [(Source, &str, &str); 2] = [
    (Source::Nvtx, "NVTX", "NVTX_INJECTION64_PATH"),
    (Source::Cuda, "CUDA", "CUDA_INJECTION64_PATH"),
];
const LAYERS_VARIABLE: &str = "OPENCL_LAYERS";
/// The most launchers that a ring names, counted from the innermost.
const MAX_NESTED_LAUNCHERS: usize = 8;

/// Something that can be recorded with no change to a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// NVTX's ranges and marks.
    Nvtx,
    /// NIXL's own ring.
    Nixl,
    /// PyTorch's collectives.
    Collectives,
    /// The steps of PyTorch's optimizers.
    Optimizer,
    /// Python's uncaught exceptions.
    Exceptions,
    /// OpenCL's kernels, transfers and allocations.
    OpenCl,
    /// CUDA's kernels, copies, graphs and allocations.
    Cuda,
}

impl Source {
    /// Returns the word for it in `RINGTAP_HOOKS`, if the Python hooks can turn it on.
    fn python_hook(self) -> Option<&'static str> {
        match self {
            Self::Nvtx | Self::OpenCl => None,
            Self::Cuda => Some("cuda"),
            Self::Nixl => Some("nixl"),
            Self::Collectives => Some("collectives"),
            Self::Optimizer => Some("optimizer"),
            Self::Exceptions => Some("exceptions"),
        }
    }
}

/// What a job needs in order to be recorded.
#[derive(Debug, Default)]
pub struct Recording {
    /// The variables to set.
    pub variables: Vec<(&'static str, OsString)>,
    /// Sentences that say what won't be recorded, and why.
    pub notices: Vec<String>,
    /// The directory of the job's rings, and the id by which they name this launcher. It is `None` if
    /// there will be no rings.
    pub(crate) rings: Option<(PathBuf, String)>,
    /// The directory in which NIXL has been told to put its rings, if there is one.
    pub(crate) nixl_directory: Option<PathBuf>,
}

impl Recording {
    /// Sets up recording for a job that this process will start. Whatever fails becomes a notice.
    pub fn for_launch(sources: &[Source]) -> Self {
        let mut recording = Self::default();
        let directory = match ring_directory() {
            Ok(Some(directory)) => directory,
            Ok(None) => return recording,
            Err(problem) => {
                recording.notices.push(format!("nothing will be recorded: {problem}"));
                return recording;
            }
        };
        if variable("RINGTAP_DIR").is_some() {
            // The job may change its working directory.
            recording.set("RINGTAP_DIR", &directory);
        }
        let id = new_id();
        recording.set("RINGTAP_RUN", ringtap_writer::shared_run_id().unwrap_or_else(|| id.clone()));
        let outer = env::var("RINGTAP_LAUNCHERS").unwrap_or_default();
        let launchers = [&*id].into_iter().chain(outer.split_terminator(','));
        recording.set(
            "RINGTAP_LAUNCHERS",
            Vec::from_iter(launchers.take(MAX_NESTED_LAUNCHERS)).join(","),
        );
        if sources.contains(&Source::Nixl) {
            recording.turn_on_nixl(&directory);
        }
        if let Err(problem) = recording.add_hooks(sources) {
            let notice = format!(
                "NVTX, devices, PyTorch and Python's exceptions won't be recorded: {problem}"
            );
            recording.notices.push(notice);
        }
        recording.rings = Some((directory, id));
        recording
    }

    /// Sets up recording for jobs that something else will start, perhaps on other hosts.
    ///
    /// There is no run id, because the variables may serve many runs. NIXL's own variables are left to
    /// the Python hooks, because NIXL fails on a host that lacks the directory.
    pub fn for_export(sources: &[Source]) -> Result<Self, String> {
        let mut recording = Self::default();
        if let Some(directory) = variable("RINGTAP_DIR") {
            recording
                .set("RINGTAP_DIR", std::path::absolute(&directory).map_or(directory, Into::into));
        }
        recording.add_hooks(sources)?;
        Ok(recording)
    }

    fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.variables.push((name, value.into()));
    }

    /// The user's own choices are kept.
    fn turn_on_nixl(&mut self, directory: &Path) {
        let chosen = variable("NIXL_TELEMETRY_DIR");
        let is_missing = chosen.as_ref().is_some_and(|chosen| !Path::new(chosen).is_dir());
        if variable("NIXL_TELEMETRY_EXPORTER").is_some() || is_missing {
            return;
        }
        if variable("NIXL_TELEMETRY_ENABLE").is_none() {
            self.set("NIXL_TELEMETRY_ENABLE", "y");
        }
        if chosen.is_none() {
            self.set("NIXL_TELEMETRY_DIR", directory);
        }
        self.nixl_directory = Some(chosen.map_or(directory.into(), PathBuf::from));
    }

    fn add_hooks(&mut self, sources: &[Source]) -> Result<(), String> {
        let python_hooks = Vec::from_iter(sources.iter().filter_map(|it| it.python_hook()));
        // What an outer launcher has turned on must not stay on against this one's flags.
        for (source, _, name) in INJECTED {
            if !sources.contains(&source) && variable(name).is_some_and(is_our_library) {
                self.set(name, "");
            }
        }
        if !sources.contains(&Source::OpenCl) && opencl_layers().any(is_our_library) {
            self.set_opencl_layers(None);
        }
        if variable("RINGTAP_HOOKS").is_some() && python_hooks.is_empty() {
            self.set("RINGTAP_HOOKS", "");
        }
        if sources.is_empty() {
            return Ok(());
        }
        let directory = hook_directory::install()?;
        let library = directory.join(LIBRARY_NAME);
        for (_, runtime, name) in INJECTED.iter().filter(|it| sources.contains(&it.0)) {
            match variable(name).filter(|holder| !is_our_library(holder)) {
                Some(other) => self.notices.push(format!(
                    "{runtime} won't be recorded, because {name} already names {}",
                    printable_path(Path::new(&other))
                )),
                None => self.set(name, &library),
            }
        }
        if sources.contains(&Source::OpenCl) {
            self.set_opencl_layers(Some(library));
        }
        if !python_hooks.is_empty() {
            self.set("RINGTAP_HOOKS", python_hooks.join(","));
            self.set("PYTHONPATH", python_path(&directory));
        }
        Ok(())
    }

    /// The user's own layers are kept. The first layer is the nearest to the driver.
    fn set_opencl_layers(&mut self, ours: Option<PathBuf>) {
        let layers = ours.into_iter().chain(opencl_layers().filter(|it| !is_our_library(it)));
        // No part has a colon: the hooks' directory can't, and the others were split at the colons.
        self.set(LAYERS_VARIABLE, env::join_paths(layers).unwrap_or_default());
    }
}

fn is_our_library(path: impl AsRef<Path>) -> bool {
    path.as_ref().ends_with(LIBRARY_NAME)
}

fn opencl_layers() -> impl Iterator<Item = PathBuf> {
    Vec::from_iter(variable(LAYERS_VARIABLE).iter().flat_map(env::split_paths)).into_iter()
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// Creates the directory of rings. Returns `None` if `RINGTAP_ENABLE` turns recording off.
fn ring_directory() -> Result<Option<PathBuf>, String> {
    let prepared =
        Options::from_env().and_then(|options| ringtap_writer::prepare_directory(&options));
    let Some(directory) = prepared.map_err(|error| error.to_string())? else { return Ok(None) };
    rustix::fs::access(&directory, Access::WRITE_OK)
        .map_err(Into::into)
        .and_then(|()| std::path::absolute(&directory))
        .map(Some)
        .map_err(|error| format!("{}: {error}", printable_path(&directory)))
}

/// Puts the hooks first on the path, in place of any earlier ones.
fn python_path(directory: &Path) -> OsString {
    let mut path = directory.join(PYTHON_DIRECTORY).into_os_string();
    for entry in variable("PYTHONPATH").iter().flat_map(env::split_paths) {
        if !(entry.ends_with(PYTHON_DIRECTORY) && entry.with_file_name(LIBRARY_NAME).exists()) {
            path.push(":");
            path.push(entry);
        }
    }
    path
}

fn new_id() -> String {
    let mut bytes = [0; 8];
    // A sandbox may refuse the call, so the time is mixed in too.
    let _ = getrandom(&mut bytes, GetRandomFlags::NONBLOCK);
    format!("{:016x}", u64::from_le_bytes(bytes) ^ unix_ns(SystemTime::now()))
}
