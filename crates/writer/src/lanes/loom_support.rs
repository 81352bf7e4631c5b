//! What the loom models of lanes share. Loom runs all its threads on one real thread, so the models
//! name their lanes and don't use the thread-local.

use std::sync::Arc;

use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::Ordering::{Relaxed, Release};
use ringtap_core::clock::Epoch;
use ringtap_core::heap::names::{self, Name, NameKind, NameWord};
use ringtap_core::heap::{self, HeapWord};
use ringtap_core::mapping::Region;

use super::thread::{Owner, encode_name};
use super::{Lane, Lanes, Shape};
use crate::heap::GrowthLimits;

/// The real length of a model's heap. Each word makes each schedule slower.
const HEAP_LEN: u64 = 7 << 10;
/// What the writer is told, so that it always finds the room that it leaves for later.
const RESERVED: u64 = 1 << 20;

pub(crate) fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 50_000;
    builder.check(body);
}

/// Returns a heap for one lane with a timeline of two records, unless `change` says otherwise.
pub(crate) fn lanes_with(change: impl FnOnce(&mut Shape)) -> Arc<Lanes> {
    let mut shape = Shape { max_lanes: 1, timeline_records: 2, ..Shape::default() };
    change(&mut shape);
    let start = heap::plan(RESERVED, shape.max_lanes, Epoch { domain: 0, offset_ns: 0 });
    let region = Region::in_memory(HEAP_LEN, &start);
    Arc::new(Lanes::new(region, RESERVED, GrowthLimits::default(), shape))
}

/// Stands for Linux's list of threads. It has a bit for each thread that has ended.
#[derive(Clone, Default)]
pub(crate) struct Threads(Arc<AtomicU64>);

impl Threads {
    pub(crate) fn end(&self, id: u32) {
        // Release: pairs with the acquire fence in `Lanes::take_over`.
        self.0.fetch_or(1 << id, Release);
    }
}

/// Returns the name of a model's thread. Its first and last words both tell the id.
pub(crate) fn name_of(id: u32) -> String {
    format!("{id}{}{id}", "-".repeat(30))
}

/// Takes a lane for the thread with this id, and returns its index.
pub(crate) fn take(lanes: &Lanes, threads: &Threads, id: u32) -> Option<usize> {
    let has_ended = |id: u32| threads.0.load(Relaxed) >> id & 1 == 1;
    lanes.take(Owner::new(id.into(), id)?, encode_name(name_of(id).as_bytes()), has_ended)
}

/// Names a kernel whose totals are at the block `totals`, and returns the name's block.
pub(crate) fn add_name(lanes: &Lanes, text: &str, totals: u64) -> u64 {
    let heap = lanes.heap();
    let block = lanes.take_for_totals(names::block_len(text.len())).unwrap();
    let name = Name::at(heap, block, text.len()).unwrap();
    name[NameWord::Totals].store(totals, Relaxed);
    name.publish(heap, heap[HeapWord::NewestName].load(Relaxed), NameKind::Kernel, text);
    block
}

impl Lanes {
    pub(crate) fn lane_for_model(&self, index: usize) -> Lane<'_> {
        self.lane(index).unwrap()
    }
}
