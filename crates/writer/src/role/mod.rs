//! Works out a process's place in its job, from its variables and its ancestors.
//!
//! A rank's children inherit its variables, and so does the rank from a wrapper script. The
//! variables alone therefore don't say which process is the rank.

mod variables;

use ringtap_core::process::{ProcessStat, pid_namespace};
use ringtap_model::Role;

use self::variables::{GivenRank, Variables};
use crate::Options;

const MAX_ANCESTORS: usize = 32;
/// Arguments of the interpreters that Python's `multiprocessing` starts.
const WORKER_ARGUMENTS: [&str; 2] = ["--multiprocessing-fork", "from multiprocessing.forkserver"];

/// Describes this process. `find_ranked` returns the role of the nearest of some ancestors that has a
/// ring and belongs to a rank.
pub(crate) fn detect(
    options: &Options,
    find_ranked: impl FnOnce(&[ProcessStat]) -> Option<Role>,
) -> Role {
    let variables = Variables::Own;
    let given = variables.rank();
    let label = |key: &str| Some(&options.labels.iter().find(|(other, _)| other == key)?.1);
    let chosen = label("rank").and_then(|it| it.parse().ok()).or(options.rank.map(|it| it.0));
    let own = ProcessStat::of("self");

    let mut role = Role::default();
    role.rank = chosen.or(given.map(|given| given.rank));
    let agreeing = given.filter(|given| Some(given.rank) == role.rank);
    role.world_size = options.rank.map(|it| it.1).or(agreeing.and_then(|it| it.world_size));
    role.local_rank = agreeing
        .filter(|given| given.world_size.is_none_or(|size| Some(size) == role.world_size))
        .and_then(|given| given.local_rank);
    role.job = label("job").cloned().or_else(|| variables.job()).unwrap_or_default();
    role.run = variables.run().unwrap_or_default();
    role.attempt = variables.attempt();
    role.parent_pid = rustix::process::getppid().map(|pid| pid.as_raw_nonzero().get() as u32);
    role.start_ticks = own.map(|own| own.start_ticks);
    role.pid_namespace = pid_namespace();
    role.launchers = variables.get("RINGTAP_LAUNCHERS").unwrap_or_default();

    let Some(own) = own else { return role };
    let is_worker = is_worker(&own);
    let ancestors = if is_worker || role.rank.is_some() { ancestors(&own) } else { Vec::new() };
    let has_parents_rank = is_worker
        && chosen.is_none()
        && given.is_some()
        && given == Variables::initial_of(own.parent_pid).rank();
    match find_ranked(&ancestors) {
        Some(ranked) if has_parents_rank || role.rank.is_none() || is_same_rank(&role, &ranked) => {
            role.child_of_rank = ranked.rank.or(ranked.child_of_rank);
            role.rank = None;
            role.local_rank = ranked.local_rank;
            role.world_size = ranked.world_size;
            role.run = ranked.run;
        }
        _ if has_parents_rank => role.child_of_rank = role.rank.take(),
        _ => {}
    }
    if role.run.is_empty() {
        role.run = run_of(starter(&own, &ancestors, given, role.rank.is_some()));
    }
    role
}

/// Returns the id of the run that this process shares with others, as one of several ranks does.
/// Returns `None` if whatever it starts is a new run.
pub fn shared_run_id() -> Option<String> {
    let variables = Variables::Own;
    variables.run().or_else(|| {
        let given = variables.rank().filter(|given| given.world_size != Some(1))?;
        let own = ProcessStat::of("self")?;
        Some(run_of(starter(&own, &ancestors(&own), Some(given), true)))
    })
}

/// Returns whether a process runs a part of its parent's program, and not a program of its own.
fn is_worker(process: &ProcessStat) -> bool {
    let is_of_multiprocessing = |argument: &[u8]| {
        WORKER_ARGUMENTS.iter().any(|known| argument.starts_with(known.as_bytes()))
    };
    process.is_forked()
        || std::fs::read(format!("/proc/{}/cmdline", process.pid))
            .is_ok_and(|line| line.split(|&byte| byte == 0).any(is_of_multiprocessing))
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
    is_rank: bool,
) -> &'a ProcessStat {
    let found = if given.is_some_and(|given| given.world_size != Some(1)) {
        ancestors.iter().find(|it| Variables::initial_of(it.pid).rank() != given)
    } else if is_worker(own) || (is_rank && given.is_none()) {
        ancestors.iter().find(|it| !is_worker(it))
    } else {
        None
    };
    found.unwrap_or(own)
}

fn run_of(starter: &ProcessStat) -> String {
    let host = rustix::system::uname();
    format!("{}-{}-{}", host.nodename().to_string_lossy(), starter.pid, starter.start_ticks)
}
