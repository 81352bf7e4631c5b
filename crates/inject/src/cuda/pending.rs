//! The launches that have not ended, each waiting for the record with its correlation id.
//!
//! Some never get their times. CUPTI may drop a record, and a forced flush returns an unfinished record
//! once and for all. Such a launch stays open, since it may be the one that hangs, until there is a sign
//! that it has ended. It is then unobserved.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use foldhash::fast::FixedState;
use ringtap_writer::device::{Device, Launch, Work, now_ns};

use super::buffers::Withheld;

/// Past this, a launch is recorded only when it ends.
const MAX_OPEN: usize = 16_384;
/// The device has stalled if nothing has ended for this long. It is well below the time after which
/// `diagnose` speaks of a hang.
const STALL_NS: u64 = 3_000_000_000;

/// A stream, and the ordinal of its device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    pub(super) device: u32,
    pub(super) id: u32,
}

/// One call can lead to records of several kinds. Only its own kind ends its launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Kernel,
    Graph,
    Copy,
    Fill,
}

/// A correlation id, and a kind.
pub(super) type Key = (u32, Kind);

#[derive(Default)]
pub(super) struct Pending {
    open: HashMap<Key, Open, FixedState>,
    /// For each stream, the latest start of anything that has ended. A stream runs in order, so that is a
    /// sign for the launches that were open before then.
    started: HashMap<Stream, u64, FixedState>,
    last_end_ns: u64,
    launches: u64,
}

struct Open {
    launch: Launch,
    stream: Stream,
    record: Record,
}

/// Where a launch's record is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Record {
    /// The driver's call has not returned, so there may be no record yet.
    NotYetWritten,
    /// It is in the buffer with this number, or in an earlier one.
    InBuffer(u64),
    /// It will never come. The launch had not ended at this time.
    Lost { open_at_ns: u64 },
}

/// What the flusher must do next.
pub(super) struct Review {
    /// The device has stalled, and CUPTI may be holding back the records of launches that have ended.
    pub(super) needs_forced_flush: bool,
    /// Some launches have lost their records, so only later work or a successful wait can close them.
    pub(super) needs_signs: bool,
}

impl Pending {
    /// Records a launch, and returns how many there have been.
    pub(super) fn launch(&mut self, key: Key, device: &Device, stream: Stream, work: Work) -> u64 {
        if self.open.len() < MAX_OPEN
            && let Entry::Vacant(entry) = self.open.entry(key)
        {
            let launch = device.launch_work(stream.id, work);
            entry.insert(Open { launch, stream, record: Record::NotYetWritten });
        }
        self.launches += 1;
        self.launches
    }

    /// Notes that the driver's call has returned.
    pub(super) fn queued(&mut self, key: Key, succeeded: bool, newest_buffer: u64) {
        if let Entry::Occupied(mut entry) = self.open.entry(key)
            && entry.get().record == Record::NotYetWritten
        {
            if succeeded {
                entry.get_mut().record = Record::InBuffer(newest_buffer);
            } else {
                entry.remove().launch.refuse();
            }
        }
    }

    /// Returns the launch that a finished record belongs to, if it was seen.
    pub(super) fn take(&mut self, key: Key, stream: Stream, start_ns: u64) -> Option<Launch> {
        self.last_end_ns = now_ns();
        let latest = self.started.entry(stream).or_default();
        *latest = start_ns.max(*latest);
        Some(self.open.remove(&key)?.launch)
    }

    /// Notes a record that has no end. `forced_at_ns` is the time of the forced flush that returned it
    /// unfinished, or 0 if CUPTI could not time it. Returns whether its launch was seen.
    pub(super) fn lose(&mut self, key: Key, start_ns: Option<u64>, forced_at_ns: u64) -> bool {
        let Some(open) = self.open.get_mut(&key) else { return false };
        open.record = Record::Lost { open_at_ns: forced_at_ns.max(open.launch.launched_ns()) };
        if let Some(start_ns) = start_ns {
            open.launch.running_since(start_ns);
        }
        true
    }

    /// Notes that a forced flush has not ended the launches that were in `withheld`. CUPTI's iterator may
    /// stop at an unfinished record, so [`Self::lose`] need not have seen them.
    pub(super) fn lose_all(&mut self, withheld: Withheld, forced_at_ns: u64) {
        for open in self.open.values_mut().filter(|it| it.launch.launched_ns() < forced_at_ns) {
            if matches!(open.record, Record::InBuffer(number) if number >= withheld.oldest) {
                open.record = Record::Lost { open_at_ns: forced_at_ns };
            }
        }
    }

    /// Ends the launches that have no record and are over. `last_wait_ns` is when one of the program's
    /// waits last succeeded. That counts for every stream, because an event's stream is not known, and
    /// losing sight of a kernel is better than blaming one that has ended.
    pub(super) fn review(&mut self, withheld: Withheld, last_wait_ns: u64) -> Review {
        let mut oldest_awaited_ns = u64::MAX;
        let mut needs_signs = false;
        let mut still_used = HashMap::default();
        self.open.retain(|_, open| {
            let launched_ns = open.launch.launched_ns();
            let started = self.started.get(&open.stream).copied().unwrap_or(0);
            still_used.insert(open.stream, started);
            let open_at_ns = match open.record {
                Record::NotYetWritten => return true,
                Record::InBuffer(number) if number >= withheld.oldest => {
                    oldest_awaited_ns = oldest_awaited_ns.min(launched_ns);
                    return true;
                }
                Record::InBuffer(_) => launched_ns,
                Record::Lost { open_at_ns } => open_at_ns,
            };
            let is_over = started.max(last_wait_ns) > open_at_ns;
            needs_signs |= !is_over;
            !is_over
        });
        self.started = still_used;
        let quiet_ns = now_ns().saturating_sub(oldest_awaited_ns.max(self.last_end_ns));
        let may_have_ended = withheld.is_shared || last_wait_ns > oldest_awaited_ns;
        let needs_forced_flush = quiet_ns > STALL_NS && may_have_ended;
        Review { needs_forced_flush, needs_signs }
    }

    /// Ends every launch as unobserved.
    pub(super) fn abandon(&mut self) {
        self.open.clear();
    }
}
