//! What the targets that read files share: valid rings to start from, and all that a reader does.

pub mod templates;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ringtap_core::dead_ring::{self, DeadRingSummary};
use ringtap_core::liveness::WriterState;
use ringtap_reader::{Access, Batch, Event, Layout, ReadOptions, Reader, Ring, Rows, SpanFeed};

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
    let unread = match Ring::open(&path, &options) {
        Ok(ring) => inspect(&ring),
        Err(error) => {
            assert!(error.is_refusal(), "{error}");
            Vec::new()
        }
    };
    stream(&path, &options, Access::Watch, &unread);
    assert!(std::fs::read(&path).unwrap() == bytes, "a reader that only looks changed the file");
    stream(&path, &options, Access::Consume, &unread);
    inspect_as_a_writer(&path);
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

fn inspect(ring: &Ring) -> Vec<Event> {
    let unread = rows(ring, Rows::Unread);
    let status = ring.status().unwrap();
    assert!(status.unread < ring.capacity());
    let sections = [
        ring.kernels().map(|table| drop(table.map(|it| it.aggregate().figures()))),
        ring.spans().map(drop),
        ring.ending().map(drop),
        ring.snapshot_info().map(drop),
    ];
    assert!(
        sections
            .iter()
            .all(|read| read.as_ref().is_ok() || read.as_ref().is_err_and(|it| it.is_refusal()))
    );
    let out = scratch(1);
    ring.snapshot(&std::fs::File::create(&out).unwrap()).unwrap();
    let copy = Ring::open(&out, &ReadOptions::new().layout(Some(ring.layout()))).unwrap();
    assert_eq!(rows(&copy, Rows::Unread), unread, "a snapshot has other rows than its ring");
    unread
}

fn rows(ring: &Ring, which: Rows) -> Vec<Event> {
    let (mut stored, mut rows) = (ring.stored(which).unwrap(), Vec::new());
    while let Some(events) = stored.next_events().unwrap() {
        rows.extend(events);
        assert!((rows.len() as u64) < ring.capacity(), "more rows than slots");
    }
    rows
}

/// A file at rest must be drained in a bounded number of polls, to the rows that `dump` gives.
fn stream(path: &Path, options: &ReadOptions, access: Access, expected: &[Event]) {
    let Ok(mut reader) = Reader::open(path, options, access) else { return };
    if let Ok(Some(mut feed)) = SpanFeed::open(reader.ring()) {
        let _ = feed.poll(&reader, 2, &mut Vec::new());
    }
    let (mut batch, mut rows) = (Batch::new(), Vec::<Event>::new());
    for _ in 0..2 * reader.ring().capacity() + 4 {
        if let Err(error) = reader.poll(3, &mut batch) {
            // Slots of both version 2 layouts in one file look like a restart of NIXL.
            let ring = reader.ring();
            return assert!(ring.identity().is_none() && ring.layout().version() == 2, "{error}");
        }
        if batch.is_empty() {
            return assert_eq!(rows, expected, "tail and dump disagree");
        }
        rows.extend(batch.events());
        reader.commit(usize::MAX);
    }
    panic!("the stream never ends");
}

/// A file with no name, so that a crash leaves nothing behind.
fn scratch(index: usize) -> PathBuf {
    static FILES: LazyLock<[std::fs::File; 2]> =
        LazyLock::new(|| std::array::from_fn(|_| tempfile::tempfile_in("/dev/shm").unwrap()));
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&FILES[index])).into()
}
