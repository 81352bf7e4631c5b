//! Small rings with lanes, from the real writer, and the places of the words that matter in them.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, LazyLock};
use std::time::Duration;

use ringtap_core::collectives::{GroupWord as RankGroupWord, group_words};
use ringtap_core::devices::{DEVICE_WORDS, DeviceWord, Executions, TallyWord};
use ringtap_core::extension::Section;
use ringtap_core::heap::names::{NameKind, NameWord};
use ringtap_core::heap::{BLOCK_WORDS, Heap, HeapWord};
use ringtap_core::kernels::share::{BANK_WORDS, SHARE_WORDS, ShareWord};
use ringtap_core::kernels::totals::{GroupWord, TOTALS_WORDS};
use ringtap_core::kernels::{EntryWord, GROUP_BUCKETS, Share, Totals};
use ringtap_core::lanes::{self, LaneWord};
use ringtap_core::mapping::{Region, WORD};
use ringtap_core::slots::SLOT_WORDS;
use ringtap_core::{dead_ring, sparse::PAGE};
use ringtap_reader::{ReadOptions, Ring};
use ringtap_writer::device::Direction;
use ringtap_writer::{
    Category, Event, KernelProvider, Kernels, Mode, Options, RingBuilder, Writers, name,
};

use crate::templates::EXTENSION;

/// The threads that record at the same time. One of them gets no lane.
const THREADS: usize = 3;
const MAX_LANES: u32 = 2;
/// The collectives in a template that has any. They are in the first slots of the table.
const COLLECTIVES: usize = 5;
/// The launches in a template that has any. They too are in the first slots of their table.
const LAUNCHES: usize = 5;

/// A ring as a crash leaves it, cut after the last page that its heap uses.
pub struct Template {
    pub bytes: Vec<u8>,
    /// The offset of the heap section, which is the rest of the file.
    pub heap_offset: usize,
    /// The words of each part of the heap, counted from the heap's start.
    pub parts: Vec<Range<usize>>,
}

/// With only rows, with kernels too, with spans too, and with kernels and collectives or devices.
pub static TEMPLATES: LazyLock<[Template; 6]> = LazyLock::new(|| {
    let builder = RingBuilder::new();
    [
        Template::write(builder, Mode::Drop, |_| {}),
        Template::write(builder.kernels(true), Mode::Drop, |_| {}),
        Template::write(builder.kernels(true), Mode::Overwrite, |_| {}),
        Template::write(builder.spans(true), Mode::Overwrite, |_| {}),
        Template::write(builder.kernels(true), Mode::Overwrite, record_collectives),
        Template::write(builder.kernels(true), Mode::Overwrite, record_launches),
    ]
});

impl Template {
    fn write(builder: RingBuilder, mode: Mode, record_more: fn(&Kernels)) -> Self {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let path = directory.path().join("ring");
        let options = Options::new().path(&path).capacity(8).mode(mode).max_kernels(2);
        let options = options.lanes(true).lane_rows(7).max_lanes(MAX_LANES).timeline_records(16);
        let options = options.tracing(|tracing| {
            tracing.log_bytes = 64 << 10;
            tracing.max_open_spans = 16;
        });
        let ring = builder.create(&options).unwrap();
        record_on_threads(&ring, true);
        ring.kernels.reset_metrics("matmul");
        // These threads take over the lanes, and retire one kernel's stale shares.
        record_on_threads(&ring, false);
        ring.kernels.reset_metrics("copy");
        record_more(&ring.kernels);
        // This name gets the last block, so no unused part of a log lies after the last data.
        ring.kernels.record_value("last", 1.0);

        let template = Self::read(&path);
        // A template that readers refuse would leave the fuzzer nothing to find.
        let copy = directory.path().join("copy");
        std::fs::write(&copy, &template.bytes).unwrap();
        let copy = Ring::open(&copy, &ReadOptions::new()).unwrap();
        assert_eq!(copy.lane_usage().unwrap().unwrap().lanes, u64::from(MAX_LANES));
        assert!(copy.status().unwrap().unread > 0);
        assert!(copy.spans().unwrap().is_none_or(|stored| stored.lost > 0));
        assert!(copy.timeline().unwrap().is_none_or(|timeline| timeline.overwritten > 0));
        template
    }

