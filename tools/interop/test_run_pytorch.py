"""Unchanged PyTorch jobs on gloo under `ringtap run`. Their Python lacks ringtap's package."""

import json
import os
import re
import signal

import pytest

from launched import TORCH, launch, nvtx_headers, recorded, variables
from support import Process, run, wait_until

PYTHON = TORCH / "python"
PRELUDE = """
import gc, json, os, signal, sys, time, torch, torch.distributed as dist
from pathlib import Path
OUT = Path(sys.argv[1])
def report(value):
    (OUT / f"rank{dist.get_rank()}.part").write_text(json.dumps(value))
    (OUT / f"rank{dist.get_rank()}.part").rename(OUT / f"rank{dist.get_rank()}.json")
def wait_for(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
"""


class Job:
    """A program, and the directory in which its ranks leave their reports."""

    def __init__(self, directory, text):
        self.out = directory
        self.script = directory / "main.py"
        self.script.write_text(PRELUDE + text)

    def torchrun(self, *flags):
        address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return [TORCH / "torchrun", *address, "--nproc-per-node=2", *flags, self.script, self.out]

    def alone(self):
        return [PYTHON, self.script, self.out]

    def report(self, rank):
        path = self.out / f"rank{rank}.json"
        return json.loads(path.read_text()) if path.exists() else None


def calls(ring, *keys):
    return [tuple(it[key] for key in keys) for it in ring.of_type("collective")]


TRAINING = """
import torch.distributed._functional_collectives as functional
from torch._dynamo.utils import counters

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
layers = [torch.nn.Linear(256, 512), torch.nn.BatchNorm1d(512), torch.nn.Linear(512, 512)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), bucket_cap_mb=0.3)
optimizer = torch.optim.AdamW(model.parameters())
losses = []
for step in range(6):
    optimizer.zero_grad()
    loss = model(torch.randn(8, 256)).square().mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item().hex())

ones = lambda count=4: torch.ones(count)
pair = dist.new_group([0, 1])
last = dist.new_group([1])
dist.barrier()
dist.send(ones(), 1) if rank == 0 else dist.recv(ones(), 0)
dist.monitored_barrier()
dist.all_gather([ones(), ones()], ones())
dist.all_to_all_single(ones(), ones(), group=pair)
dist.reduce(ones(), 0)
dist.gather(ones(), [ones(), ones()] if rank == 0 else None)
dist.scatter(ones(), [ones(), ones()] if rank == 0 else None)
with torch.inference_mode():
    dist.all_reduce(ones(5), async_op=True).wait()
if rank == 1:
    dist.all_reduce(ones(6), group=last)
    try:
        dist.broadcast(ones().to_sparse(), 0)
    except RuntimeError:
        pass

def whole(tensor):
    return functional.all_reduce(tensor + 1, "sum", pair) * 2

def broken(tensor):
    work = dist.all_reduce(tensor.add_(1), async_op=True)
    work.wait()
    optimizer.step()
    return tensor * 2

for _ in range(2):
    losses.append(torch.compile(whole, backend="aot_eager", fullgraph=True)(ones(7)).sum().item())
    losses.append(torch.compile(broken, backend="eager")(ones(9)).sum().item())

entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
report({
    "losses": losses + [it.sum().item().hex() for it in model.parameters()],
    "graphs": [counters["stats"]["unique_graphs"], counters["stats"]["calls_captured"]],
    "has_package": any(os.path.isdir(f"{entry}/ringtap") for entry in sys.path),
    "flight_recorder": [
        [it["profiling_name"].split(":")[1], it["process_group"][0], it["collective_seq_id"]]
        for it in entries
    ],
})
dist.destroy_process_group()
"""


def test_ddp_matches_the_flight_recorder_and_keeps_its_loss(ringtap, scratch, tmp_path):
    job = Job(tmp_path, TRAINING)
    with Process(*job.torchrun(), env=variables(scratch)) as bare:
        bare.finish()
    expected = [job.report(rank) for rank in range(2)]
    with launch(ringtap, scratch, "--", *job.torchrun()) as launched:
        launched.finish()
        summary = launched.stderr()
    assert [job.report(rank) for rank in range(2)] == expected
    assert not expected[0]["has_package"] and expected[0]["graphs"][0] >= 2
    assert "is not recorded" not in summary and "2 processes recorded" in summary

    rings = recorded(ringtap, scratch)
    assert [(it.info["rank"], it.info["world_size"]) for it in rings] == [(0, 2), (1, 2)]
    for rank, ring in enumerate(rings):
        found = calls(ring, "name", "group", "sequence", "status")
        # The Flight Recorder has no entry for these on gloo, nor for a call that was refused.
        unlisted = ("send", "recv", "monitored_barrier")
        listed = [list(it[:3]) for it in found if it[0] not in unlisted and it[3] == "ok"]
        assert listed == expected[rank]["flight_recorder"] and len(listed) > 25
        assert [it[0] for it in found if it[3] != "ok"] == ["broadcast"] * rank
        assert ring.open() == [] and ring.kernels["AdamW.step"]["executions"] == 8
        sizes = calls(ring, "name", "bytes", "peer")
        assert {("all_reduce", 4 * count, None) for count in (5, 7, 9)} <= set(sizes)
        assert (("send", "recv")[rank], 16, 1 - rank) in sizes
        assert ("scatter", 16, None) in sizes and ("barrier", 0, None) in sizes

    parameters = 256 * 512 + 512 * 512 + 4 * 512
    assert rings[0].kernels["all_reduce"]["message_bytes"] == 4 * (6 * parameters + 5 + 14 + 18)
    groups = [(it["group"], it["members"], it["rank_in_group"]) for it in rings[1].of_type("group")]
    assert groups == [("0", [0, 1], 1), ("1", [0, 1], 1), ("2", [1], 0)]


