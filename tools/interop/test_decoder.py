"""Our rings are real version 2 files: a decoder that knows only the byte table reads them."""

import json
import sys
from pathlib import Path

import pytest

from decoder import CATEGORIES
from support import Process, run, wait_until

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
