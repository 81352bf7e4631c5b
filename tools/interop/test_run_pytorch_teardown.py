"""A job whose gloo threads are slow to let go of their tensors ends as it does without the hooks.

In these jobs, gloo's threads free only tensors that C++ made. So they need Python's lock only if
the hooks have seen those tensors.
"""

from pathlib import Path

import pytest

from launched import launch, recorded, variables
from support import Process, run
from torch_job import PYTHON, calls

START = """
import torch, torch.distributed as dist
# If DDP were the first to import this, its default arguments would keep the group for good.
import torch._dynamo

def broadcast():
    # DDP broadcasts its parameters with this call, which copies them to one tensor.
    dist._broadcast_coalesced(dist.group.WORLD, [torch.ones(4), torch.ones(4)], 1 << 20, 0)

def model_on(group):
    layer = torch.nn.Linear(8, 8)
    layer.register_buffer("first", torch.ones(2))
    layer.register_buffer("second", torch.ones(2))
    return torch.nn.parallel.DistributedDataParallel(layer, process_group=group)

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
"""
FREES_ITS_MODEL = """
model = model_on(None)
dist.destroy_process_group()
del model
"""
FREES_A_SUBGROUPS_MODEL = """
group = dist.new_group()
model = model_on(group)
dist.destroy_process_group(group)
del group, model
"""
USES_ITS_MODEL_AFTERWARDS = """
model = model_on(None)
dist.destroy_process_group()
# This broadcasts the buffers.
with torch.no_grad():
    model(torch.ones(8))
del model
"""
#: Gloo cuts the output into views, which are the value of the collective's future.
GATHERS = """
broadcast()
operators = torch.ops._c10d_functional
output = operators.wait_tensor(operators.all_gather_into_tensor(torch.ones(4, 4).t(), 1, "0"))
view = output[:1]
"""
#: This handler runs after those of the hooks, and before `weakref`'s, which removes their kernels.
EARLY_EXIT_HANDLER = """
import atexit, time, weakref
weakref.finalize(atexit, int)
atexit.register(lambda: (broadcast(), time.sleep(0.02)))
"""
PROGRAMS = {
    "exits": START + "broadcast()",
    "frees its model": START + FREES_ITS_MODEL,
    "frees a subgroup's model": START + FREES_A_SUBGROUPS_MODEL,
    "uses its model afterwards": START + USES_ITS_MODEL_AFTERWARDS,
    "gathers": START + GATHERS,
    "has an exit handler": EARLY_EXIT_HANDLER + START + "broadcast()",
}


@pytest.fixture
def with_slow_gloo(tmp_path):
    """The start of a command that runs a Python program with slow gloo threads."""
    library = tmp_path / "slow_gloo.so"
    run("cc", "-shared", "-fPIC", Path(__file__).with_name("slow_gloo.c"), "-ldl", "-o", library)
    return ["env", f"LD_PRELOAD={library}", PYTHON, "-c"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_job_ends_as_before(ringtap, scratch, with_slow_gloo, name):
    with Process(*with_slow_gloo, PROGRAMS[name], env=variables(scratch)) as bare:
        assert "gloo is slow" in bare.finish()
    with launch(ringtap, scratch, *with_slow_gloo, PROGRAMS[name]) as launched:
        assert "gloo is slow" in launched.finish()
    assert ("broadcast", "ok") in calls(recorded(ringtap, scratch)[0], "name", "status")


def test_a_job_also_ends_as_before_once_the_hooks_are_off(ringtap, scratch, with_slow_gloo):
    program = START + "del dist.ProcessGroup.unbox\nbroadcast()"
    with launch(ringtap, scratch, *with_slow_gloo, program) as launched:
        assert "gloo is slow" in launched.finish()
        assert "is not recorded" in launched.stderr()
