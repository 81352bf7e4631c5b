"""`ringtap run --cuda` on a mock of the driver and of CUPTI. tools/gpu checks a real GPU."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from cupti import release
from launched import TORCH, installed, launch, recorded
from support import run, wait_until

HERE = Path(__file__).parent
MANGLED = "_Z6matmulPKfS0_Pfi"


class Cuda:
    """Runs programs on the mock of one release, and reads their rings."""

    def __init__(self, ringtap, rings, mock, real):
        self.ringtap = ringtap
        self.rings = rings
        self.env = {
            "MOCK_CUPTI": str(mock),
            "REAL_CUPTI": str(real),
            "PYTHONPATH": f"{HERE}:{installed('nvtx==0.2.17')}",
        }

    def start(self, program, *, before="", env=None, python=sys.executable):
        code = f"import os\nfrom mock_cuda import *\n{before}\nassert gpu.init() == 1\n{program}"
        command = ["--cuda", "--quiet", "--", python, "-c", code]
        return launch(self.ringtap, self.rings, *command, env=self.env | (env or {}))

    def finish(self, program, **options):
        """Returns what the program prints, and ringtap's notices."""
        with self.start(program, **options) as job:
            return job.finish(), job.stderr().splitlines()

    def lines(self, command, *flags):
        text = run(self.ringtap, command, "--json", *flags, self.rings)
        return [json.loads(line) for line in text.splitlines()]

    def devices(self):
        return {it["device"]: it for it in self.lines("stats") if it["type"] == "device"}

    def totals(self, *keys):
        kernels = self.devices()["cuda:0"]["kernels"]
        return {it["kernel_id"]: tuple(it[key] for key in keys) for it in kernels}

    def executions(self, *keys):
        lines = [it for it in self.lines("timeline") if it["type"] == "device_execution"]
        return [tuple(it[key] for key in keys) for it in lines]

    def open(self):
        return [it[:2] for it in self.executions("name", "status", "open") if it[2]]


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    built = {}

    def mock_of(name):
        if name not in built:
            built[name] = release(name).build_mock(tmp_path_factory.mktemp("cupti"))
        return built[name]

    return mock_of


@pytest.fixture
def cuda(request, ringtap, scratch, mocks):
    name = getattr(request, "param", "13.0")
    return Cuda(ringtap, scratch, mocks(name), release(name).library)


def resume(job):
    job.child.stdin.write(b"\n")
    job.child.stdin.flush()


def wait_for(job, line):
    wait_until(line, lambda: line in job.stdout() or job.child.poll() is not None)
    assert line in job.stdout(), job.stderr()


EVERYTHING = f"""
import nvtx
with nvtx.annotate("forward"):
    queued = [gpu.launch("{MANGLED}", 0), gpu.launch_configured_per_thread("relu", 0)]
queued += [gpu.copy_to_device(100, 20), gpu.copy_to_host(200), gpu.fill_words(75, 20)]
queued += [gpu.launch_graph(0xA0, 21), gpu.copy_on_device(400, 20), gpu.copy_to_peer(500, 20)]
gpu.copy_to_device(0, 20)
pause()
for number, work in enumerate(queued):
    gpu.run(work, 1000 * (number + 1))
gpu.set_device(1)
gpu.run(gpu.launch("relu", 30), 9000)
gpu.fail_next_call(9)
gpu.launch("refused", 30)
"""


