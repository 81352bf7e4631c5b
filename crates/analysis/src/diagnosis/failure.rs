//! Which processes failed, and which of them went first. `blame.rs` puts that into words.
//!
//! The order of exits is no guide. A rank that raises takes a while to exit, and its peers notice that
//! it has left before it does.

use std::collections::{HashMap, HashSet};

use super::calls::Status;
use super::clocks::Moment;
use super::finding::Case;
use super::process::Process;
use super::words::{self, MILLISECOND, SECOND};

const SIGABRT: i32 = 6;
const SIGTERM: i32 = 15;
/// SIGHUP, SIGINT and SIGTERM.
const REQUESTS_TO_STOP: [i32; 3] = [1, 2, SIGTERM];
/// The exceptions that Python and torchrun raise for those signals.
const EXCEPTIONS_TO_STOP: [&str; 2] = ["KeyboardInterrupt", "SignalException"];
/// What gloo and NCCL say when another rank has gone.
const WORDS_OF_VICTIMS: [&str; 4] =
    ["closed by peer", "reset by peer", "Broken pipe", "remote process exited"];
/// One signal to a whole job kills its processes within this time of each other.
const AT_ONCE: u64 = 50 * MILLISECOND;
/// A process that is still recording this long after another has failed did not depend on it.
const SURVIVAL: u64 = 5 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It raised an exception, or exited with an error.
    Error,
    Killed,
    /// It was asked to stop, as a launcher does to the other ranks when one has failed.
    Stopped,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Failure {
    pub process: usize,
    pub kind: Kind,
    /// Whether it went wrong in a collective, which another process can make it do.
    pub is_in_collective: bool,
    /// Whether its exception says that another rank had gone.
    blames_a_peer: bool,
    /// Whether it ended as victims do. An exception while a collective is still open does not count.
    pub may_be_victim: bool,
    /// It went wrong at or after this time.
    pub earliest: Moment,
    /// It had gone wrong by this time. That is not known of a process that was killed with no witness.
    pub latest: Option<Moment>,
    /// When it had ended.
    pub exit: Option<Moment>,
}

impl Failure {
    pub fn of(case: &Case, index: usize) -> Option<Self> {
        let process = &case.job.processes[index];
        if process.exception.is_none() && (!process.has_ended() || process.has_succeeded()) {
            return None;
        }
        let headline = process.exception.as_deref().map(words::headline).unwrap_or_default();
        let class = headline.split(':').next().unwrap_or_default();
        let signal = process.signal.or(process.exit_code.map(|code| code - 128));
        let kind = match &process.exception {
            Some(_) if EXCEPTIONS_TO_STOP.iter().any(|name| class.ends_with(name)) => Kind::Stopped,
            Some(_) => Kind::Error,
            None if signal.is_some_and(|it| REQUESTS_TO_STOP.contains(&it)) => Kind::Stopped,
            None if process.exit_code.is_some() => Kind::Error,
            None => Kind::Killed,
        };
        let waits = || case.waits.of_process(index);
        let failed_calls = waits().filter(|wait| wait.call.status == Status::Failed);
        let first_failed = failed_calls.map(|wait| wait.call.end()).min();
        let exact = first_failed.into_iter().chain(process.exception_at).min();
        let moment = |time| Moment { process: index, time };
        let is_in_collective = match kind {
            Kind::Error => {
                case.waits.main(index).is_some_and(|it| it.call.status != Status::Unobserved)
                    || case.waits_on_device(index)
            }
            // NCCL's watchdog aborts a rank whose collective has gone wrong.
            _ if process.signal == Some(SIGABRT) => case.is_in_collective(index),
            // Ctrl-C fails the collective that it interrupts.
            Kind::Stopped if process.exception.is_some() => false,
            _ => first_failed.is_some(),
        };
        let text = process.exception.as_deref().unwrap_or_default();
        let blames_a_peer = is_in_collective && WORDS_OF_VICTIMS.iter().any(|it| text.contains(it));
        let may_be_victim = match kind {
            Kind::Error => first_failed.is_some() || blames_a_peer,
            Kind::Killed => is_in_collective,
            Kind::Stopped => true,
        };
        Some(Self {
            process: index,
            may_be_victim,
            kind,
            is_in_collective,
            blames_a_peer,
            earliest: moment(exact.unwrap_or(process.last_seen)),
            latest: exact.or(process.gone_by).map(moment),
            exit: process.gone_by.map(moment),
        })
    }

    fn likely(&self) -> Moment {
        self.latest.unwrap_or(self.earliest)
    }
}

/// The failures that matter to the job, and the other processes that ended badly.
pub(super) struct Failures {
    pub all: Vec<Failure>,
    /// Those that the job went on without.
    pub survived: Vec<usize>,
}

