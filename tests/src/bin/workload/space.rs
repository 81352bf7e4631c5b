//! One process of a job, with as many threads and names as a real one.

use std::sync::Barrier;
use std::time::Duration;

use ringtap_tests::checked::batch;
use ringtap_writer::{Tracer, global};

use crate::say_and_wait;

const THREADS: u8 = 4;

/// Opens its ring, and waits for a line. Each thread then uses each name six times: once with a
/// guard, and with durations of 1, 2, 4, 8 and 16 ms.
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
    // The last thread starts only once the others have had their chance to take all the room.
    let others_recorded = Barrier::new(THREADS.into());
    let work = |thread| {
        let is_late = thread == THREADS - 1;
        if is_late {
            others_recorded.wait();
        }
        for (sequence, id) in (0..).zip(&ids) {
            let _step = tracer.span("step", "", None);
            drop(kernels.time(id));
            for ms in [1, 2, 4, 8, 16] {
                kernels.kernel(id).record(Duration::from_millis(ms), false);
            }
            kernels.writer().emit_batch(&batch(thread, sequence, 1));
        }
        if !is_late {
            others_recorded.wait();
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

/// Uses `names` names. Then each of `threads` threads starts an execution, while all the others are alive.
pub fn many_threads(names: u32, threads: usize) {
    (0..names).for_each(|number| drop(global::time(&format!("kernel {number}"))));
    let all_started = Barrier::new(threads);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                std::mem::forget(global::time("wait"));
                all_started.wait();
            });
        }
    });
    say_and_wait("done");
}
