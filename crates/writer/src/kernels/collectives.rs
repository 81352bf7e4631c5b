//! The handle to a group of ranks, and the guard that records one of its collectives.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ringtap_core::collectives::{Entered, MAX_GROUP_NAME_LEN, MAX_MEMBERS, Status};
use ringtap_core::heap::HeapWord;
use ringtap_core::lanes::timeline::{Head, RecordKind};
use ringtap_model::collectives::{self, Parties};

use super::slot_table::Ticket;
use super::{Execution, Kernels, Shared};
use crate::clock;
use crate::lanes::thread;

/// A group of ranks, such as an MPI communicator, from [`Kernels::group`]. It numbers the group's
/// collectives, so keep one for as long as the group lasts. Clones share the numbering.
///
/// A group records nothing in a forked child. A signal handler must not use one.
///
/// ```no_run
/// let kernels = ringtap_writer::Kernels::from_env_or_disabled();
/// let world = kernels.group("world", 0, &[0, 1, 2, 3]);
/// let all_reduce = world.collective("all_reduce", 4096);
/// // Call the library, and wait for it.
/// all_reduce.finish(true);
/// ```
#[derive(Debug, Clone)]
pub struct Group(Option<Arc<GroupState>>);

#[derive(Debug)]
struct GroupState {
    ring: Arc<Shared>,
    /// It is `None` if the ring had no room for the group.
    block: Option<u64>,
    size: u32,
    /// The latest sequence number. It guards no other data.
    sequence: AtomicU64,
    /// The latest sequence number of the sends to each peer, and of the receives from each.
    peer_sequences: Mutex<HashMap<Parties, u64>>,
}

impl Kernels {
    /// Adds a group of ranks to the ring, for recording its collectives.
    ///
    /// `name` must be the same in every member, and is cut to 256 bytes. `members` are the members' ranks
    /// in the job, and `rank` is this process's index among them. A ring has room for 4,096 groups. The
    /// collectives of further groups are recorded only as executions.
    pub fn group(&self, name: &str, rank: u32, members: &[u32]) -> Group {
        let size = members.len().try_into().unwrap_or(u32::MAX);
        self.add_group(name, rank, size, if members.len() > MAX_MEMBERS { &[] } else { members })
    }

    /// Does what [`group`](Self::group) does, for a group whose members' ranks in the job are not known.
    pub fn group_of_size(&self, name: &str, rank: u32, size: u32) -> Group {
        self.add_group(name, rank, size, &[])
    }

    fn add_group(&self, name: &str, rank: u32, size: u32, members: &[u32]) -> Group {
        let Some(ring) = self.0.clone() else { return Group(None) };
        let mut group = collectives::Group::default();
        group.name = name[..name.floor_char_boundary(MAX_GROUP_NAME_LEN)].into();
        group.rank = rank;
        group.size = size;
        group.members = members.into();
        Group(Some(Arc::new(GroupState {
            block: ring.collectives.add_group(group),
            ring,
            size,
            sequence: AtomicU64::new(0),
            peer_sequences: Mutex::default(),
        })))
    }
}

impl Group {
    /// Records that this process enters the group's next collective, and passes it `bytes`.
    ///
    /// The collective is also an execution of the kernel named `operation`, whose totals count the
    /// bytes as one message.
    pub fn collective(&self, operation: &str, bytes: u64) -> Collective {
        self.enter(operation, Parties::All, bytes)
    }

    /// Records that this process begins to send to the member whose rank in the group is `peer`.
    pub fn send(&self, peer: u32, bytes: u64) -> Collective {
        self.enter("send", Parties::SendTo(peer), bytes)
    }

    /// Records that this process begins to receive from `peer`, or from any member if that is `None`.
    pub fn receive(&self, peer: Option<u32>, bytes: u64) -> Collective {
        self.enter("recv", peer.map_or(Parties::ReceiveFromAny, Parties::ReceiveFrom), bytes)
    }

    /// Leaves out some sequence numbers, to keep in step with a library that numbers its own
    /// collectives and uses several numbers for one.
    #[doc(hidden)]
    pub fn skip(&self, count: u64) {
        if let Some(group) = &self.0 {
            group.sequence.fetch_add(count, Ordering::Relaxed);
        }
    }

