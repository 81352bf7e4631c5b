//! A recording's tables, as Arrow streams.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, LargeStringArray,
    ListArray, RecordBatch, RecordBatchIterator, TimestampMicrosecondArray, UInt64Array,
    make_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DECIMAL128_MAX_PRECISION, Field};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use ringtap_analysis::report_removed;
use ringtap_reader::{Window, directory};
use ringtap_recording::{Column, Recording, Shape, Table, Text, Values};

use crate::sources::{window, without_gil};
use crate::{failed, invalid};

fn open(path: &Path) -> PyResult<Recording> {
    let refuse = |cause| failed(ringtap_reader::Error::new(path, cause));
    path.metadata().map_err(|error| refuse(error.into()))?;
    if !directory::is_recording(path) {
        let problem = "not a recording, which is a directory that `ringtap record` has written";
        return Err(refuse(ringtap_reader::Cause::Refused(problem.into())));
    }
    Recording::open(path).map_err(failed)
}

/// Returns the hosts that have written to a recording.
#[pyfunction]
pub fn recording_hosts(path: PathBuf) -> PyResult<Vec<String>> {
    Ok(open(&path)?.hosts().iter().map(ToString::to_string).collect())
}

#[pyfunction]
pub fn table_names() -> Vec<&'static str> {
    Table::ALL.iter().map(|table| table.name()).collect()
}

/// One table of a recording, in a window of time. It reads its files anew for each consumer.
#[pyclass(frozen, module = "ringtap")]
pub struct RecordedTable {
    path: PathBuf,
    table: Table,
    window: Window,
}

/// Returns a table. It reads no rows yet.
#[pyfunction]
pub fn recorded_table(
    py: Python,
    path: PathBuf,
    name: &str,
    since: Option<&str>,
    until: Option<&str>,
) -> PyResult<RecordedTable> {
    let names = table_names().join(", ");
    let unknown = || invalid(format!("there is no table {name:?}; the tables are {names}"));
    let table = Table::from_name(name).ok_or_else(unknown)?;
    let window = window(since, until)?;
    without_gil(py, |observer| Ok(report_removed(&open(&path)?, table, window, observer)))?;
    Ok(RecordedTable { path, table, window })
}

#[pymethods]
impl RecordedTable {
    /// The names of the columns.
    #[getter]
    fn columns(&self) -> Vec<&'static str> {
        [self.table.columns(), &["host"]].concat()
    }

    /// Returns a new stream of the rows. The protocol lets a producer ignore `requested_schema`.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let schema = to_batch("".into(), self.table.empty_columns()).map_err(failed)?.schema();
        let batches = self.table.scan_columns(&open(&self.path)?, self.window).map(|batch| {
            let (host, columns) = batch.map_err(|error| ArrowError::ExternalError(error.into()))?;
            to_batch(host, columns)
        });
        let stream = FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, schema)));
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }

    fn __repr__(&self) -> String {
        format!("<ringtap.RecordedTable {} of {:?}>", self.table.name(), self.path)
    }
}

fn to_batch(host: Text, columns: Vec<Column>) -> Result<RecordBatch, ArrowError> {
    let mut arrays = Vec::new();
    for Column { name, shape, values } in columns {
        let is_nullable = matches!(shape, Shape::Optional(_));
        arrays.push((name, to_shape(to_array(values)?, shape)?, is_nullable));
    }
    let rows = arrays.first().map_or(0, |(_, array, _)| array.len());
    arrays.push(("host", to_array(Values::Text(vec![host; rows]))?, false));
    RecordBatch::try_from_iter_with_nullable(arrays)
}

fn to_array(values: Values) -> Result<ArrayRef, ArrowError> {
    Ok(match values {
        Values::Bool(values) => Arc::new(BooleanArray::from(values)),
        Values::Float(values) => Arc::new(Float64Array::from(values)),
        Values::Signed(values) => Arc::new(Int64Array::from(values)),
        Values::Unsigned(values) => Arc::new(UInt64Array::from(values)),
        Values::Timestamp(values) => {
            Arc::new(TimestampMicrosecondArray::from(values).with_timezone("UTC"))
        }
        Values::Decimal(values) => Arc::new(
            Decimal128Array::from(values).with_precision_and_scale(DECIMAL128_MAX_PRECISION, 0)?,
        ),
        Values::Text(values) => Arc::new(LargeStringArray::from_iter_values(values)),
    })
}

fn to_shape(values: ArrayRef, shape: Shape) -> Result<ArrayRef, ArrowError> {
    Ok(match shape {
        Shape::Required => values,
        Shape::Optional(are_present) => {
            make_array(values.to_data().into_builder().nulls(Some(are_present.into())).build()?)
        }
        Shape::List(lengths) => {
            let element = Field::new("element", values.data_type().clone(), false).into();
            Arc::new(ListArray::try_new(
                element,
                OffsetBuffer::from_lengths(lengths),
                values,
                None,
            )?)
        }
    })
}
