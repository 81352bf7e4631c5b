//! Rings and programs for the benchmarks.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use ringtap_reader::{Access, Batch, ReadOptions, Reader};
use ringtap_writer::{Category, Options, SpscWriter, name};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Slots in every ring, lane and queue.
pub const CAPACITY: u64 = 65_536;

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::Builder::new().prefix("ringtap-bench-").tempdir_in("/dev/shm")?))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn options(&self, name: &str) -> Options {
        Options::new().path(self.path(name)).capacity(CAPACITY).lane_rows(CAPACITY)
    }
}

/// A real consumer, which empties a ring between samples.
pub struct Drain(Reader, Batch);

impl Drain {
    pub fn of(ring: Option<&Path>) -> Result<Self> {
        let ring = ring.expect("the writer has a ring");
        Ok(Self(Reader::open(ring, &ReadOptions::new(), Access::Consume)?, Batch::new()))
    }

    /// Gives how many events there were.
    pub fn all(&mut self) -> u64 {
        let mut count = 0;
        loop {
            self.0.poll(512, &mut self.1).expect("read the ring");
            self.0.commit(usize::MAX);
            if self.1.is_empty() {
                return count;
            }
            count += std::hint::black_box(self.1.events()).len() as u64;
        }
    }
}

/// A child that does not outlive the benchmark.
pub struct Spawned(pub Child);

impl Spawned {
    /// Starts it on the second core.
    pub fn beside_us(command: &mut Command) -> Result<Self> {
        let child = Self(command.spawn()?);
        crate::probe::pin(Some(rustix::process::Pid::from_child(&child.0)), 1);
        Ok(child)
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Four events to a transfer, as NIXL writes them.
pub fn emit_transfers(writer: &mut SpscWriter, events: u64) {
    for index in 0..events {
        let (category, name, value) = match index % 4 {
            0 => (Category::PERFORMANCE, name!("agent_xfer_post_time"), 2 + index % 97),
            1 => (Category::PERFORMANCE, name!("agent_xfer_time"), 4 + index % 1013),
            2 => (Category::TRANSFER, name!("agent_tx_bytes"), 4096 * (1 + index % 251)),
            _ => (Category::TRANSFER, name!("agent_tx_requests_num"), 1),
        };
        assert!(writer.emit(category, name, value).is_written());
    }
}

/// Each ring that is written here takes a descriptor.
pub fn raise_descriptor_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

/// The checkout.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn succeed(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}

/// Runs a command to its end, and returns its time and its peak resident memory as GNU time measures them.
pub fn time_and_memory(command: &Command, output: Stdio) -> Result<String> {
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["-f", "%e %M"]).arg(command.get_program()).args(command.get_args());
    let finished = timed.stdout(output).output()?;
    let said = String::from_utf8_lossy(&finished.stderr);
    ensure!(finished.status.success(), "{command:?} failed: {said}");
    let figures = said.lines().last().and_then(|line| line.split_once(' '));
    let (seconds, kibibytes) = figures.context("GNU time printed nothing")?;
    Ok(format!("{seconds} s, {} MiB", kibibytes.parse::<u64>()? >> 10))
}

/// Builds the real `ringtap` command, and gives its path.
pub fn ringtap() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    succeed(
        cargo.args(["build", "--quiet", "--release", "--target-dir", "target"]).current_dir(root()),
    )?;
    Ok(root().join("target/release/ringtap"))
}
