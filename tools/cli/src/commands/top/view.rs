//! Draws `top`'s screen. Anything that is shown in colour is also said in words.

use std::collections::HashSet;
use std::time::SystemTime;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table};
use ringtap_analysis::{
    LatestValue, Overview, RingActivity, RollingWindow, STRAGGLER_RATIO, SeriesActivity, Unit,
};
use ringtap_export::display_name;
use ringtap_model::text::printable;
use ringtap_model::time::unix_ns;
use ringtap_reader::{Device, Role, WriterState};

use super::banner::Banner;
use super::devices;
use super::ranks::{self, RankColumn};
use crate::output::units::{self, Show};

const TREND_WIDTH: usize = RollingWindow::INTERVALS;
const KEYS: &str = "q quit  s sort  / filter  p pause  ↑↓ scroll  ? help";
/// It must fit in the 21 lines that a terminal of 80 by 24 leaves for it.
const HELP: &str = " q, Ctrl-C     quit
 s             change the sort order: straggling, name, rate, p50 or p99
 /             filter the lines by ring, name or rank (rank 3); Esc clears it
 p, Space      pause: hold the picture still, while the rings are still read
 ↑ ↓ PgUp PgDn scroll
 ?             show or hide this help

 RANK          the process's rank; \"3 child\" is a process that rank 3 started
 WRITER        whether the ring's process is alive, has exited or has crashed
 FILL          how much of the ring, or of its fullest lane, holds unread rows
 LOST          rows that were dropped or missed; ? if a NIXL ring has no count
 STRAGGLER     a rank that keeps arriving late, or work that takes 1.5x as long
 BUSY          the share of the last interval in which a device ran some work
 LATEST, AGE   a value's latest reading, and the time since it was recorded
 /S            executions or events per second
 P50, P99      the median and the 99th percentile, over the last ten updates.
               A kernel's come from its totals, so lost rows don't affect them
 PEERS         this P50, divided by the median P50 of that name in all rings
 RUN, FAIL     a kernel's executions that are running now, and that have failed
 TREND         a kernel's rate, or an event's mean, at the last ten updates";

#[derive(Clone, Copy, Debug)]
pub enum Sort {
    Straggling,
    Name,
    Rate,
    P50,
    P99,
}

impl Sort {
    /// Returns the order that the `s` key selects after this one.
    pub fn next(self) -> Self {
        match self {
            Self::Straggling => Self::Name,
            Self::Name => Self::Rate,
            Self::Rate => Self::P50,
            Self::P50 => Self::P99,
            Self::P99 => Self::Straggling,
        }
    }

    /// Returns the figure to sort by. The line with the highest figure comes first.
    fn key(self, row: &SeriesActivity) -> f64 {
        let figure = match self {
            Self::Straggling => row.versus_peers.filter(|&times| times >= STRAGGLER_RATIO),
            Self::Name => None,
            Self::Rate => row.rates.last().copied(),
            Self::P50 => row.p50.map(|value| row.unit.comparable(value)),
            Self::P99 => row.p99.map(|value| row.unit.comparable(value)),
        };
        figure.unwrap_or(0.0)
    }
}

pub struct View {
    pub overview: Overview,
    /// When the overview was taken. The ages of readings are measured up to then.
    pub taken_at: SystemTime,
    pub sort: Sort,
    pub filter: String,
    pub is_typing: bool,
    pub is_paused: bool,
    pub shows_help: bool,
    pub scroll: usize,
    pub notice: String,
    /// The diagnosis that is most worth showing.
    pub diagnosis: Option<Banner>,
    alarm: Style,
}

impl View {
    pub fn new() -> Self {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self {
            overview: Overview::default(),
            taken_at: SystemTime::now(),
            sort: Sort::Straggling,
            filter: String::new(),
            is_typing: false,
            is_paused: false,
            shows_help: false,
            scroll: 0,
            notice: String::new(),
            diagnosis: None,
            alarm: if has_colour {
                Style::new().bold().fg(Color::Red)
            } else {
                Style::new().bold()
            },
        }
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let [title, body, notice, keys] =
            Layout::vertical([Length(1), Fill(1), Length(1), Length(1)]).areas(frame.area());
        frame.render_widget(Line::styled(self.title(), Style::new().bold()), title);
        frame.render_widget(Line::raw(printable(&self.notice)), notice);
        let typed = format!("filter: {}▏  Enter keeps it, Esc clears it", printable(&self.filter));
        frame.render_widget(Line::raw(if self.is_typing { &typed } else { KEYS }), keys);
        if self.shows_help {
            return frame.render_widget(Paragraph::new(HELP), body);
        }
        let body = self.diagnosis.as_ref().map_or(body, |it| it.draw(frame, body, self.alarm));
        let ring_lines = (self.overview.rings.len() + 1).min(usize::from(body.height) / 2) as u16;
        let [rings, series] =
            Layout::vertical([Length(ring_lines), Fill(1)]).spacing(1).areas(body);
        self.draw_rings(frame, rings);
        let series = self.draw_devices(frame, series);
        let series = self.draw_values(frame, series);
        self.draw_series(frame, series);
    }

