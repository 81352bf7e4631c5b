//! One attempt's processes, with the groups that connect them. A process is known by its index.

use std::collections::{BTreeMap, HashMap};

use ringtap_reader::Parties;

use super::calls::{Call, GroupKey, Membership, Status};
use super::process::Process;
use super::{runs, words};

pub(super) struct Job<'a> {
    pub processes: &'a [Process],
    pub groups: Vec<Group<'a>>,
    /// For each process, the index in `groups` of each of its memberships.
    group_indexes: Vec<Vec<usize>>,
    pub by_rank: BTreeMap<u32, usize>,
    /// For each process, the one that started it. A rank's child has its rank.
    pub parents: Vec<Option<usize>>,
    pub world_size: Option<u32>,
    /// The first and last of each series of ranks that have no ring.
    pub missing_ranks: Vec<(u32, u32)>,
}

pub(super) struct Group<'a> {
    pub key: &'a GroupKey,
    /// The members whose calls are known, by their ranks within the group.
    pub seats: BTreeMap<u32, Seat<'a>>,
    /// Whether two processes claim one seat, so that several groups must share the name.
    pub is_ambiguous: bool,
    label: String,
}

#[derive(Clone, Copy)]
pub(super) struct Seat<'a> {
    pub process: usize,
    /// It is `None` for a member that has not used the group yet.
    pub membership: Option<&'a Membership>,
}

impl<'a> Seat<'a> {
    pub fn last_sequence(&self) -> u64 {
        self.membership.map_or(0, |membership| membership.last_sequence)
    }

    pub fn calls(&self, parties: Parties) -> &'a [Call] {
        self.membership.map_or(&[], |membership| membership.calls(parties))
    }

    pub fn call(&self, parties: Parties, sequence: u64) -> Option<&'a Call> {
        self.membership?.call(parties, sequence)
    }
}

impl<'a> Job<'a> {
    pub fn of(processes: &'a [Process]) -> Self {
        let by_rank = processes.iter().enumerate().filter_map(|(at, it)| Some((it.rank()?, at)));
        let by_rank = BTreeMap::from_iter(by_rank);
        let world_size = runs::world_size(processes);
        let mut job = Self {
            processes,
            groups: Vec::new(),
            group_indexes: Vec::new(),
            parents: find_parents(processes, &by_rank),
            missing_ranks: missing_ranks(&by_rank, world_size.unwrap_or(0)),
            by_rank,
            world_size,
        };
        job.add_groups();
        job.seat_idle_members();
        job
    }

    fn add_groups(&mut self) {
        let mut places = HashMap::new();
        for (index, process) in self.processes.iter().enumerate() {
            let mut indexes = Vec::new();
            for membership in &process.memberships {
                let place = *places.entry(&membership.key).or_insert(self.groups.len());
                if place == self.groups.len() {
                    self.groups.push(Group::new(&membership.key));
                }
                let group = &mut self.groups[place];
                let seat = Seat { process: index, membership: Some(membership) };
                let holder = group.seats.entry(membership.seat).or_insert(seat).process;
                group.is_ambiguous |= holder != index;
                indexes.push(place);
            }
            self.group_indexes.push(indexes);
        }
    }

    /// A rank adds a group to its ring only when it first uses it. But if the others have finished a
    /// collective without it, it is not recording them.
    fn seat_idle_members(&mut self) {
        for group in self.groups.iter_mut().filter(|group| !group.is_complete()) {
            let mut calls = group.seats.values().flat_map(|seat| seat.calls(Parties::All));
            if calls.any(|call| call.status == Status::Ok) {
                continue;
            }
            for (seat, rank) in (0..).zip(group.key.members.0.iter()) {
                let can_record = |&&index: &&usize| {
                    self.processes[index].has_timeline && !self.processes[index].has_missed_calls
                };
                if let Some(&process) = self.by_rank.get(rank).filter(can_record) {
                    group.seats.entry(seat).or_insert(Seat { process, membership: None });
                }
            }
        }
    }

    /// Returns each of a process's memberships, with the index of its group.
    pub fn memberships(&self, process: usize) -> impl Iterator<Item = (usize, &'a Membership)> {
        self.group_indexes[process].iter().copied().zip(&self.processes[process].memberships)
    }

