//! Values such as the loss.

use super::Page;
use super::parts::{Legend, about, bad, nothing};
use crate::chart::lines::Lines;
use crate::chart::scale::Scale;
use crate::chart::{BLUE, Frame, HALF, PALE_BLUE, PURPLE, WIDE};
use crate::figures::readings::{Reading, Readings, Spread};
use crate::html::{self, Html, ToHtml, html};
use crate::words;

pub fn parts(page: &Page) -> Vec<Html> {
    let names = &page.content.choice.values;
    if names.is_empty() {
        return vec![nothing("No value, such as a loss, was recorded.")];
    }
    let mut parts = Vec::new();
    if let Some((plots, frame)) = page.plots() {
        let mut legend = Legend::default()
            .line(BLUE, "mean of all the processes")
            .area(PALE_BLUE, "lowest to highest");
        if plots.values.values().any(|readings| readings.non_finite > 0) {
            legend = legend.area(PURPLE, "NaN or infinite");
        }
        parts.push(legend.finish(frame));
    }
    let width = if names.len() > 1 { HALF } else { WIDE };
    for pair in names.chunks(2) {
        let articles = Html::from_iter(pair.iter().map(|name| {
            let last = page.content.totals.values.known[name].last.map(last_reading);
            let chart =
                page.plots().and_then(|(plots, frame)| chart(&plots.values[name], frame, width));
            let chart =
                chart.unwrap_or_else(|| about("It has no readings in the period of the plots."));
            html!(
                "<article><h3>{}<small>{}</small></h3>{}</article>",
                html::name(name),
                last,
                chart
            )
        }));
        parts.push(if width == HALF {
            html!("<div class=pair>{}</div>\n", articles)
        } else {
            articles
        });
    }
    parts
}

fn in_rank(rank: Option<u32>) -> Option<String> {
    rank.map(|rank| format!(" in rank {rank}"))
}

fn last_reading(Reading { unix_ns, rank, value }: Reading) -> Html {
    let text = words::rounded(value, if value.fract() == 0.0 { 15 } else { 6 });
    let text = if value.is_finite() { text.to_html() } else { bad(text) };
    html!("last {}{}, at {}", text, in_rank(rank), words::date_and_time(unix_ns))
}

fn chart(readings: &Readings, frame: Frame, width: u32) -> Option<Html> {
    let points =
        |of: fn(Spread) -> f64| Vec::from_iter(readings.cells.iter().map(|cell| cell.map(of)));
    let lines = Lines {
        columns: readings.columns,
        lines: vec![(readings.means(frame.gaps), BLUE)],
        band: Some([points(|it| it.min), points(|it| it.max)]),
        non_finite: readings.non_finite_at.spans(),
    };
    let (lowest, highest) = lines.extremes().or(readings.first_non_finite.map(|_| (0.0, 1.0)))?;
    let warning = readings.first_non_finite.map(|(unix_ns, rank)| {
        let count = words::counted(readings.non_finite as usize, "reading");
        let time = words::time_in(frame.period, unix_ns);
        about(bad(html!("NaN or infinite in {}, first by {}{}.", count, time, in_rank(rank))))
    });
    Some(html!(
        "<figure>{}</figure>{}",
        lines.draw(frame, width, Scale::of_readings(lowest, highest)),
        warning
    ))
}
