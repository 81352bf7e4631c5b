//! The demo's compute process.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtap_writer::{Category, Kernels, Options, name};

use crate::output;

pub const THREADS: usize = 3;
const RUN_FOR: Duration = Duration::from_secs(2);
const SIDE: usize = 96;
const VECTOR_LEN: usize = 1 << 17;

/// Runs the kernels, and prints how many rows it made.
pub fn run(ring: &Path) -> Result<()> {
    let kernels = Kernels::create(&Options::new().path(ring))?;
    let deadline = Instant::now() + RUN_FOR;
    let rows: usize = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|_| scope.spawn(|| compute(&kernels, deadline))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).sum()
    });
    output::write(format!("{rows}\n"))
}

/// Runs the kernels in turn until `deadline`. Returns the number of rows that it emitted.
fn compute(kernels: &Kernels, deadline: Instant) -> usize {
    let [matmul, reduce, copy] = ["matmul", "reduce", "copy"].map(|id| kernels.kernel(id));
    let matrix: Vec<f32> = (0..SIDE * SIDE).map(|index| (index % 7) as f32).collect();
    let vector: Vec<f32> = (0..VECTOR_LEN).map(|index| (index % 13) as f32).collect();
    let mut product = vec![0.0; matrix.len()];
    let mut copied = vec![0.0; vector.len()];
    let bytes = size_of_val(&vector[..]) as u64;
    copy.record_allocation(bytes);
    let mut rounds = 0;
    while Instant::now() < deadline {
        let running = matmul.start();
        multiply(&matrix, black_box(&mut product));
        running.finish(true);

        let running = reduce.start();
        black_box(black_box(&vector).iter().sum::<f32>());
        running.finish(true);

        let running = copy.start();
        black_box(&mut copied).copy_from_slice(&vector);
        running.finish(true);
        kernels.writer().emit(Category::TRANSFER, name!("copy.bytes"), bytes);
        rounds += 1;
    }
    copy.record_deallocation(bytes);
    // A round emits two rows for each of the three kernels, and one more for the bytes copied. The
    // allocation and the deallocation emit one row each.
    rounds * (3 * 2 + 1) + 2
}

fn multiply(matrix: &[f32], product: &mut [f32]) {
    for (row, out) in matrix.chunks(SIDE).zip(product.chunks_mut(SIDE)) {
        out.fill(0.0);
        for (factor, other) in row.iter().zip(matrix.chunks(SIDE)) {
            out.iter_mut().zip(other).for_each(|(sum, value)| *sum += factor * value);
        }
    }
}
