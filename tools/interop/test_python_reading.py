"""Python reads all that the command can, and gets the same answers."""

import dataclasses
import gzip
import json
import logging
import sys

import pytest

import ringtap as package
from support import ROOT, Process, infos, run, wait_until

RANK = """
import sys
import ringtap

rank = int(sys.argv[1])
tracer = ringtap.Tracer(f"rank{rank}", labels={"rank": rank}, service="train")
with tracer.span("step", f"gpu{rank}", correlation_id="step-1") as step:
    step.set_attribute("rank", rank)
    for _ in range(10):
        tracer.record_execution("matmul", 3_000_000 if rank == 2 else 1_000_000)
        tracer.emit("transfer", "tx_bytes", 2**63 + rank)
    if rank == 1:
        with tracer.time("all_reduce"):
            print("stuck", flush=True)
            sys.stdin.read()
"""


@pytest.fixture
def job(scratch):
    """Three ranks' rings. Rank 1 was killed in a kernel, and rank 2 is three times slower."""
    env = {"RINGTAP_DIR": str(scratch / "job")}
    for rank in (0, 2):
        run(sys.executable, "-c", RANK, rank, env=env)
    with Process(sys.executable, "-c", RANK, 1, env=env) as stuck:
        wait_until("rank 1 is in its kernel", stuck.stdout)
    return scratch / "job"


def lines(*command):
    return [json.loads(line) for line in run(*command).splitlines()]


def comparable(fields, *left_out):
    fields = dataclasses.asdict(fields) if dataclasses.is_dataclass(fields) else fields
    return {key: it for key, it in fields.items() if key not in ("taken_at_unix_ns", *left_out)}


def test_the_status_of_a_directory_and_of_a_compressed_copy(ringtap, job, tmp_path):
    statuses = package.read_status(job)
    assert [(it.name, it.writer, it.exit_code, it.left_open) for it in statuses] == [
        ("rank0", "exited", 0, 0),
        ("rank1", "crashed", None, 2),
        ("rank2", "exited", 0, 0),
    ]
    assert [dataclasses.asdict(it) for it in statuses] == infos(ringtap, job)

    run(ringtap, "snapshot", job / "rank1", tmp_path / "copy")
    (tmp_path / "copy.gz").write_bytes(gzip.compress((tmp_path / "copy").read_bytes()))
    (copy,) = package.read_status(tmp_path / "copy.gz")
    assert (copy.snapshot_writer, copy.labels) == ("crashed", {"rank": "1"})


def test_kernel_totals_and_summaries(ringtap, job):
    kernels = package.read_kernels(job)
    assert [(it.source, it.kernel_id, it.total_ns, it.in_flight) for it in kernels] == [
        ("rank0", "matmul", 10_000_000, 0),
        ("rank1", "matmul", 10_000_000, 0),
        ("rank1", "all_reduce", 0, 1),
        ("rank2", "matmul", 30_000_000, 0),
    ]
    for flags in ([], ["--merge"]):
        printed = lines(ringtap, "stats", "--json", job, *flags)
        for summary in package.summarize(job, merge=bool(flags)):
            own = [it for it in printed if it["source"] == summary.source]
            found = {"event": summary.events, "kernel": summary.kernels}
            found["all_kernels"] = [summary.all_kernels]
            found["open_execution"] = summary.open_executions
            assert len(own) == sum(map(len, found.values()))
            for line in own:
                # A figure that has no rank of its own has its summary's.
                rank = {"rank": summary.rank, "child_of_rank": summary.child_of_rank}
                extra = ("type", "source", "lost", "loss_unknown")
                assert comparable(line, *extra) in [
                    rank | comparable(it, "source") for it in found[line["type"]]
                ]
    (merged,) = package.summarize(job, merge=True)
    (sent,) = (it for it in merged.events if it.event_name == "tx_bytes")
    assert (sent.sum, sent.unit, merged.lost) == (30 * 2**63 + 30, "bytes", 0)


def test_reading_consumes_nothing_and_history_has_what_was_consumed(ringtap, job, tmp_path):
    ring = job / "rank0"
    assert [package.summarize(ring)[0].rows for _ in range(2)] == [20, 20]
    (tmp_path / "rows.csv").write_text(run(ringtap, "tail", "-n", 20, ring))
    assert package.summarize(ring)[0].rows == 0
    assert package.summarize(ring, history=True)[0].rows == 20
    assert package.summarize(tmp_path / "rows.csv")[0].rows == 20


def test_comparing_runs_and_finding_the_straggler(ringtap, job):
    assert package.find_stragglers(job) == [package.Straggler("rank2", "matmul", 3.0)]
    assert package.find_stragglers(job / "rank0", job / "rank1") == []

    changes = package.compare(job / "rank1", job / "rank2")
    worst = changes[0]
    assert (worst.kernel_id, worst.verdict, worst.mean_ratio) == ("matmul", "slower", 3.0)
    printed = lines(ringtap, "stats", "--json", "--compare", job / "rank1", job / "rank2")
    absent = {"kernel_id": None, "display_name": None, "category": None, "event_name": None}
    assert [dataclasses.asdict(it) for it in changes] == [absent | it for it in printed]


