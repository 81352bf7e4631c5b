//! A device, and one of its open launches. `ringtap.Device` wraps the device.

use std::sync::Weak;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use ringtap_writer::device::{self, Direction};
use spin::mutex::SpinMutex;

use crate::arguments::{Nanoseconds, Text};
use crate::handle::Handle;
use crate::invalid;

#[pyclass(frozen, module = "ringtap._native")]
pub struct Device {
    handle: Py<Handle>,
    /// The handle owns the device, so that closing the handle ends the ring.
    device: Weak<device::Device>,
}

impl Device {
    fn record<T>(
        &self,
        py: Python,
        work: impl FnOnce(&device::Device) -> T,
    ) -> PyResult<Option<T>> {
        let handle = self.handle.get();
        // Recording would give a forked child a ring of its own, in which this device does not exist.
        match self.device.upgrade() {
            Some(device) if !handle.is_inherited() => handle.record(py, |_| Some(work(&device))),
            _ => Ok(None),
        }
    }

    fn start(
        &self,
        py: Python,
        launch: impl FnOnce(&device::Device) -> device::Launch,
    ) -> PyResult<Launch> {
        let open = self.record(py, launch)?;
        let launched_ns = open.as_ref().map_or(0, device::Launch::launched_ns);
        Ok(Launch { open: SpinMutex::new(open), launched_ns })
    }
}

#[pymethods]
impl Device {
    #[new]
    fn new(handle: &Bound<Handle>, name: Text) -> PyResult<Self> {
        let device = handle.get().keep(handle.py(), |kernels| kernels.device(&name))?;
        Ok(Self { handle: handle.clone().unbind(), device })
    }

    fn launch(&self, py: Python, stream: u32, kernel_id: Text) -> PyResult<Launch> {
        self.start(py, |device| device.launch(stream, &kernel_id))
    }

    fn copy(&self, py: Python, stream: u32, direction: &str, bytes: u64) -> PyResult<Launch> {
        let direction = direction_named(direction)?;
        self.start(py, |device| device.copy(stream, direction, bytes))
    }

    fn fill(&self, py: Python, stream: u32, bytes: u64) -> PyResult<Launch> {
        self.start(py, |device| device.fill(stream, bytes))
    }

    fn record_allocation(&self, py: Python, bytes: u64) -> PyResult<()> {
        self.record(py, |device| device.record_allocation(bytes)).map(drop)
    }

    fn record_deallocation(&self, py: Python, bytes: u64) -> PyResult<()> {
        self.record(py, |device| device.record_deallocation(bytes)).map(drop)
    }

    fn align_clock(&self, device_now_ns: Nanoseconds) {
        if let Some(device) = self.device.upgrade() {
            device.align_clock(device_now_ns.0);
        }
    }

    fn report_starts(&self) {
        if let Some(device) = self.device.upgrade() {
            device.report_starts();
        }
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.handle)
    }
}

fn direction_named(name: &str) -> PyResult<Direction> {
    Direction::ALL.iter().copied().find(|it| it.name() == name).ok_or_else(|| {
        let names = Vec::from_iter(Direction::ALL.iter().map(|it| it.name()));
        invalid(format!("{name:?} is not a direction: use one of {}", names.join(", ")))
    })
}

/// An execution that has been launched on a device. Any thread may end it, and only the first end counts.
///
/// A launch that is garbage-collected before its end is unobserved.
#[pyclass(frozen, module = "ringtap")]
pub struct Launch {
    open: SpinMutex<Option<device::Launch>>,
    /// When it was launched, on the host's clock. It is 0 if nothing is being recorded.
    #[pyo3(get)]
    launched_ns: u64,
}

impl Launch {
    fn change(&self, change: impl FnOnce(&mut device::Launch)) {
        if let Some(open) = &mut *self.open.lock() {
            change(open);
        }
    }

    fn end(&self, end: impl FnOnce(device::Launch)) {
        if let Some(open) = self.open.lock().take() {
            end(open);
        }
    }
}

#[pymethods]
impl Launch {
    /// Records that the execution has just begun to run.
    fn running(&self) {
        self.change(device::Launch::running);
    }

    /// Records that the execution has been running since a time on the device's clock.
    fn running_since(&self, start_ns: Nanoseconds) {
        self.change(|open| open.running_since(start_ns.0));
    }

    /// Ends the execution now. Its duration is the time since it was seen running, or else since its launch.
    #[pyo3(signature = (success = true))]
    fn finish(&self, success: bool) {
        self.end(|open| open.finish(success));
    }

    /// Ends an execution that ran between two times on the device's clock.
    #[pyo3(signature = (start_ns, end_ns, success = true))]
    fn finish_between(&self, start_ns: Nanoseconds, end_ns: Nanoseconds, success: bool) {
        self.end(|open| open.finish_between(start_ns.0, end_ns.0, success));
    }

    /// Ends the record of an execution whose times and outcome will not be known.
    fn finish_unobserved(&self) {
        self.end(device::Launch::finish_unobserved);
    }

    /// Ends an execution that failed without running, as when the runtime refuses its launch.
    fn refuse(&self) {
        self.end(device::Launch::refuse);
    }

    /// Leaves the execution open in the file for good.
    fn _leave_open(&self) {
        self.end(std::mem::forget);
    }
}
