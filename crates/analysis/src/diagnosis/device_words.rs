//! The words for what processes have on their devices.

use ringtap_export::display_name;

use super::Verdict;
use super::device_kernels::{Candidates, DeviceKernels};
use super::device_stall::{DeviceStall, Obstacle};
use super::devices::{DeviceState, Front, Launch, Tally};
use super::finding::{Case, Finding};
use super::process::{Life, Process};
use super::ranges::HostRange;
use super::words;

/// A template's name can have thousands of characters. The JSON has them all.
const LONGEST_NAME: usize = 80;
const MOST_KERNELS: usize = 4;
const MOST_DEVICES: usize = 2;

pub(super) fn name(launch: &Launch) -> String {
    kernel_name(&launch.name)
}

fn kernel_name(name: &str) -> String {
    if name.is_empty() { "an unnamed kernel".into() } else { words::shortened(name, LONGEST_NAME) }
}

fn device_name(device: &DeviceState) -> &str {
    if device.name.is_empty() { "an unnamed device" } else { &device.name }
}

/// Returns the kernels that a process's launches without room can be of.
fn unlisted_names(process: &Process) -> String {
    let kernels = &process.devices.unlisted.kernels;
    list(kernels.iter().map(|id| kernel_name(&display_name(id))), kernels.len())
}

fn launches(count: u64) -> String {
    format!("{count} {}", if count == 1 { "launch" } else { "launches" })
}

/// Returns a list of the first few of `total` things.
fn list(parts: impl Iterator<Item = String>, total: usize) -> String {
    let more = total.checked_sub(MOST_KERNELS).filter(|&more| more > 0);
    words::list(parts.take(MOST_KERNELS).chain(more.map(|more| format!("{more} more"))))
}

fn origin(launch: &Launch) -> String {
    match &launch.range {
        HostRange::Named { name: range, .. } => format!("launched in {range}"),
        HostRange::Outside => "launched outside any range".into(),
        HostRange::Unknown => "launched in an unknown range".into(),
    }
}

fn list_fronts(fronts: &[&Front]) -> String {
    let describe = |Front { launch, .. }: &&Front| {
        format!("{} (stream {}, {})", name(launch), launch.stream, origin(launch))
    };
    list(fronts.iter().map(describe), fronts.len())
}

fn list_tally(tally: &Tally) -> String {
    let describe = |(launch, count): &(Launch, u64)| match count {
        1 => format!("{} ({})", name(launch), origin(launch)),
        _ => format!("{} ({count} times, first {})", name(launch), origin(launch)),
    };
    list(tally.kernels.iter().map(describe), tally.distinct)
}

/// Returns the processes of some stalls, and whether any of them is running.
fn subject(case: &Case, stalls: &[&DeviceStall]) -> (String, bool) {
    let processes = Vec::from_iter(stalls.iter().map(|stall| stall.process));
    let is_running = processes.iter().any(|&it| case.job.processes[it].life == Life::Running);
    (case.job.names(&processes), is_running)
}

/// Returns the front of the first stall, if all of them are in that kernel.
fn common_front<'a>(stalls: &[&DeviceStall<'a>]) -> Option<&'a Front> {
    let first = stalls.first()?.front?;
    let is_same = |it: &&DeviceStall| it.front.is_some_and(|it| it.launch.id == first.launch.id);
    stalls.iter().all(is_same).then_some(first)
}

/// Returns a clause such as `rank 3 is stuck in gemm on opencl:0`.
pub(super) fn stuck(case: &Case, stalls: &[&DeviceStall]) -> String {
    let (who, is_running) = subject(case, stalls);
    let is = match is_running {
        true => words::agree(stalls.len(), "is", "are"),
        false => words::agree(stalls.len(), "was", "were"),
    };
    let device = if let [only] = stalls { device_name(only.device) } else { "their devices" };
    let is_seen = stalls.iter().all(|it| it.front.is_some_and(|front| front.started_at.is_some()));
    let what = match common_front(stalls) {
        Some(front) => {
            let usual = front
                .usual
                .map(|it| format!(", which usually takes {}", words::duration(it.median)));
            let (name, usual) = (name(&front.launch), usual.unwrap_or_default());
            format!("on {device}{} in {name}{usual}", if is_seen { "" } else { ", most likely" })
        }
        None if stalls.iter().all(|it| it.obstacle == Obstacle::NothingRuns) => {
            format!("with launches that never began on {device}")
        }
        None => format!("on {device}"),
    };
    format!("{who} {is} stuck {what}")
}