    fn enter(&self, operation: &str, parties: Parties, bytes: u64) -> Collective {
        Collective(self.0.as_ref().and_then(|group| group.enter(operation, parties, bytes)))
    }
}

impl GroupState {
    fn enter(&self, operation: &str, parties: Parties, bytes: u64) -> Option<Open> {
        let Shared { registry, collectives, .. } = &*self.ring;
        // In a forked child, a thread that exists only in the parent may hold the locks.
        if registry.lanes.is_inherited() {
            return None;
        }
        let sequence = self.next_sequence(parties);
        let (_, kernel) = registry.kernel(operation)?;
        kernel.record_message(bytes);
        let execution = Execution::start(Some(kernel)).into_owned();
        let start_ns = execution.started_ns()?;
        let head = Head::new(RecordKind::Execution, kernel.name, thread::known_id());
        // This comes before the slot, so that no reader finds a collective that is ahead of its group.
        if let (Some(block), Parties::All) = (self.block, parties) {
            collectives.note_sequence(block, sequence);
        }
        let ticket = self.block.and_then(|group| {
            collectives.open(Entered { number: 0, head, group, sequence, parties, bytes, start_ns })
        });
        if ticket.is_none() {
            registry.lanes.count(HeapWord::MissedCollectives);
        }
        let was_panicking = std::thread::panicking();
        Some(Open { ring: self.ring.clone(), execution, ticket, start_ns, was_panicking })
    }

    /// Returns 0 for a peer that is not in the group.
    fn next_sequence(&self, parties: Parties) -> u64 {
        if parties == Parties::All {
            return self.sequence.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        }
        if parties.peer().is_some_and(|peer| peer >= self.size) {
            return 0;
        }
        let mut sequences = self.peer_sequences.lock().unwrap_or_else(PoisonError::into_inner);
        let sequence = sequences.entry(parties).or_default();
        *sequence += 1;
        *sequence
    }
}

/// A collective that this process has entered. Dropping this guard, on any thread, ends it. It then
/// counts as a failure if a panic dropped the guard, and as a success otherwise.
#[derive(Debug)]
#[must_use = "the collective ends when this is dropped"]
pub struct Collective(Option<Open>);

#[derive(Debug)]
struct Open {
    ring: Arc<Shared>,
    execution: Execution<'static>,
    ticket: Option<Ticket>,
    start_ns: u64,
    was_panicking: bool,
}

impl Collective {
    /// Ends the collective now, as a success or a failure.
    pub fn finish(mut self, success: bool) {
        self.end(if success { Status::Succeeded } else { Status::Failed }, Duration::ZERO);
    }

    /// Ends the record of a collective whose call has returned, and whose completion the caller can't
    /// observe. Readers show it as `unobserved`, and the totals count the time of the call.
    pub fn finish_unobserved(self) {
        self.finish_unobserved_earlier(Duration::ZERO);
    }

    /// Does what [`finish_unobserved`](Self::finish_unobserved) does, for a call that returned `ago`.
    #[doc(hidden)]
    pub fn finish_unobserved_earlier(mut self, ago: Duration) {
        self.end(Status::Unobserved, ago);
    }

    /// Abandons the collective, as when a garbage collector finds it unfinished. It counts as a
    /// failure, and the ring is kept as evidence.
    pub fn abandon(self) {
        if let Some(open) = &self.0 {
            open.ring.registry.writer.count_abandoned();
        }
        self.finish(false);
    }

    fn end(&mut self, status: Status, ago: Duration) {
        let Some(Open { ring, execution, ticket, start_ns, .. }) = self.0.take() else { return };
        let ago_ns = ago.as_nanos().try_into().unwrap_or(u64::MAX);
        let end_ns = clock::now_ns().saturating_sub(ago_ns).max(start_ns);
        // This comes before the slot, because it is what notices a fork that is still under way.
        execution.finish_at(end_ns, None, status != Status::Failed);
        if let Some(ticket) = ticket {
            ring.collectives.close(ticket, end_ns - start_ns, status);
        }
    }
}

impl Drop for Collective {
    fn drop(&mut self) {
        let was_panicking = self.0.as_ref().is_some_and(|open| open.was_panicking);
        let has_failed = std::thread::panicking() && !was_panicking;
        self.end(if has_failed { Status::Failed } else { Status::Succeeded }, Duration::ZERO);
    }
}
