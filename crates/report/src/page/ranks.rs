//! The ranks side by side: a heat map of how far each is behind, and the furthest behind against its peers.

use plotters::style::{Color, RGBColor, WHITE};
use ringtap_analysis::Unit;
use ringtap_analysis::diagnosis::{ProcessReport, Verdict};
use ringtap_reader::Window;

use super::Page;
use super::faults::Fault;
use super::parts::{self, Legend, about, figure, nothing};
use crate::chart::lines::Lines;
use crate::chart::rows::{self, Bar, Row};
use crate::chart::scale::Scale;
use crate::chart::{BLUE, Frame, INK, MUTED, RED, WIDE};
use crate::figures::peers::{Band, HeatMap, PeerTimes, Standing};
use crate::figures::totals::Key;
use crate::gather::Content;
use crate::gather::scope::Peer;
use crate::html::{self, Html, html};
use crate::words;

/// The least lag of each colour.
const LEVELS: [(f32, RGBColor, &str); 5] = [
    (0.0, RGBColor(0xe6, 0xee, 0xf7), "under 10%"),
    (0.1, RGBColor(0xfb, 0xdc, 0xb4), "10%"),
    (0.2, RGBColor(0xf7, 0xa8, 0x62), "20%"),
    (0.35, RGBColor(0xe5, 0x5c, 0x30), "35%"),
    (0.5, RGBColor(0xa8, 0x16, 0x1c), "50% or more"),
];
/// Work that ends this much more often than collectives do can't be mostly waiting in them.
const MUCH_MORE_OFTEN: f64 = 4.0;

pub struct Ranks<'a> {
    map: HeatMap,
    /// What the map compares. A table with no key is that of the waits in collectives.
    tables: Vec<(Option<&'a Key>, &'a PeerTimes)>,
    /// The places among the peers of those that the diagnosis blames.
    culprits: Vec<usize>,
}

impl<'a> Ranks<'a> {
    pub fn of(content: &'a Content, faults: &[Fault]) -> Option<Self> {
        let plots = &content.over_time.as_ref()?.plots;
        let waits = plots.waits.coverage();
        let work = content.choice.compared.iter().map(|key| (Some(key), &plots.work[key]));
        let mut tables =
            Vec::from_iter(work.filter(|(_, it)| it.coverage() > MUCH_MORE_OFTEN * waits));
        if tables.is_empty() {
            tables.push((None, &plots.waits));
        }
        let map = HeatMap::of(&Vec::from_iter(tables.iter().map(|&(_, table)| table)))?;
        let culprits = faults.iter().flat_map(|fault| fault.culprits);
        let culprits = culprits.filter_map(|culprit| place_of(content, culprit)).collect();
        Some(Self { map, tables, culprits })
    }

    /// Draws the slow rank, or else the one that is furthest behind, beside the median rank.
    pub fn against_peers(&self, page: &Page) -> Option<Html> {
        let (plots, frame) = page.plots()?;
        let is_slow = is_slow(page);
        let rank = if is_slow { *self.culprits.first()? } else { self.map.worst.rank };
        let blamed = page.content.blamed.as_ref().filter(|_| is_slow);
        let blamed = blamed.and_then(|key| {
            Some((Some(key), plots.work.get(key).filter(|it| it.coverage() > 0.0)?))
        });
        let tables = blamed.map_or(self.tables.clone(), |table| vec![table]);
        let worst = |standings: &[Option<Standing>]| {
            standings.iter().flatten().map(|it| it.lag).fold(0.0, f32::max)
        };
        let all = tables.into_iter().map(|(key, table)| (key, table.columns, table.of_rank(rank)));
        let (key, columns, standings) =
            all.max_by(|one, other| worst(&one.2).total_cmp(&worst(&other.2)))?;
        let points = |of: fn(Standing) -> f32| {
            Vec::from_iter(standings.iter().map(|&it| Some(of(it?).into())))
        };
        let lines = Lines::new(
            columns,
            vec![(points(|it| it.usual_ns), MUTED), (points(|it| it.own_ns), RED)],
        );
        let chart =
            lines.draw(frame, WIDE, Scale::from_zero(lines.extremes()?.1, Unit::Nanoseconds, ""));
        let caption = match key {
            Some(key) => html!("Mean time of <code>{}</code>", parts::kernel(&key.name)),
            None => html!("Mean wait in a collective. The rank that arrives last waits least."),
        };
        let name = html::name(&page.content.scope.peers[rank].label());
        let legend =
            Legend::default().line(RED, name).line(MUTED, format!("the median {}", noun(page)));
        Some(html!("{}{}", figure(caption, chart), legend.finish(frame)))
    }

