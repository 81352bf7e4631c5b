//! Recommendations. Each needs something out of balance, and cites the figure that shows it.

use std::collections::BTreeMap;

use ringtap_model::spans::keys;
use serde::Serialize;

use crate::kernels::Execution;
use crate::{DeviceUse, Tree, share};

/// A step matters from this share of the root's duration.
const LARGE_SHARE: f64 = 0.3;
/// It stands out at this many times what it is compared with.
const OUTLIER: f64 = 1.5;
const UNEVEN_DEVICES: f64 = 2.0;
/// A kernel matters from this share of the root's duration.
const NOTABLE_SHARE: f64 = 0.1;
const KERNEL_FLOORS: [(&str, &str, f64, &str); 2] = [
    ("low_occupancy", keys::OCCUPANCY, 0.3, "try another launch shape, or fewer registers"),
    ("low_cache_hit_rate", keys::CACHE_HIT_RATE, 0.5, "look at its layout and its order of access"),
];

/// Something worth a look.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Recommendation {
    /// `slow_stage`, `straggler`, `untraced_time`, `uneven_devices`, `low_occupancy` or `low_cache_hit_rate`.
    pub kind: &'static str,
    /// The span, the device or the kernel.
    pub subject: String,
    /// The share, the factor or the rate that the message cites first.
    pub figure: f64,
    /// One sentence.
    pub message: String,
}

pub(crate) fn give(
    tree: &Tree,
    path: &[(usize, u64)],
    root_ns: u64,
    devices: &[DeviceUse],
) -> Vec<Recommendation> {
    let large = path.iter().filter(|(_, ns)| share(*ns, root_ns) >= LARGE_SHARE);
    let steps = large.filter_map(|&(index, ns)| about_step(tree, index, share(ns, root_ns)));
    steps.chain(about_devices(devices)).chain(about_kernels(tree, path, root_ns)).collect()
}

fn about_step(tree: &Tree, index: usize, part: f64) -> Option<Recommendation> {
    let (span, percent) = (tree.spans[index], 100.0 * part);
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
        return advise("untraced_time", part, message);
    }
    let leaves =
        (0..tree.spans.len()).filter(|&other| other != index && tree.children[other].is_empty());
    let (mut twins, mut longest_other) = (Vec::new(), 0);
    for other in leaves.map(|other| tree.spans[other]) {
        match other.name == span.name {
            true => twins.push(other.duration_ns()),
            false => longest_other = longest_other.max(other.duration_ns()),
        }
    }
    twins.sort_unstable();
    let usual = twins.get(twins.len() / 2).copied();
    let times =
        share(span.duration_ns(), Some(usual.unwrap_or(longest_other)).filter(|&ns| ns > 0)?);
    match usual {
        _ if times < OUTLIER => None,
        Some(_) => advise(
            "straggler",
            times,
            format!(
                "{name} takes {times:.1} times the median of its kind, and {percent:.0}% of the critical path: find what holds it back"
            ),
        ),
        None => advise(
            "slow_stage",
            part,
            format!(
                "{name} takes {percent:.0}% of the critical path, and {times:.1} times the next longest stage: speed it up, or split it"
            ),
        ),
    }
}

fn about_devices(devices: &[DeviceUse]) -> Option<Recommendation> {
    let most = devices.iter().max_by_key(|device| device.busy_ns)?;
    let least = devices.iter().min_by_key(|device| device.busy_ns)?;
    let is_uneven =
        most.utilization >= LARGE_SHARE && most.utilization >= UNEVEN_DEVICES * least.utilization;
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

fn about_kernels(tree: &Tree, path: &[(usize, u64)], root_ns: u64) -> Vec<Recommendation> {
    let mut recommendations = Vec::new();
    for (kind, key, floor, advice) in KERNEL_FLOORS {
        let mut kernels = BTreeMap::<_, (f64, f64)>::new();
        for execution in path.iter().flat_map(|&(index, _)| Execution::all_in(tree.spans[index])) {
            let Some(rate) = execution.real(key) else { continue };
            let ns = execution.whole(keys::DURATION_NS) as f64;
            let (all_ns, weighted) = kernels.entry(execution.kernel_id()).or_default();
            (*all_ns, *weighted) = (*all_ns + ns, *weighted + ns * rate);
        }
        for (subject, (ns, weighted)) in kernels {
            let (figure, what) = (weighted / ns, kind.trim_start_matches("low_").replace('_', " "));
            if ns >= NOTABLE_SHARE * root_ns as f64 && figure < floor {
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
