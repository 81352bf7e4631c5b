"""Unchanged NVTX programs under `ringtap run`: C++, Python, and the real NIXL and NCCL."""

import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from launched import installed, launch, nvtx_headers, recorded
from support import Process, infos, run, wait_until

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("nvtx") / "program"
    source = HERE / "nvtx_program.cpp"
    run("c++", "-std=c++17", "-pthread", "-isystem", nvtx_headers(), source, "-ldl", "-o", path)
    return path


def names(lines):
    return Counter(it["name"] for it in lines)


def readings(ring):
    return [(it["name"], it["value"]) for it in ring.of_type("value")]


def test_a_cpp_program_with_threads_and_a_fork_has_exact_counts(ringtap, scratch, program):
    # The workers may run one after another in one lane, which must then hold all their marks.
    env = {"RINGTAP_TIMELINE_RECORDS": "16384"}
    with launch(ringtap, scratch, "--", program, "threads", env=env) as job:
        # A push returns what it does with no tool, and leaves `errno` alone.
        assert job.finish() == run(program, "threads") == "-2 1\n"
        summary = job.stderr()
    parent, child = sorted(recorded(ringtap, scratch), key=lambda it: -len(it.kernels))
    counts = {"main": 1, "step": 4000, "io:read": 4000, "händed over": 1, "io:write": 1}
    assert (parent.counts(), parent.open()) == (counts, [])
    assert (child.counts(), child.info["parent_pid"]) == ({"step": 7}, parent.info["pid"])
    assert parent.info["run"] == child.info["run"]

    marks = {(it["name"], it["thread_name"]) for it in parent.of_type("mark")}
    assert marks >= {("worker done", f"worker {number}") for number in range(4)}
    ends = {it["name"]: it["start_unix_ns"] + it["duration_ns"] for it in parent.timeline[1:]}
    assert ends["main"] < ends["between"] < ends["io:write"]
    assert "2 processes recorded" in summary
    assert any("4,007" in line and line.endswith(" step") for line in summary.splitlines())


PYTHON = """
import multiprocessing, os, threading, nvtx

@nvtx.annotate("step")
def step():
    with nvtx.annotate("read", domain="io", payload=5):
        pass

def steps(count):
    for _ in range(count):
        step()

with nvtx.annotate("main"):
    threads = [threading.Thread(target=steps, args=(500,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    worker = multiprocessing.get_context("fork").Process(target=steps, args=(9,))
    worker.start()
    for it in (*threads, worker):
        it.join()
    nvtx.end_range(nvtx.start_range("async"))
    nvtx.mark("done")
    for number in range(10_000):
        with nvtx.annotate(f"request {number}"):
            pass
"""


def test_a_python_program_with_threads_and_a_fork_has_exact_counts(ringtap, scratch):
    env = {"PYTHONPATH": str(installed("nvtx==0.2.17")), "RANK": "2", "WORLD_SIZE": "4"}
    with launch(ringtap, scratch, "-q", sys.executable, "-c", PYTHON, env=env) as job:
        job.finish()
        assert job.stderr() == ""
    rank, worker = recorded(ringtap, scratch)
    requests = {f"request {number}": 1 for number in range(64)} | {"request #": 10_000 - 64}
    assert rank.counts() == {"main": 1, "step": 1500, "io:read": 1500, "async": 1} | requests
    assert worker.counts() == {"step": 9, "io:read": 9}
    assert readings(worker) == [("io:read", 5)] * 9
    # The worker ends with `os._exit`, which is no crash.
    state = [worker.info[key] for key in ("rank", "child_of_rank", "writer", "exit_code")]
    assert (rank.info["rank"], state) == (2, [None, 2, "exited", 0])


def test_payloads_become_bytes_and_values(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "payloads") as job:
        job.finish()
    (ring,) = recorded(ringtap, scratch)
    assert ring.counts() == {"d:copy": 3, "batch": 1}
    assert ring.kernels["d:copy"]["message_bytes"] == 2 * 4096
    whole = [("d:copy.device", -2), ("d:copy.ratio", 0.5)]
    assert readings(ring) == [*whole, *whole, whole[0], ("loss", 0.25), ("batch", -32)]
    assert names(ring.of_type("mark")) == {"loss": 1, "too long for a float": 1}


def test_a_union_and_a_schema_with_two_layouts_are_not_read(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "unreadable") as job:
        job.finish()
    (ring,) = recorded(ringtap, scratch)
    assert (names(ring.of_type("mark")), readings(ring)) == ({"d:(unnamed)": 2}, [])


def test_a_small_stack_and_a_reused_buffer_are_fine(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "small") as job:
        job.finish()
    assert [it.counts() for it in recorded(ringtap, scratch)] == [{"x": 2, "y": 3}]


def test_a_thread_does_not_get_the_name_of_one_that_has_ended(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "reused") as job:
        job.finish()
    (ring,) = recorded(ringtap, scratch)
    assert [it["thread_name"] for it in ring.of_type("mark")] == ["program"]


def test_no_thread_is_cancelled_within_a_call(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "cancelled") as job:
        job.finish()
    assert [it.counts() for it in recorded(ringtap, scratch)] == [{"last": 500}]


