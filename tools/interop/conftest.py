"""Fixtures for every check in this directory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import build


@pytest.fixture(scope="session")
def ringtap() -> Path:
    """The debug binary, freshly built."""
    return build("--package", "ringtap", "--bin", "ringtap")


@pytest.fixture
def scratch() -> Iterator[Path]:
    """A directory in shared memory, removed at the end of the check."""
    with tempfile.TemporaryDirectory(prefix="ringtap-test-", dir="/dev/shm") as directory:
        yield Path(directory)