# The real library of 13.5 walks no buffer without a driver.
@pytest.mark.parametrize("cuda", ["12.0", "12.9", "13.0"], indirect=True)
def test_launches_are_in_the_file_at_once_and_end_with_their_records(cuda):
    with cuda.start(EVERYTHING) as job:
        wait_for(job, "ready")
        launched = cuda.open()
        job.finish(b"\n")
        assert job.stderr() == ""
    seen = [MANGLED, "relu", "copy_host_to_device", "copy_device_to_host", "fill_memory"]
    assert launched == [(name, "launched") for name in [*seen, "cuda_graph 1"]]
    assert cuda.executions("device", "stream", "name", "bytes", "duration_ns", "status") == [
        ("cuda:0", 7, MANGLED, None, 1000, "ok"),
        ("cuda:0", 8, "relu", None, 2000, "ok"),
        ("cuda:0", 20, "copy_host_to_device", 100, 3000, "ok"),
        ("cuda:0", 7, "copy_device_to_host", 200, 4000, "ok"),
        ("cuda:0", 20, "fill_memory", 300, 5000, "ok"),
        ("cuda:0", 21, "cuda_graph 1", None, 6000, "ok"),
        ("cuda:0", 20, "copy_device_to_device", 400, 7000, "ok"),
        ("cuda:0", 20, "copy_peer_to_peer", 500, 8000, "ok"),
        ("cuda:1", 30, "relu", None, 9000, "ok"),
        ("cuda:1", 30, "refused", None, 0, "failed"),
    ]
    first = cuda.executions("display_name", "host_range")[0]
    assert first == ("matmul", "forward")
    assert cuda.devices()["cuda:0"]["busy_ns"] == 36_000


def test_the_times_are_on_the_hosts_clock(cuda):
    program = """
import time
work = gpu.launch("kernel", 0)
time.sleep(0.05)
before = time.time_ns()
gpu.run(work, 1000)
print(before, time.time_ns())
time.sleep(0.05)
"""
    before, after = map(int, cuda.finish(program)[0].split())
    ((start,),) = cuda.executions("start_unix_ns")
    assert before - 1_000_000 < start < after + 1_000_000


def test_allocations_feed_each_devices_memory(cuda):
    cuda.finish("""
gpu.allocate(0x100, 1000)
gpu.allocate_pitched(0x200, 512, 4)
gpu.create_memory(0x100, 4000, 1)
gpu.create_memory(0x300, 30, 1)
gpu.fail_next_call(2)
gpu.allocate(0x400, 1 << 40)
gpu.free(0x100)
gpu.free(0)
gpu.map_memory(0x9000, 4000, 0x100)
gpu.map_memory(0x5000, 30, 0x300)
gpu.release_memory(0x100)
gpu.release_memory(0x300)
gpu.unmap_memory(0x4000, 0x5000)
""")
    memory = {name: (it["bytes_in_use"], it["peak_bytes"]) for name, it in cuda.devices().items()}
    assert memory == {"cuda:0": (2048, 3048), "cuda:1": (4000, 4030)}


def test_captured_launches_are_no_executions_and_each_replay_is_one(cuda):
    cuda.finish("""
gpu.begin_capture(20)
gpu.launch("captured", 20)
gpu.run(gpu.launch("beside the capture", 21), 1000)
gpu.fail_next_call(901)
gpu.end_capture(20)
for graph in (0xA0, 0xA0, 0xB0):
    gpu.run(gpu.launch_graph(graph, 20), 1000)
gpu.destroy_graph(0xA0)
gpu.run(gpu.launch_graph(0xA0, 20), 1000)
for graph in range(1000, 1300):
    gpu.run(gpu.launch_graph(graph, 20), 1000)
""")
    once = {f"cuda_graph {number}": (1, 0) for number in range(2, 257)}
    others = {"beside the capture": (1, 0), "cuda_graph 1": (2, 0), "cuda_graph": (47, 0)}
    assert cuda.totals("executions", "unobserved") == once | others
    assert cuda.open() == []


def test_many_threads_have_exact_counts_with_few_buffers(cuda):
    printed, _ = cuda.finish("""
import threading
threads = [threading.Thread(target=run_many, args=(f"k{n}", 10_000, 20 + n)) for n in range(4)]
[it.start() for it in threads]
[it.join() for it in threads]
print(gpu.get("requests"), gpu.get("device_buffers"))
""")
    expected = {f"k{number}": (10_000, 10_000_000, 0) for number in range(4)}
    assert cuda.totals("executions", "total_ns", "unobserved") == expected
    requests, device_buffers = map(int, printed.split())
    assert requests < 20_000 and device_buffers == 16


