//! An analysis as text.

use ringtap_analysis::Unit;
use ringtap_model::text::printable;
use ringtap_trace::{Analysis, MemoryUse, Trace, analyze};

use super::{percent, problems, time, title};
use crate::output::table::{self, Column};
use crate::output::units::{Show, count};

/// The most bottlenecks that the text lists. The JSON output has all of them.
const SHOWN_BOTTLENECKS: usize = 10;

pub fn render(trace: &Trace) -> String {
    let analysis = analyze(trace);
    let advice = analysis
        .recommendations
        .iter()
        .map(|advice| format!("recommendation: {}\n", printable(&advice.message)));
    let parts = [
        bottlenecks(&analysis),
        devices(&analysis),
        memory("KERNEL", &analysis.memory_by_kernel),
        memory("DEVICE", &analysis.memory_by_device),
        advice.collect::<String>() + &problems(&analysis),
    ];
    title(trace, &analysis)
        + &Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

fn bottlenecks(analysis: &Analysis) -> String {
    let columns = [
        Column::text("ON THE CRITICAL PATH"),
        Column::text("DEVICE"),
        Column::number("SPANS"),
        Column::number("OWN TIME"),
        Column::number("SHARE"),
        Column::number("RANK").only_if(analysis.bottlenecks.iter().any(|it| it.rank.is_some())),
    ];
    let shown = analysis.bottlenecks.iter().take(SHOWN_BOTTLENECKS);
    let rows = shown.map(|bottleneck| {
        [
            bottleneck.name.clone(),
            bottleneck.device_id.clone(),
            bottleneck.spans.to_string(),
            time(bottleneck.exclusive_ns),
            percent(bottleneck.share),
            bottleneck.rank.map(|rank| rank.to_string()).unwrap_or_default(),
        ]
    });
    let mut text = table::render(columns, rows);
    let more = analysis.bottlenecks.len().saturating_sub(SHOWN_BOTTLENECKS);
    if more > 0 {
        text += &format!("and {more} more; --json lists all of them\n");
    }
    text
}

fn devices(analysis: &Analysis) -> String {
    let columns = [
        Column::text("DEVICE"),
        Column::number("BUSY"),
        Column::number("UTILIZATION"),
        Column::number("IDLE GAPS"),
        Column::number("LONGEST"),
    ];
    let rows = analysis.devices.iter().map(|device| {
        let longest =
            device.idle_gaps.iter().map(|gap| gap.duration_ns).max().map_or("-".into(), time);
        [
            device.device_id.clone(),
            time(device.busy_ns),
            percent(device.utilization),
            device.idle_gaps.len().to_string(),
            longest,
        ]
    });
    let efficiencies =
        analysis.parallel_efficiency.zip(analysis.device_efficiency).map(|(parallel, device)| {
            format!(
                "parallel efficiency {}, device efficiency {}\n",
                percent(parallel),
                percent(device)
            )
        });
    table::render(columns, rows) + &efficiencies.unwrap_or_default()
}

fn memory(title: &'static str, uses: &[MemoryUse]) -> String {
    let columns = [
        Column::text(title),
        Column::number("EXECUTIONS"),
        Column::number("TIME"),
        Column::number("MEMORY"),
        Column::number("PEAK"),
        Column::number("BANDWIDTH"),
    ];
    let rows = uses.iter().map(|usage| {
        let [memory, peak, bandwidth] =
            [usage.memory_bytes as f64, usage.peak_bytes as f64, usage.bytes_per_second]
                .map(|bytes| Unit::Bytes.short(bytes));
        [
            usage.id.clone(),
            count(usage.executions),
            time(usage.total_ns),
            memory,
            peak,
            bandwidth + "/s",
        ]
    });
    table::render(columns, rows)
}
