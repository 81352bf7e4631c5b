//! A diagnosis as text.

use std::collections::HashSet;

use ringtap_analysis::diagnosis::{Diagnosis, ProcessReport};
use ringtap_model::text::printable;

use crate::output::table::{self, Column};
use crate::output::units::counted;

/// A larger job shows its culprits, and then as many other processes as fit.
const MOST_PROCESSES: usize = 32;
const MOST_ATTEMPTS: usize = 5;

pub fn render(diagnosis: &Diagnosis) -> String {
    let line = |text: &str| format!("{}\n", printable(text));
    let mut text = line(&diagnosis.conclusion);
    if !diagnosis.explanation.is_empty() {
        text += &line(&diagnosis.explanation);
    }
    for episode in diagnosis.episodes.iter().filter(|it| it.conclusion != diagnosis.conclusion) {
        text += &line(&format!("Also: {}", episode.conclusion));
    }
    let earlier = &diagnosis.earlier_attempts;
    let hidden = earlier.len().saturating_sub(MOST_ATTEMPTS);
    for attempt in earlier[hidden..].iter().rev() {
        text += &line(&format!("Earlier, in attempt {}: {}", attempt.attempt, attempt.conclusion));
    }
    if hidden > 0 {
        let attempts = counted(hidden as u64, "older attempt is", "older attempts are");
        text += &line(&format!("{attempts} not shown; --attempt chooses one."));
    }
    if diagnosis.processes.is_empty() {
        return text;
    }
    let hosts = HashSet::<_>::from_iter(diagnosis.processes.iter().map(|it| &it.host)).len();
    text += &format!("\n{}{}", line(&heading(diagnosis, hosts)), evidence(diagnosis, hosts > 1));
    if !diagnosis.notes.is_empty() {
        text += "\n";
    }
    text + &String::from_iter(diagnosis.notes.iter().map(|note| line(note)))
}

fn heading(diagnosis: &Diagnosis, hosts: usize) -> String {
    let Diagnosis { run, joined_runs, job, attempt, processes, started_at, .. } = diagnosis;
    let mut parts = vec![run.as_ref().map_or("unnamed run".into(), |id| format!("run {id}"))];
    if !joined_runs.is_empty() {
        let runs = counted(joined_runs.len() as u64, "other run", "other runs");
        parts.push(format!("joined with {runs} of the same job"));
    }
    parts.extend(job.as_ref().map(|job| format!("job {job}")));
    parts.extend((*attempt > 0).then(|| format!("attempt {attempt}")));
    let processes = counted(processes.len() as u64, "process", "processes");
    parts.push(format!("{processes} on {}", counted(hosts as u64, "host", "hosts")));
    parts.extend(started_at.as_ref().map(|time| format!("started at {time}")));
    parts.join(", ")
}

fn evidence(diagnosis: &Diagnosis, has_many_hosts: bool) -> String {
    let is_shown = |it: &&ProcessReport| it.part != Some("culprit");
    let others = diagnosis.processes.iter().filter(is_shown);
    let shown = Vec::from_iter(diagnosis.culprits.iter().chain(others).take(MOST_PROCESSES));
    let columns = [
        Column::text("RANK").only_if(shown.iter().any(|it| it.rank.or(it.child_of_rank).is_some())),
        Column::text("PART").only_if(shown.iter().any(|it| it.part.is_some())),
        Column::text("STATE"),
        Column::text("HOST").only_if(has_many_hosts),
        Column::text("RING").optional(),
        Column::text("EVIDENCE"),
    ];
    let rows = shown.iter().map(|process| {
        let child = process.child_of_rank.map(|rank| format!("{rank} child"));
        let part = match process.part {
            Some("culprit") if !diagnosis.certain => "suspect",
            part => part.unwrap_or_default(),
        };
        [
            process.rank.map(|rank| rank.to_string()).or(child).unwrap_or_default(),
            part.into(),
            process.state.into(),
            process.host.clone(),
            process.ring.clone(),
            process.evidence.clone(),
        ]
    });
    let mut text = table::render(columns, rows);
    if let more @ 1.. = diagnosis.processes.len() - shown.len() {
        let more = counted(more as u64, "more process is", "more processes are");
        text += &format!("{more} not shown; --json lists them all\n");
    }
    text
}
