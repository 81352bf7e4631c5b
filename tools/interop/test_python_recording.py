"""Python reads a recording as the command does, and hands its tables to data frames."""

import dataclasses
import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas
import polars
import pyarrow
import pytest

import ringtap as package
from support import Process, documented, run, wait_until

#: More rows than one batch holds.
ROWS = 5000
HUGE = 2**64 - 1
COMMAND = (sys.executable, "-m", "ringtap")

RANK = f"""
import sys
import ringtap

tracer = ringtap.Tracer("rank" + sys.argv[1], capacity=8192)
for line in sys.stdin:
    with tracer.span("step"):
        for _ in range(10):
            tracer.record_execution("matmul", int(line))
        for _ in range({ROWS}):
            tracer.emit("transfer", "tx_bytes", {HUGE})
"""


class Job(NamedTuple):
    path: Path
    #: After it, rank 1's `matmul` takes four times as long.
    middle: datetime


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Records two steps of three ranks. Rank 2 is on a host of its own."""
    path = tmp_path_factory.mktemp("recording")
    with ExitStack() as stack:
        rings = stack.enter_context(tempfile.TemporaryDirectory(prefix="ringtap-", dir="/dev/shm"))
        ranks, recorders = [], []
        for rank, host in enumerate("aab"):
            env = {"RINGTAP_DIR": f"{rings}/{host}", "RINGTAP_RUN": "run"}
            env |= {"RANK": str(rank), "WORLD_SIZE": "3"}
            ranks.append(stack.enter_context(Process(sys.executable, "-c", RANK, rank, env=env)))
        for host in "ab":
            command = [*COMMAND, "record", f"{rings}/{host}", "--output", path, "--hostname", host]
            flags = ["--interval=50ms", "--flush-every=100ms"]
            recorders.append(stack.enter_context(Process(*command, *flags)))

        def wait_for(table, is_enough):
            def is_ready():
                files = (path / table).rglob("*.parquet")
                return any(files) and is_enough(
                    polars.DataFrame(package.Recording(path).table(table))
                )

            wait_until(f"the table {table} has enough rows", is_ready)

        def pass_an_interval():
            """Waits until each ring has had an interval that began after this call did."""
            is_later = polars.col("interval_start") > datetime.now(UTC)
            wait_for("status", lambda rows: rows.filter(is_later)["rank"].n_unique() == 3)

        def step(count, durations):
            for rank, ns in zip(ranks, durations, strict=True):
                rank.child.stdin.write(b"%d\n" % ns)
                rank.child.stdin.flush()
            wait_for("spans", lambda rows: len(rows) == 3 * count)
            wait_for(
                "rows", lambda rows: len(rows.filter(event_name="tx_bytes")) == 3 * ROWS * count
            )
            pass_an_interval()

        step(1, [1000, 1000, 1000])
        middle = datetime.now(UTC)
        pass_an_interval()
        step(2, [1000, 4000, 1000])
        for recorder in recorders:
            recorder.terminate()
    return Job(path, middle)


def test_each_table_is_what_its_files_hold(job):
    recording = package.Recording(job.path)
    assert recording.hosts == ["a", "b"]
    written = {it.name for it in job.path.iterdir()} - {"_recorder"}
    assert {"rows", "kernels", "events", "spans", "status"} <= written < set(recording.table_names)
    for name in recording.table_names:
        table = recording.table(name)
        found = polars.DataFrame(table)
        assert found.columns == table.columns
        if name in written:
            files = polars.read_parquet(job.path / name, hive_partitioning=True).drop("date")
            assert found.schema == files.schema
            assert found.equals(files)
        else:
            assert found.is_empty()


def test_one_table_serves_every_consumer_with_exact_types(job):
    recording = package.Recording(job.path)
    rows = recording.table("rows")
    batches = list(pyarrow.RecordBatchReader.from_stream(rows))
    assert max(map(len, batches)) < ROWS
    pyarrow.Table.from_batches(batches).validate(full=True)
    query = "select host, count(*), sum(value) from rows where event_name = 'tx_bytes' group by 1"
    expected = [("a", 4 * ROWS, 4 * ROWS * HUGE), ("b", 2 * ROWS, 2 * ROWS * HUGE)]
    assert sorted(duckdb.sql(query).fetchall()) == expected
    frame = pandas.DataFrame.from_arrow(rows)
    assert len(frame) == len(polars.DataFrame(rows)) == sum(map(len, batches))
    assert (frame["value"].max(), str(frame["observed_at"].dtype)) == (HUGE, "datetime64[us, UTC]")

    events = polars.DataFrame(recording.table("events")).filter(event_name="tx_bytes")
    assert events["sum"].sum() == Decimal(6 * ROWS * HUGE)
    assert events["bucket_counts"].list.sum().sum() == 6 * ROWS
    status = pyarrow.table(recording.table("status"))
    assert status["exit_code"].null_count == len(status) and status["rank"].null_count == 0


def test_polars_and_duckdb_need_no_pyarrow(job):
    program = f"""
