//! What the end-to-end tests share: scratch directories, processes, and waiting on conditions.
#![allow(missing_docs)]

pub mod checked;
pub mod collector;
pub mod faults;
mod lanes;
mod nixl;
mod process;
mod rings;
mod sandbox;
mod serve;
pub mod tally;
mod tmpfs;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringtap_core::directory::is_eviction_record;

pub use lanes::{kernel, lane_usage, lifetime_count, on_thread, thread_id, timeline, used_bytes};
pub use nixl::NixlRing;
pub use process::{Finished, Running, program, ringtap, run, run_with_input, workload};
pub use rings::{HEADER, crash, csv, dump, emit, open, ring_with, rows, stored, tail};
pub use sandbox::{cannot_run, in_namespaces, in_shell, is_emulated, unprivileged};
pub use serve::{Page, Serve};
pub use tmpfs::Tmpfs;

/// The manual's Rust examples, as tests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[cfg_attr(feature = "manual", doc = include_str!("../../docs/rust.md"))]
#[cfg_attr(feature = "manual", doc = include_str!("../../docs/collectives.md"))]
pub struct Manual;

/// Long enough for a loaded machine or an emulator; only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A directory in shared memory, removed at the end of the test.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("ringtap-test-").tempdir_in("/dev/shm").unwrap())
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir().join(name)
    }

    /// The names in the directory, sorted, without its eviction record.
    pub fn names(&self) -> Vec<String> {
        let names = self.dir().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<String> = names
            .filter(|name| !is_eviction_record(name))
            .map(|name| name.to_string_lossy().into())
            .collect();
        names.sort();
        names
    }
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(becomes_true(condition), "gave up waiting until {what}");
}

fn becomes_true(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if condition() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    false
}

/// The path of a sample file in `tests/data`.
pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data").join(name)
}

/// The contents of a gzipped sample file.
pub fn unpacked(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let packed = std::fs::File::open(data(name)).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut bytes).unwrap();
    bytes
}

#[track_caller]
pub fn json_lines(text: &str) -> Vec<serde_json::Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The name that the workload `timeline-hung` gives a thread, a kernel, a mark and a value.
pub const ODD_NAME: &str = "\u{1b}[2J\n\"é\\行";

/// Starts the workload `timeline-hung` with these variables, and waits until it hangs.
pub fn hung_workload(ring: &Path, variables: &[(&str, &str)]) -> Running {
    let writer = Running::start(workload("timeline-hung", ring).envs(variables.iter().copied()));
    writer.wait_for_stdout("hung\n");
    writer
}

/// A process that follows `script`, whose steps `bin/workload/family.rs` lists. Its rings go to `dir`.
pub fn family(dir: &Path, script: &str) -> std::process::Command {
    let mut command = program("workload");
    command.args(["family", script]).env("RINGTAP_DIR", dir).env("ASAN_OPTIONS", "detect_leaks=0");
    command
}

/// Returns the values of these keys, as an array.
pub fn pick(line: &serde_json::Value, keys: &[&str]) -> serde_json::Value {
    keys.iter().map(|key| line[key].clone()).collect()
}

/// What `ringtap info --json` says of one ring.
#[track_caller]
pub fn info(path: &Path) -> serde_json::Value {
    serde_json::from_str(&run(ringtap().args(["info", "--json"]).arg(path)).success()).unwrap()
}
