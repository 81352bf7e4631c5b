//! A damaged heap is refused or read in bounded time and memory, however its links are arranged.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use ringtap_core::collectives::{GroupWord, MAX_GROUPS, SlotWord};
use ringtap_core::dead_ring;
use ringtap_core::devices::{DeviceWord, MAX_DEVICES, TallyWord};
use ringtap_core::extension::{Section, read_at};
use ringtap_core::heap::names::{NameKind, NameWord};
use ringtap_core::heap::{BLOCK, HeapWord, Image, MAX_LANES};
use ringtap_core::kernels::share::{SHARE_WORDS, ShareWord};
use ringtap_core::kernels::{EntryWord, MAX_KERNELS};
use ringtap_core::lanes::LaneWord;
use ringtap_core::launches::LaunchWord;
use ringtap_core::mapping::{Region, WORD};
use ringtap_core::slots::MAX_SLOTS;
use ringtap_reader::{Access, Error, ReadOptions, Reader, Ring};
use ringtap_tests::{Scratch, open, used_bytes};
use ringtap_writer::{Category, Kernels, Options, RingBuilder, name};
use rustix::time::{ClockId, clock_gettime};

/// The word of the heap at which the lane table starts.
const LANE_TABLE: usize = 64;

/// A closed ring in which two threads have each recorded a row, an execution and a span.
struct Sample {
    _scratch: Scratch,
    path: PathBuf,
    file: File,
    heap: Section,
}

impl Sample {
    fn new() -> Self {
        Self::after(|_| {})
    }

    /// It also has two groups, and three collectives of the newer one in the table's first slots.
    fn with_collectives() -> Self {
        Self::after(|kernels| {
            kernels.group("older", 0, &[0, 1]);
            let group = kernels.group("newer", 1, &[2, 4, 6]);
            (0..3).for_each(|_| group.collective("all_reduce", 8).finish(true));
        })
    }

    /// It also has two devices, and three fills on the newer one in the table's first slots.
    fn with_devices() -> Self {
        Self::after(|kernels| {
            kernels.device("older");
            let device = kernels.device("newer");
            (1..=3).for_each(|bytes| device.fill(0, bytes).finish(true));
        })
    }

    fn after(prepare: impl FnOnce(&Kernels)) -> Self {
        let scratch = Scratch::new();
        let path = scratch.path("ring");
        let options = Options::new().path(&path).capacity(16).lanes(true).kernel_rows(false);
        let ring = RingBuilder::new().spans(true).create(&options).unwrap();
        prepare(&ring.kernels);
        let record = || {
            ring.events.emit(Category::CUSTOM, name!("x"), 1);
            ring.kernels.kernel("matmul").record(Duration::from_micros(3), true);
            drop(ring.tracer.span("request", "", None));
        };
        record();
        std::thread::scope(|scope| scope.spawn(record).join().unwrap());
        drop(ring);
        let file = File::options().read(true).write(true).open(&path).unwrap();
        let extension = dead_ring::recognize(&file).unwrap().unwrap();
        let heap = extension.section(Section::HEAP).unwrap();
        let sample = Self { _scratch: scratch, path, file, heap };
        assert_eq!(sample.ring().status().unwrap().unread, 2);
        sample
    }

    fn ring(&self) -> Ring {
        open(&self.path)
    }

    fn offset(&self, block: u64, word: usize) -> u64 {
        self.heap.offset + block * BLOCK + word as u64 * WORD
    }

    fn get(&self, block: u64, word: usize) -> u64 {
        read_at(&self.file, self.offset(block, word)).unwrap()
    }

    fn set(&self, block: u64, word: usize, value: u64) {
        self.file.write_all_at(&value.to_le_bytes(), self.offset(block, word)).unwrap();
    }

    fn lane(&self, index: usize) -> u64 {
        self.get(0, LANE_TABLE + index)
    }

    /// Makes the header claim that the whole section has pages. Returns the hole's first block.
    fn claim_the_hole(&self) -> u64 {
        let reserved = self.get(0, HeapWord::Reserved as usize);
        self.set(0, HeapWord::Reserved as usize, self.heap.len);
        reserved / BLOCK
    }

