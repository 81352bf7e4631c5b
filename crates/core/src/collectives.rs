//! The groups that a process belongs to, and its open and newest collectives. They are blocks of the
//! [heap](crate::heap).
//!
//! ```text
//! a group      8 words       GroupWord
//!              the name      padded to whole words
//!              the members   32 bits each
//! ```
//!
//! Each collective is in a [slot](crate::slots) of the table of collectives.

use std::collections::HashMap;
use std::sync::Arc;

use ringtap_model::collectives::{Collective, Group, Parties};
use ringtap_model::text;

use crate::atomic::AtomicU64;
use crate::atomic::Ordering::Relaxed;
use crate::extension::BadExtension;
use crate::heap::{BLOCK_WORDS, Heap, HeapWord, Image, damaged, follow, load_all};
use crate::lanes::timeline::Head;
use crate::mapping::{WORD, store_bytes};
use crate::slot_cursor::SlotView;
use crate::slots::{self, Table, Words};

/// The most groups in a ring.
pub const MAX_GROUPS: usize = 4096;
/// The most bytes in a group's name.
pub const MAX_GROUP_NAME_LEN: usize = 256;
/// The most members that a group can list.
pub const MAX_MEMBERS: usize = 1 << 20;

/// A word at the start of a group's block.
#[derive(Debug, Clone, Copy)]
pub enum GroupWord {
    /// A link to the group that was added before this one.
    Previous = 0,
    /// The process's rank within the group.
    Rank = 1,
    /// The number of members.
    Size = 2,
    /// The name's length in bytes.
    NameLen = 3,
    /// The number of members that are listed, which is 0 or all of them.
    Listed = 4,
    /// The sequence number of the latest collective of the whole group that was entered.
    LastSequence = 5,
}

/// A word of a slot.
#[derive(Debug, Clone, Copy)]
pub enum SlotWord {
    /// The collective's number in the ring, above its [`Status`]. It is 0 while the slot is changing.
    State = 0,
    /// A timeline record's [`Head`], which has the operation's name and the thread.
    Head = 1,
    /// A link to the group.
    Group = 2,
    /// The sequence number.
    Sequence = 3,
    /// The [`Parties`], as [`encode_parties`] gives them.
    Parties = 4,
    /// The bytes that the process passed.
    Bytes = 5,
    /// The boot time of the start.
    StartNs = 6,
    /// The duration. It means nothing while the collective is open.
    DurationNs = 7,
}

/// Whether a collective has ended, and how.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// It has not ended.
    Open = 1,
    /// It succeeded.
    Succeeded = 2,
    /// It failed.
    Failed = 3,
    /// Its call returned, and its completion could not be observed.
    Unobserved = 4,
}

/// Returns the word for `parties`: a kind in the high half, and any peer in the low half.
pub const fn encode_parties(parties: Parties) -> u64 {
    match parties {
        Parties::SendTo(peer) => 1 << 32 | peer as u64,
        Parties::ReceiveFrom(peer) => 2 << 32 | peer as u64,
        Parties::ReceiveFromAny => 3 << 32,
        _ => 0,
    }
}

fn decode_parties(word: u64) -> Option<Parties> {
    let peer = word as u32;
    let kinds =
        [Parties::All, Parties::SendTo(peer), Parties::ReceiveFrom(peer), Parties::ReceiveFromAny];
    kinds.get((word >> 32) as usize).copied()
}

/// What a slot holds from the start of its collective.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "`SlotWord` describes the fields")]
pub struct Entered {
    /// How many collectives were given a slot before this one.
    pub number: u64,
    pub head: Head,
    pub group: u64,
    pub sequence: u64,
    pub parties: Parties,
    pub bytes: u64,
    pub start_ns: u64,
}

/// A view of a slot.
#[derive(Debug, Clone, Copy)]
pub struct Slot<'a>(pub &'a Words);

