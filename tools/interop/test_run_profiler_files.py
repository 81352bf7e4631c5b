"""`stats` counts a file of the real torch.profiler as its own `key_averages()` does."""

import json

import pytest

from launched import TORCH
from support import run

PROFILE = """
import json, sys, torch
from torch.profiler import ProfilerActivity, profile, record_function, schedule

model = torch.nn.Sequential(torch.nn.Conv1d(4, 8, 3), torch.nn.ReLU(), torch.nn.Linear(14, 2))
optimizer = torch.optim.Adam(model.parameters())
averages = {}
for path, details in zip(sys.argv[1:], [False, True]):
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=1, warmup=1, active=3),
        record_shapes=details,
        profile_memory=details,
    ) as profiler:
        for _ in range(5):
            with record_function("forward"):
                loss = model(torch.randn(2, 4, 16)).sum()
            loss.backward()
            optimizer.step()
            profiler.step()
    profiler.export_chrome_trace(path)
    rows = [it for it in profiler.key_averages() if it.key != "[memory]"]
    averages[path] = {it.key: [it.count, 1000 * it.cpu_time_total] for it in rows}
print(json.dumps(averages))
"""


def test_counts_and_totals_are_those_of_key_averages(ringtap, tmp_path):
    paths = [tmp_path / "plain.json", tmp_path / "detailed.json.gz"]
    averages = json.loads(run(TORCH / "python", "-c", PROFILE, *paths))
    for path in paths:
        expected = averages[str(path)]
        lines = map(json.loads, run(ringtap, "stats", "--json", path).splitlines())
        found = {it["kernel_id"]: it for it in lines if it["type"] == "kernel"}
        assert found.keys() == expected.keys()
        assert len(found) > 30 and found["ProfilerStep*"]["executions"] == 3
        for name, (count, total_ns) in expected.items():
            assert found[name]["executions"] == count, name
            assert found[name]["total_ns"] == pytest.approx(total_ns, abs=0.5), name
        (analysis,) = map(json.loads, run(ringtap, "trace", "analyze", "--json", path).splitlines())
        assert analysis["problems"] == [] and analysis["devices"] == []