    /// Cuts the unused end off the file, because reading it would take most of the fuzzer's time.
    fn read(path: &Path) -> Self {
        let extension = dead_ring::recognize(&std::fs::File::open(path).unwrap()).unwrap().unwrap();
        let heap_offset = extension.section(Section::HEAP).unwrap().offset as usize;
        let mut bytes = std::fs::read(path).unwrap();
        let used = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        bytes.truncate(used.next_multiple_of(PAGE as usize) + PAGE as usize);
        let file_len = bytes.len() as u64;
        let heap_len = file_len - heap_offset as u64;
        let sections = usize::from(bytes[EXTENSION + 12]);
        // The file's length in the preamble, the last section's length, and `HeapWord::Reserved`.
        for (offset, len) in [
            (EXTENSION + 24, file_len),
            (EXTENSION + 24 + 24 * sections, heap_len),
            (heap_offset, heap_len),
        ] {
            bytes[offset..][..WORD as usize].copy_from_slice(&len.to_le_bytes());
        }
        let region = Region::in_memory(heap_len, &bytes[heap_offset..]);
        let parts = find_parts(Heap::open(region.words()).unwrap());
        Self { bytes, heap_offset, parts }
    }
}

/// Runs threads that take their lanes one after another, and waits until Linux has removed them.
fn record_on_threads(ring: &Writers, is_first_round: bool) {
    let recorded = Barrier::new(2);
    let all_recorded = Barrier::new(THREADS + 1);
    let tasks = std::thread::scope(|scope| {
        let start = |number| {
            let (recorded, all_recorded) = (&recorded, &all_recorded);
            let thread = scope.spawn(move || {
                record(ring, number, is_first_round && number == 0);
                recorded.wait();
                all_recorded.wait();
                std::fs::canonicalize("/proc/thread-self").unwrap()
            });
            recorded.wait();
            thread
        };
        let threads = Vec::from_iter((0..THREADS as u64).map(start));
        all_recorded.wait();
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    while tasks.iter().any(|task| task.exists()) {
        std::thread::yield_now();
    }
}

/// With `is_busy`, the thread laps its span log and needs a second segment of open executions.
fn record(ring: &Writers, number: u64, is_busy: bool) {
    let Writers { events, kernels, tracer, .. } = ring;
    events.set_thread_name(&format!("worker {number}"));
    events.emit_batch(&[Event::new(Category::TRANSFER, name!("tx_bytes"), number); 2]);
    for value in 0..3 * number {
        events.emit(Category::CUSTOM, name!("step"), value);
    }
    for id in ["matmul", "copy", "one too many"] {
        let kernel = kernels.kernel(id);
        kernel.record(Duration::from_micros(3 << number), number != 1);
        kernel.record_message(64);
        kernel.record_allocation(8);
    }
    kernels.record_execution_start("copy", 100);
    kernels.mark("saved");
    kernels.record_value("loss", if number == 0 { f64::NAN } else { 0.25 });
    drop(Vec::from_iter((0..if is_busy { 32 } else { 1 }).map(|_| kernels.time("matmul"))));
    std::mem::forget(kernels.time("matmul"));

    let open = tracer.span("open", "gpu0", None);
    // A few long spans are quicker to read than many short ones.
    for _ in 0..if is_busy { 9 } else { 0 } {
        let mut span = open.child("long", "");
        for key in 0..8 {
            span.set_attribute(&key.to_string(), "x".repeat(1000));
        }
    }
    tracer.kernel_span("copy", "", Some(open.context())).record_event("retry", &[("n", 1.into())]);
    std::mem::forget(open);
}

/// Records collectives of every status and kind, in two groups of one name.
fn record_collectives(kernels: &Kernels) {
    kernels.group("world", 1, &[0, 1, 2]).collective("matmul", 8).finish(true);
    let group = kernels.group_of_size("world", 0, 2);
    group.send(1, 16).finish(false);
    group.receive(Some(1), 32).finish_unobserved();
    group.receive(None, 64).finish(true);
    std::mem::forget(group.collective("matmul", 128));
}

/// Records launches of every state and operation, on two devices.
fn record_launches(kernels: &Kernels) {
    kernels.device("npu:0").launch(0, "matmul").finish(true);
    let device = kernels.device("npu:1");
    device.copy(1, Direction::HostToHost, 16).finish(false);
    device.fill(1, 32).finish_unobserved();
    let mut running = device.launch(0, "matmul");
    running.running();
    std::mem::forget((running, device.launch(0, "matmul")));
}

fn find_parts(heap: Heap) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    let mut add = |start: u64, len: u64| parts.push(start as usize..(start + len) as usize);
    let start_of = |block: u64| block * BLOCK_WORDS as u64;
    // The links and the counts at the start of the header, the whole header, and the lane table.
    add(0, HeapWord::NewestDevice as u64 + 1);
    add(0, 64);
    add(64, MAX_LANES.into());
    for lane in heap.lanes().unwrap() {
        let load = |word: LaneWord| lane.header[word].load(Relaxed);
        let header = start_of(lane.block);
        add(header, lanes::HEADER_WORDS as u64);
        for (first, last) in [
            (LaneWord::Timeline, LaneWord::OpenExecutions),
            (LaneWord::TimelineEnd, LaneWord::RowsDroppedAt),
            (LaneWord::RowsConsumed, LaneWord::SpansAccounted),
        ] {
            add(header + first as u64, last as u64 + 1 - first as u64);
        }
        for (link, count, unit) in [
            (LaneWord::Timeline, LaneWord::TimelineRecords, lanes::timeline::RECORD_WORDS),
            (LaneWord::Rows, LaneWord::RowSlots, lanes::rows::ROW_WORDS),
            (LaneWord::OpenSpans, LaneWord::OpenSpanSlots, lanes::spans::SLOT_WORDS),
            (LaneWord::SpanLog, LaneWord::SpanLogWords, 1),
        ] {
            add(start_of(load(link)), load(count) * unit as u64);
        }
        if let Some(end) = load(LaneWord::SpanLogEnd).checked_rem(load(LaneWord::SpanLogWords)) {
            // The newest entries.
            add(start_of(load(LaneWord::SpanLog)) + end.saturating_sub(64), end.min(64));
        }
        let mut segment = load(LaneWord::OpenExecutions);
        while segment != 0 {
            add(start_of(segment), 8);
            segment = heap.words()[start_of(segment) as usize].load(Relaxed);
        }
    }
    for name in heap.names().unwrap() {
        add(start_of(name.block), BLOCK_WORDS as u64 + 1);
        if !name.is(NameKind::Kernel) {
            continue;
        }
        let block = name[NameWord::Totals].load(Relaxed);
        let totals = Totals::at(heap, block).unwrap();
        add(start_of(block), EntryWord::NewestShare as u64 + 1);
        add(start_of(block), TOTALS_WORDS as u64);
        for word in totals.groups {
            if let GroupWord::Buckets(group) = GroupWord::load(word) {
                add(start_of(group), GROUP_BUCKETS as u64);
            }
        }
        let mut block = totals.entry[EntryWord::NewestShare].load(Relaxed);
        while block != 0 {
            let share = Share { words: heap.block(block).unwrap() };
            add(start_of(block), SHARE_WORDS as u64);
            if let Some((_, group)) = share.groups().next() {
                add(start_of(group), GROUP_BUCKETS as u64);
            }
            if let banks @ 1.. = share[ShareWord::Retired].load(Relaxed) {
                add(start_of(banks), 2 * BANK_WORDS as u64);
            }
            block = share[ShareWord::Previous].load(Relaxed);
        }
    }
    if let table @ 1.. = heap[HeapWord::Collectives].load(Relaxed) {
        assert_eq!(heap.collectives().unwrap().stored.len(), COLLECTIVES);
        add(start_of(table), 1);
        // The slot after the last collective is empty.
        for slot in 1..=COLLECTIVES as u64 + 1 {
            add(start_of(table + slot), SLOT_WORDS as u64);
        }
    }
    let mut block = heap[HeapWord::NewestGroup].load(Relaxed);
    while block != 0 {
        let start = start_of(block);
        let load = |word: RankGroupWord| heap.words()[start as usize + word as usize].load(Relaxed);
        let len = group_words(
            load(RankGroupWord::NameLen) as usize,
            load(RankGroupWord::Listed) as usize,
        );
        add(start, RankGroupWord::LastSequence as u64 + 1);
        add(start, len as u64);
        block = load(RankGroupWord::Previous);
    }
    if let table @ 1.. = heap[HeapWord::Launches].load(Relaxed) {
        let devices = heap.devices(Executions::All).unwrap().devices;
        assert_eq!(devices.iter().flat_map(|it| &it.executions).count(), LAUNCHES);
        add(start_of(table), 1);
        for slot in 1..=LAUNCHES as u64 + 1 {
            add(start_of(table + slot), SLOT_WORDS as u64);
        }
    }
    let load =
        |block: u64, word: usize| heap.words()[start_of(block) as usize + word].load(Relaxed);
    let mut device = heap[HeapWord::NewestDevice].load(Relaxed);
    while device != 0 {
        add(start_of(device), DEVICE_WORDS as u64);
        let mut tally = load(device, DeviceWord::NewestTally as usize);
        while tally != 0 {
            add(start_of(tally), BLOCK_WORDS as u64);
            tally = load(tally, TallyWord::Previous as usize);
        }
        device = load(device, DeviceWord::Previous as usize);
    }
    parts.retain(|part| !part.is_empty());
    parts
}
