//! The demo's compute process.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtap_writer::{Category, Event, MpscWriter, Options, name};

pub const THREADS: usize = 3;
const RUN_FOR: Duration = Duration::from_secs(2);
const SIDE: usize = 96;
const VECTOR_LEN: usize = 1 << 17;

/// Runs the kernels, and prints how many events it emitted.
pub fn run(ring: &Path) -> Result<()> {
    let writer = MpscWriter::create(&Options::new().path(ring))?;
    let deadline = Instant::now() + RUN_FOR;
    let emitted: usize = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|_| scope.spawn(|| compute(&writer, deadline))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).sum()
    });
    crate::output::write(format!("{emitted}\n"))
}

fn compute(writer: &MpscWriter, deadline: Instant) -> usize {
    let matrix: Vec<f32> = (0..SIDE * SIDE).map(|index| (index % 7) as f32).collect();
    let vector: Vec<f32> = (0..VECTOR_LEN).map(|index| (index % 13) as f32).collect();
    let (mut product, mut copy) = (vec![0.0; matrix.len()], vec![0.0; vector.len()]);
    let mut emitted = 0;
    while Instant::now() < deadline {
        let events = [
            Event::new(
                Category::PERFORMANCE,
                name!("matmul.time_ns"),
                timed(|| matmul(&matrix, black_box(&mut product))),
            ),
            Event::new(
                Category::PERFORMANCE,
                name!("reduce.time_ns"),
                timed(|| black_box(&vector).iter().sum::<f32>()),
            ),
            Event::new(
                Category::PERFORMANCE,
                name!("copy.time_ns"),
                timed(|| black_box(&mut copy).copy_from_slice(&vector)),
            ),
            Event::new(Category::TRANSFER, name!("copy.bytes"), size_of_val(&vector[..]) as u64),
        ];
        writer.emit_batch(&events);
        emitted += events.len();
    }
    emitted
}

fn timed<T>(kernel: impl FnOnce() -> T) -> u64 {
    let start = Instant::now();
    black_box(kernel());
    start.elapsed().as_nanos() as u64
}

fn matmul(matrix: &[f32], product: &mut [f32]) {
    for (row, out) in matrix.chunks(SIDE).zip(product.chunks_mut(SIDE)) {
        out.fill(0.0);
        for (factor, other) in row.iter().zip(matrix.chunks(SIDE)) {
            out.iter_mut().zip(other).for_each(|(sum, value)| *sum += factor * value);
        }
    }
}
