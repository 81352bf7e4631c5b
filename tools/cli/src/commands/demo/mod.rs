//! `ringtap demo`: child processes do real work, and this process reads their rings.

mod hang;
mod invocation;
mod pipeline;
mod worker;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtap_analysis::Unit;
use ringtap_analysis::diagnosis::Diagnosis;
use ringtap_reader::{
    Access, Batch, Event, Gap, KernelEntry, ReadOptions, Reader, Ring, Sources, Witness,
};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::stats::kernel_tables;
use crate::monitor::diagnose_quietly;
use crate::output;
use crate::output::units::{self, Show};
use crate::own_command;
use crate::signals::Interrupt;

const CRASH_AFTER: Duration = Duration::from_secs(1);

const ABOUT_RINGS: &str = "\
A program writes its telemetry to a ring, which is a file in shared memory.
Another process reads the ring, live or after a crash, as this demo does now.

";

const ABOUT_ROWS: &str = "\
The ring holds each event as a row. Here is the first row with each name, live.
A .started row counts the executions in progress, and .time_ns is a duration.

";

const ABOUT_THE_CRASH: &str = "\
The worker had no chance to report anything. Its ring outlives it, and shows
that it never exited, and which kernels it had started but not finished.
";

const ABOUT_COUNTS: &str = "
Every row that the worker wrote was either delivered to this reader or counted
as lost. Rows are lost when the ring is full, because a writer never waits.

";

const ABOUT_KERNELS: &str = "
The ring also keeps totals for each kernel, which stay exact if rows are lost.
IN FLIGHT counts executions that have not ended, and P99 is the time that 99% of
executions stayed within. The second table shows each kernel's memory use, and
its messages: how many, their bytes, and how many a second.
";

const ABOUT_THE_DIAGNOSIS: &str = "
The demo removes its rings. To record your own program, follow docs/guide.md
in ringtap's repository. This is what `ringtap diagnose` makes of this job:

";

const DESCRIPTION: &str = "\
The demo starts child processes that do real work, and reads their rings. It shows a trace, live \
events and kernel totals. It takes a few seconds, and removes its rings when it ends.";

const EXAMPLES: &str = "\
# See what ringtap records
ringtap demo

# See what a ring still holds after kill -9
ringtap demo --crash

# See how ringtap finds the rank that the others wait for
ringtap demo --hang";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    /// Kill the child while it is running a kernel, and show what its ring recorded
    #[arg(long)]
    crash: bool,

    /// Run a job of four ranks in which one hangs, and show its diagnosis
    #[arg(long, conflicts_with = "crash")]
    hang: bool,

    /// Run the child process as this rank of the job that hangs
    #[arg(long, hide = true, requires = "worker", value_parser = 0..4)]
    rank: Option<i64>,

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
        if is_running && let Some(witness) = Witness::new(ring) {
            witness.note_exit(ring, self.0.wait()?)?;
            witness.observe(ring)?;
        }
        Ok(is_running)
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
        return args.rank.map_or_else(|| worker::run(&ring), |rank| hang::rank(&ring, rank as u32));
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
    output::write(ABOUT_RINGS)?;
    if args.hang {
        return hang::run(directory.path(), &interrupt);
    }
    if !args.crash {
        pipeline::run(directory.path())?;
    }
    let path = directory.path().join("worker");
    let mut command = own_command()?;
    command.args(["demo", "--worker"]).arg(&path).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut worker = Worker(command.spawn().context("can't start the worker")?);

    let mut reader = open_when_ready(&path, &mut worker)?;
    output::write(format!(
        "A kernel is any named, timed piece of work. A worker, process {}, now runs\n\
         three kernels on {} threads. Its ring is {}.\n{ABOUT_ROWS}",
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
        let status = reader.ring().status()?;
        output::write(format!(
            "\nAfter kill -9, the file says: writer {}, running {}.\n{ABOUT_THE_CRASH}",
            status.writer,
            describe_running(&table.kernels)
        ))?;
        status.attempted.unwrap_or_default()
    } else {
        // Use the worker's own count, so that the check below doesn't rely on the ring alone.
        let report = worker.0.stdout.take().map(io::read_to_string).transpose()?;
        report.unwrap_or_default().trim().parse().context("the worker failed")?
    };
    output::write(ABOUT_COUNTS)?;
    for (label, rows) in [("written", written), ("delivered", delivered), ("lost", lost)] {
        output::write(format!("{label:11}{:>10}\n", units::count(rows)))?;
    }
    ensure!(
        written == delivered + lost,
        "the delivered and lost rows don't add up to those written"
    );

    output::write(ABOUT_KERNELS)?;
    output::write(kernel_tables(&Vec::from_iter(&table.kernels), &table.aggregate(), &[], false))?;
    if !args.crash {
        return suggest_next_command();
    }
    let diagnoses = diagnose_quietly(&Sources::new([path], &ReadOptions::new()));
    show_diagnosis(diagnoses.first().context("can't read the worker's ring")?)
}

fn show_diagnosis(diagnosis: &Diagnosis) -> Result<()> {
    output::write(format!("{ABOUT_THE_DIAGNOSIS}{}", super::diagnose::render(diagnosis)))
}

/// Returns the executions in flight, such as `2 x matmul and 1 x copy`.
fn describe_running(kernels: &[KernelEntry]) -> String {
    let running = kernels.iter().filter(|kernel| kernel.metrics.in_flight > 0);
    let counts: Vec<_> =
        running.map(|kernel| format!("{} x {}", kernel.metrics.in_flight, kernel.id)).collect();
    counts.join(" and ")
}

/// Suggests a command that needs no ring, because the demo's rings are removed when it ends.
fn suggest_next_command() -> Result<()> {
    output::write(format!(
        "\nThe demo removes its rings. To record your own program, follow docs/guide.md\n\
         in ringtap's repository. Next, see a job that hangs with --hang, or a kill -9:\n\n    {} demo --crash\n",
        invocation::for_shell()?
    ))
}

fn open_when_ready(path: &Path, worker: &mut Worker) -> Result<Reader> {
    while !path.exists() {
        ensure!(
            worker.0.try_wait()?.is_none() || path.exists(),
            "the worker ended before it created its ring"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(Reader::open(path, &ReadOptions::new(), Access::Consume)?)
}

/// Consumes every row, and prints the first row of each name.
///
/// Returns the numbers of delivered and lost rows.
fn stream(
    reader: &mut Reader,
    worker: &mut Worker,
    interrupt: &Interrupt,
    crash: bool,
) -> Result<(u64, u64)> {
    print_row("CATEGORY", "EVENT", "VALUE")?;
    let mut shown = HashSet::new();
    let mut batch = Batch::new();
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
        for event in batch.events() {
            if shown.insert(event.name) {
                print_event(event)?;
            }
        }
        reader.commit(usize::MAX);
        if has_ended && batch.is_empty() {
            break;
        }
        output::pause(Duration::from_millis(1))?;
    }
    Ok((delivered, lost))
}

/// Prints an event with its value in the unit that its name implies, such as `1.28ms`.
fn print_event(event: &Event) -> Result<()> {
    let name = event.name.to_text();
    let value = Unit::of(&name).full(event.value.into());
    print_row(&event.category.to_string(), &name, &value)
}

fn print_row(category: &str, name: &str, value: &str) -> Result<()> {
    output::write(format!("{category:11}  {name:16}  {value:>8}\n"))
}
