//! Gives devices their blocks in the heap, and keeps each device's totals.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::fast::FixedState;
use ringtap_core::devices::{DEVICE_WORDS, DeviceBlock, DeviceWord, MAX_DEVICES, Tally, TallyWord};
use ringtap_core::heap::{BLOCK, HeapWord};
use ringtap_core::launches::Progress;
use ringtap_core::mapping::WORD;
use ringtap_model::devices::LaunchState;

use super::busy::BusyTime;
use crate::kernels::slot_table::SlotTable;
use crate::lanes::Lanes;

/// Half of them can be open. CUDA queues about 1,000 launches, and reports their ends a little later.
const SLOTS: usize = 8192;

/// A ring's devices.
#[derive(Debug, Default)]
pub(in crate::kernels) struct DeviceTable {
    /// It is made with the first device, and holds `None` if there was no room.
    launches: OnceLock<Option<SlotTable>>,
    /// The devices that have blocks, oldest first.
    devices: Mutex<Vec<Arc<Totals>>>,
}

/// One device's totals.
#[derive(Debug)]
pub(super) struct Totals {
    name: Box<str>,
    pub(super) block: u64,
    private: Mutex<Private>,
}

/// What only the thread that is ending an execution uses.
#[derive(Debug, Default)]
struct Private {
    busy_time: BusyTime,
    /// The block of each kernel's tally, by the block of its name. It is `None` if there was no room.
    tallies: std::collections::HashMap<u64, Option<u64>, FixedState>,
    newest_tally: u64,
}

impl DeviceTable {
    #[inline]
    pub(super) fn launches(&self) -> Option<&SlotTable> {
        self.launches.get()?.as_ref()
    }

    /// Returns the device with this name, and adds it if it is new. Returns `None` if there is no room.
    pub(super) fn device(&self, lanes: &Lanes, name: &str) -> Option<Arc<Totals>> {
        let mut devices = self.devices.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = devices.iter().find(|it| *it.name == *name) {
            return Some(known.clone());
        }
        if devices.len() == MAX_DEVICES {
            return None;
        }
        let block = lanes.take_for_name(DEVICE_WORDS as u64 * WORD, false)?;
        let previous = devices.last().map_or(0, |it| it.block);
        DeviceBlock(lanes.heap().block(block)?).fill(previous, name);
        // Release: pairs with the acquire in `heap::follow`, and shows the device.
        lanes.heap()[HeapWord::NewestDevice].store(block, Release);
        self.launches.get_or_init(|| SlotTable::new(lanes, HeapWord::Launches, SLOTS));
        devices.push(Arc::new(Totals { name: name.into(), block, private: Mutex::default() }));
        devices.last().cloned()
    }
}

impl Totals {
    pub(super) fn words<'a>(&self, lanes: &'a Lanes) -> Option<DeviceBlock<'a>> {
        lanes.heap().block(self.block).map(DeviceBlock)
    }

    /// Counts an execution that has ended. `name` is the block of its kernel's name.
    pub(super) fn count(&self, lanes: &Lanes, name: u64, bytes: u64, ended: Progress) {
        let Some(device) = self.words(lanes) else { return };
        let mut private = self.private.lock().unwrap_or_else(PoisonError::into_inner);
        if ended.duration_ns > 0 {
            private.add_busy_time(device, ended.start_ns, ended.duration_ns);
        }
        let Some(tally) = private.tally(lanes, device, name) else { return };
        match ended.state {
            LaunchState::Succeeded => tally.add(TallyWord::Bytes, bytes),
            LaunchState::Failed => tally.add(TallyWord::Failed, 1),
            _ => return tally.add(TallyWord::Unobserved, 1),
        }
        tally.add(TallyWord::TotalNs, ended.duration_ns);
        tally.add(TallyWord::Executions, 1);
    }
}

impl Private {
    /// The words are relaxed, because each means something by itself.
    fn add_busy_time(&mut self, device: DeviceBlock, start_ns: u64, duration_ns: u64) {
        let end_ns = start_ns.saturating_add(duration_ns);
        let added = self.busy_time.add(start_ns, end_ns);
        let change = |word, to: &dyn Fn(u64) -> u64| {
            device[word].store(to(device[word].load(Relaxed)), Relaxed);
        };
        change(DeviceWord::BusySinceNs, &|old| if old == 0 { start_ns } else { old.min(start_ns) });
        change(DeviceWord::BusyUntilNs, &|old| old.max(end_ns));
        change(DeviceWord::BusyNs, &|old| old.saturating_add(added));
    }

    fn tally<'a>(&mut self, lanes: &'a Lanes, device: DeviceBlock, name: u64) -> Option<Tally<'a>> {
        let block = self.tallies.entry(name).or_insert_with(|| {
            let Some(block) = lanes.take_for_name(BLOCK, false) else {
                lanes.heap()[HeapWord::IsOutOfRoomForNames].store(1, Relaxed);
                return None;
            };
            let tally = Tally(lanes.heap().block(block)?);
            tally.add(TallyWord::Previous, self.newest_tally);
            tally.add(TallyWord::Name, name);
            // Release: pairs with the acquire in `heap::follow`, and shows the tally.
            device[DeviceWord::NewestTally].store(block, Release);
            self.newest_tally = block;
            Some(block)
        });
        lanes.heap().block((*block)?).map(Tally)
    }
}