HANG = """
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(4))
report(os.getpid())
if dist.get_rank() == 0:
    dist.all_reduce(torch.ones(8))
signal.pause()
"""


def test_the_open_collective_is_in_the_file_after_kill_9(ringtap, scratch, tmp_path):
    job = Job(tmp_path, HANG)
    with launch(ringtap, scratch, *job.torchrun()) as launched:
        pid = wait_until("both have begun", lambda: job.report(1) and job.report(0))
        try:
            wait_until("it waits", lambda: recorded(ringtap, scratch)[0].open())
        finally:
            os.kill(pid, signal.SIGKILL)
        assert launched.wait() == 1
        summary = launched.stderr().partition("ringtap: the command exited with code 1")[2]
    # torchrun's own exception only reports the rank's, so it has no ring.
    waiting, late = recorded(ringtap, scratch)
    assert calls(waiting, "sequence", "bytes", "status") == [(1, 16, "ok"), (2, 32, "open")]
    assert calls(late, "sequence", "status") == [(1, "ok")]
    assert "(MainThread) was in all_reduce #2 of group 0 for at least" in summary
    assert summary.index("rank 0 (") < summary.index("rank 1 (")


PENDING_AT_EXIT = """
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(4))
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


RESTART = """
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
rank = int(os.environ["RANK"])
store = f"file://{OUT}/store{attempt}"
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
# The first rank must live to see its peer's end.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.barrier()
if attempt == "0" and rank == 1:
    raise ValueError("bad batch")
dist.all_reduce(torch.ones(4))
dist.destroy_process_group()
"""


def test_an_exception_its_victim_and_the_restart_are_recorded(ringtap, scratch, tmp_path):
    job = Job(tmp_path, RESTART)
    with launch(ringtap, scratch, *job.torchrun("--max-restarts=1")) as launched:
        launched.finish()
        summary = launched.stderr().partition("ringtap: the command")[2]
    rings = {(it.info["attempt"], it.info["rank"]): it for it in recorded(ringtap, scratch)}
    assert set(rings) == {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert len({it.info["run"] for it in rings.values()}) == 1
    assert rings[0, 1].info["exception"].startswith("ValueError: bad batch\n")
    assert calls(rings[0, 0], "name", "status") == [("barrier", "ok"), ("all_reduce", "failed")]
    assert calls(rings[1, 0], "name", "status") == [("barrier", "ok"), ("all_reduce", "ok")]
    assert "of the first attempt exited with code 1\n    ValueError: bad batch\n" in summary
    assert summary.count("    all_reduce #2 of group 0 failed after ") == 1


SPAWNED = """
from torch.multiprocessing.reductions import StorageWeakRef

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1
    def __getitem__(self, _):
        torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
        return 0

class Counted(torch.Tensor):
    calls = []
    @classmethod
    def __torch_function__(cls, function, types, args=(), keywords=None):
        cls.calls.append(function.__name__)
        return super().__torch_function__(function, types, args, keywords)

class Failing(torch.optim.SGD):
    def step(self):
        super().step()
        raise OverflowError

def is_freed_after(use):
    tensor = torch.ones(4)
    storage = StorageWeakRef(tensor.untyped_storage())
    use(tensor)
    del tensor
    wait_for(storage.expired)

def main(rank):
    for generation in range(2):
        store = f"file://{OUT}/store{generation}"
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
        dist.all_reduce(torch.ones(4).as_subclass(Counted))
        assert "numel" not in Counted.calls
        if generation == 0:
            dist.destroy_process_group()
    is_freed_after(dist.all_reduce)
    is_freed_after(lambda tensor: dist.all_reduce(tensor, async_op=True))
    is_freed_after(lambda tensor: dist.reduce_scatter(torch.ones(4), [tensor] * 2, async_op=True))
    list(torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context="fork"))
    torch.optim.SGD([torch.ones(1, requires_grad=True)])
    try:
        Failing([torch.ones(1, requires_grad=True)]).step()
    except OverflowError:
        pass
    dist.barrier()
    dist.destroy_process_group()
    if rank == 1:
        wait_for((OUT / "done").exists)
        raise KeyError("in a spawned rank")
    (OUT / "done").touch()

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""


