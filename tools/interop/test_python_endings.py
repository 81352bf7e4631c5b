"""A Python process's ring says how it ended, and serves every process that is handed it."""

import contextlib
import json
import os
import signal
import sqlite3
import sys

import pytest

import ringtap as package
from support import Process, infos, run, wait_until

METHODS = ["fork", "spawn", "forkserver"]


def python(scratch, *arguments):
    return Process(sys.executable, *arguments, env={"RINGTAP_DIR": str(scratch)})


def statuses(ringtap, ring):
    exported = json.loads(run(ringtap, "trace", "export", "--format=zipkin", ring))
    return {it["name"]: it["tags"].get("ringtap.status") for it in exported}


RAISE = "def load(): raise MemoryError('CUDA out of memory')\nload()"
RAISED = """MemoryError: CUDA out of memory
  File "<string>", line 4, in <module>
  File "<string>", line 3, in load"""


@pytest.mark.parametrize(
    ("setup", "ending", "code", "exception"),
    [
        ("", "", 0, None),
        ("", "sys.exit(3)", 3, None),
        ("t.close()", "sys.exit('failed')", 1, None),
        ("", RAISE, 1, RAISED),
        ("t.close()", RAISE, 1, RAISED),
        ("sys.excepthook = lambda *_: None", RAISE, 1, RAISED),
        (
            "",
            "raise KeyboardInterrupt",
            None,
            'KeyboardInterrupt\n  File "<string>", line 3, in <module>',
        ),
        ("try: 1 / 0\nexcept Exception: sys.excepthook(*sys.exc_info())", "sys.exit(2)", 2, None),
    ],
)
def test_the_exit_code_and_the_exception(ringtap, scratch, setup, ending, code, exception):
    with python(
        scratch, "-c", f"import ringtap, sys; t = ringtap.Tracer()\n{setup}\n{ending}"
    ) as it:
        it.wait()
        assert ("MemoryError" in it.stderr()) == (exception == RAISED and "hook" not in setup)
    (info,) = infos(ringtap, scratch)
    assert (info["writer"], info["exit_code"], info["exception"]) == ("exited", code, exception)
    assert bool(run(ringtap, "clean", "--dry-run", scratch)) == (code == 0)


def test_a_huge_exception_keeps_its_type_and_its_last_frame(ringtap, scratch):
    program = """import ringtap; t = ringtap.Writer()
def deep(n): return deep(n - 1) if n else last()
def last(): raise ValueError("\\udc80" + "é" * 9000)
deep(50)"""
    with python(scratch, "-c", program) as process:
        process.wait()
    lines = infos(ringtap, scratch)[0]["exception"].splitlines()
    assert lines[0].startswith("ValueError: \\udc80é") and "…" in lines[0]
    assert len(lines) == 9 and lines[-1].endswith("line 3, in last")


def test_a_wrapped_exception_names_its_root_cause(ringtap, scratch):
    program = """import ringtap; t = ringtap.Writer()
raise RuntimeError("step") from ExceptionGroup("tasks", [MemoryError("CUDA out of memory")])"""
    with python(scratch, "-c", program) as process:
        process.wait()
    lines = infos(ringtap, scratch)[0]["exception"].splitlines()
    assert [lines[0], lines[-1]] == [
        "RuntimeError: step",
        "Caused by MemoryError: CUDA out of memory",
    ]


def test_an_exception_is_there_if_the_process_then_hangs_and_is_killed(ringtap, scratch):
    program = """import ringtap, threading; t = ringtap.Writer()
threading.Thread(target=threading.Event().wait).start()
raise OSError("peer is gone")"""
    with python(scratch, "-c", program) as process:
        wait_until("it has raised", lambda: "peer is gone" in process.stderr())
        process.child.send_signal(signal.SIGKILL)
        process.wait()
    (info,) = infos(ringtap, scratch)
    assert info["writer"] == "crashed" and info["exception"].startswith("OSError: peer is gone")


def test_what_is_open_at_exit_is_unfinished_and_the_ring_is_evidence(ringtap, scratch):
    program = """import ringtap; t = ringtap.Tracer("job")
span = t.span("never_finished")
def stream():
    with t.span("suspended"), t.time("suspended"):
        yield
running = stream(); next(running)"""
    with python(scratch, "-c", program) as process:
        process.finish()
        assert process.stderr() == ""
    assert set(statuses(ringtap, scratch).values()) <= {"unfinished", "open"}
    assert '"succeeded":0' in run(ringtap, "stats", "--json", scratch)
    assert infos(ringtap, scratch)[0]["left_open"] == 3
    list(package.tail(scratch, idle_exit=0))
    assert run(ringtap, "clean", scratch) == ""
    with package.Writer("job", dir=scratch):
        assert (scratch / "job.prev").exists()


