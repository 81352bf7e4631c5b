//! What one push costs its caller, with nobody reading meanwhile.
//!
//! Each contender fills its queue with the same 48-byte events, and is drained off the clock. It
//! is reached through `black_box`, so that none keeps its state in registers as no real caller can.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use ringtap_writer::{Category, Event, Mode, MpscWriter, Name, SpscWriter, name};

use crate::harness::{Race, Results, time, time_each};
use crate::probe::{on_cores, on_cores_prepared};
use crate::support::{CAPACITY, Drain, Scratch};

pub const PUSHES: u64 = CAPACITY - 8;
const ROUNDS: usize = 301;
pub const NAME: Name = name!("agent_tx_bytes");

pub fn event(value: u64) -> Event {
    Event::new(Category::TRANSFER, NAME, value)
}

pub fn spsc() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut writer = SpscWriter::create(&scratch.options("drop"))?;
    let mut drain = Drain::of(writer.path())?;
    let mut recorder = SpscWriter::create(&scratch.options("overwrite").mode(Mode::Overwrite))?;
    let mut recorder_drain = Drain::of(recorder.path())?;
    let mut disabled = SpscWriter::disabled();
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(CAPACITY as usize);
    let vector = Mutex::new(Vec::with_capacity(CAPACITY as usize));
    let with_lanes = MpscWriter::create(&scratch.options("lanes").lanes(true))?;
    let mut lanes_drain = Drain::of(with_lanes.path())?;
    let small_lanes = scratch.options("small lanes").lanes(true).lane_rows(4096);
    let small_lanes = MpscWriter::create(&small_lanes.mode(Mode::Overwrite))?;
    Race::new("a push from one thread")
        .enter("ringtap", || {
            let ns = push_spsc(&mut writer, PUSHES);
            assert_eq!(drain.all(), PUSHES);
            ns
        })
        .enter("ringtap, overwrite mode", || {
            let ns = push_spsc(&mut recorder, PUSHES);
            assert_eq!(recorder_drain.all(), PUSHES);
            ns
        })
        .enter("shared writer with lanes", || {
            let ns = push_mpsc(&with_lanes, PUSHES);
            assert_eq!(lanes_drain.all(), PUSHES);
            ns
        })
        .enter("the same, overwriting 4,096 rows", || push_mpsc(&small_lanes, PUSHES))
        .enter("ringtap, disabled", || {
            time_each(PUSHES, |value| {
                !black_box(&mut disabled).emit(Category::TRANSFER, NAME, value).is_written()
            })
        })
        .enter("rtrb", || {
            let ns = push_rtrb(&mut producer, PUSHES);
            assert_eq!(
                std::iter::from_fn(|| black_box(consumer.pop().ok())).count() as u64,
                PUSHES
            );
            ns
        })
        .enter("mutex and vector", || {
            let ns = push_vector(&vector, PUSHES);
            empty_vector(&vector);
            ns
        })
        .run(ROUNDS)
        .ratio("ringtap", "rtrb", Some(0.9))
        .ratio("ringtap", "mutex and vector", None)
        .ratio("ringtap, overwrite mode", "rtrb", None)
        .ratio("shared writer with lanes", "rtrb", Some(1.0))
        .ratio("the same, overwriting 4,096 rows", "rtrb", None);
    Ok(())
}

pub fn mpsc() -> Result<()> {
    let scratch = Scratch::new()?;
    let writer = MpscWriter::create(&scratch.options("single"))?;
    let batcher = MpscWriter::create(&scratch.options("batches"))?;
    let (mut drain, mut batch_drain) = (Drain::of(writer.path())?, Drain::of(batcher.path())?);
    let queue = ArrayQueue::new(CAPACITY as usize);
    Race::new("MPSC push, one producer")
        .enter("ringtap", || {
            let ns = push_mpsc(&writer, PUSHES);
            assert_eq!(drain.all(), PUSHES);
            ns
        })
        .enter("ringtap, in batches of four", || {
            let ns = time_each(PUSHES / 4, |value| {
                black_box(&batcher).emit_batch(&[event(value); 4]).is_written()
            });
            assert_eq!(batch_drain.all(), PUSHES);
            ns / 4.0
        })
        .enter("ArrayQueue", || {
            let ns = push_queue(&queue, PUSHES);
            empty_queue(&queue);
            ns
        })
        .run(ROUNDS)
        .ratio("ringtap", "ArrayQueue", Some(1.0))
        .ratio("ringtap, in batches of four", "ArrayQueue", Some(0.4));
    Ok(())
}

pub fn contended() -> Result<()> {
    race_threads(2, "two producers")?
        .ratio_by_distance("ringtap", "ArrayQueue", Some(1.2))
        .ratio("ringtap, with lanes", "ArrayQueue", Some(0.5))
        .ratio("ringtap, a ring for each thread", "ArrayQueue", None);
    race_threads(8, "eight producers on two cores")?
        .ratio("ringtap", "ArrayQueue", None)
        .ratio("ringtap, with lanes", "ArrayQueue", None)
        .ratio("ringtap, a ring for each thread", "ArrayQueue", None);
    Ok(())
}

