"""`cuda_timed` with a stand-in for `torch.cuda`, as the independent decoder finds its launches."""

import json
import signal
import sys
import textwrap
from pathlib import Path

import pytest

import fake_cuda
import ringtap as package
from support import Process, run, wait_until
from test_python_decoder import has
from test_python_decoder_lanes import heap_of
from test_python_devices import devices, launches

PRELUDE = """
import math, os, sys, threading, time, warnings
import fake_cuda as cuda, ringtap
from support import wait_until

cuda.install()
default = cuda.current_stream()
MS = 1_000_000

def wait_for(kernel_id, executions=1):
    metrics = ringtap.global_tracer().metrics
    wait_until("the blocks have ended", lambda: metrics(kernel_id).executions >= executions)
"""


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """A directory with a stand-in for the driver's library."""
    directory = tmp_path_factory.mktemp("driver")
    library = directory / "libcuda.so.1"
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", library, stdin=fake_cuda.DRIVER.encode())
    return directory


@pytest.fixture
def start(scratch, driver):
    def start(program, **env):
        here = str(Path(__file__).parent)
        source = f"import sys; sys.path.append({here!r}){PRELUDE}{textwrap.dedent(program)}"
        settings = {"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"}
        settings["LD_LIBRARY_PATH"] = str(driver)
        source += "\nassert not cuda.harm, cuda.harm"
        return Process(sys.executable, "-c", source, env=settings | env)

    return start


@pytest.fixture
def finish(start):
    def finish(program):
        with start(program) as process:
            output = process.finish()
            assert process.stderr() == ""
        return output

    return finish


def statuses(ring):
    return [(name, status) for name, _, _, status in launches(ring)]


def test_blocks_get_the_gpus_times_on_the_hosts_clock(scratch, finish):
    program = """
        import json

        times = []
        def record(event, stream, record=cuda.Event.record):
            record(event, stream)
            times.append(event._at)
        cuda.Event.record = record

        @ringtap.cuda_timed("second")
        def second():
            default.work(30 * MS)

        with ringtap.cuda_timed("first"):
            default.work(50 * MS)
        second()
        wait_for("second")
        print(json.dumps(times))
    """
    on_boot_clock = json.loads(finish(program))
    with heap_of(scratch / "ring") as heap:
        times = [heap.unix_ns(round(it)) for it in on_boot_clock]
    (device,) = devices(scratch / "ring")
    first, second = device["executions"]
    assert first["duration"] == pytest.approx(times[1] - times[0], abs=100)
    assert second["duration"] == pytest.approx(times[3] - times[2], abs=100)
    assert first["duration"] >= 49_999_900 and second["duration"] >= 29_999_900
    # The second block waited for the first on the GPU, although it was launched at once.
    assert first["launched"] <= first["start"] <= times[0] + 100_000
    assert first["start"] + 45_000_000 <= second["start"] <= times[2] + 100_000
    has(device, name="cuda:0", reports_starts=False)


def test_streams_devices_threads_and_nesting(scratch, finish):
    finish("""
        side, other = cuda.Stream(), cuda.Stream(1)
        timer = ringtap.cuda_timed("nested")
        with timer, timer:
            default.work(MS)
        with ringtap.cuda_timed("stuck", side):
            side.work(math.inf)

        def work():
            with cuda.stream(other):
                for _ in range(100):
                    with timer:
                        other.work(1000)

        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        wait_for("nested", 402)
    """)
    first, second = devices(scratch / "ring")
    found = [(it["name"], it["stream"], it["status"]) for it in first["executions"]]
    assert found == [("nested", 0, "ok"), ("nested", 0, "ok"), ("stuck", 1, "unobserved")]
    outer, inner, _ = first["executions"]
    assert outer["duration"] > inner["duration"] >= 999_900
    assert second["name"] == "cuda:1"
    has(second["kernels"]["nested"], executions=400, failed=0, unobserved=0)


def test_an_exception_is_a_failure_and_the_exit_collects_what_has_ended(scratch, finish):
    finish("""
        try:
            with ringtap.cuda_timed("raises"):
                raise KeyError
        except KeyError:
            pass
        with ringtap.cuda_timed("last"):
            sys.exit(0)
    """)
    assert statuses(scratch / "ring") == [("raises", "failed"), ("last", "ok")]


def test_a_capture_on_any_thread_is_left_alone(scratch, finish):
    finish("""
        graph = cuda.Stream()

        def elsewhere():
            with ringtap.cuda_timed("elsewhere"):
                default.work(MS)

        with ringtap.cuda_timed("before"):
            default.work(20 * MS)
        across = ringtap.cuda_timed("ends in the capture", graph)
        across.__enter__()
        with cuda.capture(graph):
            across.__exit__(None, None, None)
            with ringtap.cuda_timed("captured", graph), cuda.stream(graph):
                with ringtap.cuda_timed("captured"):
                    threading.Thread(target=elsewhere).start()
                    wait_for("elsewhere")
    """)
    expected = [("before", "ok"), ("ends in the capture", "unobserved"), ("elsewhere", "ok")]
    assert statuses(scratch / "ring") == expected


