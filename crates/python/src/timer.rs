//! Times `with` blocks, which may be left on another thread or task than the one that entered.

use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use spin::mutex::SpinMutex;

use crate::arguments::Text;
use crate::blocks::{Block, OpenBlocks, Place};
use crate::frame::FrameId;
use crate::handle::Handle;
use crate::outcome::Outcome;
use crate::{interpreter, threads};

/// What `Kernels.time` returns. Threads and tasks may share one, and it may nest.
#[pyclass(frozen, subclass, dict, weakref, module = "ringtap")]
pub struct Timer {
    target: Option<Target>,
    /// The target of a timer that was made by calling the class, which only `__init__` is given.
    late_target: OnceLock<Box<Target>>,
    /// Whether the timer is for one block only, and so need not know where that was entered.
    is_single_use: bool,
    open: SpinMutex<OpenBlocks>,
}

struct Target {
    kernels: Py<Handle>,
    kernel_id: Py<PyString>,
}

impl Target {
    #[inline(always)]
    fn new(kernels: &Bound<Handle>, kernel_id: &Bound<PyAny>) -> PyResult<Self> {
        let Ok(kernel_id) = kernel_id.cast::<PyString>() else {
            return Err(not_a_kernel_id(kernel_id));
        };
        Ok(Self { kernels: kernels.clone().unbind(), kernel_id: kernel_id.clone().unbind() })
    }
}

#[cold]
fn not_a_kernel_id(object: &Bound<PyAny>) -> PyErr {
    match object.get_type().name() {
        Ok(kind) => PyTypeError::new_err(format!("a kernel id is a str, not {kind}")),
        Err(error) => error,
    }
}

/// Returns what `Timer(kernels, kernel_id)` does, without the cost of calling a class.
#[pyfunction]
#[pyo3(signature = (kernels, kernel_id, /))]
pub fn new_timer<'py>(
    kernels: &Bound<'py, Handle>,
    kernel_id: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, Timer>> {
    Timer::create(kernels.py(), Target::new(kernels, kernel_id)?, false)
}

impl Timer {
    #[inline(always)]
    fn of(target: Option<Target>, is_single_use: bool) -> Self {
        Self { target, late_target: OnceLock::new(), is_single_use, open: SpinMutex::default() }
    }

    /// Returning the timer itself to PyO3 would move it several times.
    #[inline(always)]
    fn create(py: Python, target: Target, is_single_use: bool) -> PyResult<Bound<Self>> {
        Bound::new(py, Self::of(Some(target), is_single_use))
    }

    #[inline]
    fn known_target(&self) -> Option<&Target> {
        self.target.as_ref().or_else(|| self.late_target.get().map(Box::as_ref))
    }

    #[inline]
    fn target(&self) -> PyResult<&Target> {
        self.known_target().ok_or_else(|| PyTypeError::new_err("Timer.__init__ was not called"))
    }

    #[cold]
    fn add_another_block(&self, py: Python, mut block: Block) {
        block.entered_at.task = interpreter::current_task(py);
        self.open.lock().add(block);
    }

    #[cold]
    fn take_one_of_several(&self, py: Python) -> Option<Block> {
        let frame = FrameId::of_caller(py);
        let task = interpreter::current_task(py);
        self.open.lock().take(Place { frame, thread: threads::current(), task })
    }
}

#[pymethods]
impl Timer {
    #[new]
    #[pyo3(signature = (*_args, **_options), text_signature = "(kernels, kernel_id)")]
    fn new(_args: &Bound<PyAny>, _options: Option<&Bound<PyAny>>) -> Self {
        Self::of(None, false)
    }

    fn __init__(&self, kernels: &Bound<Handle>, kernel_id: &Bound<PyAny>) -> PyResult<()> {
        let _ = self.late_target.set(Box::new(Target::new(kernels, kernel_id)?));
        Ok(())
    }

    fn __enter__(&self, py: Python) -> PyResult<()> {
        let Target { kernels, kernel_id } = self.target()?;
        let kernel_id = Text::of(kernel_id.bind(py))?;
        let frame = if self.is_single_use { FrameId::default() } else { FrameId::of_caller(py) };
        let entered_at = Place { frame, thread: threads::current(), task: None };
        let execution = kernels.get().record(py, |it| it.kernels.time(&kernel_id).into_owned())?;
        let block = Block { entered_at, execution };
        let mut open = self.open.lock();
        if open.is_empty() {
            open.add(block);
        } else {
            drop(open);
            self.add_another_block(py, block);
        }
        Ok(())
    }

    #[pyo3(signature = (_kind, error = None, _traceback = None))]
    fn __exit__(
        &self,
        py: Python,
        _kind: &Bound<PyAny>,
        error: Option<&Bound<PyAny>>,
        _traceback: Option<&Bound<PyAny>>,
    ) {
        let outcome = error.map_or(Outcome::Ok, Outcome::of);
        let mut open = self.open.lock();
        let block = if open.may_have_several() {
            drop(open);
            self.take_one_of_several(py)
        } else {
            open.take_first()
        };
        let Some(Block { execution, .. }) = block else { return };
        match outcome {
            Outcome::Unfinished => execution.abandon(),
            _ => execution.finish(matches!(outcome, Outcome::Ok | Outcome::Closed)),
        }
    }

    fn __call__<'py>(
        this: &Bound<'py, Self>,
        function: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let start = this.getattr("_for_one_block")?;
        this.py().import("ringtap._decorators")?.call_method1("timed", (function, start))
    }

    fn _for_one_block<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Self>> {
        let Target { kernels, kernel_id } = self.target()?;
        let target = Target { kernels: kernels.clone_ref(py), kernel_id: kernel_id.clone_ref(py) };
        Self::create(py, target, true)
    }

    fn __deepcopy__(this: Py<Self>, _memo: &Bound<PyAny>) -> Py<Self> {
        this
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let Target { kernels, kernel_id } = this.get().target()?;
        this.py().import("ringtap._timer")?.call_method1("reduce", (this, kernels, kernel_id))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        let Some(Target { kernels, kernel_id }) = self.known_target() else { return Ok(()) };
        visit.call(kernels)?;
        visit.call(kernel_id)
    }
}
