//! One process of a job, with as many threads and names as a real one.

use std::sync::Barrier;
use std::time::Duration;

use ringtap_tests::checked::batch;
use ringtap_writer::{Tracer, global};

use crate::say_and_wait;

const THREADS: u8 = 4;

/// Opens its ring, and waits for a line. Each thread then uses each name four times: once with a
/// guard, and with durations of 1, 2 and 4 ms.
pub fn busy_rank(ring: &str, names: u32) {
    let tracer = match ring {
        "global" => global::ring().tracer.clone(),
        _ => Tracer::from_env().unwrap(),
    };
    println!("opened");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let kernels = tracer.kernels();
    let ids =
        Vec::from_iter((0..names).map(|it| format!("void gemm_kernel<float, 128, 64, {it}>")));
    // No thread ends before all have recorded, so each needs a lane of its own.
    let all_recorded = Barrier::new(THREADS.into());
    let work = |thread| {
        for (sequence, id) in (0..).zip(&ids) {
            let _step = tracer.span("step", "", None);
            drop(kernels.time(id));
            for ms in [1, 2, 4] {
                kernels.kernel(id).record(Duration::from_millis(ms), false);
            }
            kernels.writer().emit_batch(&batch(thread, sequence, 1));
        }
        all_recorded.wait();
    };
    // The main thread of a real program records too.
    kernels.mark("started");
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || work(thread));
        }
    });
    kernels.mark("finished");
    say_and_wait("done");
}