CHILDREN = """
import multiprocessing, os, sys, ringtap

def work(name):
    global writer
    writer = ringtap.Writer(name)
    if name == "raises": raise MemoryError("CUDA out of memory")
    if name == "exits": sys.exit(4)
    if name == "dies": os._exit(5)

if __name__ == "__main__":
    for name in ("returns", "raises", "exits", "dies"):
        child = multiprocessing.get_context(sys.argv[1]).Process(target=work, args=(name,))
        child.start()
        child.join()
"""


@pytest.mark.parametrize("method", METHODS)
def test_a_child_of_multiprocessing_records_its_end(ringtap, scratch, tmp_path, method):
    (tmp_path / "main.py").write_text(CHILDREN)
    with python(scratch, tmp_path / "main.py", method) as process:
        process.finish()
        assert "MemoryError" in process.stderr()
    found = {
        it["name"]: (it["writer"], it["exit_code"], (it["exception"] or "").split("\n")[0])
        for it in infos(ringtap, scratch)
    }
    assert found == {
        "returns": ("exited", 0, ""),
        "raises": ("exited", 1, "MemoryError: CUDA out of memory"),
        "exits": ("exited", 4, ""),
        "dies": ("crashed", None, ""),
    }


POOL = """
import multiprocessing, sys, ringtap, shared

def use(writer):
    with writer:
        return writer.emit("custom", "task", 1) and shared.writer.emit("custom", "task", 1)

def time(kernels):
    kernels.record_execution("k", 1)
    return kernels.metrics("k").executions

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    context.set_forkserver_preload(["shared"])
    pool = context.Pool(1)
    assert pool.map(use, [shared.writer] * 5, 1) == [True] * 5
    with ringtap.Writer("reused") as writer:
        assert pool.map(use, [writer] * 3, 1) == [True] * 3
    with ringtap.Kernels("reused") as kernels:
        assert pool.map(time, [kernels] * 3, 1) == [1, 2, 3]
    # The worker's rings for these would fill the budget if they stayed open.
    for _ in range(30):
        with ringtap.Kernels() as kernels:
            assert pool.map(time, [kernels]) == [1]
    pool.close()
    pool.join()
"""


@pytest.mark.parametrize("method", METHODS)
def test_a_passed_or_preloaded_writer_works_for_every_task(ringtap, scratch, tmp_path, method):
    (tmp_path / "main.py").write_text(POOL)
    (tmp_path / "shared.py").write_text("import ringtap; writer = ringtap.Writer('shared')")
    env = {"RINGTAP_DIR": str(scratch), "RINGTAP_BUDGET": "32M", "PYTHONPATH": str(tmp_path)}
    with Process(sys.executable, "-W", "error", tmp_path / "main.py", method, env=env) as process:
        process.finish()
        assert process.stderr() == ""
    assert run(ringtap, "dump", scratch).count("CUSTOM,task,1") == 2 * 8


@pytest.mark.parametrize(
    ("before", "after"),
    [("", "enable()"), ("enable()", "disable()"), ("", "enable(); disable(); enable()")],
)
def test_a_reader_survives_a_cut_whatever_faulthandler_does(scratch, before, after):
    program = f"""
import mmap, os, ringtap, struct
from faulthandler import disable, enable
path = os.environ["RINGTAP_DIR"] + "/agent"
file = open(path, "w+b", buffering=0)
file.write(struct.pack("<QQIIQQ", 1, 0, 4, 4, 8, 7) + bytes(8 * 16))
own = mmap.mmap(file.fileno(), 0)
{before}
rows = ringtap.tail(path, idle_exit=0.1)
next(rows)
{after}
file.truncate(0)
list(rows)
print("survived", flush=True)
own[0]"""
    with python(scratch, "-c", program) as process:
        # The program's own fault is still fatal, and faulthandler still reports it.
        assert (process.wait(), process.stdout()) == (-signal.SIGBUS, "survived\n")
        assert ("Bus error" in process.stderr()) == after.endswith("enable()")


def test_the_hosts_database_in_the_ring_directory_stays_locked(scratch):
    path = scratch / "app.db"
    path.touch(0o600)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("CREATE TABLE t (x); BEGIN EXCLUSIVE")
        package.Writer(dir=scratch).close()
        descriptors = len(os.listdir("/proc/self/fd"))
        for _ in range(5):
            package.Writer(dir=scratch, budget="1548K").close()
        assert len(os.listdir("/proc/self/fd")) == descriptors
        other = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('DROP TABLE t')"
        with pytest.raises(ChildProcessError, match="database is locked"):
            run(sys.executable, "-c", other, path)