impl Failures {
    pub fn of(case: &Case) -> Self {
        let job = &case.job;
        let parents = HashSet::<usize>::from_iter(job.parents.iter().flatten().copied());
        let ranks = || job.by_rank.values().copied();
        let latest_rank = ranks().max_by_key(|&rank| {
            case.clocks.estimate(Moment { process: rank, time: job.processes[rank].active_at() })
        });
        let have_ranks_succeeded = ranks().all(|rank| job.processes[rank].has_succeeded());
        let mut failures = Self { all: Vec::new(), survived: Vec::new() };
        for failure in (0..job.processes.len()).filter_map(|index| Failure::of(case, index)) {
            let (index, process) = (failure.process, &job.processes[failure.process]);
            let has_gone_on = |other: usize| {
                let time = failure.likely().time.saturating_add(SURVIVAL);
                let active = Moment { process: other, time: job.processes[other].active_at() };
                case.clocks.is_before(Moment { process: index, time }, active)
            };
            let is_unexplained = failure.kind == Kind::Killed && process.signal.is_none();
            let is_idle_worker = process.signal == Some(SIGTERM)
                && job.processes.len() > 1
                && !parents.contains(&index)
                && case.place(index).is_none_or(|place| !place.is_open);
            let has_survived = match job.parents[index] {
                _ if process.rank().is_some() || !process.memberships.is_empty() => false,
                _ if job.is_helper(index) && (failure.kind == Kind::Stopped || is_unexplained) => {
                    continue;
                }
                _ if is_idle_worker => continue,
                Some(parent) => job.processes[parent].has_succeeded() || has_gone_on(parent),
                None => latest_rank.is_some_and(|rank| {
                    has_gone_on(rank) || (have_ranks_succeeded && !parents.contains(&index))
                }),
            };
            if has_survived { failures.survived.push(index) } else { failures.all.push(failure) }
        }
        failures.all.sort_by_key(|failure| case.clocks.estimate(failure.likely()));
        failures
    }

    /// Returns the failures that no other one explains, in their most likely order.
    pub fn first(&self, case: &Case) -> Vec<Failure> {
        let is_before = |one: Option<Moment>, other: Moment| {
            one.is_some_and(|one| case.clocks.is_before(one, other))
        };
        let mut left = Vec::from_iter(self.all.iter().copied().filter(|it| !it.blames_a_peer));

        // A launcher asks the others to stop once it has seen a process end.
        let ended = self.all.iter().filter(|it| it.kind != Kind::Stopped);
        let ended = ended.map(|it| it.exit.unwrap_or(it.earliest));
        if let Some(exit) = ended.min_by_key(|&exit| case.clocks.estimate(exit)) {
            left.retain(|it| it.kind != Kind::Stopped || is_before(it.latest, exit));
        }

        let is_own = |it: &&Failure| !it.is_in_collective;
        let own = left.iter().filter(is_own).min_by_key(|it| case.clocks.estimate(it.earliest));
        if let Some(own) = own.copied() {
            // A rank can close its connections while its exception is still on the way out.
            let noticed = |it: &Failure| if own.kind == Kind::Error { it.exit } else { it.latest };
            left.retain(|it| !it.is_in_collective || is_before(noticed(it), own.earliest));
        }

        // A parent reports its child's failure with one of its own.
        let reporting = left
            .iter()
            .filter_map(|child| Some((case.job.parents[child.process]?, child.earliest)));
        let reporting = HashMap::<_, _>::from_iter(reporting.rev());
        left.retain(|it| {
            let child = reporting.get(&it.process).filter(|_| it.kind == Kind::Error);
            child.is_none_or(|&child| is_before(it.latest, child))
        });

        let Some(first) = left.iter().find(|it| it.latest.is_some()).copied() else { return left };
        left.retain(|it| !is_before(first.latest, it.earliest) || are_alike(case, &first, it));
        left
    }
}

/// Returns whether two processes failed in the same way at about the same time, so that neither is the
/// other's victim.
fn are_alike(case: &Case, first: &Failure, other: &Failure) -> bool {
    let [one, two] = [first, other].map(|it| &case.job.processes[it.process]);
    let cause = |process: &Process| match &process.exception {
        Some(text) => (words::headline(text), None, None),
        None => (String::new(), process.signal, process.exit_code),
    };
    let margin = if one.exception.is_some() { SECOND } else { AT_ONCE };
    let limit = Moment { time: first.likely().time.saturating_add(margin), ..first.likely() };
    let is_same =
        cause(one) == cause(two) || (first.kind == Kind::Stopped && other.kind == Kind::Stopped);
    is_same && !other.is_in_collective && !case.clocks.is_before(limit, other.likely())
}
