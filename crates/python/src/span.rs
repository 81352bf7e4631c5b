//! An open span. `ringtap.Span` is its subclass, which adds the methods that `torch.compile` reads.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use ringtap_writer::trace::{self, FlaggedContext, SpanContext, SpanKind, SpanStatus};
use ringtap_writer::{Kernels, Tracer, Writers};
use spin::mutex::SpinMutex;

use crate::arguments::{Attributes, Nanoseconds, Text, to_key, to_value};
use crate::handle::Handle;
use crate::outcome::{Outcome, message_of};
use crate::tracing::{kind, performance, status};

#[pyclass(frozen, subclass, module = "ringtap._native")]
pub struct Span {
    #[pyo3(get, name = "_tracer")]
    handle: Py<Handle>,
    context: FlaggedContext,
    open: SpinMutex<Option<Open>>,
}

struct Open {
    /// It is boxed because it is large, and PyO3 moves a new object's contents several times.
    span: Box<trace::Span<'static>>,
    /// It keeps the span's ring working, even if the handle is closed first.
    tracer: Tracer,
}

/// `parent` is a span or a traceparent. Returns `None` if that traceparent is not valid.
#[inline]
fn context_of(parent: &Bound<PyAny>) -> PyResult<Option<SpanContext>> {
    match parent.cast::<Span>() {
        Ok(span) => Ok(Some(span.get().context.hand_on())),
        Err(_) => Ok(SpanContext::from_traceparent(&parent.extract::<Text>()?)),
    }
}

impl Span {
    fn change(&self, change: impl FnOnce(&mut trace::Span, &Kernels)) {
        if let Some(Open { span, tracer }) = &mut *self.open.lock() {
            change(span, tracer.kernels());
        }
    }

    fn end(&self, status: SpanStatus, message: Option<&str>) {
        if let Some(open) = self.open.lock().take() {
            open.span.finish(status, message);
        }
    }

    fn abandon(&self) {
        if let Some(open) = self.open.lock().take() {
            open.span.abandon();
        }
    }
}

#[pymethods]
impl Span {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are those of `Tracer.span`")]
    fn new(
        handle: &Bound<Handle>,
        name: &Bound<PyString>,
        device_id: &Bound<PyString>,
        kind_name: &Bound<PyString>,
        attributes: Option<Attributes>,
        parent: Option<&Bound<PyAny>>,
        correlation_id: Option<&Bound<PyString>>,
        is_kernel: bool,
    ) -> PyResult<Self> {
        let name = Text::of(name)?;
        let device_id = Text::of(device_id)?;
        let kind = kind(kind_name.to_str()?)?;
        let correlation_id = correlation_id.map(Text::of).transpose()?;
        let parent = match parent {
            Some(parent) => context_of(parent)?,
            None => None,
        };
        // The span is large, so it is built straight into its box.
        let place = Box::new_uninit();
        let mut open =
            handle.get().record(handle.py(), |Writers { tracer, kernels, .. }| {
                let span = match &correlation_id {
                    Some(id) => tracer.correlated_span(parent, id, &name, &device_id),
                    None => tracer.span(&name, &device_id, parent),
                };
                let span = if is_kernel {
                    Box::write(place, span.with_execution(kernels, &name).into_owned())
                } else {
                    Box::write(place, span.into_owned())
                };
                Open { span, tracer: tracer.clone() }
            })?;
        if kind != SpanKind::default() {
            open.span.set_kind(kind);
        }
        if let Some(attributes) = attributes {
            for (key, value) in attributes.0 {
                open.span.set_attribute(&key, value);
            }
        }
        let context = open.span.flagged_context();
        Ok(Self { handle: handle.clone().unbind(), context, open: SpinMutex::new(Some(open)) })
    }

    /// The span's context, as the text of a W3C traceparent header.
    #[getter]
    fn traceparent(&self) -> String {
        self.context.traceparent()
    }

    fn __enter__<'a, 'py>(this: &'a Bound<'py, Self>) -> &'a Bound<'py, Self> {
        this
    }

    fn __exit__(
        &self,
        _kind: &Bound<PyAny>,
        error: Option<&Bound<PyAny>>,
        _traceback: &Bound<PyAny>,
    ) -> PyResult<()> {
        match error.map(|error| (error, Outcome::of(error))) {
            // Dropping a span finishes it as ok, without moving it out of its box.
            None | Some((_, Outcome::Ok)) => drop(self.open.lock().take()),
            Some((_, Outcome::Unfinished)) => self.abandon(),
            Some((error, Outcome::Failed)) => {
                self.end(SpanStatus::Error, Some(&message_of(error)?))
            }
            Some((error, Outcome::Cancelled | Outcome::Closed)) => {
                self.end(SpanStatus::Cancelled, Some(&message_of(error)?));
            }
        }
        Ok(())
    }

    fn __copy__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn _set_attribute(&self, key: &Bound<PyAny>, value: &Bound<PyAny>) -> PyResult<()> {
        let key = to_key(key)?;
        let value = to_value(value)?;
        self.change(|span, _| span.set_attribute(&key, value));
        Ok(())
    }

    fn _record_event(&self, name: Text, attributes: Attributes) {
        self.change(|span, _| span.record_event(&name, &attributes.borrowed()));
    }

    fn _record_kernel_execution(
        &self,
        kernel_id: Text,
        duration_ns: Nanoseconds,
        memory_bytes: u64,
        figures: [Option<f64>; 5],
    ) {
        let duration = Duration::from(duration_ns);
        let performance = performance(figures);
        self.change(|span, kernels| {
            let kernel = kernels.kernel(&kernel_id);
            span.record_kernel_execution(&kernel, duration, memory_bytes, &performance);
        });
    }

    fn _set_times(&self, start_unix_ns: Nanoseconds, end_unix_ns: Nanoseconds) {
        self.change(|span, _| span.set_times(start_unix_ns.0, end_unix_ns.0));
    }

    fn _finish(&self, status_name: &str, message: Option<Text>) -> PyResult<()> {
        self.end(status(status_name)?, message.as_deref());
        Ok(())
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.handle)
    }
}

/// A span that is garbage-collected while it is open ends as unfinished.
impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if self.open.get_mut().is_some() {
            self.abandon();
        }
    }
}