#: After this, each buffer holds several records.
WARM_UP = """
while True:
    requests = gpu.get("requests")
    run_many("warm", 100)
    if gpu.get("requests") - requests < 10:
        break
wait_for_records()
"""

HANG = f"""{WARM_UP}
import nvtx
done = gpu.launch("done", 0)
with nvtx.annotate("attention"):
    stuck = gpu.launch("stuck", 0)
gpu.launch("queued", 0)
gpu.run(done, 1000)
gpu.start(stuck)
wait_until("a forced flush", lambda: gpu.get("forced_flushes"))
gpu.fail_next_call(600)
gpu.query_event()
pause()
"""


def culprits_kernels(diagnosis):
    (culprit,) = diagnosis["culprits"]
    return [(it["name"], it["state"], it["host_range"]) for it in culprit["device_kernels"]]


@pytest.mark.parametrize(
    ("invalidate", "status", "state"), [(0, "running", "running"), (1, "launched", "candidate")]
)
def test_a_stall_forces_a_flush_and_the_hung_kernel_is_named(cuda, invalidate, status, state):
    with cuda.start(HANG, before=f"gpu.set('invalidate', {invalidate})") as job:
        wait_for(job, "ready")
        assert cuda.open() == [("stuck", status), ("queued", "launched")]
        assert cuda.totals("executions")["done"] == (1,)
        (alive,) = cuda.lines("diagnose", "--hang-after", "1s")
        os.kill(alive["culprits"][0]["pid"], signal.SIGKILL)
        job.wait()
    (dead,) = cuda.lines("diagnose")
    assert (alive["verdict"], dead["verdict"]) == ("hung", "failed")
    for diagnosis in (alive, dead):
        assert culprits_kernels(diagnosis)[0] == ("stuck", state, "attention")
        assert "stuck" in diagnosis["conclusion"] + diagnosis["explanation"]


@pytest.mark.parametrize("sign", ["gpu.query_event()", "gpu.run(gpu.copy_on_device(8, 0), 1000)"])
def test_a_stall_that_ends_leaves_no_kernel_to_blame(cuda, sign):
    program = f"""{HANG}
{sign}
wait_until("the launches are closed", lambda: not gpu.get("watches_queries"))
pause("closed")
"""
    with cuda.start(program) as job:
        resume(job)
        wait_for(job, "closed")
        assert cuda.open() == []
        totals = cuda.totals("executions", "unobserved")
        assert (totals["stuck"], totals["queued"]) == ((0, 1), (0, 1))
        assert cuda.lines("diagnose", "--hang-after", "1s")[0]["verdict"] == "healthy"


def test_a_kernel_that_has_ended_is_not_left_open_beside_a_stuck_copy(cuda):
    cuda.finish(f"""{WARM_UP}
done = gpu.launch("done", 0)
gpu.copy_to_peer(8, 0)
gpu.run(done, 1000)
wait_for_records()
""")
    assert cuda.totals("executions")["done"] == (1,)


def test_a_tool_that_takes_the_records_over_is_left_alone(cuda):
    with cuda.start("""
work = gpu.launch("kernel", 0)
gpu.give_records_to_another_tool()
gpu.launch("held back", 0)
gpu.run(work, 1000)
gpu.synchronize()
wait_until("ringtap has unsubscribed", lambda: gpu.subscribe_another_tool() == 0)
print(gpu.get("forced_flushes"), gpu.get("kinds"))
""") as job:
        assert job.finish() == "1 5\n"
        (notice,) = job.stderr().splitlines()
    assert "CUDA is no longer recorded: CUPTI returns no records" in notice


def test_a_long_kernel_among_few_launches_keeps_its_duration(cuda):
    printed, _ = cuda.finish("""
queued = [gpu.copy_to_device(8, 0), gpu.launch("long", 0), gpu.launch("next", 0)]
for work, duration in zip(queued, [1000, 3_500_000_000, 1000]):
    gpu.run(work, duration)
print(gpu.get("forced_flushes"))
""")
    assert printed == "0\n"
    assert cuda.totals("total_ns")["long"] == (3_500_000_000,)