def test_spans_from_several_processes_are_joined_analysed_and_exported(ringtap, job, tmp_path):
    (trace,) = package.read_traces(job)
    assert trace.correlation_id == "step-1"
    spans = {it["attributes"]["rank"]: it for it in trace.spans}
    assert [spans[rank]["status"] for rank in range(3)] == ["ok", "open", "ok"]
    assert (spans[1]["service"], spans[1]["resource"]["rank"]) == ("train", "1")
    assert [package.analyze_trace(trace)] == lines(ringtap, "trace", "analyze", "--json", job)

    package.Export("otlp-json", [trace]).write(tmp_path / "trace.json")
    (again,) = package.read_traces(tmp_path / "trace.json", ids=[trace.trace_id[:8]])
    assert again.spans == trace.spans
    assert [it.trace_id for it in package.read_traces(job, ids="step-1")] == [trace.trace_id]
    assert package.read_traces(job, last=0) == []
    with pytest.raises(package.Error, match="no trace has the id"):
        package.read_traces(job, ids=["step-2"])


def test_a_file_from_the_first_release_and_the_default_directory(job, monkeypatch):
    released = ROOT / "tests/data/crashed.ring.gz"
    assert package.read_kernels(released) and package.read_traces(released)
    monkeypatch.setenv("RINGTAP_DIR", str(job))
    monkeypatch.delenv("NIXL_TELEMETRY_DIR", raising=False)
    assert len(package.read_status()) == 3


@pytest.mark.parametrize(
    "read",
    [
        package.read_status,
        package.read_kernels,
        package.summarize,
        package.find_stragglers,
        package.read_timeline,
        package.read_traces,
    ],
)
def test_a_bad_file_raises_if_it_is_named_and_warns_if_it_is_found(read, job, caplog):
    (job / "cut").write_bytes((job / "rank0").read_bytes()[:5000])
    with caplog.at_level(logging.WARNING, "ringtap"):
        assert read(job)
    assert "skipping" in caplog.text and "cut short" in caplog.text
    with pytest.raises(package.Error, match="cut short") as raised:
        read(job / "cut")
    assert "--" not in str(raised.value)
    with pytest.raises(package.Error, match="No such file"):
        read(job / "missing")
    with pytest.raises(package.Error, match="expected version 4"):
        read(job / "rank0", expect_version=4)
    with pytest.raises(ValueError, match="unknown layout"):
        read(job, layout="v9")


def test_the_rows_of_a_cut_copy_can_be_salvaged(job, tmp_path):
    (tmp_path / "cut").write_bytes((job / "rank0").read_bytes()[: 40 + 3 * 48])
    assert list(package.read_columns(tmp_path / "cut", salvage=True).value) == [
        1_000_000,
        2**63,
        1_000_000,
    ]


def test_an_archive_reads_as_its_directory_does(ringtap, job, tmp_path):
    archive = tmp_path / "job.tar.gz"
    run(ringtap, "snapshot", job, archive)
    ranks = ["rank0", "rank1", "rank2"]
    assert [it.name for it in package.read_status(archive)] == ranks
    assert [it.source for it in package.summarize(archive)] == ranks
    assert [it.source for it in package.read_timeline(archive)] == ranks
    assert [it.total_ns for it in package.read_kernels(archive) if it.kernel_id == "matmul"] == [
        10_000_000,
        10_000_000,
        30_000_000,
    ]
    assert [len(it.spans) for it in package.read_traces(archive)] == [
        len(it.spans) for it in package.read_traces(job)
    ]
    rows = [row for rank in ranks for row in package.read_columns(job / rank)]
    assert {row.source for row in rows} == set(ranks)
    for path in (archive, job):
        columns = package.read_columns(path)
        assert (list(columns), columns.lost) == (rows, 0)
        assert list(columns.to_pandas()["source"]) == [row.source for row in rows]
    assert list(package.read_columns(job / "rank0").to_pandas()) == list(package.Row._fields[:3])


def test_a_cut_archive_is_an_error_and_no_archive_can_be_followed(ringtap, job, tmp_path):
    archive = tmp_path / "job.tar.gz"
    run(ringtap, "snapshot", job, archive)
    with pytest.raises(package.Error, match="can't be followed live"):
        next(package.tail(archive, idle_exit=0.1))
    archive.write_bytes(archive.read_bytes()[:-4])
    for read in (package.read_columns, package.read_status, package.read_traces):
        with pytest.raises(package.Error, match="damaged or cut archive"):
            read(archive)
