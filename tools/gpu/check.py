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


def losses(device: Json) -> dict[str, int]:
    """Returns the counts of the launches that were not seen to succeed."""
    keys = ("in_flight", "unobserved", "dropped_records", "failed")
    return {key: device[key] for key in keys if device[key]}


def complete_device(recorded: Job) -> Json:
    (device,) = recorded.devices()
    expect(not losses(device), f"not every launch was seen to succeed: {losses(device)}")
    return device


def executions(device: Json, part_of_id: str) -> int:
    return sum(it["executions"] for it in device["kernels"] if part_of_id in it["kernel_id"])


def profiler() -> str:
    with job("train") as recorded:
        (memory,) = recorded.finish()
        (device,) = recorded.devices()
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
    ratio = sum(it["total_ns"] for it in device["kernels"]) / sum(it["ns"] for it in events)
    peak, reserved = device["peak_bytes"], memory["reserved_bytes"]
    figures = (
        f"ringtap has {device['executions']:,} executions of {len(device['kernels'])} kernels, and "
        f"the profiler has {len(events):,}. The total time is {ratio:.3f} times the profiler's. "
        f"The peak is {peak / MIB:.0f} MiB, of which PyTorch reserved {reserved / MIB:.0f} MiB."
    )
    differences = [
        f"{name[:80]}: {what} {ours[name, what]}, and not {theirs[name, what]}"
        for name, what in (ours - theirs) + (theirs - ours)
    ]
    expect(not differences and not losses(device), f"{figures} {losses(device)} {differences}")
    expect(0.95 < ratio < 1.05 and reserved <= peak < reserved + 256 * MIB, figures)
    return f"{figures} Each kernel has the same count and bytes."


def stepping_aside() -> str:
    with job("profile_midway") as recorded:
        (found,) = recorded.finish()
        before = executions(complete_device(recorded), "_add")
        notices = recorded.notices()
        after = sum("_add" in it["name"] for it in found["events"])
        spun_ns = sum(it["ns"] for it in found["events"] if "spin_kernel" in it["name"])
        ratio = spun_ns / found["spin_ns"]
        figures = (
            f"ringtap recorded {before} additions, and torch.profiler the next {after}. The "
            f"profiler's time for a kernel is {ratio:.3f} times that of the program's events."
        )
        expect(len(notices) == 1 and "torch.profiler" in notices[0], f"the notices are {notices}")
        expect(before == after == 100 and 0.95 < ratio < 1.05, figures)
    return figures


def expect_spinning(diagnosis: Json, rank: int | None, host_range: str | None) -> None:
    culprits = diagnosis["culprits"]
    expect([it["rank"] for it in culprits] == [rank], f"the wrong culprit: {diagnosis}")
    kernel = culprits[0]["device_kernels"][0]
    expect("spin_kernel" in kernel["display_name"], f"the wrong kernel: {diagnosis}")
    expect(kernel["host_range"] == host_range, f"the wrong range: {diagnosis}")


def hang() -> str:
    """After few launches the buffers hold one record each. After many, a flush must be forced."""
    lines = []
    for launches in (1, 10_000):
        with job("hang", str(launches)) as recorded:
            alive = recorded.wait_for_hang()
            expect_spinning(alive, None, "stuck")
            os.kill(alive["culprits"][0]["pid"], 9)
            recorded.process.wait(PATIENCE)
            (dead,) = recorded.read("diagnose")
            expect_spinning(dead, None, "stuck")
        lines += [alive["conclusion"], f"{dead['conclusion']} {dead['explanation']}"]
    return "\n    ".join(lines)


def long_wait() -> str:
    with job("long_wait") as recorded:
        recorded.process.wait(PATIENCE)
        (device,) = recorded.devices()
        figures = f"After a stall that ended, the losses are {losses(device)}."
        expect(device["in_flight"] == 0 and device["unobserved"] <= 6, figures)
        expect(executions(device, "_add") == 10_000, "kernels before the stall were lost")
    return figures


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
    expect(found["capture_ns"] < found["device_ns"] / 2, f"the capture began too late: {found}")
    expect(found["host_ns"] < found["device_ns"] / 10, f"the host waited: {found}")
    return (
        f"10 blocks took {ratio:.4f} times the {found['device_ns'] / 1e6:.0f} ms between the "
        f"program's own events, and the host spent {found['host_ns'] / 1e6:.1f} ms on them."
    )


def overhead() -> str:
    """This only measures. A miss of the goal is reported, and fails nothing."""
    ways = {"alone": None, "run": [], "run --cuda": ["--cuda"]}
    times: dict[str, list[Json]] = {way: [] for way in ways}
    lines = ["The medians and the ranges of three processes. The goal for a step is under 1%."]
    for _ in range(3):
        for way, flags in ways.items():
            with job("speed", flags=flags) as timed:
                times[way] += timed.finish()
                if flags and (lost := losses(timed.devices()[0])):
                    lines.append(f"One process lost {lost}.")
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
        (device,) = recorded.devices()
        replays = executions(device, "cuda_graph")
        settled = samples[len(samples) // 5 :]
        growth = {it: max(s[it] for s in settled) - settled[0][it] for it in ("host", "device")}
        figures = (
            f"There were {device['executions']:,} executions in {seconds} s, with {replays:,} of "
            f"the {samples[-1]['replays']:,} graphs. The losses are {losses(device) or 'none'}. "
            f"After the first fifth, the host's memory grew by {growth['host'] / MIB:.1f} MiB, and "
            f"the GPU's by {growth['device'] / MIB:.1f} MiB."
        )
        expect(replays == samples[-1]["replays"] and not losses(device), figures)
        expect(max(growth.values()) < 16 * MIB, figures)
    return figures


def describe_machine() -> None:
    code = "import torch; print(torch.cuda.get_device_name(), 'with PyTorch', torch.__version__)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if found.returncode != 0:
        reason = found.stderr.strip().rpartition("\n")[2]
        sys.exit(f"Nothing was checked, because PyTorch can't use a GPU here: {reason}")
    print(found.stdout, end="", flush=True)


def main() -> None:
    functions = [profiler, stepping_aside, hang, long_wait, fault, graph]
    functions += [nccl, nccl_hang, events, overhead]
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
