//! Arguments that a request must not fail on: any text, any attribute, and times as floats.

use std::borrow::Cow;
use std::ops::Deref;
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyMapping, PyString};
use ringtap_writer::trace::{Attribute, Value};

use crate::invalid;

/// A `str`, with an escape such as `\udc80` for each lone surrogate.
pub(crate) struct Text<'a>(Cow<'a, str>);

impl<'a> Text<'a> {
    #[inline(always)]
    pub(crate) fn of(text: &'a Bound<PyString>) -> PyResult<Self> {
        match text.to_str() {
            Ok(text) => Ok(Self(text.into())),
            Err(_) => escaped(text).map(|text| Self(text.into())),
        }
    }
}

impl<'a> FromPyObject<'a, '_> for Text<'a> {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'a, '_, PyAny>) -> PyResult<Self> {
        match object.extract::<&str>() {
            Err(_) if object.is_instance_of::<PyString>() => Ok(Self(escaped(&object)?.into())),
            result => result.map(|text| Self(text.into())),
        }
    }
}

#[cold]
fn escaped(text: &Bound<PyAny>) -> PyResult<String> {
    text.call_method1("encode", ("utf-8", "backslashreplace"))?.call_method0("decode")?.extract()
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A duration or a timestamp. A float is rounded to the nearest nanosecond.
#[derive(Clone, Copy)]
pub(crate) struct Nanoseconds(pub(crate) u64);

impl FromPyObject<'_, '_> for Nanoseconds {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let real: f64 = match object.extract() {
            Err(error) if PyErr::is_instance_of::<PyTypeError>(&error, object.py()) => {
                object.extract()?
            }
            whole => return whole.map(Self),
        };
        match (0.0..u64::MAX as f64).contains(&real.round()) {
            true => Ok(Self(real.round() as u64)),
            false => Err(invalid(format!("{real} is not a number of nanoseconds from 0 to 2^64"))),
        }
    }
}

impl From<Nanoseconds> for Duration {
    fn from(Nanoseconds(nanoseconds): Nanoseconds) -> Self {
        Self::from_nanos(nanoseconds)
    }
}

/// A mapping of attributes, or None.
pub(crate) struct Attributes(pub(crate) Vec<(String, Value<'static>)>);

impl FromPyObject<'_, '_> for Attributes {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        if object.is_none() { Ok(Self(Vec::new())) } else { Self::of_mapping(&object) }
    }
}

impl Attributes {
    fn of_mapping(object: &Bound<PyAny>) -> PyResult<Self> {
        // A copy, because converting a value can run code that changes the original.
        let copy = PyDict::new(object.py());
        copy.update(object.cast::<PyMapping>()?)?;
        let pair = |(key, value)| Ok((to_key(&key)?, to_value(&value)?));
        copy.iter().map(pair).collect::<PyResult<_>>().map(Self)
    }

    pub(crate) fn borrowed(&self) -> Vec<Attribute<'_>> {
        self.0.iter().map(|(key, value)| (&**key, value.clone())).collect()
    }
}

pub(crate) fn to_key(key: &Bound<PyAny>) -> PyResult<String> {
    to_value(key).map(|value| value.to_string())
}

pub(crate) fn to_value(value: &Bound<PyAny>) -> PyResult<Value<'static>> {
    if let Some(value) = to_plain_value(value) {
        return Ok(value);
    }
    let plain = value.py().import("ringtap._values")?.call_method1("to_plain", (value,))?;
    to_plain_value(&plain).ok_or_else(|| PyTypeError::new_err("expected a plain value"))
}

fn to_plain_value(value: &Bound<PyAny>) -> Option<Value<'static>> {
    if value.is_instance_of::<PyBool>() {
        value.extract::<bool>().ok().map(Value::from)
    } else if value.is_instance_of::<PyString>() {
        value.extract::<Text>().ok().map(|text| text.to_string().into())
    } else if value.is_instance_of::<PyInt>() {
        value.extract::<i64>().ok().map(Value::from)
    } else if value.is_instance_of::<PyFloat>() {
        value.extract::<f64>().ok().map(Value::from)
    } else {
        None
    }
}
