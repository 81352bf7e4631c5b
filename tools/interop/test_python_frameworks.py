"""Timers and spans in real Starlette and real PyTorch."""

import http.client
import json
import re
import shutil
import sys
import time
from pathlib import Path

import pytest

import ringtap as package
from support import TOOLS, Process, infos, run, wait_until

SERVER = """
import asyncio, time, ringtap, uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

kernels = ringtap.Kernels("server")

def tokens(fails):
    for _ in range(3):
        time.sleep(0.05)
        yield "token "
    if fails:
        raise MemoryError

async def async_tokens(fails):
    for _ in range(3):
        await asyncio.sleep(0.05)
        yield "token "
    if fails:
        raise MemoryError

def block(fails):
    with kernels.time("block"):
        yield from tokens(fails)

async def async_block(fails):
    with kernels.time("async_block"):
        async for token in async_tokens(fails):
            yield token

STREAMS = {
    "decorated": kernels.time("decorated")(tokens),
    "async_decorated": kernels.time("async_decorated")(async_tokens),
    "block": block,
    "async_block": async_block,
}

async def generate(request):
    return StreamingResponse(STREAMS[request.path_params["name"]]("fails" in request.query_params))

uvicorn.run(Starlette(routes=[Route("/{name}", generate)]), host="127.0.0.1", port=0)
"""


def test_a_starlette_streaming_response_is_timed_whole(ringtap, scratch):
    def get(path):
        connection = http.client.HTTPConnection("127.0.0.1", int(port[1]))
        connection.request("GET", path)
        return connection.getresponse().read()

    def ended(name, executions):
        lines = map(json.loads, run(ringtap, "stats", "--json", scratch).splitlines())
        found = (it for it in lines if it.get("kernel_id") == name)
        return next((it for it in found if it["executions"] == executions), None)

    with Process(sys.executable, "-c", SERVER, env={"RINGTAP_DIR": str(scratch)}) as server:
        port = wait_until("it listens", lambda: re.search(r"127.0.0.1:(\d+) ", server.stderr()))
        for name in ("decorated", "async_decorated", "block", "async_block"):
            started = time.monotonic_ns()
            assert get(f"/{name}") == b"token " * 3
            elapsed = time.monotonic_ns() - started
            total_ns = ended(name, 1)["total_ns"]
            print(f"{name}: recorded {total_ns / 1e6:.1f} ms of the client's {elapsed / 1e6:.1f}")
            assert 149e6 <= total_ns <= elapsed
            with pytest.raises(http.client.IncompleteRead):
                get(f"/{name}?fails")
            assert [ended(name, 2)[key] for key in ("failed", "in_flight")] == [1, 0]


@pytest.fixture
def with_torch(scratch, tmp_path):
    """Runs a program in the Python that has PyTorch. The package's one wheel suits that too."""
    shutil.copytree(Path(package.__file__).parent, tmp_path / "ringtap")

    def run_program(program, **env):
        (tmp_path / "main.py").write_text(program)
        env["RINGTAP_DIR"] = str(scratch)
        return json.loads(run(TOOLS / "torch/bin/python", tmp_path / "main.py", env=env))

    return run_program


COMPILED = """
import json, sys, types, torch, ringtap

def work(x):
    x = x @ x
    if breaks:
        torch._dynamo.graph_break()
    return x + 1

def bare(x):
    x = x.sin()
    x = work(x)
    return x.cos()

def timer(x):
    x = x.sin()
    with tracer.time("k"):
        x = work(x)
    return x.cos()

def span(x):
    x = x.sin()
    with tracer.span("k", "gpu0"), outer.child("child"):
        x = work(x)
    return x.cos()

def named_span(x):
    x = x.sin()
    with tracer.span("k", attributes={"a": 1}) as it, it.child("child"):
        it.set_attribute("shape", x.shape)
        x = work(x)
        it.record_event("done")
        outer.set_attribute("seen", True)
    return x.cos()

def finished_span(x):
    x = x.sin()
    it = tracer.span("k")
    x = work(x)
    it.finish()
    return x.cos()

def by_id(x):
    x = x.sin()
    it = tracer.start_span("request", "k")
    x = work(x)
    tracer.finish_span(it)
    return x.cos()

def decorated(x):
    x = x.sin()
    x = timed_work(x)
    return x.cos()

def compiled(model):
    graphs = []
    def backend(graph, _):
        graphs.append([str(it.target) for it in graph.graph.nodes if it.op.startswith("call")])
        return graph.forward
    function = torch.compile(model, backend=backend, fullgraph=not breaks)
    for number in range(3):
        assert torch.equal(function(torch.ones(2, 2)), bare(torch.ones(2, 2)))
        # An import must not cause a recompilation.
        sys.modules[f"new{len(sys.modules)}"] = types.ModuleType("new")
    return graphs

found = {}
for enable in ("on", "off"):
    tracer = ringtap.Tracer(enable=enable)
    outer = tracer.span("outer")
    timed_work = tracer.time("k")(work)
    for breaks in (False, True):
        models = [bare, timer, span, finished_span, by_id, decorated, tracer.time("k")(bare)]
        for model in models + [named_span] * (not breaks):
            torch._dynamo.reset()
            found.setdefault(str(breaks), []).append(compiled(model))
    breaks = False
    # More functions than PyTorch's limit of recompilations for one.
    many = [tracer.time("k")(eval("lambda x: bare(x)")) for _ in range(12)]
    assert all(len(compiled(model)) == 1 for model in many)
    assert tracer.metrics("k").executions == 0
    with tracer.time("around"):
        compiled(timer)
    assert tracer.metrics("around").executions == (enable == "on")
    outer.set_attribute("loss", torch.tensor(0.5, requires_grad=True))
    outer.finish()
# With `as` and a graph break, the function itself runs in eager mode. It must still be right.
breaks = True
compiled(named_span)
print(json.dumps(found))
"""


