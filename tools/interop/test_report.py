"""Reports of real processes, opened in headless Chromium.

Set RINGTAP_SCREENSHOTS to a directory to keep each page and a picture of it.
"""

import math
import os
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from browser import chromium, visit
from support import Process, build, run, wait_until

RANKS = 4
USUAL_MS = 8
HOSTILE = (
    '</text></svg><script>console.error(1)</script><img src=x onerror="alert(1)">'
    "\"'&amp;<!--\x1b[2J\n\u202egnp.exe \u05e9\u05dc\u05d5\u05dd \u884c" + "W" * 100
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def look(ringtap, browser, tmp_path):
    """Makes a report, checks it in the browser, and gives the words of its sections."""
    directory = Path(os.environ.get("RINGTAP_SCREENSHOTS", tmp_path)).resolve()

    def look(name, *arguments):
        page = directory / f"{name}.html"
        run(ringtap, "report", *arguments, "--output", page)
        is_kept = "RINGTAP_SCREENSHOTS" in os.environ
        seen = visit(browser, page, page.with_suffix(".png") if is_kept else None)
        assert seen.problems == []
        return seen.sections

    return look


class Job:
    """Four processes, whose collective ends when the last of them has arrived."""

    def __init__(self, stack, rings, suffix=""):
        workload = build("--package", "ringtap-tests", "--bin", "workload")
        self.ranks = []
        self.steps = 0
        for rank in range(RANKS):
            env = {
                "RINGTAP_DIR": str(rings),
                "RINGTAP_NAME": f"rank{rank}{suffix.replace('/', '')[:150]}",
                "RINGTAP_RUN": f"run{suffix}",
                "SLURM_JOB_ID": f"train{suffix}",
                "RANK": str(rank),
                "WORLD_SIZE": str(RANKS),
            }
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            process = subprocess.Popen([workload, "lockstep", suffix], env=env, **pipes)
            self.ranks.append(stack.enter_context(process))
            stack.callback(process.kill)

    def begin_step(self, delay_ms=0, loss=None):
        """Rank 2's batch is late by `delay_ms`."""
        self.steps += 1
        for rank, process in enumerate(self.ranks):
            usual = 1 + 3 * math.exp(-self.steps / 60) + math.sin(self.steps * (rank + 1)) / 10
            load_ms = USUAL_MS + (delay_ms if rank == 2 else 0)
            process.stdin.write(f"{load_ms} {loss or usual}\n".encode())

    def step(self, count, delay_ms=0, loss=None):
        for _ in range(count):
            self.begin_step(delay_ms, loss)
            for process in self.ranks:
                assert process.stdout.readline() == b"arrived\n"
            for process in self.ranks:
                process.stdin.write(b"\n")

    def hang(self):
        self.begin_step(delay_ms=3_600_000)
        for rank in (0, 1, 3):
            assert self.ranks[rank].stdout.readline() == b"arrived\n"

    def finish(self):
        for process in self.ranks:
            process.stdin.close()
            assert process.wait() == 0


@pytest.fixture
def start(scratch):
    with ExitStack() as stack:
        yield lambda suffix="": Job(stack, scratch, suffix)


@contextmanager
def recorder(ringtap, rings, recording):
    flags = ["--interval", "250ms", "--flush-every", "250ms"]
    with Process(ringtap, "record", rings, "--output", recording, *flags) as process:
        wait_until("the recorder has begun", lambda: any(recording.glob("status/*/*/*.parquet")))
        yield
        process.terminate()


def wait_for_hang(ringtap, rings):
    def diagnosis():
        return run(ringtap, "diagnose", rings, "--hang-after", "1s")

    wait_until("the job is hung", lambda: diagnosis().startswith("HUNG"))


def test_a_healthy_job(ringtap, start, look, scratch, tmp_path):
    job = start()
    with recorder(ringtap, scratch, tmp_path / "recording"):
        job.step(100)
        job.finish()
    for name, path in [("healthy", tmp_path / "recording"), ("healthy-rings", scratch)]:
        sections = look(name, path)
        assert "HEALTHY" in sections["diagnosis"]
        assert re.search(r"load_batch\s*400 executions", sections["latency"])
        assert "Exited with code 0: 4 processes" in sections["processes"]
        assert "loss" in sections["values"] and "trainer" in sections["moments"]


def test_a_hang(ringtap, start, look, scratch, tmp_path):
    job = start()
    with recorder(ringtap, scratch, tmp_path / "recording"):
        job.step(60)
        job.hang()
        wait_for_hang(ringtap, scratch)
    for name, path in [("hang", scratch), ("hang-recorded", tmp_path / "recording")]:
        sections = look(name, path, "--hang-after", "1s")
        assert re.search(r"HUNG.*[Rr]ank 2", sections["diagnosis"])
        assert "rank 2 stuck from" in sections["ranks"]
        assert "in load_batch" in sections["moments"]


def test_a_slowdown_in_the_middle(ringtap, start, look, scratch, tmp_path):
    job = start()
    started = time.time()
    with recorder(ringtap, scratch, tmp_path / "recording"):
        job.step(30)
        before = time.time()
        job.step(1, delay_ms=300)
        after = time.time()
        job.step(14, delay_ms=300)
        # A slowdown must last for ten seconds or for most of the job, even on a loaded machine.
        while time.time() - before < min(12, 4 * (before - started)):
            job.step(1, delay_ms=300)
        job.step(20)
        job.finish()
    sections = look("slowdown", tmp_path / "recording")
    assert re.search(r"SLOW.*Rank 2 .* in load_batch", sections["diagnosis"])
    assert "Furthest behind was rank 2" in sections["ranks"]
    seconds = range(int(before) - 1, int(after) + 2)
    times = [time.strftime("%H:%M:%S", time.gmtime(second)) for second in seconds]
    for section in ("diagnosis", "latency", "ranks", "values"):
        assert re.search(r"rank 2 slow from (\S+)", sections[section])[1] in times


def test_hostile_names(ringtap, start, look, scratch, tmp_path):
    job = start(HOSTILE)
    with recorder(ringtap, scratch, tmp_path / "recording"):
        job.step(20)
        job.step(2, loss="NaN")
        job.step(1, loss="-1e308")
        job.step(10)
        job.hang()
        wait_for_hang(ringtap, scratch)
    for name, path in [("hostile", scratch), ("hostile-recorded", tmp_path / "recording")]:
        sections = look(name, path, "--hang-after", "1s")
        for section in ("diagnosis", "latency", "values", "kernels", "processes", "moments"):
            assert "</text></svg><script>" in sections[section], section
        assert "NaN or infinite in 8 readings" in sections["values"]
        assert not re.search("[\x1b\u202e]", "".join(sections.values()))


@pytest.mark.parametrize(
    ("markup", "keeps_policy", "problem"),
    [
        ("<script>document.title = 1</script>", True, "console: .*Content Security Policy"),
        ("<script>missing()</script>", False, "script: .*missing"),
        ("<img src=missing.png>", True, "console: .*Content Security Policy"),
        ("<p style='background: url(missing.png)'>a", False, "request: file:.*missing.png"),
        ("<blink></blink>", True, "element: blink"),
        ("<p onclick=a>", True, "attribute: onclick"),
        ("<svg><text y=20>one</text><text y=20>two</text></svg>", True, "overlapping: two"),
        ("<svg><text x=-9 y=20>one</text></svg>", True, "clipped: one"),
    ],
)
def test_the_check_can_fail(ringtap, browser, scratch, tmp_path, markup, keeps_policy, problem):
    page = run(ringtap, "report", scratch, "--output", "-").replace("</main>", markup + "</main>")
    if not keeps_policy:
        page = page.replace("Content-Security-Policy", "none")
    (tmp_path / "page.html").write_text(page)
    problems = visit(browser, tmp_path / "page.html").problems
    assert any(re.match(problem, it) for it in problems), problems
