"""Shared-memory telemetry: events, kernel metrics and traces that survive a crash."""

from ._kernels import KernelMetrics, Kernels
from ._native import VERSION as __version__
from ._native import Error, Export, Trace
from ._reading import Coded, Columns, Row, read_columns, tail
from ._timer import Timer
from ._tracing import Performance, Span, TraceContext, Tracer
from ._writer import Category, Writer

__all__ = [
    "Category",
    "Coded",
    "Columns",
    "Error",
    "Export",
    "KernelMetrics",
    "Kernels",
    "Performance",
    "Row",
    "Span",
    "Timer",
    "Trace",
    "TraceContext",
    "Tracer",
    "Writer",
    "__version__",
    "read_columns",
    "tail",
]
