"""What `ringtap run` records of unchanged PyTorch jobs."""

import os
import signal

import pytest

from launched import launch, nvtx_headers, recorded, variables
from support import Process, run, wait_until
from torch_job import ALONE, Job, calls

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

report({
    "losses": losses + [it.sum().item().hex() for it in model.parameters()],
    "graphs": [counters["stats"]["unique_graphs"], counters["stats"]["calls_captured"]],
    "has_package": any(os.path.isdir(f"{entry}/ringtap") for entry in sys.path),
    "flight_recorder": [
        [it["profiling_name"].split(":")[1], it["process_group"][0], it["collective_seq_id"]]
        for it in flight_recorder()
    ],
})
# PyTorch alone can abort at exit unless the group's threads have ended, and DDP would keep them.
del model, loss
gc.collect()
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
report(flight_recorder()[-1]["collective_seq_id"])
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
