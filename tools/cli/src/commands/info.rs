use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use ringtap_model::text::{self, printable, printable_path};
use ringtap_reader::{
    Ending, Evictions, Identity, Mode, Notice, Remark, Ring, SnapshotInfo, Status, WriterState,
    directory,
};
use serde_json::{Map, Value, json};

use crate::output::{self, notice, units};
use crate::sources::{Expectations, Paths, is_standard_stream};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// One JSON object for each ring, a line each
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    expect: Expectations,
}

/// What `info` shows of one ring.
struct Facts<'a> {
    ring: &'a Ring,
    status: Status,
    ending: Ending,
    snapshot: Option<SnapshotInfo>,
    /// Those of its directory.
    evictions: Option<Evictions>,
}

pub fn run(args: Args) -> Result<()> {
    let evictions = read_evictions(&args.paths);
    let mut separator = "";
    let outcome = args.paths.for_each_ring(&args.expect.options(), |ring| {
        let facts = Facts {
            ring,
            status: ring.status()?,
            ending: ring.ending()?,
            snapshot: ring.snapshot_info()?,
            evictions: evictions.get(directory::parent(ring.path())).copied().flatten(),
        };
        match args.json {
            true => output::write_json(&to_json(&facts)),
            false => {
                output::write(std::mem::replace(&mut separator, "\n").to_owned() + &to_text(&facts))
            }
        }
    });
    for (path, evicted) in evictions.into_iter().filter_map(|(path, it)| Some((path, it?))) {
        // Each line of JSON is a ring, so there the directory's own line goes to standard error.
        match args.json {
            true => notice(Notice::Remark(path, Remark::EvictedEarlier(evicted))),
            false => output::write(format!(
                "{}{}\n  evicted   {evicted}\n",
                std::mem::replace(&mut separator, "\n"),
                printable_path(&path)
            ))?,
        }
    }
    outcome
}

/// The evictions from each directory that is given, or that holds a given ring.
fn read_evictions(paths: &Paths) -> BTreeMap<PathBuf, Option<Evictions>> {
    let mut found = BTreeMap::new();
    for path in paths.to_vec().iter().filter(|path| !is_standard_stream(path) && path.exists()) {
        let path = if path.is_dir() { path } else { directory::parent(path) };
        found.entry(path.into()).or_insert_with(|| {
            directory::evictions(path).unwrap_or_else(|error| {
                crate::output::report(Notice::Skipped(error));
                None
            })
        });
    }
    found
}

fn to_json(facts: &Facts) -> Value {
    let Facts { ring, status, ending, snapshot, evictions } = facts;
    let identity = ring.identity();
    let labels = identity.iter().flat_map(|identity| &identity.labels);
    json!({
        "path": text::decode(ring.path().as_os_str().as_encoded_bytes()),
        "layout": ring.layout().name(),
        "version": ring.layout().version(),
        "capacity": ring.capacity(),
        "mode": mode(ring).to_string(),
        "unread": status.unread,
        "lost": status.lost,
        "attempted": status.attempted,
        "full": status.full,
        "writer": status.writer.name(),
        "consumer": status.has_consumer,
        "name": identity.map(|identity| &identity.name),
        "program": identity.map(|identity| &identity.program),
        "host": identity.map(|identity| &identity.host),
        "pid": identity.map(|identity| identity.pid),
        "started_at": identity.map(started_at),
        "mpsc": identity.map(|identity| identity.mpsc),
        "crashes_before": identity.map(|identity| identity.crashes_before),
        "labels": labels.map(|(key, value)| (key.clone(), json!(value))).collect::<Map<_, _>>(),
        "notes": notes(facts),
        "exit_code": ending.exit_code,
        "exception": ending.exception,
        "ended_at": ending.ended_at.map(utc),
        "left_open": identity.filter(|_| status.writer != WriterState::Alive).map(|_| ending.left_open),
        "snapshot_at": snapshot.map(|snapshot| utc(snapshot.taken_at)),
        "snapshot_writer": snapshot.map(|snapshot| snapshot.writer.name()),
        "evicted_from_directory": evictions.map(|evicted| json!({
            "rings": evicted.rings,
            "failures": evicted.failures,
            "rows": evicted.rows,
            "dropped_rows": evicted.dropped_rows,
            "spans": evicted.spans,
            "rows_left_to_consumer": evicted.rows_left_to_consumer,
        })),
    })
}

