//! Identifies the Python frame that called a native method. PyO3 has no safe way to do that, and
//! calling `sys._getframe` would cost a fifth of a timed block.
#![allow(unsafe_code)]

use pyo3::{Python, ffi};

/// The addresses of a frame and of its code. Holding the frame itself would keep its variables
/// alive. A generator's frame stays the same, whichever thread, task or context resumes it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FrameId(usize, usize);

impl FrameId {
    /// This may create the frame's object, so it may run the garbage collector.
    #[inline]
    pub(crate) fn of_caller(_py: Python) -> Self {
        // SAFETY: the `Python` token shows that this thread is attached to the interpreter.
        let frame = unsafe { ffi::PyEval_GetFrame() };
        if frame.is_null() {
            return Self::default();
        }
        // SAFETY: the frame is running, so it is alive. `PyFrame_GetCode` never fails, and returns a
        // new reference. That is given back at once, and only its address is used afterwards.
        let code = unsafe {
            let code = ffi::PyFrame_GetCode(frame);
            ffi::Py_DECREF(code.cast());
            code
        };
        Self(frame.addr(), code.addr())
    }
}
