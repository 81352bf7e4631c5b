//! Reading the kernel section of the first release, which is a table of entries of a fixed size.
//!
//! ```text
//! header, 16 words
//! entries, each of     64 words     an Entry
//!                      976 words    executions since the last reset, by histogram bucket
//!                      128 words    the kernel's id
//! ```

use std::fs::File;
use std::io;

use ringtap_model::histogram::{BUCKETS, SUB_BUCKET_BITS};
use ringtap_model::kernels::KernelEntry;
use ringtap_model::text;

use super::sum::Sum;
use super::{ENTRY_WORDS, Entry, EntryWord, MAX_ID_LEN, MAX_KERNELS};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, acquire, fence};
use crate::extension::{BadExtension, Section, read_at};
use crate::heap::load_all;
use crate::mapping::WORD;

const HEADER_WORDS: usize = 16;
// The words of the header that a reader needs.
const STRIDE: usize = 1;
const BITS: usize = 2;
const BUCKET_COUNT: usize = 3;
const USED: usize = 4;
const PEAK: usize = 9;

const TABLE_ENTRY_WORDS: usize = ENTRY_WORDS + BUCKETS + MAX_ID_LEN / WORD as usize;

static_assertions::const_assert!(TABLE_ENTRY_WORDS == 1168);

/// Copies the kernels, and the most bytes that they have held at once.
pub(super) fn read(
    words: &[AtomicU64],
    now_ns: Option<u64>,
) -> Result<(Vec<KernelEntry>, u64), BadExtension> {
    let damaged = |problem: String| BadExtension::Damaged(format!("the kernel table {problem}"));
    let (header, entries) =
        words.split_first_chunk::<HEADER_WORDS>().ok_or_else(|| damaged("has no header".into()))?;
    let [stride, bits, buckets] = [STRIDE, BITS, BUCKET_COUNT].map(|it| header[it].load(Relaxed));
    // Acquire: pairs with the writer's release of this word, and shows the entries' names.
    let used = acquire(&header[USED]);
    if (bits, buckets) != (SUB_BUCKET_BITS.into(), BUCKETS as u64) {
        return Err(damaged(format!(
            "has {buckets} buckets of {bits} bits, expected {BUCKETS} of {SUB_BUCKET_BITS}"
        )));
    }
    let stride_words = stride / WORD;
    let is_valid_stride = stride_words >= TABLE_ENTRY_WORDS as u64 && stride.is_multiple_of(WORD);
    let mut kernels = Vec::new();
    for index in 0..used {
        let start = index.checked_mul(stride_words).filter(|_| is_valid_stride);
        let words = start.and_then(|start| entries.get(start as usize..)?.get(..TABLE_ENTRY_WORDS));
        let Some((entry, rest)) = words.and_then(<[_]>::split_first_chunk) else {
            return Err(damaged(format!("has no room for {used} entries of {stride} bytes")));
        };
        let (buckets, id) = rest.split_at(BUCKETS);
        kernels.push(read_entry(Entry(entry), buckets, id, now_ns));
    }
    Ok((kernels, header[PEAK].load(Relaxed)))
}

fn read_entry(
    entry: Entry,
    buckets: &[AtomicU64],
    id: &[AtomicU64],
    now_ns: Option<u64>,
) -> KernelEntry {
    let load = |word: &AtomicU64| word.load(Relaxed);
    let sum = entry.read_between_resets(|| {
        let buckets = buckets.iter().map(load).collect();
        // Acquire: pairs with the release of each bucket's count. If an execution is counted here,
        // the totals below include its time.
        fence(Acquire);
        let mut sum = Sum::new(load_all(entry.0));
        sum.buckets = buckets;
        sum
    });
    let id_len = load(&entry[EntryWord::IdLen]).min(MAX_ID_LEN as u64) as usize;
    let id: Vec<_> = id[..id_len.div_ceil(WORD as usize)].iter().map(load).collect();
    sum.into_entry(text::decode(&bytemuck::cast_slice(&id)[..id_len]).into(), 0, now_ns)
}

/// Adds up the executions in flight, without mapping the file.
pub(crate) fn count_in_flight(file: &File, section: Section) -> io::Result<u64> {
    let Some(entries_len) = section.len.checked_sub(HEADER_WORDS as u64 * WORD) else {
        return Ok(0);
    };
    let header: [u64; HEADER_WORDS] = read_at(file, section.offset)?;
    let stride = header[STRIDE].max(TABLE_ENTRY_WORDS as u64 * WORD);
    let used = header[USED].min(entries_len / stride);
    // A sparse file can claim any length, so the count needs a limit. The extra entry is the one
    // for `OVERFLOW_ID`.
    let used = used.min(u64::from(MAX_KERNELS) + 1);
    let first = section.offset + (HEADER_WORDS as u64 + EntryWord::InFlight as u64) * WORD;
    let mut in_flight: u64 = 0;
    for index in 0..used {
        in_flight = in_flight.saturating_add(read_at(file, first + index * stride)?);
    }
    Ok(in_flight)
}
