"""The PyTorch hooks leave a job's exit, tensors and exceptions alone, or else turn off."""

import re

import pytest

from launched import launch, recorded, variables
from support import Process
from torch_job import ALONE, PYTHON, Job, calls

PENDING_AT_EXIT = """
dist.init_process_group("gloo")
# Without this reference gloo's thread could free the tensor, and PyTorch alone can abort on that.
first = dist.all_reduce(torch.ones(4), async_op=True)
first.wait()
if dist.get_rank() == 0:
    pending = [dist.all_reduce(torch.ones(1000), async_op=True) for _ in range(3)]
    pending.append(dist.irecv(torch.ones(4), 1))
    class Last:
        def __del__(self, open=open, path=OUT / "exiting"):
            open(path, "w").close()
    last = Last()
else:
    # This rank leaves once the other is shutting down, so those collectives fail during that.
    wait_for((OUT / "exiting").exists)
"""


def test_a_job_that_exits_with_collectives_pending_exits_as_before(ringtap, scratch, tmp_path):
    job = Job(tmp_path, PENDING_AT_EXIT)
    with Process(*job.torchrun(), env=variables(scratch)) as bare:
        status = bare.wait()
    (tmp_path / "exiting").unlink()
    with launch(ringtap, scratch, *job.torchrun()) as launched:
        assert launched.wait() == status == 0, launched.stderr()
    ring = recorded(ringtap, scratch)[0]
    assert [it["name"] for it in ring.open()] == ["all_reduce"] * 3 + ["recv"]
    assert ring.info["exit_code"] == 0


SWAPS = """
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
torch.__future__.set_swap_module_params_on_conversion(True)
layers = [torch.nn.Linear(4, 4, bias=False).requires_grad_(False) for _ in range(40)]
for layer in layers:
    group = dist.new_group([0])
    dist.broadcast(layer.weight, 0, group, async_op=True).get_future().wait()
    # This ends gloo's threads, so that only a hook could still refer to the tensor.
    dist.destroy_process_group(group)
    del group
    layer.to(torch.bfloat16)
torch.compile(lambda: layer.to(torch.float64), backend="eager")()
dist.destroy_process_group()
"""


def test_a_tensor_can_be_swapped_as_soon_as_its_collective_has_ended(ringtap, scratch, tmp_path):
    with launch(ringtap, scratch, *Job(tmp_path, SWAPS).alone()) as launched:
        launched.finish()
    assert calls(recorded(ringtap, scratch)[0], "status") == [("ok",)] * 40


MADE_IN_CPP = """
from torch.multiprocessing.reductions import StorageWeakRef

def reduced():
    # This operator makes its output in C++, so the hooks pin it.
    group = dist.new_group([0])
    operators = torch.ops._c10d_functional
    output = operators.wait_tensor(operators.all_reduce(torch.ones(4), "sum", group.group_name))
    view = output[:1]
    dist.destroy_process_group(group)
    return output, view

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
for _ in range(10):
    output, view = reduced()
    del view
    torch.utils.swap_tensors(output, torch.ones(4))
output, view = reduced()
storage = StorageWeakRef(output.untyped_storage())
del output, view
wait_for(storage.expired)

for _ in range(10):
    # C++ makes a view of a lone tensor.
    group, tensor = dist.new_group([0]), torch.ones(4)
    dist._broadcast_coalesced(group, [tensor], 1 << 20, 0)
    dist.destroy_process_group(group)
    del group
    torch.utils.swap_tensors(tensor, torch.ones(4))
dist.destroy_process_group()
"""


def test_a_tensor_that_cpp_made_can_be_swapped_and_is_freed(ringtap, scratch, tmp_path):
    with launch(ringtap, scratch, *Job(tmp_path, MADE_IN_CPP).alone()) as launched:
        launched.finish()
    assert calls(recorded(ringtap, scratch)[0], "status") == [("ok",)] * 21


CHAIN = """
import torch._dynamo
import torch.distributed._functional_collectives as functional
from _ringtap_hooks import completion, pins

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
tensor = torch.ones(4, requires_grad=True)
for _ in range(20):
    tensor = functional.all_reduce(tensor.sin(), "sum", dist.group.WORLD).wait()
dist.destroy_process_group()
with completion._poller.polling:
    completion.end_those_done()
    assert len(pins.pinned) >= 19
    del tensor
    pins.sweep()
    assert not pins.pinned
"""