def test_after_a_crash_every_open_launch_is_a_candidate(cuda):
    program = """
import nvtx, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
run_many("earlier", 3)
wait_for_records()
with nvtx.annotate("backward"):
    gpu.launch("first", 0), gpu.launch("second", 0)
os.abort()
"""
    with cuda.start(program) as job:
        assert job.wait() == 128 + signal.SIGABRT
    (diagnosis,) = cuda.lines("diagnose")
    candidates = [(name, "candidate", "backward") for name in ("first", "second")]
    assert culprits_kernels(diagnosis) == candidates


def test_records_that_cupti_drops_or_fails_to_time_are_counted(cuda):
    cuda.finish("""
gpu.set("drop", 1)
run_many("dropped", 3)
gpu.set("drop", 0)
gpu.run(gpu.launch("untimed", 20), 0)
gpu.synchronize()
""")
    assert cuda.totals("executions", "unobserved") == {"dropped": (0, 3), "untimed": (0, 1)}
    assert (cuda.devices()["cuda:0"]["dropped_records"], cuda.open()) == (4, [])


def test_the_buffers_are_bounded_when_cupti_returns_none(cuda):
    printed, _ = cuda.finish("""
gpu.set("stick", 1)
run_many("kernel", 80_000)
print(gpu.get("held_bytes"))
gpu.set("stick", 0)
gpu.synchronize()
""")
    device = cuda.devices()["cuda:0"]
    assert 31 << 20 < int(printed) <= 32 << 20
    assert device["dropped_records"] > 0
    assert device["executions"] + device["dropped_records"] == 80_000


@pytest.mark.parametrize("cuda", ["12.0"], indirect=True)
def test_a_release_that_cant_be_refused_a_buffer_is_given_up_instead(cuda):
    _, (notice,) = cuda.finish("""
while gpu.get("kinds"):
    gpu.launch("never run", 0)
wait_for_records()
""")
    assert "CUDA is no longer recorded: CUPTI is holding too many records back" in notice


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_the_last_records_are_collected_at_exit(cuda, ending):
    # With the unfinished launch, only a forced flush returns the last buffer.
    cuda.finish(f"run_many('kernel', 3000)\ngpu.launch('unfinished', 0)\n{ending}")
    assert cuda.totals("executions") == {"kernel": (3000,)}
    assert cuda.open() == [("unfinished", "launched")]
    assert cuda.lines("diagnose")[0]["verdict"] == "healthy"


def test_a_stuck_driver_does_not_keep_the_program_from_exiting(cuda):
    assert cuda.finish("gpu.set('stick', 1)\nrun_many('kernel', 1)") == ("", [])
    assert cuda.open() == [("kernel", "launched")]


def test_a_forked_child_records_nothing_and_exits(cuda):
    cuda.finish("""
import warnings
warnings.simplefilter("ignore")
work = gpu.launch("parent", 0)
gpu.set("stick", 1)
if (child := os.fork()) == 0:
    raise SystemExit
assert os.waitpid(child, 0)[1] == 0
gpu.set("stick", 0)
gpu.run(work, 1000)
""")
    assert len(recorded(cuda.ringtap, cuda.rings)) == 1
    assert cuda.totals("executions", "unobserved") == {"parent": (1, 0)}


def test_the_flusher_takes_none_of_the_programs_signals(cuda):
    program = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1)
