"""The PyTorch programs that `check.py` runs. Each prints its findings as a line of JSON.

Only `timed_blocks` knows of ringtap.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

#: The argument of `torch.cuda._sleep` that keeps a GPU busy for about half a second to a second.
CYCLES = 1_000_000_000


def say(**findings: object) -> None:
    print(json.dumps(findings), flush=True)


def training_step(batch: int) -> Callable[[], None]:
    """A transformer of four layers and 12.6 million parameters, on sequences of 512."""
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    inputs = torch.randn(batch, 512, 512).cuda()

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(inputs).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def train() -> None:
    step = training_step(32)
    for _ in range(50):
        step()
    torch.ones(1 << 20).pin_memory().cuda(non_blocking=True).clone().cpu()
    torch.cuda.synchronize()
    say(reserved_bytes=torch.cuda.memory_reserved())


def profile_of(work: Callable[[], None]) -> list[dict[str, Any]]:
    """Returns what `torch.profiler` saw the GPU do."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trace.json")
        profiler.export_chrome_trace(str(path))
        events = json.loads(path.read_text())["traceEvents"]
    return [
        {"name": it["name"], "ns": it["dur"] * 1000, "bytes": it["args"].get("bytes", 0)}
        for it in events
        if it.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")
    ]


def profiled_train() -> None:
    say(events=profile_of(train))


def add_often(tensor: Any, times: int) -> None:
    for _ in range(times):
        tensor.add_(1)


def profile_midway() -> None:
    tensor = torch.zeros(8, device="cuda")
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]

    def work() -> None:
        add_often(tensor, 100)
        events[0].record()
        torch.cuda._sleep(CYCLES // 10)
        events[1].record()
        torch.cuda.synchronize()

    work()
    say(events=profile_of(work), spin_ns=events[0].elapsed_time(events[1]) * 1e6)


def warmed_up(launches: int = 10_000) -> Any:
    """Loads the kernels, since loading one waits for the GPU. Many launches make large buffers."""
    tensor = torch.zeros(8, device="cuda")
    torch.cuda._sleep(1)
    tensor.mul_(1)
    add_often(tensor, launches)
    return tensor


def hang() -> None:
    tensor = warmed_up(int(sys.argv[2]))
    with torch.cuda.nvtx.range("stuck"):
        torch.cuda._sleep(100 * CYCLES)
    for _ in range(5):
        tensor.mul_(2)
    torch.cuda.synchronize()


def long_wait() -> None:
    tensor = warmed_up()
    torch.cuda._sleep(9 * CYCLES)
    for _ in range(5):
        tensor.mul_(2)
    torch.cuda.synchronize()
    time.sleep(1)
    # Exiting in the usual way would close the launches in any case.
    os.kill(os.getpid(), 9)


def fault() -> None:
    tensor = torch.zeros(8, device="cuda")
    index = torch.tensor([1 << 20], device="cuda")
    with torch.cuda.nvtx.range("lookup"):
        tensor[index]
    torch.cuda.synchronize()


def graph() -> None:
    tensor = torch.zeros(8, device="cuda")
    tensor.add_(0)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        # This is long enough for several flushes to fall within the capture.
        for _ in range(10):
            tensor.add_(1)
            time.sleep(0.03)
    for _ in range(100):
        captured.replay()
    say(sum=tensor[0].item())


def join_group() -> None:
    rank = int(os.environ["RANK"])
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("nccl", os.environ["STORE"], rank=rank, world_size=2)


def collectives() -> None:
    join_group()
    tensor = torch.ones(1024, device="cuda")
    for _ in range(10):
        dist.all_reduce(tensor, async_op=True).wait()
    dist.broadcast(tensor, 0)
    say(sum=tensor[0].item())
    dist.destroy_process_group()


def hung_rank() -> None:
    """Both hosts enter the second collective, but rank 1's GPU never gets to it."""
    join_group()
    torch.cuda._sleep(1)
    tensor = torch.ones(1024, device="cuda")
    dist.all_reduce(tensor, async_op=True).wait()
    torch.cuda.synchronize()
    if dist.get_rank() == 1:
        torch.cuda._sleep(100 * CYCLES)
    dist.all_reduce(tensor, async_op=True).wait()
    torch.cuda.synchronize()


def timed_blocks() -> None:
    import ringtap

    tensor = warmed_up()
    with ringtap.cuda_timed("first"):
        tensor.add_(1)
    # A first capture loads kernels, which would wait for the blocks below.
    first = torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        tensor.add_(1)
    torch.cuda.synchronize()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    began = time.perf_counter()
    events[0].record()
    for _ in range(10):
        with ringtap.cuda_timed("spin"):
            torch.cuda._sleep(CYCLES // 10)
    events[1].record()
    host_ns = (time.perf_counter() - began) * 1e9
    other = torch.cuda.Stream()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.stream(other):
        captured.capture_begin()
        capture_ns = (time.perf_counter() - began) * 1e9
        with ringtap.cuda_timed("captured"):
            tensor.add_(1)
        time.sleep(0.2)
        captured.capture_end()
    captured.replay()
    torch.cuda.synchronize()
    say(host_ns=host_ns, capture_ns=capture_ns, device_ns=events[0].elapsed_time(events[1]) * 1e6)


def fastest_ns(work: Callable[[], object], times: int) -> float:
    """Returns the time of one call in the fastest of five rounds."""
    rounds = []
    for _ in range(6):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(times):
            work()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - began) * 1e9 / times)
    return min(rounds[1:])


def speed() -> None:
    tensor = torch.zeros(8, device="cuda")
    say(
        large=fastest_ns(training_step(128), 10),
        small=fastest_ns(training_step(2), 40),
        launch=fastest_ns(lambda: tensor.add_(1), 20_000),
    )


def soak() -> None:
    """Launches as fast as it can, and prints its memory every second."""
    step = training_step(2)
    tensor = torch.zeros(8, device="cuda")
    tensor.add_(0)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        add_often(tensor, 20)
        tensor.clone()
    replays = 0
    for _ in range(int(sys.argv[2])):
        second_ends = time.monotonic() + 1
        while time.monotonic() < second_ends:
            step()
            add_often(tensor, 1000)
            for _ in range(100):
                captured.replay()
            replays += 100
        free, total = torch.cuda.mem_get_info()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        say(host=pages * os.sysconf("SC_PAGE_SIZE"), device=total - free, replays=replays)
    torch.cuda.synchronize()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
