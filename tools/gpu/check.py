"""Checks ringtap's CUDA support on a real GPU. It needs Python 3.11 and PyTorch for CUDA 12 or 13.

`pack.sh` builds the directory to run it from. Nothing else may use the GPU meanwhile.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable

from jobs import PATIENCE, Job, Json, expect, job

MIB = 1 << 20
#: How `torch.profiler`'s names begin for the work that ringtap names by its kind.
TRANSFERS = {
    "Memcpy HtoD": "copy_host_to_device",
    "Memcpy DtoH": "copy_device_to_host",
    "Memcpy DtoD": "copy_device_to_device",
    "Memset": "fill_memory",
}
#: This stands for the kernels whose ids ringtap has cut, and so can't be demangled.
LONG = "(long names)"


def demangled(kernel_id: str) -> str:
    """Demangles as `torch.profiler` does."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    name: bytes | None = demangle(kernel_id.encode(), None, None, None)
    return name.decode() if name else LONG if kernel_id.startswith("_Z") else kernel_id


def complete_device(recorded: Job) -> Json:
    """Returns the job's only device, on which every launch must have been seen to end."""
    (device,) = recorded.devices()
    lost = {key: device[key] for key in ("in_flight", "unobserved", "dropped_records", "failed")}
    expect(not any(lost.values()), f"not every launch was seen to succeed: {lost}")
    return device


def executions(device: Json, part_of_id: str) -> int:
    return sum(it["executions"] for it in device["kernels"] if part_of_id in it["kernel_id"])


def profiler() -> str:
    with job("train") as recorded:
        (memory,) = recorded.finish()
        device = complete_device(recorded)
        expect(not recorded.notices(), "there were notices")
    with job("profiled_train", flags=None) as profiled:
        events = profiled.finish()[-1]["events"]
    ours: Counter[tuple[str, str]] = Counter()
    for kernel in device["kernels"]:
        name = demangled(kernel["kernel_id"])
        ours.update({(name, "count"): kernel["executions"], (name, "bytes"): kernel["bytes"]})
    theirs: Counter[tuple[str, str]] = Counter()
    for event in events:
        name = next((v for k, v in TRANSFERS.items() if event["name"].startswith(k)), event["name"])
        name = name if (name, "count") in ours else LONG
        theirs.update({(name, "count"): 1, (name, "bytes"): event["bytes"]})
    expect(+ours == +theirs, f"only ringtap: {ours - theirs}; only the profiler: {theirs - ours}")
    ratio = sum(it["total_ns"] for it in device["kernels"]) / sum(it["ns"] for it in events)
    expect(0.95 < ratio < 1.05, f"the total time is {ratio:.3f} times the profiler's")
    peak, reserved = device["peak_bytes"], memory["reserved_bytes"]
    expect(reserved <= peak < reserved + 256 * MIB, f"the peak is {peak}, and not {reserved}")
    return (
        f"{len(events):,} executions of {len(device['kernels'])} kernels have the same counts and "
        f"bytes, and {ratio:.3f} times the total time. The peak of memory is {peak / MIB:.0f} MiB, "
        f"of which PyTorch reserved {reserved / MIB:.0f} MiB."
    )


def stepping_aside() -> str:
    with job("profile_midway") as recorded:
        (found,) = recorded.finish()
        before = executions(complete_device(recorded), "_add")
        notices = recorded.notices()
    after = sum("_add" in it["name"] for it in found["events"])
    expect(len(notices) == 1 and "torch.profiler" in notices[0], f"the notices are {notices}")
    expect((before, after) == (100, 100), f"ringtap saw {before} kernels, and the profiler {after}")
    return (
        "ringtap recorded 100 kernels, gave one notice, and torch.profiler recorded the next 100."
    )


def expect_spinning(diagnosis: Json, rank: int | None, host_range: str | None) -> None:
    culprits = diagnosis["culprits"]
    expect([it["rank"] for it in culprits] == [rank], f"the wrong culprit: {diagnosis}")
    kernel = culprits[0]["device_kernels"][0]
    expect("spin_kernel" in kernel["display_name"], f"the wrong kernel: {diagnosis}")
    expect(kernel["host_range"] == host_range, f"the wrong range: {diagnosis}")


def hang() -> str:
    with job("hang") as recorded:
        alive = recorded.wait_for_hang()
        expect_spinning(alive, None, "stuck")
        os.kill(alive["culprits"][0]["pid"], 9)
        recorded.process.wait(PATIENCE)
        (dead,) = recorded.read("diagnose")
        expect_spinning(dead, None, "stuck")
    return f"{alive['conclusion']} After kill -9: {dead['conclusion']}"


def fault() -> str:
    with job("fault") as recorded:
        expect(recorded.process.wait(PATIENCE) != 0, "the program succeeded")
        (diagnosis,) = recorded.read("diagnose")
    kernels = diagnosis["culprits"][0]["device_kernels"]
    expect("lookup" in [it["host_range"] for it in kernels], f"the wrong kernels: {diagnosis}")
    return str(diagnosis["conclusion"])


def graph() -> str:
    with job("graph") as recorded:
        (found,) = recorded.finish()
        device = complete_device(recorded)
    counts = executions(device, "cuda_graph 1"), executions(device, "_add")
    expect(found["sum"] == 1000, f"the graph computed {found['sum']}")
    expect(counts == (100, 1), f"there were {counts[0]} replays and {counts[1]} additions")
    return "100 replays are 100 executions, and the captured launches are none."


