//! What got slower from one run to another.

use std::collections::BTreeMap;

use anyhow::Result;
use ringtap_reader::{Category, Histogram};
use serde_json::json;

use crate::filter::Filter;
use crate::output::table::{self, Column};
use crate::output::units::{Unit, count};
use crate::output::{self, write_json};
use crate::summary::Summary;

/// A mean that moved less than this is called the same.
const NOTABLE: f64 = 0.05;

struct Pair<'a> {
    name: String,
    /// Nothing for a kernel.
    category: Option<Category>,
    unit: Unit,
    sides: [Option<&'a Histogram>; 2],
}

impl Pair<'_> {
    fn ratio(&self) -> Option<f64> {
        let [before, after] = self.sides.map(|side| side.map(Histogram::mean));
        Some(if after? == before? { 1.0 } else { after? / before? })
    }

    fn verdict(&self) -> &'static str {
        let is_time = self.unit.nanoseconds().is_some();
        match self.ratio() {
            None if self.sides[0].is_none() => "new",
            None => "gone",
            Some(ratio) if (ratio - 1.0).abs() < NOTABLE => "same",
            Some(1.0..) => {
                if is_time {
                    "slower"
                } else {
                    "higher"
                }
            }
            Some(_) => {
                if is_time {
                    "faster"
                } else {
                    "lower"
                }
            }
        }
    }
}

/// Times come first, and the worst change first among them.
fn pairs<'a>(runs: [&'a Summary; 2], filter: &Filter) -> Vec<Pair<'a>> {
    let mut found = BTreeMap::new();
    // A recording has no kernel table, so beside one a kernel's rows have to do.
    let by_table = runs.iter().all(|run| !run.kernels.is_empty());
    for (side, run) in runs.into_iter().enumerate() {
        let events = run.events().filter(|event| {
            filter.allows(event.category, &event.name) && !(by_table && run.is_kernel_row(event))
        });
        let events = events.map(|event| {
            (event.name.to_text().into(), Some(event.category), event.unit(), &event.values)
        });
        let kernels = run.kernels.iter().filter(|kernel| by_table && kernel.metrics.executions > 0);
        let kernels = kernels
            .map(|kernel| (kernel.id.clone(), None, Unit::Nanoseconds, &kernel.metrics.latency));
        for (name, category, unit, values) in events.chain(kernels) {
            let key = (String::clone(&name), category);
            found.entry(key).or_insert(Pair { name, category, unit, sides: [None; 2] }).sides
                [side] = Some(values);
        }
    }
    let mut pairs: Vec<_> = found.into_values().collect();
    pairs.sort_by(|one, other| {
        let [ours, theirs] = [one, other]
            .map(|pair| (pair.unit.nanoseconds().is_some(), pair.ratio().unwrap_or(-1.0)));
        theirs.0.cmp(&ours.0).then(theirs.1.total_cmp(&ours.1))
    });
    pairs
}

pub fn print(before: &Summary, after: &Summary, filter: &Filter, as_json: bool) -> Result<()> {
    let (runs, pairs) = ([before, after], pairs([before, after], filter));
    if as_json {
        return pairs.iter().try_for_each(|pair| write_json(&to_json(pair, runs)));
    }
    let [before, after] =
        runs.map(|run| format!("{} rows, {}", count(run.rows()), run.loss.describe(run.rows())));
    let columns = [
        Column::text("KERNEL OR EVENT"),
        Column::text("VERDICT"),
        Column::number("CHANGE"),
        Column::number("MEAN"),
        Column::number("P99").optional(),
        Column::number("COUNT").optional(),
    ];
    let rows = pairs.iter().map(|pair| {
        let both = |show: &dyn Fn(&Histogram) -> String| {
            pair.sides.map(|side| side.map_or("-".into(), show)).join(" → ")
        };
        [
            pair.name.clone(),
            pair.verdict().into(),
            pair.ratio().map_or("-".into(), |ratio| format!("{:+.0}%", 100.0 * (ratio - 1.0))),
            both(&|values| pair.unit.short(values.mean())),
            both(&|values| pair.unit.short(values.percentile(99.0) as f64)),
            both(&|values| count(values.count())),
        ]
    });
    output::write(format!("before: {before}\nafter:  {after}\n{}", table::render(columns, rows)))
}

fn to_json(pair: &Pair, runs: [&Summary; 2]) -> serde_json::Value {
    let [before, after] = [0, 1].map(|side| {
        let loss = runs[side].loss;
        pair.sides[side].map(|values| {
            json!({
                "count": values.count(),
                "mean": values.mean(),
                "p50": values.percentile(50.0),
                "p99": values.percentile(99.0),
                "lost": loss.known().map(|lost| u64::try_from(lost).unwrap_or(u64::MAX)),
                "loss_unknown": loss.unknown,
            })
        })
    });
    let mut line = match pair.category {
        Some(category) => {
            json!({"type": "event", "category": category.to_string(), "event_name": pair.name})
        }
        None => json!({"type": "kernel", "kernel_id": pair.name}),
    };
    (line["verdict"], line["mean_ratio"]) = (json!(pair.verdict()), json!(pair.ratio()));
    (line["before"], line["after"]) = (json!(before), json!(after));
    line
}
