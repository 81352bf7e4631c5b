//! One rank of a job, to watch with `ringtap top`. Its argument is how many times slower its
//! matmul is than usual. It runs until it is stopped.

use std::time::Duration;

use ringtap_writer::{Category, Error, Kernels, name};

fn main() -> Result<(), Error> {
    let slowdown = std::env::args().nth(1).and_then(|times| times.parse().ok()).unwrap_or(1);
    let kernels = Kernels::from_env()?;
    let (matmul, all_reduce) = (kernels.kernel("matmul"), kernels.kernel("all_reduce"));
    loop {
        for (kernel, time) in [(&matmul, 10 * slowdown), (&all_reduce, 4)] {
            let _timed = kernel.start();
            // As a launcher does while the device works.
            std::thread::sleep(Duration::from_millis(time));
        }
        kernels.writer().emit(Category::TRANSFER, name!("tx_bytes"), 1 << 20);
    }
}