print(signal.sigwait([signal.SIGUSR1]).name)
"""
    assert cuda.finish(program) == ("SIGUSR1\n", [])
    assert list(cuda.rings.rglob("*.*")) == [], "a program that launches nothing has no ring"


@pytest.mark.parametrize(
    ("before", "env", "reason"),
    [
        ("gpu.subscribe_another_tool()", {}, "another profiler holds CUPTI"),
        ("gpu.set('version', 140_000)", {}, "CUPTI's version 140000 is not of CUDA 12 or 13"),
        ("gpu.set('refuse', 1)", {}, "cuptiActivityEnable returned CUPTI_ERROR_NOT_SUPPORTED"),
        ("", {"RINGTAP_CUPTI": "/missing.so"}, "RINGTAP_CUPTI can't be loaded: /missing.so"),
        ("", {"RINGTAP_CUPTI": "libm.so.6"}, "it lacks cuptiGetVersion"),
    ],
)
def test_a_cupti_that_cant_be_used_gets_one_notice(cuda, before, env, reason):
    program = "gpu.init()\nrun_many('kernel', 3)\nprint(gpu.get('kinds'), gpu.get('requests'))"
    printed, (notice,) = cuda.finish(program, before=before, env=env)
    assert printed == "0 0\n"
    assert notice.startswith("ringtap: CUDA won't be recorded: ") and reason in notice
    assert list(cuda.rings.rglob("*.*")) == []


#: What the driver does, in a program that has not loaded CUPTI.
INJECT = """
import ctypes, os
assert ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection() == 1
print(sorted({line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line}))
"""


def inject(cuda, env):
    command = ["--cuda", "--quiet", "--", sys.executable, "-c", INJECT]
    with launch(cuda.ringtap, cuda.rings, *command, env={"CUDA_HOME": "/missing"} | env) as job:
        return job.finish(), job.stderr().splitlines()


@pytest.mark.parametrize("cuda", ["12.9", "13.0"], indirect=True)
def test_cupti_is_found_in_the_loaders_path_or_in_the_toolkit(cuda, tmp_path):
    mock = Path(cuda.env["MOCK_CUPTI"])
    (tmp_path / "extras/CUPTI").mkdir(parents=True)
    (tmp_path / "extras/CUPTI/lib64").symlink_to(mock.parent)
    for env in ({"LD_LIBRARY_PATH": str(mock.parent)}, {"CUDA_HOME": str(tmp_path)}):
        assert inject(cuda, env) == (f"['{mock}']\n", [])


def test_the_copy_in_the_programs_own_wheels_comes_first(cuda):
    real = Path(cuda.env["REAL_CUPTI"])
    mock = Path(cuda.env["MOCK_CUPTI"])
    env = {"LD_LIBRARY_PATH": str(mock.parent), "PYTHONPATH": str(real.parents[3])}
    assert inject(cuda, env)[0] == f"['{real}']\n"


@pytest.mark.skipif(Path("/usr/local/cuda").exists(), reason="this machine has CUDA")
def test_a_missing_library_or_driver_gets_one_notice(cuda):
    printed, (notice,) = inject(cuda, {})
    assert printed == "[]\n" and "there is no libcupti.so.12 or libcupti.so.13" in notice
    _, (notice,) = inject(cuda, {"RINGTAP_CUPTI": cuda.env["REAL_CUPTI"]})
    assert "CUDA won't be recorded: cuptiSubscribe returned CUPTI_ERROR_" in notice


def test_torch_profiler_gets_cupti_with_one_notice(cuda):
    program = """
import time, torch
run_many("before", 5)
gpu.launch("unfinished", 0)
for _ in range(2):
    with torch.profiler.profile() as profiler:
        torch.ones(1)
    assert profiler.events()
run_many("after", 5)
print(gpu.get("kinds"), gpu.get("held_bytes"), gpu.subscribe_another_tool())
assert abs(gpu.now() - time.time_ns()) < 60e9
"""
    printed, errors = cuda.finish(program, python=TORCH / "python")
    (notice,) = [line for line in errors if line.startswith("ringtap")]
    assert printed == "0 0 0\n"
    assert "CUDA is no longer recorded: torch.profiler needs CUPTI" in notice
    assert cuda.totals("executions", "unobserved") == {"before": (5, 0), "unfinished": (0, 1)}


def test_a_profiler_that_starts_first_keeps_cupti(cuda):
    before = "import torch\nwith torch.profiler.profile(): pass"
    program = "print(gpu.subscribe_another_tool())"
    printed, errors = cuda.finish(program, before=before, python=TORCH / "python")
    (notice,) = [line for line in errors if line.startswith("ringtap")]
    assert printed == "0\n" and "CUDA won't be recorded: torch.profiler needs CUPTI" in notice
