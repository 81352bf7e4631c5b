//! Who writes a ring. It is written once, before the ring has a name.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use bytemuck::{Pod, Zeroable};

use crate::extension::BadExtension;
use crate::text;

/// What a full ring does with a new event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Mode {
    /// Drops it and counts it, so a consumer gets an unbroken run of the oldest.
    #[default]
    Drop,
    /// Evicts the oldest, so the last events before a crash are there.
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

/// Text that names no [`Mode`].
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

/// Tells a file from its copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FileId {
    device: u64,
    inode: u64,
    /// Two machines often share a device and an inode number. Zero if the file system has none.
    born_unix_ns: u64,
}

impl FileId {
    /// The id of the file that `metadata` describes.
    pub fn of(metadata: &Metadata) -> Self {
        let born_unix_ns = metadata.created().map_or(0, unix_ns);
        Self { device: metadata.dev(), inode: metadata.ino(), born_unix_ns }
    }

    /// Whether both are one file, as far as each knows.
    pub fn is_same_file(&self, other: &Self) -> bool {
        let births = [self.born_unix_ns, other.born_unix_ns];
        (self.device, self.inode) == (other.device, other.inode)
            && (births[0] == births[1] || births.contains(&0))
    }
}

/// Nanoseconds since 1970, or zero for a time before it.
pub fn unix_ns(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

/// The writer of a ring, and how it writes.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Identity {
    /// Random, and different for each ring ever made.
    pub ring_id: u64,
    /// The file that the writer made.
    pub file: FileId,
    /// When it made it.
    pub started_unix_ns: u64,
    /// Its process id in its own namespace: for people, and never used to judge whether it lives.
    pub pid: u32,
    /// What it does when the ring is full.
    pub mode: Mode,
    /// Whether several threads may write.
    pub mpsc: bool,
    /// How many runs in a row crashed under this name just before this one.
    pub crashes_before: u32,
    /// As `crashes_before`, but it also counts runs that failed or left spans or executions open.
    pub failures_before: u32,
    /// The ring's name when it was made.
    pub name: String,
    /// The name of the writer's executable.
    pub program: String,
    /// The host's name.
    pub host: String,
    /// The writer's keys and values.
    pub labels: Vec<(String, String)>,
}

/// Followed by `strings` strings, each a u16 length and its bytes: name, program, host, and then
/// each label's key and value.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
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

pin_layout!(FileId, size 24, align 8, { device: 0, inode: 8, born_unix_ns: 16 });
pin_layout!(Record, size 64, align 8, {
    ring_id: 0, file: 8, started_unix_ns: 32, pid: 40, mode: 44, mpsc: 48, crashes_before: 52,
    strings: 56, failures_before: 60,
});

impl Identity {
    /// Its bytes in a file.
    pub fn encode(&self) -> Vec<u8> {
        let labels = self.labels.iter().flat_map(|(key, value)| [key, value]);
        let strings: Vec<_> =
            [&self.name, &self.program, &self.host].into_iter().chain(labels).collect();
        let record = Record {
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
        let mut bytes = bytemuck::bytes_of(&record).to_vec();
        for string in strings {
            let len = u16::try_from(string.len()).unwrap_or(u16::MAX);
            bytes.extend(len.to_le_bytes());
            bytes.extend(&string.as_bytes()[..len.into()]);
        }
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, BadExtension> {
        let cut = || BadExtension::Damaged("the writer's description overruns its section".into());
        let (record, mut rest) = bytes.split_at_checked(size_of::<Record>()).ok_or_else(cut)?;
        let record: Record = bytemuck::pod_read_unaligned(record);
        let mut string = || {
            let (len, after) = rest.split_first_chunk().ok_or_else(cut)?;
            let string;
            (string, rest) =
                after.split_at_checked(u16::from_le_bytes(*len).into()).ok_or_else(cut)?;
            Ok::<_, BadExtension>(text::decode(string).into_owned())
        };
        Ok(Self {
            ring_id: record.ring_id,
            file: record.file,
            started_unix_ns: record.started_unix_ns,
            pid: record.pid,
            mode: match record.mode {
                0 => Mode::Drop,
                1 => Mode::Overwrite,
                other => {
                    return Err(BadExtension::Damaged(format!("mode is {other}, expected 0 or 1")));
                }
            },
            mpsc: record.mpsc != 0,
            crashes_before: record.crashes_before,
            // The first release left this word at 0.
            failures_before: record.failures_before.max(record.crashes_before),
            name: string()?,
            program: string()?,
            host: string()?,
            labels: (0..record.strings.saturating_sub(3) / 2)
                .map(|_| Ok((string()?, string()?)))
                .collect::<Result<_, BadExtension>>()?,
        })
    }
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
}
