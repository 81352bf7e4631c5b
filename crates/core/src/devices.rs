//! The devices that a process uses, and what each has run. They are blocks of the [heap](crate::heap).
//!
//! ```text
//! a device     8 words    DeviceWord
//!              8 words    the name
//! a tally      8 words    TallyWord: one device's totals of one kernel
//! ```
//!
//! The executions themselves are in the table of [launches](crate::launches).

use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use ringtap_model::devices::{Device, DeviceExecution, DeviceKernel};
use ringtap_model::text;
use ringtap_model::timeline::Thread;

use crate::atomic::Ordering::{Relaxed, Release};
use crate::atomic::{AtomicU64, acquire};
use crate::extension::BadExtension;
use crate::heap::{BLOCK_WORDS, Heap, HeapWord, Image, Visited, damaged, follow, load_all};
use crate::kernels::MAX_KERNELS;
use crate::launches::{Launched, Progress, Slot};
use crate::mapping::store_bytes;
use crate::slot_cursor::SlotView;
use crate::slots::{Table, Words};

/// The most devices in a ring.
pub const MAX_DEVICES: usize = 256;
/// The most bytes in a device's name.
pub const MAX_DEVICE_NAME_LEN: usize = 64;
/// The words in a device's block.
pub const DEVICE_WORDS: usize = BLOCK_WORDS + MAX_DEVICE_NAME_LEN / 8;
/// The bit of [`DeviceWord::Flags`] for a device that reports when each execution starts.
pub const REPORTS_STARTS: u64 = 1;

/// A word at the start of a device's block.
#[derive(Debug, Clone, Copy)]
pub enum DeviceWord {
    /// A link to the device that was added before this one.
    Previous = 0,
    /// The name's length in bytes.
    NameLen = 1,
    /// [`REPORTS_STARTS`], or 0.
    Flags = 2,
    /// A link to the newest tally.
    NewestTally = 3,
    /// The earliest boot time at which an execution that has ended began, or 0.
    BusySinceNs = 4,
    /// The latest boot time at which an execution ended, or 0.
    BusyUntilNs = 5,
    /// The time for which at least one of the executions that have ended was running.
    BusyNs = 6,
    /// The records that the runtime's profiler has dropped.
    Dropped = 7,
}

/// A word of a tally.
#[derive(Debug, Clone, Copy)]
pub enum TallyWord {
    /// A link to the device's previous tally.
    Previous = 0,
    /// The block of the kernel's name.
    Name = 1,
    /// The executions that succeeded or failed. It is stored last.
    Executions = 2,
    /// The executions that failed.
    Failed = 3,
    /// The sum of the durations.
    TotalNs = 4,
    /// The bytes of the copies or fills that succeeded.
    Bytes = 5,
    /// The launches whose ends were not observed.
    Unobserved = 6,
}

/// A view of a device's block.
#[derive(Debug, Clone, Copy)]
pub struct DeviceBlock<'a>(pub &'a [AtomicU64; DEVICE_WORDS]);

impl DeviceBlock<'_> {
    /// Fills a new block, which follows the device at the block `previous`.
    pub fn fill(&self, previous: u64, name: &str) {
        self[DeviceWord::Previous].store(previous, Relaxed);
        self[DeviceWord::NameLen].store(name.len() as u64, Relaxed);
        store_bytes(&self.0[BLOCK_WORDS..], name.as_bytes());
    }
}

impl Index<DeviceWord> for DeviceBlock<'_> {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, word: DeviceWord) -> &AtomicU64 {
        &self.0[word as usize]
    }
}

/// A view of a tally. One thread at a time changes the tallies of a device.
#[derive(Debug, Clone, Copy)]
pub struct Tally<'a>(pub &'a [AtomicU64; BLOCK_WORDS]);

impl Tally<'_> {
    /// Adds `amount` to a word.
    #[inline]
    pub fn add(&self, word: TallyWord, amount: u64) {
        let word = &self.0[word as usize];
        // Release: pairs with the acquire in `copy`, so a count never shows without its time.
        word.store(word.load(Relaxed).saturating_add(amount), Release);
    }

    fn copy(&self) -> [u64; BLOCK_WORDS] {
        // Acquire: pairs with the release in `add`.
        let executions = acquire(&self.0[TallyWord::Executions as usize]);
        let mut words = load_all(self.0);
        words[TallyWord::Executions as usize] = executions;
        words
    }
}

