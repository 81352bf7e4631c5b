//! Small valid rings.

use std::sync::LazyLock;
use std::time::Duration;

use ringtap_reader::Layout;
use ringtap_writer::{Category, Event, Mode, MpscWriter, Options, Tracer, name};

const CAPACITY: u64 = 8;
/// Where the extension starts in each of [`OURS`].
pub const EXTENSION: usize = 4096;

/// In both modes, part full and overflowed, as a crash leaves them and after a clean end.
pub static OURS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut rings = Vec::new();
    for (mode, batches) in [(Mode::Drop, 2), (Mode::Drop, 5), (Mode::Overwrite, 7)] {
        let path = directory.path().join(format!("{mode}-{batches}"));
        let options = Options::new().path(&path).capacity(CAPACITY).mode(mode).label("rank", "0");
        let writer = MpscWriter::create(&options).unwrap();
        for value in 0..batches {
            writer.emit_batch(&[Event::new(Category::TRANSFER, name!("tx_bytes"), value); 2]);
        }
        rings.push(std::fs::read(&path).unwrap());
        drop(writer);
        rings.push(std::fs::read(&path).unwrap());
    }
    rings
});

/// With a kernel, a finished span and an open one. It has no lanes, so it uses the span section.
pub static TRACED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let options =
        Options::new().directory(directory.path()).name("ring").capacity(CAPACITY).max_kernels(0);
    let options = options.max_lanes(0);
    let tracer =
        Tracer::create(&options.tracing(|it| (it.log_bytes, it.max_open_spans) = (64 << 10, 2)))
            .unwrap();
    let open = tracer.span("open", "gpu0", None);
    let kernel = tracer.kernels().kernel("matmul");
    open.child("finished", "").record_kernel_execution(
        &kernel,
        Duration::from_micros(3),
        8,
        &Default::default(),
    );
    std::fs::read(directory.path().join("ring")).unwrap()
});

/// A file of the first release, whose kernel totals have a section of their own.
pub static RELEASED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let packed = include_bytes!("../../tests/data/crashed.ring.gz");
    let mut bytes = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&packed[..]), &mut bytes).unwrap();
    bytes
});

/// One of NIXL's that has wrapped, with every slot written.
pub fn nixl(layout: Layout) -> Vec<u8> {
    let version = u64::from(layout.version());
    let header = [2, 5, version << 32 | version, CAPACITY, CAPACITY - 1];
    let named = [1 | u64::from(u32::from_le_bytes(*b"tx\0\0")) << 32, 0, 0, 0, 0xdead << 32, 4096];
    let slot = match layout {
        Layout::V1 => [&[1_700_000_000_000_000], &named[..]].concat(),
        Layout::V2 => named.into(),
        _ => vec![1, 4096],
    };
    header.into_iter().chain(slot.repeat(CAPACITY as usize)).flat_map(u64::to_le_bytes).collect()
}
