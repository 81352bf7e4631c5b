//! Each thread's last moments, as one chart and as tables.

use plotters::style::{Color, RGBColor, WHITE};
use ringtap_export::short_name;
use ringtap_reader::{Activity, ActivityKind, Window};

use super::Page;
use super::parts::{self, Column, Legend, about, bad, nothing};
use crate::chart::rows::{self, Bar, Row};
use crate::chart::{Frame, INK, PALE_BLUE, RED};
use crate::figures::grid::length;
use crate::gather::moments::{Lane, Process};
use crate::html::{self, Html, ToHtml, html};
use crate::words::{self, counted};

const MOST_ROWS: usize = 24;
/// How many levels of nested work the chart has for one thread.
const DEEPEST: usize = 3;
const MOST_FINISHED_LISTED: usize = 8;

const COLLECTIVE: RGBColor = RGBColor(0xbf, 0xe8, 0xdf);
const OPEN: RGBColor = RGBColor(0xf7, 0xc0, 0x6b);

pub fn parts(page: &Page) -> Vec<Html> {
    let moments = &page.content.moments;
    if moments.processes.is_empty() {
        return vec![nothing(
            "There is no timeline to show. A thread gets one when it times a scope, or records a span, a mark or a value.",
        )];
    }
    let mut parts = Vec::from_iter(chart(&moments.processes));
    parts.extend(
        moments.processes.iter().enumerate().map(|(place, process)| details(process, place == 0)),
    );
    if moments.count > moments.processes.len() {
        let more = counted(moments.count - moments.processes.len(), "more ring");
        parts.insert(0, about(format!("This leaves out {more}, which ringtap timeline shows.")));
    }
    parts
}

fn span_of(activity: &Activity) -> Window {
    Window::new(activity.start_unix_ns, activity.end_unix_ns())
}

fn is_instant(activity: &Activity) -> bool {
    matches!(activity.kind, ActivityKind::Mark | ActivityKind::Value)
}

/// Returns the time of the first thread's last activities, and some of what came after.
fn period(processes: &[Process]) -> Option<Window> {
    let work = |lane: &'_ Lane| {
        Vec::from_iter(
            lane.activities.iter().filter(|it| !is_instant(it)).map(|it| (it.is_open, span_of(it))),
        )
    };
    let lanes = Vec::from_iter(
        processes.iter().flat_map(|it| &it.lanes).map(work).filter(|it| !it.is_empty()),
    );
    let first = lanes.first()?;
    // An activity that encloses the others can have begun hours before them.
    let turns = first
        .iter()
        .map(|&(is_open, span)| if is_open { span.since_unix_ns } else { span.until_unix_ns });
    let last = turns.max()?;
    let ended = first.iter().filter(|(is_open, _)| !is_open).map(|(_, span)| span);
    let since = match Vec::from_iter(ended)[..] {
        [] => last,
        [only] => only.since_unix_ns,
        [oldest, ..] => oldest.until_unix_ns,
    };
    let end = lanes.iter().flatten().map(|(_, span)| span.until_unix_ns).max()?;
    let until = if since < last { end.min(last.saturating_add((last - since) / 2)) } else { end };
    Some(Window::new(since, until)).filter(|&period| length(period) > 0)
}

fn chart(processes: &[Process]) -> Option<Html> {
    let period = period(processes)?;
    let lanes =
        processes.iter().flat_map(|process| process.lanes.iter().map(move |lane| (process, lane)));
    let mut rows = Vec::new();
    for levels in lanes.map(|(process, lane)| rows_of(process, lane, period)) {
        if rows.len() + levels.len() > MOST_ROWS {
            break;
        }
        rows.extend(levels);
    }
    let frame = Frame { period, episodes: &[], gaps: &[], loss: &[] };
    let legend =
        Legend::default().area(PALE_BLUE, "ended").area(COLLECTIVE, "collective that ended");
    Some(html!(
        "{}<figure>{}</figure>{}",
        about(format!(
            "The chart shows {} from {} UTC, for as many threads as fit. Nested work is below the work that contains it.",
            words::duration(length(period)),
            words::date_and_time(period.since_unix_ns),
        )),
        rows::draw(frame, &rows, 22),
        legend.area(OPEN, "had not ended").area(RED, "failed").finish(frame),
    ))
}