/// Returns a clause about processes that have gone silent with only launches open that found no room.
pub(super) fn maybe_stuck(case: &Case, processes: &[usize]) -> String {
    let is_running = processes.iter().any(|&it| case.job.processes[it].life == Life::Running);
    let may_be = if is_running { "may be" } else { "may have been" };
    let kernel = match processes {
        &[only] if case.job.processes[only].devices.unlisted.kernels.len() == 1 => {
            format!(" in {}", unlisted_names(&case.job.processes[only]))
        }
        _ => String::new(),
    };
    format!("{} {may_be} stuck on a device{kernel}", case.job.names(processes))
}

/// Returns a clause such as `ranks 0-2 wait in ncclDevKernel_AllReduce`.
pub(super) fn waiting(case: &Case, stalls: &[&DeviceStall]) -> String {
    let (who, is_running) = subject(case, stalls);
    let verb = if is_running { words::agree(stalls.len(), "waits", "wait") } else { "waited" };
    let kernel = common_front(stalls).map(|front| name(&front.launch));
    format!("{who} {verb} in {}", kernel.as_deref().unwrap_or("the kernels of collectives"))
}

/// Adds what the first culprit of a hang or a failure has on its devices.
pub(super) fn explain(case: &Case, finding: &mut Finding) {
    if !matches!(finding.verdict, Verdict::Hung | Verdict::Failed) {
        return;
    }
    let is_in_hang = finding.verdict == Verdict::Hung;
    let is_alone = finding.culprits.len() == 1;
    // Of several processes that have failed, nearly all have some launches open.
    let is_telling = |it: &DeviceKernels| is_alone || is_in_hang || !it.running.is_empty();
    let has_unlisted = |culprit: usize| {
        let process = &case.job.processes[culprit];
        (is_alone || is_in_hang)
            && process.devices.unlisted.launches > 0
            && !process.has_succeeded()
    };
    let mut culprits = finding.culprits.iter().map(|&it| (it, case.device_kernels(it, is_in_hang)));
    let found = culprits.find(|(it, devices)| devices.iter().any(is_telling) || has_unlisted(*it));
    let Some((culprit, devices)) = found else { return };
    let process = &case.job.processes[culprit];
    let who = if is_alone { "it".into() } else { case.job.name(culprit) };
    let described = devices.iter().take(MOST_DEVICES);
    let mut sentences = Vec::from_iter(described.flat_map(|it| describe(&who, process, it)));
    if let more @ 1.. = devices.len().saturating_sub(MOST_DEVICES) {
        let devices = words::agree(more, "device has", "devices have");
        sentences.push(format!("{more} more {devices} open launches"));
    }
    if has_unlisted(culprit) {
        let has = if process.life == Life::Running { "has" } else { "had" };
        let count = launches(process.devices.unlisted.launches);
        sentences.push(format!(
            "{who} {has} {count} with no room in the ring and no recorded end, among the kernels in flight: {}",
            unlisted_names(process)
        ));
    }
    if process.devices.has_losses() && !devices.is_empty() {
        sentences.push(
            "some launches or their ends were not recorded, so that may be incomplete".into(),
        );
    }
    let place = if is_alone { 0 } else { finding.explanation.len() };
    finding.explanation.splice(place..place, sentences.iter().map(|it| words::sentence(it)));
}

fn describe(who: &str, process: &Process, kernels: &DeviceKernels) -> Vec<String> {
    let DeviceKernels { device, running, candidates } = kernels;
    let is_live = process.life == Life::Running;
    let [is, has, may_be] =
        if is_live { ["is", "has", "may be"] } else { ["was", "had", "may have been"] };
    let on = device_name(device);
    let mut sentences = Vec::new();
    if !running.is_empty() {
        let is_current = device.reports_starts || matches!(candidates, Candidates::Fronts(_));
        let is = if is_current { is } else { "was last seen" };
        sentences.push(format!("on {on}, {who} {is} running {}", list_fronts(running)));
    }
    let is_all_behind = device.behind > 0 && device.behind == device.unsure.launches;
    if device.behind > 0 {
        let [singular, plural] = if is_live { ["is", "are"] } else { ["was", "were"] };
        let are = if device.behind == 1 { singular } else { plural };
        let it = words::agree(running.len(), "it", "them");
        let mut sentence = format!("{} {are} queued behind {it}", launches(device.behind));
        if is_all_behind && matches!(candidates, Candidates::Any(_)) {
            sentence += &format!(": {}", list_tally(&device.unsure));
        }
        sentences.push(sentence);
    }
    match candidates {
        Candidates::Fronts(fronts) if fronts.is_empty() => {}
        Candidates::Fronts(fronts) if !running.is_empty() => {
            sentences.push(format!("other streams {may_be} running {}", list_fronts(fronts)));
        }
        Candidates::Fronts(fronts) => sentences.push(format!(
            "the runtime does not say what {who} {is} running on {on}, so the oldest open launch of \
             each stream is a candidate: {}",
            list_fronts(fronts)
        )),
        Candidates::Any(tally) if tally.launches == 0 => {}
        Candidates::Any(_) if is_all_behind => sentences.push(format!(
            "a queued launch {may_be} running only if the end of the one ahead has not been recorded, or \
             if its stream runs out of order"
        )),
        Candidates::Any(tally) => {
            let (count, list) = (launches(tally.launches), list_tally(tally));
            sentences.push(format!("{who} {has} {count} on {on} with no recorded end: {list}"));
            sentences.push(match tally.launches {
                1 => format!("ends are reported late, so that launch {may_be} running, or not"),
                _ => format!("ends are reported late, so any of them {may_be} running, or none"),
            });
        }
    }
    let (count, is_one) = (launches(device.waiting.launches), device.waiting.launches == 1);
    if device.waiting.launches > 0 && running.is_empty() {
        let list = list_tally(&device.waiting);
        sentences.push(format!(
            "nothing {is} seen running on {on}, where {who} {has} {count} waiting: {list}"
        ));
        if is_live {
            sentences.push(
                "a launch can wait for an event that the host has not set, or for a flush".into(),
            );
        }
    } else if device.waiting.launches > 0 {
        let has = if is_live && !is_one { "have" } else { has };
        sentences.push(format!("{count} {has} not begun"));
    }
    sentences
}

