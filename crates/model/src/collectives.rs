//! Collectives, which are the operations that a group of ranks performs together.

use std::sync::Arc;

/// A group of ranks, such as a PyTorch process group or an MPI communicator, as one member sees it.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Group {
    /// The group's name, which is the same in each of its members.
    pub name: String,
    /// How many groups of this name the ring had before this one.
    pub generation: u32,
    /// This process's rank within the group.
    pub rank: u32,
    /// The number of members.
    pub size: u32,
    /// Each member's rank in the job, in the order of the group. It is empty if they are not known.
    pub members: Vec<u32>,
    /// The sequence number of the latest collective that this process entered, or 0.
    pub last_sequence: u64,
}

/// Who takes part in a [`Collective`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Parties {
    /// Every member of the group.
    #[default]
    All,
    /// This process sends to the member with this rank in the group.
    SendTo(u32),
    /// This process receives from the member with this rank in the group.
    ReceiveFrom(u32),
    /// This process receives from whichever member sends.
    ReceiveFromAny,
}

impl Parties {
    /// Returns the other member's rank in the group, for a send or a receive that names one.
    pub fn peer(self) -> Option<u32> {
        match self {
            Self::SendTo(peer) | Self::ReceiveFrom(peer) => Some(peer),
            Self::All | Self::ReceiveFromAny => None,
        }
    }
}

/// What is known of one call of a collective, apart from its operation, thread and times.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Collective {
    /// The group that performs it.
    pub group: Arc<Group>,
    /// Its number in the group, from 1. Sends and receives are counted apart from the others, and
    /// for each peer, so a send has the same number as its receive.
    pub sequence: u64,
    /// Whether it is for the whole group, or is a send or a receive.
    pub parties: Parties,
    /// The bytes that this process passed to it.
    pub bytes: u64,
    /// Whether the call returned, but its completion could not be observed. Its duration is then only
    /// that of the call.
    pub is_unobserved: bool,
}

impl Collective {
    /// Returns a phrase such as `all_reduce #21 of group 0`, or `send #2 to member 1 of group 0`.
    pub fn describe(&self, operation: &str) -> String {
        let peer = match self.parties {
            Parties::All => String::new(),
            Parties::SendTo(peer) => format!(" to member {peer}"),
            Parties::ReceiveFrom(peer) => format!(" from member {peer}"),
            Parties::ReceiveFromAny => " from any member".into(),
        };
        format!("{operation} #{}{peer} of group {}", self.sequence, self.group.name)
    }
}

/// Names that only a collective has, in lower case and without separators.
const WAITS: [&str; 5] = ["allreduce", "allgather", "alltoall", "reducescatter", "barrier"];
/// These can also begin the name of a computation, such as `broadcast_add`.
const BROADCASTS: [&str; 2] = ["broadcast", "bcast"];
/// Names that a collective has, but so can a computation.
const AMBIGUOUS_WAITS: [&str; 7] =
    ["reduce", "gather", "scatter", "send", "recv", "isend", "irecv"];
/// After one of these, even an ambiguous name is a collective's.
const LIBRARIES: [&str; 4] = ["mpi", "nccl", "rccl", "gloo"];

/// Returns the words of a name such as `ncclAllReduce` or `all_reduce`, in lower case.
fn words_of(name: &str) -> Vec<String> {
    let words = name.as_bytes().chunk_by(|one, next| {
        one.is_ascii_alphabetic()
            && next.is_ascii_alphabetic()
            && !(one.is_ascii_lowercase() && next.is_ascii_uppercase())
    });
    let words = words.filter(|word| word[0].is_ascii_alphabetic());
    words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}

/// Returns whether a kernel or a span is named after a collective, as `all_reduce`, `ncclAllReduce` and
/// `MPI_Recv` are. The process that spends longest in such work is waiting for the others.
pub fn is_named_as_wait(name: &str) -> bool {
    let words = words_of(name);
    let mut phrases = (1..=3).flat_map(|len| words.windows(len)).map(<[String]>::concat);
    let is_of_library = words.first().is_some_and(|first| LIBRARIES.contains(&&**first));
    let mut any_name = WAITS.iter().chain(&BROADCASTS).chain(&AMBIGUOUS_WAITS);
    phrases.any(|phrase| WAITS.contains(&&*phrase))
        || words.last().is_some_and(|last| BROADCASTS.contains(&&**last))
        || (is_of_library && any_name.any(|name| words.concat().contains(name)))
}

/// Does what [`is_named_as_wait`] does, for a process that is a rank. There, plain names such as `reduce`
/// and `recv` count too.
pub fn is_named_as_wait_in_rank(name: &str) -> bool {
    is_named_as_wait(name) || AMBIGUOUS_WAITS.iter().any(|known| name.eq_ignore_ascii_case(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collective_is_known_by_its_name_in_any_spelling() {
        for name in
            ["all_reduce", "NCCL:ncclAllGather", "MPI_Recv", "grad all-reduce", "barrier_ns"]
        {
            assert!(is_named_as_wait(name), "{name}");
        }
        assert!(!is_named_as_wait("reduce") && is_named_as_wait_in_rank("reduce"));
        for name in
            ["matmul", "reduce_sum", "send_logs", "small_reduce", "rgb_cast", "broadcast_add"]
        {
            assert!(!is_named_as_wait_in_rank(name), "{name}");
        }
    }
}
