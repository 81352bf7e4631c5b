"""docs/format-lanes.md is enough: the decoder reads a heap as ringtap's own readers do."""

import contextlib
import random

import pytest

from decoder_file import HEAP, read_extension
from decoder_heap import Heap
from decoder_lanes import lanes
from decoder_records import as_bytes
from decoder_totals import CLEARING, COARSE, GROUPS, NEWEST_SHARE, RESET_SEQUENCE
from support import Process, run
from test_python_decoder import (
    DECODER,
    agreed_kernels,
    agreed_spans,
    by_name,
    exited,
    has,
    killed,
    lines,
    sample,
    writer,
)

each_ending = pytest.mark.parametrize("ending", [exited, killed])

#: Defines two ways to run a function on a new thread, and to wait until the function has returned.
THREADS = """
        import os, threading, time

        def on_ended_thread(work):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
            # The lane passes on only once Linux has forgotten the thread.
            while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                os.sched_yield()

        def on_live_thread(work):
            done = threading.Event()
            stay = lambda: (work(), done.set(), threading.Event().wait())
            threading.Thread(target=stay, daemon=True).start()
            done.wait()
"""


@contextlib.contextmanager
def heap_of(ring):
    with ring.open("r+b") as file:
        yield Heap(read_extension(file)[1][HEAP])


def store(part, offset, *words):
    part.file.seek(part.offset + offset)
    part.file.write(as_bytes(words))
    part.file.flush()


def totals_and_share(heap, name):
    totals = heap.block(name.fields.number(24), 1024)
    return totals, heap.block(totals.number(NEWEST_SHARE), 256)


def agreed_rows(ringtap, ring):
    """The decoder's rows in lanes and the lanes' accounts, once `dump` has agreed."""
    in_lanes = run(*DECODER, "--lane-rows", ring)
    dumped = run(ringtap, "dump", ring).partition("\n")[2]
    assert dumped == in_lanes + run(*DECODER, ring)
    return in_lanes.splitlines(), lines(*DECODER, "--lanes", ring)


def timeline(ring):
    *threads, summary = lines(*DECODER, "--timeline", ring)
    return threads, summary


def check_devices(printed, devices, shift):
    decoded = [(device, it) for device in devices for it in (None, *device["executions"])]
    for found, (device, it) in zip(printed, decoded, strict=True):
        assert found["device"] == device["name"]
        if it is None:
            has(found, reports_starts=device["reports_starts"], dropped_records=device["dropped"])
            continue
        has(
            found,
            **{key: it[key] for key in ("name", "operation", "direction", "stream", "status")},
        )
        has(found, thread_id=it["thread"], launched_unix_ns=it["launched"] + shift)
        has(found, start_unix_ns=it["start"] and it["start"] + shift)
        assert (found["bytes"] or 0, found["duration_ns"] or 0) == (it["bytes"], it["duration"])


def agreed_timeline(ringtap, ring):
    """The decoder's threads and summary for a dead ring, once the commands have agreed."""
    threads, summary = timeline(ring)
    printed_ring, *printed = lines(ringtap, "timeline", "--json", "--last=100000", ring)
    has(printed_ring, overwritten=summary["overwritten"], missed=summary["missed"], omitted=0)
    # The command moves all of a file's times if the wall clock has been stepped since it was made.
    shift = printed_ring["end_unix_ns"] - summary["end"]
    assert shift == 0 or abs(shift) >= 10_000
    for table in ("collectives", "launches"):
        has(
            printed_ring,
            **{key: summary[key] for key in (f"{table}_overwritten", f"{table}_missed")},
        )
    check_devices([it for it in printed if "device" in it], summary["devices"], shift)
    printed = [it for it in printed if "device" not in it]
    for group in summary["groups"]:
        found = printed.pop(0)
        has(found, type="group", group=group["name"], group_generation=group["generation"])
        has(found, rank_in_group=group["rank"], members=group["members"] or None)
        has(found, size=group["size"], last_sequence=group["last_sequence"])
    decoded = [(thread, it) for thread in threads for it in thread["finished"] + thread["open"]]
    for found, (thread, it) in zip(printed, decoded, strict=True):
        has(found, type=it["kind"], thread_id=thread["id"], thread_name=thread["name"])
        has(found, start_unix_ns=it["start"] + shift, duration_ns=it["duration"])
        has(found, **{key: it[key] for key in ("name", "open", "failed", "value")})
        if own := it["collective"]:
            has(
                found, **{key: own[key] for key in ("group", "sequence", "peer", "bytes", "status")}
            )
            has(found, group_generation=own["generation"])

    in_stats = [
        it for it in lines(ringtap, "stats", "--json", ring) if it["type"] == "open_execution"
    ]
    assert sorted((it["thread_id"], it["name"], it["duration_ns"]) for it in in_stats) == sorted(
        (it["thread"], it["name"], it["duration"])
        for _, it in decoded
        if it["open"] and it["kind"] != "span"
    )
    return threads, summary


