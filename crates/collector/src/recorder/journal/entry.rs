//! The bytes of a journal, which `docs/format-recording.md` specifies.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, pod_collect_to_vec, pod_read_unaligned};
use ringtap_model::{Category, Name};
use ringtap_recording::{Cause, Origin, Table, TableWriter, Tables};
use serde::{Deserialize, Serialize};

use crate::recorder::clock::nanoseconds;
use crate::recorder::state::RingState;

const MAGIC: [u8; 8] = *b"ringtapJ";
const VERSION: u64 = 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FileHead {
    magic: [u8; 8],
    version: u64,
    interval_ns: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    len: u64,
    kind: u32,
    checksum: u32,
    /// The complement of `len`. Without it, a damaged length would pass for an entry that was cut short.
    len_check: u64,
}

const RING: u32 = 1;
const KEYS: u32 = 2;
const ROWS: u32 = 3;
const SAMPLES: u32 = 4;

/// A category and a name. Rows refer to the journal's keys by their numbers.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub category: Category,
    pub name: Name,
}

/// The start of one batch of a ring's events. The bookmark, the values and the keys' numbers follow it.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RowsHead {
    pub observed_unix_ns: u64,
    pub first_sequence: u64,
    /// How many rings came before this batch's ring in the journal.
    pub ring: u32,
    pub rows: u32,
    /// How many of the first rows are backlog.
    pub backlog: u32,
    pub bookmark_words: u32,
}

/// The start of some samples. One Parquet file follows it for each table.
#[derive(Serialize, Deserialize)]
struct SamplesHead {
    /// The key is the ring's id.
    states: BTreeMap<String, RingState>,
    /// Each table's name, and the length of its file.
    tables: Vec<(String, usize)>,
}

/// One step of a journal. It is there whole, or not at all.
pub enum Entry {
    Ring(Origin),
    Keys(Vec<Key>),
    Rows { head: RowsHead, bookmark: Vec<u64>, values: Vec<u64>, keys: Vec<u16> },
    Samples { states: BTreeMap<String, RingState>, files: Vec<(Table, Vec<u8>)> },
}

pub fn add_file_head(out: &mut Vec<u8>, interval: Duration) {
    let head = FileHead { magic: MAGIC, version: VERSION, interval_ns: nanoseconds(interval) };
    out.extend(bytes_of(&head));
}

fn checksum(parts: &[&[u8]]) -> u32 {
    let mut crc = flate2::Crc::new();
    parts.iter().for_each(|part| crc.update(part));
    crc.sum()
}

fn add_entry(out: &mut Vec<u8>, kind: u32, parts: &[&[u8]]) {
    let len = parts.iter().map(|part| part.len() as u64).sum();
    out.extend(bytes_of(&Frame { len, kind, checksum: checksum(parts), len_check: !len }));
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

pub fn add_ring(out: &mut Vec<u8>, Origin { source, ring_id, rank }: &Origin) {
    add_entry(out, RING, &[serde_json::json!([**source, **ring_id, rank]).to_string().as_bytes()]);
}

pub fn add_keys(out: &mut Vec<u8>, keys: &[Key]) {
    add_entry(out, KEYS, &[cast_slice(keys)]);
}

pub fn add_rows(out: &mut Vec<u8>, head: RowsHead, bookmark: &[u64], values: &[u64], keys: &[u16]) {
    let parts = [bytes_of(&head), cast_slice(bookmark), cast_slice(values), cast_slice(keys)];
    add_entry(out, ROWS, &parts);
}

/// Returns the entry for some samples, and for the states that the samplers had after them.
pub fn of_samples(
    mut tables: Tables,
    states: BTreeMap<String, RingState>,
) -> Result<Vec<u8>, Cause> {
    let mut head = SamplesHead { states, tables: Vec::new() };
    let mut files = Vec::new();
    for &table in Table::ALL {
        if tables.len_of(table) > 0 {
            let before = files.len();
            let mut writer = TableWriter::new(table, &mut files)?;
            tables.drain_into(&mut writer)?;
            writer.finish()?;
            head.tables.push((table.name().into(), files.len() - before));
        }
    }
    let head = serde_json::to_vec(&head).map_err(io::Error::from)?;
    let mut entry = Vec::new();
    add_entry(&mut entry, SAMPLES, &[&head, b"\n", &files]);
    Ok(entry)
}

/// Reads a journal's entries, up to the first that is not whole.
pub struct JournalReader<R> {
    input: R,
    /// How much time each row of figures covers.
    pub interval: Duration,
    /// Whether an entry is damaged, so that the later ones can't be found.
    pub is_damaged: bool,
    payload: Vec<u8>,
}

/// Returns `None` if the input ends first.
fn read_pod<T: Pod>(input: &mut impl Read) -> io::Result<Option<T>> {
    let mut value = T::zeroed();
    match input.read_exact(bytemuck::bytes_of_mut(&mut value)) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        outcome => outcome.map(|()| Some(value)),
    }
}

