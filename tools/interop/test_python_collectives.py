"""Collectives from Python, as the independent decoder finds them."""

import asyncio
import copy
import gc
import pickle
import sys
import threading

import numpy
import pytest

import ringtap as package
from support import documented, run
from test_python_decoder import DECODER, lines
from test_python_frameworks import with_torch  # noqa: F401


@pytest.fixture
def kernels(scratch):
    with package.Kernels("ring", dir=scratch) as kernels:
        yield kernels


def recorded(ring):
    """Each collective's operation, group, sequence number, peer, bytes and status."""
    *threads, _ = lines(*DECODER, "--timeline", ring)
    found = [it for thread in threads for it in thread["finished"] + thread["open"]]
    keys = ("group", "sequence", "peer", "bytes", "status")
    return [
        (it["name"], *(it["collective"][key] for key in keys))
        for it in sorted(found, key=lambda it: it["start"])
        if it["collective"]
    ]


def groups(ring):
    found = lines(*DECODER, "--timeline", ring)[-1]["groups"]
    return [(it["name"], it["rank"], it["size"], it["members"]) for it in found]


def test_the_documented_example(scratch):
    (example,) = documented("docs/collectives.md", "python")
    run(sys.executable, "-c", example, env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"})
    assert groups(scratch / "ring") == [("world", 1, 4, [0, 1, 2, 3]), ("pipeline", 0, 2, [])]
    assert recorded(scratch / "ring") == [
        ("all_reduce", "world", 1, None, 4096, "ok"),
        ("send", "pipeline", 1, 1, 512, "ok"),
        ("recv", "pipeline", 1, None, 512, "ok"),
    ]


def test_each_way_to_end_a_collective(kernels):
    group = kernels.group("g", 0, [4, 6])
    with pytest.raises(ConnectionError), group.collective("raises", 1):
        raise ConnectionError
    with pytest.raises(asyncio.CancelledError), group.collective("cancelled"):
        raise asyncio.CancelledError
    with group.collective("early") as entered:
        entered.finish_unobserved()
    entered.finish(False)
    thread = threading.Thread(target=group.receive(1, 2).finish, args=[False])
    thread.start()
    thread.join()
    group.collective("collected")
    gc.collect()
    pending = group.collective("pending")
    assert isinstance(pending, package.Collective)
    assert recorded(kernels.path) == [
        ("raises", "g", 1, None, 1, "failed"),
        ("cancelled", "g", 2, None, 0, "failed"),
        ("early", "g", 3, None, 0, "unobserved"),
        ("recv", "g", 1, 1, 2, "failed"),
        ("collected", "g", 4, None, 0, "failed"),
        ("pending", "g", 5, None, 0, "open"),
    ]


def test_numpys_numbers_are_accepted_and_a_bad_call_takes_no_number(kernels):
    kernels.group("sized", numpy.int32(1), numpy.int64(3))
    group = kernels.group("listed", 1, numpy.arange(2))
    with pytest.raises(OverflowError):
        group.collective("all_reduce", -1)
    with pytest.raises(TypeError):
        kernels.group("text", 0, "01")
    group.collective("all_reduce", numpy.uint64(8)).finish()
    assert groups(kernels.path) == [("sized", 1, 3, []), ("listed", 1, 2, [0, 1])]
    assert recorded(kernels.path) == [("all_reduce", "listed", 1, None, 8, "ok")]


def test_a_copy_shares_the_numbering_and_a_pickle_records_nothing(kernels):
    group = kernels.group("g", 0, 2)
    for it in (group, copy.deepcopy(group), pickle.loads(pickle.dumps(group)), copy.copy(group)):
        with it.collective("barrier"):
            pass
    assert [sequence for _, _, sequence, *_ in recorded(kernels.path)] == [1, 2, 3]


def test_a_group_does_not_keep_a_closed_ring_open(kernels):
    group, ring = kernels.group("g", 0, 2), kernels.path
    kernels.close()
    group.collective("barrier").finish()
    assert package.read_status(ring)[0].writer == "exited"
    assert recorded(ring) == []


FORKS = """
import os, ringtap

world = ringtap.group("world", 0, 2)
entered = world.collective("all_reduce")
for has_own_group in (False, True):
    if (child := os.fork()) == 0:
        entered.finish(False)
        world.collective("inherited").finish()
        if has_own_group:
            ringtap.group("own", 0, 1).collective("barrier").finish()
            world.collective("inherited").finish()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
entered.finish()
print(child)
"""


def test_a_group_records_nothing_in_a_forked_child(scratch):
    env = {"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"}
    child = run(sys.executable, "-c", FORKS, env=env).strip()
    assert sorted(it.name for it in scratch.glob("ring*")) == ["ring", f"ring-{child}"]
    assert recorded(scratch / "ring") == [("all_reduce", "world", 1, None, 0, "ok")]
    assert recorded(scratch / f"ring-{child}") == [("barrier", "own", 1, None, 0, "ok")]


COMPILED = """
import json, torch, ringtap

def work(x):
    x = x @ x
    if breaks:
        torch._dynamo.graph_break()
    return x + 1

def bare(x):
    return work(x.sin()).cos()

def block(x):
    x = x.sin()
    with world.collective("all_reduce", 16), world.receive(None, 16):
        x = work(x)
    return x.cos()

def asynchronous(x):
    x = x.sin()
    sending = world.send(1, 16)
    x = work(x)
    sending.finish()
    return x.cos()

def added(x):
    x = x.sin()
    ringtap.global_tracer().group("inner", 0, 2)
    with ringtap.group("inner", 0, [0, 1]).collective("barrier"):
        x = work(x)
    return x.cos()

def compiled(model):
    graphs = []
    def backend(graph, _):
        graphs.append([str(it.target) for it in graph.graph.nodes if it.op.startswith("call")])
        return graph.forward
    torch._dynamo.reset()
    function = torch.compile(model, backend=backend, fullgraph=not breaks)
    assert torch.equal(function(torch.ones(2, 2)), bare(torch.ones(2, 2)))
    return graphs

world = ringtap.group("world", 0, 2)
found = []
with world.collective("around"):
    for breaks in (False, True):
        found.append([compiled(model) for model in (bare, block, asynchronous, added)])
print(json.dumps(found))
"""


def test_collectives_do_not_change_what_torch_compiles(scratch, with_torch):  # noqa: F811
    whole, broken = with_torch(COMPILED, RINGTAP_NAME="ring")
    assert len(whole[0]) == 1 and whole == [whole[0]] * 4
    assert len(broken[0]) > 1 and broken == [broken[0]] * 4
    assert groups(scratch / "ring") == [("world", 0, 2, [])]
    assert recorded(scratch / "ring") == [("around", "world", 1, None, 0, "ok")]
