//! The time and the memory that it takes to diagnose a large job that has hung. Every rank has a real,
//! ring, whose timeline and table of collectives are full. It has no peer.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtap_analysis::diagnosis::{Options, Verdict, diagnose};
use ringtap_reader::{Notice, ReadOptions, Sources};
use ringtap_writer::Kernels;

use crate::support::{self, Scratch, succeed};

pub const MEASURE_COMMAND: &str = "--diagnose";
const RANKS_PER_HOST: u32 = 8;
const STEPS: usize = 1100;
const HUNG_RANK: u32 = 301;
const HANG_AFTER: Duration = Duration::from_secs(1);
const DEAD_RINGS: &str = "dead rings";
const ROUNDS: usize = 3;

pub fn run() -> Result<()> {
    println!("diagnose");
    for size in [512, 4096] {
        let scratch = Scratch::new()?;
        let hosts =
            Vec::from_iter((0..size / RANKS_PER_HOST).map(|it| scratch.path(&it.to_string())));
        let everyone = Vec::from_iter(0..size);
        let mut ranks = Vec::new();
        for rank in 0..size {
            let host = (rank / RANKS_PER_HOST) as usize;
            let options = ringtap_writer::Options::new().directory(&hosts[host]).rank(rank, size);
            let kernels =
                Kernels::create(&options.name(rank.to_string()).capacity(16).kernel_rows(false))?;
            let neighbours = &everyone[host * RANKS_PER_HOST as usize..][..RANKS_PER_HOST as usize];
            let groups = [
                kernels.group("host", rank % RANKS_PER_HOST, neighbours),
                kernels.group("world", rank, &everyone),
            ];
            for _ in 0..STEPS {
                for (work, group) in ["load_batch", "backward"].into_iter().zip(&groups) {
                    kernels.kernel(work).start().finish(true);
                    group.collective("all_reduce", 4096).finish(true);
                }
            }
            let is_beside_the_hang = rank / RANKS_PER_HOST == HUNG_RANK / RANKS_PER_HOST;
            if !is_beside_the_hang {
                groups[0].collective("all_reduce", 4096).finish(true);
            }
            let group = &groups[usize::from(!is_beside_the_hang)];
            ranks
                .push(((rank != HUNG_RANK).then(|| group.collective("all_reduce", 4096)), kernels));
        }
        std::thread::sleep(HANG_AFTER);
        let archives = Vec::from_iter(hosts.iter().map(|host| host.with_extension("tar.gz")));
        let ringtap = support::ringtap()?;
        for (host, archive) in hosts.iter().zip(&archives) {
            succeed(Command::new(&ringtap).arg("snapshot").arg(host).arg(archive))?;
        }
        measure_in_a_child("live rings", &hosts)?;
        measure_in_a_child("archives", &archives)?;
        // The ranks then end well, so every check runs, and none finds a fault.
        ranks.clear();
        measure_in_a_child(DEAD_RINGS, &hosts)?;
    }
    Ok(())
}

fn measure_in_a_child(label: &str, paths: &[PathBuf]) -> Result<()> {
    for _ in 0..ROUNDS {
        succeed(Command::new(std::env::current_exe()?).args([MEASURE_COMMAND, label]).args(paths))?;
    }
    Ok(())
}

/// It runs in a process of its own, so that the peak of memory is its own.
pub fn measure(label: &str, paths: &[&str]) -> Result<()> {
    let started = Instant::now();
    let options = Options::new().hang_after(Some(HANG_AFTER));
    let found = diagnose(&Sources::new(paths, &ReadOptions::new()), &options, &mut |_: Notice| {});
    let elapsed = started.elapsed();
    let diagnosis = found.runs.last().context("no run was found")?;
    let culprits = Vec::from_iter(diagnosis.culprits.iter().map(|it| it.rank));
    let is_right = match label {
        DEAD_RINGS => diagnosis.verdict == Verdict::Healthy,
        _ => diagnosis.verdict == Verdict::Hung && culprits == [Some(HUNG_RANK)],
    };
    ensure!(is_right, "{}", diagnosis.conclusion);
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    println!(
        "  {} ranks, {label}: {elapsed:.2?}, peak memory {}",
        diagnosis.processes.len(),
        peak.trim()
    );
    Ok(())
}