/// Returns one row for each level of nesting.
fn rows_of(process: &Process, lane: &Lane, period: Window) -> Vec<Row> {
    let mut shown = Vec::from_iter(
        lane.activities.iter().filter(|it| !is_instant(it) && span_of(it).overlaps(period)),
    );
    shown.sort_by_key(|it| (it.start_unix_ns, std::cmp::Reverse(it.duration_ns)));
    let mut levels: Vec<Vec<Bar>> = Vec::new();
    for activity in shown {
        let is_free = |bars: &Vec<Bar>| {
            bars.last().is_none_or(|it| it.span.until_unix_ns <= activity.start_unix_ns)
        };
        let level = levels.iter().position(is_free).unwrap_or(levels.len());
        if level < DEEPEST {
            levels.resize_with(levels.len().max(level + 1), Vec::new);
            levels[level].push(bar(activity, process.is_alive));
        }
    }
    let name = match process.lanes.len() {
        1 => process.short_name.clone(),
        _ => format!("{}, {}", html::shortened(&process.short_name, 16), lane.name),
    };
    let mut rows = Vec::from_iter(levels.into_iter().map(|bars| Row { bars, ..Row::default() }));
    if let Some(last) = rows.last_mut() {
        last.ends_group = true;
        rows[0].label = name;
        rows[0].stands_out = process.is_culprit;
    }
    rows
}

fn bar(activity: &Activity, is_alive: bool) -> Bar {
    let name = short_name(&activity.name);
    let (color, label) = match activity {
        Activity { is_open: true, .. } => {
            (OPEN, (format!("{name}, for {}", lasted(activity, is_alive)), INK))
        }
        Activity { failed: true, .. } => (RED, (name.into(), WHITE)),
        Activity { collective: Some(_), .. } => (COLLECTIVE, (name.into(), INK)),
        _ => (PALE_BLUE, (name.into(), INK)),
    };
    Bar { span: span_of(activity), color: color.to_rgba(), least_width: 1, label: Some(label) }
}

fn lasted(activity: &Activity, is_alive: bool) -> String {
    let at_least = if activity.is_open && !is_alive { "at least " } else { "" };
    format!("{at_least}{}", words::duration(activity.duration_ns))
}

fn details(process: &Process, is_unfolded: bool) -> Html {
    let newest = process.lanes[0].activities.last();
    let state = newest.map(|it| {
        let words = match (it.is_open, process.is_alive) {
            (true, true) => "is in",
            (true, false) => "was in",
            (false, _) => "last recorded",
        };
        html!("{} <code>{}</code>", words, parts::kernel(&it.describe()))
    });
    let lanes = process
        .lanes
        .iter()
        .map(|lane| html!("<h3>{}</h3>{}", html::name(&lane.name), table(lane, process.is_alive)));
    let more = (process.more_lanes > 0).then(|| {
        about(format!(
            "It has {}, which ringtap timeline shows.",
            counted(process.more_lanes, "more thread")
        ))
    });
    let name = html::name(&process.name);
    html!(
        "<details{}><summary>{}<small>{}</small></summary>{}{}</details>\n",
        is_unfolded.then_some(" open"),
        if process.is_culprit { bad(name) } else { name },
        state,
        Html::from_iter(lanes),
        more,
    )
}

fn table(lane: &Lane, is_alive: bool) -> Html {
    let finished = lane.activities.iter().filter(|it| !it.is_open).count();
    let status = |it: &Activity| match it.status() {
        _ if is_instant(it) => Html::default(),
        status @ ("open" | "failed") => bad(status),
        status => status.to_html(),
    };
    let name = |it: &Activity| {
        html!(
            "{}{}",
            parts::kernel(&it.describe()),
            it.value.map(|value| format!(" = {}", words::rounded(value, 6)))
        )
    };
    let columns = [
        Column {
            title: "Started (UTC)",
            class: "word",
            cell: &|it: &Activity| words::instant(it.start_unix_ns)[..26].to_html(),
        },
        Column { title: "Kind", class: "word", cell: &|it: &Activity| it.kind.name().to_html() },
        Column { title: "Status", class: "word", cell: &status },
        Column {
            title: "Duration",
            class: "word",
            cell: &|it: &Activity| (!is_instant(it)).then(|| lasted(it, is_alive)).to_html(),
        },
        Column { title: "Name", class: "text", cell: &name },
    ];
    parts::table(&columns, &lane.activities[finished.saturating_sub(MOST_FINISHED_LISTED)..])
}
