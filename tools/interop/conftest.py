"""Fixtures for every check in this directory."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import ROOT


@pytest.fixture(scope="session")
def ringtap() -> Path:
    """The debug binary, freshly built."""
    build = ["cargo", "build", "--locked", "--package", "ringtap", "--bin", "ringtap"]
    build.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    (binary,) = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    return Path(binary)


@pytest.fixture
def scratch() -> Iterator[Path]:
    """A directory in shared memory, removed at the end of the check."""
    with tempfile.TemporaryDirectory(prefix="ringtap-test-", dir="/dev/shm") as directory:
        yield Path(directory)
