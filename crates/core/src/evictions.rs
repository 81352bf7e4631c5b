//! The eviction record: a small file in a directory that counts the rings which writers removed.
//!
//! ```text
//! 0     magic, version and checksum
//! 64    a Tally of the whole directory
//! 136   a Tally for each of the 55 names that lost a ring most recently
//! 4096  an Entry for each of the last 1,024 rings, by its number modulo 1,024
//! ```

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;
use std::{fmt, io};

use bytemuck::{Pod, Zeroable};
use ringtap_model::identity::Identity;
use ringtap_model::text::stable_hash;
use ringtap_model::time::unix_ns;

use crate::extension::read_at;
use crate::sparse::{PAGE, is_zeroes};

/// The record's name in its directory.
pub const FILE_NAME: &str = ".ringtap-evicted";

/// The most bytes in a record.
pub const MAX_LEN: u64 = PAGE + ENTRIES * size_of::<Entry>() as u64;

const MAGIC: [u8; 8] = *b"RTEVICT\0";
const VERSION: u64 = 1;
const NAMES: usize = 55;
const ENTRIES: u64 = 1024;

/// Counts of the dead rings that were removed to make room or to free a name, and of their contents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Pod, Zeroable)]
#[non_exhaustive]
#[repr(C)]
pub struct Evictions {
    /// The number of rings that were removed.
    pub rings: u64,
    /// The number of those rings whose process crashed, failed, or left spans or executions open.
    pub failures: u64,
    /// The unread rows in the rings that had no consumer.
    pub rows: u64,
    /// The rows that those rings had dropped or overwritten earlier, and that no consumer had
    /// reported.
    pub dropped_rows: u64,
    /// The spans in the rings that had not been forwarded, open spans included.
    pub spans: u64,
    /// The unread and dropped rows of the rings that a consumer had open. That consumer can still
    /// read them, so they are lost only if it stopped early.
    pub rows_left_to_consumer: u64,
}

impl Evictions {
    /// Returns the number of rows that no consumer will ever get: `rows` plus `dropped_rows`.
    pub fn missed_rows(&self) -> u64 {
        self.rows.saturating_add(self.dropped_rows)
    }

    /// Adds `other` to these counts.
    pub fn merge(&mut self, other: &Self) {
        *self = self.combine(other, u64::saturating_add);
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let left: [u64; 6] = bytemuck::cast(*self);
        let right: [u64; 6] = bytemuck::cast(*other);
        let combined: [u64; 6] = std::array::from_fn(|index| operation(left[index], right[index]));
        bytemuck::cast(combined)
    }
}

/// Formats the counts as in `3 rings (1 failed) with 20 unread rows and 4 spans`.
impl fmt::Display for Evictions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        write!(f, "{} ({} failed)", counted(self.rings, "ring"), self.failures)?;
        write!(f, " with {}", counted(self.rows, "unread row"))?;
        if self.dropped_rows > 0 {
            write!(f, ", {}", counted(self.dropped_rows, "dropped row"))?;
        }
        write!(f, " and {}", counted(self.spans, "span"))?;
        if self.rows_left_to_consumer > 0 {
            let rows = counted(self.rows_left_to_consumer, "more row");
            write!(f, ", and left {rows} to a consumer that had them open")?;
        }
        Ok(())
    }
}

/// The evictions from a directory, or under one name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    name_hash: u64,
    /// When counting began. It distinguishes this tally from an earlier one that was removed.
    first_unix_ns: u64,
    last_unix_ns: u64,
    evictions: Evictions,
}

impl Tally {
    /// Returns what has been added since `earlier` was read.
    fn since(&self, earlier: &Self) -> Evictions {
        if self.first_unix_ns == earlier.first_unix_ns {
            self.evictions.combine(&earlier.evictions, u64::saturating_sub)
        } else {
            self.evictions
        }
    }

    fn add(&mut self, evictions: &Evictions, now_unix_ns: u64) {
        if self.first_unix_ns == 0 {
            self.first_unix_ns = now_unix_ns;
        }
        self.last_unix_ns = now_unix_ns;
        self.evictions.merge(evictions);
    }
}

/// One evicted ring. Its id lets a watcher that has already read its rows leave them out of the
/// loss.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    ring_id: u64,
    name_hash: u64,
    rows: u64,
    dropped_rows: u64,
}

/// The first page of the record.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Page {
    magic: [u8; 8],
    version: u64,
    checksum: u64,
    reserved: [u64; 5],
    total: Tally,
    names: [Tally; NAMES],
}

pin_layout!(Evictions, size 48, align 8, {
    rings: 0, failures: 8, rows: 16, dropped_rows: 24, spans: 32, rows_left_to_consumer: 40,
});
pin_layout!(Tally, size 72, align 8, {
    name_hash: 0, first_unix_ns: 8, last_unix_ns: 16, evictions: 24,
});
pin_layout!(Entry, size 32, align 8, { ring_id: 0, name_hash: 8, rows: 16, dropped_rows: 24 });
pin_layout!(Page, size 4096, align 8, {
    magic: 0, version: 8, checksum: 16, total: 64, names: 136,
});

fn entry_offset(number: u64) -> u64 {
    PAGE + number % ENTRIES * size_of::<Entry>() as u64
}

impl Page {
    fn compute_checksum(&self) -> u64 {
        let words: &[u64] = bytemuck::cast_slice(bytemuck::bytes_of(self));
        let after_preamble = &words[offset_of!(Self, total) / size_of::<u64>()..];
        after_preamble.iter().fold(0, |sum: u64, word| sum.wrapping_mul(31).wrapping_add(*word))
    }
}