    fn row(&self, page: &Page, band: &Band) -> Row {
        let peers = &page.content.scope.peers;
        let level = |lag: &Option<f32>| {
            lag.map(|lag| LEVELS.iter().rposition(|it| lag >= it.0).unwrap_or(0))
        };
        let levels = Vec::from_iter(band.lags.iter().map(level).enumerate());
        let runs = levels.chunk_by(|one, next| one.1 == next.1);
        let mut runs = Vec::from_iter(
            runs.filter_map(|run| Some((run[0].1?, [run[0].0, run[run.len() - 1].0]))),
        );
        // The worst are drawn last, so that a short one can be wider than its column.
        runs.sort_unstable();
        let mut bars = Vec::from_iter(runs.into_iter().map(|(level, columns)| {
            let [first, last] = columns.map(|column| self.map.columns.span(column));
            let (color, least_width) = match level {
                // An episode shows through the cells of the ranks that kept pace.
                0 => (BLUE.mix(0.11), 0),
                _ => (LEVELS[level].1.to_rgba(), 2 + 2 * level as i32),
            };
            Bar { span: first.union(last), color, least_width, label: None }
        }));
        for fault in page.faults.iter().filter(|it| is_shown_as_stuck(it, self.map.columns.period))
        {
            let is_here = |it: &&ProcessReport| {
                place_of(page.content, it).is_some_and(|it| band.ranks.contains(&it))
            };
            if let Some(culprit) = fault.culprits.iter().find(is_here) {
                let label = culprit.place.clone().map(|place| (place, WHITE));
                bars.push(Bar { span: fault.span, color: INK.to_rgba(), least_width: 8, label });
            }
        }
        let worst =
            Some(&self.map.worst.rank).filter(|_| self.culprits.is_empty() && self.has_straggler());
        let marked = self.culprits.iter().chain(worst).find(|rank| band.ranks.contains(rank));
        let label = match (&peers[band.ranks.start], &peers[band.ranks.end - 1], marked) {
            (_, _, Some(&rank)) => peers[rank].label(),
            (Peer::Rank(first), Peer::Rank(last), _) if first != last => {
                format!("ranks {first}-{last}")
            }
            (first, ..) => first.label(),
        };
        Row { label, stands_out: marked.is_some(), ends_group: false, bars }
    }

    /// A busy host alone can put any rank behind by less.
    fn has_straggler(&self) -> bool {
        self.map.worst.lag >= LEVELS[3].0
    }

    fn method(&self, page: &Page) -> Html {
        let noun = noun(page);
        let kernels = self.tables.iter().filter_map(|&(key, _)| key).enumerate();
        let kernels = kernels.map(|(place, key)| {
            html!("{}<code>{}</code>", (place > 0).then_some(", "), parts::kernel(&key.name))
        });
        let mut text = match Html::from_iter(kernels) {
            none if none.is_empty() => html!(
                "A {0} is behind when the others wait for it in collectives. The colour is the share of the \
                 time that the median {0} spent waiting, beyond what this one did.",
                noun
            ),
            kernels => html!(
                "A {0} is behind when its own work takes longer than that of the median {0}. The colour is \
                 the largest share of the time that it lost in one kind of work, among {1}. Work that is named after a \
                 collective, or that ran on a device, is not compared, because it may be waiting.",
                noun,
                kernels
            ),
        };
        let HeatMap { columns, slice_ns, bands, .. } = &self.map;
        text.push(html!(" Each column is {}", words::duration(columns.width)));
        text.push(html!(
            "{}.",
            (*slice_ns < columns.width)
                .then(|| format!(", and shows its worst {}", words::duration(*slice_ns)))
        ));
        if let size @ 2.. = bands[0].ranks.len() {
            text.push(html!(" Each row shows the worst of {}.", words::counted(size, noun)));
        }
        about(html!("{} It is blank where there is nothing to compare.", text))
    }

