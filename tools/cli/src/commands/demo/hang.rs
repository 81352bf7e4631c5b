//! `ringtap demo --hang`: four ranks exchange data, until one of them waits for a batch that never comes.
//!
//! A rank asks the demo for each thing that it needs, and blocks until the demo answers.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringtap_analysis::diagnosis::{Diagnosis, Options, Verdict, diagnose};
use ringtap_reader::{Notice, ReadOptions, Sources};
use ringtap_writer::Kernels;

use super::{Worker, show_diagnosis};
use crate::signals::Interrupt;
use crate::{output, own_command};

const RANKS: u32 = 4;
const STARVED_RANK: u32 = 3;
const BATCHES_BEFORE_THE_HANG: usize = 20;
const GRADIENT_BYTES: u64 = 4096;
const HANG_AFTER: Duration = Duration::from_secs(2);

const ABOUT_THE_JOB: &str = "\
A rank is one process of a distributed job, and four now run. In each step, a
rank loads a batch and calls two collectives, in which it waits for the others.
One is with its neighbour, and one is with all four. Soon one rank's batch will
not come. The demo calls that a hang after 2 seconds, where the default is 10.
";

pub fn run(directory: &Path, interrupt: &Interrupt) -> Result<()> {
    output::write(ABOUT_THE_JOB)?;
    let world = Arc::new(Barrier::new(RANKS as usize));
    let pairs = [(); 2].map(|()| Arc::new(Barrier::new(2)));
    let mut ranks = Vec::new();
    for rank in 0..RANKS {
        let mut command = own_command()?;
        command.args(["demo", "--rank", &rank.to_string(), "--worker"]);
        command.arg(directory.join(format!("rank{rank}"))).env("RINGTAP_RUN", "demo");
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut worker = Worker(child.context("can't start a rank")?);
        let pipes = worker.0.stdout.take().zip(worker.0.stdin.take()).context("no pipes")?;
        let groups = [pairs[rank as usize / 2].clone(), world.clone()];
        std::thread::Builder::new().spawn(move || answer(rank, pipes, &groups))?;
        ranks.push(worker);
    }
    let sources = Sources::new([directory], &ReadOptions::new());
    let options = Options::new().hang_after(Some(HANG_AFTER));
    while !interrupt.is_requested() {
        for worker in &mut ranks {
            ensure!(worker.0.try_wait()?.is_none() || interrupt.is_requested(), "a rank has ended");
        }
        let runs = diagnose(&sources, &options, &mut |_: Notice| {}).runs;
        // Until every rank has started and is waiting, the diagnosis is not complete.
        let is_whole =
            |it: &&Diagnosis| it.verdict == Verdict::Hung && it.waiting.len() == RANKS as usize - 1;
        if let Some(diagnosis) = runs.iter().find(is_whole) {
            return show_diagnosis(diagnosis);
        }
        output::pause(Duration::from_millis(100))?;
    }
    Ok(())
}

/// Answers one rank's requests. It answers a collective once every member has asked for it.
fn answer(
    rank: u32,
    (requests, mut answers): (ChildStdout, ChildStdin),
    groups: &[Arc<Barrier>; 2],
) {
    let mut batches = 0;
    for request in BufReader::new(requests).lines().map_while(Result::ok) {
        match &*request {
            "pair" => drop(groups[0].wait()),
            "world" => drop(groups[1].wait()),
            _ if rank == STARVED_RANK && batches == BATCHES_BEFORE_THE_HANG => continue,
            _ => batches += 1,
        }
        let _ = answers.write_all(b"\n");
    }
}

/// Runs one rank, until the demo has gone.
pub fn rank(ring: &Path, rank: u32) -> Result<()> {
    let kernels = Kernels::create(&ringtap_writer::Options::new().path(ring).rank(rank, RANKS))?;
    let load_batch = kernels.kernel("load_batch");
    let first_of_pair = rank - rank % 2;
    let pair = kernels.group("pair", rank % 2, &[first_of_pair, first_of_pair + 1]);
    let world = kernels.group("world", rank, &Vec::from_iter(0..RANKS));
    let ask = |request: &str| {
        output::write(format!("{request}\n"))?;
        if std::io::stdin().read_line(&mut String::new())? == 0 {
            return Err(output::ClosedPipe.into());
        }
        anyhow::Ok(())
    };
    loop {
        let loading = load_batch.start();
        ask("batch")?;
        loading.finish(true);
        for (group, name) in [(&pair, "pair"), (&world, "world")] {
            let entered = group.collective("all_reduce", GRADIENT_BYTES);
            ask(name)?;
            entered.finish(true);
        }
    }
}