POOL = """
import multiprocessing, nvtx
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(nvtx.mark, "abcdef")
"""


def test_a_pools_shutdown_is_no_failure(ringtap, scratch):
    env = {"PYTHONPATH": str(installed("nvtx==0.2.17"))}
    with launch(ringtap, scratch, sys.executable, "-c", POOL, env=env) as job:
        job.finish()
        assert "recorded in" in job.stderr() and "SIGTERM" not in job.stderr()


STUCK_WORKER = """
import multiprocessing, signal, sys, nvtx
def load():
    with nvtx.annotate("load"):
        has_begun.set()
        signal.pause()
context = multiprocessing.get_context("fork")
has_begun = context.Event()
context.Process(target=load, daemon=True).start()
has_begun.wait()
sys.exit(int(sys.argv[1]))
"""


@pytest.mark.parametrize("code", [0, 1])
def test_a_ranks_busy_worker_is_in_the_summary_if_the_job_fails(ringtap, scratch, code):
    env = {"PYTHONPATH": str(installed("nvtx==0.2.17")), "RANK": "2"}
    with launch(ringtap, scratch, sys.executable, "-c", STUCK_WORKER, str(code), env=env) as job:
        assert job.wait() == code
        summary = job.stderr()
    assert ("child of rank 2" in summary, "was in load for" in summary) == (code == 1,) * 2


def test_a_rank_comes_before_a_worker_in_the_summary(ringtap, scratch):
    # The second rank ends after the first one's worker.
    script = (
        'RANK=2 "$0" -c "$1" 0; RANK=3 "$0" -c "import nvtx; nvtx.push_range(\'step\')"; exit 1'
    )
    env = {"PYTHONPATH": str(installed("nvtx==0.2.17"))}
    with launch(ringtap, scratch, "sh", "-c", script, sys.executable, STUCK_WORKER, env=env) as job:
        assert job.wait() == 1
        summary = job.stderr()
    assert summary.index("  rank 3 (") < summary.index("  child of rank 2 (")


STUCK_IMPORT = """
import os, sys, threading, nvtx
nvtx.mark("loaded")
class Stuck:
    def find_spec(self, name, *_):
        if name == "stuck":
            threading.Thread(target=os._exit, args=(3,)).start()
            threading.Event().wait()
sys.meta_path.append(Stuck())
import stuck
"""


def test_a_watchdog_can_exit_while_an_import_is_stuck(ringtap, scratch):
    env = {"PYTHONPATH": str(installed("nvtx==0.2.17"))}
    with launch(ringtap, scratch, sys.executable, "-c", STUCK_IMPORT, env=env) as job:
        assert job.wait() == 3


def test_misuse_does_no_harm_and_an_exit_leaves_its_range_open(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "misuse") as job:
        assert job.wait() == 3
        said = job.stderr()
    (ring,) = recorded(ringtap, scratch)
    odd = {"(unnamed)": 1, "x" * 512: 1, "caf\ufffd \x1b[2J": 1}
    assert ring.counts() == odd | {"ended twice": 1, "never popped": 1, "outer": 0, "deep": 4095}
    assert ring.kernels["never popped"]["failed"] == 1
    assert [it["name"] for it in ring.open()] == ["outer"]
    assert said.count("nested over 4096 deep") == 1
    assert "exited with code 3\n" in said and "was in outer for" in said


def test_step_numbers_leave_room_for_other_names(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "steps") as job:
        job.finish()
    (ring,) = recorded(ringtap, scratch)
    counts = ring.counts()
    assert (counts["late"], counts["conv2d"]) == (1, 1)
    assert sum(count for name, count in counts.items() if name.startswith("step ")) == 20_000
    assert sum(counts.values()) == 40_002 and "(other)" not in counts and len(counts) < 320
    assert ring.timeline[0]["missed"] == 0 and "saved #" in names(ring.of_type("mark"))


def test_a_process_that_records_nothing_gets_no_ring(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "idle") as job:
        job.finish()
        assert "recorded no NVTX range" in job.stderr()
    assert list(scratch.iterdir()) == []


def test_open_ranges_keep_their_length_after_kill_9(ringtap, scratch, program):
    # The launcher is not the program's parent, so it does not get the status by waiting.
    parent = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    with launch(ringtap, scratch, sys.executable, "-c", parent, program, "hang") as job:
        pid = int(wait_until("it hangs", job.stdout))
        wait_until(
            "it has hung", lambda: recorded(ringtap, scratch)[0].open()[2]["duration_ns"] > 2e9
        )
        wait_until("it is witnessed", lambda: infos(ringtap, scratch)[0]["seen_alive_at"])
        os.kill(pid, signal.SIGKILL)
        job.finish()
        summary = job.stderr()
    (ring,) = recorded(ringtap, scratch)
    assert [it["name"] for it in ring.open()] == ["train", "prefetch", "load_batch"]
    assert all(it["at_least"] and it["duration_ns"] > 0 for it in ring.open())
    assert ring.info["writer"] == "crashed" and ring.info["seen_gone_at"]
    assert "was in load_batch for at least" in summary
    if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 15):
        assert ring.info["signal"] == 9 and "was killed by SIGKILL" in summary