impl Slot<'_> {
    /// Replaces the slot's collective with an open one.
    pub fn open(&self, entered: &Entered) {
        let Entered { number, head, group, sequence, parties, bytes, start_ns } = *entered;
        let record = [head.0, group, sequence, encode_parties(parties), bytes, start_ns];
        slots::fill(self.0, number, Status::Open as u8, &record);
    }

    /// Ends the collective with this number, which [`open`](Self::open) put in the slot.
    pub fn close(&self, number: u64, duration_ns: u64, status: Status) {
        self.0[SlotWord::DurationNs as usize].store(duration_ns, Relaxed);
        slots::set_status(&self.0[SlotWord::State as usize], number, status as u8);
    }

    /// Returns the slot's collective, its status and its duration, or `None` if it has none.
    pub fn read(&self) -> Option<(Entered, Status, u64)> {
        use Status::*;
        let [state, head, group, sequence, parties, bytes, start_ns, duration_ns] =
            slots::copy(self.0);
        let (number, status) = slots::split(state);
        let status =
            [Open, Succeeded, Failed, Unobserved].into_iter().find(|&it| it as u8 == status)?;
        let parties = decode_parties(parties)?;
        let entered =
            Entered { number, head: Head(head), group, sequence, parties, bytes, start_ns };
        Some((entered, status, if status == Open { 0 } else { duration_ns }))
    }
}

/// Returns the words in the block of a group with a name of `name_len` bytes and `listed` members.
pub const fn group_words(name_len: usize, listed: usize) -> usize {
    BLOCK_WORDS + name_len.div_ceil(WORD as usize) + listed.div_ceil(2)
}

/// Fills the `words` of a new group's block, which follows the group at the block `previous`.
pub fn fill_group(words: &[AtomicU64], previous: u64, group: &Group) {
    let Some((start, rest)) = words.split_first_chunk::<BLOCK_WORDS>() else { return };
    for (word, value) in [
        (GroupWord::Previous, previous),
        (GroupWord::Rank, group.rank.into()),
        (GroupWord::Size, group.size.into()),
        (GroupWord::NameLen, group.name.len() as u64),
        (GroupWord::Listed, group.members.len() as u64),
    ] {
        start[word as usize].store(value, Relaxed);
    }
    let name_words = group.name.len().div_ceil(WORD as usize);
    if let Some((name, members)) = rest.split_at_checked(name_words) {
        store_bytes(name, group.name.as_bytes());
        store_bytes(members, bytemuck::cast_slice(&group.members));
    }
}

fn decode_group(words: &[u64]) -> Option<Group> {
    let (start, rest) = words.split_first_chunk::<BLOCK_WORDS>()?;
    let name_len = start[GroupWord::NameLen as usize] as usize;
    let (name, members) = rest.split_at_checked(name_len.div_ceil(WORD as usize))?;
    let members: &[u32] = bytemuck::cast_slice(members);
    let mut group = Group::default();
    group.name = text::decode(bytemuck::cast_slice(name).get(..name_len)?).into();
    group.rank = start[GroupWord::Rank as usize] as u32;
    group.size = start[GroupWord::Size as usize] as u32;
    group.members = members.get(..start[GroupWord::Listed as usize] as usize)?.into();
    group.last_sequence = start[GroupWord::LastSequence as usize];
    Some(group)
}

/// One collective, as a reader finds it.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "`SlotWord` describes the fields")]
pub struct StoredCollective {
    pub head: Head,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub status: Status,
    pub collective: Collective,
}

/// A copy of a heap's groups.
#[derive(Debug, Default)]
pub struct Groups {
    /// The groups, in the order in which they were added.
    pub all: Vec<Arc<Group>>,
    by_block: HashMap<u64, Arc<Group>>,
}

impl Groups {
    /// Converts what [`Slot::read`] returns. Returns `None` if the collective's group is not among these.
    pub fn resolve(&self, slot: (Entered, Status, u64)) -> Option<StoredCollective> {
        let (entered, status, duration_ns) = slot;
        let mut collective = Collective::default();
        collective.group = self.by_block.get(&entered.group)?.clone();
        collective.sequence = entered.sequence;
        collective.parties = entered.parties;
        collective.bytes = entered.bytes;
        collective.is_unobserved = status == Status::Unobserved;
        let Entered { head, start_ns, .. } = entered;
        Some(StoredCollective { head, start_ns, duration_ns, status, collective })
    }
}

/// A copy of a heap's groups and collectives.
#[derive(Debug, Default)]
pub struct Collectives {
    /// The groups, in the order in which they were added.
    pub groups: Vec<Arc<Group>>,
    /// The collectives, in the order in which they were entered.
    pub stored: Vec<StoredCollective>,
    /// The number of collectives that newer ones have replaced.
    pub overwritten: u64,
}

