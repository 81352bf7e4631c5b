//! A rank that records collectives, and then hangs in some.

use ringtap_tests::ODD_NAME;
use ringtap_writer::Kernels;

use crate::say_and_wait;

pub fn run(how: &str) {
    let kernels = Kernels::from_env().unwrap();
    kernels.writer().set_thread_name("trainer");
    let world = kernels.group("world", 2, &Vec::from_iter(0..8));
    let _open = match how {
        "each-kind" => {
            world.collective("broadcast", 8).finish(true);
            world.collective("barrier", 0).finish(false);
            world.send(5, 64).finish_unobserved();
            world.receive(None, 32).finish(true);
            drop(kernels.group(ODD_NAME, 0, &[2, 6]));
            kernels.group_of_size(ODD_NAME, 1, 3).collective("all_gather", 16).finish(true);
            vec![world.collective("all_reduce", 4096)]
        }
        _ => {
            for _ in 0..3000 {
                world.collective("barrier", 0).finish(true);
            }
            for number in 0..20 {
                drop(kernels.group(&format!("unused{number}"), 0, &[2]));
            }
            Vec::from_iter((0..1030).map(|_| world.collective("all_reduce", 4)))
        }
    };
    say_and_wait("hung");
}
