"""PyTorch programs on gloo, for the checks of `ringtap run`. Their Python lacks our package."""

import json
from pathlib import Path
from typing import Any

from launched import TORCH, Recorded

PYTHON = TORCH / "python"
PRELUDE = """
import gc, json, os, signal, sys, time, torch, torch.distributed as dist
from pathlib import Path
OUT = Path(sys.argv[1])
def report(value):
    (OUT / f"rank{dist.get_rank()}.part").write_text(json.dumps(value))
    (OUT / f"rank{dist.get_rank()}.part").rename(OUT / f"rank{dist.get_rank()}.json")
def flight_recorder():
    return json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
def wait_for(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
"""
#: A whole program, with one rank. With `BREAK` set, it removes something that the hooks need.
ALONE = """
# The optimizer imports this. After `init_process_group`, the import would keep the group's threads
# alive until the exit, and PyTorch alone can abort then.
import torch._dynamo

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if os.environ.get("BREAK"):
    del dist.ProcessGroup.unbox
tensor = torch.ones(2, requires_grad=True)
for _ in range(3):
    dist.all_reduce(tensor.detach())
    torch.optim.SGD([tensor]).step()
dist.destroy_process_group()
"""


class Job:
    """A program, and the directory in which its ranks leave their reports."""

    def __init__(self, directory: Path, text: str) -> None:
        self.out = directory
        self.script = directory / "main.py"
        self.script.write_text(PRELUDE + text)

    def torchrun(self, *flags: str) -> list[object]:
        address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return [TORCH / "torchrun", *address, "--nproc-per-node=2", *flags, self.script, self.out]

    def alone(self) -> list[object]:
        return [PYTHON, self.script, self.out]

    def report(self, rank: int) -> Any:
        path = self.out / f"rank{rank}.json"
        return json.loads(path.read_text()) if path.exists() else None


def calls(ring: Recorded, *keys: str) -> list[tuple[Any, ...]]:
    return [tuple(it[key] for key in keys) for it in ring.of_type("collective")]
