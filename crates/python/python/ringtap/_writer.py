"""Rings of events."""

import os
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

from . import _native, _process

W = TypeVar("W", bound="Writer")


class Category(IntEnum):
    """What an event is about. `emit` also accepts a category's name, in any letter case."""

    MEMORY = 0
    TRANSFER = 1
    CONNECTION = 2
    BACKEND = 3
    ERROR = 4
    PERFORMANCE = 5
    SYSTEM = 6
    CUSTOM = 7


def _as_text(key: str, value: object) -> str:
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    return f"{value:o}" if key == "permissions" and isinstance(value, int) else str(value)


class Writer(_native.Handle):
    """A ring that threads share. In another process it opens a ring of its own, as NAME-PID.

    A keyword argument overrides the matching variable: `capacity=` overrides `RINGTAP_CAPACITY`.
    `path=` sets the directory and the name together. With `required=False`, a failure to create
    the ring causes a warning, and the writer is disabled.
    """

    _contents = "events"

    def __init__(
        self,
        name: str | None = None,
        *,
        labels: Mapping[str, object] | None = None,
        required: bool = True,
        **settings: object,
    ) -> None:
        given = {"name": name, **settings}.items()
        self._settings = [(key, _as_text(key, value)) for key, value in given if value is not None]
        self._labels = [(key, str(value)) for key, value in (labels or {}).items()]
        self._make(required, "if taken" if _process.is_child() else "never")

    def _make(self, required: bool, adds_pid: str) -> None:
        #: Tells this writer from an earlier one at the same path.
        self._token = os.urandom(8)
        try:
            self._open(self._contents, self._settings, self._labels, adds_pid)
        except (_native.Error, ValueError) as error:
            if required:
                raise
            _process.note_opening(str(error))
        else:
            _process.note_opening(None)

    def __enter__(self: W) -> W:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self: W, _memo: object) -> W:
        """A copy of a model goes on writing to this ring, as it does to its logger."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        origin = self.path and self.path.absolute()
        return _received, (type(self), self._settings, self._labels, origin, self._token)


_Pairs = list[tuple[str, str]]
#: A pool sends a writer anew with each task, and one ring must serve them all. For the path of each
#: sender's ring, this has the sender's token and the writer that keeps our own ring open.
_RECEIVED: dict[Path, tuple[bytes, Writer]] = {}


def _received(
    kind: type[Writer], settings: _Pairs, labels: _Pairs, origin: Path | None, token: bytes
) -> Writer:
    """Returns a writer of its own for each task, so that closing it leaves later tasks theirs."""
    writer = kind.__new__(kind)
    writer._settings = settings
    writer._labels = labels
    writer._token = token
    if origin is None:
        return writer
    if origin not in _RECEIVED or _RECEIVED[origin][0] != token:
        # The rings for senders that have closed would otherwise stay live, and fill the budget.
        for path in list(_RECEIVED):
            if path == origin or not _native.is_alive(path):
                _RECEIVED.pop(path, None)
        keeper = kind.__new__(kind)
        keeper._settings = settings
        keeper._labels = labels
        keeper._make(required=False, adds_pid="always")
        _RECEIVED[origin] = (token, keeper)
    writer._share(_RECEIVED[origin][1])
    return writer
