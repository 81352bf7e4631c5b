//! A group of ranks, and one of its open collectives. `ringtap.Group` wraps the group.

use std::sync::Weak;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use ringtap_writer::collective;
use spin::mutex::SpinMutex;

use crate::arguments::Text;
use crate::handle::Handle;
use crate::outcome::Outcome;

#[pyclass(frozen, module = "ringtap._native")]
pub struct Group {
    handle: Py<Handle>,
    /// The handle owns the group, so that closing the handle ends the ring.
    group: Weak<collective::Group>,
}

impl Group {
    fn enter(
        &self,
        py: Python,
        start: impl FnOnce(&collective::Group) -> collective::Collective,
    ) -> PyResult<Collective> {
        let handle = self.handle.get();
        // Recording would give a forked child a ring of its own, in which this group does not exist.
        let entered = match self.group.upgrade() {
            Some(group) if !handle.is_inherited() => Some(handle.record(py, |_| start(&group))?),
            _ => None,
        };
        Ok(Collective(SpinMutex::new(entered)))
    }
}

#[pymethods]
impl Group {
    /// `members` is empty if they are not known.
    #[new]
    fn new(
        handle: &Bound<Handle>,
        name: Text,
        rank: u32,
        size: u32,
        members: Vec<u32>,
    ) -> PyResult<Self> {
        let group = handle.get().keep(handle.py(), |kernels| match &*members {
            [] => kernels.group_of_size(&name, rank, size),
            _ => kernels.group(&name, rank, &members),
        })?;
        Ok(Self { handle: handle.clone().unbind(), group })
    }

    fn collective(&self, py: Python, operation: Text, bytes: u64) -> PyResult<Collective> {
        self.enter(py, |group| group.collective(&operation, bytes))
    }

    fn send(&self, py: Python, peer: u32, bytes: u64) -> PyResult<Collective> {
        self.enter(py, |group| group.send(peer, bytes))
    }

    fn receive(&self, py: Python, peer: Option<u32>, bytes: u64) -> PyResult<Collective> {
        self.enter(py, |group| group.receive(peer, bytes))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.handle)
    }
}

/// A collective that this process has entered. A `with` block or `finish` ends it, on any thread.
///
/// A collective that is garbage-collected before that counts as a failure.
#[pyclass(frozen, module = "ringtap")]
pub struct Collective(SpinMutex<Option<collective::Collective>>);

impl Collective {
    fn end(&self, end: impl FnOnce(collective::Collective)) {
        if let Some(entered) = self.0.lock().take() {
            end(entered);
        }
    }
}

#[pymethods]
impl Collective {
    /// Ends the collective now, as a success or a failure. Later calls do nothing.
    #[pyo3(signature = (success = true))]
    fn finish(&self, success: bool) {
        self.end(|entered| entered.finish(success));
    }

    /// Ends the record of a collective whose call has returned, but whose completion is not known.
    fn finish_unobserved(&self) {
        self.end(collective::Collective::finish_unobserved);
    }

    fn __enter__<'a, 'py>(this: &'a Bound<'py, Self>) -> &'a Bound<'py, Self> {
        this
    }

    fn __exit__(
        &self,
        _kind: &Bound<PyAny>,
        error: Option<&Bound<PyAny>>,
        _traceback: &Bound<PyAny>,
    ) {
        match error.map_or(Outcome::Ok, Outcome::of) {
            Outcome::Unfinished => self.end(collective::Collective::abandon),
            outcome => self.finish(matches!(outcome, Outcome::Ok | Outcome::Closed)),
        }
    }
}

impl Drop for Collective {
    fn drop(&mut self) {
        self.end(collective::Collective::abandon);
    }
}
