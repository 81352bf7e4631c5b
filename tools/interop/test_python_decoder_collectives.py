"""The format pages are enough to read a role, a witness's notes and collectives."""

import time
from datetime import datetime

import pytest

from decoder_collectives import COLLECTIVES, NEWEST_GROUP
from decoder_file import CONTROL, read_extension
from decoder_process import IS_KNOWN, SEEN_ALIVE_AT, WAIT_STATUS
from support import Process, run
from test_python_decoder import (
    DECODER,
    agreed_kernels,
    agreed_spans,
    each_path,
    exited,
    has,
    killed,
    lines,
    sample,
    writer,
)
from test_python_decoder_lanes import agreed_timeline, heap_of, store

ROLE = ["rank", "child_of_rank", "local_rank", "world_size", "parent_pid"]


def agreed_process(ringtap, ring):
    """The decoder's role and ending, once `info` has agreed."""
    (process,) = lines(*DECODER, "--process", ring)
    (info,) = lines(ringtap, "info", "--json", ring)
    has(info, **{key: process[key] for key in [*ROLE, "exit_code", "signal"]})
    has(info, job=process["job"] or None, run=process["run"] or None)
    assert (info["attempt"] or 0) == process["attempt"]
    for key in ("seen_alive_at", "seen_gone_at"):
        printed = info[key] and datetime.fromisoformat(info[key]).timestamp()
        assert printed == (process[key] and process[key] // 10**9)
    return process


def note(ring, offset, word):
    with ring.open("r+b") as file:
        store(read_extension(file)[1][CONTROL], offset, word)


def collectives(activities):
    return [it["collective"] for it in activities if it["collective"]]


def test_the_collectives_sample(ringtap, scratch):
    ring = sample(scratch, "collectives")
    process = agreed_process(ringtap, ring)
    has(process, rank=1, local_rank=1, world_size=4, job="train", attempt=2, signal=9)
    has(agreed_kernels(ringtap, ring)[None], executions=7, in_flight=2, message_bytes=17960)
    (span,), _ = agreed_spans(ringtap, ring)
    (thread,), summary = agreed_timeline(ringtap, ring)
    assert span["end"] == summary["end"] == process["seen_alive_at"]
    found = collectives(thread["finished"] + thread["open"])
    assert {it["status"] for it in found} == {"open", "ok", "failed", "unobserved"}
    assert {it["parties"] for it in found} == {"all", "send", "receive", "receive_any"}
    generations = [(it["name"], it["generation"]) for it in summary["groups"]]
    assert generations == [("world", 0), ("world", 1), ("pipeline", 0)]


def test_a_file_with_no_role_takes_its_rank_from_a_label(ringtap, scratch):
    has(agreed_process(ringtap, sample(scratch, "lanes")), rank=3, run="", seen_alive_at=None)


@pytest.mark.parametrize(
    ("status", "exit_code", "signal"),
    [(0, 0, None), (3 << 8, 3, None), (0x80 | 11, None, 11), (19 << 8 | 0x7F, None, None)],
)
def test_a_wait_status_replaces_the_exit_code(ringtap, scratch, status, exit_code, signal):
    ring = sample(scratch, "failed")
    assert agreed_process(ringtap, ring)["exit_code"] == 1
    note(ring, WAIT_STATUS, IS_KNOWN | status)
    has(agreed_process(ringtap, ring), exit_code=exit_code, signal=signal)


CROWDED = """
    world = tracer.group("world é", 1, range(5))
    stuck = world.collective("barrier")
    for n in range(3000):
        world.collective("all_reduce", n).finish(n % 2 == 0)
    pending = [world.send(n % 7, n) for n in range(1030)]
"""


@each_path
def test_a_table_that_has_lapped_and_is_half_open(ringtap, scratch, path):
    with writer(scratch, CROWDED, **path):
        run(ringtap, "snapshot", scratch / "ring", scratch / "copy")
    note(scratch / "ring", SEEN_ALIVE_AT, time.time_ns())
    for ring in (scratch / "ring", scratch / "copy"):
        (thread,), summary = agreed_timeline(ringtap, ring)
        assert len(collectives(thread["open"])) == len(collectives(thread["finished"])) == 1024
        has(summary, collectives_overwritten=3000 - 1024, collectives_missed=7)


def test_slots_that_a_kill_or_a_later_release_left(ringtap, scratch):
    program = """
        world = tracer.group("world", 0, 2)
        for n in range(5):
            world.collective("barrier").finish()
    """
    ring = killed(scratch, program)
    with heap_of(ring) as heap:
        slots = heap.block(heap.header.number(COLLECTIVES) + 1, 4 * 64)
        store(slots, 0, 0)
        store(slots, 64, 1 << 8 | 5)
        store(slots, 128 + 32, 4 << 32)
        store(slots, 192 + 16, 9)
    (thread,), summary = agreed_timeline(ringtap, ring)
    assert [it["kind"] for it in thread["finished"]] == ["execution"] * 4 + ["collective"]
    has(summary, collectives_overwritten=3)


def test_both_refuse_a_group_that_lists_some_of_its_members(ringtap, scratch):
    ring = exited(scratch, "tracer.group('world', 0, [0, 1, 2])")
    with heap_of(ring) as heap:
        store(heap.block(heap.header.number(NEWEST_GROUP), 64), 32, 2)
    for command in ([ringtap, "timeline"], [*DECODER, "--timeline"]):
        with Process(*command, ring) as it:
            assert it.wait() != 0 and "members" in it.stderr()
