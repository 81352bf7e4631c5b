//! Makes recommendations. Each one is made only when something is out of balance, and it cites the
//! figure that shows the imbalance.

use std::collections::BTreeMap;

use ringtap_model::spans::keys;
use serde::Serialize;

use crate::kernels::Execution;
use crate::late::late_ranks;
use crate::path::Path;
use crate::tree::is_unfinished;
use crate::waits::{Waits, has_name_of_wait};
use crate::{DeviceUse, ProblemKind, SpanRecord, Tree, share};

/// A step is considered if it takes at least this share of the critical path. A device is
/// considered if its utilization is at least this.
const LARGE_SHARE: f64 = 0.3;
/// A span stands out if it takes at least this many times as long as those it is compared with.
const OUTLIER_RATIO: f64 = 1.5;
/// Devices are uneven if one is busy for at least this many times as long as another.
const UNEVEN_DEVICES_RATIO: f64 = 2.0;
/// A kernel is considered if it takes at least this share of the critical path.
const NOTABLE_KERNEL_SHARE: f64 = 0.1;
/// The rates that a kernel should reach. Each entry has the recommendation's kind, the attribute
/// that holds the rate, the lowest acceptable rate, and the advice.
const KERNEL_FLOORS: [(&str, &str, f64, &str); 2] = [
    ("low_occupancy", keys::OCCUPANCY, 0.3, "try another launch shape, or fewer registers"),
    ("low_cache_hit_rate", keys::CACHE_HIT_RATE, 0.5, "look at its layout and its order of access"),
];

/// A suggestion for what to investigate in a trace.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Recommendation {
    /// One of `late_rank`, `slow_stage`, `straggler`, `slow_collective`, `unmatched_wait`,
    /// `untraced_time`, `uneven_devices`, `low_occupancy` and `low_cache_hit_rate`.
    pub kind: &'static str,
    /// The span's name, the device's id, the kernel's id, or a rank as in `rank 3`.
    pub subject: String,
    /// The share, the factor or the rate that the message cites first.
    pub figure: f64,
    /// The recommendation, as one sentence.
    pub message: String,
    /// The rank that the recommendation is about, if it is about one.
    pub rank: Option<u32>,
}

/// Returns the recommendations about ranks, then about steps, then about devices, and then about
/// kernels.
pub(crate) fn recommendations(
    tree: &Tree,
    waits: &Waits,
    path: &Path,
    devices: &[DeviceUse],
) -> Vec<Recommendation> {
    let root_ns = path.length_ns();
    let mut recommendations = late_ranks(tree, waits, path);
    let has_late_rank = !recommendations.is_empty();
    for step in path.spans() {
        let path_share = share(step.exclusive_ns, root_ns);
        if path_share >= LARGE_SHARE
            && let Some(found) = about_step(tree, waits, step.index, path_share)
            && recommendations.iter().all(|known| known.message != found.message)
        {
            recommendations.push(found);
        }
    }
    // A device that waits for a late rank only looks busy.
    let has_waited =
        |device: &str| waits.waited_for.keys().any(|&index| tree.spans[index].device_id == device);
    if let Some(found) = about_devices(devices)
        && !(has_late_rank && has_waited(&found.subject))
    {
        recommendations.push(found);
    }
    recommendations.extend(about_kernels(tree, path, root_ns));
    recommendations
}

/// Returns the span's name with its device and rank. The service is added if it is needed to tell
/// the span from another.
fn describe(tree: &Tree, span: &SpanRecord) -> String {
    let mut text = span.name.clone();
    if !span.device_id.is_empty() {
        text += &format!(" on {}", span.device_id);
    }
    let service = &span.resource.service;
    if let Some(rank) = span.resource.rank() {
        text += &format!(" in rank {rank}");
    } else if tree.spans.iter().any(|it| it.name == span.name && it.resource.service != *service) {
        text += &format!(" in {service}");
    }
    text
}