def test_it_steps_aside_for_another_tool_and_for_the_flag(ringtap, scratch, program):
    script = f"{program} threads && echo $NVTX_INJECTION64_PATH"
    env = {"NVTX_INJECTION64_PATH": "/opt/nsys/tool.so"}
    with launch(ringtap, scratch, "sh", "-c", script, env=env) as job:
        assert job.finish() == "-2 1\n/opt/nsys/tool.so\n"
        assert "NVTX_INJECTION64_PATH already names /opt/nsys/tool.so" in job.stderr()
    # The inner launcher's flag overrules the outer launcher.
    with launch(ringtap, scratch, ringtap, "run", "--no-nvtx", "sh", "-c", script) as job:
        assert job.finish() == "-2 1\n\n"
    assert list(scratch.iterdir()) == []


def test_the_programs_own_ring_keeps_its_name(ringtap, scratch, program):
    with launch(ringtap, scratch, program, "payloads", env={"RINGTAP_NAME": "mine"}) as job:
        job.finish()
    (info,) = infos(ringtap, scratch)
    assert info["name"] == f"mine-{info['pid']}"


#: It runs workload.py, but leaves NIXL's variables to the launcher.
UNAIDED = """
import os, runpy, sys
class Environment(dict):
    def __setitem__(self, *_):
        pass
os.environ = Environment(os.environ)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize("is_exported", [False, True])
def test_real_nixls_bytes_equal_the_workloads(ringtap, scratch, tmp_path, is_exported):
    workload = [HERE / "workload.py", installed("nixl-cu13==1.5.2"), tmp_path, "--transfers=60"]
    command = [sys.executable, "-c", UNAIDED, *workload]
    rings = scratch / "rings"
    if is_exported:
        with launch(ringtap, rings, "--print-env=plain") as printer:
            exported = dict(line.split("=", 1) for line in printer.finish().splitlines())
        assert not rings.exists()
    with (
        Process(*command, env=exported) if is_exported else launch(ringtap, rings, *command) as job
    ):
        done = json.loads(job.finish().splitlines()[-1])

    (ring,) = recorded(ringtap, rings)
    assert ring.open() == []
    for side, verb in (("tx", "write"), ("rx", "read")):
        posts = ring.kernels[f"agent0:nixl::postXferReq.{verb}"]
        assert posts["executions"] == done[f"{side}_requests"] > 0
        assert posts["message_bytes"] == done[f"{side}_bytes"]
    assert names(ring.of_type("mark")) == {"agent0:nixl::xfer.complete": 60}

    rows = [line.split(",") for line in run(ringtap, "dump", rings / "agent0").splitlines()]
    assert sum(int(row[2]) for row in rows if row[1] == "agent_tx_bytes") == done["tx_bytes"]


AGENT = """
from nixl_cu13._api import nixl_agent, nixl_agent_config
nixl_agent(agent_name="prefill/0", nixl_conf=nixl_agent_config(backends=[]))
"""


def test_a_nixl_agent_may_have_a_slash_in_its_name(ringtap, scratch):
    env = {"PYTHONPATH": str(installed("nixl-cu13==1.5.2"))}
    with launch(ringtap, scratch, sys.executable, "-c", AGENT, env=env) as job:
        job.finish()
    assert len(infos(ringtap, scratch / "prefill")) == 1


def test_the_printed_variables_leave_nixl_off_if_recording_is_off(ringtap, scratch):
    with launch(ringtap, scratch, "--print-env=plain") as printer:
        exported = dict(line.split("=", 1) for line in printer.finish().splitlines())
    command = [sys.executable, "-c", "import os; print(os.getenv('NIXL_TELEMETRY_ENABLE'))"]
    found = [run(*command, env=exported | {"RINGTAP_ENABLE": it}) for it in ("on", "OFF")]
    assert found == ["y\n", "None\n"]


NCCL = """
import ctypes, sys
nccl = ctypes.CDLL(sys.argv[1])
FLOAT32, SUM = 7, 0
# With no communicator each call fails, but only after it has pushed its range.
for count in (100, 28):
    nccl.ncclAllReduce(None, None, ctypes.c_size_t(count), FLOAT32, SUM, None, None)
nccl.ncclSend(None, ctypes.c_size_t(10), FLOAT32, 3, None, None)
"""


def test_real_nccls_ranges_keep_their_bytes(ringtap, scratch):
    library = installed("nvidia-nccl-cu13==2.28.9") / "nvidia/nccl/lib/libnccl.so.2"
    with launch(ringtap, scratch, sys.executable, "-c", NCCL, library) as job:
        job.finish()
    (ring,) = recorded(ringtap, scratch)
    found = {name: (it["executions"], it["message_bytes"]) for name, it in ring.kernels.items()}
    assert found == {"NCCL:ncclAllReduce": (2, 512), "NCCL:ncclSend": (1, 40)}
    assert ("NCCL:ncclSend.Peer rank", 3) in readings(ring)
