"""A mock OTLP collector that answers as it is told, and decodes with OpenTelemetry's own protos."""

import gzip
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import build, run

#: The status that stands for never answering.
HANG = 0


@dataclass
class Reply:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    body: bytes
    at: float
    status: int


def record_a_request(directory: Path) -> None:
    """Leaves a ring that has one trace of four spans."""
    program = build("--example", "request")
    run(program, env={"RINGTAP_DIR": str(directory)})


def attributes(pairs: Any) -> dict[str, Any]:
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in pairs}


def points(body: bytes) -> dict[str, list[Any]]:
    """Each metric's data points."""
    (group,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
    metrics = (metric for scope in group.scope_metrics for metric in scope.metrics)
    return {it.name: list(getattr(it, str(it.WhichOneof("data"))).data_points) for it in metrics}


def spans(body: bytes) -> list[tuple[dict[str, Any], Any]]:
    """Each span, with its process's attributes."""
    return [
        (attributes(group.resource.attributes), span)
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


class _Handler(BaseHTTPRequestHandler):
    server: "Collector"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        reply = self.server.replies.pop(0) if self.server.replies else Reply()
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(
            Request(self.path, headers, body, time.monotonic(), reply.status)
        )
        if reply.status == HANG:
            self.rfile.read()
            self.server.abandoned += 1
            return
        self.send_response(reply.status)
        for name, value in {**reply.headers, "content-length": str(len(reply.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Collector(ThreadingHTTPServer):
    """Gives `replies` in turn, and then 200 for ever."""

    def __init__(self, *replies: Reply, port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.replies = list(replies)
        self.requests: list[Request] = []
        #: How many clients have closed a connection on which they got no answer.
        self.abandoned = 0
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def accepted(self, path: str) -> list[bytes]:
        return [it.body for it in self.requests if it.path == path and it.status == 200]
