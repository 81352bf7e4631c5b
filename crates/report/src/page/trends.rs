//! Latency and throughput over time.

use ringtap_analysis::Unit;

use super::Page;
use super::parts::{self, Legend, about, figure, nothing};
use crate::chart::lines::Lines;
use crate::chart::scale::Scale;
use crate::chart::{BLUE, Frame, HALF, PALE_BLUE, SILVER, TEAL};
use crate::figures::grid::length;
use crate::figures::totals::{Key, Total};
use crate::figures::trend::{Rate, Trend};
use crate::gather::Content;
use crate::html::{Html, html};
use crate::words::{self, amount};

pub fn parts(page: &Page) -> Vec<Html> {
    let content = page.content;
    let Some((plots, frame)) = page.plots() else { return vec![why_empty(content)] };
    let trends = content.choice.plotted.iter().map(|key| (key, &plots.trends[key]));
    let trends = Vec::from_iter(trends.filter(|(_, trend)| trend.count() > 0));
    if trends.is_empty() {
        return vec![why_empty(content)];
    }
    let mut legend = Legend::default()
        .line(BLUE, "median")
        .line(TEAL, "99th percentile")
        .line(SILVER, "maximum");
    if let Some((_, trend)) = trends.iter().find(|(_, it)| it.slices.width < it.columns.width) {
        let slice = words::duration(trend.slices.width);
        legend = legend.area(PALE_BLUE, format!("slowest to fastest {slice}"));
    }
    let mut parts = vec![about(introduction(content, frame)), legend.finish(frame)];
    parts.extend(
        trends.iter().map(|(key, trend)| article(key, content.totals.of(key), trend, frame)),
    );
    parts
}

fn why_empty(content: &Content) -> Html {
    nothing(match (content.choice.plotted.is_empty(), content.scope.recorded.is_empty()) {
        (true, _) => "There is nothing to plot, because no kernel ended and no event was written.",
        (false, true) => {
            "There is nothing to plot, because these rings have no timed executions, and a ring's events have \
             no times. Their totals are below. To see them over time, record them with ringtap record."
        }
        (false, false) => {
            "There is nothing to plot, because the recorder was not running at the time. The totals are below."
        }
    })
}

fn introduction(content: &Content, frame: Frame) -> String {
    let mut text =
        String::from("Each plot is of all the processes together, and its times are in UTC.");
    if content.scope.recorded.is_empty() {
        let since = words::date_and_time(frame.period.since_unix_ns);
        let length = words::duration(length(frame.period));
        text +=
            &format!(" The plots are from the rings' timelines, and show {length} from {since}.");
    }
    if content.over_time.as_ref().is_some_and(|it| it.has_wrapped) {
        text += " The rings have overwritten older records, which ringtap record would keep. Throughput is \
                 drawn only as far back as every ring goes.";
    }
    text
}

fn article(key: &Key, total: &Total, trend: &Trend, frame: Frame) -> Html {
    // Single executions keep their own times while the recorder is down.
    let frame =
        if trend.is_fine && key.category.is_none() { Frame { gaps: &[], ..frame } } else { frame };
    let unit = key.unit();
    let noun = if key.category.is_some() { "events" } else { "executions" };
    let (values, rate) = match unit {
        Unit::Bytes => ("Size", "Bytes a second".into()),
        Unit::Number => ("Value", "Events a second".into()),
        _ => ("Latency", format!("{}{} a second", noun[..1].to_uppercase(), &noun[1..])),
    };
    let sum =
        (unit != Unit::Number).then(|| format!(", {} in all", amount(unit, total.sum as f64)));
    html!(
        "<article><h3>{}<small>{} {}{}</small></h3><div class=pair>{}{}</div></article>\n",
        parts::kernel(&key.name),
        words::count(total.count),
        if total.count == 1 { &noun[..noun.len() - 1] } else { noun },
        sum,
        figure(
            format!("{values}, in steps of {}", words::duration(trend.columns.width)),
            percentiles(trend, unit, frame)
        ),
        figure(rate, throughput(trend, unit, frame)),
    )
}

fn percentiles(trend: &Trend, unit: Unit, frame: Frame) -> Html {
    let lines = [(100.0, SILVER), (99.0, TEAL), (50.0, BLUE)]
        .map(|(percent, color)| (trend.percentile(percent), color));
    let lines = Lines::new(trend.columns, lines.into());
    let (lowest, highest) = lines.extremes().unwrap_or_default();
    lines.draw(frame, HALF, Scale::of_amounts(lowest, highest, unit))
}

fn throughput(trend: &Trend, unit: Unit, frame: Frame) -> Html {
    let rates = trend.rates(frame.gaps);
    let points = |of: fn(Rate) -> f64| Vec::from_iter(rates.iter().map(|rate| rate.map(of)));
    let mut lines = Lines::new(trend.columns, vec![(points(|it| it.mean), BLUE)]);
    if trend.slices.width < trend.columns.width {
        lines.band = Some([points(|it| it.lowest), points(|it| it.highest)]);
    }
    let Some((_, highest)) = lines.extremes() else {
        return about("The throughput is not known, because too few of the records are left.");
    };
    let unit = if unit == Unit::Bytes { unit } else { Unit::Number };
    lines.draw(frame, HALF, Scale::from_zero(highest, unit, "/s"))
}