/// Returns the parts of a process's line of evidence.
pub(super) fn evidence(process: &Process, devices: &[DeviceKernels]) -> Vec<String> {
    let names = |fronts: &[&Front]| list(fronts.iter().map(|it| name(&it.launch)), fronts.len());
    let mut parts = Vec::new();
    for DeviceKernels { device, running, candidates } in devices.iter().take(MOST_DEVICES) {
        let mut facts = Vec::new();
        if let Some(since) = running.iter().map(|front| front.since()).max() {
            let length = Some(process.last_seen.saturating_sub(since)).filter(|&ns| ns > 0);
            let length = length.map(|ns| format!(" for {}", words::duration(ns)));
            facts.push(format!("{} running{}", names(running), length.unwrap_or_default()));
        }
        match candidates {
            Candidates::Fronts(fronts) if !fronts.is_empty() => {
                facts.push(format!("{} possibly running", names(fronts)));
            }
            Candidates::Any(tally) if tally.launches > 0 => {
                facts.push(format!("{} with no recorded end", launches(tally.launches)));
            }
            _ => {}
        }
        if device.waiting.launches > 0 {
            facts.push(format!("{} waiting", launches(device.waiting.launches)));
        }
        parts.push(format!("{} has {}", device_name(device), facts.join(", ")));
    }
    if process.devices.unlisted.launches > 0 && !process.has_succeeded() {
        let count = launches(process.devices.unlisted.launches);
        parts.push(format!("{count} without room and with no recorded end"));
    }
    parts
}

/// Returns sentences about what the devices' records lack, and about kernels that were not taken for hangs.
pub(super) fn notes(case: &Case, finding: &Finding) -> Vec<String> {
    let job = &case.job;
    let total = |count: fn(&Process) -> u64| {
        let those =
            Vec::from_iter((0..job.processes.len()).filter(|&it| count(&job.processes[it]) > 0));
        let total = job.processes.iter().map(count).fold(0, u64::saturating_add);
        (total > 0).then(|| (total, job.names(&those)))
    };
    let mut notes = Vec::new();
    if let Some((count, who)) = total(|it| it.devices.missed) {
        let count = launches(count);
        notes.push(format!(
            "{count} of {who} found no room in the ring, so a running kernel may not show."
        ));
    }
    if let Some((count, who)) = total(|it| it.devices.dropped) {
        notes.push(format!(
            "The devices' profiler dropped {count} of its records in {who}, so a launch that looks open may have ended."
        ));
    }
    let is_live =
        |&it: &usize| job.processes[it].life == Life::Running && !job.processes[it].is_stopped;
    let is_at_ease = |&it: &usize| finding.verdict == Verdict::Healthy && is_live(&it);
    let long = (0..job.processes.len()).filter(is_at_ease).find_map(|index| {
        let process = &job.processes[index];
        let mut fronts = process.devices.busy.iter().flat_map(|device| &device.fronts);
        let length = |front: &Front| process.last_seen.saturating_sub(front.since());
        let front = fronts.find(|front| length(front) >= case.patience)?;
        (process.silence() < case.patience).then(|| {
            let (who, length) = (words::capitalized(&job.name(index)), words::duration(length(front)));
            let name = name(&front.launch);
            format!("{who} has had {name} open on a device for {length}. That is no hang while the process goes on.")
        })
    });
    notes.extend(long);
    notes
}