/// A copy of a record's first page. It is boxed, because a ring may be opened on a small stack.
#[derive(Debug)]
pub struct Record(Box<Page>);

/// The counts that a reader has already seen in a record.
#[derive(Debug, Clone, Copy, Default)]
pub struct Position {
    total: Tally,
    /// The tally that the reader follows: that of one name, or else the total.
    followed: Tally,
}

impl Default for Record {
    fn default() -> Self {
        Self(bytemuck::zeroed_box())
    }
}

impl Record {
    /// Reads a record. An empty file is an empty record.
    ///
    /// Returns an `InvalidData` error if the record is damaged, or is being written at this moment.
    pub fn read(file: &File) -> io::Result<Self> {
        let mut record = Self::default();
        let page = &mut *record.0;
        file.read_at(bytemuck::bytes_of_mut(page), 0)?;
        if is_zeroes(bytemuck::bytes_of(page)) {
            Ok(record)
        } else if page.magic == MAGIC && page.version > VERSION {
            Err(io::Error::other(format!("found version {}, expected {VERSION}", page.version)))
        } else if (page.magic, page.version, page.checksum)
            != (MAGIC, VERSION, page.compute_checksum())
        {
            Err(io::Error::new(io::ErrorKind::InvalidData, "the eviction record is damaged"))
        } else {
            Ok(record)
        }
    }

    /// Returns the counts for the whole directory.
    pub fn total(&self) -> Evictions {
        self.0.total.evictions
    }

    /// Returns the Unix time of the directory's first eviction, or 0 if it has had none.
    pub fn first_unix_ns(&self) -> u64 {
        self.0.total.first_unix_ns
    }

    /// Adds the eviction of the ring that `identity` describes, and writes the record back to
    /// `file`, from which it was read.
    pub fn add(mut self, file: &File, identity: &Identity, loss: &Evictions) -> io::Result<()> {
        let page = &mut *self.0;
        let now = unix_ns(SystemTime::now());
        let name_hash = name_hash(&identity.name);
        let Evictions { rows, dropped_rows, .. } = *loss;
        let entry = Entry { ring_id: identity.ring_id, name_hash, rows, dropped_rows };
        // An error is ignored: on a full file system, the counts matter more than this entry.
        let _ =
            file.write_all_at(bytemuck::bytes_of(&entry), entry_offset(page.total.evictions.rings));
        page.total.add(loss, now);
        let own_or_stalest = page
            .names
            .iter_mut()
            .min_by_key(|tally| (tally.name_hash != name_hash, tally.last_unix_ns));
        if let Some(tally) = own_or_stalest {
            if tally.name_hash != name_hash {
                *tally = Tally { name_hash, ..Tally::default() };
            }
            tally.add(loss, now);
        }
        page.magic = MAGIC;
        page.version = VERSION;
        page.checksum = page.compute_checksum();
        // The page is written in one call, so that a writer that is killed leaves either the old
        // page or the new one.
        file.write_all_at(bytemuck::bytes_of(page), 0)
    }

    /// Advances `position`, and returns what was evicted since it was last advanced. With a `name`,
    /// only the rings of that name count. The rows of each ring whose id `has_read` accepts are
    /// left out.
    pub fn advance(
        &self,
        file: &File,
        position: &mut Position,
        name: Option<&str>,
        has_read: impl Fn(u64) -> bool,
    ) -> Evictions {
        let Page { total, names, .. } = &*self.0;
        let hash = name.map(name_hash);
        let followed = match hash {
            Some(hash) => {
                names.iter().find(|tally| tally.name_hash == hash).copied().unwrap_or_default()
            }
            None => *total,
        };
        let earlier = std::mem::replace(position, Position { total: *total, followed });
        let mut new = followed.since(&earlier.followed);
        let listed = total.since(&earlier.total).rings.min(ENTRIES);
        for number in total.evictions.rings - listed..total.evictions.rings {
            let Ok(entry) = read_at::<Entry>(file, entry_offset(number)) else { continue };
            if hash.is_none_or(|hash| hash == entry.name_hash) && has_read(entry.ring_id) {
                new.rows = new.rows.saturating_sub(entry.rows);
                new.dropped_rows = new.dropped_rows.saturating_sub(entry.dropped_rows);
            }
        }
        new
    }
}

fn name_hash(name: &str) -> u64 {
    stable_hash(name.as_bytes()) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_small_and_keeps_the_total_and_the_recent_names() {
        let file = tempfile::tempfile().unwrap();
        let one = Evictions { rings: 1, rows: 3, ..Evictions::default() };
        let ring = |ring_id, name: &str| {
            let mut identity = Identity::default();
            identity.ring_id = ring_id;
            identity.name = name.into();
            identity
        };
        for number in 0..700 {
            for ring in [ring(number, &number.to_string()), ring(1000 + number, "job")] {
                Record::read(&file).unwrap().add(&file, &ring, &one).unwrap();
            }
        }
        let record = Record::read(&file).unwrap();
        assert_eq!((record.total().rows, file.metadata().unwrap().len()), (4200, 36 << 10));
        let rows =
            |name| record.advance(&file, &mut Position::default(), name, |id| id == 1300).rows;
        assert_eq!([None, Some("job"), Some("699"), Some("0")].map(rows), [4197, 2097, 3, 0]);

        file.write_all_at(&[9], 100).unwrap();
        assert_eq!(Record::read(&file).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
