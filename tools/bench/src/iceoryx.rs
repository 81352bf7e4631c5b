//! The end-to-end work through iceoryx2's publisher and subscriber.

use std::sync::{Barrier, Mutex};

use anyhow::Result;
use iceoryx2::prelude::*;

use crate::end_to_end::{EVENTS, receive};
use crate::harness::time;
use crate::probe::on_cores;
use crate::support::{CAPACITY, Scratch};

pub fn sample(scratch: &Scratch) -> Result<f64> {
    const FEWER: u64 = EVENTS / 40;
    set_log_level(LogLevel::Error);
    let mut config = Config::default();
    config.global.set_root_path(&Path::new(scratch.path("").as_os_str().as_encoded_bytes())?);
    let (creating, connected) = (Mutex::new(()), Barrier::new(2));
    let mut times = on_cores(2, |side| -> Result<f64> {
        let alone = creating.lock();
        let node = NodeBuilder::new().config(&config).create::<ipc::Service>()?;
        let service = node
            .service_builder(&"events".try_into()?)
            .publish_subscribe::<[u64; 6]>()
            .max_publishers(1)
            .max_subscribers(1)
            .subscriber_max_buffer_size(CAPACITY as usize)
            .enable_safe_overflow(false)
            .open_or_create()?;
        let publisher = (side == 0).then(|| service.publisher_builder().create()).transpose()?;
        let subscriber = (side == 1).then(|| service.subscriber_builder().create()).transpose()?;
        drop(alone);
        connected.wait();
        let ns = time(FEWER, || match (&publisher, &subscriber) {
            (Some(publisher), _) => (0..FEWER).for_each(|value| {
                let sample =
                    publisher.loan_uninit().expect("a loan").write_payload([1, 2, 3, 4, 5, value]);
                assert_eq!(sample.send(), Ok(1));
            }),
            (_, subscriber) => receive(FEWER, || {
                let sample = subscriber.as_ref().and_then(|it| it.receive().expect("a sample"));
                sample.map_or((0, 0, true), |sample| (1, sample[5], false))
            }),
        });
        connected.wait();
        Ok(ns)
    });
    times.remove(1)
}
