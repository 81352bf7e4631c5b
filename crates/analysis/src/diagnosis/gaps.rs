//! What the files lack. It decides between `healthy` and `unknown` when no check has found anything.

use super::Verdict;
use super::calls::Status;
use super::device_stall::is_persistent;
use super::failure::Failures;
use super::finding::{Case, Finding};
use super::process::{Life, Process};
use super::{device_words, places, stuck, words};

const HOW_TO_RECORD: &str = "record the job with `ringtap run`";

pub(super) fn conclude<'a>(case: &Case<'a>) -> Finding<'a> {
    match obstacle(case) {
        Some([what, remedy]) => {
            let mut finding =
                Finding::new(Verdict::Unknown, format!("UNKNOWN. {}", words::sentence(&what)));
            finding.explain(remedy);
            finding
        }
        None => Finding::new(
            Verdict::Healthy,
            format!("HEALTHY. {}", words::sentence(&all_is_well(case))),
        ),
    }
}

pub(super) fn of_repeated_rank<'a>(rank: u32) -> Finding<'a> {
    let conclusion =
        format!("UNKNOWN. Two processes of this run were rank {rank} at the same time.");
    let mut finding = Finding::new(Verdict::Unknown, conclusion);
    finding.explain(
        "the files can't tell which ranks belong together, so give each job its own RINGTAP_RUN",
    );
    finding
}

/// Returns the processes that pass a test, apart from helpers.
fn principals(case: &Case, test: impl Fn(&Process) -> bool) -> Vec<usize> {
    let all = 0..case.job.processes.len();
    all.filter(|&it| !case.job.is_helper(it) && test(&case.job.processes[it])).collect()
}

/// Returns the advice to use `ringtap run`, unless that has recorded every process.
fn how_to_record(case: &Case) -> Option<&'static str> {
    let is_launched = |process: &Process| !process.identity.role.launchers.is_empty();
    (!case.job.processes.iter().all(is_launched)).then_some(HOW_TO_RECORD)
}

/// Returns what keeps the files from showing that the job is healthy, and what to do about it.
fn obstacle(case: &Case) -> Option<[String; 2]> {
    let job = &case.job;
    let or_record = how_to_record(case).map(|how| format!(", or {how}")).unwrap_or_default();
    if !job.missing_ranks.is_empty() {
        let ranks = words::ranks(&job.missing_ranks);
        return Some([
            format!("there is no ring of {ranks}"),
            "nothing is wrong in the other rings".into(),
        ]);
    }
    if let Some(group) = job.groups.iter().find(|it| !it.is_complete() && !it.is_ambiguous) {
        let what = format!("no ring has the calls of {}", group.unknown_members(None));
        return Some([what, format!("give all the ranks one RINGTAP_RUN{or_record}")]);
    }
    if let copies @ [_, ..] = &principals(case, |it| it.life == Life::Unknown)[..] {
        let what = format!("the files don't say whether {} had ended", job.names(copies));
        let remedy = "a plain copy of a ring loses that, so make copies with `ringtap snapshot`";
        return Some([what, remedy.into()]);
    }
    if let blind @ [_, ..] =
        &principals(case, |it| it.life == Life::Running && !it.has_timeline)[..]
    {
        let verb = words::agree(blind.len(), "is running, but has", "are running, but have");
        let what = format!("{} {verb} no timeline, so a hang would not show", job.names(blind));
        return Some([what, format!("time some work as a kernel or a span{or_record}")]);
    }
    for index in principals(case, |_| true) {
        let process = &job.processes[index];
        let fronts = process.devices.busy.iter().flat_map(|device| &device.fronts);
        let mut persistent = fronts.filter(|it| is_persistent(process, it, case.patience));
        if let Some(front) = persistent.next()
            && process.life == Life::Running
            && process.silence() >= case.patience
        {
            let (length, name) =
                (words::duration(process.silence()), device_words::name(&front.launch));
            let what = format!(
                "{} has recorded nothing for {length}, and has {name} open on a device",
                job.name(index)
            );
            let why = "the process went on for long after it launched that kernel, so the kernel may be persistent and the process idle";
            return Some([what, why.into()]);
        }
        if let Some(open) = stuck::first_of_its_kind(case, process) {
            let length = words::duration(process.last_seen.saturating_sub(open.start));
            let what = format!("{} has been in {} for {length}", job.name(index), open.name);
            let why = "no work of that name has ended in it yet, so the files can't tell whether that is long";
            return Some([what, why.into()]);
        }
    }
    if principals(case, |it| it.life == Life::Running || it.has_succeeded()).is_empty() {
        let what = "only workers have rings, and the process that ended them has none";
        return Some([what.into(), "so the files can't tell whether the job succeeded".into()]);
    }
    let is_silent = |it: &Process| it.life == Life::Running && it.silence() >= case.patience;
    let mut ranks =
        job.by_rank.values().map(|&rank| &job.processes[rank]).filter(|it| !it.has_succeeded());
    let silence = ranks.clone().map(Process::silence).min().unwrap_or(0);
    if job.by_rank.len() > 1 && silence > 0 && ranks.all(is_silent) {
        let what = format!(
            "no rank has recorded anything for {}, and none is seen to wait for another",
            words::duration(silence)
        );
        let remedy = how_to_record(case).filter(|_| job.groups.is_empty()).unwrap_or(
            "they may all be stuck, or all be in work that is not timed, so time it with NVTX or ringtap",
        );
        return Some([what, remedy.into()]);
    }
    None
}

