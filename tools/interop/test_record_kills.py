"""DuckDB and Polars find exact totals in a recording whose recorder was killed again and again.

`KILLS` sets the number of kills, and `SEED` repeats a run's choices.
"""

import contextlib
import functools
import glob
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from launched import launch
from nixl_agent import COUNTED, Agent
from support import Process, infos, run, wait_until
from torch_job import Job

KILLS = int(os.environ.get("KILLS", 100))
SEED = int(os.environ.get("SEED", random.randrange(1 << 32)))
#: The most seconds for which a recorder lives on after it has reached its phase.
LONGEST_PAUSE = 0.08
#: One release whose events have names, and one whose events have codes.
RELEASES = ["1.1.0", "1.5.2"]
#: Each rank trains until the file `stop` exists, and then reports what it has done.
SCRIPT = """
dist.init_process_group("gloo")
(OUT / f"started{dist.get_rank()}").touch()
steps = total_bytes = 0
must_stop = torch.zeros(1)
while not must_stop.item():
    gradients = torch.ones(1 + steps % 50)
    dist.all_reduce(gradients)
    must_stop.fill_((OUT / "stop").exists())
    dist.broadcast(must_stop, 0)
    steps += 1
    total_bytes += gradients.nbytes
    time.sleep(0.04)
report({"steps": steps, "bytes": total_bytes})
gc.collect()
dist.destroy_process_group()
"""


class Recording:
    """A recording, as other people's tools read it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._checked: set[tuple[Path, int]] = set()

    def files(self, table: str) -> str:
        return f"{self.directory}/{table}/**/*.parquet"

    def sql(self, table: str, select: str, rest: str = "") -> list[tuple[Any, ...]]:
        query = f"select {select} from read_parquet('{self.files(table)}') {rest}"
        return self._database.sql(query).fetchall()

    def frame(self, table: str) -> pl.DataFrame:
        return pl.read_parquet(self.files(table), hive_partitioning=True)

    def has(self, table: str) -> bool:
        return any(self.directory.glob(f"{table}/**/*.parquet"))

    def versions(self, pattern: str) -> set[tuple[Path, int]]:
        """Each matching file, with a number that changes when the recorder replaces it."""
        return {(path, path.stat().st_mtime_ns) for path in self.directory.glob(pattern)}

    def journals(self) -> set[str]:
        """The directory of each recorder that has started, and whose journals are unpublished."""
        return set(glob.glob(f"{self.directory}/_recorder/*/journals/*"))

    def check(self) -> None:
        """Reads each new file to its end, and looks for duplicates."""
        files = self.versions("**/*.parquet")
        new = files - self._checked
        self._checked = files
        for path, _ in new:
            assert pl.read_parquet(path, hive_partitioning=False).height > 0, path
        if new and self.has("rows"):
            assert self.sql("rows", "count(*) - count(distinct (ring_id, sequence))") == [(0,)]


def start_and_kill(command: list[object], recording: Recording, choices: random.Random) -> None:
    """Lets a recorder reach a random phase, however loaded the machine is, and then kills it."""
    phase = choices.choice(["recovering", "recording", "publishing"])
    journals = recording.journals()
    with Process(*command, "--interval=20ms", "--flush-every=40ms") as recorder:

        def wait_for_more(find: Callable[[], set[Any]], known: set[Any]) -> None:
            wait_until(f"it is {phase}", lambda: find() - known or recorder.child.poll())

        if phase != "recovering":
            wait_for_more(recording.journals, journals)
        if phase == "publishing":
            status = functools.partial(recording.versions, "status/**/*.parquet")
            wait_for_more(status, status())
        # The pause only chooses the moment of the kill.
        time.sleep(choices.uniform(0, LONGEST_PAUSE))
        recorder.child.kill()
        assert recorder.wait() == -signal.SIGKILL, recorder.stderr()


def check_agents(recording: Recording, done: dict[str, dict[str, int]]) -> None:
    by_name = ["source", "event_name"]
    of_events = recording.sql("events", "source, event_name, sum(sum)", "group by all")
    of_rows = recording.sql("rows", "source, event_name, sum(value)", "group by all")
    in_polars = recording.frame("rows").group_by(by_name).agg(pl.col("value").sum()).rows()
    for sums in [of_events, of_rows, in_polars]:
        totals: dict[str, Counter[str]] = {name: Counter() for name in done}
        for source, event_name, total in sums:
            if source in done and event_name in COUNTED:
                totals[source][COUNTED[event_name]] += int(total)
        assert totals == {name: Counter(it) for name, it in done.items()}
    without_gaps = "count(*) = max(sequence) + 1"
    assert set(recording.sql("rows", without_gaps, "group by ring_id")) == {(True,)}


def check_rank(recording: Recording, rank: int, steps: int, total_bytes: int) -> None:
    where = f"where rank = {rank}"
    figures = "sum(executions), sum(message_bytes)"
    assert recording.sql("kernels", figures, f"{where} and kernel = 'all_reduce'") == [
        (steps, total_bytes)
    ]
    figures = "count(*), count(distinct sequence), sum(bytes)"
    assert recording.sql("timeline", figures, f"{where} and name = 'all_reduce'") == [
        (steps, steps, total_bytes)
    ]
    assert recording.sql("groups", "sum(collectives)", where) == [(2 * steps,)]
    endings = recording.sql("processes", "writer, exit_code", f"{where} order by observed_at")
    assert endings == [("alive", None), ("exited", 0)]

    kernels = recording.frame("kernels").filter(rank=rank, kernel="all_reduce")
    timeline = recording.frame("timeline").filter(rank=rank, name="all_reduce")
    assert (kernels["executions"].sum(), timeline["bytes"].sum()) == (steps, total_bytes)
    assert kernels["total_ns"].sum() == timeline["duration_ns"].sum()


def test_totals_are_exact_through_random_kills(ringtap, scratch, tmp_path):
    print(f"SEED={SEED}")
    rings = scratch / "rings"
    rings.mkdir()
    # In memory, a flush does not wait for a disk.
    recording = Recording(scratch / "recording")
    command = [ringtap, "record", rings, "--output", recording.directory]
    job = Job(tmp_path, SCRIPT)
    stop = tmp_path / "stop"
    with contextlib.ExitStack() as stack:
        launcher = stack.enter_context(launch(ringtap, rings, "--", *job.torchrun()))
        wait_until("both ranks train", lambda: len(list(tmp_path.glob("started*"))) == 2)
        options = {"transfers": 10**9, "errors": 3, "pause": 0.01, "capacity": 1 << 16, "linger": 1}
        agents = {
            release: stack.enter_context(Agent(release, rings, name=release, until=stop, **options))
            for release in RELEASES
        }
        wait_until("the agents run", lambda: all(it.ring.exists() for it in agents.values()))
        choices = random.Random(SEED)
        for _ in range(KILLS):
            start_and_kill(command, recording, choices)
            recording.check()
        stop.touch()
        done = {name: agent.totals() for name, agent in agents.items()}
        launcher.finish()
    run(*command, "--idle-exit=200ms")
    assert {it["unread"] for it in infos(ringtap, rings)} == {0}

    recording.check()
    assert not recording.has("loss"), recording.frame("loss")
    assert all(it["tx_requests"] > 0 for it in done.values())
    check_agents(recording, done)
    for rank in range(2):
        check_rank(recording, rank, job.report(rank)["steps"], job.report(rank)["bytes"])
