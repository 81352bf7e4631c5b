//! A rank of a training job, whose steps and collectives the test directs.

use std::time::Duration;

use ringtap_writer::Kernels;

/// Takes one step for each line `MILLISECONDS LOSS` of its input. It loads a batch for that long, and then
/// prints a line, and waits in a collective for another line.
///
/// Each of its names ends in `suffix`. `RANK` and `WORLD_SIZE` give its place in the job.
pub fn run(suffix: &str) {
    let [rank, size] =
        ["RANK", "WORLD_SIZE"].map(|name| std::env::var(name).unwrap().parse().unwrap());
    let named = |name: &str| format!("{name}{suffix}");
    let kernels = Kernels::from_env().unwrap();
    kernels.writer().set_thread_name(if suffix.is_empty() { "trainer" } else { suffix });
    let world = kernels.group(&named("world"), rank, &Vec::from_iter(0..size));
    let [step, load, forward] =
        ["step", "load_batch", "forward"].map(|it| kernels.kernel(&named(it)));
    let mut lines = std::io::stdin().lines().map(Result::unwrap);
    while let Some(line) = lines.next() {
        let (milliseconds, loss) = line.split_once(' ').unwrap();
        let _step = step.start();
        for (kernel, milliseconds) in [(&load, milliseconds.parse().unwrap()), (&forward, 12)] {
            let _working = kernel.start();
            std::thread::sleep(Duration::from_millis(milliseconds));
        }
        let all_reduce = world.collective("all_reduce", 4096);
        println!("arrived");
        lines.next();
        all_reduce.finish(true);
        kernels.record_value(&named("loss"), loss.parse().unwrap());
    }
}
