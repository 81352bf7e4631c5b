"""The tables of a recording, and the times that choose a window of it."""

import os
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from . import _native

#: Text as the command's `--since` takes it, a datetime with a time zone, or how long ago.
Time = str | datetime | timedelta


def time_text(time: Time | None) -> str | None:
    """Returns the text that means `time` on the command line."""
    if time is None or isinstance(time, str):
        return time
    if isinstance(time, timedelta):
        if time < timedelta(0):
            raise ValueError("a timedelta says how long ago, so it must not be negative")
        return f"{time // timedelta(microseconds=1)}us"
    if not isinstance(time, datetime):
        raise TypeError(f"expected a str, a datetime or a timedelta, not {type(time).__name__}")
    # Python takes such a time to be local, but ringtap and data frames take it to be in UTC.
    if time.utcoffset() is None:
        raise ValueError(f"{time} has no time zone; give it one, such as tzinfo=timezone.utc")
    return time.isoformat()


def open_sources(
    paths: Sequence[str | os.PathLike[str]],
    expect_version: int | None,
    layout: str | None,
    since: Time | None,
    until: Time | None,
) -> _native.Sources:
    return _native.Sources(paths, expect_version, layout, time_text(since), time_text(until))


class Recording:
    """A directory that `ringtap record` has written, or is still writing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        # This refuses any other path at once.
        _native.recording_hosts(self.path)

    @property
    def hosts(self) -> list[str]:
        """The hosts that have written to it."""
        return _native.recording_hosts(self.path)

    @property
    def table_names(self) -> list[str]:
        """The names that `table` takes."""
        return _native.table_names()

    def table(
        self, name: str, *, since: Time | None = None, until: Time | None = None
    ) -> _native.RecordedTable:
        """Returns the table's rows whose `observed_at` is from `since` to `until`.

        Pass the result to Polars, DuckDB, pandas or anything else that takes an Arrow stream.
        """
        return _native.recorded_table(self.path, name, time_text(since), time_text(until))

    def __repr__(self) -> str:
        return f"ringtap.Recording({str(self.path)!r})"
