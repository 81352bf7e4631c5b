//! The description of a ring's writer. It is written once, before the ring's file gets its name.

use std::fmt;
use std::mem::offset_of;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};
use static_assertions::const_assert;

use crate::{Role, text};

/// What a full ring does with a new event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Mode {
    /// Drops the new event and counts it as lost, so a consumer gets an unbroken run of the oldest
    /// events.
    #[default]
    Drop,
    /// Overwrites the oldest event, so the ring holds the last events before a crash.
    Overwrite,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Drop => "drop",
            Self::Overwrite => "overwrite",
        })
    }
}

/// The error for text that names no [`Mode`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown mode {0:?}: expected drop or overwrite")]
pub struct UnknownMode(String);

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "drop" => Ok(Self::Drop),
            "overwrite" => Ok(Self::Overwrite),
            _ => Err(UnknownMode(text.to_owned())),
        }
    }
}

/// Identifies a file, and distinguishes it from its copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FileId {
    device: u64,
    inode: u64,
    /// The file's creation time, or zero if the file system has none. It is needed because files on
    /// two machines often share a device and an inode number.
    born_unix_ns: u64,
}

impl FileId {
    /// Creates an id. `born_unix_ns` is the file's creation time, or 0 if that is not known.
    pub fn new(device: u64, inode: u64, born_unix_ns: u64) -> Self {
        Self { device, inode, born_unix_ns }
    }

    /// Returns whether both ids name the same file. The creation times are compared only if both
    /// are known.
    pub fn is_same_file(&self, other: &Self) -> bool {
        let is_same_inode = self.device == other.device && self.inode == other.inode;
        let is_birth_unknown = self.born_unix_ns == 0 || other.born_unix_ns == 0;
        is_same_inode && (is_birth_unknown || self.born_unix_ns == other.born_unix_ns)
    }
}

/// The writer of a ring, and how it writes.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Identity {
    /// A random id, which is different for each ring ever made.
    pub ring_id: u64,
    /// The file that the writer made.
    pub file: FileId,
    /// When the writer made the file.
    pub started_unix_ns: u64,
    /// The writer's process id in its own namespace. It is for people to read, and is never used to
    /// decide whether the writer is alive.
    pub pid: u32,
    /// What the writer does when the ring is full.
    pub mode: Mode,
    /// Whether several threads may write.
    pub mpsc: bool,
    /// How many runs in a row crashed under this name just before this one.
    pub crashes_before: u32,
    /// Like `crashes_before`, but it also counts runs that failed or left spans or executions open.
    pub failures_before: u32,
    /// The ring's name when it was made.
    pub name: String,
    /// The name of the writer's executable.
    pub program: String,
    /// The host's name.
    pub host: String,
    /// The writer's labels, as keys and values.
    pub labels: Vec<(String, String)>,
    /// The process's place in its job.
    pub role: Role,
}

/// The fixed part of an encoded [`Identity`]. It is followed by `strings` strings, each a u16
/// length and its bytes: name, program, host, and then each label's key and value. The role
/// comes last, as a u16 count and that many pairs of strings.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FixedPart {
    ring_id: u64,
    file: FileId,
    started_unix_ns: u64,
    pid: u32,
    mode: u32,
    mpsc: u32,
    crashes_before: u32,
    strings: u32,
    failures_before: u32,
}

const_assert!(size_of::<FileId>() == 24 && size_of::<FixedPart>() == 64);
const_assert!(offset_of!(FileId, inode) == 8 && offset_of!(FileId, born_unix_ns) == 16);
const_assert!(offset_of!(FixedPart, file) == 8 && offset_of!(FixedPart, started_unix_ns) == 32);
const_assert!(offset_of!(FixedPart, pid) == 40 && offset_of!(FixedPart, mode) == 44);
const_assert!(offset_of!(FixedPart, mpsc) == 48 && offset_of!(FixedPart, crashes_before) == 52);
const_assert!(offset_of!(FixedPart, strings) == 56 && offset_of!(FixedPart, failures_before) == 60);

/// The error for bytes that are not an encoded [`Identity`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadIdentity {
    /// The bytes end before the identity does.
    #[error("the writer's description overruns its section")]
    Cut,
    /// The mode is a number that no release writes.
    #[error("mode is {0}, expected 0 or 1")]
    Mode(u32),
}

