//! Everything that the diagnosis reads from one ring.

use std::time::SystemTime;

use ringtap_model::text::stable_hash;
use ringtap_model::time::unix_ns;
use ringtap_reader::{
    Alignment, Ending, Error, Identity, KernelEntry, Ring, SnapshotInfo, Timeline, WriterState,
};

pub(super) struct Facts {
    pub name: String,
    pub identity: Identity,
    pub writer: WriterState,
    pub ending: Ending,
    pub snapshot: Option<SnapshotInfo>,
    /// What Linux says now, if the process can be seen.
    pub is_stopped: Option<bool>,
    /// Times with the same clock can be compared directly.
    pub clock: u64,
    /// What must be added to a time on the writer's own clock, such as a witness's note.
    pub shift_ns: i64,
    /// Its times are already shifted.
    pub timeline: Option<Timeline>,
    pub kernels: Vec<KernelEntry>,
    pub read_at: u64,
}

/// A ring that has been opened and put on a clock, which must be done in order.
pub(super) struct Unread {
    ring: Ring,
    name: String,
    identity: Identity,
    clock: u64,
    shift_ns: i64,
}

impl Unread {
    /// Returns `None` for one of NIXL's rings, which says nothing of its process.
    pub fn of(ring: Ring, name: String, clocks: &mut Alignment) -> Result<Option<Self>, Error> {
        let Some(identity) = ring.identity().cloned() else { return Ok(None) };
        let ring = ring.sharing_one_copy();
        let epoch = ring.timeline_epoch()?;
        let shift_ns = epoch.map_or(0, |epoch| clocks.shift_ns(epoch));
        let clock = epoch.map_or(stable_hash(identity.host.as_bytes()) as u64, |it| it.domain);
        Ok(Some(Self { ring, name, identity, clock, shift_ns }))
    }

    pub fn read(self) -> Result<Facts, Error> {
        let Self { ring, name, identity, clock, shift_ns } = self;
        let mut writer = ring.writer_state()?;
        let mut timeline = ring.timeline()?;
        let mut ending = ring.ending_without_count()?;
        // A writer that has ended meanwhile may have finished what seemed to be open.
        if let after = ring.writer_state()?
            && after != writer
        {
            writer = after;
            timeline = ring.timeline()?;
            ending = ring.ending_without_count()?;
        }
        if let Some(timeline) = &mut timeline {
            timeline.shift(shift_ns);
        }
        Ok(Facts {
            name,
            writer,
            ending,
            snapshot: ring.snapshot_info()?,
            is_stopped: ring.is_writer_stopped()?,
            clock,
            identity,
            shift_ns,
            timeline,
            kernels: ring.kernels()?.unwrap_or_default().kernels,
            read_at: unix_ns(SystemTime::now()),
        })
    }
}
