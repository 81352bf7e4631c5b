"""Turns any object into a value that an attribute can hold."""

import itertools
import json
import math
import operator
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

#: Just past the 1,024 bytes that a text holds, so that the tracer cuts it and counts that.
_ENOUGH = 1025
#: A larger array is described by its shape, because reading it could copy it from a device.
_MAX_ELEMENTS = 64
_INTEGERS = range(-(2**63), 2**63)


def to_plain(value: Any) -> str | int | float | bool:
    """Returns the documented form of `value`. An error in its own methods is not passed on."""
    try:
        value = _simplify(value)
        if isinstance(value, str | float) or (isinstance(value, int) and value in _INTEGERS):
            return value
        text = ""
        for piece in _json_pieces(value):
            text += piece
            if len(text) >= _ENOUGH:
                break
        return text
    except Exception:
        return f"<{type(value).__name__}>"


def _simplify(value: Any) -> Any:
    """Returns None, a str, an int, a float, a bool or a collection."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, bytes | bytearray):
        return value[:_ENOUGH].decode(errors="backslashreplace")
    if hasattr(value, "shape") and hasattr(value, "tolist"):
        # The scalars and arrays of NumPy, PyTorch and their like.
        if math.prod(value.shape) > _MAX_ELEMENTS:
            return f"{type(value).__name__}(shape={list(value.shape)})"
        value = value.tolist()
    if isinstance(value, bool | str | Mapping | Sequence | Set):
        return value
    if hasattr(value, "__index__"):
        return operator.index(value)
    if hasattr(value, "__float__") and not isinstance(value, complex):
        return float(value)
    return str(value)


def _json_pieces(value: Any) -> Iterator[str]:
    """Yields JSON a piece at a time, so that a huge collection costs no more than its start."""
    value = _simplify(value)
    separators = itertools.chain([""], itertools.repeat(", "))
    if isinstance(value, str):
        yield json.dumps(value[:_ENOUGH], ensure_ascii=False)
    elif isinstance(value, Mapping):
        yield "{"
        for separator, (key, item) in zip(separators, value.items(), strict=False):
            yield f"{separator}{json.dumps(str(key), ensure_ascii=False)}: "
            yield from _json_pieces(item)
        yield "}"
    elif isinstance(value, Sequence | Set):
        yield "["
        for separator, item in zip(separators, value, strict=False):
            yield separator
            yield from _json_pieces(item)
        yield "]"
    else:
        yield json.dumps(value)
