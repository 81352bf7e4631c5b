"""The process-wide ring, in real processes."""

import signal
import sys

import pytest

import ringtap as package
from support import Process, wait_until


def python(scratch, *arguments, **env):
    return Process(
        sys.executable, "-W", "error", *arguments, env={"RINGTAP_DIR": str(scratch), **env}
    )


def totals(path):
    found = package.read_kernels(path)
    return {it.kernel_id: (it.succeeded, it.failed, it.in_flight) for it in found}


def test_only_a_record_creates_the_ring(scratch):
    program = """
import copy, os, pickle, sys, ringtap
hook = sys.excepthook
timed = ringtap.time("decorated")(lambda: 7)
timer, tracer = ringtap.time("block"), ringtap.global_tracer()
assert isinstance(timer, ringtap.Timer) and isinstance(tracer, ringtap.Tracer)
assert pickle.loads(pickle.dumps(tracer)) is tracer is copy.deepcopy(tracer)
timer = pickle.loads(pickle.dumps(timer))
tracer.close()
assert os.listdir(os.environ["RINGTAP_DIR"]) == [] and sys.excepthook is hook
with timer:
    assert timed() == 7
print(tracer.path)"""
    with python(scratch, "-c", program) as process:
        path = process.finish().strip()
    (status,) = package.read_status(scratch)
    assert (status.path, status.mode, status.exit_code) == (path, "overwrite", 0)
    assert totals(scratch) == {"block": (1, 0, 0), "decorated": (1, 0, 0)}


def test_it_is_a_tracer_that_closing_does_not_break(scratch):
    program = """
import ringtap
for value in (1, 2):
    with ringtap.global_tracer() as tracer, ringtap.time("k"), tracer.span("request"):
        assert tracer.emit("custom", "value", value)
assert tracer.metrics("k").succeeded == 2"""
    with python(scratch, "-c", program) as process:
        process.finish()
    (ring,) = package.read_status(scratch)
    assert list(package.read_columns(ring.path).value) == [1, 2]
    assert [it.spans[0]["status"] for it in package.read_traces(scratch)] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("settings", "warnings"),
    [({"RINGTAP_ENABLE": "off"}, 0), ({"RINGTAP_CAPACITY": "x"}, 1), ({"RINGTAP_BUDGET": "1"}, 1)],
    ids=["off", "a bad setting", "no room"],
)
def test_it_falls_back_to_disabled(scratch, settings, warnings):
    program = """
import ringtap
tracer = ringtap.global_tracer()
with ringtap.time("k"), tracer.kernel_span("k"):
    ringtap.mark("mark")
    ringtap.record_value("loss", 1)
assert (tracer.path, tracer.emit("custom", "x", 1), tracer.prepare_thread()) == (None, False, False)
"""
    with python(scratch, "-c", program, **settings) as process:
        process.finish()
        lines = process.stderr().splitlines()
    assert ["telemetry is disabled" in line for line in lines] == [True] * warnings
    assert package.read_status(scratch) == []


def test_it_records_an_uncaught_exception(scratch):
    program = "import ringtap\nwith ringtap.time('k'): raise MemoryError('CUDA out of memory')"
    with python(scratch, "-c", program) as process:
        assert process.wait() == 1
    (status,) = package.read_status(scratch)
    assert status.exit_code == 1 and status.exception.startswith("MemoryError: CUDA")
    assert totals(scratch) == {"k": (0, 1, 0)}


def test_a_first_record_during_the_shutdown_is_harmless(scratch):
    program = """
import ringtap
class Model:
    def __del__(self, time=ringtap.time):
        with time("k"):
            pass
model = Model()"""
    with python(scratch, "-c", program) as process:
        process.finish()
        assert process.stderr() == ""
    assert totals(scratch) == {"k": (1, 0, 0)}


def test_a_block_is_still_in_flight_after_a_kill(scratch):
    program = "import ringtap\nwith ringtap.time('stuck'): print('in', flush=True); input()"
    with python(scratch, "-c", program) as process:
        wait_until("it is in the block", process.stdout)
        process.child.send_signal(signal.SIGKILL)
        process.wait()
    assert totals(scratch) == {"stuck": (0, 0, 1)}


def test_a_forked_child_has_its_own_ring_and_leaves_the_parents_block_alone(scratch):
    program = """
import os, ringtap
timer = ringtap.time("after")
with ringtap.time("across"):
    child = os.fork()
with timer:
    pass
if child:
    assert os.waitpid(child, 0)[1] == 0
    print(child)"""
    with python(scratch, "-c", program, RINGTAP_NAME="job") as process:
        child = process.finish().strip()
    assert totals(scratch / "job") == {"across": (1, 0, 0), "after": (1, 0, 0)}
    assert totals(scratch / f"job-{child}") == {"after": (1, 0, 0)}


CHILDREN = """
import multiprocessing, sys, ringtap

def work(name, tracer):
    if name == "idle": return
    with ringtap.time(name), tracer:
        assert tracer is ringtap.global_tracer()
        if name == "raises": raise MemoryError("CUDA out of memory")
        if name == "exits": sys.exit(4)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    if sys.argv[2] == "before": work("parent", ringtap.global_tracer())
    for name in ("returns", "raises", "exits", "idle"):
        child = context.Process(target=work, args=(name, ringtap.global_tracer()))
        child.start()
        child.join()
    if sys.argv[2] == "after": work("parent", ringtap.global_tracer())
"""


@pytest.mark.parametrize("parent_records", ["before", "after"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_of_multiprocessing_records_its_end(scratch, tmp_path, method, parent_records):
    (tmp_path / "main.py").write_text(CHILDREN)
    with python(scratch, tmp_path / "main.py", method, parent_records) as process:
        process.finish()
    found = [
        (*totals(it.path), it.writer, it.exit_code, (it.exception or "").split("\n")[0])
        for it in package.read_status(scratch)
    ]
    assert sorted(found) == [
        ("exits", "exited", 4, ""),
        ("parent", "exited", 0, ""),
        ("raises", "exited", 1, "MemoryError: CUDA out of memory"),
        ("returns", "exited", 0, ""),
    ]
