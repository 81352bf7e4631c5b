//! Measures how far apart the hosts' clocks are, so that all of them can be looked at as of one moment.
//!
//! The members of a group leave a collective at about the same time.

use ringtap_reader::{Error, Window};
use ringtap_recording::{GroupRow, Table, Text, TimelineRow};

use super::subject::{Part, Subject};
use crate::diagnosis::job::Job;
use crate::diagnosis::words::SECOND;
use crate::recorded::replay::{Backwards, Sighting, sight};

/// A smaller difference changes no verdict, and may only be the time that a collective takes.
const LEAST_OFFSET: u64 = SECOND;

pub(super) fn measure(subject: &mut Subject, job: &Job) -> Result<(), Error> {
    let groups = job.groups.iter().filter(|group| !group.is_ambiguous);
    let Some(group) = groups.max_by_key(|it| it.seats.len()).filter(|_| subject.parts.len() > 1)
    else {
        return Ok(());
    };
    let Some(entered) = group.seats.values().map(|seat| seat.last_sequence()).min() else {
        return Ok(());
    };
    let mut ends = Vec::new();
    for (index, part) in subject.parts.iter().enumerate().filter(|_| entered > 1) {
        let is_on_host =
            |process| part.rings.iter().any(|it| subject.process_of(it.id()) == Some(process));
        let Some(seat) = group.seats.values().find(|seat| is_on_host(seat.process)) else {
            continue;
        };
        let rings =
            part.rings.iter().filter(|it| subject.process_of(it.id()) == Some(seat.process));
        let sightings = sight(part.host, &Vec::from_iter(rings.clone().copied()), subject.window)?;
        let last = sightings.iter().map(Sighting::observed_at).max().unwrap_or(0);
        let mut search = Search {
            rings: rings.map(|ring| ring.id().clone()).collect(),
            name: &group.key.name,
            members: &group.key.members.0,
            sequence: entered - 1,
            range: Window::new(job.processes[seat.process].started_at(), last),
            after: None,
            before: None,
        };
        part.host.read_backwards(Table::Groups, &mut search)?;
        ends.extend(search.end(part)?.map(|end| (end, index)));
    }
    ends.sort_unstable();
    let Some(&((typical, its_error), _)) = ends.get(ends.len().saturating_sub(1) / 2) else {
        return Ok(());
    };
    for ((end, error), index) in ends {
        if end.abs_diff(typical) >= LEAST_OFFSET.max(error.saturating_add(its_error)) {
            subject.parts[index].ahead_by = end.wrapping_sub(typical) as i64;
        }
    }
    Ok(())
}

/// Looks for the intervals in which one process went through one collective.
struct Search<'a> {
    rings: Vec<Text>,
    name: &'a str,
    members: &'a [u32],
    sequence: u64,
    /// When those rows can have been observed.
    range: Window,
    /// The first row by which it had entered the next collective.
    after: Option<GroupRow>,
    /// When it was last seen not to have entered this one.
    before: Option<u64>,
}

impl Backwards<GroupRow> for Search<'_> {
    fn wants(&mut self, window: Window) -> bool {
        self.before.is_none() && window.overlaps(self.range)
    }

    fn take(&mut self, _: Window, rows: Vec<GroupRow>) -> Result<(), Error> {
        for row in rows.into_iter().rev() {
            let generation = self.after.as_ref().map(|after| after.group_generation);
            let is_same = self.rings.contains(&row.ring_id)
                && (&*row.group_name, &*row.members) == (self.name, self.members)
                && generation.is_none_or(|it| it == row.group_generation);
            if is_same && row.last_sequence > self.sequence {
                self.after = Some(row);
            } else if is_same && row.last_sequence < self.sequence {
                self.before = Some(row.observed_at.unix_ns());
                break;
            }
        }
        Ok(())
    }
}

impl Search<'_> {
    /// Returns when the collective ended, and by how much that may be wrong.
    fn end(&self, part: &Part) -> Result<Option<(u64, u64)>, Error> {
        let Some(after) = &self.after else { return Ok(None) };
        let until = after.observed_at.unix_ns();
        let window = Window::new(self.before.unwrap_or(self.range.since_unix_ns), until);
        let mut found = (until, until.saturating_sub(window.since_unix_ns));
        part.host.visit(Table::Timeline, window, &[], |row: TimelineRow| {
            if (&row.ring_id, row.sequence) == (&after.ring_id, Some(self.sequence))
                && (row.group_name.as_deref(), row.parties.as_deref())
                    == (Some(self.name), Some("all"))
                && row.group_generation == Some(after.group_generation)
                && let Some(start) = row.start_unix_ns
            {
                found = (start.saturating_add(row.duration_ns), 0);
            }
        })?;
        Ok(Some(found))
    }
}
