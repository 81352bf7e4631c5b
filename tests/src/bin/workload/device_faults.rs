//! Processes whose kernels on a device go wrong in ways that a diagnosis must name.

use std::collections::HashMap;

use ringtap_writer::Kernels;

use crate::say_and_wait;

/// Takes the steps of `script`, and then waits until its input is closed. `RANK` and `WORLD_SIZE` give its
/// place in a group of all ranks.
///
/// - `opencl` makes its device one that reports starts. Otherwise the device is `cuda:0`.
/// - `stream=N` chooses the stream of the launches that follow.
/// - `ran=NAME` launches a kernel and finishes it. `running=NAME` leaves it running, and `launch=NAME` only
///   launches it. `launch=NAME*N` does that N times.
/// - `enter=NAME` and `leave` are the ends of a range on the host. `marks=N` records N marks.
/// - `all_reduce` enters a collective and stays in it. `dropped=N` counts dropped records.
/// - `drain=N` finishes the oldest N open launches.
/// - `abort` ends the process.
pub fn follow(script: &str) {
    let kernels = Kernels::from_env().unwrap();
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u32>().unwrap());
    let place = number("RANK").zip(number("WORLD_SIZE"));
    let world = place.map(|(rank, size)| kernels.group("world", rank, &Vec::from_iter(0..size)));
    let device = kernels.device(if script.starts_with("opencl") { "opencl:0" } else { "cuda:0" });
    let names = script.split_whitespace().filter_map(|step| step.strip_prefix("enter="));
    let timers = HashMap::<_, _>::from_iter(names.map(|name| (name, kernels.kernel(name))));
    let mut stream = 0;
    let mut launches = Vec::new();
    let mut ranges = Vec::new();
    let mut collectives = Vec::new();
    for step in script.split_whitespace() {
        match step.split_once('=').unwrap_or((step, "")) {
            ("opencl", _) => device.report_starts(),
            ("stream", number) => stream = number.parse().unwrap(),
            ("ran", name) => device.launch(stream, name).finish(true),
            ("running", name) => {
                let mut launch = device.launch(stream, name);
                launch.running();
                launches.push(launch);
            }
            ("launch", name) => {
                let (name, count) = name.split_once('*').unwrap_or((name, "1"));
                launches.extend((0..count.parse().unwrap()).map(|_| device.launch(stream, name)));
            }
            ("drain", count) => {
                launches.drain(..count.parse::<usize>().unwrap()).for_each(|it| it.finish(true))
            }
            ("enter", name) => ranges.push(timers[name].start()),
            ("leave", _) => ranges.pop().unwrap().finish(true),
            ("marks", count) => (0..count.parse().unwrap()).for_each(|_| kernels.mark("tick")),
            ("all_reduce", _) => {
                collectives.push(world.as_ref().unwrap().collective("all_reduce", 8));
            }
            ("dropped", count) => device.count_dropped(count.parse().unwrap()),
            ("abort", _) => std::process::abort(),
            _ => panic!("no such step: {step}"),
        }
    }
    say_and_wait("waiting");
    // The launches are still open at the exit, as a runtime's hook leaves them.
    std::mem::forget(launches);
}