    /// Returns whether the process only helps another, as a DataLoader worker does.
    pub fn is_helper(&self, process: usize) -> bool {
        let role = &self.processes[process].identity.role;
        let is_member = role.rank.is_some() || !self.processes[process].memberships.is_empty();
        role.child_of_rank.is_some() || (!is_member && self.parents[process].is_some())
    }

    /// Returns `rank 3`, `a child of rank 3 (pid 71)` or `process 71 (python)`.
    pub fn name(&self, process: usize) -> String {
        let identity = &self.processes[process].identity;
        match (identity.role.rank, identity.role.child_of_rank) {
            (Some(rank), _) => format!("rank {rank}"),
            (_, Some(rank)) => format!("a child of rank {rank} (pid {})", identity.pid),
            _ => format!("process {} ({})", identity.pid, identity.program),
        }
    }

    /// Returns a short list of the processes, such as `ranks 0-2`.
    pub fn names(&self, processes: &[usize]) -> String {
        let ranges = words::ranges(processes.iter().filter_map(|&it| self.processes[it].rank()));
        let others = processes.iter().filter(|&&it| self.processes[it].rank().is_none());
        let ranks = (!ranges.is_empty()).then(|| words::ranks(&ranges));
        words::list(ranks.into_iter().chain(others.map(|&it| self.name(it))))
    }

    /// Returns a phrase such as `all_reduce #21 of group {2,3}` or `recv #4 from rank 1`.
    pub fn describe(&self, group: usize, parties: Parties, operation: &str, number: u64) -> String {
        let group = &self.groups[group];
        let peer = |seat| match group.key.members.0.get(seat as usize) {
            Some(rank) => format!("rank {rank}"),
            None => format!("member {seat} of {}", group.label),
        };
        match parties {
            Parties::SendTo(seat) => format!("{operation} #{number} to {}", peer(seat)),
            Parties::ReceiveFrom(seat) => format!("{operation} #{number} from {}", peer(seat)),
            Parties::ReceiveFromAny => format!("{operation} #{number} from any of {}", group.label),
            _ => format!("{operation} #{number} of {}", group.label),
        }
    }
}

impl<'a> Group<'a> {
    fn new(key: &'a GroupKey) -> Self {
        let members = &key.members.0;
        let name = if members.is_empty() { key.name.clone() } else { words::set(members) };
        Self { key, seats: BTreeMap::new(), is_ambiguous: false, label: format!("group {name}") }
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn is_complete(&self) -> bool {
        self.seats.len() >= self.key.size as usize
    }

    /// Returns words for the members whose calls are not known: the one in `seat`, or else all of them.
    pub fn unknown_members(&self, seat: Option<u32>) -> String {
        let is_wanted =
            |other| seat.is_none_or(|it| it == other) && !self.seats.contains_key(&other);
        let listed = (0..).zip(self.key.members.0.iter()).filter(|(seat, _)| is_wanted(*seat));
        let ranks = words::ranges(listed.map(|(_, rank)| *rank));
        match (seat, (self.key.size as usize).saturating_sub(self.seats.len())) {
            _ if !ranks.is_empty() => words::ranks(&ranks),
            (Some(seat), _) => format!("member {seat} of {}", self.label),
            (None, 1) => format!("one member of {}", self.label),
            (None, count) => format!("{count} members of {}", self.label),
        }
    }
}

fn find_parents(processes: &[Process], by_rank: &BTreeMap<u32, usize>) -> Vec<Option<usize>> {
    let key =
        |it: &'_ Process, pid| (it.identity.host.clone(), it.identity.role.pid_namespace, pid);
    let by_pid = processes.iter().enumerate().map(|(at, it)| (key(it, it.identity.pid), at));
    let by_pid = HashMap::<_, _>::from_iter(by_pid);
    let parent = |process: &Process| match process.identity.role.child_of_rank {
        Some(rank) => by_rank.get(&rank).copied(),
        None => by_pid.get(&key(process, process.identity.role.parent_pid?)).copied(),
    };
    processes.iter().map(parent).collect()
}

fn missing_ranks(by_rank: &BTreeMap<u32, usize>, world_size: u32) -> Vec<(u32, u32)> {
    let mut missing = Vec::new();
    let mut next = 0;
    for rank in by_rank.range(..world_size).map(|(rank, _)| *rank).chain([world_size]) {
        if rank > next {
            missing.push((next, rank - 1));
        }
        next = rank.saturating_add(1);
    }
    missing
}