def test_timers_and_spans_do_not_change_what_torch_compiles(ringtap, scratch, with_torch):
    found = with_torch(COMPILED)
    whole, broken = found["False"], found["True"]
    assert len(whole[0]) == 1 and whole == [whole[0]] * 16
    assert len(broken[0]) > 1 and broken == [broken[0]] * 14
    exported = json.loads(run(ringtap, "trace", "export", "--format=zipkin", scratch))
    assert [(it["name"], it["tags"]["loss"]) for it in exported] == [("outer", "0.5")]


PROCESS_WIDE = """
import json, os, torch, ringtap

def work(x):
    x = x @ x
    if breaks:
        torch._dynamo.graph_break()
    return x + 1

def bare(x):
    return work(x.sin()).cos()

def timer(x):
    x = x.sin()
    with ringtap.time("k"):
        x = work(x)
    return x.cos()

def marked(x):
    x = x.sin()
    ringtap.mark("m")
    ringtap.global_tracer().mark("m")
    x = work(x)
    ringtap.record_value("loss", x)
    ringtap.global_tracer().record_value("loss", x)
    return x.cos()

def kernel_span(x):
    x = x.sin()
    with ringtap.global_tracer().kernel_span("k"), outer.kernel_child("child"):
        x = work(x)
    return x.cos()

def inspected(x):
    x = x.sin()
    it = ringtap.global_tracer().span("k", parent=outer.traceparent)
    assert isinstance(it, ringtap.Span) and isinstance(outer, ringtap.Span)
    it.kernel_child("child").finish()
    return work(x).cos()

def decorated(x):
    return timed_work(x.sin()).cos()

def scoped(x):
    x = x.sin()
    with ringtap.span("k"), ringtap.global_tracer().scoped_span("child", "gpu0"):
        ringtap.current_span().set_attribute("shape", x.shape)
        x = work(x)
    return x.cos()

def scoped_call(x):
    return scoped_work(x.sin()).cos()

def named_scope(x):
    with ringtap.span("k", attributes={"x": x}) as it:
        it.record_event("started")
        return work(x.sin()).cos()

def outside_scope(x):
    with shared_scope:
        return work(x.sin()).cos()

@ringtap.span("k")
def scoped_steps(x):
    yield x.sin()

def scoped_generator(x):
    (x,) = scoped_steps(x)
    return work(x).cos()

def compiled(model):
    graphs = []
    def backend(graph, _):
        graphs.append([str(it.target) for it in graph.graph.nodes if it.op.startswith("call")])
        return graph.forward
    torch._dynamo.reset()
    function = torch.compile(model, backend=backend, fullgraph=not breaks)
    for _ in range(2):
        assert torch.equal(function(torch.ones(2, 2)), bare(torch.ones(2, 2)))
    return graphs

outer = ringtap.Tracer(enable="off").span("outer")
timed_work = ringtap.time("k")(work)
models = [bare, timer, marked, kernel_span, inspected, decorated, ringtap.time("k")(bare)]
shared_scope = ringtap.span("k")
scoped_work = shared_scope(work)
models += [scoped, scoped_call, scoped_generator, shared_scope(bare)]
found = []
for breaks in (False, True):
    found.append([compiled(model) for model in models + [named_scope] * (not breaks)])
assert os.listdir(os.environ["RINGTAP_DIR"]) == []
with ringtap.span("around") as around:
    assert compiled(scoped) == found[1][0]
    assert [it["name"] for it in ringtap.read_traces()[0].spans] == ["around"]
    # These two functions run in eager mode, as the manual says. They must still be right.
    compiled(named_scope)
    compiled(outside_scope)
    assert ringtap.current_span() is around
with ringtap.time("around"):
    compiled(timer)
    ringtap.record_value("loss", torch.tensor([0.5]))
print(json.dumps(found))
"""


def test_the_process_wide_ring_does_not_change_what_torch_compiles(scratch, with_torch):
    whole, broken = with_torch(PROCESS_WIDE)
    assert len(whole[0]) == 1 and whole == [whole[0]] * 12
    assert len(broken[0]) > 1 and broken == [broken[0]] * 11
    assert [(it.kernel_id, it.executions) for it in package.read_kernels(scratch)] == [
        ("around", 1)
    ]


LOADER = """
import torch, ringtap
tracer = ringtap.Tracer()

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return int(tracer.emit("custom", "item", index))

loader = torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork")
print(sum(int(written) for _ in range(20) for written in loader))
"""


def test_dataloader_workers_get_rings_in_every_epoch(ringtap, scratch, with_torch):
    assert with_torch(LOADER, RINGTAP_BUDGET="32M") == 80
    assert [it["exit_code"] for it in infos(ringtap, scratch)] == [0] * 41


RANKS = """
import contextlib, torch, ringtap

def main(rank):
    with ringtap.Writer("rank"):
        raise MemoryError("CUDA out of memory")

if __name__ == "__main__":
    with contextlib.suppress(torch.multiprocessing.ProcessRaisedException):
        torch.multiprocessing.spawn(main)
    print("null")
"""


def test_a_rank_that_torch_spawned_records_its_exception(ringtap, scratch, with_torch):
    with_torch(RANKS)
    (info,) = infos(ringtap, scratch)
    assert info["exit_code"] == 1 and info["exception"].startswith("MemoryError: CUDA")