fn about_step(tree: &Tree, waits: &Waits, index: usize, path_share: f64) -> Option<Recommendation> {
    let span = tree.spans[index];
    let percent = 100.0 * path_share;
    let name = describe(tree, span);
    let rank = span.resource.rank();
    let advise = |kind, figure, message| {
        Some(Recommendation { kind, subject: span.name.clone(), figure, message, rank })
    };
    if waits.matched.contains(&index) {
        let message = format!(
            "{} takes {percent:.0}% of the critical path after the last member in this trace has entered it: look for a member that is missing, or at the network",
            span.name
        );
        return advise("slow_collective", path_share, message)
            .map(|it| Recommendation { rank: None, ..it });
    }
    if !tree.is_leaf(index) {
        // The time could belong to a child that was lost, or to one whose end is not known.
        let is_in_doubt = tree.problems.iter().any(|it| it.kind == ProblemKind::MayHaveLostSpans)
            || tree.awaited(index).any(|child| is_unfinished(tree.spans[child]));
        let message = format!(
            "{name} spends {percent:.0}% of the critical path outside its children: trace that time, or shorten it"
        );
        return advise("untraced_time", path_share, message).filter(|_| !is_in_doubt);
    }
    if rank.is_some() && has_name_of_wait(span) {
        let message = format!(
            "{name} takes {percent:.0}% of the critical path, and may only be waiting for another rank: look at the other ranks"
        );
        return advise("unmatched_wait", path_share, message);
    }
    let (median_ns, longest_other_ns) = baselines(tree, waits, index);
    // Compare with the leaves of the same kind if there are any, and otherwise with all the others.
    let baseline_ns = median_ns.unwrap_or(longest_other_ns);
    if baseline_ns == 0 {
        return None;
    }
    let times = share(span.duration_ns(), baseline_ns);
    if times < OUTLIER_RATIO {
        return None;
    }
    if median_ns.is_some() {
        let message = format!(
            "{name} takes {times:.1} times the median of its kind, and {percent:.0}% of the critical path: find what holds it back"
        );
        advise("straggler", times, message)
    } else {
        let message = format!(
            "{name} takes {percent:.0}% of the critical path, and {times:.1} times the next longest stage: speed it up, or split it"
        );
        advise("slow_stage", path_share, message)
    }
}

/// Returns the median duration of the other leaves of this leaf's kind, and the longest duration of
/// the rest. Waits are not counted.
fn baselines(tree: &Tree, waits: &Waits, index: usize) -> (Option<u64>, u64) {
    let span = tree.spans[index];
    let is_root = tree.waiting_parent(index).is_none();
    let leaves = (0..tree.spans.len()).filter(|&other| {
        other != index && tree.is_leaf(other) && !waits.waited_for.contains_key(&other)
    });
    let mut same_kind_ns = Vec::new();
    let mut longest_other_ns = 0;
    for other in leaves.map(|other| tree.spans[other]) {
        // Services that handle a request in turn often give their different work one name.
        let is_beside =
            other.start_unix_ns < span.end_unix_ns && span.start_unix_ns < other.end_unix_ns;
        let is_repeat = !is_root && other.resource.service == span.resource.service;
        if other.name == span.name && (is_beside || is_repeat) {
            same_kind_ns.push(other.duration_ns());
        } else {
            longest_other_ns = longest_other_ns.max(other.duration_ns());
        }
    }
    same_kind_ns.sort_unstable();
    (same_kind_ns.get(same_kind_ns.len() / 2).copied(), longest_other_ns)
}

fn about_devices(devices: &[DeviceUse]) -> Option<Recommendation> {
    let most = devices.iter().max_by_key(|device| device.busy_ns)?;
    let least = devices.iter().min_by_key(|device| device.busy_ns)?;
    let is_uneven = most.utilization >= LARGE_SHARE
        && most.utilization >= UNEVEN_DEVICES_RATIO * least.utilization;
    is_uneven.then(|| Recommendation {
        kind: "uneven_devices",
        subject: most.device_id.clone(),
        figure: most.utilization,
        message: format!(
            "{} is busy {:.0}% of the time, and {} only {:.0}%: move work between them",
            most.device_id,
            100.0 * most.utilization,
            least.device_id,
            100.0 * least.utilization
        ),
        rank: None,
    })
}

fn about_kernels(tree: &Tree, path: &Path, root_ns: u64) -> Vec<Recommendation> {
    let mut recommendations = Vec::new();
    for (kind, key, floor, advice) in KERNEL_FLOORS {
        // For each kernel: its total time, and the sum of its rates weighted by time.
        let mut kernels = BTreeMap::<_, (f64, f64)>::new();
        for execution in path.spans().flat_map(|step| Execution::all_in(tree.spans[step.index])) {
            let Some(rate) = execution.float(key) else { continue };
            let ns = execution.integer(keys::DURATION_NS) as f64;
            let (total_ns, weighted) = kernels.entry(execution.kernel_id()).or_default();
            *total_ns += ns;
            *weighted += ns * rate;
        }
        for (subject, (ns, weighted)) in kernels {
            let figure = weighted / ns;
            let what = kind.trim_start_matches("low_").replace('_', " ");
            if ns >= NOTABLE_KERNEL_SHARE * root_ns as f64 && figure < floor {
                let message = format!(
                    "the {what} of {subject}, on the critical path, is {:.0}%: {advice}",
                    100.0 * figure
                );
                recommendations.push(Recommendation { kind, subject, figure, message, rank: None });
            }
        }
    }
    recommendations
}