/// A copy of a device's block and of its tallies, oldest first. Each has its block number.
struct DeviceCopy {
    block: u64,
    words: [u64; DEVICE_WORDS],
    tallies: Vec<(u64, [u64; BLOCK_WORDS])>,
}

impl DeviceCopy {
    fn name(&self) -> String {
        let name: &[u8] = bytemuck::cast_slice(&self.words[BLOCK_WORDS..]);
        let len = self.words[DeviceWord::NameLen as usize] as usize;
        text::decode(&name[..name.len().min(len)]).into()
    }

    fn decode(&self, names: &HashMap<u64, Arc<str>>, offset_ns: u64) -> Device {
        let word = |word: DeviceWord| self.words[word as usize];
        let time = |it| if word(it) == 0 { 0 } else { word(it).wrapping_add(offset_ns) };
        let mut device = Device::default();
        device.name = self.name();
        device.reports_starts = word(DeviceWord::Flags) & REPORTS_STARTS != 0;
        device.busy_since_unix_ns = time(DeviceWord::BusySinceNs);
        device.busy_until_unix_ns = time(DeviceWord::BusyUntilNs);
        device.busy_ns = word(DeviceWord::BusyNs);
        device.dropped = word(DeviceWord::Dropped);
        for (_, tally) in &self.tallies {
            let word = |word: TallyWord| tally[word as usize];
            let Some(name) = names.get(&word(TallyWord::Name)) else { continue };
            let mut kernel = DeviceKernel::default();
            kernel.name = name.clone();
            kernel.executions = word(TallyWord::Executions);
            kernel.failed = word(TallyWord::Failed).min(kernel.executions);
            kernel.total_ns = word(TallyWord::TotalNs);
            kernel.bytes = word(TallyWord::Bytes);
            kernel.unobserved = word(TallyWord::Unobserved);
            device.kernels.push(kernel);
        }
        device
    }
}

/// Converts a copy of a slot. `offset_ns` is that of the heap's epoch.
pub fn decode_execution(
    launched: &Launched,
    progress: Progress,
    name: Arc<str>,
    thread: Thread,
    offset_ns: u64,
) -> DeviceExecution {
    let mut execution = DeviceExecution::default();
    execution.name = name;
    execution.operation = launched.operation;
    execution.bytes = launched.bytes;
    execution.stream = launched.stream;
    execution.state = progress.state;
    execution.thread = thread;
    execution.launched_unix_ns = launched.launched_ns.wrapping_add(offset_ns);
    execution.start_unix_ns =
        (progress.start_ns != 0).then(|| progress.start_ns.wrapping_add(offset_ns));
    execution.duration_ns = progress.duration_ns;
    execution
}

/// Which executions [`Heap::devices`] copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Executions {
    /// Those that have not ended.
    Open,
    /// All that the table has.
    All,
}

/// A copy of a heap's devices.
#[derive(Debug, Default)]
pub struct Devices {
    /// The devices, in the order in which they were added. Their executions' threads have no names.
    pub devices: Vec<Device>,
    /// The number of executions that newer ones have replaced. It is only known if all were copied.
    pub overwritten: u64,
}

impl<'a> Heap<'a> {
    /// Copies the devices, with their tallies and their executions.
    pub fn devices(&self, wanted: Executions) -> Result<Devices, BadExtension> {
        let slots = self.launch_table()?.slots.iter().map(Slot);
        let slots = slots.filter(|slot| wanted == Executions::All || slot.is_open());
        let mut found = Vec::from_iter(slots.filter_map(|slot| slot.read()));
        found.retain(|(_, progress)| wanted == Executions::All || progress.state.is_open());
        found.sort_by_key(|(launched, _)| launched.number);
        let numbered = found.last().map_or(0, |(launched, _)| launched.number + 1);
        let overwritten = numbered.saturating_sub(found.len() as u64);

        // The devices and then the names are read last, so that they cover every execution.
        let copies = self.copy_devices()?;
        if copies.is_empty() {
            return Ok(Devices::default());
        }
        let names = self.texts_of_names()?;
        let offset_ns = self.epoch().offset_ns;
        let mut devices = Vec::from_iter(copies.iter().map(|it| it.decode(&names, offset_ns)));
        let indexes = HashMap::<_, _>::from_iter(copies.iter().map(|it| it.block).zip(0..));
        let no_name = Arc::<str>::default();
        for (launched, progress) in found {
            let Some(&index) = indexes.get(&launched.device) else { continue };
            let Some(name) = names.get(&launched.head.name()) else { continue };
            let thread = Thread::new(launched.head.thread_id(), no_name.clone());
            let execution = decode_execution(&launched, progress, name.clone(), thread, offset_ns);
            devices[index as usize].executions.push(execution);
        }
        for device in &mut devices {
            // An execution whose launch was not seen got its number only when it had ended.
            device.executions.sort_by_key(|execution| execution.launched_unix_ns);
        }
        let overwritten = if wanted == Executions::All { overwritten } else { 0 };
        Ok(Devices { devices, overwritten })
    }

