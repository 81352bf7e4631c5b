"""The first release refuses the files that it would misread, and still reads the others."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import ROOT, TOOLS, Process, run

COMMIT = "90dc6d6"

each_command = pytest.mark.parametrize("command", ["info", "dump", "stats"])


@pytest.fixture(scope="session")
def first_release():
    """That release's command, which is built if it is missing."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        advice = "If the clone is shallow, run `git fetch --unshallow`."
        pytest.fail(f"This check needs commit {COMMIT}. {advice}\n{archive.stderr.decode()}")
    program = TOOLS / f"ringtap-{COMMIT}"
    if not program.exists():
        TOOLS.mkdir(parents=True, exist_ok=True)
        # Only the finished program is kept, so an interrupted build is never taken for it.
        with tempfile.TemporaryDirectory(dir=TOOLS) as source:
            subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
            target = Path(source, "target")
            cargo = ["cargo", "build", "--locked", "--package=ringtap", "--bin=ringtap"]
            env = os.environ | {"CARGO_TARGET_DIR": str(target)}
            subprocess.run(cargo, cwd=source, env=env, check=True)
            (target / "debug/ringtap").rename(program)
    return program


def check_refusal(first_release, command, ring, features):
    with Process(first_release, command, ring) as it:
        assert (it.wait(), it.stdout()) == (3, "")
        assert f"requires features {features:#x}" in it.stderr()
        assert "upgrade ringtap" in it.stderr()


@each_command
@pytest.mark.parametrize(("sample", "features"), [("lanes", 1), ("lane-rows", 2)])
def test_it_refuses_each_sample_with_a_heap(first_release, command, sample, features):
    check_refusal(first_release, command, ROOT / f"tests/data/{sample}.ring.gz", features)


@each_command
def test_it_refuses_a_new_ring_with_rows_in_lanes(first_release, ringtap, scratch, command):
    ring = scratch / "ring"
    run(ringtap, "emit", "--mpsc", ring, stdin=b"CUSTOM,x,1\n", env={"RINGTAP_LANES": "on"})
    check_refusal(first_release, command, ring, 2)


@pytest.mark.parametrize("writer", [[], ["--mpsc"]], ids=["spsc", "mpsc"])
def test_it_reads_a_new_ring_of_events(first_release, ringtap, scratch, writer):
    ring = scratch / "ring"
    rows = "".join(f"TRANSFER,tx_bytes,{n}\n" for n in range(100))
    run(ringtap, "emit", *writer, ring, stdin=rows.encode())
    assert run(first_release, "dump", ring) == "category,event_name,value\n" + rows
    info = json.loads(run(first_release, "info", "--json", ring))
    assert (info["attempted"], info["unread"], info["writer"]) == (100, 100, "exited")
    assert json.loads(run(first_release, "stats", "--json", ring))["sum"] == sum(range(100))
