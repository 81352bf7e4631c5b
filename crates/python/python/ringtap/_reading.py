"""The rows of ringtap's and NIXL's rings. Notices go to the `ringtap` logger."""

import itertools
import os
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from . import _native
from ._recording import Time, time_text


class Row(NamedTuple):
    category: str
    event_name: str
    value: int
    #: The name of its ring's file.
    source: str


def tail(
    *paths: str | os.PathLike[str], peek: bool = False, idle_exit: float | None = None
) -> Generator[Row, None, None]:
    """Streams rings and directories as `ringtap tail` does, including rows that mark gaps.

    It consumes the rows that it has yielded, unless `peek` is set. It ends once no row has arrived
    for `idle_exit` seconds.
    """
    limit = None if idle_exit is None else timedelta(seconds=idle_exit)
    native = _native.Tail(list(paths), peek)
    try:
        while row := native.next_row(limit):
            yield Row(*row)
    finally:
        native.close()


class Coded(NamedTuple):
    """A column of texts: for each row, an index into `labels`."""

    codes: memoryview
    labels: list[str]


@dataclass(frozen=True)
class Columns:
    """Stored rows, with no Python object for each. NumPy takes the memoryviews as they are."""

    category: Coded
    event_name: Coded
    value: memoryview
    #: The number of rows lost. It is None for NIXL's rings, which don't count them, and for a
    #: salvaged copy that no longer has the count.
    lost: int | None
    source: str
    #: The name of each row's ring. It is None if the path is a single ring.
    sources: Coded | None = None

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Row]:
        sources = itertools.repeat(self.source) if self.sources is None else _decode(self.sources)
        return map(Row, _decode(self.category), _decode(self.event_name), self.value, sources)

    def to_pandas(self) -> Any:
        import numpy
        import pandas

        texts = {
            key: pandas.Categorical.from_codes(numpy.asarray(it.codes), it.labels)
            for key, it in self._texts()
        }
        return pandas.DataFrame({**texts, "value": numpy.asarray(self.value)})

    def to_polars(self) -> Any:
        import numpy
        import polars

        texts = {
            key: polars.Series(it.labels, dtype=polars.Categorical).gather(numpy.asarray(it.codes))
            for key, it in self._texts()
        }
        return polars.DataFrame({**texts, "value": numpy.asarray(self.value)})

    def _texts(self) -> list[tuple[str, Coded]]:
        texts = [("category", self.category), ("event_name", self.event_name)]
        return texts if self.sources is None else [*texts, ("source", self.sources)]


def _decode(column: Coded) -> Iterator[str]:
    return map(column.labels.__getitem__, column.codes)


def _coded(codes: bytes, labels: list[str]) -> Coded:
    return Coded(memoryview(codes).cast("I"), labels)


def read_columns(
    path: str | os.PathLike[str],
    *,
    history: bool = False,
    salvage: bool = False,
    since: Time | None = None,
    until: Time | None = None,
    expect_version: int | None = None,
    layout: str | None = None,
) -> Columns:
    """Returns the unread rows of a ring, a directory or an archive, as `ringtap dump` does.

    Of a recording, it returns every row in the window, including those that mark gaps.

    It changes nothing. Each keyword has the meaning of that command's flag of the same name.
    """
    category, name, sources, values, lost = _native.read_columns(
        path, history, salvage, expect_version, layout, (time_text(since), time_text(until))
    )
    return Columns(
        _coded(*category),
        _coded(*name),
        memoryview(values).cast("Q"),
        lost,
        os.path.basename(path),
        None if sources is None else _coded(*sources),
    )
