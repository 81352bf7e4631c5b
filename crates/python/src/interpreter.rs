//! The state of the interpreter, read in ways that still work while it shuts down.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::OnceLock;

use pyo3::intern;
use pyo3::prelude::*;

/// Nothing can be imported during the shutdown, so this module is kept from the start.
static SYS: OnceLock<Py<PyModule>> = OnceLock::new();

thread_local! {
    static IS_COLLECTING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn prepare(py: Python) -> PyResult<()> {
    let _ = SYS.set(py.import("sys")?.unbind());
    Ok(())
}

/// For `gc.callbacks`. It is native, because a Python callback could swallow a Ctrl-C.
#[pyfunction]
pub fn note_collection(phase: &str, _info: &Bound<PyAny>) {
    IS_COLLECTING.set(phase == "start");
}

/// Whether this thread is running the cycle collector.
pub(crate) fn is_collecting() -> bool {
    IS_COLLECTING.get()
}

pub(crate) fn is_finalizing(py: Python) -> bool {
    let ask = || SYS.get()?.bind(py).call_method0("is_finalizing").ok()?.is_truthy().ok();
    // The call fails only once the shutdown has emptied `sys`.
    ask().unwrap_or(true)
}

/// Returns the address of the running asyncio task, if there is one.
pub(crate) fn current_task(py: Python) -> Option<NonZeroUsize> {
    // Importing asyncio is slow, and a program that has not done so has no tasks.
    let modules = SYS.get()?.bind(py).getattr(intern!(py, "modules")).ok()?;
    let asyncio = modules.call_method1(intern!(py, "get"), (intern!(py, "asyncio"),)).ok()?;
    if asyncio.is_none() {
        return None;
    }
    let running_loop = asyncio.call_method0(intern!(py, "_get_running_loop")).ok()?;
    if running_loop.is_none() {
        return None;
    }
    let task = asyncio.call_method1(intern!(py, "current_task"), (running_loop,)).ok()?;
    NonZeroUsize::new(task.as_ptr().addr())
}
