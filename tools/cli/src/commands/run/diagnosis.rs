//! What `ringtap run` says when its job hangs or fails.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use ringtap_analysis::diagnosis::{Diagnosis, Verdict};
use ringtap_launch::{Watch, Watched};
use ringtap_model::text::printable;
use ringtap_reader::{ReadOptions, Sources};

use crate::monitor::{Monitor, diagnose_quietly};
use crate::output::notice;

const INTERVAL: Duration = Duration::from_secs(1);

/// Prints the diagnosis once for each hang, until the result is dropped.
pub fn announce_hangs(watch: &Watch) -> Option<Monitor> {
    let rings = watch.found_rings();
    let mut sightings = 0u64;
    let announce = move |diagnoses: Vec<Diagnosis>| {
        let stalled = diagnoses.iter().rfind(|diagnosis| diagnosis.stalled_ns.is_some());
        sightings = stalled.map_or(0, |_| sightings + 1);
        // A job that has just been resumed after Ctrl-Z looks hung for a moment.
        if let (2, Some(diagnosis)) = (sightings, stalled) {
            let _ = std::io::stderr().write_all(render(diagnosis).as_bytes());
        }
    };
    let monitor = Monitor::start(INTERVAL, move || sources_of(rings.paths()), announce);
    monitor.map_err(|error| notice(format_args!("{error:#}"))).ok()
}

/// Returns the diagnosis of a job that has failed, unless no process that recorded was at fault.
pub fn of_failure(watched: &Watched) -> Option<String> {
    let diagnoses = diagnose_quietly(&sources_of(watched.paths.clone())?);
    let explains = |it: &&Diagnosis| match it.verdict {
        Verdict::Healthy | Verdict::Slow => false,
        Verdict::Unknown => !it.victims.is_empty() || !it.missing_ranks.is_empty(),
        _ => true,
    };
    let attempts = diagnoses.iter().flat_map(|run| run.earlier_attempts.iter().chain([run]));
    let found = attempts.rev().find(explains)?;
    // A job that recovered by restarting its ranks has failed for some other reason.
    let is_latest = diagnoses.iter().any(|run| std::ptr::eq(run, found));
    (is_latest || found.world_size.is_none()).then(|| render(found))
}

/// With no paths, `Sources` would read the default directory.
fn sources_of(paths: Vec<PathBuf>) -> Option<Sources> {
    (!paths.is_empty()).then(|| Sources::new(paths, &ReadOptions::new()))
}

fn render(diagnosis: &Diagnosis) -> String {
    let lines = [
        &diagnosis.conclusion,
        &diagnosis.explanation,
        "`ringtap diagnose` shows the evidence of each process.",
    ];
    let lines = lines.into_iter().filter(|line| !line.is_empty());
    lines.map(|line| format!("ringtap: {}\n", printable(line))).collect()
}
