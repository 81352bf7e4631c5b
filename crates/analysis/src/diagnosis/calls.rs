//! One process's collectives, in a form that is small enough to keep for thousands of ranks.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::{HashMap, HashMapExt, HashSet};
use ringtap_reader::{Activity, Group, Parties, Timeline};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Open,
    Ok,
    Failed,
    Unobserved,
}

/// One process's call of one collective.
#[derive(Debug, Clone, Copy)]
pub(super) struct Call {
    pub sequence: u64,
    pub start: u64,
    pub duration: u64,
    pub bytes: u64,
    pub thread: u32,
    /// Its place in [`Membership::operations`].
    operation: u16,
    pub status: Status,
}

impl Call {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }
}

/// What is the same in every member of one group, and differs between groups.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct GroupKey {
    pub name: String,
    pub size: u32,
    pub members: Members,
    /// How many groups of this name and these members came before it. The ring's own count can't be
    /// used, because a name can pass to a group that only some ranks are in.
    generation: u32,
}

/// A group's ranks, or none if they are not known. Equal lists are shared, and compared by address.
#[derive(Debug, Clone)]
pub(super) struct Members(pub Arc<[u32]>);

impl PartialEq for Members {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Members {}

impl std::hash::Hash for Members {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

/// Keeps one copy of each list of members. Otherwise memory would grow with the square of the ranks.
#[derive(Debug, Default)]
pub(super) struct MemberLists(Mutex<HashSet<Arc<[u32]>>>);

impl MemberLists {
    fn share(&self, members: &[u32]) -> Members {
        let mut lists = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Members(lists.get(members).cloned().unwrap_or_else(|| {
            let list = Arc::<[u32]>::from(members);
            lists.insert(list.clone());
            list
        }))
    }
}

/// One process's part in one group.
#[derive(Debug, Clone)]
pub(super) struct Membership {
    pub key: GroupKey,
    /// The process's rank within the group.
    pub seat: u32,
    /// The number of the latest collective of the whole group that it entered.
    pub last_sequence: u64,
    /// Its calls for each kind of parties, in the order of their numbers.
    pub streams: Vec<(Parties, Vec<Call>)>,
    operations: Vec<Arc<str>>,
}

impl Membership {
    /// Returns the process's part in each group of `timeline`.
    pub fn all_in(timeline: &Timeline, lists: &MemberLists) -> Vec<Self> {
        let mut generations = HashMap::<GroupKey, u32>::new();
        let mut places = HashMap::new();
        let mut memberships = Vec::new();
        for group in &timeline.groups {
            let Group { name, size, rank, last_sequence, .. } = &**group;
            let members = lists.share(&group.members);
            let first = GroupKey { name: name.clone(), size: *size, members, generation: 0 };
            let count = generations.entry(first.clone()).or_default();
            places.insert(Arc::as_ptr(group), memberships.len());
            memberships.push(Self {
                key: GroupKey { generation: *count, ..first },
                seat: *rank,
                last_sequence: *last_sequence,
                streams: Vec::new(),
                operations: Vec::new(),
            });
            *count += 1;
        }
        for activity in timeline.threads.iter().flat_map(|it| it.finished.iter().chain(&it.open)) {
            let group = activity.collective.as_ref().map(|it| Arc::as_ptr(&it.group));
            if let Some(&place) = group.and_then(|group| places.get(&group)) {
                memberships[place].add(activity);
            }
        }
        for (_, calls) in memberships.iter_mut().flat_map(|it| &mut it.streams) {
            // A call that was refused shares its number with the next one, which is the one that counts.
            calls.sort_by_key(|call| (call.sequence, std::cmp::Reverse(call.start)));
            calls.dedup_by_key(|call| call.sequence);
            calls.shrink_to_fit();
        }
        memberships
    }