    fn title(&self) -> String {
        let rings = &self.overview.rings;
        let rate = Unit::Number.short(rings.iter().fold(0.0, |sum, ring| sum + ring.rate));
        let sort = format!("{:?}", self.sort).to_lowercase();
        let mut title =
            format!("ringtap top  rings: {}  rows/s: {rate}  sort: {sort}", rings.len());
        if !self.filter.is_empty() {
            title += &format!("  filter: {}", printable(&self.filter));
        }
        title + if self.is_paused { "  PAUSED" } else { "" }
    }

    fn matches(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.filter.to_lowercase())
    }

    fn matches_ring(&self, source: &str, role: &Role) -> bool {
        self.matches(source) || ranks::matches(role, &self.filter)
    }

    /// Draws the table of rings. Rings in trouble come first, so that they are visible even when
    /// the table doesn't fit.
    fn draw_rings(&self, frame: &mut Frame, area: Rect) {
        let mut rings: Vec<_> = self.overview.rings.iter().collect();
        rings.sort_by_key(|ring| {
            let is_wanted = self.matches_ring(&ring.source, &ring.role);
            (!is_wanted, !is_in_trouble(ring), ring.role.rank_order(), &ring.source)
        });
        let rank = RankColumn::new(&self.overview.rings, 1);
        let rows = rings.into_iter().map(|ring| {
            let lost = ring.loss.known().map_or("?".into(), |lost| Unit::Number.short(lost as f64));
            let straggler = ring
                .straggler
                .as_ref()
                .map(|slow| format!("◀ {:.1}x slower: {}", slow.ratio, slow.display_name));
            let cells = [
                left(&ring.source),
                left(ring.status.map_or("gone", |status| status.writer.name())),
                right(
                    ring.status.map_or("-".into(), |status| format!("{:.0}%", 100.0 * status.fill)),
                ),
                right(Unit::Number.short(ring.rate)),
                right(lost + if ring.loss.unknown { "+" } else { "" }),
                left(&straggler.unwrap_or_default()),
            ];
            let style = if is_in_trouble(ring) { self.alarm } else { Style::new() };
            Row::new(rank.cells(&ring.role, cells)).style(style)
        });
        let header = [
            left("RING"),
            left("WRITER"),
            right("FILL"),
            right("ROWS/S"),
            right("LOST"),
            left("STRAGGLER"),
        ];
        let widths = rank.widths([Fill(4), Length(7), Length(5), Length(7), Length(7), Fill(5)]);
        frame.render_widget(Table::new(rows, widths).header(heading(rank.header(header))), area);
    }

    fn draw_devices(&self, frame: &mut Frame, area: Rect) -> Rect {
        let rings = &self.overview.rings;
        let wanted = self.overview.devices.iter().filter(|device| {
            let ring = &rings[device.ring];
            self.matches(&device.name) || self.matches_ring(&ring.source, &ring.role)
        });
        devices::draw(frame, area, wanted.collect(), rings)
    }

    /// Draws the table of values in at most half of `area`, and returns the rest of it. Readings
    /// that are NaN or infinite come first, so that they are visible even when the table doesn't fit.
    fn draw_values(&self, frame: &mut Frame, area: Rect) -> Rect {
        let mut values: Vec<_> = self.overview.values.iter().collect();
        values.retain(|value| {
            self.matches(&value.reading.name) || self.matches_ring(&value.ring, &value.role)
        });
        let shown = values.len().min(usize::from(area.height / 2).saturating_sub(2));
        if shown == 0 {
            return area;
        }
        values.sort_by_key(|LatestValue { ring, reading, role, .. }| {
            (reading.value.is_finite(), &reading.name, role.rank_order(), ring)
        });
        let rank = RankColumn::new(&self.overview.rings, 2);
        let rows = values.iter().take(shown).map(|LatestValue { ring, reading, role, .. }| {
            let age = unix_ns(self.taken_at).saturating_sub(reading.unix_ns);
            let cells = [
                left(&reading.name),
                left(ring),
                right(units::reading(reading.value)),
                right(Unit::Nanoseconds.short(age as f64)),
            ];
            let style = if reading.value.is_finite() { Style::new() } else { self.alarm };
            Row::new(rank.cells(role, cells)).style(style)
        });
        let title = match values.len() {
            all if all > shown => format!("VALUE ({shown} of {all}; / filters)"),
            _ => "VALUE".into(),
        };
        let header = [left(&title), left("RING"), right("LATEST"), right("AGE")];
        let widths = rank.widths([Fill(2), Fill(1), Length(16), Length(7)]);
        let [table, rest] =
            Layout::vertical([Length(shown as u16 + 1), Fill(1)]).spacing(1).areas(area);
        frame.render_widget(Table::new(rows, widths).header(heading(rank.header(header))), table);
        rest
    }

    fn draw_series(&mut self, frame: &mut Frame, area: Rect) {
        let mut series: Vec<_> = self.overview.series.iter().collect();
        let rings = &self.overview.rings;
        let role_of = |row: &SeriesActivity| &*rings[row.ring].role;
        // The table of devices has their memory, which has no executions to show here.
        let memories =
            self.overview.devices.iter().map(|it| (it.ring, Device::memory_id(&it.name)));
        let memories = HashSet::<_>::from_iter(memories);
        series.retain(|row| {
            row.kernel_id.as_deref().is_none_or(|id| !memories.contains(&(row.ring, id.into())))
        });
        series.retain(|row| {
            self.matches(&row.name)
                || self.matches_ring(&row.source, role_of(row))
                || row.kernel_id.as_ref().is_some_and(|id| self.matches(&display_name(id)))
        });
        series.sort_by(|one, other| {
            let [ours, theirs] =
                [one, other].map(|row| (&row.name, role_of(row).rank_order(), &row.source));
            self.sort.key(other).total_cmp(&self.sort.key(one)).then(ours.cmp(&theirs))
        });
        let rank = RankColumn::new(rings, 2);
        let room = usize::from(area.height.saturating_sub(1));
        self.scroll = self.scroll.min(series.len().saturating_sub(room));
        let rows = series.iter().skip(self.scroll).take(room).map(|row| {
            let shown =
                |value: Option<f64>| right(value.map_or("-".into(), |value| row.unit.short(value)));
            let of_kernel = |count: u64| {
                right(row.in_flight.map_or(String::new(), |_| Unit::Number.short(count as f64)))
            };
            let cells = [
                left(&units::kernel(row.kernel_id.as_deref().unwrap_or_default(), &row.name)),
                left(&row.source),
                right(Unit::Number.short(row.rates.last().copied().unwrap_or(0.0))),
                shown(row.p50),
                shown(row.p99),
                right(row.versus_peers.map_or(String::new(), |times| format!("{times:.1}x"))),
                of_kernel(row.in_flight.unwrap_or(0)),
                of_kernel(row.failed),
                left(&trend(row)),
            ];
            let is_slow = row.versus_peers >= Some(STRAGGLER_RATIO);
            let style = if is_slow { self.alarm } else { Style::new() };
            Row::new(rank.cells(role_of(row), cells)).style(style)
        });
        let [rate, p50, p99, peers, run, fail] =
            ["/S", "P50", "P99", "PEERS", "RUN", "FAIL"].map(right);
        let header = [
            left("KERNEL OR EVENT"),
            left("RING"),
            rate,
            p50,
            p99,
            peers,
            run,
            fail,
            left("TREND"),
        ];
        let widths = rank.widths([
            // A rank says more than the start of a ring's name, so the ring's column makes way.
            Fill(if rank.is_shown() { 3 } else { 2 }),
            Fill(1),
            Length(5),
            Length(7),
            Length(7),
            Length(5),
            Length(3),
            Length(5),
            Length(TREND_WIDTH as u16),
        ]);
        frame.render_widget(Table::new(rows, widths).header(heading(rank.header(header))), area);
    }
}

fn is_in_trouble(ring: &RingActivity) -> bool {
    let has_crashed = ring.status.is_some_and(|status| status.writer == WriterState::Crashed);
    has_crashed || ring.straggler.is_some() || ring.loss.is_seen()
}

pub fn heading(cells: Vec<Line<'static>>) -> Row<'static> {
    Row::new(cells).style(Style::new().reversed())
}

pub fn left(text: &str) -> Line<'static> {
    Line::raw(printable(text).into_owned())
}

pub fn right(text: impl Into<String>) -> Line<'static> {
    Line::raw(text.into()).right_aligned()
}

/// An event's rate says nothing of what it measures, such as memory.
fn trend(row: &SeriesActivity) -> String {
    match row.in_flight {
        Some(_) => sparkline(&row.rates),
        None => sparkline(&Vec::from_iter(row.means.iter().map(|mean| mean.unwrap_or(0.0)))),
    }
}

fn sparkline(figures: &[f64]) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let highest = figures.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bars: String = figures
        .iter()
        .map(|figure| BARS[((figure / highest * 8.0).ceil() as usize).min(8)])
        .collect();
    format!("{bars:>TREND_WIDTH$}")
}