def names(activities):
    return [it["name"] for it in activities]


@each_ending
@pytest.mark.parametrize(("mode", "kept"), [("drop", range(8)), ("overwrite", range(12, 20))])
def test_rows_in_lanes(ringtap, scratch, ending, mode, kept):
    program = f"""{THREADS}
        def emit(name, count):
            for n in range(count):
                tracer.emit("custom", name, n)

        emit("main", 20)
        on_live_thread(lambda: emit("second", 3))
        on_live_thread(lambda: emit("no lane", 2))
    """
    settings = {"LANES": "on", "LANE_ROWS": "8", "MAX_LANES": "2", "MODE": mode}
    ring = ending(scratch, program, **{f"RINGTAP_{key}": it for key, it in settings.items()})
    rows, (main, second) = agreed_rows(ringtap, ring)
    assert rows == [f"CUSTOM,main,{n}" for n in kept] + [f"CUSTOM,second,{n}" for n in range(3)]
    assert run(*DECODER, ring) == "CUSTOM,no lane,0\nCUSTOM,no lane,1\n"
    has(main, attempted=20, unread=8, lost=12)
    has(second, attempted=3, unread=3, lost=0)
    has(lines(ringtap, "info", "--json", ring)[0], attempted=25, unread=13, lost=12)

    run(ringtap, "tail", "-n", 5, ring)
    _, accounts = agreed_rows(ringtap, ring)
    unread = sum(it["unread"] for it in accounts) + len(run(*DECODER, ring).splitlines())
    assert unread < 13
    assert sum(it["lost"] for it in accounts) == 12
    has(lines(ringtap, "info", "--json", ring)[0], attempted=25, unread=unread, lost=12)


def test_a_batch_that_a_kill_interrupted(ringtap, scratch):
    program = "for n in range(20): tracer.emit('custom', 'x', n)"
    settings = {"RINGTAP_LANES": "on", "RINGTAP_LANE_ROWS": "8", "RINGTAP_MODE": "overwrite"}
    ring = killed(scratch, program, **settings)
    with heap_of(ring) as heap:
        (lane,) = lanes(heap)
        store(lane.rows().cursors, 8, 20 + 4)
    rows, (accounts,) = agreed_rows(ringtap, ring)
    assert rows == [f"CUSTOM,x,{n}" for n in range(15, 20)]
    has(accounts, attempted=20, unread=5, lost=15)
    has(lines(ringtap, "info", "--json", ring)[0], attempted=20, unread=5, lost=15)


@each_ending
def test_shares_that_are_current_stale_and_retired(ringtap, scratch, ending):
    program = f"""{THREADS}
        def record(count, duration):
            for n in range(count):
                tracer.record_execution("a", duration, n > 0)
                tracer.record_message_processed("a", 10)

        record(1, 5)
        on_live_thread(lambda: record(2, 1_000_000))
        on_ended_thread(lambda: record(3, 70))
        for _ in range(3):
            tracer.reset_metrics("a")
            record(4, 2000)
        on_live_thread(lambda: record(5, 300))
        on_live_thread(lambda: record(6, 40))
    """
    ring = ending(scratch, program, RINGTAP_MAX_LANES="3")
    kernel = agreed_kernels(ringtap, ring)["a"]
    has(kernel, resets=3, executions=15, failed=3, total_ns=9740, min_ns=40, max_ns=2000)
    has(kernel, messages=15, message_bytes=150)
    has(kernel["lifetime"], executions=29, failed=8, total_ns=2_025_955, message_bytes=290)


