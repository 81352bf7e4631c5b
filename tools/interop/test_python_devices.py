"""Devices from Python, as the independent decoder finds them."""

import copy
import pickle
import sys
import threading
import time

import numpy
import pytest

import ringtap as package
from support import run
from test_python_decoder import DECODER, has, lines
from test_python_frameworks import with_torch  # noqa: F401


@pytest.fixture
def kernels(scratch):
    with package.Kernels("ring", dir=scratch) as kernels:
        yield kernels


def devices(ring):
    return lines(*DECODER, "--timeline", ring)[-1]["devices"]


def launches(ring):
    """Each execution's name, stream, bytes and status."""
    found = [it for device in devices(ring) for it in device["executions"]]
    return [(it["name"], it["stream"], it["bytes"], it["status"]) for it in found]


def test_each_kind_of_work_and_each_way_to_end_it(kernels):
    device = kernels.device("npu:0")
    device.report_starts()
    device.record_allocation(100)
    device.record_deallocation(30)
    copied = device.copy(1, "device_to_host", numpy.int64(64))
    copied.finish_between(0, 1500.4)
    copied.finish(False)
    thread = threading.Thread(target=device.fill(2, 8).finish, args=[False])
    thread.start()
    thread.join()
    device.launch(0, "refused").refuse()
    device.launch(0, "given up").finish_unobserved()
    device.launch(0, "collected")
    running, queued = device.launch(0, "matmul"), device.launch(0, "matmul")
    running.running()
    assert isinstance(device, package.Device) and isinstance(queued, package.Launch)
    assert launches(kernels.path) == [
        ("copy_device_to_host", 1, 64, "ok"),
        ("fill_memory", 2, 8, "failed"),
        ("refused", 0, 0, "failed"),
        ("given up", 0, 0, "unobserved"),
        ("collected", 0, 0, "unobserved"),
        ("matmul", 0, 0, "running"),
        ("matmul", 0, 0, "launched"),
    ]
    (found,) = devices(kernels.path)
    has(found, name="npu:0", reports_starts=True)
    has(found["kernels"]["copy_device_to_host"], executions=1, total_ns=1500, bytes=64)
    assert kernels.metrics("npu:0 memory").bytes_in_use == 70
    assert kernels.metrics("matmul").in_flight == 2


def test_times_are_on_the_devices_clock_once_it_is_aligned(kernels):
    device = kernels.device("npu:0")
    launch = device.launch(0, "matmul")
    device.align_clock(5_000_000_000)
    aligned_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    time.sleep(0.01)
    launch.running_since(5_002_000_000)
    (running,) = devices(kernels.path)[0]["executions"]
    wait_ns = running["start"] - running["launched"]
    assert 2_000_000 <= wait_ns <= 2_100_000 + aligned_ns - launch.launched_ns
    launch.finish_between(5_002_000_000, 5_002_000_700)
    has(devices(kernels.path)[0]["executions"][0], start=running["start"], duration=700)


def test_a_bad_call_records_nothing(kernels):
    device = kernels.device("npu:0")
    with pytest.raises(ValueError, match='"up" is not a direction: use one of host_to_device, '):
        device.copy(0, "up", 1)
    with pytest.raises(OverflowError):
        device.launch(-1, "matmul")
    with pytest.raises(TypeError):
        device.launch("matmul", 0)
    launch = device.fill(0, 1)
    with pytest.raises(ValueError, match="nanoseconds"):
        launch.finish_between(0, float("nan"))
    assert launches(kernels.path) == [("fill_memory", 0, 1, "launched")]


def test_a_copy_records_and_a_pickle_does_not(kernels):
    device = kernels.device("npu:0")
    copies = (copy.deepcopy(device), pickle.loads(pickle.dumps(device)), copy.copy(device))
    for stream, it in enumerate(copies):
        it.launch(stream, "matmul").finish()
    assert [stream for _, stream, *_ in launches(kernels.path)] == [0, 2]


def test_a_device_does_not_keep_a_closed_ring_open(kernels):
    device, ring = kernels.device("npu:0"), kernels.path
    kernels.close()
    device.launch(0, "matmul").finish()
    assert package.read_status(ring)[0].writer == "exited"
    assert launches(ring) == []


FORKS = """
import os, ringtap

device = ringtap.device("npu:0")
launch = device.launch(0, "parent's")
for has_own_device in (False, True):
    if (child := os.fork()) == 0:
        launch.finish(False)
        device.launch(0, "inherited").finish()
        if has_own_device:
            ringtap.device("npu:0").launch(0, "own").finish()
            device.launch(0, "inherited").finish()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
launch.finish()
print(child)
"""


def test_a_device_records_nothing_in_a_forked_child(scratch):
    env = {"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"}
    child = run(sys.executable, "-c", FORKS, env=env).strip()
    assert sorted(it.name for it in scratch.glob("ring*")) == ["ring", f"ring-{child}"]
    assert launches(scratch / "ring") == [("parent's", 0, 0, "ok")]
    assert launches(scratch / f"ring-{child}") == [("own", 0, 0, "ok")]


COMPILED = """
import json, torch, ringtap

def work(x):
    x = x @ x
    if breaks:
        torch._dynamo.graph_break()
    return x + 1

def bare(x):
    return work(x.sin()).cos()

def launched(x):
    x = x.sin()
    device.record_allocation(16)
    launch = device.launch(0, "inner")
    x = work(x)
    launch.finish()
    return x.cos()

def block(x):
    x = x.sin()
    with ringtap.cuda_timed("inner"):
        x = work(x)
    return x.cos()

timed_work = ringtap.cuda_timed("inner")(work)

def decorated(x):
    return timed_work(x.sin()).cos()

def compiled(model):
    graphs = []
    def backend(graph, _):
        graphs.append([str(it.target) for it in graph.graph.nodes if it.op.startswith("call")])
        return graph.forward
    torch._dynamo.reset()
    function = torch.compile(model, backend=backend, fullgraph=not breaks)
    assert torch.equal(function(torch.ones(2, 2)), bare(torch.ones(2, 2)))
    return graphs

device = ringtap.device("npu:0")
found = []
with ringtap.cuda_timed("around"):
    for breaks in (False, True):
        found.append([compiled(model) for model in (bare, launched, block, decorated)])
print(json.dumps(found))
"""


def test_devices_and_cuda_timers_do_not_change_what_torch_compiles(scratch, with_torch):  # noqa: F811
    whole, broken = with_torch(COMPILED, RINGTAP_NAME="ring")
    assert len(whole[0]) == 1 and whole == [whole[0]] * 4
    assert len(broken[0]) > 1 and broken == [broken[0]] * 4
    assert launches(scratch / "ring") == []
    assert [it.kernel_id for it in package.read_kernels(scratch / "ring")] == ["around"]
