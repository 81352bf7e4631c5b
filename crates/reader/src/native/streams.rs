//! Reads a ringtap ring's version 2 slots and its lanes in turn, as one stream.

use ringtap_core::extension::Extension;
use ringtap_core::lanes::rows::Checkpoint;
use ringtap_core::liveness::WriterState;
use ringtap_core::shared::SharedRing;

use super::{LaneCursors, NativeCursor};
use crate::{Batch, Cause, Error, Ring, bookmark};

#[derive(Debug)]
pub(crate) struct Streams {
    slots: NativeCursor,
    /// It is `None` unless the ring's rows go to lanes.
    lanes: Option<LaneCursors>,
    /// Whether the next poll tries the lanes first.
    prefers_lanes: bool,
    is_batch_from_lanes: bool,
    /// Where the slots' turn ends. It is between two of the writer's batches, as a lane's is.
    slots_turn_end: u64,
}

impl Streams {
    pub(crate) fn new(ring: &Ring, shared: &SharedRing, consuming: bool) -> Result<Self, Cause> {
        let slots = ring.memory.run(|_| NativeCursor::new(shared.clone(), consuming))?;
        let mut lanes = None;
        if ring.requires(Extension::ROWS_IN_LANES) {
            lanes = ring.with_mapped_heap(|heap| LaneCursors::new(heap, consuming))?;
        }
        Ok(Self {
            slots,
            lanes,
            prefers_lanes: true,
            is_batch_from_lanes: false,
            slots_turn_end: 0,
        })
    }

    pub(crate) fn has_lanes(&self) -> bool {
        self.lanes.is_some()
    }

    pub(crate) fn poll(&mut self, ring: &Ring, max: usize, batch: &mut Batch) -> Result<(), Error> {
        for from_lanes in [self.prefers_lanes, !self.prefers_lanes] {
            match (&mut self.lanes, from_lanes) {
                (None, true) => continue,
                (Some(lanes), true) => {
                    let polled = ring.with_mapped_heap(|heap| lanes.poll(heap, max, batch));
                    polled.map_err(|cause| ring.error(cause))?;
                }
                (_, false) => self.poll_slots(ring, max, batch)?,
            }
            self.is_batch_from_lanes = from_lanes;
            if !batch.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn poll_slots(&mut self, ring: &Ring, max: usize, batch: &mut Batch) -> Result<(), Error> {
        let mut poll = |writer_gone| {
            let polled = ring.memory.run(|_| {
                let mut end = u64::MAX;
                if self.lanes.is_some() {
                    if self.slots.position() >= self.slots_turn_end {
                        self.slots_turn_end = self.slots.claim();
                    }
                    end = self.slots_turn_end;
                }
                self.slots.poll_until(end, max, writer_gone, batch)
            });
            polled.map_err(|cause| ring.error(cause))
        };
        // If the next slot is unfinished, it is skipped only if its writer can never finish it.
        if poll(false)? && ring.writer_state()? != WriterState::Alive {
            poll(true)?;
        }
        Ok(())
    }

    pub(crate) fn commit(&mut self, ring: &Ring, count: usize) -> Result<(), Cause> {
        match &mut self.lanes {
            Some(lanes) if self.is_batch_from_lanes => {
                ring.with_mapped_heap(|heap| {
                    lanes.commit(heap, count);
                    Ok(())
                })?;
                self.prefers_lanes = lanes.is_in_a_turn();
            }
            _ => {
                ring.memory.run(|_| self.slots.commit(count))?;
                self.prefers_lanes = self.slots.position() >= self.slots_turn_end;
            }
        }
        Ok(())
    }

    /// Yields the state of the slots and then of each lane, after the last commit or, `with_last_batch`,
    /// after that whole batch.
    pub(crate) fn checkpoints(&self, with_last_batch: bool) -> impl Iterator<Item = Checkpoint> {
        let slots = self.slots.checkpoint(with_last_batch && !self.is_batch_from_lanes);
        let in_lanes = with_last_batch && self.is_batch_from_lanes;
        let lanes = self.lanes.iter().flat_map(move |lanes| lanes.checkpoints(in_lanes));
        std::iter::once(slots).chain(lanes)
    }

    pub(crate) fn resume(&mut self, ring: &Ring, saved: &[u64]) -> Result<(), Cause> {
        ring.memory.run(|_| self.slots.resume(bookmark::checkpoint(saved, 0)))?;
        if let Some(lanes) = &mut self.lanes {
            let of_lane = |index| bookmark::checkpoint(saved, index + 1);
            ring.with_mapped_heap(|heap| lanes.resume(heap, of_lane))?;
        }
        Ok(())
    }

    /// Turns a watcher into the consumer. Returns `false` if it is behind the previous consumer.
    pub(crate) fn start_consuming(&mut self, ring: &Ring) -> Result<bool, Cause> {
        let Some(lanes) = &mut self.lanes else {
            return ring.memory.run(|_| self.slots.start_consuming());
        };
        let started = ring.with_mapped_heap(|heap| {
            let may_start = lanes.has_caught_up(heap)? && self.slots.start_consuming();
            if may_start {
                lanes.start_consuming(heap);
            }
            Ok(may_start)
        })?;
        Ok(started == Some(true))
    }
}
