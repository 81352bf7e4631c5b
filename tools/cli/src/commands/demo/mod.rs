//! `ringtap demo`: child processes do real work, and this process reads their rings.

mod pipeline;
mod worker;

use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtap_reader::{Access, Batch, Gap, ReadOptions, Reader, Ring};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::stats::kernel_tables;
use crate::filter::Filter;
use crate::output::{self, Columns, Format, RowFormatter, units};
use crate::own_command;
use crate::signals::Interrupt;

const SHOW_EVERY: Duration = Duration::from_millis(400);
const SHOWN_AT_ONCE: u64 = 4;
const CRASH_AFTER: Duration = Duration::from_secs(1);

const DESCRIPTION: &str = "\
The demo starts child processes that do real work, and reads their rings. It shows a trace, live \
events and kernel totals. It takes a few seconds, and removes its rings when it ends.";

const EXAMPLES: &str = "\
# See what ringtap records
ringtap demo

# See what a ring still holds after kill -9
ringtap demo --crash";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    /// Kill the child while it is running a kernel, and show what its ring recorded
    #[arg(long)]
    crash: bool,

    /// Run as the child process, and write to this ring
    #[arg(long, hide = true)]
    worker: Option<PathBuf>,

    /// Run as the pipeline's second process, and create a ring in this directory
    #[arg(long, hide = true)]
    back_end: Option<PathBuf>,
}

/// A child that does not outlive the demo.
struct Worker(Child);

impl Worker {
    /// Kills the worker if it is running a kernel, and returns `true` if it did.
    ///
    /// The worker is stopped first, so that it can't finish the kernel between the check and the
    /// kill.
    fn kill_in_mid_kernel(&mut self, ring: &Ring) -> Result<bool> {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, Signal::STOP)?;
        let stopped = waitpid(Some(pid), WaitOptions::UNTRACED)?;
        ensure!(stopped.is_some_and(|(_, status)| status.stopped()), "the worker ended too soon");
        let is_running = ring.kernels()?.is_some_and(|table| table.aggregate().in_flight > 0);
        kill_process(pid, if is_running { Signal::KILL } else { Signal::CONT })?;
        Ok(is_running && self.0.wait().is_ok())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn run(args: Args) -> Result<()> {
    if let Some(ring) = args.worker {
        return worker::run(&ring);
    }
    if let Some(directory) = args.back_end {
        return pipeline::back_end(&directory);
    }
    let interrupt = Interrupt::listen(Duration::from_secs(2))?;
    let mut builder = tempfile::Builder::new();
    builder.prefix("ringtap-demo-");
    let directory = builder
        .tempdir_in("/dev/shm")
        .or_else(|_| builder.tempdir())
        .context("can't make a directory")?;
    if !args.crash {
        pipeline::run(directory.path())?;
    }
    let path = directory.path().join("worker");
    let mut command = own_command()?;
    command.args(["demo", "--worker"]).arg(&path).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut worker = Worker(command.spawn().context("can't start the worker")?);

    let mut reader = open_when_ready(&path, &mut worker)?;
    output::write(format!(
        "Process {} runs three kernels on {} threads, and writes to {}.\nSome of its rows, live:\n\n",
        worker.0.id(),
        worker::THREADS,
        path.display()
    ))?;
    let (delivered, lost) = stream(&mut reader, &mut worker, &interrupt, args.crash)?;
    if interrupt.is_requested() {
        return Ok(());
    }

    let table = reader.ring().kernels()?.unwrap_or_default();
    let written = if args.crash {
        let running = table.kernels.iter().filter(|kernel| kernel.metrics.in_flight > 0);
        let running: Vec<_> =
            running.map(|kernel| format!("{} x {}", kernel.metrics.in_flight, kernel.id)).collect();
        let status = reader.ring().status()?;
        output::write(format!(
            "\nAfter kill -9, the file says: writer {}, running {}.\n",
            status.writer,
            running.join(" and ")
        ))?;
        status.attempted.unwrap_or_default()
    } else {
        // The worker's own count, so that the account does not rest on the ring alone.
        let report = worker.0.stdout.take().map(std::io::read_to_string).transpose()?;
        report.unwrap_or_default().trim().parse().context("the worker failed")?
    };
    let [written_text, delivered_text, lost_text] = [written, delivered, lost].map(units::count);
    output::write(format!(
        "\nwritten    {written_text:>10}\ndelivered  {delivered_text:>10}\nlost       {lost_text:>10}\n"
    ))?;
    ensure!(written == delivered + lost, "the account does not add up");
    output::write(kernel_tables(&Vec::from_iter(&table.kernels), &table.aggregate()))
}

fn open_when_ready(path: &Path, worker: &mut Worker) -> Result<Reader> {
    while !path.exists() {
        ensure!(worker.0.try_wait()?.is_none() || path.exists(), "the worker made no ring");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(Reader::open(path, &ReadOptions::new(), Access::Consume)?)
}

/// Consumes every row and shows a few. Returns the numbers of delivered and lost rows.
fn stream(
    reader: &mut Reader,
    worker: &mut Worker,
    interrupt: &Interrupt,
    crash: bool,
) -> Result<(u64, u64)> {
    let mut rows = RowFormatter::new(Some(Format::Table), Columns::default(), Filter::default());
    rows.header();
    rows.set_source("", None);
    let mut batch = Batch::new();
    let mut show_at = Instant::now();
    let mut delivered = 0;
    let mut lost = 0;
    let mut crash_at = crash.then(|| Instant::now() + CRASH_AFTER);
    while !interrupt.is_requested() {
        if crash_at.is_some_and(|at| Instant::now() >= at)
            && worker.kill_in_mid_kernel(reader.ring())?
        {
            crash_at = None;
        }
        let has_ended = worker.0.try_wait()?.is_some();
        reader.poll(usize::MAX, &mut batch)?;
        if let Some(Gap::Lost(count)) = batch.gap() {
            lost += count;
        }
        delivered += batch.events().len() as u64;
        if !batch.events().is_empty() && Instant::now() >= show_at {
            show_at += SHOW_EVERY;
            rows.events(batch.events(), &mut { SHOWN_AT_ONCE });
            rows.flush()?;
        }
        reader.commit(usize::MAX);
        if has_ended && batch.is_empty() {
            break;
        }
        output::pause(Duration::from_millis(1))?;
    }
    Ok((delivered, lost))
}
