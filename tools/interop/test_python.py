"""The installed Python package."""

import asyncio
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import ringtap as package
from collector import HANG, Collector, Reply, spans
from support import Process, documented, infos, run, wait_until


def test_the_documented_examples(ringtap, scratch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = "\n".join(documented("docs/python.md", "python"))
    printed = run(sys.executable, "-c", program, env={"RINGTAP_DIR": str(scratch)})
    assert "tx_bytes" in printed and "prefill" in printed
    assert run(ringtap, "dump", "--history", scratch / "events").splitlines()[1:] == [
        "TRANSFER,tx_bytes,4096",
        "MEMORY,pinned,1",
        "MEMORY,unpinned,2",
    ]
    assert {it["writer"] for it in infos(ringtap, scratch)} == {"exited"}


def test_the_package_has_the_command():
    command = Path(sys.executable).with_name("ringtap")
    assert "writer crashed" in run(command, "demo", "--crash")
    with pytest.raises(ChildProcessError, match="status 3"):
        run(command, "dump", __file__)


def test_bad_arguments_raise_ordinary_exceptions(scratch):
    tracer = package.Tracer("ring", dir=scratch)
    for error, call in [
        (ValueError, lambda: tracer.emit("gpu", "x", 1)),
        (ValueError, lambda: tracer.emit(0, "x" * 32, 1)),
        (OverflowError, lambda: tracer.emit(0, "x", -1)),
        (TypeError, lambda: tracer.emit(0, "x", 1.5)),
        (OverflowError, lambda: tracer.emit_batch([(0, "x", 1), (0, "x", 2**64)])),
        (TypeError, lambda: tracer.time(len)),
        (TypeError, lambda: tracer.span("x", attributes=[])),
        (ValueError, lambda: tracer.record_execution("k", float("nan"))),
        (ValueError, lambda: tracer.record_execution("k", -1.0)),
        (TypeError, lambda: tracer.record_execution("k", "1")),
        (ValueError, lambda: tracer.span("x", kind="other")),
        (ValueError, lambda: tracer.finish_span("not a span")),
        (ValueError, lambda: tracer.export_traces("csv")),
        (TypeError, lambda: tracer.analyze_trace(None)),
        (ValueError, lambda: package.Writer(dir=scratch, capacity=1000)),
        (ValueError, lambda: package.Writer(dir=scratch, size=1)),
        (package.Error, lambda: package.Writer("ring", dir=scratch)),
        (package.Error, lambda: package.read_columns(__file__)),
    ]:
        with pytest.raises(error):
            call()
    assert len(package.read_columns(tracer.path)) == 0
    with pytest.warns(RuntimeWarning, match="in use"):
        assert not package.Writer("ring", dir=scratch, required=False).emit(0, "x", 1)


def test_the_provider_is_exact_under_threads_and_tasks(scratch):
    kernels = package.Kernels(dir=scratch, capacity=16)
    timer = kernels.time("timed")

    def work(number):
        kernels.record_execution_start("k", 0)
        kernels.record_memory_allocation("k", 3)
        kernels.record_execution_end("k", number, number % 2 == 0)
        kernels.record_memory_deallocation("k", 2)
        kernels.record_message_processed("k", 5)
        with timer, timer:
            pass

    @timer
    async def failing():
        await asyncio.sleep(0)
        raise KeyError

    async def together():
        await asyncio.gather(failing(), failing(), return_exceptions=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(2000)))
    asyncio.run(together())
    found, timed = kernels.metrics("k"), kernels.metrics("timed")
    assert (found.total_ns, found.failed, found.bytes_in_use, found.message_bytes) == (
        1999000,
        1000,
        2000,
        10000,
    )
    assert (timed.executions, timed.failed, timed.in_flight) == (4002, 2, 0)
    kernels.reset_metrics("k")
    assert kernels.aggregated_metrics().executions == 4002
    kernels.reset_all_metrics()
    assert kernels.aggregated_metrics().executions == 0


