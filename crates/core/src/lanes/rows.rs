//! A lane's rows: a log of version 2 slots, which need no stamps because they have one writer.

use super::{Lane, LaneWord, Log};
use crate::atomic::Ordering::{Relaxed, Release};
use crate::atomic::acquire;
use crate::extension::BadExtension;

/// The words in a row.
pub const ROW_WORDS: usize = 6;

/// How far a reader has got in a stream of rows. A consumer stores this in the file, and the next
/// reader starts there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Checkpoint {
    /// The next position to deliver.
    pub position: u64,
    /// How many positions before `position` were passed as lost.
    pub skipped: u64,
    /// How many of the writer's dropped rows have been reported as gaps.
    pub drops_reported: u64,
}

/// The accounts of some rows: each attempted row was delivered, is unread, or is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct RowCounts {
    /// The rows that the writer was given.
    pub attempted: u64,
    /// The rows that are waiting for a consumer.
    pub unread: u64,
    /// The rows that were dropped, or overwritten before they were read.
    pub lost: u64,
    /// Those of the lost rows that no consumer has reported.
    pub unreported: u64,
}

impl<'a> Lane<'a> {
    /// Returns the log of rows, or `None` if the lane has none.
    pub fn row_log(&self) -> Result<Option<Log<'a>>, BadExtension> {
        self.log(LaneWord::Rows, LaneWord::RowsEnd, ROW_WORDS)
    }

    /// Returns where the last consumer left off.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            // Acquire: pairs with the release in `store_checkpoint`, and shows the two counts.
            position: acquire(&self.header[LaneWord::RowsConsumed]),
            skipped: self.load(LaneWord::RowsSkipped),
            drops_reported: self.load(LaneWord::RowDropsReported),
        }
    }

    /// Records the consumer's progress. In drop mode, this frees the slots before its position.
    pub fn store_checkpoint(&self, checkpoint: Checkpoint) {
        self.header[LaneWord::RowsSkipped].store(checkpoint.skipped, Relaxed);
        self.header[LaneWord::RowDropsReported].store(checkpoint.drops_reported, Relaxed);
        // Release: pairs with the acquire in `checkpoint`, and with the writer's before it reuses
        // the slots, which this reader has finished copying.
        self.header[LaneWord::RowsConsumed].store(checkpoint.position, Release);
    }

    /// Returns the number of dropped rows, and the position before which the latest drop lies.
    pub fn drops(&self) -> (u64, u64) {
        // Acquire: pairs with the writer's release of the count, and shows the position.
        let dropped = acquire(&self.header[LaneWord::RowsDropped]);
        (dropped, self.load(LaneWord::RowsDroppedAt))
    }

    /// Returns the accounts of `log`, which is this lane's log of rows.
    pub fn row_counts(&self, log: &Log) -> RowCounts {
        let checkpoint = self.checkpoint();
        let (dropped, _) = self.drops();
        let oldest = log.oldest();
        let end = log.end();
        // A live writer may have moved on between those two loads.
        let oldest = oldest.max(end.saturating_sub(log.capacity() - 1));
        let start = checkpoint.position.max(oldest).min(end);
        // A consumer that has moved on meanwhile took those rows, so they were not overwritten.
        let overwritten = start.saturating_sub(self.checkpoint().position);
        RowCounts {
            attempted: end.saturating_add(dropped),
            unread: end - start,
            lost: dropped.saturating_add(checkpoint.skipped).saturating_add(overwritten),
            unreported: dropped
                .saturating_sub(checkpoint.drops_reported)
                .saturating_add(overwritten),
        }
    }
}
