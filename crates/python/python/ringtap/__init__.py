"""Shared-memory telemetry: events, kernel metrics and traces that survive a crash."""

from ._analysis import (
    analyze_trace,
    compare,
    find_stragglers,
    read_kernels,
    read_status,
    read_traces,
    summarize,
)
from ._global import global_tracer, mark, record_value, time
from ._kernels import KernelMetrics, Kernels
from ._native import VERSION as __version__
from ._native import Error, Export, Timer, Trace
from ._reading import Coded, Columns, Row, read_columns, tail
from ._results import Change, EventSummary, KernelTotals, RingStatus, RunFigures, Straggler, Summary
from ._span import Performance, Span
from ._tracing import TraceContext, Tracer
from ._writer import Category, Writer

__all__ = [
    "Category",
    "Change",
    "Coded",
    "Columns",
    "Error",
    "EventSummary",
    "Export",
    "KernelMetrics",
    "KernelTotals",
    "Kernels",
    "Performance",
    "RingStatus",
    "Row",
    "RunFigures",
    "Span",
    "Straggler",
    "Summary",
    "Timer",
    "Trace",
    "TraceContext",
    "Tracer",
    "Writer",
    "__version__",
    "analyze_trace",
    "compare",
    "find_stragglers",
    "global_tracer",
    "mark",
    "read_columns",
    "read_kernels",
    "read_status",
    "read_traces",
    "record_value",
    "summarize",
    "tail",
    "time",
]
