//! Works out a process's place in its job, from its variables and its ancestors.
//!
//! A rank's children inherit its variables, and so does the rank from a wrapper script. The
//! variables alone therefore don't say which process is the rank.

mod variables;

use ringtap_core::extension::Extension;
use ringtap_core::process::{ProcessStat, pid_namespace};
use ringtap_model::Role;
use ringtap_model::identity::Identity;

use self::variables::{GivenRank, Variables};
use crate::Options;

const MAX_ANCESTORS: usize = 32;
/// Parts of the arguments of the interpreters that Python's `multiprocessing` starts.
const WORKER_ARGUMENTS: [&str; 2] =
    ["--multiprocessing-fork", "from multiprocessing.forkserver import main"];

/// Describes this process. `find_ranked` returns the extension of the nearest of some ancestors that has
/// a ring and belongs to a rank.
#[inline(never)]
pub(crate) fn detect(
    options: &Options,
    find_ranked: impl FnOnce(&[ProcessStat]) -> Option<Box<Extension>>,
) -> Box<Role> {
    let Some(own) = ProcessStat::of("self") else {
        return Box::new(as_told(options, Variables::Own.rank()));
    };
    let ancestors = ancestors(&own);
    let ranked = find_ranked(&ancestors);
    Box::new(within_family(options, &own, &ancestors, ranked.as_ref().map(|it| &it.identity)))
}

/// Its frame is large, so it must not be on the stack while other rings are read.
#[inline(never)]
fn within_family(
    options: &Options,
    own: &ProcessStat,
    ancestors: &[ProcessStat],
    ranked: Option<&Identity>,
) -> Role {
    let given = Variables::Own.rank();
    let mut role = as_told(options, given);
    role.start_ticks = Some(own.start_ticks);

    let was_inherited_from = |pid| {
        let theirs = Variables::initial_of(pid);
        match chosen_rank(options) {
            Some(rank) => theirs.rank_label() == Some(rank),
            None => given.is_some() && given == theirs.rank(),
        }
    };
    match ranked {
        Some(ranked)
            if role.rank.is_none()
                || is_same_rank(&role, &ranked.role)
                || was_inherited_from(ranked.pid) =>
        {
            become_child(&mut role, ranked.role.clone());
        }
        _ if is_worker(own) && was_inherited_from(own.parent_pid) => {
            role.child_of_rank = role.rank.take();
        }
        // Some programs are rank 0 themselves, and start the other ranks.
        Some(ranked) if role.run.is_empty() && role.world_size == ranked.role.world_size => {
            role.run.clone_from(&ranked.role.run);
        }
        _ => {}
    }
    if role.run.is_empty() {
        let has_rank = role.rank.or(role.child_of_rank).is_some();
        role.run = run_of(starter(own, ancestors, given, has_rank));
    }
    role
}

/// Returns what the options and the variables say, whichever process they were meant for.
fn as_told(options: &Options, given: Option<GivenRank>) -> Role {
    let variables = Variables::Own;
    let mut role = Role::default();
    role.rank = chosen_rank(options).or(given.map(|given| given.rank));
    let agreeing = given.filter(|given| Some(given.rank) == role.rank);
    let chosen_size = options.rank.map(|(_, size)| size).filter(|&size| Some(size) > role.rank);
    role.world_size = chosen_size.or(agreeing.and_then(|given| given.world_size));
    role.local_rank = agreeing
        .filter(|given| given.world_size.is_none_or(|size| Some(size) == role.world_size))
        .and_then(|given| given.local_rank);
    role.job = label(options, "job").cloned().or_else(|| variables.job()).unwrap_or_default();
    role.run = variables.run().unwrap_or_default();
    role.attempt = variables.attempt();
    role.parent_pid = rustix::process::getppid().map(|pid| pid.as_raw_nonzero().get() as u32);
    role.pid_namespace = pid_namespace();
    role.launchers = variables.get("RINGTAP_LAUNCHERS").unwrap_or_default();
    role
}

