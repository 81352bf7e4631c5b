//! The state of a ring, of its writer, and of its directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringtap_model::text;
use ringtap_reader::{
    Ending, Error, Evictions, Identity, LaneUsage, Layout, Mode, Notice, Observer, Ring,
    SnapshotInfo, Sources, Status, WriterState, directory, is_archive,
};
use serde::{Serialize, Serializer};
use serde_json::{Map, json};

use crate::json::RoleJson;
use crate::lanes;

/// What writers have evicted from each directory that is named, or that holds a named ring.
#[derive(Debug, Clone, Default)]
pub struct DirectoryEvictions(BTreeMap<PathBuf, Option<Evictions>>);

impl DirectoryEvictions {
    /// Reads the directories' eviction records. One that can't be read is a notice.
    ///
    /// An archive has a record of its own, which arrives as a notice when the archive is read.
    pub fn read(sources: &Sources, observer: &mut dyn Observer) -> Self {
        let mut found = BTreeMap::new();
        for path in sources.paths() {
            if sources.is_stdin(path) || !path.exists() || is_archive(path) {
                continue;
            }
            let path = if path.is_dir() { path } else { directory::parent(path) };
            found.entry(path.into()).or_insert_with(|| {
                directory::evictions(path).unwrap_or_else(|error| {
                    observer.notice(Notice::Skipped(error));
                    None
                })
            });
        }
        Self(found)
    }

    /// Returns each directory from which anything was evicted.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, Evictions)> {
        self.0.iter().filter_map(|(path, evictions)| Some((&**path, (*evictions)?)))
    }
}

/// All that a ring says about itself. It serializes as `ringtap info --json` prints it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RingInfo {
    /// The path that the ring was opened by.
    pub path: PathBuf,
    /// How its slots are laid out.
    pub layout: Layout,
    /// Its number of slots.
    pub capacity: u64,
    /// Who writes it. It is `None` for one of NIXL's rings.
    pub identity: Option<Identity>,
    /// Its counts of rows, and its writer's state.
    pub status: Status,
    /// How its process ended.
    pub ending: Ending,
    /// When it was copied, if it is a snapshot.
    pub snapshot: Option<SnapshotInfo>,
    /// What writers have evicted from its directory, if anything.
    pub evictions: Option<Evictions>,
    /// Whether it has a timeline.
    pub has_timeline: bool,
    /// How its threads have used its lanes. It is `None` if the ring has no lanes.
    pub lanes: Option<LaneUsage>,
    /// Whether each thread's rows go to its own lane.
    pub rows_in_lanes: bool,
    /// How many rows each lane holds. It is `None` if no lane holds rows.
    pub rows_per_lane: Option<u64>,
}

impl RingInfo {
    /// Reads the state of `ring`, and looks its directory up in `evictions`.
    pub fn of(ring: &Ring, evictions: &DirectoryEvictions) -> Result<Self, Error> {
        Ok(Self {
            path: ring.path().into(),
            layout: ring.layout(),
            capacity: ring.capacity(),
            identity: ring.identity().cloned(),
            status: ring.status()?,
            ending: ring.ending()?,
            snapshot: ring.snapshot_info()?,
            evictions: ring
                .archived_evictions()
                .or_else(|| *evictions.0.get(directory::parent(ring.path()))?),
            has_timeline: ring.has_timeline(),
            lanes: ring.lane_usage()?,
            rows_in_lanes: ring.has_rows_in_lanes(),
            rows_per_lane: ring.rows_per_lane()?,
        })
    }

    /// Returns what the ring does when it is full. NIXL's rings always drop.
    pub fn mode(&self) -> Mode {
        self.identity.as_ref().map_or(Mode::Drop, |identity| identity.mode)
    }

    /// Returns when the ring was created. NIXL's rings don't record that.
    pub fn started_at(&self) -> Option<SystemTime> {
        Some(UNIX_EPOCH + Duration::from_nanos(self.identity.as_ref()?.started_unix_ns))
    }

