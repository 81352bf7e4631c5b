//! Both writers and the consumer against a plain queue.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringtap_reader::{Access, Batch, Event, Gap, ReadOptions, Reader};
use ringtap_tests::checked::batch;
use ringtap_tests::{Scratch, open, stored};
use ringtap_writer::{Mode, MpscWriter, Options, SpscWriter};

#[derive(Debug, Clone)]
enum Step {
    Emit(u8),
    Consume { poll: usize, commit: usize },
    Reopen,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let consume =
        (1..12usize, 0..12usize).prop_map(|(poll, commit)| Step::Consume { poll, commit });
    let step =
        prop_oneof![5 => (0..6u8).prop_map(Step::Emit), 4 => consume, 1 => Just(Step::Reopen)];
    prop::collection::vec(step, 0..120)
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    lost: u64,
}

impl Queue {
    fn push(&mut self, events: &[Event], room: usize, mode: Mode) -> bool {
        let kept = if mode == Mode::Drop { self.events.len() } else { 0 };
        let fits = kept + events.len() <= room;
        self.events.extend(events.iter().filter(|_| fits));
        let evicted = self.events.drain(..self.events.len().saturating_sub(room)).count();
        self.lost += if fits { evicted } else { events.len() } as u64;
        fits
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::with_cases(300)
    })]

    #[test]
    fn a_ring_is_a_bounded_queue(steps in steps(), bits in 1..5u32, mpsc: bool, overwrite: bool) {
        let (scratch, mode) = (Scratch::new(), if overwrite { Mode::Overwrite } else { Mode::Drop });
        let path = scratch.path("ring");
        let options = Options::new().path(&path).capacity(1 << bits).mode(mode);
        let mut spsc = SpscWriter::create(&options.clone().enabled(!mpsc)).unwrap();
        let shared = MpscWriter::create(&options.enabled(mpsc)).unwrap();
        let reopen = || Reader::open(&path, &ReadOptions::new(), Access::Consume).unwrap();
        let (mut reader, mut polled, mut queue) = (reopen(), Batch::new(), Queue::default());
        let (mut attempted, mut reported) = (0, 0);
        let drain = std::iter::repeat_n(Step::Consume { poll: 16, commit: 16 }, 18);
        for step in steps.into_iter().chain(drain) {
            match step {
                Step::Emit(len) => {
                    let events = batch(0, attempted, len);
                    attempted += u64::from(len);
                    let outcome = if mpsc { shared.emit_batch(&events) } else { spsc.emit_batch(&events) };
                    prop_assert_eq!(outcome.is_written(), queue.push(&events, (1 << bits) - 1, mode));
                }
                Step::Consume { poll, commit } => {
                    reader.poll(poll, &mut polled).unwrap();
                    reader.commit(commit);
                    prop_assert!(queue.events.make_contiguous().starts_with(polled.events()));
                    prop_assert!(queue.events.is_empty() || !polled.events().is_empty());
                    queue.events.drain(..commit.min(polled.events().len()));
                    if let Some(Gap::Lost(count)) = polled.gap() {
                        reported += count;
                    }
                }
                Step::Reopen => {
                    drop(reader);
                    reader = reopen();
                }
            }
            let ring = open(&path);
            let status = ring.status().unwrap();
            prop_assert_eq!(&queue.events, &stored(&ring));
            prop_assert_eq!((status.attempted, status.lost), (Some(attempted), Some(queue.lost)));
        }
        prop_assert_eq!((queue.events.len(), reported), (0, queue.lost));
    }
}
