use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use ringtap_core::text::{self, printable, printable_path};
use ringtap_reader::{Identity, Mode, Ring, Status, WriterState};
use serde_json::{Map, Value, json};

use crate::output::{self, units};
use crate::sources::{Expectations, Paths};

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

pub fn run(args: Args) -> Result<()> {
    let mut separator = "";
    args.paths.for_each_ring(&args.expect.options(), |ring| {
        let status = ring.status()?;
        match args.json {
            true => output::write_json(&to_json(ring, &status)),
            false => output::write(
                std::mem::replace(&mut separator, "\n").to_owned() + &to_text(ring, &status),
            ),
        }
    })
}

fn to_json(ring: &Ring, status: &Status) -> Value {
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
        "notes": notes(ring, status),
    })
}

fn to_text(ring: &Ring, status: &Status) -> String {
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
    line("consumer", if status.has_consumer { "attached" } else { "none" }.into());
    for note in notes(ring, status) {
        line("note", note);
    }
    text
}

fn mode(ring: &Ring) -> Mode {
    ring.identity().map_or(Mode::Drop, |identity| identity.mode)
}

fn started_at(identity: &Identity) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(identity.started_unix_ns))
        .to_string()
}

/// Why nothing is arriving, and what else a person would ask next.
fn notes(ring: &Ring, status: &Status) -> Vec<String> {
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
    notes
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, note)| note.into())
        .chain(crashes)
        .collect()
}