fn to_text(facts: &Facts) -> String {
    let Facts { ring, status, ending, snapshot, .. } = facts;
    let mut text = printable_path(ring.path()) + "\n";
    let mut line = |key: &str, value: String| text += &format!("  {key:10}{}\n", printable(&value));
    let author = if ring.identity().is_some() { "ringtap" } else { "NIXL" };
    line("layout", format!("{} ({author})", ring.layout()));
    line("version", ring.layout().version().to_string());
    line("capacity", format!("{} slots, {} mode", units::count(ring.capacity()), mode(ring)));
    if let Some(attempted) = status.attempted {
        line("attempted", units::count(attempted));
    }
    line("unread", units::count(status.unread));
    line("lost", status.lost.map_or("unknown".into(), units::count));
    line("writer", status.writer.to_string());
    if let Some(identity) = ring.identity() {
        let Identity { program, pid, host, .. } = identity;
        line(
            "process",
            format!(
                "{program}, pid {pid} on {host}, {}",
                if identity.mpsc { "MPSC" } else { "SPSC" }
            ),
        );
        line("started", format!("{}, as {}", started_at(identity), identity.name));
        for (key, value) in &identity.labels {
            line("label", format!("{key}={value}"));
        }
    }
    if let Some(time) = ending.ended_at {
        let code = ending.exit_code.map(|code| format!(", with exit code {code}"));
        line("ended", utc(time) + &code.unwrap_or_default());
    }
    for (number, part) in ending.exception.iter().flat_map(|text| text.lines()).enumerate() {
        line(if number == 0 { "exception" } else { "" }, part.into());
    }
    if let Some(SnapshotInfo { taken_at, writer, .. }) = snapshot {
        line("snapshot", format!("taken at {}; the writer's state was {writer}", utc(*taken_at)));
    }
    line("consumer", if status.has_consumer { "attached" } else { "none" }.into());
    for note in notes(facts) {
        line("note", note);
    }
    text
}

fn mode(ring: &Ring) -> Mode {
    ring.identity().map_or(Mode::Drop, |identity| identity.mode)
}

fn started_at(identity: &Identity) -> String {
    utc(UNIX_EPOCH + Duration::from_nanos(identity.started_unix_ns))
}

fn utc(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Why nothing is arriving, and what else a person would ask next.
fn notes(facts: &Facts) -> Vec<String> {
    let Facts { ring, status, ending, .. } = facts;
    let is_ours = ring.identity().is_some();
    let may_write = status.writer == WriterState::Alive || !is_ours;
    let is_full = status.full && may_write && ring.capacity() > 1;
    let notes = [
        (status.writer == WriterState::Exited, "the writer has ended, so nothing more will arrive"),
        (
            status.writer == WriterState::Crashed,
            "the writer died; `ringtap dump --last 20` shows its last stored events",
        ),
        (
            status.writer == WriterState::Unknown && is_ours,
            "this is a copy, taken before the writer had ended cleanly",
        ),
        (!is_ours, "NIXL's files don't say whether the writer lives, and count no drops"),
        (ring.capacity() == 1, "one slot holds nothing; raise NIXL_TELEMETRY_BUFFER_SIZE"),
        (
            is_full && mode(ring) == Mode::Drop,
            "the ring is full, so new events are dropped until it is consumed, as by `ringtap tail`",
        ),
        (
            is_full && mode(ring) == Mode::Overwrite,
            "the ring is full, so each new event evicts the oldest unread one",
        ),
        (
            status.unfinished,
            "a thread is in the middle of writing the next event, and later ones wait for it",
        ),
        (may_write && status.attempted == Some(0), "the writer has emitted nothing yet"),
        (
            may_write && status.has_consumer,
            "another reader takes the rows as they come; `ringtap tail --peek` watches beside it",
        ),
        (
            may_write && status.unread == 0 && status.attempted != Some(0) && !status.has_consumer,
            "nothing is unread: the writer is idle, or a reader that takes no lock is consuming",
        ),
    ];
    let crashes =
        ring.identity().map(|identity| identity.crashes_before).filter(|&crashes| crashes > 0);
    let crashes = crashes.map(|crashes| format!("{crashes} run(s) in a row crashed under this name before; see its .prev and .first files"));
    let failures = ring.identity().filter(|it| it.failures_before > it.crashes_before).map(|it| {
        let count = it.failures_before;
        format!(
            "{count} run(s) in a row failed under this name before; see its .prev and .first files"
        )
    });
    let left_open = (ending.left_open > 0 && status.writer == WriterState::Exited).then(|| {
        let count = ending.left_open;
        format!("it left {count} span(s) or execution(s) open; see `ringtap trace show` and `ringtap stats`")
    });
    notes
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, note)| note.into())
        .chain(failures.or(crashes))
        .chain(left_open)
        .collect()
}
