//! A comparison of two runs, as a table.

use ringtap_analysis::{Change, Summary};
use ringtap_export::short_name;
use ringtap_reader::Histogram;

use super::text::contents;
use crate::output::table::{self, Column};
use crate::output::units::{Show, count};

pub fn render(before: &Summary, after: &Summary, changes: &[Change]) -> String {
    let columns = [
        Column::text("KERNEL OR EVENT"),
        Column::text("VERDICT"),
        Column::number("CHANGE"),
        Column::number("MEAN"),
        Column::number("P99").optional(),
        Column::number("COUNT").optional(),
    ];
    let rows = changes.iter().map(|change| {
        let both = |show: &dyn Fn(&Histogram) -> String| {
            let sides = [change.before, change.after];
            sides.map(|side| side.map_or("-".into(), |side| show(side.values))).join(" → ")
        };
        [
            short_name(&change.name).into(),
            change.verdict().name().into(),
            change.ratio().map_or("-".into(), |ratio| format!("{:+.0}%", 100.0 * (ratio - 1.0))),
            both(&|values| change.unit.short(values.mean())),
            both(&|values| change.unit.short(values.percentile(99.0) as f64)),
            both(&|values| count(values.count())),
        ]
    });
    format!(
        "before: {}\nafter:  {}\n{}",
        contents(before),
        contents(after),
        table::render(columns, rows)
    )
}