fn label<'a>(options: &'a Options, key: &str) -> Option<&'a String> {
    options.labels.iter().find(|(other, _)| other == key).map(|(_, value)| value)
}

/// Returns the rank that overrides the launcher's.
fn chosen_rank(options: &Options) -> Option<u32> {
    let of_label = label(options, "rank").and_then(|text| text.parse().ok());
    of_label.or(options.rank.map(|(rank, _)| rank))
}

/// The child may have been started without its ancestor's variables and labels.
fn become_child(role: &mut Role, ancestor: Role) {
    role.rank = None;
    role.child_of_rank = ancestor.rank.or(ancestor.child_of_rank);
    role.local_rank = ancestor.local_rank;
    role.world_size = ancestor.world_size;
    role.attempt = ancestor.attempt;
    if !ancestor.job.is_empty() {
        role.job = ancestor.job;
    }
    role.run = Variables::Own.chosen_run().unwrap_or(ancestor.run);
}

/// Returns the id of the run that this process shares with others, as one of several ranks does.
/// Returns `None` if whatever it starts is a new run.
pub fn shared_run_id() -> Option<String> {
    let variables = Variables::Own;
    variables.run().or_else(|| {
        let given = variables.rank().filter(shares_a_launch)?;
        let own = ProcessStat::of("self")?;
        Some(run_of(starter(&own, &ancestors(&own), Some(given), true)))
    })
}

/// A lone rank is often an interactive shell's command, and the next command is a new run. But
/// torchrun restarts even a lone rank within one run.
fn shares_a_launch(given: &GivenRank) -> bool {
    given.world_size != Some(1) || Variables::Own.torchrun_attempt().is_some()
}

/// Returns whether a process runs a part of its parent's program, and not a program of its own.
fn is_worker(process: &ProcessStat) -> bool {
    process.is_forked()
        || std::fs::read(format!("/proc/{}/cmdline", process.pid)).is_ok_and(|line| {
            let line = String::from_utf8_lossy(&line);
            WORKER_ARGUMENTS.iter().any(|known| line.contains(known))
        })
}

/// Returns a process's ancestors, nearest first.
fn ancestors(process: &ProcessStat) -> Vec<ProcessStat> {
    let parent = |process: &ProcessStat| ProcessStat::of(process.parent_pid);
    std::iter::successors(parent(process), parent).take(MAX_ANCESTORS).collect()
}

fn is_same_rank(role: &Role, ancestor: &Role) -> bool {
    let sizes = role.world_size.zip(ancestor.world_size);
    role.rank == ancestor.rank.or(ancestor.child_of_rank) && sizes.is_none_or(|(a, b)| a == b)
}

/// Returns the process that began the run. It is the one that gave the ranks their variables, or
/// else the one whose program this process runs.
fn starter<'a>(
    own: &'a ProcessStat,
    ancestors: &'a [ProcessStat],
    given: Option<GivenRank>,
    has_rank: bool,
) -> &'a ProcessStat {
    // A fork server, or any other worker on the way to the program's first process, begins no run.
    let is_own_worker = is_worker(own);
    let mut candidates = ancestors.iter().skip_while(|it| is_own_worker && is_worker(it));
    let found = match given {
        Some(given) if shares_a_launch(&given) => {
            candidates.find(|it| Variables::initial_of(it.pid).rank() != Some(given))
        }
        None if has_rank => {
            let label = Variables::Own.rank_label();
            candidates
                .find(|it| label.is_none() || Variables::initial_of(it.pid).rank_label() != label)
        }
        _ if is_own_worker => candidates.next(),
        _ => None,
    };
    found.unwrap_or(own)
}

fn run_of(starter: &ProcessStat) -> String {
    let host = rustix::system::uname();
    format!("{}-{}-{}", host.nodename().to_string_lossy(), starter.pid, starter.start_ticks)
}
