"""A DDP job that knows nothing of ringtap, and in which one rank can be made to go wrong."""

import contextlib
import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from launched import Json, installed, launch
from support import Process, infos, run
from torch_job import PYTHON, Job

#: The step, counted from 0, in which the fault begins.
FAULTY_STEP = 20
SCRIPT = f"""
import datetime, nvtx, torch._dynamo

FAULT, FAULTY = os.environ["FAULT"], int(os.environ["FAULTY"])
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
pair = None
if size > 2:
    pair = [dist.new_group([first, first + 1]) for first in range(0, size, 2)][rank // 2]
if FAULT == "timeout":
    pair = [
        dist.new_group([first, first + 1], datetime.timedelta(seconds=5))
        for first in range(0, size, 2)
    ][rank // 2]
if FAULT == "early" and rank == FAULTY:
    os.kill(os.getpid(), signal.SIGKILL)
layers = [torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 256)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), bucket_cap_mb=0.4)
optimizer = torch.optim.AdamW(model.parameters())

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6
    @nvtx.annotate("decode")
    def __getitem__(self, index):
        return torch.full([256], index % 7 / 7)

def go_wrong(step):
    if FAULT == "slow":
        time.sleep(0.15)
    elif step > {FAULTY_STEP} or os.environ["TORCHELASTIC_RESTART_COUNT"] != "0":
        pass
    elif FAULT in ("hang", "timeout"):
        time.sleep(1000)
    elif FAULT in ("SIGSTOP", "SIGKILL"):
        os.kill(os.getpid(), getattr(signal, FAULT))
    elif FAULT == "exception":
        raise ValueError("the batch is corrupt")

workers = int(os.environ["WORKERS"])
batches = iter(torch.utils.data.DataLoader(Samples(), batch_size=16, num_workers=workers))
for step in range(int(os.environ["STEPS"])):
    is_faulty = rank == FAULTY and step >= {FAULTY_STEP}
    with nvtx.annotate("load_batch"):
        batch = next(batches)
        if is_faulty:
            go_wrong(step)
    dist.all_reduce(batch, group=pair)
    with nvtx.annotate("backward"):
        loss = model(batch).square().mean()
        loss.backward()
    optimizer.step()
    if is_faulty and FAULT == "mismatch":
        dist.broadcast(loss.detach(), 0)
    dist.all_reduce(loss.detach())

# PyTorch alone can abort at its exit unless gloo's threads have ended.
del model, optimizer, loss, pair
gc.collect()
dist.destroy_process_group()
"""


class Training:
    """One run of the job under `ringtap run`."""

    def __init__(self, ringtap: Path, rings: Path, launcher: Process) -> None:
        self.ringtap = ringtap
        self.rings = rings
        self.launcher = launcher

    def diagnose(self, *arguments: object) -> Json:
        text = run(self.ringtap, "diagnose", "--json", *(arguments or [self.rings]))
        diagnosis: Json = json.loads(text)
        return diagnosis

    def running(self) -> dict[int, int]:
        """The process id of each rank that is alive."""
        alive = (it for it in infos(self.ringtap, self.rings) if it["writer"] == "alive")
        return {it["rank"]: it["pid"] for it in alive if it["rank"] is not None}

    def kill(self, *ranks: int) -> None:
        running = self.running()
        for rank in filter(running.__contains__, ranks):
            with contextlib.suppress(ProcessLookupError):
                os.kill(running[rank], signal.SIGKILL)


@contextlib.contextmanager
def training(
    ringtap: Path, rings: Path, directory: Path, size: int, *flags: str, **settings: Any
) -> Iterator[Training]:
    """Starts `size` ranks. Each setting is one of the script's variables, in lower case."""
    settings = {"fault": "", "faulty": -1, "steps": 60, "workers": 0} | settings
    env = {name.upper(): str(value) for name, value in settings.items()}
    env["PYTHONPATH"] = str(installed("nvtx==0.2.17", PYTHON))
    # Otherwise a restarted rank can find the addresses of the earlier attempt.
    env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    command = Job(directory, SCRIPT).torchrun(f"--nproc-per-node={size}", *flags)
    with launch(ringtap, rings, "--", *command, env=env) as launcher:
        job = Training(ringtap, rings, launcher)
        try:
            yield job
        finally:
            job.kill(*range(size))


def ranks(processes: list[Json]) -> list[int]:
    return [process["rank"] for process in processes]