impl<'a> Heap<'a> {
    /// Copies the groups and the collectives.
    pub fn collectives(&self) -> Result<Collectives, BadExtension> {
        let slots = self.collective_table()?.slots;
        let mut found = Vec::from_iter(slots.iter().filter_map(|words| Slot(words).read()));
        found.sort_by_key(|(entered, ..)| entered.number);
        let entered = found.last().map_or(0, |(entered, ..)| entered.number + 1);
        let overwritten = entered.saturating_sub(found.len() as u64);

        // The groups are read last, so that they cover every collective.
        let groups = self.groups()?;
        let stored = found.into_iter().filter_map(|slot| groups.resolve(slot)).collect();
        Ok(Collectives { groups: groups.all, stored, overwritten })
    }

    /// Copies the groups.
    pub fn groups(&self) -> Result<Groups, BadExtension> {
        let mut groups = Groups::default();
        let mut generations = HashMap::<String, u32>::new();
        for (block, words) in self.copy_groups()? {
            let Some(mut group) = decode_group(&words) else { continue };
            let count = generations.entry(group.name.clone()).or_default();
            group.generation = *count;
            *count += 1;
            let group = Arc::new(group);
            groups.by_block.insert(block, group.clone());
            groups.all.push(group);
        }
        Ok(groups)
    }

    /// Returns whether any collective is open, without copying the groups.
    pub fn has_open_collective(&self) -> Result<bool, BadExtension> {
        let SlotView { slots, is_open } = self.collective_slots()?;
        Ok(slots.iter().any(is_open))
    }

    /// Returns the table of collectives, for a [`SlotCursor`](crate::slot_cursor::SlotCursor).
    pub fn collective_slots(&self) -> Result<SlotView<'a>, BadExtension> {
        let is_open = |words: &Words| slots::status(words) == Status::Open as u8;
        Ok(SlotView { slots: self.collective_table()?.slots, is_open })
    }

    fn collective_table(&self) -> Result<Table<'a>, BadExtension> {
        Table::at(self, HeapWord::Collectives, "collectives")
    }

    /// Returns each group's block and a copy of its words, oldest first.
    fn copy_groups(&self) -> Result<Vec<(u64, Vec<u64>)>, BadExtension> {
        let mut groups = Vec::new();
        let mut block = follow(&self[HeapWord::NewestGroup]);
        // Each group lies before the next, so damage can't make the copies larger than the heap.
        let mut limit = u64::MAX;
        while block != 0 {
            let start = load_all(self.checked::<BLOCK_WORDS>(block, "a group")?);
            let name_len = start[GroupWord::NameLen as usize] as usize;
            let listed = start[GroupWord::Listed as usize] as usize;
            if groups.len() == MAX_GROUPS || name_len > MAX_GROUP_NAME_LEN || listed > MAX_MEMBERS {
                return Err(damaged(format!("has a group past the limits at block {block}")));
            }
            if listed != 0 && listed as u64 != start[GroupWord::Size as usize] {
                return Err(damaged(format!("has a group with missing members at block {block}")));
            }
            let len = group_words(name_len, listed);
            if block + len.div_ceil(BLOCK_WORDS) as u64 > limit {
                return Err(damaged(format!("has a group out of order at block {block}")));
            }
            let rest = &self.checked_words(block, len as u64, "a group")?[BLOCK_WORDS..];
            let rest = rest.iter().map(|word| word.load(Relaxed));
            groups.push((block, start.into_iter().chain(rest).collect()));
            limit = block;
            block = start[GroupWord::Previous as usize];
        }
        groups.reverse();
        Ok(groups)
    }

    /// Copies the collectives and then the groups, for a snapshot.
    pub(crate) fn copy_collectives_into(&self, image: &mut Image) -> Result<(), BadExtension> {
        self.collective_table()?.copy_into(image);
        let groups = self.copy_groups()?;
        for (block, words) in &groups {
            image.put_block(*block, words);
        }
        image.put(HeapWord::NewestGroup as usize, &[groups.last().map_or(0, |(block, _)| *block)]);
        Ok(())
    }
}
