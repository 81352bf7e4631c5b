//! Makes recommendations. Each one is made only when something is out of balance, and it cites the
//! figure that shows the imbalance.

use std::collections::BTreeMap;

use ringtap_model::spans::keys;
use serde::Serialize;

use crate::kernels::Execution;
use crate::path::IndexedStep;
use crate::{DeviceUse, Tree, share};

/// A step is considered if it takes at least this share of the root's duration. A device is
/// considered if its utilization is at least this.
const LARGE_SHARE: f64 = 0.3;
/// A span stands out if it takes at least this many times as long as those it is compared with.
const OUTLIER_RATIO: f64 = 1.5;
/// Devices are uneven if one is busy for at least this many times as long as another.
const UNEVEN_DEVICES_RATIO: f64 = 2.0;
/// A kernel is considered if it takes at least this share of the root's duration.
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
    /// One of `slow_stage`, `straggler`, `untraced_time`, `uneven_devices`, `low_occupancy` and
    /// `low_cache_hit_rate`.
    pub kind: &'static str,
    /// The span's name, the device's id or the kernel's id.
    pub subject: String,
    /// The share, the factor or the rate that the message cites first.
    pub figure: f64,
    /// The recommendation, as one sentence.
    pub message: String,
}

/// Returns the recommendations about steps, then about devices, and then about kernels.
pub(crate) fn recommendations(
    tree: &Tree,
    path: &[IndexedStep],
    root_ns: u64,
    devices: &[DeviceUse],
) -> Vec<Recommendation> {
    let mut recommendations = Vec::new();
    for step in path {
        let path_share = share(step.exclusive_ns, root_ns);
        if path_share >= LARGE_SHARE
            && let Some(found) = about_step(tree, step.index, path_share)
        {
            recommendations.push(found);
        }
    }
    if let Some(found) = about_devices(devices) {
        recommendations.push(found);
    }
    recommendations.extend(about_kernels(tree, path, root_ns));
    recommendations
}

fn about_step(tree: &Tree, index: usize, path_share: f64) -> Option<Recommendation> {
    let span = tree.spans[index];
    let percent = 100.0 * path_share;
    let name = match &*span.device_id {
        "" => span.name.clone(),
        device => format!("{} on {device}", span.name),
    };
    let advise = |kind, figure, message| {
        Some(Recommendation { kind, subject: span.name.clone(), figure, message })
    };
    if !tree.children[index].is_empty() {
        let message = format!(
            "{name} spends {percent:.0}% of the critical path outside its children: trace that time, or shorten it"
        );
        return advise("untraced_time", path_share, message);
    }
    let leaves =
        (0..tree.spans.len()).filter(|&other| other != index && tree.children[other].is_empty());
    let mut same_name_ns = Vec::new();
    let mut longest_other_ns = 0;
    for other in leaves.map(|other| tree.spans[other]) {
        if other.name == span.name {
            same_name_ns.push(other.duration_ns());
        } else {
            longest_other_ns = longest_other_ns.max(other.duration_ns());
        }
    }
    same_name_ns.sort_unstable();
    let median_ns = same_name_ns.get(same_name_ns.len() / 2).copied();
    // Compare with the leaves of the same name if there are any, and otherwise with all the others.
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
    })
}

fn about_kernels(tree: &Tree, path: &[IndexedStep], root_ns: u64) -> Vec<Recommendation> {
    let mut recommendations = Vec::new();
    for (kind, key, floor, advice) in KERNEL_FLOORS {
        // For each kernel: its total time, and the sum of its rates weighted by time.
        let mut kernels = BTreeMap::<_, (f64, f64)>::new();
        for execution in path.iter().flat_map(|step| Execution::all_in(tree.spans[step.index])) {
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
                recommendations.push(Recommendation { kind, subject, figure, message });
            }
        }
    }
    recommendations
}