@pytest.mark.parametrize(
    ("state", "executions", "lifetime"),
    [(1 << 2 | 1, 1, 5), (1, 0, 5), (1 << 2 | CLEARING | 1, 0, 4), (0, 0, 1)],
    ids=["current", "stale", "clearing", "the other bank"],
)
def test_each_state_of_a_share(ringtap, scratch, state, executions, lifetime):
    program = """
        for n in range(5):
            if n == 4:
                tracer.reset_metrics("a")
            tracer.record_execution("a", 100)
    """
    ring = exited(scratch, program)
    with heap_of(ring) as heap:
        _, share = totals_and_share(heap, heap.names()[0])
        # This is the state at the end of the page's example.
        assert share.number(0) == 5
        store(share, 0, state)
    kernel = agreed_kernels(ringtap, ring)["a"]
    has(kernel, executions=executions, total_ns=100 * executions)
    has(kernel["lifetime"], executions=lifetime, total_ns=100 * lifetime)


def test_ends_that_were_paired_with_the_wrong_starts(ringtap, scratch):
    program = f"""{THREADS}
        tracer.record_execution_start("a", 100)
        on_live_thread(lambda: tracer.record_execution_start("a", 500))
        tracer.record_execution_end("a", 900)
        tracer.record_execution_end("a", 200)
        tracer.record_execution_start("b", 1)
    """
    kernels = agreed_kernels(ringtap, killed(scratch, program))
    has(kernels["a"], executions=2, total_ns=500, max_ns=800, in_flight=0, anomalies=0)
    has(kernels["b"], executions=0, in_flight=1)


def test_half_recorded_and_damaged_totals(ringtap, scratch):
    program = """
        for n in range(60):
            tracer.record_execution(str(n), 3**(n % 20))
            tracer.reset_metrics(str(n))
            tracer.record_execution(str(n), 2**(n % 30))
    """
    ring = exited(scratch, program)
    chance = random.Random(1)

    def noise(count):
        return [chance.getrandbits(chance.choice([0, 4, 20, 40, 64])) for _ in range(count)]

    with heap_of(ring) as heap:
        for name in heap.names():
            totals, share = totals_and_share(heap, name)
            store(totals, 0, *noise(26))
            store(totals, RESET_SEQUENCE, chance.randrange(6))
            for group in chance.sample(range(61), 5) + [0, 1, 16, 36, 60]:
                store(totals, GROUPS + 8 * group, chance.choice([0, COARSE]) | chance.randrange(4))
            store(share, 0, chance.randrange(12), *noise(7))
    assert len(agreed_kernels(ringtap, ring)) == 61


