//! `ringtap info`.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use ringtap_analysis::{DirectoryEvictions, RingInfo, signal_name};
use ringtap_model::text::{printable, printable_path};
use ringtap_reader::{Evictions, Identity, Notice, Observer, Progress, Remark, Role, SnapshotInfo};

use crate::output::{self, Console, Paragraphs, units};
use crate::sources::{Expectations, Paths, for_each_ring};

const DESCRIPTION: &str = "\
For each ring, info shows its size, the numbers of unread and lost events, and the process that \
writes it, with its rank, job and run. If that process has ended, info shows any exit code, signal \
and exception. It also says why no events are arriving, and what the threads' lanes had no room \
for. It never changes a ring.";

const EXAMPLES: &str = "\
# Describe every ring
ringtap info

# Get one ring's state for use in a script
ringtap info /dev/shm/job/rank0 --json";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Print one line of JSON for each ring
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let sources = args.paths.sources(&args.expect.options());
    let mut console = HoldingEvictions::default();
    let evictions = DirectoryEvictions::read(&sources, &mut console);
    let mut paragraphs = Paragraphs::default();
    let outcome = for_each_ring(&sources, &mut console, |ring, _| {
        let info = RingInfo::of(ring, &evictions)?;
        if args.json { output::write_json(&info) } else { paragraphs.write(&to_text(&info)) }
    });
    let archived = console.held.iter().map(|(path, evicted)| (&**path, *evicted));
    for (path, evicted) in evictions.iter().chain(archived) {
        if args.json {
            // Each line of JSON is a ring, so the directory's own line goes to standard error.
            output::report(Notice::Remark(path.into(), Remark::EvictedEarlier(evicted)));
        } else {
            paragraphs.write(&format!("{}\n  evicted   {evicted}\n", printable_path(path)))?;
        }
    }
    outcome
}

/// Holds back the notices of archives' eviction records, to print them as a directory's are.
#[derive(Default)]
struct HoldingEvictions {
    console: Console,
    held: Vec<(PathBuf, Evictions)>,
}

impl Observer for HoldingEvictions {
    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Remark(path, Remark::EvictedEarlier(evicted)) => {
                self.held.push((path, evicted))
            }
            other => self.console.notice(other),
        }
    }

    fn progress(&mut self, path: &Path, progress: Progress) {
        self.console.progress(path, progress);
    }
}

fn to_text(info: &RingInfo) -> String {
    let RingInfo { status, ending, .. } = info;
    let mut text = printable_path(&info.path) + "\n";
    let mut line = |key: &str, value: String| text += &format!("  {key:10}{}\n", printable(&value));
    let author = if info.identity.is_some() { "ringtap" } else { "NIXL" };
    line("layout", format!("{} ({author})", info.layout));
    line("version", info.layout.version().to_string());
    line("capacity", format!("{} slots, {} mode", units::count(info.capacity), info.mode()));
    if let Some(usage) = info.lanes {
        let rows = match info.rows_per_lane {
            Some(rows) => format!("rows are in lanes, up to {} in each", units::count(rows)),
            None if info.rows_in_lanes => "rows go to lanes".into(),
            None => "rows are not in lanes".into(),
        };
        line("lanes", format!("{} of {} used; {rows}", usage.lanes, usage.max_lanes));
        if usage.shared_executions > 0 {
            let count = units::counted(usage.shared_executions, "execution", "executions");
            line("shared", format!("{count} took the slower shared path to the totals"));
        }
    }
    if let Some(attempted) = status.attempted {
        line("attempted", units::count(attempted));
    }
    line("unread", units::count(status.unread));
    line("lost", status.lost.map_or("unknown".into(), units::count));
    line("writer", status.writer.to_string());
    if let (Some(identity), Some(started_at)) = (&info.identity, info.started_at()) {
        let Identity { program, pid, host, .. } = identity;
        let writer = if identity.mpsc { "MPSC" } else { "SPSC" };
        line("process", format!("{program}, pid {pid} on {host}, {writer}"));
        line("started", format!("{}, as {}", utc(started_at), identity.name));
        for (key, value) in role_lines(&identity.role) {
            line(key, value);
        }
        for (key, value) in &identity.labels {
            line("label", format!("{key}={value}"));
        }
    }
    match (ending.ended_at, ending.exit_code) {
        (Some(time), Some(code)) => line("ended", format!("{}, with exit code {code}", utc(time))),
        (Some(time), None) => line("ended", utc(time)),
        (None, Some(code)) => line("ended", format!("with exit code {code}")),
        (None, None) => {}
    }
    if let Some(signal) = ending.signal {
        line("killed", format!("by {}", signal_name(signal)));
    }
    let sightings =
        [("last seen alive", ending.seen_alive_at), ("first seen gone", ending.seen_gone_at)];
    for (words, time) in sightings {
        if let Some(time) = time {
            line("witness", format!("{words} at {}", utc(time)));
        }
    }
    for (number, part) in ending.exception.iter().flat_map(|text| text.lines()).enumerate() {
        line(if number == 0 { "exception" } else { "" }, part.into());
    }
    if let Some(SnapshotInfo { taken_at, writer, .. }) = info.snapshot {
        line("snapshot", format!("taken at {}; the writer's state was {writer}", utc(taken_at)));
    }
    line("consumer", if status.has_consumer { "attached" } else { "none" }.into());
    for note in info.notes() {
        line("note", note);
    }
    text
}

/// Returns the key and the value of a line for each part of the role that is known.
fn role_lines(role: &Role) -> impl Iterator<Item = (&'static str, String)> {
    let size = role.world_size.map(|size| format!(" of {size}")).unwrap_or_default();
    let local = role.local_rank.map(|rank| format!(", local rank {rank}")).unwrap_or_default();
    let lines = [
        ("role", role.rank_name().map(|rank| format!("{rank}{size}{local}"))),
        ("job", Some(role.job.clone()).filter(|job| !job.is_empty())),
        ("run", role.known_attempt().map(|attempt| format!("{}, attempt {attempt}", role.run))),
        ("parent", role.parent_pid.map(|pid| format!("pid {pid}"))),
    ];
    lines.into_iter().filter_map(|(key, value)| Some((key, value?)))
}

fn utc(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
