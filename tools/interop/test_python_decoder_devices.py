"""The format pages are enough to read devices and their launches."""

from decoder_devices import LAUNCHES, NEWEST_DEVICE, OPERATIONS, STATUSES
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


def agreed_devices(ringtap, ring):
    """The decoder's summary of a dead ring, once `timeline` and `stats` have agreed."""
    _, summary = agreed_timeline(ringtap, ring)
    in_stats = [it for it in lines(ringtap, "stats", "--json", ring) if it["type"] == "device"]
    for printed, device in zip(in_stats, summary["devices"], strict=True):
        has(printed, device=device["name"], busy_ns=device["busy_ns"])
        kernels = {it["kernel_id"]: it for it in printed["kernels"]}
        assert kernels.keys() == device["kernels"].keys()
        for name, tally in device["kernels"].items():
            has(kernels[name], **tally)
    return summary


def test_the_devices_sample(ringtap, scratch):
    ring = sample(scratch, "devices")
    has(agreed_kernels(ringtap, ring)[None], executions=9, in_flight=3, message_bytes=5088)
    first, second = agreed_devices(ringtap, ring)["devices"]
    found = first["executions"] + second["executions"]
    assert {it["status"] for it in found} == set(STATUSES.values())
    assert {(it["operation"], it["direction"]) for it in found} == set(OPERATIONS)
    (running,) = [it for it in found if it["status"] == "running"]
    assert running["duration"] > 0 and first["busy_ns"] == 41_000 + running["duration"]
    has(second, name="npu:1", reports_starts=False, dropped=3)


CROWDED = """
    devices = [tracer.device(name) for name in ("npu é", "npu:1")]
    span = tracer.span("open")
    stuck = devices[0].launch(7, "stuck")
    stuck.running()
    for n in range(5000):
        devices[n % 2].copy(n % 3, "peer_to_peer", n).finish(n % 5 != 0)
    pending = [devices[1].launch(0, "queued") for _ in range(4100)]
"""


@each_path
def test_a_table_that_has_lapped_and_is_half_open(ringtap, scratch, path):
    with writer(scratch, CROWDED, **path):
        run(ringtap, "snapshot", scratch / "ring", scratch / "copy")
    ring = scratch / ("copy" if path else "ring")
    has(agreed_devices(ringtap, ring), launches_overwritten=5000 - 4096, launches_missed=5)
    has(agreed_kernels(ringtap, ring)[None], executions=5000, in_flight=4101)
    agreed_spans(ringtap, ring)


def test_slots_that_a_kill_or_a_later_release_left(ringtap, scratch):
    ring = killed(scratch, "for n in range(6): tracer.device('npu:0').fill(0, n).finish()")
    with heap_of(ring) as heap:
        slots = heap.block(heap.header.number(LAUNCHES) + 1, 5 * 64)
        store(slots, 0, 0)
        store(slots, 64, 1 << 8 | 6)
        store(slots, 128 + 24, 7 << 32)
        store(slots, 192 + 16, 9)
        # A slot that has just been filled still has the times of its previous launch.
        store(slots, 256, 4 << 8 | 1)
    summary = agreed_devices(ringtap, ring)
    queued, ended = summary["devices"][0]["executions"]
    has(queued, bytes=4, status="launched", start=None, duration=0)
    assert (ended["bytes"], summary["launches_overwritten"]) == (5, 3)


def test_both_refuse_devices_that_share_a_tally(ringtap, scratch):
    ring = exited(scratch, "tracer.device('a'); tracer.device('b').fill(0, 1).finish()")
    with heap_of(ring) as heap:
        newer = heap.block(heap.header.number(NEWEST_DEVICE), 64)
        store(heap.block(newer.number(0), 64), 24, newer.number(24))
    for command in ([ringtap, "timeline"], [*DECODER, "--timeline"]):
        with Process(*command, ring) as it:
            assert it.wait() != 0 and "two links" in it.stderr()
