"""For each line of input, times the PyTorch work that it names, and prints the nanoseconds of one.

The arguments are a file for the ranks to meet in, and the number of ranks, which is 1 or 2.
"""

import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as distributed

WIDTH = 1024
#: With this many samples, a step takes about 100 ms on one core.
BATCH = 256
CALLS = 200

store, world_size = sys.argv[1], int(sys.argv[2])
from_first, to_second = (open(end, mode) for end, mode in zip(os.pipe(), "rw", strict=True))  # noqa: SIM115
rank = int(world_size == 2 and os.fork() == 0)
torch.set_num_threads(1)
distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world_size)
batch = torch.randn(BATCH, WIDTH)
small = torch.zeros(4)


def training_step(bucket_cap_mb: int | None) -> Callable[[], None]:
    layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4)))
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=bucket_cap_mb)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


WORK: dict[str, tuple[Callable[[], object], int]] = {
    "default buckets": (training_step(None), 1),
    "4 MiB buckets": (training_step(4), 1),
    "waited": (lambda: distributed.all_reduce(small), CALLS),
    "asynchronous": (lambda: distributed.all_reduce(small, async_op=True).wait(), CALLS),
}

if rank == 0:
    print(0, flush=True)
else:
    to_second.close()
for line in from_first if rank else sys.stdin:
    if rank == 0 and world_size == 2:
        print(line, end="", file=to_second, flush=True)
    work, count = WORK[line.strip()]
    start = time.perf_counter_ns()
    for _ in range(count):
        work()
    if rank == 0:
        print((time.perf_counter_ns() - start) / count, flush=True)