    /// Returns the block of the kernel's name for each execution on a device that has not ended.
    pub(crate) fn open_launches(&self) -> Result<impl Iterator<Item = u64>, BadExtension> {
        let slots = self.launch_table()?.slots.iter().map(Slot).filter(Slot::is_open);
        let open = slots.filter_map(|slot| slot.read()).filter(|(_, it)| it.state.is_open());
        Ok(open.map(|(launched, _)| launched.head.name()))
    }

    /// Returns the name of every device, by its block.
    pub fn names_of_devices(&self) -> Result<HashMap<u64, Arc<str>>, BadExtension> {
        Ok(self.copy_devices()?.iter().map(|it| (it.block, it.name().into())).collect())
    }

    /// Returns the table of launches, for a [`SlotCursor`](crate::slot_cursor::SlotCursor).
    pub fn launch_slots(&self) -> Result<SlotView<'a>, BadExtension> {
        let is_open = |words: &Words| Slot(words).is_open();
        Ok(SlotView { slots: self.launch_table()?.slots, is_open })
    }

    fn launch_table(&self) -> Result<Table<'a>, BadExtension> {
        Table::at(self, HeapWord::Launches, "launches")
    }

    /// Returns the devices, oldest first.
    fn copy_devices(&self) -> Result<Vec<DeviceCopy>, BadExtension> {
        let mut devices = Vec::new();
        let mut visited = Visited::default();
        let mut block = follow(&self[HeapWord::NewestDevice]);
        while block != 0 {
            if devices.len() == MAX_DEVICES {
                return Err(damaged(format!("has more than {MAX_DEVICES} devices")));
            }
            visited.add(block)?;
            let device = DeviceBlock(self.checked(block, "a device")?);
            let newest_tally = follow(&device[DeviceWord::NewestTally]);
            let mut words = load_all(device.0);
            words[DeviceWord::NewestTally as usize] = newest_tally;
            let tallies = self.copy_tallies(newest_tally, &mut visited)?;
            devices.push(DeviceCopy { block, words, tallies });
            block = words[DeviceWord::Previous as usize];
        }
        devices.reverse();
        Ok(devices)
    }

    fn copy_tallies(
        &self,
        mut block: u64,
        visited: &mut Visited,
    ) -> Result<Vec<(u64, [u64; BLOCK_WORDS])>, BadExtension> {
        let mut tallies = Vec::new();
        while block != 0 {
            if tallies.len() > MAX_KERNELS as usize {
                return Err(damaged(format!(
                    "has a device with too many kernels at block {block}"
                )));
            }
            visited.add(block)?;
            let words = Tally(self.checked(block, "a device's kernel")?).copy();
            tallies.push((block, words));
            block = words[TallyWord::Previous as usize];
        }
        tallies.reverse();
        Ok(tallies)
    }

    /// Copies the launches and then the devices, for a snapshot.
    pub(crate) fn copy_devices_into(&self, image: &mut Image) -> Result<(), BadExtension> {
        self.launch_table()?.copy_into(image);
        let devices = self.copy_devices()?;
        for device in &devices {
            image.put_block(device.block, &device.words);
            for (block, words) in &device.tallies {
                image.put_block(*block, words);
            }
        }
        image.put(HeapWord::NewestDevice as usize, &[devices.last().map_or(0, |it| it.block)]);
        Ok(())
    }
}
