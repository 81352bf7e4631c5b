"""DuckDB and Polars read every table of a recording as it is, and the manual lists every column."""

import re

import polars as pl
from polars.testing import assert_frame_equal

from recorded import SAMPLES, expected_rows, read_with_duckdb, record_two_hosts, tables_of
from support import ROOT, documented


def documented_columns():
    """For each table, the columns that the format's page lists."""
    page = (ROOT / "docs/format-recording.md").read_text().partition("## The recorder's own")[0]
    columns, shared = {}, []
    for section in re.split(r"^#+ ", page, flags=re.M):
        cells = re.findall(r"^\| (`[^|]*)\|", section, re.M)
        names = re.findall(r"`(\w+)`", " ".join(cells))
        if section.startswith("Columns of every table"):
            shared = names
        elif section.startswith("Figures"):
            shared = [*shared, "interval_start"]
        for table in re.findall(r"`(\w+)`", section.partition("\n")[0]):
            columns[table] = {*shared, *names, "host", "date"}
    return columns


def test_every_table_of_two_hosts_is_read_alike_and_is_documented(ringtap, scratch, capsys):
    recording = record_two_hosts(ringtap, scratch)
    columns = documented_columns()
    assert tables_of(recording) == sorted(columns)
    for table in columns:
        frame = pl.scan_parquet(recording / table).collect()
        assert set(frame.columns) == columns[table], table
        assert_frame_equal(frame, read_with_duckdb(recording, table), check_column_order=False)

    rows = pl.read_parquet(recording / "rows").filter(source="events").sort("host", "sequence")
    assert rows["category", "event_name", "value"].rows() == expected_rows() * len(SAMPLES)

    (example,) = documented("docs/recording.md", "python")
    exec(example.replace("/data/job7", str(recording)), {})
    assert "mean_ms" in capsys.readouterr().out
