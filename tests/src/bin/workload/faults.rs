//! Processes that go wrong in ways that a diagnosis must name.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ringtap_tests::ODD_NAME;
use ringtap_writer::{Kernels, record_exception};

use crate::say_and_wait;

/// Takes the steps of `script`, and then waits until its input is closed. `RANK` and `WORLD_SIZE` give its
/// place in a group of all ranks.
///
/// - `load` and `odd` each run a kernel, and `in-load` and `in-odd` stay in it.
/// - `all_reduce` finishes a collective, and `in-all_reduce` stays in it.
/// - `raise` records an exception.
pub fn follow(script: &str) {
    let kernels = Kernels::from_env().unwrap();
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u32>().unwrap());
    let place = number("RANK").zip(number("WORLD_SIZE"));
    let world = place.map(|(rank, size)| kernels.group("world", rank, &Vec::from_iter(0..size)));
    let enter = || world.as_ref().unwrap().collective("all_reduce", 8);
    let [load, odd] = ["load", ODD_NAME].map(|name| kernels.kernel(name));
    let mut executions = Vec::new();
    let mut collectives = Vec::new();
    for step in script.split_whitespace() {
        match step {
            "load" => load.start().finish(true),
            "odd" => odd.start().finish(true),
            "in-load" => executions.push(load.start()),
            "in-odd" => executions.push(odd.start()),
            "all_reduce" => enter().finish(true),
            "in-all_reduce" => collectives.push(enter()),
            "raise" => record_exception("ValueError: the batch is corrupt\n  File \"train.py\""),
            _ => panic!("no such step: {step}"),
        }
    }
    say_and_wait("waiting");
}

/// Runs two ranks, each with a thread and a ring, until it is killed. Rank 1 loads its batches slowly, so
/// rank 0 spends its `backward` waiting in the collective there.
pub fn slow_pair() {
    let (one, other) = UnixStream::pair().unwrap();
    let run = |rank: u32, mut socket: UnixStream| {
        let options = ringtap_writer::Options::from_env().unwrap();
        let kernels = Kernels::create(&options.name(format!("rank{rank}")).rank(rank, 2)).unwrap();
        let world = kernels.group("world", rank, &[0, 1]);
        let [load, backward] = ["load", "backward"].map(|name| kernels.kernel(name));
        loop {
            let loading = load.start();
            std::thread::sleep(Duration::from_millis(if rank == 1 { 60 } else { 5 }));
            loading.finish(true);
            let _backward = backward.start();
            let _all_reduce = world.collective("all_reduce", 1);
            socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut [0])).unwrap();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(0, one));
        run(1, other)
    });
}
