"""Spark reads every table of a recording from two hosts, and finds what DuckDB finds."""

import datetime
import decimal
import math
from collections import Counter

from pyspark.sql import SparkSession

from recorded import ROWS, SAMPLES, read_with_duckdb, record_two_hosts, tables_of


def as_multiset(rows):
    """Removes the differences between the Python types that the engines return."""

    def plain(cell):
        if isinstance(cell, list):
            return tuple(map(plain, cell))
        if isinstance(cell, decimal.Decimal):
            return int(cell)
        if isinstance(cell, datetime.datetime):
            return cell.timestamp()
        return "NaN" if isinstance(cell, float) and math.isnan(cell) else cell

    return Counter(tuple(map(plain, row)) for row in rows)


def test_spark_reads_every_table(ringtap, scratch, monkeypatch):
    recording = record_two_hosts(ringtap, scratch)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    with builder.config("spark.sql.warehouse.dir", str(scratch)).getOrCreate() as spark:
        for table in tables_of(recording):
            frame = spark.read.parquet(str(recording / table))
            expected = as_multiset(read_with_duckdb(recording, table)[frame.columns].rows())
            assert expected and as_multiset(frame.collect()) == expected, table
        rows = spark.read.parquet(str(recording / "rows")).where("source = 'events'")
        assert dict(rows.groupBy("host").count().collect()) == dict.fromkeys(SAMPLES, ROWS)
