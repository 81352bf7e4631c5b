//! The totals of the top kernels and events.

use ringtap_analysis::Unit;

use super::Page;
use super::parts::{self, Column, about, bad, nothing};
use crate::figures::totals::{Key, Named, Total};
use crate::html::{self, Html, ToHtml, html};
use crate::words::{self, amount};

type Entry<'a> = (&'a Key, &'a Total);

pub fn parts(page: &Page) -> Vec<Html> {
    let (totals, choice) = (&page.content.totals, &page.content.choice);
    let [kernels, events] = [&choice.listed_kernels, &choice.listed_events]
        .map(|keys| Vec::from_iter(keys.iter().map(|key| (key, totals.of(key)))));
    let mut parts = Vec::new();
    if let Some((_, top)) = kernels.first() {
        parts.push(about(format!(
            "A kernel is any named, timed piece of work, and one can contain another.{} Each is added up over all the processes{}.",
            how_many(kernels.len(), &totals.kernels, "kernel"),
            if page.content.scope.files.is_empty() { "" } else { ", and a ring's totals go back to its start" },
        )));
        parts.push(table("Kernel", "Executions", &kernels, Some(top.sum)));
    } else {
        parts.push(nothing("No kernel ended."));
    }
    if events.is_empty() {
        parts.push(about(
            "There are no events, apart from any that repeat the kernels' executions.",
        ));
    } else {
        let of_rings =
            " A ring's events have no times, and only those that it still holds are counted.";
        let of_rings = (!page.content.scope.files.is_empty()).then_some(of_rings);
        parts.push(about(html!(
            "Each event's values are added up too.{}{}",
            how_many(events.len(), &totals.events, "event name"),
            of_rings
        )));
        parts.push(table("Event", "Count", &events, None));
    }
    parts
}

fn how_many(listed: usize, all: &Named<Key, Total>, noun: &str) -> String {
    match all.known.values().filter(|total| total.count > 0).count() {
        count if count == listed => String::new(),
        count => format!(" These are the top {listed} of {}.", words::counted(count, noun)),
    }
}

/// With the `largest` sum, each row has a bar for its own.
fn table(
    title: &'static str,
    count_title: &'static str,
    entries: &[Entry],
    largest: Option<u128>,
) -> Html {
    let name = |&(key, total): &Entry| match &key.category {
        Some(category) => html!(
            "{}<span class=tag>{}</span>",
            html::name(&key.name),
            html::shortened(category, 40)
        ),
        None => html!(
            "{}{}",
            parts::kernel(&key.name),
            total.is_on_device.then(|| html!("<span class=tag>device</span>"))
        ),
    };
    let sum = |&(key, total): &Entry| match key.unit() {
        Unit::Number => words::count(total.sum).to_html(),
        unit => amount(unit, total.sum as f64).to_html(),
    };
    let bar = |&(_, total): &Entry| {
        let share = largest
            .map(|largest| format!("{:.1}", 100.0 * total.sum as f64 / largest.max(1) as f64));
        share.map(|share| html!("<i style=\"width:{}%\"></i>", share)).unwrap_or_default()
    };
    let failed =
        |&(_, total): &Entry| (total.failed > 0).then(|| bad(words::count(total.failed))).to_html();
    let mean =
        |&(key, total): &Entry| amount(key.unit(), total.sum as f64 / total.count as f64).to_html();
    let percentile = |percent| {
        move |&(key, total): &Entry| {
            amount(key.unit(), total.values.percentile(percent) as f64).to_html()
        }
    };
    let columns = [
        Column { title, class: "text", cell: &name },
        Column { title: "Total", class: "number", cell: &sum },
        Column { title: "", class: "share", cell: &bar },
        Column {
            title: count_title,
            class: "number",
            cell: &|(_, total)| words::count(total.count).to_html(),
        },
        Column { title: "Failed", class: "number", cell: &failed },
        Column { title: "Mean", class: "number", cell: &mean },
        Column { title: "Median", class: "number", cell: &percentile(50.0) },
        Column { title: "p99", class: "number", cell: &percentile(99.0) },
        Column { title: "Maximum", class: "number", cell: &percentile(100.0) },
    ];
    parts::table(&columns, entries)
}
