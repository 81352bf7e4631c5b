"""A recording from two simulated hosts that has every table."""

import gzip
from pathlib import Path

import duckdb
import polars as pl

from support import ROOT, Process, run

#: The sample rings that each host has.
SAMPLES = {"node1": ["lanes", "collectives", "failed"], "node2": ["devices", "lane-rows"]}
#: Values at the edges of what a signed and an unsigned column hold.
EDGES = [0, 1, 2**63 - 1, 2**63, 2**64 - 1]
#: Each host also has one ring with this many rows, which is more than a row group holds.
ROWS = 300_000


def expected_rows() -> list[tuple[str, str, int]]:
    """Returns the rows of each host's ring `events`."""
    return [
        (("TRANSFER", "CUSTOM")[i % 7 % 2], f"é'{i * i % 301}", EDGES[i] if i < len(EDGES) else i)
        for i in range(ROWS)
    ]


def record_two_hosts(ringtap: Path, scratch: Path) -> Path:
    """Runs the two hosts' recorders at the same time, and returns their shared directory."""
    rows = scratch / "rows.csv"
    rows.write_text("".join(f"{row[0]},{row[1]},{row[2]}\n" for row in expected_rows()))
    for host, samples in SAMPLES.items():
        (scratch / host).mkdir()
        run(ringtap, "emit", scratch / host / "events", rows, "--capacity", 2**19)
        for name in samples:
            packed = (ROOT / f"tests/data/{name}.ring.gz").read_bytes()
            (scratch / host / name).write_bytes(gzip.decompress(packed))
    recording = scratch / "recording"
    flags = ["--output", str(recording), "--idle-exit", "0", "--hostname"]
    first, second = (Process(ringtap, "record", scratch / host, *flags, host) for host in SAMPLES)
    with first, second:
        assert [first.wait(), second.wait()] == [0, 0], first.stderr() + second.stderr()
    return recording


def tables_of(recording: Path) -> list[str]:
    return sorted(path.name for path in recording.iterdir() if not path.name.startswith("_"))


def read_with_duckdb(recording: Path, table: str) -> pl.DataFrame:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.sql("SET TimeZone = 'UTC'")
        return pl.DataFrame(connection.sql(f"FROM '{recording}/{table}/**/*.parquet'").pl())
