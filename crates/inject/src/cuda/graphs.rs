//! Names CUDA graphs, and knows when one is being captured.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use foldhash::fast::FixedState;

use super::abi::Handle;
use super::locked;

/// The id of a graph that has no number.
pub(super) const UNNUMBERED: &str = "cuda_graph";
/// Some programs make graphs without end, and must not use up the ring's kernel ids.
const MAX_NUMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Graphs {
    names: Mutex<Names>,
    /// The streams on which captures have begun. A thread's own default stream may be here twice.
    capturing: Mutex<Vec<Handle>>,
    /// Whether `capturing` has any. It guards no other data, and the program itself must order a
    /// capture's beginning before the launches that it captures.
    is_capturing: AtomicBool,
}

#[derive(Default)]
struct Names {
    live: HashMap<Handle, Arc<str>, FixedState>,
    given: usize,
}

impl Graphs {
    /// Returns a graph's kernel id. Graphs are numbered in the order of their first launches.
    pub(super) fn name(&self, graph: Handle) -> Option<Arc<str>> {
        let mut names = locked(&self.names);
        if !names.live.contains_key(&graph) && names.given < MAX_NUMBERED {
            names.given += 1;
            let name = format!("{UNNUMBERED} {}", names.given);
            names.live.insert(graph, name.into());
        }
        names.live.get(&graph).cloned()
    }

    /// The driver may give the same handle to another graph.
    pub(super) fn forget(&self, graph: Handle) {
        locked(&self.names).live.remove(&graph);
    }

    pub(super) fn begin_capture(&self, stream: Handle) {
        let mut capturing = locked(&self.capturing);
        capturing.push(stream);
        self.is_capturing.store(true, Ordering::Relaxed);
    }

    /// It does nothing if no capture began on the stream.
    pub(super) fn end_capture(&self, stream: Handle) {
        let mut capturing = locked(&self.capturing);
        if let Some(index) = capturing.iter().position(|it| *it == stream) {
            capturing.swap_remove(index);
        }
        self.is_capturing.store(!capturing.is_empty(), Ordering::Relaxed);
    }

    /// Returns whether a launch may be captured instead of run. Any stream can join a capture, and a
    /// callback must not ask the driver which have.
    pub(super) fn may_capture(&self) -> bool {
        self.is_capturing.load(Ordering::Relaxed)
    }
}