fn all_is_well(case: &Case) -> String {
    let job = &case.job;
    let running = principals(case, |it| it.life == Life::Running);
    let ended = principals(case, Process::has_succeeded);
    let mut parts = Vec::new();
    if !running.is_empty() {
        let (singular, plural, has) =
            if case.is_past { ("was", "were", "had") } else { ("is", "are", "has") };
        let verb = words::agree(running.len(), singular, plural);
        let silence = running.iter().map(|&it| job.processes[it].silence()).min().unwrap_or(0);
        let state = match silence < case.patience {
            true => format!("and nothing {singular} hung or slow"),
            false => format!("but nothing {has} been recorded for {}", words::duration(silence)),
        };
        parts.push(format!("{} {verb} running, {state}", job.names(&running)));
    }
    if !ended.is_empty() {
        parts.push(format!("{} ended without an error", job.names(&ended)));
    }
    Vec::from_iter(parts.iter().map(|part| words::capitalized(part))).join(". ")
}

/// Returns sentences about what limits the diagnosis, whatever its verdict.
pub(super) fn notes(case: &Case, failures: &Failures) -> Vec<String> {
    let job = &case.job;
    let mut notes = Vec::new();
    let is_launched = job.processes.iter().any(|it| !it.identity.role.launchers.is_empty());
    if !job.missing_ranks.is_empty() {
        let remedy = match is_launched {
            true => {
                "A rank has no ring until it has joined its process group or recorded something."
            }
            false => "Run each host's command under `ringtap run`.",
        };
        notes.push(format!(
            "There is no ring of {}, so a fault there would not show. {remedy} For a job on several \
             hosts, pass each host's directory or archive.",
            words::ranks(&job.missing_ranks)
        ));
    }
    for &process in failures.survived.iter().take(3) {
        let fate = places::fate(&job.processes[process]);
        notes.push(words::sentence(&format!("{} {fate}, but the job went on", job.name(process))));
    }
    if !is_launched && failures.all.iter().any(|failure| failure.latest.is_none()) {
        notes.push(
            "No witness noted when or how a process was killed, so a hang before that may not show. \
             `ringtap run` and `ringtap serve` are witnesses."
                .into(),
        );
    }
    if job.by_rank.len() > 1 && job.groups.is_empty() {
        let advice = how_to_record(case).map(|how| format!(" To see who waits for whom, {how}."));
        notes.push(format!("No collectives were recorded.{}", advice.unwrap_or_default()));
    }
    if let Some(group) = job.groups.iter().find(|group| group.is_ambiguous) {
        notes.push(format!(
            "Two processes claim the same place in {}, so its collectives are left out. Give each \
             group its own name, or list its members.",
            group.label()
        ));
    }
    let calls = || job.processes.iter().take(1).flat_map(Process::calls);
    if 2 * calls().filter(|call| call.status == Status::Unobserved).count() > calls().count() {
        notes.push(
            "The ends of most collectives were not observed, so a slow rank may not show.".into(),
        );
    }
    notes
}