    #[track_caller]
    fn assert_lanes_are_refused(&self) {
        let ring = self.ring();
        assert_refused(ring.status(), "overlap");
        assert_refused(ring.kernels(), "overlap");
        assert_refused(ring.spans(), "overlap");
        assert_refused(ring.timeline(), "overlap");
        assert_refused(Reader::open(&self.path, &ReadOptions::new(), Access::Consume), "overlap");
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, reason: &str) {
    let Err(error) = result else { panic!("the damage was not noticed") };
    assert!(error.is_refusal() && error.to_string().contains(reason), "{error}");
    assert_eq!(error.cause().kind(), "damaged");
}

/// A reader would otherwise copy one long log once for each of 1,024 lanes.
#[test]
fn lanes_that_share_a_part_are_refused() {
    use LaneWord::*;
    for link in [Timeline, Rows, SpanLog, OpenSpans, OpenExecutions] {
        let sample = Sample::new();
        sample.set(sample.lane(1), link as usize, sample.get(sample.lane(0), link as usize));
        sample.assert_lanes_are_refused();
    }
}

#[test]
fn a_lane_that_is_listed_twice_is_not_consumed_twice() {
    let sample = Sample::new();
    sample.set(0, LANE_TABLE + 1, sample.lane(0));
    sample.assert_lanes_are_refused();
}

/// A consumer stores its cursors in a lane's header, and so would change the rows or the table.
#[test]
fn a_header_within_a_log_or_the_lane_table_is_refused() {
    let sample = Sample::new();
    let rows = sample.get(sample.lane(0), LaneWord::Rows as usize);
    for block in [rows.next_multiple_of(8), LANE_TABLE as u64 * WORD / BLOCK] {
        sample.set(0, LANE_TABLE + 1, block);
        sample.assert_lanes_are_refused();
    }
}

/// The words of a shifted header can pass for links, and other data would then be read as rows.
#[test]
fn a_misaligned_header_is_refused() {
    let sample = Sample::new();
    sample.set(0, LANE_TABLE + 1, sample.lane(1) + 1);
    assert_refused(sample.ring().status(), "misaligned lane");
}

/// A snapshot tidies the other lane's words, so the same chain could be whole there.
#[test]
fn a_broken_chain_does_not_hide_that_it_leads_into_another_lane() {
    let sample = Sample::new();
    let inside = sample.get(sample.lane(0), LaneWord::OpenExecutions as usize) + 1;
    sample.set(inside, 1, u64::MAX);
    sample.set(sample.lane(1), LaneWord::OpenExecutions as usize, inside);
    sample.assert_lanes_are_refused();
}

#[test]
fn a_log_that_does_not_fit_leaves_the_totals_readable() {
    let sample = Sample::new();
    sample.set(sample.lane(0), LaneWord::TimelineRecords as usize, u64::MAX);
    assert_refused(sample.ring().timeline(), "no room for a log");
    assert_eq!(sample.ring().kernels().unwrap().unwrap().aggregate().executions, 2);
}

/// Shares may overlap and link to the same groups, so their copies could be far larger than the file.
#[test]
fn a_kernel_with_more_shares_than_lanes_is_refused() {
    let sample = Sample::new();
    let name = sample.get(0, HeapWord::NewestName as usize);
    let totals = sample.get(name, NameWord::Totals as usize);
    let first = sample.claim_the_hole();
    let share = |number: u32| first + u64::from(number) * SHARE_WORDS as u64 * WORD / BLOCK;
    for number in 1..=MAX_LANES {
        sample.set(share(number), ShareWord::Previous as usize, share(number - 1));
    }
    sample.set(totals, EntryWord::NewestShare as usize, share(MAX_LANES - 1));
    assert_eq!(sample.ring().kernels().unwrap().unwrap().kernels.len(), 1);
    sample.set(totals, EntryWord::NewestShare as usize, share(MAX_LANES));
    assert_refused(sample.ring().kernels(), "more than 1024 shares");
    let timeline = sample.ring().timeline().unwrap().unwrap();
    assert_eq!((timeline.threads.len(), timeline.open_without_thread), (2, None));
}

#[test]
fn a_log_in_a_hole_is_skipped_instead_of_copied() {
    const RECORDS: u64 = 1 << 20;
    let sample = Sample::new();
    let lane = sample.lane(0);
    sample.set(lane, LaneWord::Timeline as usize, sample.claim_the_hole());
    sample.set(lane, LaneWord::TimelineRecords as usize, RECORDS);
    sample.set(lane, LaneWord::TimelineEnd as usize, RECORDS);
    let timeline = sample.ring().timeline().unwrap().unwrap();
    assert_eq!(timeline.overwritten, RECORDS);
    assert_eq!(timeline.threads.len(), 2, "each thread still has its span");
}

#[test]
fn a_snapshot_leaves_a_dead_heaps_holes_alone() {
    let sample = Sample::new();
    sample.claim_the_hole();
    let path = sample.path.with_extension("copy");
    let out = File::create(&path).unwrap();
    sample.ring().snapshot(&out).unwrap();
    assert!(out.metadata().unwrap().blocks() * 512 < sample.heap.len / 4);
    assert_eq!(open(&path).kernels().unwrap().unwrap().aggregate().executions, 2);
}

#[test]
fn a_reader_does_not_wait_for_a_reset_in_every_kernel() {
    const KERNELS: u64 = 2000;
    /// The blocks of a name with no text, and of its totals.
    const STRIDE: u64 = 17;
    let sample = Sample::new();
    let first = sample.claim_the_hole();
    let names = Vec::from_iter((0..KERNELS).map(|number| first + number * STRIDE));
    for &name in &names {
        sample.set(name, NameWord::Previous as usize, sample.get(0, HeapWord::NewestName as usize));
        sample.set(name, NameWord::Kind as usize, NameKind::Kernel as u64);
        sample.set(name, NameWord::Totals as usize, name + 1);
        sample.set(0, HeapWord::NewestName as usize, name);
    }
    // This thread's processor time does not depend on what else the machine is doing.
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let time_to_read = || {
        let start = now();
        let ring = sample.ring();
        assert_eq!(ring.kernels().unwrap().unwrap().kernels.len() as u64, KERNELS + 1);
        assert_eq!(ring.lane_usage().unwrap().unwrap().lanes, 2);
        now() - start
    };
    let usual = time_to_read();
    for &name in &names {
        sample.set(name + 1, EntryWord::ResetSequence as usize, 1);
    }
    let stalled = time_to_read();
    assert!(stalled < 5 * usual, "{stalled:?}, and usually {usual:?}");
}

#[test]
fn a_link_into_a_lane_does_not_change_that_lane_in_a_live_snapshot() {
    let sample = Sample::new();
    let rows = sample.get(sample.lane(0), LaneWord::Rows as usize);
    let name = sample.get(0, HeapWord::NewestName as usize);
    // The first row is now the words for the groups of a histogram, or else a name's block.
    for (link, block) in [(NameWord::Totals, rows - 8), (NameWord::Previous, rows)] {
        for word in 0..6 {
            sample.set(rows, word, if word == NameWord::Reading as usize { 7 } else { 0 });
        }
        sample.set(name, link as usize, block);
        let mut bytes = vec![0; sample.get(0, HeapWord::Reserved as usize) as usize];
        sample.file.read_exact_at(&mut bytes, sample.heap.offset).unwrap();
        let mut image = vec![0; bytes.len() / WORD as usize];
        Image::stream(Region::in_memory(bytes.len() as u64, &bytes).words(), |start, run| {
            image[start..][..run.len()].copy_from_slice(run);
        });
        assert_eq!(image[(rows * BLOCK / WORD) as usize..][..6], [0, 0, 0, 0, 7, 0]);
    }
}

#[test]
fn a_table_of_collectives_that_does_not_fit_is_refused() {
    for (slots, reason) in
        [(MAX_SLOTS, "no room for the collectives"), (MAX_SLOTS + 1, "a table of")]
    {
        let sample = Sample::with_collectives();
        sample.set(sample.get(0, HeapWord::Collectives as usize), 0, slots);
        assert_refused(sample.ring().timeline(), reason);
        assert_eq!(sample.ring().kernels().unwrap().unwrap().aggregate().executions, 5);
    }
    for link in [HeapWord::Collectives, HeapWord::NewestGroup] {
        for block in [1, 1 << 40, u64::MAX] {
            let sample = Sample::with_collectives();
            sample.set(0, link as usize, block);
            assert_refused(sample.ring().timeline(), "no room for");
        }
    }
}

#[test]
fn a_group_past_the_limits_or_out_of_order_is_refused() {
    let damage = |word: GroupWord, value: fn(u64) -> u64, reason| {
        let sample = Sample::with_collectives();
        let newest = sample.get(0, HeapWord::NewestGroup as usize);
        sample.set(newest, word as usize, value(newest));
        assert_refused(sample.ring().timeline(), reason);
    };
    damage(GroupWord::NameLen, |_| 257, "past the limits");
    damage(GroupWord::Listed, |_| u64::MAX, "past the limits");
    damage(GroupWord::Listed, |_| 2, "missing members");
    damage(GroupWord::Size, |_| 4, "missing members");
    damage(GroupWord::Previous, |own| own, "out of order");
}

#[test]
fn a_chain_of_too_many_groups_is_refused() {
    let sample = Sample::new();
    let first = sample.claim_the_hole();
    let last = first + MAX_GROUPS as u64;
    (first..last).for_each(|block| sample.set(block + 1, GroupWord::Previous as usize, block));
    sample.set(0, HeapWord::NewestGroup as usize, last - 1);
    assert_eq!(sample.ring().timeline().unwrap().unwrap().groups.len(), MAX_GROUPS);
    sample.set(0, HeapWord::NewestGroup as usize, last);
    assert_refused(sample.ring().timeline(), "past the limits");
}

/// A later release may add statuses and kinds. A state of 0 is what a kill within a slot leaves.
#[test]
fn a_slot_that_makes_no_sense_leaves_its_execution_and_the_other_slots() {
    use SlotWord::*;
    for (word, value) in
        [(State, 0), (State, 1 << 8 | 5), (Parties, 4 << 32), (Group, 9), (Head, 9)]
    {
        let sample = Sample::with_collectives();
        sample.set(sample.get(0, HeapWord::Collectives as usize) + 2, word as usize, value);
        let timeline = sample.ring().timeline().unwrap().unwrap();
        let finished = timeline.threads.iter().flat_map(|thread| &thread.finished);
        let found = finished.filter(|it| &*it.name == "all_reduce").map(|it| it.describe());
        assert_eq!(
            Vec::from_iter(found),
            ["all_reduce #1 of group newer", "all_reduce", "all_reduce #3 of group newer"]
        );
    }
}

#[test]
fn the_longest_table_in_a_hole_is_read_as_empty() {
    let sample = Sample::with_collectives();
    let table = sample.claim_the_hole();
    sample.set(table, 0, MAX_SLOTS);
    sample.set(0, HeapWord::Collectives as usize, table);
    let before = used_bytes(&sample.path);
    assert_eq!(sample.ring().timeline().unwrap().unwrap().collectives_overwritten, 0);
    assert_eq!(used_bytes(&sample.path), before);
}

#[test]
fn launches_and_devices_that_do_not_fit_are_refused() {
    for (slots, reason) in [(MAX_SLOTS, "no room for the launches"), (MAX_SLOTS + 1, "a table of")]
    {
        let sample = Sample::with_devices();
        sample.set(sample.get(0, HeapWord::Launches as usize), 0, slots);
        assert_refused(sample.ring().timeline(), reason);
        assert_refused(sample.ring().devices(), reason);
        // The table has the launches that are in flight.
        assert_refused(sample.ring().kernels(), reason);
        assert_eq!(sample.ring().status().unwrap().unread, 2);
    }
    for link in [HeapWord::Launches, HeapWord::NewestDevice] {
        for block in [1, 1 << 40, u64::MAX] {
            let sample = Sample::with_devices();
            sample.set(0, link as usize, block);
            assert_refused(sample.ring().timeline(), "no room for");
        }
    }
}

/// A reader would otherwise copy one long chain of tallies once for each of 256 devices.
#[test]
fn devices_and_tallies_that_loop_or_are_shared_are_refused() {
    for damage in 0..3 {
        let sample = Sample::with_devices();
        let newer = sample.get(0, HeapWord::NewestDevice as usize);
        let older = sample.get(newer, DeviceWord::Previous as usize);
        let tally = sample.get(newer, DeviceWord::NewestTally as usize);
        match damage {
            0 => sample.set(older, DeviceWord::Previous as usize, newer),
            1 => sample.set(tally, TallyWord::Previous as usize, tally),
            _ => sample.set(older, DeviceWord::NewestTally as usize, tally),
        }
        assert_refused(sample.ring().timeline(), "two links");
        assert_eq!(sample.ring().kernels().unwrap().unwrap().aggregate().executions, 5);
    }
}

#[test]
fn a_chain_of_too_many_devices_or_tallies_is_refused() {
    for is_of_devices in [true, false] {
        let sample = Sample::with_devices();
        let device = sample.get(0, HeapWord::NewestDevice as usize);
        let (block, link, most, reason) = if is_of_devices {
            (0, HeapWord::NewestDevice as usize, MAX_DEVICES as u64, "more than 256 devices")
        } else {
            (
                device,
                DeviceWord::NewestTally as usize,
                u64::from(MAX_KERNELS) + 1,
                "too many kernels",
            )
        };
        let first = sample.claim_the_hole();
        let last = first + most;
        // In both kinds of block, the first word is the link to the previous one.
        (first..last).for_each(|block| sample.set(block + 1, 0, block));
        sample.set(block, link, last - 1);
        assert!(sample.ring().devices().is_ok());
        sample.set(block, link, last);
        assert_refused(sample.ring().devices(), reason);
    }
}

/// A later release may add statuses and operations. A state of 0 is what a kill within a slot leaves.
#[test]
fn a_launch_that_makes_no_sense_leaves_the_other_slots() {
    use LaunchWord::*;
    for (word, value) in [(State, 0), (State, 1 << 8 | 6), (Work, 7 << 32), (Device, 9), (Head, 9)]
    {
        let sample = Sample::with_devices();
        sample.set(sample.get(0, HeapWord::Launches as usize) + 2, word as usize, value);
        let device = sample.ring().timeline().unwrap().unwrap().devices.remove(1);
        assert_eq!(Vec::from_iter(device.executions.iter().map(|it| it.bytes)), [1, 3]);
        assert_eq!(device.kernels[0].executions, 3);
    }
}

#[test]
fn the_largest_numbers_in_a_device_and_its_launches_overflow_nothing() {
    let sample = Sample::with_devices();
    let device = sample.get(0, HeapWord::NewestDevice as usize);
    let slot = sample.get(0, HeapWord::Launches as usize) + 1;
    for word in [DeviceWord::NameLen, DeviceWord::BusyUntilNs, DeviceWord::BusyNs] {
        sample.set(device, word as usize, u64::MAX);
    }
    sample.set(slot, LaunchWord::DurationNs as usize, u64::MAX);
    // The second launch is running, and has the highest number.
    sample.set(slot + 1, LaunchWord::State as usize, u64::MAX << 8 | 2);
    let timeline = sample.ring().timeline().unwrap().unwrap();
    let device = &timeline.devices[1];
    assert_eq!((timeline.end_unix_ns, device.busy_ns), (u64::MAX, u64::MAX));
    assert_eq!((device.name.trim_end_matches('\0'), device.executions.len()), ("newer", 3));
}
