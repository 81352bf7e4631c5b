//! The kernel provider against a plain single-threaded model.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringtap_tests::Scratch;
use ringtap_writer::kernel::KernelMetrics;
use ringtap_writer::{KernelProvider, Kernels, Options};

#[derive(Debug, Clone)]
enum Step {
    Start,
    End(bool),
    Allocate(u64),
    Free(u64),
    Message(u64),
    Reset,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => Just(Step::Start),
        4 => any::<bool>().prop_map(Step::End),
        2 => (0..100u64).prop_map(Step::Allocate),
        2 => (0..100u64).prop_map(Step::Free),
        2 => (0..100u64).prop_map(Step::Message),
        1 => Just(Step::Reset),
    ]
}

#[derive(Default)]
struct Model {
    open: std::collections::VecDeque<u64>,
    totals: KernelMetrics,
}

impl Model {
    fn apply(&mut self, step: &Step, now: u64) {
        let totals = &mut self.totals;
        match *step {
            Step::Start => self.open.push_back(now),
            Step::End(success) => match self.open.pop_front() {
                Some(start) => {
                    totals.latency.record(now - start);
                    totals.executions += 1;
                    *if success { &mut totals.succeeded } else { &mut totals.failed } += 1;
                }
                None => totals.anomalies += 1,
            },
            Step::Allocate(bytes) => {
                totals.bytes_allocated += bytes;
                totals.bytes_in_use += bytes;
            }
            Step::Free(bytes) => {
                totals.anomalies += u64::from(bytes > totals.bytes_in_use);
                totals.bytes_freed += bytes.min(totals.bytes_in_use);
                totals.bytes_in_use = totals.bytes_in_use.saturating_sub(bytes);
            }
            Step::Message(bytes) => {
                totals.messages += 1;
                totals.message_bytes += bytes;
            }
            Step::Reset => {
                let old = std::mem::take(totals);
                (totals.bytes_in_use, totals.resets) = (old.bytes_in_use, old.resets + 1);
            }
        }
        totals.in_flight = self.open.len() as u64;
        totals.peak_bytes = totals.peak_bytes.max(totals.bytes_in_use);
    }
}

fn kernels(scratch: &Scratch) -> Kernels {
    Kernels::create(&Options::new().path(scratch.path("ring")).capacity(4).max_kernels(2)).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn every_snapshot_equals_the_models(steps in prop::collection::vec((0..2usize, step(), 0..40u32), 0..80)) {
        let scratch = Scratch::new();
        let (kernels, mut models, mut now) = (kernels(&scratch), <[Model; 2]>::default(), 0);
        let _known = ["a", "b"].map(|id| kernels.kernel(id));
        for (index, step, pause_bits) in steps {
            let id = ["a", "b"][index];
            now += 1 << pause_bits;
            match step {
                Step::Start => kernels.record_execution_start(id, now),
                Step::End(success) => kernels.record_execution_end(id, now, success),
                Step::Allocate(bytes) => kernels.record_memory_allocation(id, bytes),
                Step::Free(bytes) => kernels.record_memory_deallocation(id, bytes),
                Step::Message(bytes) => kernels.record_message_processed(id, bytes),
                Step::Reset => kernels.reset_metrics(id),
            }
            models[index].apply(&step, now);
            let (found, expected) = (kernels.metrics(id), &mut models[index].totals);
            (expected.window, expected.taken_at) = (found.window, found.taken_at);
            prop_assert_eq!(&found, expected);
        }
    }

    #[test]
    fn count_and_total_are_exact_in_whatever_order_executions_are_reported(
        executions in prop::collection::vec((0..1000u64, 0..300u64, any::<u8>(), any::<u8>()), 0..30)
    ) {
        let scratch = Scratch::new();
        let (kernels, mut reports) = (kernels(&scratch), Vec::new());
        for &(start, length, one, other) in &executions {
            reports.extend([(one.min(other), false, start), (one.max(other), true, start + length)]);
        }
        reports.sort_by_key(|&(order, is_end, _)| (order, is_end));
        for (_, is_end, at) in reports {
            if is_end { kernels.record_execution_end("k", at, true) } else { kernels.record_execution_start("k", at) }
        }
        let (found, total) = (kernels.metrics("k"), executions.iter().map(|it| u128::from(it.1)).sum());
        prop_assert_eq!((found.executions, found.latency.sum(), found.anomalies), (executions.len() as u64, total, 0));
    }
}
