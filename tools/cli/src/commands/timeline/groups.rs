//! The table of the groups of ranks that a process has joined.

use std::collections::HashSet;

use ringtap_reader::{Group, Timeline};

use crate::output::table::{self, Column};
use crate::output::units::counted;

/// A job can make thousands of groups. Of the older ones, only those of the shown collectives are listed.
const NEWEST_SHOWN: usize = 10;
/// Fewer ranks than this are shorter as a list than as a range with a step.
const SHORTEST_STEPPED_RANGE: usize = 5;

/// Returns the table after a blank line, or an empty string if there is no group.
pub fn render(timeline: &Timeline) -> String {
    let activities = timeline.threads.iter().flat_map(|it| it.finished.iter().chain(&it.open));
    let used = activities.filter_map(|activity| Some(&activity.collective.as_ref()?.group));
    let newest = timeline.groups.iter().rev().take(NEWEST_SHOWN);
    let wanted: HashSet<_> = used.chain(newest).map(|it| (&it.name, it.generation)).collect();
    let mut shown = Vec::from_iter(&timeline.groups);
    shown.retain(|group| wanted.contains(&(&group.name, group.generation)));
    if shown.is_empty() {
        return String::new();
    }
    let columns = [
        Column::text("GROUP"),
        Column::number("MEMBER"),
        Column::number("SIZE"),
        Column::number("LAST ENTERED"),
        Column::text("RANKS"),
    ];
    let rows = shown.iter().map(|group| {
        [
            group.name.clone() + &generation(group),
            group.rank.to_string(),
            group.size.to_string(),
            if group.last_sequence == 0 { "-".into() } else { format!("#{}", group.last_sequence) },
            if group.members.is_empty() { "unknown".into() } else { compact(&group.members) },
        ]
    });
    let mut text = format!("\n{}", table::render(columns, rows));
    if let more @ 1.. = timeline.groups.len() - shown.len() {
        let more = counted(more as u64, "older group is", "older groups are");
        text += &format!("{more} not shown; --json lists them all\n");
    }
    text
}

/// Returns the words that tell a group from the earlier groups of its name, if there were any.
pub fn generation(group: &Group) -> String {
    match group.generation {
        0 => String::new(),
        generation => format!(" (generation {generation})"),
    }
}

/// Writes ranks in their own order, as in `0-3, 9, 16-56 step 8`.
fn compact(mut ranks: &[u32]) -> String {
    let mut parts = Vec::new();
    while let [first, rest @ ..] = ranks {
        let step = rest.first().map_or(0, |second| second.saturating_sub(*first));
        let steps = ranks.windows(2).take_while(|pair| pair[1].checked_sub(pair[0]) == Some(step));
        let len = if step == 0 { 1 } else { 1 + steps.count() };
        let last = ranks[len - 1];
        let (part, len) = match step {
            1 => (format!("{first}-{last}"), len),
            _ if len >= SHORTEST_STEPPED_RANGE => (format!("{first}-{last} step {step}"), len),
            _ => (first.to_string(), 1),
        };
        parts.push(part);
        ranks = &ranks[len..];
    }
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_written_compactly_and_keep_their_order() {
        assert_eq!(compact(&[7]), "7");
        assert_eq!(compact(&[0, 1, 2, 3, 9, 16, 24, 32, 40, 48]), "0-3, 9, 16-48 step 8");
        assert_eq!(compact(&[0, 2, 4, 5, 6]), "0, 2, 4-6");
        assert_eq!(compact(&[3, 2, 2, u32::MAX, 0, 1]), "3, 2, 2, 4294967295, 0-1");
    }
}
