//! What the targets that read files share: valid rings to start from, and all that a reader does.

pub mod heaps;
pub mod templates;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ringtap_core::dead_ring::{self, DeadRingSummary};
use ringtap_core::liveness::WriterState;
use ringtap_core::lock::Lock;
use ringtap_reader::{
    Access, Batch, Error, Event, Layout, ReadOptions, Reader, Ring, Rows, SpanFeed,
};

/// The bytes in a row of a lane.
const ROW_LEN: usize = size_of::<Event>();

/// Writes short runs of `input` over `bytes`, so that the fuzzer starts from a valid file.
pub fn patch(bytes: &mut [u8], input: &mut Unstructured) -> Result<()> {
    while !input.is_empty() {
        let offset = input.choose_index(bytes.len())?;
        let len = input.int_in_range(1..=16)?.min(input.len()).min(bytes.len() - offset);
        bytes[offset..][..len].copy_from_slice(input.bytes(len)?);
    }
    Ok(())
}

/// Does all that the commands do with a file of these bytes.
pub fn read_every_way(bytes: &[u8], layout: Option<Layout>) {
    let (path, options) = (scratch(0), ReadOptions::new().layout(layout));
    std::fs::write(&path, bytes).unwrap();
    if let Ok(ring) = Ring::open(&path, &options.salvage(true)) {
        rows(&ring, Rows::Unread);
        rows(&ring, Rows::History);
    }
    let unread = unless_refused(Ring::open(&path, &options)).and_then(|ring| inspect(&ring));
    stream(&path, &options, Access::Watch, unread.as_deref());
    assert!(std::fs::read(&path).unwrap() == bytes, "a reader that only looks changed the file");
    stream(&path, &options, Access::Consume, unread.as_deref());
    inspect_as_a_writer(&path);
}

/// Reads a ringtap ring while its writer's lock is held, so that readers use the mapping.
pub fn read_as_if_alive(bytes: &[u8]) {
    let (path, options) = (scratch(0), ReadOptions::new());
    std::fs::write(&path, bytes).unwrap();
    let writer = std::fs::File::options().write(true).open(&path).unwrap();
    assert!(Lock::Writer.try_acquire(&writer).unwrap());
    let ring = Ring::open(&path, &options).unwrap();
    assert_eq!(ring.writer_state().unwrap(), WriterState::Alive);
    rows(&ring, Rows::History);
    let unread = inspect(&ring);
    stream(&path, &options, Access::Consume, unread.as_deref());
}

/// Returns `None` if the file was refused. Damage must cause no other error.
#[track_caller]
fn unless_refused<T>(result: std::result::Result<T, Error>) -> Option<T> {
    if let Err(error) = &result {
        assert!(error.is_refusal(), "{error}");
    }
    result.ok()
}

/// A new writer judges and shrinks the rings that it finds, inside the workload.
fn inspect_as_a_writer(path: &Path) {
    let file = std::fs::File::options().read(true).write(true).open(path).unwrap();
    let Some(extension) = dead_ring::recognize(&file).unwrap() else { return };
    let before = std::fs::read(path).unwrap();
    DeadRingSummary::of(&file, &extension, WriterState::Crashed).unwrap();
    dead_ring::free_unused_pages(&file, &extension).unwrap();
    assert!(std::fs::read(path).unwrap() == before, "giving back pages changed the file");
}

/// Returns the unread rows, or `None` if the lanes that hold some of them are damaged.
fn inspect(ring: &Ring) -> Option<Vec<Event>> {
    let unread = rows(ring, Rows::Unread);
    if let Some(status) = unless_refused(ring.status()) {
        assert!(status.unread <= most_rows(ring));
    }
    read_sections(ring);
    let out = scratch(1);
    ring.snapshot(&std::fs::File::create(&out).unwrap()).unwrap();
    let copy = Ring::open(&out, &ReadOptions::new().layout(Some(ring.layout()))).unwrap();
    read_sections(&copy);
    let copied = rows(&copy, Rows::Unread);
    assert!(unread.is_none() || copied == unread, "a snapshot has other rows than its ring");
    unread
}