def test_one_sweep_frees_all_the_pins_of_an_autograd_graph(ringtap, scratch, tmp_path):
    with launch(ringtap, scratch, *Job(tmp_path, CHAIN).alone()) as launched:
        launched.finish()


ON_A_DEVICE = """
from torch.multiprocessing.reductions import StorageWeakRef

# These stand in for a device's tensors, and for the results that NCCL's watchdog sets.
torch.Tensor.is_cpu = False
results = [torch.futures.Future() for _ in range(3)]
unused = iter(results)
dist.Work.get_future_result = lambda _: next(unused)

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
for _ in results:
    tensor = torch.ones(4)
    storage = StorageWeakRef(tensor.untyped_storage())
    dist.all_reduce(tensor, async_op=True).wait()
    del tensor
    wait_for(storage.expired)
SUCCESS, TIMEOUT = 0, 1
results[0].set_result(SUCCESS)
results[1].set_result(TIMEOUT)
dist.destroy_process_group()
"""


def test_on_a_device_the_result_ends_a_collective_and_no_tensor_is_kept(ringtap, scratch, tmp_path):
    with launch(ringtap, scratch, *Job(tmp_path, ON_A_DEVICE).alone()) as launched:
        launched.finish()
    found = calls(recorded(ringtap, scratch)[0], "sequence", "status")
    assert sorted(found) == [(1, "ok"), (2, "failed"), (3, "open")]


def test_ctrl_c_is_recorded_and_still_ends_python_with_sigint(ringtap, scratch, tmp_path):
    command = Job(tmp_path, ALONE + "raise KeyboardInterrupt").alone()
    with Process(*command, env=variables(scratch)) as bare:
        status = bare.wait()
    with launch(ringtap, scratch, *command) as launched:
        assert launched.wait() == (status if status >= 0 else 128 - status)
    assert recorded(ringtap, scratch)[0].info["exception"].startswith("KeyboardInterrupt")


ALARMS = """
import weakref

def on_alarm(*_):
    raise RuntimeError("time is up")

def reduce_until_alarm(seconds):
    held = Held()
    frames.add(held)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    while True:
        dist.all_reduce(tensor)

class Held: pass
frames, tensor = weakref.WeakSet(), torch.ones(4)
signal.signal(signal.SIGALRM, on_alarm)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(tensor)
gc.disable()
for count in range(300):
    try:
        reduce_until_alarm(0.0002 + count * 1e-6)
    except RuntimeError as error:
        assert str(error) == "time is up"
assert len(frames) == 0
dist.barrier()
report(flight_recorder()[-1]["collective_seq_id"])
dist.destroy_process_group()
"""


def test_a_signal_handlers_exception_within_a_hook_reaches_the_job(ringtap, scratch, tmp_path):
    job = Job(tmp_path, ALARMS)
    with launch(ringtap, scratch, "--quiet", *job.alone()) as launched:
        launched.finish()
        assert launched.stderr() == ""
    (ring,) = recorded(ringtap, scratch)
    assert ("barrier", job.report(0)) in calls(ring, "name", "sequence")
    assert ring.open() == []


def test_a_hook_that_fails_turns_off_with_one_notice(ringtap, scratch, tmp_path):
    command = Job(tmp_path, ALONE).alone()
    with launch(ringtap, scratch, "--quiet", *command, env={"BREAK": "1"}) as launched:
        launched.finish()
        (notice,) = launched.stderr().splitlines()
    assert re.match(r"ringtap: PyTorch \S+ is not recorded: AttributeError", notice)


@pytest.mark.parametrize("version", ["1.13.1", "2.13.0", "3.0.0", "unknown"])
def test_an_unknown_pytorch_gets_one_notice(ringtap, scratch, tmp_path, version):
    (tmp_path / "torch.py").write_text(f"__version__ = {version!r}")
    program = "import torch; print(torch.__version__)"
    env = {"PYTHONPATH": str(tmp_path)}
    with launch(ringtap, scratch, "--quiet", PYTHON, "-c", program, env=env) as launched:
        assert launched.finish() == f"{version}\n"
        (notice,) = launched.stderr().splitlines()
    assert notice.startswith(f"ringtap: PyTorch {version} is not recorded: ")
    assert list(scratch.iterdir()) == []