fn race_threads(threads: u64, title: &str) -> Result<Results> {
    let scratch = Scratch::new()?;
    let writer = MpscWriter::create(&scratch.options("shared"))?;
    let mut drain = Drain::of(writer.path())?;
    let with_lanes = MpscWriter::create(&scratch.options("lanes").lanes(true))?;
    let mut lanes_drain = Drain::of(with_lanes.path())?;
    let own = (0..threads).map(|_| {
        let writer = writer.for_this_thread()?;
        Ok((Drain::of(writer.path())?, CachePadded::new(Mutex::new(writer))))
    });
    let (mut own_drains, own): (Vec<_>, Vec<_>) = own.collect::<Result<_>>()?;
    let queue = ArrayQueue::new(CAPACITY as usize);
    let vector = Mutex::new(Vec::with_capacity(CAPACITY as usize));
    // From the first thread's start to the last one's end, over the pushes on one core.
    let together = |push: &(dyn Fn(usize, u64) -> f64 + Sync)| {
        let spans = on_cores_prepared(
            threads,
            || with_lanes.prepare_thread(),
            |thread| {
                let start = Instant::now();
                push(thread as usize, PUSHES / threads);
                (start, Instant::now())
            },
        );
        let (start, end) =
            spans.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("threads");
        (end - start).as_nanos() as f64 / (PUSHES / 2) as f64
    };
    Ok(Race::new(format!("MPSC push, {title}"))
        .enter("ringtap", || {
            let ns = together(&|_, count| push_mpsc(&writer, count));
            assert_eq!(drain.all(), PUSHES);
            ns
        })
        .enter("ringtap, with lanes", || {
            let ns = together(&|_, count| push_mpsc(&with_lanes, count));
            assert_eq!(lanes_drain.all(), PUSHES);
            ns
        })
        .enter("ringtap, a ring for each thread", || {
            let ns = together(&|thread, count| {
                push_spsc(&mut own[thread].lock().expect("no panic"), count)
            });
            assert_eq!(own_drains.iter_mut().map(Drain::all).sum::<u64>(), PUSHES);
            ns
        })
        .enter("ArrayQueue", || {
            let ns = together(&|_, count| push_queue(&queue, count));
            empty_queue(&queue);
            ns
        })
        .enter("mutex and vector", || {
            let ns = together(&|_, count| push_vector(&vector, count));
            empty_vector(&vector);
            ns
        })
        .run(ROUNDS))
}

/// Each push is timed alone, so the two readings of the clock are in every figure.
pub fn slowest() -> Result<()> {
    fn p99_9(count: u64, mut push: impl FnMut(u64) -> bool) -> f64 {
        let mut times: Vec<_> = (0..count).map(|value| time(1, || assert!(push(value)))).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() * 999 / 1000]
    }
    let scratch = Scratch::new()?;
    let mut spsc = SpscWriter::create(&scratch.options("spsc"))?;
    let mut spsc_drain = Drain::of(spsc.path())?;
    let mpsc = MpscWriter::create(&scratch.options("mpsc"))?;
    let with_lanes = MpscWriter::create(&scratch.options("lanes").lanes(true))?;
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(CAPACITY as usize);
    let queue = ArrayQueue::new(CAPACITY as usize);
    let from_threads = |threads: u64, push: &(dyn Fn(u64) -> bool + Sync)| {
        on_cores(threads, |_| p99_9(PUSHES / threads, push)).into_iter().fold(0.0, f64::max)
    };
    let shared = |writer: &MpscWriter, threads| {
        let ns =
            from_threads(threads, &|it| writer.emit(Category::TRANSFER, NAME, it).is_written());
        assert_eq!(Drain::of(writer.path()).expect("open the ring").all(), PUSHES);
        ns
    };
    Race::new("p99.9 of one push, with the clock")
        .enter("the clock alone", || p99_9(PUSHES, |_| true))
        .enter("ringtap SPSC", || {
            let ns = p99_9(PUSHES, |value| spsc.emit(Category::TRANSFER, NAME, value).is_written());
            spsc_drain.all();
            ns
        })
        .enter("ringtap MPSC", || shared(&mpsc, 1))
        .enter("rtrb", || {
            let ns = p99_9(PUSHES, |value| producer.push(event(value)).is_ok());
            while black_box(consumer.pop()).is_ok() {}
            ns
        })
        .enter("ringtap MPSC, two threads", || shared(&mpsc, 2))
        .enter("ringtap with lanes, two threads", || shared(&with_lanes, 2))
        .enter("ArrayQueue, two threads", || {
            let ns = from_threads(2, &|value| queue.push(event(value)).is_ok());
            empty_queue(&queue);
            ns
        })
        .run(31)
        .ratio_by_distance("ringtap MPSC, two threads", "ArrayQueue, two threads", None);
    Ok(())
}

// One call site for each contender, since a second one can stop the push from being inlined.

#[inline(never)]
pub fn push_spsc(writer: &mut SpscWriter, count: u64) -> f64 {
    time_each(count, |value| {
        black_box(&mut *writer).emit(Category::TRANSFER, NAME, value).is_written()
    })
}

#[inline(never)]
pub fn push_rtrb(producer: &mut rtrb::Producer<Event>, count: u64) -> f64 {
    time_each(count, |value| black_box(&mut *producer).push(event(value)).is_ok())
}

#[inline(never)]
pub fn push_mpsc(writer: &MpscWriter, count: u64) -> f64 {
    time_each(count, |value| black_box(writer).emit(Category::TRANSFER, NAME, value).is_written())
}

#[inline(never)]
fn push_queue(queue: &ArrayQueue<Event>, count: u64) -> f64 {
    time_each(count, |value| black_box(queue).push(event(value)).is_ok())
}

#[inline(never)]
fn push_vector(vector: &Mutex<Vec<Event>>, count: u64) -> f64 {
    time_each(count, |value| {
        black_box(vector).lock().map(|mut vector| vector.push(event(value))).is_ok()
    })
}

fn empty_queue(queue: &ArrayQueue<Event>) {
    assert_eq!(std::iter::from_fn(|| black_box(queue.pop())).count() as u64, PUSHES);
}

fn empty_vector(vector: &Mutex<Vec<Event>>) {
    assert_eq!(vector.lock().expect("no panic").drain(..).map(black_box).count() as u64, PUSHES);
}