import sys
sys.modules["pyarrow"] = None
import duckdb, polars, ringtap
kernels = ringtap.Recording({str(job.path)!r}).table("kernels")
print(polars.DataFrame(kernels)["executions"].sum())
print(duckdb.sql("select sum(executions) from kernels").fetchall()[0][0])
"""
    assert run(sys.executable, "-c", program).split() == ["60", "60"]


def test_the_documented_example(job):
    (example,) = documented("docs/python.md", "py")
    printed = run(sys.executable, "-c", example.replace("/data/job7", str(job.path)))
    assert printed.count("matmul") >= 3


def test_a_window_is_text_a_datetime_or_a_time_ago(job):
    def rows(**window):
        table = package.Recording(job.path).table("rows", **window)
        return len(polars.DataFrame(table).filter(event_name="tx_bytes"))

    elsewhere = job.middle.astimezone(timezone(timedelta(hours=-7)))
    for middle in [job.middle, elsewhere, str(elsewhere), pandas.Timestamp(job.middle)]:
        assert rows(since=middle) == rows(until=middle) == 3 * ROWS
    assert (rows(since=timedelta(hours=1)), rows(until=timedelta(hours=1))) == (6 * ROWS, 0)
    for error, problem, window in [
        (ValueError, "expected a time", {"since": "noon"}),
        (ValueError, "no time zone", {"since": datetime(2027, 1, 31)}),
        (ValueError, "not be negative", {"since": timedelta(hours=-1)}),
        (ValueError, "would start at", {"since": datetime.now(UTC), "until": "1h"}),
        (TypeError, "not float", {"until": 10.0}),
    ]:
        with pytest.raises(error, match=problem):
            rows(**window)


def test_the_reading_functions_take_a_recording_and_a_window(job):
    earlier, later = {"until": job.middle}, {"since": job.middle}
    printed = run(*COMMAND, "stats", "--json", job.path, "--since", job.middle)
    lines = [it for it in map(json.loads, printed.splitlines()) if it.pop("type") == "kernel"]
    periods = [(it.pop("observed_at"), it.pop("interval_ns")) for it in lines]
    assert [dataclasses.asdict(it) for it in package.read_kernels(job.path, **later)] == lines
    assert [it["total_ns"] for it in lines] == [10_000, 40_000, 10_000]
    summaries = package.summarize(job.path, **later)
    assert [(it.observed_at, it.interval_ns) for it in summaries] == periods

    windows = {"before_window": (None, job.middle), "after_window": (job.middle, None)}
    slowest = package.compare(job.path, job.path, **windows)[0]
    assert (slowest.kernel_id, slowest.mean_ratio) == ("matmul", 2.0)
    assert package.find_stragglers(job.path, **earlier) == []
    assert [it.source for it in package.find_stragglers(job.path, **later)] == ["a/rank1"]

    columns = package.read_columns(job.path, **later)
    assert columns.lost == 0
    assert sum(row == ("TRANSFER", "tx_bytes", HUGE, "b/rank2") for row in columns) == ROWS
    assert (len(package.read_traces(job.path)), len(package.read_traces(job.path, **later))) == (
        6,
        3,
    )
    for window, steps in [({}, 6), (later, 3)]:
        timelines = package.read_timeline(job.path, **window)
        assert sum(it.name == "step" for ring in timelines for it in ring.activities) == steps
    assert [it.rank for it in package.diagnose(job.path, **later).processes] == [0, 1, 2]
    assert [it.processes for it in package.diagnose_all(job.path, until="1h")] == [[]]


def test_what_cannot_be_read_raises_with_its_cause(job, scratch):
    with package.Writer("ring", dir=scratch) as writer:
        for read in [package.summarize, package.read_kernels, package.read_columns]:
            with pytest.raises(package.Error, match="a window of time needs one"):
                read(writer.path, since="10m")
    with pytest.raises(package.Error, match="not a recording"):
        package.Recording(scratch)
    with pytest.raises(package.Error, match="No such file"):
        package.Recording(scratch / "missing")
    with pytest.raises(ValueError, match="the tables are rows, timeline"):
        package.Recording(job.path).table("kernel")

    copy = shutil.copytree(job.path, scratch / "copy")
    damaged = max((copy / "rows").rglob("*.parquet"))
    damaged.write_bytes(damaged.read_bytes()[:100])
    rows = package.Recording(copy).table("rows")

    def count(rows):
        return duckdb.sql("select count(*) from rows").fetchall()

    for consume in [polars.DataFrame, pandas.DataFrame.from_arrow, count]:
        with pytest.raises(Exception, match=f"{damaged.name}: damaged"):
            consume(rows)
    assert count(package.Recording(copy).table("rows", until="2h")) == [(0,)]