@pytest.mark.parametrize(
    "damage",
    [
        lambda heap, name, share: store(name.fields, 0, name.block),
        lambda heap, name, share: store(name.fields, 24, 0),
        lambda heap, name, share: store(name.fields, 24, heap.header.number(0) // 64),
        lambda heap, name, share: store(share, 64, (share.offset - heap.header.offset) // 64),
        lambda heap, name, share: store(heap.header, 8, 1025),
    ],
    ids=["a loop of names", "no totals", "a link to the hole", "a loop of shares", "many lanes"],
)
def test_a_damaged_heap_is_refused(ringtap, scratch, damage):
    ring = exited(scratch, "tracer.record_execution('a', 1)")
    with heap_of(ring) as heap:
        (name,) = heap.names()
        damage(heap, name, totals_and_share(heap, name)[1])
    with Process(*DECODER, "--kernels", ring) as decoder:
        assert (decoder.wait(), "ValueError" in decoder.stderr()) == (1, True)
    with Process(ringtap, "stats", ring) as stats:
        stats.wait()
        assert "the heap section has" in stats.stderr()


BUSY = f"""{THREADS}
        def work(name):
            with tracer.time(name), tracer.span(name + " span"):
                pass

        for _ in range(40):
            work("main")
        on_ended_thread(lambda: work("ended"))
        timers = [tracer.time(f"open {{n}}") for n in range(100)]
        on_live_thread(lambda: [timer.__enter__() for timer in timers])
        timers[0].__exit__(ValueError, ValueError(), None)
        spans = [tracer.span(f"span {{n}}") for n in range(20)]
        on_live_thread(spans[0].finish)
        spans[19].finish()
"""


def check_the_busy_ring(ringtap, ring, alive=False):
    has(agreed_kernels(ringtap, ring)[None], executions=42, failed=1, in_flight=99)
    (main, ended, starter), summary = timeline(ring) if alive else agreed_timeline(ringtap, ring)
    # A timeline of 16 records holds 15, and the main thread's lane was given 41.
    has(summary, overwritten=26, missed=0)
    assert names(main["finished"]).count("main") == 14
    assert names(main["finished"])[-2:] == ["span 0", "span 19"]
    assert names(main["open"]) == [f"span {n}" for n in range(1, 19)]
    assert names(ended["finished"]) == ["ended span", "ended"]
    assert (main["name"], ended["name"]) == ("MainThread", "Thread-1 (<lambda>)")
    assert names(starter["open"]) == [f"open {n}" for n in range(1, 100)]
    (moved,) = starter["finished"]
    has(moved, name="open 0", failed=True)
    assert {it["start"] + it["duration"] for it in starter["open"]} == {summary["end"]}
    return summary


def test_threads_at_a_kill(ringtap, scratch):
    ring = killed(scratch, BUSY, RINGTAP_TIMELINE_RECORDS="16")
    check_the_busy_ring(ringtap, ring)
    assert len(agreed_spans(ringtap, ring)[0]) == 61
    has(lines(ringtap, "info", "--json", ring)[0], left_open=99 + 18)


def test_threads_of_a_live_writer_and_of_its_snapshot(ringtap, scratch):
    ring, copy = scratch / "ring", scratch / "copy"
    with writer(scratch, BUSY, RINGTAP_TIMELINE_RECORDS="16"):
        earlier = check_the_busy_ring(ringtap, ring, alive=True)
        run(ringtap, "snapshot", ring, copy)
        later = check_the_busy_ring(ringtap, ring, alive=True)
    assert earlier["end"] < check_the_busy_ring(ringtap, copy)["end"] < later["end"]
    assert len(agreed_spans(ringtap, copy)[0]) == 61


def test_the_timeline_of_a_writer_that_exited(ringtap, scratch):
    ring = exited(scratch, "with tracer.time('a'): pass")
    (thread,), summary = agreed_timeline(ringtap, ring)
    (execution,) = thread["finished"]
    has(execution, kind="execution", name="a", failed=False, open=False)
    assert thread["open"] == []
    assert execution["start"] + execution["duration"] < summary["end"]


def test_the_lanes_sample(ringtap, scratch):
    ring = sample(scratch, "lanes")
    kernels = agreed_kernels(ringtap, ring)
    assert list(kernels) == ["matmul", "load", "copy", "forward", "all_reduce", "(other)", None]
    has(kernels["matmul"], resets=1, executions=22, failed=2, min_ns=7000, max_ns=40 * 10**9)
    has(kernels["matmul"]["lifetime"], executions=28, failed=3, message_bytes=64)
    has(kernels[None], in_flight=4)

    spans = by_name(agreed_spans(ringtap, ring)[0])
    has(spans["save_checkpoint"], status="open", dropped_attributes=1)

    (main, loader, comm, extra), summary = agreed_timeline(ringtap, ring)
    assert names([main, loader, comm, extra]) == ["trainer", "loader", "comm", ""]
    assert names(main["open"]) == ["request", "save_checkpoint", "write", "forward"]
    readings = [it["value"] for it in main["finished"] if it["kind"] == "value"]
    assert readings == [2.25, 2.0, 1.75, 1.5, "NaN"]
    assert names(loader["finished"]) == ["load", "shard ready", "read_shard"]
    # It is both a span and an execution, and shows once.
    assert spans["all_reduce"]["thread"] == comm["id"]
    assert names(comm["open"]) == ["all_reduce"]
    has(summary, overwritten=4, missed=1)

    values = {it["name"]: (it["value"], it["time"]) for it in lines(*DECODER, "--values", ring)}
    assert list(values) == ["learning_rate", "loss", "grad_norm"]
    assert [value for value, _ in values.values()] == [0.001, "NaN", "Infinity"]
    assert values == {
        it["name"]: (it["value"], it["recorded_at_unix_ns"])
        for it in lines(ringtap, "stats", "--json", ring)
        if it["type"] == "value"
    }


def test_the_sample_with_rows_in_lanes(ringtap, scratch):
    ring = sample(scratch, "lane-rows")
    rows, (main, comm) = agreed_rows(ringtap, ring)
    assert rows[:8] == [f"TRANSFER,tx_bytes,{n}" for n in (3, 4, 5, 6, 7, 11, 12, 13)]
    has(main, thread_name="trainer", attempted=18, unread=8, lost=7)
    has(comm, thread_name="comm", attempted=12, unread=6, lost=6)
    assert agreed_kernels(ringtap, ring) == {}
    assert run(*DECODER, "--timeline", ring) == ""
