"""Rings of events."""

import os
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, TypeVar

from . import _native, _process

W = TypeVar("W", bound="Writer")


class Category(IntEnum):
    """What an event is about. Its name, in any case, will do as well."""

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

    Each setting overrides the RINGTAP_* variable of its name: `dir`, `capacity`, `mode` and so
    on. There is also `path`. With `required=False`, a ring that can't be made gives a warning and
    a disabled writer.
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
        self._make(required, _process.is_child())

    def _make(self, required: bool, is_child: bool) -> None:
        try:
            self._open(self._contents, self._settings, self._labels, is_child)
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

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._settings if self.path else [("enable", "off")]
        return _received, (type(self), tuple(settings), tuple(self._labels), self.path)


_Pairs = tuple[tuple[str, str], ...]
#: A pool sends a writer anew with each task, and one ring must serve them all.
_RECEIVED: dict[object, Writer] = {}


def _received(kind: type[Writer], settings: _Pairs, labels: _Pairs, origin: object) -> Writer:
    if origin not in _RECEIVED:
        writer = kind.__new__(kind)
        writer._settings, writer._labels = list(settings), list(labels)
        writer._make(required=False, is_child=True)
        if origin is None:
            return writer
        _RECEIVED[origin] = writer
    return _RECEIVED[origin]