    fn finding(&self, page: &Page, frame: Frame) -> Html {
        let HeatMap { worst, stretch, .. } = self.map;
        let is_stuck = page.faults.iter().any(|fault| is_shown_as_stuck(fault, frame.period));
        let apart = is_stuck.then_some(" That does not count the time in which the job was stuck.");
        let percent = format!("{:.0}%", 100.0 * worst.lag);
        let is_blamed = is_slow(page) && self.culprits.contains(&worst.rank);
        let finding = if worst.lag < LEVELS[1].0 {
            html!("No {} was as much as 10% behind its peers.", noun(page))
        } else if is_blamed || self.has_straggler() {
            let name = html::name(&page.content.scope.peers[worst.rank].label());
            let [since, until] = [stretch.since_unix_ns, stretch.until_unix_ns]
                .map(|time| words::time_in(frame.period, time));
            let when = if since == until {
                format!("at {since}")
            } else {
                format!("from {since} to {until}")
            };
            html!(
                "Furthest behind was <strong>{}</strong>, {} UTC, when it cost up to {} of the time.",
                name,
                when,
                percent
            )
        } else {
            html!("No {} stands out far from its peers.", noun(page))
        };
        html!("<p>{}{}</p>\n", finding, apart)
    }
}

/// Returns a process's place among the peers.
fn place_of(content: &Content, process: &ProcessReport) -> Option<usize> {
    let mut peers =
        process.rank.map(Peer::Rank).into_iter().chain([Peer::Ring(process.ring.clone())]);
    peers.find_map(|peer| content.scope.peers.binary_search(&peer).ok())
}

fn is_slow(page: &Page) -> bool {
    page.content.runs.last().is_some_and(|run| run.verdict == Verdict::Slow)
}

/// No collective ends in a hang, so only the diagnosis can say who is behind then.
fn is_shown_as_stuck(fault: &Fault, period: Window) -> bool {
    fault.is_a_hang() && fault.span.overlaps(period) && !fault.culprits.is_empty()
}

fn noun(page: &Page) -> &'static str {
    if matches!(page.content.scope.peers.first(), Some(Peer::Rank(_))) { "rank" } else { "ring" }
}

pub fn parts(page: &Page) -> Vec<Html> {
    let (Some(ranks), Some((_, frame))) = (&page.ranks, page.plots()) else {
        return vec![nothing(match page.content.scope.peers.len() {
            0 | 1 => "There is nothing to compare, because there is only one process.",
            _ => {
                "There is nothing to compare, because no two processes have timed the same work at the same time."
            }
        })];
    };
    let rows = Vec::from_iter(ranks.map.bands.iter().map(|band| ranks.row(page, band)));
    let chart = rows::draw(frame, &rows, (448 / rows.len() as u32).min(28));
    let mut legend =
        LEVELS.iter().fold(Legend::default(), |legend, &(_, color, text)| legend.area(color, text));
    if page.faults.iter().any(|fault| is_shown_as_stuck(fault, frame.period)) {
        legend = legend.area(INK, "stuck");
    }
    let mut parts = vec![
        ranks.finding(page, frame),
        ranks.method(page),
        html!("<figure>{}</figure>\n", chart),
        legend.finish(frame),
    ];
    if !is_slow(page) && ranks.has_straggler() {
        parts
            .extend(ranks.against_peers(page).map(|chart| html!("<article>{}</article>\n", chart)));
    }
    parts
}
