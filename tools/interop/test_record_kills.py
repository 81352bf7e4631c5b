"""DuckDB and Polars find exact totals in a recording whose recorder was killed again and again.

`KILLS` sets the number of kills, and `SEED` repeats a run's choices.
"""

import contextlib
import os
import random
import signal
import time
from collections import Counter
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
#: The longest time for which a recorder lives, in seconds. That covers several flushes.
LIFE = 0.15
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
        self._checked: set[tuple[Path, int, int]] = set()

    def files(self, table: str) -> str:
        return f"{self.directory}/{table}/**/*.parquet"

    def sql(self, table: str, select: str, rest: str = "") -> list[tuple[Any, ...]]:
        query = f"select {select} from read_parquet('{self.files(table)}') {rest}"
        return self._database.sql(query).fetchall()

    def frame(self, table: str) -> pl.DataFrame:
        return pl.read_parquet(self.files(table), hive_partitioning=True)

    def has(self, table: str) -> bool:
        return any(self.directory.glob(f"{table}/**/*.parquet"))

    def check(self) -> bool:
        """Reads each new file to its end, and looks for duplicates. Returns whether one was new."""
        stats = {path: path.stat() for path in self.directory.rglob("*.parquet")}
        files = {(path, it.st_ino, it.st_mtime_ns) for path, it in stats.items()}
        new, self._checked = files - self._checked, files
        for path, _, _ in new:
            assert pl.read_parquet(path, hive_partitioning=False).height > 0, path
        if new and self.has("rows"):
            assert self.sql("rows", "count(*) - count(distinct (ring_id, sequence))") == [(0,)]
        return bool(new)


def kill_again_and_again(command: list[object], recording: Recording) -> None:
    choices = random.Random(SEED)
    published = 0
    for _ in range(KILLS):
        with Process(*command, "--interval=10ms", "--flush-every=30ms") as recorder:
            # The pause chooses the moment of the kill, and nothing depends on its length.
            time.sleep(choices.uniform(0, LIFE))
            if choices.random() < 0.1:
                # However loaded the machine is, some kills must come after the recorder's start-up.
                before = set(recording.directory.glob("status/**/*.parquet"))
                status = recording.directory.glob
                wait_until("a flush", lambda: set(status("status/**/*.parquet")) - before)  # noqa: B023
            recorder.child.kill()
            assert recorder.wait() == -signal.SIGKILL, recorder.stderr()
        published += recording.check()
    print(f"{published} of {KILLS} recorders had published a file")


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
    recording = Recording(tmp_path / "recording")
    command = [ringtap, "record", scratch, "--output", recording.directory]
    job = Job(tmp_path, SCRIPT)
    stop = tmp_path / "stop"
    with contextlib.ExitStack() as stack:
        launcher = stack.enter_context(launch(ringtap, scratch, "--", *job.torchrun()))
        wait_until("both ranks train", lambda: len(list(tmp_path.glob("started*"))) == 2)
        options = {"transfers": 10**9, "errors": 3, "pause": 0.01, "capacity": 1 << 16, "linger": 1}
        agents = {
            release: stack.enter_context(Agent(release, rings, name=release, until=stop, **options))
            for release in RELEASES
        }
        wait_until("the agents run", lambda: all(it.ring.exists() for it in agents.values()))
        kill_again_and_again(command, recording)
        stop.touch()
        done = {name: agent.totals() for name, agent in agents.items()}
        launcher.finish()
    run(*command, "--idle-exit=200ms")
    assert {it["unread"] for it in infos(ringtap, scratch)} == {0}

    recording.check()
    assert not recording.has("loss"), recording.frame("loss")
    assert all(it["tx_requests"] > 0 for it in done.values())
    check_agents(recording, done)
    for rank in range(2):
        check_rank(recording, rank, job.report(rank)["steps"], job.report(rank)["bytes"])
