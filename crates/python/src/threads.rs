//! Shows each thread in a ring's timeline under its `threading` name.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use pyo3::prelude::*;

use crate::arguments::Text;
use crate::unless_interrupted;

thread_local! {
    /// The number of the ring that this thread last recorded in. It saves a search of `NAMED_IN`.
    static LAST_RING: Cell<u64> = const { Cell::new(0) };
    static NAMED_IN: RefCell<Vec<Weak<u64>>> = const { RefCell::new(Vec::new()) };
}

/// Tells a ring from every other ring that the process has had.
#[derive(Clone)]
pub(crate) struct RingId(Arc<u64>);

impl RingId {
    pub(crate) fn new() -> Self {
        // The count guards no other data.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(Arc::new(NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    /// Notes that the calling thread records in this ring. Returns whether that is the first time.
    #[inline]
    pub(crate) fn note_thread(&self) -> bool {
        LAST_RING.replace(*self.0) != *self.0 && self.note_thread_slowly()
    }

    #[inline(never)]
    fn note_thread_slowly(&self) -> bool {
        let note = |rings: &RefCell<Vec<Weak<u64>>>| {
            let mut rings = rings.borrow_mut();
            let is_new = !rings.iter().any(|ring| ring.as_ptr() == Arc::as_ptr(&self.0));
            if is_new {
                rings.retain(|ring| ring.strong_count() > 0);
                rings.push(Arc::downgrade(&self.0));
            }
            is_new
        };
        NAMED_IN.try_with(note).unwrap_or(false)
    }
}

/// Returns a number that no other live thread has.
#[inline]
pub(crate) fn current() -> usize {
    LAST_RING.with(|cell| cell.as_ptr().addr())
}

/// Returns `None` for a thread that `threading` does not know.
pub(crate) fn current_name(py: Python) -> PyResult<Option<String>> {
    let ask = || {
        let name = py.import("ringtap._process")?.call_method0("thread_name")?;
        Ok(name.extract::<Option<Text>>()?.map(|name| name.to_string()))
    };
    unless_interrupted(py, ask())
}
