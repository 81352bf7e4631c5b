//! The table of devices on `top`'s screen.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::widgets::{Row, Table};
use ringtap_analysis::{DeviceActivity, RingActivity, Unit};
use ringtap_export::short_name;
use ringtap_reader::WriterState;

use super::ranks::RankColumn;
use super::view::{heading, left, right};
use crate::output::devices::total_ns;
use crate::output::units::{self, Show};

const TOP_KERNELS: usize = 3;
/// An execution that has run for this long is named first, because the totals don't count it yet.
const LONG_NS: u64 = 1_000_000_000;

/// Draws the table in at most half of `area`, and returns the rest of it.
pub fn draw(
    frame: &mut Frame,
    area: Rect,
    mut devices: Vec<&DeviceActivity>,
    rings: &[RingActivity],
) -> Rect {
    let shown = devices.len().min(usize::from(area.height / 2).saturating_sub(2));
    if shown == 0 {
        return area;
    }
    devices.sort_by_key(|it| (rings[it.ring].role.rank_order(), &rings[it.ring].source));
    let rank = RankColumn::new(rings, 2);
    let rows = devices.iter().take(shown).map(|device| {
        let ring = &rings[device.ring];
        let more_lost = if device.dropped_records > 0 { "+" } else { "" };
        let cells = [
            left(&device.name),
            left(&ring.source),
            right(units::share(device.busy_share)),
            right(Unit::Number.short(device.in_flight as f64)),
            right(Unit::Number.short(device.unobserved as f64) + more_lost),
            right(device.bytes_in_use.map_or("-".into(), |it| Unit::Bytes.short(it as f64))),
            left(&top_kernels(device, ring)),
        ];
        Row::new(rank.cells(&ring.role, cells))
    });
    let title = match devices.len() {
        all if all > shown => format!("TOP KERNELS ({shown} of {all} devices)"),
        _ => "TOP KERNELS".into(),
    };
    let [busy, open, lost, memory] = ["BUSY", "OPEN", "LOST", "MEMORY"].map(right);
    let header = [left("DEVICE"), left("RING"), busy, open, lost, memory, left(&title)];
    let name_width = devices.iter().map(|it| it.name.len()).max().unwrap_or(0).clamp(6, 16);
    let name = Length(name_width as u16);
    let widths = rank.widths([name, Fill(1), Length(5), Length(5), Length(6), Length(7), Fill(4)]);
    let [table, rest] =
        Layout::vertical([Length(shown as u16 + 1), Fill(1)]).spacing(1).areas(area);
    frame.render_widget(Table::new(rows, widths).header(heading(rank.header(header))), table);
    rest
}

/// Each figure comes before its name, because a long name is cut at the screen's edge.
fn top_kernels(device: &DeviceActivity, ring: &RingActivity) -> String {
    let all_ns = total_ns(&device.kernels);
    let is_live = ring.status.is_some_and(|status| status.writer == WriterState::Alive);
    let long = device.longest_running.iter().filter_map(|execution| {
        let name = short_name(&execution.name);
        // The file may not show for how long it ran before the writer died.
        if !is_live {
            return Some(format!("was in {name}"));
        }
        let time = Unit::Nanoseconds.short(execution.duration_ns as f64);
        (execution.duration_ns >= LONG_NS || all_ns == 0.0).then(|| format!("{time} in {name}"))
    });
    let top = device.kernels.iter().filter(|it| it.total_ns > 0).take(TOP_KERNELS).map(|kernel| {
        format!("{:.0}% {}", 100.0 * kernel.total_ns as f64 / all_ns, short_name(&kernel.name))
    });
    Vec::from_iter(long.chain(top)).join(", ")
}
