//! What is kept for each ring, so that a later recorder goes on exactly where this one stopped.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use ringtap_model::identity::FileId;
use ringtap_model::text::stable_hash;
use ringtap_model::time::unix_ns;
use ringtap_reader::{Bookmark, Ring};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The content of a ring's state file. A journal holds the parts that have changed since.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RingState {
    pub rows: Option<RowsState>,
    /// The sampler's position.
    pub position: Option<Box<RawValue>>,
    /// The sampler's baseline.
    pub baseline: Option<Box<RawValue>>,
}

/// How far a ring's events have been recorded.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RowsState {
    pub bookmark: Bookmark,
    pub next_sequence: u64,
}

impl RingState {
    /// Replaces each part that `newer` has.
    pub(super) fn update(&mut self, newer: Self) {
        self.rows = newer.rows.or(self.rows.take());
        self.position = newer.position.or(self.position.take());
        self.baseline = newer.baseline.or(self.baseline.take());
    }
}

/// Where a ring's file is. It is kept in the ring's lock file, and shows when the state can go.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RingPlace {
    pub directory: PathBuf,
    pub inode: u64,
}

impl RingPlace {
    pub(super) fn of(path: &Path, metadata: &Metadata) -> Self {
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        Self { directory: path.parent().unwrap_or(&path).into(), inode: metadata.ino() }
    }
}

/// The right to add one ring to the recording, which only one recorder has at a time.
///
/// Each journal keeps the claims of its rings. So a claim lasts until the ring's state file is up to date.
#[derive(Debug)]
pub(super) struct Claim {
    /// Its first line is the ring's place. Its second is the recorder's id, until the state file is up to date.
    lock: File,
    first_line_len: u64,
    /// It is set if one of the ring's journals is left for another recorder to publish.
    abandoned: OnceLock<()>,
    /// The state as of the last time that the ring was closed, or else as its file had it.
    pub state: Mutex<RingState>,
}

impl Claim {
    /// `lock` must be locked already.
    pub(super) fn new(
        lock: File,
        place: &RingPlace,
        recorder: &str,
        state: RingState,
    ) -> io::Result<Self> {
        let first_line = serde_json::to_string(place).unwrap_or_else(|_| "null".into()) + "\n";
        let text = format!("{first_line}{recorder}");
        lock.write_all_at(text.as_bytes(), 0)?;
        lock.set_len(text.len() as u64)?;
        let first_line_len = first_line.len() as u64;
        Ok(Self { lock, first_line_len, abandoned: OnceLock::new(), state: state.into() })
    }

    /// Returns the ring's place and the recorder's id, which is empty if the claim was given up in order.
    pub(super) fn parse(text: &[u8]) -> (Option<RingPlace>, &[u8]) {
        let mut lines = text.split(|&byte| byte == b'\n');
        let place = lines.next().and_then(|line| serde_json::from_slice(line).ok());
        (place, lines.next().unwrap_or_default())
    }

    pub(super) fn abandon(&self) {
        let _ = self.abandoned.set(());
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.abandoned.get().is_none() {
            let _ = self.lock.set_len(self.first_line_len);
        }
    }
}

/// Returns the ring's `ring_id`. NIXL's rings have no id of their own, and a copy must not share that of its
/// original.
pub(super) fn ring_id(ring: &Ring, metadata: &Metadata, host: &str) -> String {
    let file = FileId::new(metadata.dev(), metadata.ino(), metadata.created().map_or(0, unix_ns));
    let id = match ring.identity() {
        Some(identity) if identity.file.is_same_file(&file) => identity.ring_id,
        identity => {
            let original = identity.map_or(0, |identity| identity.ring_id).to_le_bytes();
            stable_hash(&[bytemuck::bytes_of(&file), &original, host.as_bytes()].concat()) as u64
        }
    };
    format!("{id:016x}")
}