impl Identity {
    /// Returns the bytes that stand for this identity in a file.
    pub fn encode(&self) -> Vec<u8> {
        let labels = self.labels.iter().flat_map(|(key, value)| [key, value]);
        let strings: Vec<_> =
            [&self.name, &self.program, &self.host].into_iter().chain(labels).collect();
        let fixed = FixedPart {
            ring_id: self.ring_id,
            file: self.file,
            started_unix_ns: self.started_unix_ns,
            pid: self.pid,
            mode: u32::from(self.mode == Mode::Overwrite),
            mpsc: u32::from(self.mpsc),
            crashes_before: self.crashes_before,
            strings: strings.len() as u32,
            failures_before: self.failures_before,
        };
        let mut bytes = bytemuck::bytes_of(&fixed).to_vec();
        for string in strings {
            push_string(&mut bytes, string);
        }
        let role = self.role.to_pairs();
        if !role.is_empty() {
            bytes.extend((role.len() as u16).to_le_bytes());
        }
        for (key, value) in role {
            push_string(&mut bytes, key);
            push_string(&mut bytes, &value);
        }
        bytes
    }

    /// Reads what [`encode`](Self::encode) wrote. Any bytes after it are ignored.
    #[doc(hidden)]
    pub fn decode(bytes: &[u8]) -> Result<Self, BadIdentity> {
        let (fixed, mut rest) =
            bytes.split_at_checked(size_of::<FixedPart>()).ok_or(BadIdentity::Cut)?;
        let fixed: FixedPart = bytemuck::pod_read_unaligned(fixed);
        let rest = &mut rest;
        let mut identity = Self {
            ring_id: fixed.ring_id,
            file: fixed.file,
            started_unix_ns: fixed.started_unix_ns,
            pid: fixed.pid,
            mode: match fixed.mode {
                0 => Mode::Drop,
                1 => Mode::Overwrite,
                other => return Err(BadIdentity::Mode(other)),
            },
            mpsc: fixed.mpsc != 0,
            crashes_before: fixed.crashes_before,
            // The first release left this word at 0.
            failures_before: fixed.failures_before.max(fixed.crashes_before),
            name: take_string(rest)?,
            program: take_string(rest)?,
            host: take_string(rest)?,
            labels: take_pairs(rest, fixed.strings.saturating_sub(3) / 2)?,
            role: Role::default(),
        };
        if rest.is_empty() {
            // The first release stored no role, but a label could give the rank.
            identity.role.rank = Role::from_pairs(&identity.labels).rank;
        } else {
            let count = take_u16(rest)?;
            identity.role = Role::from_pairs(&take_pairs(rest, count.into())?);
        }
        Ok(identity)
    }
}

fn push_string(bytes: &mut Vec<u8>, string: &str) {
    let len = u16::try_from(string.len()).unwrap_or(u16::MAX);
    bytes.extend(len.to_le_bytes());
    bytes.extend(&string.as_bytes()[..len.into()]);
}

fn take_u16(bytes: &mut &[u8]) -> Result<u16, BadIdentity> {
    let (number, rest) = bytes.split_first_chunk().ok_or(BadIdentity::Cut)?;
    *bytes = rest;
    Ok(u16::from_le_bytes(*number))
}

fn take_string(bytes: &mut &[u8]) -> Result<String, BadIdentity> {
    let len = usize::from(take_u16(bytes)?);
    let string = bytes.split_off(..len).ok_or(BadIdentity::Cut)?;
    Ok(text::decode(string).into_owned())
}

fn take_pairs(bytes: &mut &[u8], count: u32) -> Result<Vec<(String, String)>, BadIdentity> {
    (0..count).map(|_| Ok((take_string(bytes)?, take_string(bytes)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_round_trips_and_every_cut_is_refused() {
        let identity = Identity {
            ring_id: 9,
            mode: Mode::Overwrite,
            name: "rank0".into(),
            host: "höst".into(),
            labels: vec![("job".into(), "train".into())],
            ..Identity::default()
        };
        let bytes = identity.encode();
        assert_eq!(Identity::decode(&bytes).unwrap(), identity);
        assert!((0..bytes.len()).all(|len| Identity::decode(&bytes[..len]).is_err()));
    }

    #[test]
    fn a_role_follows_the_bytes_that_the_first_release_reads() {
        let plain = Identity { labels: vec![("rank".into(), "5".into())], ..Identity::default() };
        assert_eq!(Identity::decode(&plain.encode()).unwrap().role.rank, Some(5));

        let role = Role { child_of_rank: Some(5), run: "é".into(), attempt: 2, ..Role::default() };
        let with_role = Identity { role, ..plain.clone() };
        let bytes = with_role.encode();
        assert!(bytes.starts_with(&plain.encode()));
        assert_eq!(Identity::decode(&bytes).unwrap(), with_role);
        assert_eq!(Identity::decode(&bytes[..bytes.len() - 1]), Err(BadIdentity::Cut));
    }
}