def test_spawned_ranks_free_their_tensors_and_their_workers_are_children(
    ringtap, scratch, tmp_path
):
    with launch(ringtap, scratch, *Job(tmp_path, SPAWNED).alone()) as launched:
        assert launched.wait() == 1 and "KeyError: 'in a spawned rank'" in launched.stderr()
    first, second, *others = recorded(ringtap, scratch)
    assert [it.info["rank"] for it in (first, second)] == [0, 1]
    assert second.info["exception"].startswith("KeyError: 'in a spawned rank'")
    assert calls(first, "group_generation", "sequence", "status") == [
        (0, 1, "ok"),
        *((1, sequence, "ok") for sequence in (1, 2, 3)),
        (1, 4, "unobserved"),
        (1, 6, "ok"),
    ]
    failing = first.kernels["Failing.step"]
    assert (failing["executions"], failing["failed"], failing["in_flight"]) == (1, 1, 0)
    workers = [it for it in others if it.counts() == {"SGD.step": 1}]
    assert sorted((it.info["child_of_rank"], it.info["parent_pid"]) for it in workers) == [
        (0, first.info["pid"]),
        (1, second.info["pid"]),
    ]
    assert all(it.info["rank"] is None for it in others)


MARKS_FIRST = """
import ctypes

def main(rank):
    dist.init_process_group("gloo", init_method=f"file://{OUT}/store", rank=rank, world_size=2)
    ctypes.CDLL(os.environ["MARKER"]).mark()
    dist.barrier()
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""


def test_a_spawned_rank_keeps_its_rank_if_nvtx_records_first(ringtap, scratch, tmp_path):
    source, marker = tmp_path / "marker.c", tmp_path / "marker.so"
    source.write_text('#include <nvtx3/nvToolsExt.h>\nvoid mark(void) { nvtxMarkA("first"); }')
    run("cc", "-shared", "-fPIC", "-isystem", nvtx_headers(), source, "-ldl", "-o", marker)
    command = Job(tmp_path, MARKS_FIRST).alone()
    with launch(ringtap, scratch, *command, env={"MARKER": str(marker)}) as launched:
        launched.finish()
    found = [(it.info["rank"], len(it.of_type("mark"))) for it in recorded(ringtap, scratch)]
    assert found == [(0, 1), (1, 1)]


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


ALONE = """
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if os.environ.get("BREAK"):
    del dist.ProcessGroup.unbox
tensor = torch.ones(2, requires_grad=True)
for _ in range(3):
    dist.all_reduce(tensor.detach())
    torch.optim.SGD([tensor]).step()
dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("flag", "kept"), [("--no-collectives", "SGD.step"), ("--no-optimizer", "all_reduce")]
)
def test_each_source_has_a_flag(ringtap, scratch, tmp_path, flag, kept):
    with launch(ringtap, scratch, flag, *Job(tmp_path, ALONE).alone()) as launched:
        launched.finish()
    assert [it.counts() for it in recorded(ringtap, scratch)] == [{kept: 3}]


SPARSE = """
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.sparse_coo_tensor([[1]], torch.ones(1, 4), (10_000_000, 4)))
dist.destroy_process_group()
"""


def test_a_sparse_tensor_counts_as_what_it_holds(ringtap, scratch, tmp_path):
    with launch(ringtap, scratch, *Job(tmp_path, SPARSE).alone()) as launched:
        launched.finish()
    assert calls(recorded(ringtap, scratch)[0], "bytes") == [(8 + 4 * 4,)]


REFUSED = """
dist.init_process_group("gloo")
ones = torch.ones(4)
dist.reduce_scatter(ones.clone(), [ones, ones])
try:
    dist.reduce_scatter(ones.clone(), [ones, ones, ones])
except RuntimeError:
    pass
dist.all_reduce(ones)
entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
report(entries[-1]["collective_seq_id"])
dist.destroy_process_group()
"""


def test_a_refused_call_gives_back_all_of_its_numbers(ringtap, scratch, tmp_path):
    job = Job(tmp_path, REFUSED)
    with launch(ringtap, scratch, *job.torchrun()) as launched:
        launched.finish()
    assert calls(recorded(ringtap, scratch)[0], "name", "sequence", "status") == [
        ("reduce_scatter", 1, "ok"),
        ("reduce_scatter", 3, "failed"),
        ("all_reduce", job.report(0), "ok"),
    ]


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
entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
report(entries[-1]["collective_seq_id"])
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
