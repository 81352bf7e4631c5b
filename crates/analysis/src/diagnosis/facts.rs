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

impl Facts {
    /// Returns `None` for one of NIXL's rings, which says nothing of its process.
    pub fn read(ring: &Ring, name: String, clocks: &mut Alignment) -> Result<Option<Self>, Error> {
        let Some(identity) = ring.identity().cloned() else { return Ok(None) };
        let epoch = ring.timeline_epoch()?;
        let shift_ns = epoch.map_or(0, |epoch| clocks.shift_ns(epoch));
        let mut writer = ring.writer_state()?;
        let mut timeline = ring.timeline()?;
        let mut ending = ring.ending()?;
        // A writer that has ended meanwhile may have finished what seemed to be open.
        if let after = ring.writer_state()?
            && after != writer
        {
            writer = after;
            timeline = ring.timeline()?;
            ending = ring.ending()?;
        }
        if let Some(timeline) = &mut timeline {
            timeline.shift(shift_ns);
        }
        Ok(Some(Self {
            name,
            writer,
            ending,
            snapshot: ring.snapshot_info()?,
            is_stopped: ring.is_writer_stopped()?,
            clock: epoch.map_or(stable_hash(identity.host.as_bytes()) as u64, |it| it.domain),
            identity,
            shift_ns,
            timeline,
            kernels: ring.kernels()?.unwrap_or_default().kernels,
            read_at: unix_ns(SystemTime::now()),
        }))
    }
}
