//! Events from a producer on one core to a consumer on another, which adds up their values.
//!
//! Each producer waits while its queue is full. Each consumer takes all that there is, and then
//! waits two microseconds. ringtap's is another process; the peers' are threads.

use std::hint::{black_box, spin_loop};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtap_reader::{Access, Batch, ReadOptions, Reader};
use ringtap_writer::{Category, Event, SpscWriter};

use crate::harness::{Race, time};
use crate::probe::on_cores;
use crate::push::{NAME, event};
use crate::support::{CAPACITY, Scratch, Spawned};

pub const CONSUMER_COMMAND: &str = "--consume";
pub const EVENTS: u64 = 4_000_000;

pub fn run() -> Result<()> {
    let scratch = Scratch::new()?;
    let writer = Mutex::new(SpscWriter::create(&scratch.options("ring"))?);
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg(CONSUMER_COMMAND)
        .arg(scratch.path("ring"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = Spawned::beside_us(&mut command)?;
    let mut orders = child.0.stdin.take().context("no pipe")?;
    let replies = Mutex::new(BufReader::new(child.0.stdout.take().context("no pipe")?).lines());
    let (producer, consumer) = rtrb::RingBuffer::new(CAPACITY as usize);
    let (producer, consumer) = (Mutex::new(producer), Mutex::new(consumer));
    Race::new("SPSC end to end, for each event")
        .enter("ringtap, across processes", || {
            writeln!(orders).expect("the consumer lives");
            on_cores(1, |_| {
                time(EVENTS, || {
                    produce(&mut writer.lock().expect("no panic"));
                    replies
                        .lock()
                        .expect("no panic")
                        .next()
                        .expect("the consumer lives")
                        .expect("a reply");
                })
            })[0]
        })
        .enter("rtrb, across threads", || {
            on_cores(2, |side| match side {
                0 => time(EVENTS, || produce_rtrb(&mut producer.lock().expect("no panic"))),
                _ => time(EVENTS, || consume_rtrb(&mut consumer.lock().expect("no panic"))),
            })[1]
        })
        .enter("iceoryx2, across threads", || {
            crate::iceoryx::sample(&scratch).expect("iceoryx2 works")
        })
        .run(41)
        .ratio_by_distance("ringtap, across processes", "rtrb, across threads", Some(1.2))
        .ratio("ringtap, across processes", "iceoryx2, across threads", None);
    Ok(())
}

/// `take` gives how many events it found and their sum, and whether it took all that there were.
pub fn receive(events: u64, mut take: impl FnMut() -> (u64, u64, bool)) {
    let (mut count, mut sum) = (0, 0);
    while count < events {
        let (more, their_sum, is_drained) = take();
        (count, sum) = (count + more, sum + their_sum);
        if is_drained {
            let until = Instant::now() + Duration::from_micros(2);
            while Instant::now() < until {}
        }
    }
    assert_eq!(sum, events * (events - 1) / 2);
}

fn sum(events: &[Event]) -> u64 {
    black_box(events).iter().map(|event| event.value).sum()
}

#[inline(never)]
fn produce(writer: &mut SpscWriter) {
    for value in 0..EVENTS {
        while !black_box(&mut *writer).emit(Category::TRANSFER, NAME, value).is_written() {
            while writer.room() == 0 {
                spin_loop();
            }
        }
    }
}

pub fn consume(ring: &str) -> Result<()> {
    // `tail` and `serve` take this many at a time. rtrb's consumer has no limit.
    const AT_ONCE: usize = 4096;
    let (mut reader, mut batch) =
        (Reader::open(ring, &ReadOptions::new(), Access::Consume)?, Batch::new());
    for _order in std::io::stdin().lines() {
        receive(EVENTS, || {
            reader.poll(AT_ONCE, &mut batch).expect("read the ring");
            let found =
                (batch.events().len() as u64, sum(batch.events()), batch.events().len() < AT_ONCE);
            reader.commit(usize::MAX);
            found
        });
        println!();
    }
    Ok(())
}

#[inline(never)]
fn produce_rtrb(producer: &mut rtrb::Producer<Event>) {
    for value in 0..EVENTS {
        while black_box(&mut *producer).push(event(value)).is_err() {
            spin_loop();
        }
    }
}

fn consume_rtrb(consumer: &mut rtrb::Consumer<Event>) {
    receive(EVENTS, || {
        let chunk = consumer.read_chunk(consumer.slots()).expect("that many are there");
        let found = (chunk.len() as u64, sum(chunk.as_slices().0) + sum(chunk.as_slices().1), true);
        chunk.commit_all();
        found
    });
}