    fn add(&mut self, activity: &Activity) {
        let Some(collective) = &activity.collective else { return };
        let known = self.operations.iter().position(|name| *name == activity.name);
        let place = known.unwrap_or(self.operations.len());
        let Ok(operation) = u16::try_from(place) else { return };
        if known.is_none() {
            self.operations.push(activity.name.clone());
        }
        let call = Call {
            sequence: collective.sequence,
            start: activity.start_unix_ns,
            duration: activity.duration_ns,
            bytes: collective.bytes,
            thread: activity.thread.id,
            operation,
            status: match activity {
                Activity { is_open: true, .. } => Status::Open,
                Activity { failed: true, .. } => Status::Failed,
                _ if collective.is_unobserved => Status::Unobserved,
                _ => Status::Ok,
            },
        };
        match self.streams.iter_mut().find(|(parties, _)| *parties == collective.parties) {
            Some((_, calls)) => calls.push(call),
            None => self.streams.push((collective.parties, vec![call])),
        }
    }

    pub fn operation(&self, call: &Call) -> &str {
        &self.operations[usize::from(call.operation)]
    }

    pub fn calls(&self, parties: Parties) -> &[Call] {
        self.streams.iter().find(|(other, _)| *other == parties).map_or(&[], |(_, calls)| calls)
    }

    pub fn call(&self, parties: Parties, sequence: u64) -> Option<&Call> {
        let calls = self.calls(parties);
        calls.binary_search_by_key(&sequence, |call| call.sequence).ok().map(|at| &calls[at])
    }

    pub fn all_calls(&self) -> impl Iterator<Item = &Call> {
        self.streams.iter().flat_map(|(_, calls)| calls)
    }
}

/// Returns the calls that have ended, and that may have held their process up. A send or a receive did not, if
/// a whole collective came and went meanwhile.
pub(super) fn blocking(memberships: &[Membership]) -> impl Iterator<Item = &Call> {
    let streams = || memberships.iter().flat_map(|membership| &membership.streams);
    let of_all = streams().filter(|(parties, _)| *parties == Parties::All);
    let has_peers = streams().any(|(parties, _)| *parties != Parties::All);
    let finished =
        of_all.flat_map(|(_, calls)| calls).filter(|it| has_peers && it.status == Status::Ok);
    let mut times = Vec::from_iter(finished.map(|call| (call.start, call.end())));
    times.sort_unstable();
    let calls =
        streams().flat_map(|(parties, calls)| calls.iter().map(move |call| (parties, call)));
    calls.filter_map(move |(parties, call)| {
        let next = times.get(times.partition_point(|(start, _)| *start <= call.start));
        let is_standing =
            *parties != Parties::All && next.is_some_and(|(_, end)| *end < call.end());
        (call.status != Status::Open && !is_standing).then_some(call)
    })
}

/// The periods in which a process was in at least one of some collectives.
pub(super) struct Blocked {
    /// Each period's start and end, and the total length of those before it.
    periods: Vec<(u64, u64, u64)>,
}

impl Blocked {
    pub fn by<'a>(calls: impl Iterator<Item = &'a Call>) -> Self {
        let mut times = Vec::from_iter(calls.map(|call| (call.start, call.end())));
        times.sort_unstable();
        let mut periods: Vec<(u64, u64, u64)> = Vec::new();
        for (start, end) in times {
            match periods.last_mut() {
                Some((_, last_end, _)) if start <= *last_end => *last_end = end.max(*last_end),
                Some(&mut (last_start, last_end, before)) => {
                    periods.push((start, end, before + (last_end - last_start)));
                }
                None => periods.push((start, end, 0)),
            }
        }
        Self { periods }
    }

    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.periods.iter().map(|(start, end, _)| end - start)
    }

    /// Returns how much of the time from `start` to `end` lies in a period.
    pub fn between(&self, start: u64, end: u64) -> u64 {
        let until = |time: u64| {
            let started = &self.periods[..self.periods.partition_point(|period| period.0 < time)];
            started.last().map_or(0, |(start, end, before)| before + (time.min(*end) - start))
        };
        until(end).saturating_sub(until(start))
    }
}