def test_the_tracer_with_analysis_and_export(scratch):
    tracer = package.Tracer(dir=scratch, service="py")
    request, root = tracer.start_trace("request", tags={"big": 2**64, "n": numpy.int8(3)})
    span = tracer.start_span(request, "prefill", "gpu0", "client", {"on": True, "f": 0.5})
    tracer.record_event(span, "miss", {"layer": 4})
    tracer.record_kernel_execution(span, "matmul", 500, 64, package.Performance(occupancy=0.1))
    tracer.set_span_times(root, 1000, 2000)
    tracer.set_span_times(span, 1100, 1900)
    tracer.finish_span(span, "timeout", "slow")
    trace = tracer.finish_trace(request)
    assert (tracer.finish_trace(request), tracer.start_span(request, "late")) == (None, None)
    assert [it["attributes"] for it in trace.spans] == [
        {"big": str(2**64), "n": 3},
        {"on": True, "f": 0.5},
    ]
    analysis = tracer.analyze_trace(trace)
    assert [step["exclusive_ns"] for step in analysis["critical_path"]] == [200, 800]
    assert (analysis["recommendations"][0]["kind"], tracer.metrics("matmul").total_ns) == (
        "low_occupancy",
        500,
    )
    with Collector(Reply(400)) as collector:
        export = tracer.export_traces("otlp", [request])
        with pytest.raises(package.Error, match="400"):
            export.send(collector.url + "/v1/traces")
        export.send(collector.url + "/v1/traces")
    assert len(spans(collector.accepted("/v1/traces")[0])) == 2


PROCESSES = """
import multiprocessing, sys, ringtap
inherited = ringtap.Kernels("inherited")

def work(passed, value):
    for writer in (inherited, passed):
        writer.emit("custom", "value", value)

if __name__ == "__main__":
    context, passed = multiprocessing.get_context(sys.argv[1]), ringtap.Writer("passed")
    children = [context.Process(target=work, args=(passed, value)) for value in (1, 2)]
    for child in children:
        child.start()
        child.join()
        assert child.exitcode == 0
    work(passed, 3)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_process_gets_its_own_ring_and_exits_cleanly(ringtap, scratch, tmp_path, method):
    (tmp_path / "main.py").write_text(PROCESSES)
    run(
        sys.executable,
        "-W",
        "error",
        tmp_path / "main.py",
        method,
        env={"RINGTAP_DIR": str(scratch)},
    )
    wait_until(
        "all have exited", lambda: {it["writer"] for it in infos(ringtap, scratch)} == {"exited"}
    )
    for name in ("inherited", "passed"):
        values = (list(package.read_columns(ring).value) for ring in scratch.glob(f"{name}*"))
        assert sorted(filter(None, values)) == [[1], [2], [3]]


def test_rows_and_columns(scratch):
    with package.Writer("ring", dir=scratch, capacity=8) as writer:
        written = [
            writer.emit(package.Category.TRANSFER, "ab"[n % 2], 2**64 - 1 - n) for n in range(9)
        ]
    assert written == [True] * 7 + [False] * 2
    columns = package.read_columns(scratch / "ring")
    assert (numpy.asarray(columns.value).dtype, columns.lost) == (numpy.uint64, 2)
    expected = [row[:3] for row in columns]
    assert expected[:2] == [("TRANSFER", "a", 2**64 - 1), ("TRANSFER", "b", 2**64 - 2)]
    assert (
        list(columns.to_pandas().itertuples(index=False)) == expected == columns.to_polars().rows()
    )

    rows = package.tail(scratch)
    assert [next(rows), next(rows)] == list(columns)[:2]
    rows.close()
    rest = [row[:3] for row in package.tail(scratch, idle_exit=0)]
    assert rest == [*expected[2:], ("SYSTEM", "ringtap.lost", 2)]


@pytest.mark.parametrize(
    "waiting",
    [
        "next(ringtap.tail())",
        "t = ringtap.Tracer(); t.finish_trace(t.start_trace('x')[0]); "
        "t.export_traces('otlp').send(sys.argv[1])",
    ],
    ids=["tail", "send"],
)
def test_waiting_releases_the_gil_and_answers_ctrl_c(scratch, waiting):
    # With so long a switch interval, the timer runs only if the GIL is given up.
    program = f"""
import logging, ringtap, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.setswitchinterval(1000)
threading.Timer(0.5, lambda: print("ran", flush=True)).start()
{waiting}"""
    env = {"RINGTAP_DIR": str(scratch), "OTEL_EXPORTER_OTLP_TIMEOUT": "600000"}
    with (
        Collector(Reply(HANG)) as collector,
        Process(sys.executable, "-c", program, collector.url, env=env) as child,
    ):
        wait_until("the other thread runs", lambda: "ran" in child.stdout())
        child.child.send_signal(signal.SIGINT)
        wait_until("it is interrupted", lambda: "KeyboardInterrupt" in child.stderr())