HANG = """
    with ringtap.cuda_timed("hangs"):
        default.work(math.inf)
    with ringtap.cuda_timed("queued"):
        default.work(MS)
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_hang_shows_while_the_host_waits_and_outlasts_the_process(scratch, start, ending):
    expected = [("hangs", "running"), ("queued", "launched")]
    program = f"""{HANG}
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(flush=True)
    while True:
        time.sleep(0.01)
    """
    with start(program) as process:
        wait_until("the blocks are queued", process.stdout)
        wait_until("the hang shows", lambda: statuses(scratch / "ring") == expected)
        process.child.send_signal(ending)
        assert process.wait() == -ending
    assert statuses(scratch / "ring") == expected


def test_a_gpu_that_falls_behind_holds_a_bounded_number_of_events(scratch, finish):
    program = """
        default.work(math.inf)
        for _ in range(5000):
            with ringtap.cuda_timed("step"):
                pass
        print(len(cuda.events), ringtap.global_tracer().metrics("step").in_flight)
    """
    assert finish(program) == "4096 2048\n"
    has(devices(scratch / "ring")[0]["kernels"]["step"], executions=0, unobserved=5000)
    assert package.read_status(scratch / "ring")[0].writer == "exited"


def test_events_are_freed_once_their_blocks_have_ended(finish):
    finish("""
        for _ in range(500):
            with ringtap.cuda_timed("step"):
                pass
        wait_for("step", 500)
        wait_until("only the clock's event is left", lambda: len(cuda.events) == 1)
    """)


def test_a_fault_raises_only_in_the_program_and_leaves_the_candidates(scratch, start):
    program = f"""{HANG}
    with ringtap.cuda_timed("sees the fault"):
        warned = threading.Event()
        warnings.showwarning = lambda text, *_: (print(text), warned.set())
        cuda.fault()
        warned.wait()
        with ringtap.cuda_timed("too late"):
            pass
        raise KeyError("the program's own")
    """
    with start(program) as process:
        assert process.wait() == 1
        assert "KeyError" in process.stderr() and "CUDA" not in process.stderr()
        assert process.stdout() == (
            "ringtap: blocks on cuda:0 are no longer timed: "
            "CUDA error: an illegal memory access was encountered\n"
        )
    hangs, *rest = statuses(scratch / "ring")
    assert hangs in [("hangs", "launched"), ("hangs", "running")]
    assert rest == [
        ("queued", "launched"),
        ("sees the fault", "failed"),
        ("too late", "unobserved"),
    ]


def test_a_forked_child_leaves_cuda_and_the_parents_blocks_alone(scratch, finish):
    program = f"""{HANG}
    warnings.simplefilter("ignore")
    with ringtap.cuda_timed("across"):
        child = os.fork()
    if child == 0:
        with ringtap.cuda_timed("child's"):
            pass
    else:
        assert os.waitpid(child, 0)[1] == 0
        print(child)
    """
    child = finish(program).strip()
    assert [name for name, _ in statuses(scratch / "ring")] == ["hangs", "queued", "across"]
    assert devices(scratch / f"ring-{child}") == []
    assert [it.kernel_id for it in package.read_kernels(scratch / f"ring-{child}")] == ["child's"]


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("del sys.modules['torch.cuda']", "PyTorch has not started CUDA"),
        ("cuda.is_initialized = lambda: False", "PyTorch has not started CUDA"),
        ("import ctypes; ctypes.CDLL = lambda _, load=ctypes.CDLL: load('absent.so')", "absent.so"),
    ],
)
def test_without_cuda_it_warns_once_and_times_the_host(scratch, start, sabotage, cause):
    program = f"""
        {sabotage}
        warnings.simplefilter("always")
        for _ in range(3):
            with ringtap.cuda_timed("step"):
                pass
        assert ringtap.global_tracer().metrics("step").executions == 3
        assert "torch" not in sys.modules
    """
    with start(program) as process:
        process.finish()
        (warning,) = [it for it in process.stderr().splitlines() if "Warning" in it]
        assert f"timing blocks on the host: {cause}" in warning
    assert devices(scratch / "ring") == []


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="a kernel id is a str, not function"):
        package.cuda_timed(statuses)
    with pytest.raises(TypeError, match="a stream is a torch.cuda.Stream, not int"):
        package.cuda_timed("step", 0)
