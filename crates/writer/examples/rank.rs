//! Acts as one rank, or worker process, of a job that you can watch with `ringtap top`.
//!
//! The optional argument says how many times slower than usual its `matmul` kernel is. The program
//! runs until it is stopped.

use std::time::Duration;

use ringtap_writer::{Category, Error, Kernels, name};

fn main() -> Result<(), Error> {
    let slowdown = std::env::args().nth(1).and_then(|times| times.parse().ok()).unwrap_or(1);
    let kernels = Kernels::from_env()?;
    let matmul = kernels.kernel("matmul");
    let all_reduce = kernels.kernel("all_reduce");
    loop {
        for (kernel, millis) in [(&matmul, 10 * slowdown), (&all_reduce, 4)] {
            let _timed = kernel.start();
            // A real program would launch the kernel here, and wait for the device.
            std::thread::sleep(Duration::from_millis(millis));
        }
        kernels.writer().emit(Category::TRANSFER, name!("tx_bytes"), 1 << 20);
    }
}
