//! Checks that no two parts of the lanes share a word.
//!
//! In a damaged heap, many lanes could link to one long log, and a reader would copy it once for
//! each of them. A consumer could also store its cursors into a log or into the lane table.

use std::ops::Range;

use super::{HEADER_WORDS, Lane};
use crate::atomic::Ordering::Relaxed;
use crate::extension::BadExtension;
use crate::heap::{BLOCK_WORDS, Heap, HeapWord, MAX_LANES, damaged, first_block};

/// Returns the indexes in the heap of the `len` words at `block`.
pub(super) fn extent(block: u64, len: usize) -> Range<usize> {
    let start = block as usize * BLOCK_WORDS;
    start..start + len
}

/// A part that does not fit in the heap is left out. Reading it fails, but the rest stays readable.
pub(super) fn check(heap: Heap, lanes: &[Lane]) -> Result<(), BadExtension> {
    let max_lanes = heap[HeapWord::MaxLanes].load(Relaxed).min(MAX_LANES.into());
    let mut parts = vec![extent(0, first_block(max_lanes as u32) as usize * BLOCK_WORDS)];
    for lane in lanes {
        parts.push(extent(lane.block, HEADER_WORDS));
        let logs = [lane.timeline_log(), lane.span_log(), lane.row_log()];
        parts.extend(logs.into_iter().flatten().flatten().map(|log| log.extent()));
        parts.extend(lane.segment_extents());
        if let Ok((block, slots @ [_, ..])) = lane.span_slots() {
            parts.push(extent(block, slots.as_flattened().len()));
        }
    }
    parts.sort_unstable_by_key(|part| part.start);
    match parts.windows(2).find(|pair| pair[1].start < pair[0].end) {
        Some(pair) => {
            Err(damaged(format!("has parts that overlap at block {}", pair[1].start / BLOCK_WORDS)))
        }
        None => Ok(()),
    }
}
