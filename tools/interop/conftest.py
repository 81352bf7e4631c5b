"""Fixtures for every check in this directory."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import FFI, RANK_VARIABLES, build


def pytest_configure() -> None:
    """The checks' own process writes rings too, and must not take the caller's rank."""
    for name in [name for name in os.environ if name.startswith(RANK_VARIABLES)]:
        del os.environ[name]


@pytest.fixture(scope="session")
def ringtap() -> Path:
    """The debug binary, freshly built."""
    return build("--bin", "ringtap")


@pytest.fixture(scope="session")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Where the C library is installed."""
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run([FFI / "install.sh", prefix], check=True)
    return prefix


@pytest.fixture
def scratch() -> Iterator[Path]:
    """A directory in shared memory, removed at the end of the check."""
    with tempfile.TemporaryDirectory(prefix="ringtap-test-", dir="/dev/shm") as directory:
        yield Path(directory)