def nccl() -> str:
    with job("collectives", ranks=2) as recorded:
        expect(recorded.finish() == [{"sum": 1024}] * 2, "the ranks computed wrong sums")
        kernels = [executions(it, "ncclDevKernel_AllReduce") for it in recorded.devices()]
        lines = [it for it in recorded.read("timeline") if it["type"] == "collective"]
        expect(not recorded.notices(), "there were notices")
    seen = Counter((it["name"], it["bytes"], it["status"]) for it in lines)
    expected = {("all_reduce", 4096, "ok"): 20, ("broadcast", 4096, "unobserved"): 2}
    expect(seen == expected, f"the collectives are {seen}")
    expect(kernels == [10, 10], f"the ranks ran {kernels} kernels of all_reduce")
    return "Each of two ranks has its 10 all-reduces with their kernels, and its broadcast."


def nccl_hang() -> str:
    with job("hung_rank", ranks=2) as recorded:
        diagnosis = recorded.wait_for_hang()
    expect_spinning(diagnosis, 1, None)
    return str(diagnosis["conclusion"])


def events() -> str:
    with job("timed_blocks", flags=[]) as recorded:
        (found,) = recorded.finish()
        device = complete_device(recorded)
    kernels = {it["kernel_id"]: it for it in device["kernels"]}
    counts = {name: it["executions"] for name, it in kernels.items()}
    expect(counts == {"first": 1, "spin": 10}, f"the blocks are {counts}")
    ratio = kernels["spin"]["total_ns"] / found["device_ns"]
    expect(0.98 < ratio < 1.001, f"the blocks took {ratio:.4f} times the time of the events")
    expect(found["host_ns"] < found["device_ns"] / 10, f"the host waited: {found}")
    return (
        f"10 blocks took {ratio:.4f} times the {found['device_ns'] / 1e6:.0f} ms between the "
        f"program's own events, and the host spent {found['host_ns'] / 1e6:.1f} ms on them."
    )


def overhead() -> str:
    """This only measures. A miss of the goal is reported, and fails nothing."""
    ways = {"alone": None, "run": [], "run --cuda": ["--cuda"]}
    times: dict[str, list[Json]] = {way: [] for way in ways}
    for _ in range(3):
        for way, flags in ways.items():
            with job("speed", flags=flags) as timed:
                times[way] += timed.finish()
                if flags:
                    complete_device(timed)
    lines = ["The medians and the ranges of three processes. The goal for a step is under 1%."]
    cases = {"large": "step, batch 128", "small": "step, batch 2", "launch": "one tiny launch"}
    for case, title in cases.items():
        alone = statistics.median(it[case] for it in times["alone"])
        for way, found in times.items():
            low, median, high = sorted(it[case] / 1000 for it in found)
            change = 1000 * median / alone - 1
            figures = f"{median:10.2f} us ({low:.2f} to {high:.2f}) {change:+.1%}"
            lines.append(f"{title:16} {way:11} {figures}")
    return "\n    ".join(lines)


def soak(seconds: int) -> str:
    with job("soak", str(seconds)) as recorded:
        samples = recorded.finish(seconds * 2 + PATIENCE)
        device = complete_device(recorded)
    replays = executions(device, "cuda_graph")
    expect(replays == samples[-1]["replays"], f"{replays} replays, not {samples[-1]['replays']}")
    settled = samples[len(samples) // 5 :]
    growth = {it: max(s[it] for s in settled) - settled[0][it] for it in ("host", "device")}
    expect(max(growth.values()) < 16 * MIB, f"memory grew by these bytes: {growth}")
    return (
        f"{device['executions']:,} executions in {seconds} s, of which {replays:,} were graphs, "
        f"and none was lost. After the first fifth, the host's memory grew by "
        f"{growth['host'] / MIB:.1f} MiB, and the GPU's by {growth['device'] / MIB:.1f} MiB."
    )


def describe_machine() -> None:
    code = "import torch; print(torch.cuda.get_device_name(), 'with PyTorch', torch.__version__)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if found.returncode != 0:
        reason = found.stderr.strip().rpartition("\n")[2]
        sys.exit(f"Nothing was checked, because PyTorch can't use a GPU here: {reason}")
    print(found.stdout, end="", flush=True)


def main() -> None:
    functions = [profiler, stepping_aside, hang, fault, graph, nccl, nccl_hang, events, overhead]
    checks: dict[str, Callable[[], str]] = {it.__name__: it for it in functions}
    checks["soak"] = lambda: soak(arguments.soak_seconds)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"run only some of these: {', '.join(checks)}")
    parser.add_argument("--soak-seconds", type=int, default=300, help="the default is 300")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(checks):
        parser.error(f"there is no check named {unknown.pop()}")
    describe_machine()
    failed = []
    for name in arguments.names or checks:
        began = time.monotonic()
        try:
            outcome = f"ok: {checks[name]()}"
        except Exception as error:
            failed.append(name)
            outcome = "FAILED: " + "".join(traceback.format_exception_only(error))
        print(f"{name} ({time.monotonic() - began:.0f} s) {outcome}", flush=True)
    if failed:
        sys.exit(f"These checks failed: {', '.join(failed)}")
    print("Every check passed.")


if __name__ == "__main__":
    main()
