"""Which of a Python program's processes are ranks, and what Python's readers say of ranks."""

import dataclasses
import json
import sys

import pytest

import ringtap as package
from support import Process, build, run, wait_until

METHODS = ["fork", "spawn", "forkserver"]

PROGRAM = """
import multiprocessing, os, subprocess, sys
import ringtap

def record(name):
    kernels = ringtap.Kernels(name)
    kernels.record_value("loss", 0.5)
    return kernels

def in_a_worker(target, *arguments):
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=target, args=arguments)
    worker.start()
    worker.join()
    assert worker.exitcode == 0

def be_rank(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    with record(f"rank{rank}"):
        in_a_worker(record, f"loader{rank}")

def with_children():
    in_a_worker(record, "early")
    with record("rank"):
        in_a_worker(record, "late")
        subprocess.run([sys.executable, __file__, "", "record", "started"], check=True)

def launch():
    with record("main"):
        for rank in range(2):
            in_a_worker(be_rank, rank)

if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])
"""


def launch(rings, tmp_path, method, function, **variables):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    run(sys.executable, program, method, function, env={"RINGTAP_DIR": str(rings), **variables})
    return {it.name: it for it in package.read_status(rings)}


def places(statuses):
    return {name: (it.rank, it.child_of_rank, it.world_size) for name, it in statuses.items()}


@pytest.mark.parametrize("method", METHODS)
def test_the_workers_and_subprocesses_of_a_rank_are_its_children(scratch, tmp_path, method):
    statuses = launch(scratch, tmp_path, method, "with_children", RANK="3", WORLD_SIZE="8")
    children = dict.fromkeys(["early", "late", "started"], (None, 3, 8))
    assert places(statuses) == {"rank": (3, None, 8), **children}
    assert len({it.run for it in statuses.values()}) == 1
    assert statuses["started"].parent_pid == statuses["rank"].pid


@pytest.mark.parametrize("method", METHODS)
def test_workers_that_set_their_own_rank_are_ranks_of_one_run(scratch, tmp_path, method):
    first, second = (launch(scratch / name, tmp_path, method, "launch") for name in "ab")
    assert places(first) == {
        "main": (None, None, None),
        "rank0": (0, None, 2),
        "rank1": (1, None, 2),
        "loader0": (None, 0, 2),
        "loader1": (None, 1, 2),
    }
    assert {it.run for it in first.values()} == {first["main"].run}
    assert second["rank0"].run != first["rank0"].run


def workload(rings, *arguments, **variables):
    program = build("--bin", "workload")
    return Process(program, *arguments, env={"RINGTAP_DIR": str(rings), **variables})


def test_each_reader_gives_the_rank(scratch):
    script = "fork{ RANK=0 ring:a work:1 fork{ ring:b work:9 } } fork{ RANK=1 ring:c work:2 }"
    with workload(scratch, "family", script, RINGTAP_RUN="r1") as job:
        job.finish()
    for found in [
        package.read_status(scratch),
        package.read_kernels(scratch),
        package.read_timeline(scratch),
        package.summarize(scratch),
        [it.kernels[0] for it in package.summarize(scratch)],
        package.summarize(scratch, merge=True)[0].values,
    ]:
        assert [(it.rank, it.child_of_rank) for it in found] == [(0, None), (None, 0), (1, None)]
    assert [(it.run, it.attempt) for it in package.read_timeline(scratch)] == [("r1", 0)] * 3
    (straggler,) = package.find_stragglers(scratch)
    assert straggler.rank == 1
    assert straggler == package.Straggler("c", "matmul", straggler.ratio)


def test_a_timeline_has_the_groups_and_the_collectives(ringtap, scratch):
    with workload(scratch, "collectives", "each-kind") as rank:
        wait_until("it hangs", rank.stdout)
    (timeline,) = package.read_timeline(scratch)
    _, *printed = map(json.loads, run(ringtap, "timeline", "--json", scratch).splitlines())
    groups = [dataclasses.asdict(it) | {"type": "group"} for it in timeline.groups]
    assert groups + [dataclasses.asdict(it) for it in timeline.activities] == printed
    assert timeline.groups[0].members == list(range(8))
    last = timeline.activities[-1]
    assert (last.name, last.sequence, last.bytes, last.status) == ("all_reduce", 3, 4096, "open")
    assert (timeline.collectives_overwritten, timeline.collectives_missed) == (0, 0)
