"""Healthy jobs on a busy machine raise no false alarm, either while they run or afterwards."""

import os
import sys
import time
from contextlib import ExitStack

import pytest

from support import PATIENCE, Process
from training import training

#: It takes turns on the cores with the ranks, and pauses now and then, as other users' work does.
HOG = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.1, 8)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0, 0.5))
"""


@pytest.mark.parametrize("run", range(int(os.environ.get("RUNS", 2))))
def test_no_false_alarm(ringtap, scratch, tmp_path, run):
    size, hogs = (2, 4)[run % 2], (1 + run // 2 % 3) * len(os.sched_getaffinity(0)) - run % 2
    with ExitStack() as stack:
        for _ in range(hogs):
            stack.enter_context(Process(sys.executable, "-c", HOG))
        settings = {"steps": (40, 150, 300)[run % 3], "workers": run % 4 // 2}
        job = stack.enter_context(training(ringtap, scratch, tmp_path, size, **settings))
        deadline = time.monotonic() + 5 * PATIENCE
        while job.launcher.child.poll() is None:
            live = job.diagnose()
            # The verdict is unknown until every rank has a ring.
            assert live["verdict"] == "healthy" or len(live["processes"]) < size, live["conclusion"]
            assert time.monotonic() < deadline
            time.sleep(0.3)
        assert job.launcher.wait() == 0, job.launcher.stderr()
        diagnosis = job.diagnose()
        assert diagnosis["verdict"] == "healthy", diagnosis["conclusion"]
