"""Our rings are real version 2 files: a decoder that knows only the byte table reads them."""

import json
import sys
from pathlib import Path

import pytest

from decoder import CATEGORIES
from support import Process, build, run, wait_until

DECODER = [sys.executable, Path(__file__).with_name("decoder.py")]
NAMES = ["x", "größe", "a name of exactly thirty-one by"]

each_writer = pytest.mark.parametrize("writer", [[], ["--mpsc"]], ids=["spsc", "mpsc"])


def rows(numbers):
    return "".join(f"{CATEGORIES[n % 8]},{NAMES[n % 3]},{2**64 - 1 - n}\n" for n in numbers)


def info(ringtap, ring):
    return json.loads(run(ringtap, "info", "--json", ring))


@each_writer
def test_at_rest(ringtap, scratch, writer):
    ring = scratch / "ring"
    run(ringtap, "emit", ring, "--capacity=64", *writer, stdin=rows(range(63)).encode())
    assert run(*DECODER, ring) == rows(range(63))
    run(ringtap, "tail", "-n", 20, ring)
    assert run(*DECODER, ring) == rows(range(20, 63))


@each_writer
def test_at_rest_after_overwriting(ringtap, scratch, writer):
    ring = scratch / "ring"
    options = ["--capacity=64", "--mode=overwrite", *writer]
    run(ringtap, "emit", ring, *options, stdin=rows(range(1000)).encode())
    assert run(*DECODER, ring) == rows(range(937, 1000))
    run(ringtap, "snapshot", ring, scratch / "copy")
    assert run(*DECODER, scratch / "copy") == rows(range(937, 1000))


@each_writer
def test_live_through_many_laps(ringtap, scratch, writer):
    ring, source = scratch / "ring", scratch / "rows.csv"
    source.write_text(rows(range(5000)))
    with Process(ringtap, "emit", ring, source, "--capacity=32", "--wait", *writer) as emit:
        wait_until("the ring exists", ring.exists)
        assert run(*DECODER, ring, 5000) == rows(range(5000))
        emit.finish()
    account = info(ringtap, ring)
    assert (account["attempted"], account["unread"], account["lost"]) == (5000, 0, 0)


def test_a_default_ring_with_kernels_and_spans(ringtap, scratch):
    request = build("--example", "request")
    run(request, env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"})
    assert run(*DECODER, scratch / "ring").splitlines() == [
        "PERFORMANCE,matmul.time_ns,2000000",
        "MEMORY,matmul.alloc_bytes,1048576",
        "MEMORY,matmul.free_bytes,1048576",
    ]
    assert info(ringtap, scratch / "ring")["attempted"] == 3


def test_a_default_ring_with_kernels_after_a_kill(ringtap, scratch):
    ring = scratch / "ring"
    rank = build("--example", "rank")
    with Process(rank, env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"}):
        wait_until("there are rows", lambda: ring.exists() and info(ringtap, ring)["unread"] > 20)
    decoded = run(*DECODER, ring).splitlines()
    assert decoded[0] == "PERFORMANCE,matmul.started,1"
    dumped = run(ringtap, "dump", ring).splitlines()[1:]
    # The kill can come after a row is committed, and before `write_pos` has passed it.
    assert decoded in (dumped, dumped[:-1])


def test_rows_in_lanes_are_not_in_the_slots(ringtap, scratch):
    ring = scratch / "ring"
    source = rows(range(5000)).encode()
    env = {"RINGTAP_LANES": "on"}
    run(ringtap, "emit", ring, "--mpsc", "--mode=overwrite", stdin=source, env=env)
    assert run(*DECODER, ring) == ""
    assert run(*DECODER, "--lane-rows", ring) == rows(range(5000 - 4096, 5000))
