//! What the page lacks, and why.

use ringtap_reader::Window;

use super::parts::{bad, list, nothing};
use super::{Page, diagnosis};
use crate::figures::grid::length;
use crate::figures::totals::MOST_NAMES;
use crate::gather::Content;
use crate::gather::losses::Lost;
use crate::html::{Html, ToHtml, html};
use crate::words::{self, counted};

const MOST_LISTED: usize = 10;

pub fn parts(page: &Page) -> Vec<Html> {
    let content = page.content;
    let items = [
        unread(content),
        lost(content),
        unrecorded(content),
        other_runs(content),
        past_limits(content),
    ]
    .concat();
    vec![if items.is_empty() { nothing("Nothing was lost or left out.") } else { list(items) }]
}

/// Returns the parts of a page for which no ring was found.
pub fn of_nothing(page: &Page) -> Vec<Html> {
    let why = match page.content.window {
        Window::ALL => {
            "No ring was found. Run the job with ringtap run, or name the directory of its rings or of its recording."
        }
        _ => "Nothing was recorded in the time that was asked for.",
    };
    vec![nothing(why), list(unread(page.content))]
}

fn unread(content: &Content) -> Vec<Html> {
    let problems = &content.problems;
    let errors = problems
        .errors
        .iter()
        .take(MOST_LISTED)
        .map(|it| html!("{} {}", bad("Could not be read:"), it.to_string()));
    let mut items = Vec::from_iter(errors.chain(problems.notices.iter().map(ToHtml::to_html)));
    if let more @ 1.. = problems.errors.len().saturating_sub(MOST_LISTED) + problems.more_notices {
        items.push(html!("The command printed {}.", counted(more, "more message")));
    }
    items
}

fn lost(content: &Content) -> Vec<Html> {
    let describe =
        |(what, &Lost { counted, has_unknown }): (&&str, &Lost)| match (counted, has_unknown) {
            (0, _) => format!("an unknown number of {what}"),
            (_, true) => format!("at least {} {what}", words::count(counted)),
            (_, false) => format!("{} {what}", words::count(counted)),
        };
    let lost = Vec::from_iter(content.losses.0.iter().map(describe));
    let mut items = Vec::new();
    if !lost.is_empty() {
        items.push(html!(
            "{} {}. The totals of kernels are exact regardless.",
            bad("Lost:"),
            lost.join(", ")
        ));
    }
    if content.scope.members().any(|member| member.is_nixl) {
        items.push(html!("NIXL does not count the events that a full ring drops, so there may be loss that is not shown."));
    }
    items
}

fn unrecorded(content: &Content) -> Vec<Html> {
    let mut items = Vec::new();
    let covered = content.scope.recorded_period();
    if let Some(over_time) = &content.over_time {
        let period = over_time.period;
        if let Some(&longest) = over_time.gaps.iter().max_by_key(|&&gap| length(gap)) {
            items.push(html!(
                "The recorder was down, or had no ring to read, {}. The longest gap is {} from {}. The totals include what the rings counted meanwhile.",
                if over_time.gaps.len() == 1 { "once".into() } else { counted(over_time.gaps.len(), "time") },
                words::duration(length(longest)),
                words::time_in(period, longest.since_unix_ns),
            ));
        }
        let slack = length(period) / 2;
        if covered.is_some_and(|it| {
            it.since_unix_ns.saturating_add(slack.max(content.scope.cadence.longest()))
                < period.since_unix_ns
        }) {
            items.push(html!(
                "The plots begin at {}. What came before is only in the totals.",
                words::date_and_time(period.since_unix_ns)
            ));
        }
        if over_time.has_wrapped {
            items.push(html!(
                "The rings have overwritten their older records. Kernels' totals still count them."
            ));
        }
    }
    items
}

fn other_runs(content: &Content) -> Vec<Html> {
    let mut items = Vec::new();
    if !content.other_runs.is_empty() {
        let runs = diagnosis::worst_first(&content.other_runs).into_iter().take(MOST_LISTED);
        items.push(html!(
            "The sources have {}. Choose one with <code>--run</code>, or add them all up with <code>--all</code>.{}",
            counted(content.other_runs.len(), "other run"),
            list(runs.map(diagnosis::summary)),
        ));
    }
    if let count @ 1.. = content.scope.unrelated {
        items.push(html!(
            "The recording has {} from other times than this run.",
            counted(count, "more ring")
        ));
    }
    if let count @ 1.. = content.scope.repeated.len() {
        items.push(html!(
            "The sources have further copies of {}. Only one copy of each is counted.",
            counted(count, "ring")
        ));
    }
    items
}

fn past_limits(content: &Content) -> Vec<Html> {
    let totals = &content.totals;
    let overflows = [
        (totals.kernels.has_overflowed, "kernels"),
        (totals.events.has_overflowed, "event names"),
        (totals.values.has_overflowed, "values"),
    ];
    let overflows = overflows.into_iter().filter(|&(has_overflowed, _)| has_overflowed);
    let mut items = Vec::from_iter(overflows.map(|(_, what)| {
        html!("Only the first {} {} were counted.", words::count(MOST_NAMES), what)
    }));
    if let more @ 1.. = totals.values.known.len() - content.choice.values.len() {
        items.push(html!("The page has no room for {}.", counted(more, "more value")));
    }
    let listed = content.choice.listed_kernels.iter().chain(&content.choice.listed_events);
    if listed.count() > content.choice.plotted.len() {
        items.push(html!("Only the top kernels and events have plots, and <code>ringtap stats</code> has the totals of them all."));
    }
    items
}