    /// Returns sentences for a person: why no rows are arriving, and what to look at next.
    pub fn notes(&self) -> Vec<String> {
        let mut notes: Vec<String> = self.notes_on_rows().map(String::from).collect();
        if let Some(identity) = &self.identity {
            let (count, verb) = if identity.failures_before > identity.crashes_before {
                (identity.failures_before, "failed")
            } else {
                (identity.crashes_before, "crashed")
            };
            if count > 0 {
                notes.push(format!(
                    "{count} run(s) in a row {verb} under this name before; see its .prev and .first files"
                ));
            }
        }
        let count = self.ending.left_open;
        if count > 0 && self.status.writer == WriterState::Exited {
            notes.push(format!(
                "it left {count} span(s) or execution(s) open; see `ringtap trace show` and `ringtap stats`"
            ));
        }
        if self.has_timeline && self.status.writer == WriterState::Crashed {
            notes.push("`ringtap timeline` shows what each thread was doing".into());
        }
        notes.extend(self.lanes.iter().flat_map(lanes::notes));
        notes
    }

    fn notes_on_rows(&self) -> impl Iterator<Item = &'static str> {
        let status = &self.status;
        let is_native = self.identity.is_some();
        let may_write = status.writer == WriterState::Alive || !is_native;
        let is_full = status.full && may_write && self.capacity > 1;
        let has_full_lane = is_full && self.rows_per_lane.is_some();
        let is_full = is_full && !has_full_lane;
        let notes = [
            (
                status.writer == WriterState::Exited,
                "the writer has ended, so nothing more will arrive",
            ),
            (
                status.writer == WriterState::Crashed,
                "the writer died; `ringtap dump --last 20` shows its last stored events",
            ),
            (
                status.writer == WriterState::Unknown && is_native,
                "this is a copy, taken before the writer had ended cleanly",
            ),
            (!is_native, "NIXL's files don't say whether the writer lives, and count no drops"),
            (self.capacity == 1, "one slot holds nothing; raise NIXL_TELEMETRY_BUFFER_SIZE"),
            (
                is_full && self.mode() == Mode::Drop,
                "the ring is full, so new events are dropped until it is consumed, as by `ringtap tail`",
            ),
            (
                is_full && self.mode() == Mode::Overwrite,
                "the ring is full, so each new event evicts the oldest unread one",
            ),
            (
                has_full_lane && self.mode() == Mode::Drop,
                "a lane is full, so its thread's new events are dropped until it is consumed, as by \
                 `ringtap tail`; RINGTAP_LANE_ROWS sets a lane's size",
            ),
            (
                has_full_lane && self.mode() == Mode::Overwrite,
                "a lane is full, so each new event of its thread evicts the lane's oldest unread \
                 one; RINGTAP_LANE_ROWS sets a lane's size",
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
                may_write
                    && status.unread == 0
                    && status.attempted != Some(0)
                    && !status.has_consumer,
                "nothing is unread: the writer is idle, or a reader that takes no lock is consuming",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note)
    }
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    state: serde_json::Value,
    #[serde(flatten)]
    role: RoleJson<'a>,
}

impl Serialize for RingInfo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { status, ending, snapshot, evictions, .. } = self;
        let identity = self.identity.as_ref();
        let labels = identity.iter().flat_map(|identity| &identity.labels);
        let utc = |time| humantime::format_rfc3339_seconds(time).to_string();
        let state = json!({
            "path": text::decode(self.path.as_os_str().as_encoded_bytes()),
            "layout": self.layout.name(),
            "version": self.layout.version(),
            "capacity": self.capacity,
            "mode": self.mode().to_string(),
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
            "started_at": self.started_at().map(utc),
            "mpsc": identity.map(|identity| identity.mpsc),
            "crashes_before": identity.map(|identity| identity.crashes_before),
            "labels": labels.map(|(key, value)| (key.clone(), json!(value))).collect::<Map<_, _>>(),
            "notes": self.notes(),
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
            "rows_in_lanes": self.rows_in_lanes,
            "lanes": self.lanes.map(|usage| json!({
                "used": usage.lanes,
                "limit": usage.max_lanes,
                "rows_per_lane": self.rows_per_lane,
                "threads_without_lane": usage.threads_without_lane,
                "partial_lanes": usage.partial_lanes,
                "missed_records": usage.missed_records,
                "shared_executions": usage.shared_executions,
                "coarse_executions": usage.coarse_executions,
                "out_of_room_for_names": usage.is_out_of_room_for_names,
            })),
            "signal": ending.signal,
            "seen_alive_at": ending.seen_alive_at.map(utc),
            "seen_gone_at": ending.seen_gone_at.map(utc),
        });
        let role = identity.map(|identity| identity.role.clone()).unwrap_or_default();
        Line { state, role: RoleJson(&role) }.serialize(serializer)
    }
}
