"""Unchanged OpenCL programs on PoCL, under `ringtap run`."""

import json
import re
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from launched import HOOKS, launch, recorded
from support import ROOT, STRICT, run, wait_until

HERE = Path(__file__).parent
LIBRARY = HOOKS / "libringtap_inject.so"
#: Other runtimes on the machine are hidden, and compiled kernels are kept between runs.
POCL = {"OCL_ICD_VENDORS": "pocl.icd", "POCL_CACHE_DIR": str(ROOT / "target/tmp/pocl")}
ONLY_OPENCL = ["--quiet", "--no-nixl"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("opencl") / "program"
    run("cc", *STRICT, HERE / "opencl_program.c", "-lOpenCL", "-pthread", "-o", path)
    return path


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    path = tmp_path_factory.mktemp("opencl") / "layer.so"
    run("cc", *STRICT, "-shared", "-fPIC", HERE / "opencl_layer.c", "-o", path)
    return path


@pytest.fixture
def record(ringtap, scratch, layer):
    """Runs a command that must succeed in silence, and returns its output.

    With a `habit`, the test's own layer goes between ringtap's and PoCL.
    """

    def record(*command, habit=None, **env):
        if habit:
            command = ("env", f"OPENCL_LAYERS={layer}:{LIBRARY}", f"LAYER_HABIT={habit}", *command)
        with launch(ringtap, scratch, *ONLY_OPENCL, *command, env=POCL | env) as job:
            output = job.finish()
            # On some processors, PoCL's compiler prints this the first time it builds a program.
            assert re.sub(r"\d+ warnings? generated\.\n", "", job.stderr()) == ""
        return output

    return record


def devices(ringtap, path):
    lines = map(json.loads, run(ringtap, "stats", "--json", path).splitlines())
    return [it for it in lines if "busy_ns" in it]


def totals(device, *keys):
    """Some figures of each kernel of a device on which everything has ended."""
    assert device["in_flight"] == 0
    keys = keys or ("executions", "bytes")
    return {it["kernel_id"]: tuple(it[key] for key in keys) for it in device["kernels"]}


def test_places_and_constants_match_the_khronos_headers(tmp_path):
    source = (ROOT / "crates/inject/src/opencl/abi.rs").read_text()
    constants = re.findall(r"const (CL_\w+): \w+ = (\S+);", source)
    functions = re.findall(r"^    (\d+) (cl\w+)\((.*?)\)\s*(?:-> (\w+))?;", source, re.M | re.S)
    assert len(constants) == source.count("const CL_") > 20
    assert len(functions) == len(re.findall(r"\bcl[A-Z]\w+\(", source)) > 30

    def size(rust_type):
        return 0 if not rust_type else 4 if rust_type in ("u32", "Status") else 8

    checks = [f"{name} == {value.replace('_', '')}" for name, value in constants]
    for place, name, arguments, result in functions:
        sizes = ", ".join(str(size(it.strip())) for it in [result, *arguments.split(",")])
        checks.append(f"offsetof(cl_icd_dispatch, {name}) == {place} * sizeof(void *)")
        checks.append(f"std::is_same_v<decltype(sizes(cl_icd_dispatch().{name})), Sizes<{sizes}>>")
    (tmp_path / "check.cpp").write_text(
        """
        #define CL_TARGET_OPENCL_VERSION 300
        #include <CL/cl_layer.h>
        #include <type_traits>
        template <size_t...> struct Sizes {};
        template <class T> constexpr size_t size = sizeof(T);
        template <> constexpr size_t size<void> = 0;
        template <class R, class... A> Sizes<size<R>, size<A>...> sizes(R (*)(A...));
        """
        + "".join(f"static_assert({check});\n" for check in checks)
    )
    run("c++", "-std=c++17", "-fsyntax-only", tmp_path / "check.cpp")


def test_clpeak_has_the_counts_and_bytes_that_a_users_layer_sees(
    ringtap, scratch, record, layer, tmp_path
):
    log = tmp_path / "log"
    tests = ["--transfer-bandwidth", "--kernel-latency"]
    output = record("clpeak", *tests, OPENCL_LAYERS=str(layer), LAYER_LOG=str(log))
    assert "Kernel launch latency" in output
    sizes = defaultdict(list)
    for name, size in map(str.split, log.read_text().splitlines()):
        sizes[name].append(int(size))
    allocations = sizes.pop("allocation")
    assert len(sizes) == 3 and max(map(len, sizes.values())) > 1000

    (device,) = devices(ringtap, scratch)
    assert totals(device) == {name: (len(it), sum(it)) for name, it in sizes.items()}
    assert device["failed"] == device["unobserved"] == 0
    memory = recorded(ringtap, scratch)[0].kernels["opencl:0 memory"]
    assert memory["bytes_allocated"] == sum(allocations)


@pytest.mark.parametrize(
    ("flags", "habit"),
    [(0, None), (1, None), (2, None), (3, None), (0, "refuses profiling"), (1, "never calls back")],
)
def test_each_kind_of_command_is_counted(ringtap, scratch, record, program, flags, habit):
    record(program, "commands", flags, habit=habit)
    (device,) = devices(ringtap, scratch)
    assert totals(device) == {
        "tick": (3, 0),
        "tock": (1, 0),
        "native_kernel": (1, 0),
        "copy_host_to_device": (3, 100 + 2 * 3 * 5 + 1000),
        "copy_device_to_host": (3, 200 + 3 * 5 * 7 + 2000),
        "copy_device_to_device": (3, 300 + 5 * 7 * 11 + 3000),
        "copy_host_to_host": (1, 50),
        "fill_memory": (2, 400 + 4000),
    }
    assert device["failed"] == device["unobserved"] == 0 < device["busy_ns"]
    assert (device["bytes_in_use"], device["peak_bytes"]) == (4096, 15 * 4096)


@pytest.mark.parametrize("habit", [None, "refuses profiling"])
def test_the_program_sees_no_difference(ringtap, scratch, record, program, layer, habit):
    below = {"OPENCL_LAYERS": str(layer), "LAYER_HABIT": habit} if habit else {}
    bare = run(program, "observations", env=POCL | below)
    assert record(program, "observations", habit=habit) == bare
    ticks = int(bare.split()[-1])
    (device,) = devices(ringtap, scratch)
    # A refused command counts as a failure, unless it has no valid queue.
    assert totals(device, "executions", "failed", "bytes") == {
        "tick": (ticks + 1, 1, 0),
        "copy_device_to_host": (2, 1, 4),
        "copy_host_to_device": (1, 1, 0),
    }


PYOPENCL = """
import json, time, numpy, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices())
flags = cl.command_queue_properties
plain = cl.CommandQueue(context)
queues = [cl.CommandQueue(context, properties=flags.PROFILING_ENABLE | order)
          for order in (0, flags.OUT_OF_ORDER_EXEC_MODE_ENABLE)]
source = "kernel void work(global volatile int *data, int n) { while (n--) data[0]++; }"
work = cl.Program(context, source).build(cache_dir=False).work
data = numpy.zeros(1000, numpy.int32)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, data.nbytes)
cl.enqueue_copy(plain, buffer, data)
seen = []
for stream, queue in enumerate(queues, 1):
    before = time.time_ns()
    events = [work(queue, (1,), (1,), buffer, numpy.int32(50_000 * n)) for n in range(20)]
    queue.finish()
    after = time.time_ns()
    seen += [(stream, it.profile.start, it.profile.end, before, after) for it in events]
copy = cl.enqueue_copy(plain, data[:10], buffer)
try:
    copy.profile.end
except cl.RuntimeError as error:
    print(json.dumps([seen, error.code, plain.properties]))
"""


def test_pyopencl_has_the_durations_of_its_own_events(ringtap, scratch, record):
    seen, error, flags = json.loads(record(sys.executable, "-c", PYOPENCL))
    assert (error, flags) == (-7, 0)
    (device,) = devices(ringtap, scratch)
    assert totals(device) == {
        "work": (40, 0),
        "copy_host_to_device": (1, 4000),
        "copy_device_to_host": (1, 40),
    }
    (ring,) = recorded(ringtap, scratch)
    found = [it for it in ring.timeline if it.get("device") and it.get("name") == "work"]
    found.sort(key=lambda it: it["launched_unix_ns"])
    assert [(it["stream"], it["duration_ns"]) for it in found] == [
        (stream, end - start) for stream, start, end, _, _ in seen
    ]
    # This allows for the error in putting the boot clock on Unix time.
    slack = 1_000_000
    for it, (*_, before, after) in zip(found, seen, strict=True):
        assert before - slack <= it["launched_unix_ns"] <= it["start_unix_ns"]
        assert it["start_unix_ns"] + it["duration_ns"] <= after + slack


TWO_LOADERS = """
import ctypes, _ctypes, numpy, pyopencl as cl
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()))
buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 64)
data = numpy.zeros(64, numpy.uint8)
word = ctypes.c_size_t
for _ in range(6):
    system = ctypes.CDLL("libOpenCL.so.1")
    assert system.clGetPlatformIDs(0, None, ctypes.byref(word())) == 0
    handles = word(queue.int_ptr), word(buffer.int_ptr)
    what = word(0), word(5), word(data.ctypes.data)
    assert system.clEnqueueReadBuffer(*handles, 1, *what, 0, None, None) == 0
    _ctypes.dlclose(system._handle)
    cl.enqueue_copy(queue, buffer, data)
"""


def test_two_loaders_share_a_ring_and_one_may_be_closed(ringtap, scratch, record):
    record(sys.executable, "-c", TWO_LOADERS)
    (device,) = devices(ringtap, scratch)
    assert totals(device) == {"copy_device_to_host": (6, 30), "copy_host_to_device": (6, 384)}


@pytest.mark.parametrize("how", ["finish", "wait", "read", "poll", "map"])
def test_counts_are_exact_even_if_the_callbacks_are_too_late(
    ringtap, scratch, record, program, how
):
    record(program, "ending", how, habit="never calls back")
    (device,) = devices(ringtap, scratch)
    assert totals(device, "executions", "failed")["tick"] == (100, 0)


def test_commands_that_cannot_be_watched_are_unobserved(ringtap, scratch, record, program):
    record(program, "ending", "finish", habit="refuses callbacks")
    (device,) = devices(ringtap, scratch)
    assert totals(device, "executions", "unobserved") == {"tick": (0, 100)}


def test_a_failed_user_event_fails_the_commands_behind_it(ringtap, scratch, record, program):
    record(program, "failed-user-event")
    (device,) = devices(ringtap, scratch)
    assert totals(device, "executions", "failed", "total_ns") == {"tick": (2, 2, 0)}


def test_many_threads_share_a_queue(ringtap, scratch, record, program):
    record(program, "threads", POCL_DEVICES="pthread pthread")
    (device,) = devices(ringtap, scratch)
    assert device["device"] == "opencl:1"
    assert totals(device, "executions", "failed") == {"tock": (4000, 0)}


def test_a_forked_child_has_its_own_ring(ringtap, scratch, record, program):
    record(program, "fork", POCL_DEVICES="basic")
    found = {
        (it["in_flight"], kernel["kernel_id"], kernel["executions"])
        for it in devices(ringtap, scratch)
        for kernel in it["kernels"]
    }
    assert found == {(1, "tick", 2), (0, "tick", 3)}


def test_reused_handles_keep_their_names_and_memory_stays_flat(ringtap, scratch, record, program):
    _, second, third = map(int, record(program, "churn").split())
    # The smallest leak for each of a round's 5,000 launches would be 160,000 bytes.
    assert third - second < 100_000
    (device,) = devices(ringtap, scratch)
    assert totals(device, "executions") == {"tick": (7500,), "tock": (7500,)}


def test_no_ring_is_made_unless_something_is_recorded(scratch, record, program):
    assert "Portable Computing Language" in record("clinfo", "--list")
    record("--no-opencl", program, "commands")
    record("env", "RINGTAP_ENABLE=off", program, "commands")
    assert list(scratch.iterdir()) == []


def diagnose(ringtap, rings, *flags):
    command = [ringtap, "diagnose", "--json", *flags, rings]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def kernels_of_culprit(diagnosis):
    (culprit,) = diagnosis["culprits"]
    return [(it["name"], it["state"], it["device"]) for it in culprit["device_kernels"]]


@pytest.mark.parametrize("has_decoy", [0, 1])
def test_a_kernel_that_hangs_is_named(ringtap, scratch, program, has_decoy):
    with launch(ringtap, scratch, *ONLY_OPENCL, program, "spin", has_decoy, env=POCL):
        wait_until(
            "there is a ring", lambda: any(not it.name.startswith(".") for it in scratch.iterdir())
        )
        wait_until(
            "the kernel runs",
            lambda: any(
                kernel["kernel_id"] == "spin"
                for it in devices(ringtap, scratch)
                for kernel in it["running"]
            ),
        )

        def hang():
            diagnosis = diagnose(ringtap, scratch, "--hang-after", "200ms")
            return diagnosis["verdict"] == "hung" and diagnosis

        diagnosis = wait_until("it is a hang", hang)
    assert "spin" in diagnosis["conclusion"]
    assert kernels_of_culprit(diagnosis)[0] == ("spin", "running", "opencl:0")


@pytest.mark.parametrize("device", ["pthread", "basic"])
def test_a_kernel_that_crashes_the_process_is_named(ringtap, scratch, program, device):
    env = POCL | {"POCL_DEVICES": device}
    command = ["--no-nixl", "prlimit", "--core=0", program, "stray"]
    with launch(ringtap, scratch, *command, env=env) as job:
        assert job.wait() == 128 + signal.SIGSEGV
        assert "stray" in job.stderr()
    diagnosis = diagnose(ringtap, scratch)
    assert diagnosis["verdict"] == "failed"
    # A kernel can crash before the call that launches it returns. On `basic` it always does.
    states = ["candidate"] + ["running"] * (device == "pthread")
    assert kernels_of_culprit(diagnosis) in [[("stray", it, "opencl:0")] for it in states]


def test_a_kernel_behind_a_user_event_is_waiting_and_not_to_blame(ringtap, scratch, program):
    def reports_starts():
        (ring,) = recorded(ringtap, scratch)
        return ring.of_type("device")[0]["reports_starts"]

    with launch(ringtap, scratch, *ONLY_OPENCL, program, "held", env=POCL) as job:
        wait_until("the kernels are held", job.stdout)
        (process,) = diagnose(ringtap, scratch)["processes"]
        kernels = [(it["name"], it["state"], it["launches"]) for it in process["device_kernels"]]
        assert (kernels, reports_starts()) == ([("tick", "waiting", 2)], True)
        job.finish(b"\n")
    assert not reports_starts()
