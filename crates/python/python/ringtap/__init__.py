"""Shared-memory telemetry: events, kernel metrics and traces that survive a crash."""

from . import otel
from ._analysis import (
    analyze_trace,
    compare,
    find_stragglers,
    read_kernels,
    read_status,
    read_timeline,
    read_traces,
    summarize,
    summarize_traces,
)
from ._collectives import Collective, Group, group
from ._cuda_timer import CudaTimer
from ._devices import Device, Launch
from ._diagnosis import (
    DeviceKernelReport,
    Diagnosis,
    Episode,
    ProcessReport,
    diagnose,
    diagnose_all,
)
from ._global import cuda_timed, device, global_tracer, mark, record_value, span, time
from ._kernels import KernelMetrics, Kernels
from ._native import VERSION as __version__
from ._native import Cancellation, Cancelled, Error, Export, RecordedTable, Timer, Trace
from ._reading import Coded, Columns, Row, read_columns, tail
from ._recording import Recording
from ._results import (
    Activity,
    Change,
    DeviceExecution,
    DeviceKernel,
    DeviceSummary,
    EventSummary,
    KernelTotals,
    LatestValue,
    OpenExecution,
    RingStatus,
    RunFigures,
    RunningKernel,
    Straggler,
    Summary,
    Timeline,
    TimelineDevice,
    TimelineGroup,
)
from ._scope import SpanScope, current_span
from ._span import Performance, Span
from ._tracing import TraceContext, Tracer
from ._writer import Category, Writer

__all__ = [
    "Activity",
    "Cancellation",
    "Cancelled",
    "Category",
    "Change",
    "Coded",
    "Collective",
    "Columns",
    "CudaTimer",
    "Device",
    "DeviceExecution",
    "DeviceKernel",
    "DeviceKernelReport",
    "DeviceSummary",
    "Diagnosis",
    "Episode",
    "Error",
    "EventSummary",
    "Export",
    "Group",
    "KernelMetrics",
    "KernelTotals",
    "Kernels",
    "LatestValue",
    "Launch",
    "OpenExecution",
    "Performance",
    "ProcessReport",
    "RecordedTable",
    "Recording",
    "RingStatus",
    "Row",
    "RunFigures",
    "RunningKernel",
    "Span",
    "SpanScope",
    "Straggler",
    "Summary",
    "Timeline",
    "TimelineDevice",
    "TimelineGroup",
    "Timer",
    "Trace",
    "TraceContext",
    "Tracer",
    "Writer",
    "__version__",
    "analyze_trace",
    "compare",
    "cuda_timed",
    "current_span",
    "device",
    "diagnose",
    "diagnose_all",
    "find_stragglers",
    "global_tracer",
    "group",
    "mark",
    "otel",
    "read_columns",
    "read_kernels",
    "read_status",
    "read_timeline",
    "read_traces",
    "record_value",
    "span",
    "summarize",
    "summarize_traces",
    "tail",
    "time",
]
