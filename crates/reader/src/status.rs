use ringtap_core::liveness::WriterState;
use ringtap_core::lock::Lock;

use crate::{Cause, Error, Ring, native, nixl};

/// A ring's figures at one moment. For a ring of ours, `attempted` is what was delivered, plus
/// `unread`, plus `lost`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The events that wait for a consumer.
    pub unread: u64,
    /// The events dropped, evicted unread or unfinished at a crash. NIXL counts none.
    pub lost: Option<u64>,
    /// The events that the writer was given. NIXL counts none.
    pub attempted: Option<u64>,
    /// The unread events as a share of what the ring holds, from 0 to 1.
    pub fill: f64,
    /// Whether the next event would be dropped, or would evict an unread one.
    pub full: bool,
    /// Whether the next unread slot is still being written, and so holds up the rest.
    pub unfinished: bool,
    /// What became of the writer.
    pub writer: WriterState,
    /// Whether another ringtap reader is consuming it. NIXL's readers can't be seen.
    pub has_consumer: bool,
    /// Differs from an earlier status's if anything was written in between, short of whole laps.
    pub write_mark: u64,
}

impl Ring {
    /// Its figures now.
    pub fn status(&self) -> Result<Status, Error> {
        let writer = self.writer_state()?;
        let has_consumer = Lock::Consumer.is_held(&self.file).map_err(|error| self.error(error))?;
        let mask = self.capacity() - 1;
        let status = |unread: u64, write_mark| Status {
            unread,
            lost: None,
            attempted: None,
            fill: unread as f64 / mask.max(1) as f64,
            full: unread == mask,
            unfinished: false,
            writer,
            has_consumer,
            write_mark,
        };
        let result: Result<Status, Cause> = match &self.shared {
            Some(shared) => self.memory.run(|_| {
                let account = native::Account::of(shared, writer == WriterState::Alive);
                Status {
                    lost: Some(account.lost),
                    attempted: Some(account.attempted),
                    unfinished: account.unfinished,
                    ..status(account.unread, account.attempted)
                }
            }),
            None => {
                nixl::LiveHeader::load(self).map(|header| status(header.unread(), header.write_pos))
            }
        };
        result.map_err(|cause| self.error(cause))
    }
}
