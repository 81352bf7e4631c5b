"""The first release refuses the files that it would misread, and still reads the others."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from decoder_file import CONTROL, read_extension
from decoder_process import IS_KNOWN, SEEN_ALIVE_AT
from decoder_records import as_bytes
from support import ROOT, TOOLS, Process, run, wait_until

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
            # The step `install` has built most of the dependencies. The sources get today's date,
            # so that Cargo doesn't take that step's build of our own crates for theirs.
            subprocess.run(["tar", "-xm", "-C", source], input=archive.stdout, check=True)
            cargo = ["cargo", "install", "--debug", "--locked", "--path=tools/cli", "--root=."]
            cargo.append(f"--target-dir={TOOLS / 'install-target'}")
            subprocess.run(cargo, cwd=source, check=True)
            Path(source, "bin/ringtap").rename(program)
    return program


def check_refusal(first_release, command, ring, features):
    with Process(first_release, command, ring) as it:
        assert (it.wait(), it.stdout()) == (3, "")
        assert f"requires features {features:#x}" in it.stderr()
        assert "upgrade ringtap" in it.stderr()


@each_command
@pytest.mark.parametrize(
    ("sample", "features"), [("lanes", 1), ("lane-rows", 2), ("collectives", 1), ("devices", 1)]
)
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


def test_it_reads_a_ring_of_events_with_a_role_and_a_witnesss_notes(
    first_release, ringtap, scratch
):
    ring = scratch / "ring"
    env = {"RANK": "3", "WORLD_SIZE": "8", "RINGTAP_LABELS": "team=search"}
    with Process(ringtap, "emit", ring, env=env) as writer:
        writer.child.stdin.write(b"TRANSFER,tx_bytes,7\n")
        writer.child.stdin.flush()
        wait_until(
            "the row is written", lambda: ring.exists() and "7" in run(ringtap, "dump", ring)
        )
        writer.child.kill()
        assert writer.wait() == -signal.SIGKILL
    before = run(first_release, "info", "--json", ring)
    with ring.open("r+b") as file:
        file.seek(read_extension(file)[1][CONTROL].offset + SEEN_ALIVE_AT)
        file.write(as_bytes([time.time_ns(), time.time_ns(), IS_KNOWN | signal.SIGKILL]))

    process = json.loads(
        run(sys.executable, Path(__file__).with_name("decoder.py"), "--process", ring)
    )
    assert (process["rank"], process["world_size"], process["signal"]) == (3, 8, 9)
    assert run(first_release, "dump", ring) == "category,event_name,value\nTRANSFER,tx_bytes,7\n"
    assert run(first_release, "info", "--json", ring) == before
    info = json.loads(before)
    assert (info["writer"], info["labels"]) == ("crashed", {"team": "search"})
