"""A slowdown in the middle of a PyTorch job, which only its recording still has."""

import json
from datetime import UTC, datetime

from launched import installed, launch
from support import run
from torch_job import PYTHON, Job
from training import ranks

SIZE = 3
SLOW_RANK = 1
SCRIPT = f"""
import json, nvtx

dist.init_process_group("gloo")
model = torch.nn.Linear(16, 16)
# Rank 0 decides when each phase ends, and tells the others in the step's all-reduce.
def phase(seconds, delay):
    start = time.time()
    while True:
        with nvtx.annotate("load_batch"):
            time.sleep(0.02 + (delay if dist.get_rank() == {SLOW_RANK} else 0))
        with nvtx.annotate("backward"):
            model(torch.ones(16)).sum().backward()
        is_over = torch.tensor(int(dist.get_rank() == 0 and time.time() > start + seconds))
        dist.all_reduce(is_over)
        if is_over:
            return start, time.time()

phase(4, 0)
slowdown = phase(12, 0.25)
phase(4, 0)
# A ring keeps its last 2,048 collectives.
for _ in range(2100):
    dist.all_reduce(torch.ones(1))
if dist.get_rank() == {SLOW_RANK}:
    with open(os.environ["TRUTH"], "w") as file:
        json.dump(slowdown, file)
dist.destroy_process_group()
"""


def window(since: float, until: float) -> list[str]:
    first, last = (datetime.fromtimestamp(time, UTC).isoformat() for time in (since, until))
    return ["--since", first, "--until", last]


def test_a_slowdown_is_named_after_the_rings_have_wrapped(ringtap, scratch, tmp_path):
    recording, truth = tmp_path / "recording", tmp_path / "truth.json"
    env = {"PYTHONPATH": str(installed("nvtx==0.2.17", PYTHON)), "TRUTH": str(truth)}
    command = Job(tmp_path, SCRIPT).torchrun(f"--nproc-per-node={SIZE}")
    with launch(ringtap, scratch, "--record", recording, "--", *command, env=env) as launcher:
        assert launcher.wait() == 0, launcher.stderr()
    start, end = json.loads(truth.read_text())

    def diagnose(*arguments):
        return json.loads(run(ringtap, "diagnose", "--json", *arguments))

    def collectives(*arguments):
        lines = map(json.loads, run(ringtap, "timeline", "--json", *arguments).splitlines())
        return [line for line in lines if line["type"] == "collective"]

    assert min(line["start_unix_ns"] for line in collectives(scratch)) > end * 1e9
    assert diagnose(scratch)["verdict"] == "healthy"
    waits = sorted(line["duration_ns"] for line in collectives(recording, *window(start, end)))
    assert waits[len(waits) // 2] > 0.15e9

    for flags in ([], window(start, end), window(start - 120, end + 120)):
        diagnosis = diagnose(recording, *flags)
        assert (diagnosis["verdict"], ranks(diagnosis["culprits"])) == ("slow", [SLOW_RANK]), flags
        (episode,) = diagnosis["episodes"]
        assert episode["culprits"][0]["where"] == "in load_batch"
        assert abs(episode["since_unix_ns"] / 1e9 - start) < 2, (episode, start)
        assert abs(episode["until_unix_ns"] / 1e9 - end) < 2, (episode, end)
    page = tmp_path / "report.html"
    run(ringtap, "report", recording, "--output", page)
    began = datetime.fromtimestamp(episode["since_unix_ns"] // 10**9, UTC)
    assert f"from {began:%Y-%m-%d %H:%M:%S} to" in page.read_text()
    assert f"Rank {SLOW_RANK} lost" in page.read_text()
    for flags in (window(start - 3, start - 1), window(end + 1, end + 120)):
        assert diagnose(recording, *flags)["verdict"] == "healthy", flags