fn read_sections(ring: &Ring) {
    if let Some(Some(table)) = unless_refused(ring.kernels()) {
        table.aggregate().figures();
    }
    unless_refused(ring.spans());
    unless_refused(ring.timeline());
    unless_refused(ring.open_executions());
    unless_refused(ring.devices());
    unless_refused(ring.values());
    unless_refused(ring.lane_usage());
    unless_refused(ring.ending());
    unless_refused(ring.snapshot_info());
}

fn has_lanes(ring: &Ring) -> bool {
    !matches!(ring.lane_usage(), Ok(None))
}

/// Returns the most rows that the file has room for.
fn most_rows(ring: &Ring) -> u64 {
    let file_len = || ring.path().metadata().unwrap().len();
    if has_lanes(ring) { file_len() / ROW_LEN as u64 } else { ring.capacity() - 1 }
}

/// Returns the stored rows, or `None` if the lanes that hold some of them are damaged.
fn rows(ring: &Ring, which: Rows) -> Option<Vec<Event>> {
    let Some(mut stored) = unless_refused(ring.stored(which)) else {
        assert!(has_lanes(ring), "a ring without lanes opened, but its rows were refused");
        return None;
    };
    let most = most_rows(ring);
    let mut rows = Vec::new();
    while let Some(events) = stored.next_events().unwrap() {
        rows.extend(events);
        assert!(rows.len() as u64 <= most, "more rows than slots");
    }
    Some(rows)
}

/// A file at rest must be drained in a bounded number of polls, to the rows that `dump` gives.
fn stream(path: &Path, options: &ReadOptions, access: Access, expected: Option<&[Event]>) {
    let Ok(mut reader) = Reader::open(path, options, access) else { return };
    let expected = expected.expect("tail accepts a file that dump refuses");
    forward_spans(&reader);
    let has_lanes = has_lanes(reader.ring());
    let (mut batch, mut rows) = (Batch::new(), Vec::<Event>::new());
    for _ in 0..2 * most_rows(reader.ring()) + 6 {
        if let Err(error) = reader.poll(3, &mut batch) {
            // Slots of both version 2 layouts in one file look like a restart of NIXL.
            let ring = reader.ring();
            return assert!(ring.identity().is_none() && ring.layout().version() == 2, "{error}");
        }
        if batch.is_empty() {
            // The two read the lanes in different orders.
            let is_same =
                if has_lanes { count(&rows) == count(expected) } else { rows == expected };
            return assert!(is_same, "tail has {rows:?}, and dump has {expected:?}");
        }
        rows.extend(batch.events());
        reader.commit(usize::MAX);
    }
    panic!("the stream never ends");
}

fn count(rows: &[Event]) -> HashMap<Event, usize> {
    let mut counts = HashMap::new();
    for row in rows {
        *counts.entry(*row).or_default() += 1;
    }
    counts
}

fn forward_spans(reader: &Reader) {
    let Some(Some(mut feed)) = unless_refused(SpanFeed::open(reader.ring())) else { return };
    // A span takes more room than a row.
    for _ in 0..reader.ring().path().metadata().unwrap().len() / ROW_LEN as u64 {
        let mut found = Vec::new();
        if unless_refused(feed.poll(reader, 4, &mut found)).is_none() || found.is_empty() {
            return;
        }
    }
    panic!("the spans never end");
}

/// A file with no name, so that a crash leaves nothing behind.
fn scratch(index: usize) -> PathBuf {
    static FILES: LazyLock<[std::fs::File; 2]> =
        LazyLock::new(|| std::array::from_fn(|_| tempfile::tempfile_in("/dev/shm").unwrap()));
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&FILES[index])).into()
}