impl<R: Read> JournalReader<R> {
    pub fn new(mut input: R) -> Result<Self, Cause> {
        let head = read_pod::<FileHead>(&mut input)?;
        if let Some(FileHead { magic: MAGIC, version, .. }) = head
            && version != VERSION
        {
            return Err(Cause::UnknownVersion(version.to_string()));
        }
        let interval = Duration::from_nanos(head.map_or(0, |head| head.interval_ns));
        let is_damaged = head.is_some_and(|head| head.magic != MAGIC);
        Ok(Self { input, interval, is_damaged, payload: Vec::new() })
    }

    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let Some(frame) = read_pod::<Frame>(&mut self.input)?.filter(|_| !self.is_damaged) else {
            return Ok(None);
        };
        if frame.len_check != !frame.len {
            self.is_damaged = true;
            return Ok(None);
        }
        self.payload.clear();
        // A recorder that was killed in mid-write leaves a short entry, whose rows it had not consumed.
        if (self.input.by_ref().take(frame.len).read_to_end(&mut self.payload)? as u64) < frame.len
        {
            return Ok(None);
        }
        let is_intact = checksum(&[&self.payload]) == frame.checksum;
        let entry = is_intact.then(|| decode(frame.kind, &self.payload)).flatten();
        self.is_damaged = entry.is_none();
        Ok(entry)
    }
}

fn take<T: Pod>(bytes: &mut &[u8], count: usize) -> Option<Vec<T>> {
    bytes.split_off(..count.checked_mul(size_of::<T>())?).map(pod_collect_to_vec)
}

fn decode(kind: u32, mut bytes: &[u8]) -> Option<Entry> {
    Some(match kind {
        RING => {
            let (source, ring_id, rank): (String, String, _) =
                serde_json::from_slice(bytes).ok()?;
            Entry::Ring(Origin { source: source.into(), ring_id: ring_id.into(), rank })
        }
        KEYS => Entry::Keys(pod_collect_to_vec(bytes)),
        ROWS => {
            let head: RowsHead = pod_read_unaligned(bytes.split_off(..size_of::<RowsHead>())?);
            let bookmark = take(&mut bytes, head.bookmark_words as usize)?;
            let values = take(&mut bytes, head.rows as usize)?;
            Entry::Rows { head, bookmark, values, keys: take(&mut bytes, head.rows as usize)? }
        }
        SAMPLES => {
            let line = bytes.split_off(..=bytes.iter().position(|&byte| byte == b'\n')?)?;
            let SamplesHead { states, tables } = serde_json::from_slice(line).ok()?;
            let file = |(name, len): (String, usize)| {
                Some((Table::from_name(&name)?, bytes.split_off(..len)?.to_vec()))
            };
            Entry::Samples { states, files: tables.into_iter().map(file).collect::<Option<_>>()? }
        }
        _ => return None,
    })
}
