"""A decoder that follows docs/format.md, and shares no code with ringtap, agrees with it."""

import contextlib
import gzip
import json
import random
import re
import signal
import struct
import sys
import textwrap
from pathlib import Path

import pytest

from decoder_file import KERNELS, MASK, SPANS, read_extension
from decoder_records import KINDS, STATUSES, THREAD_TAG, as_bytes, decode
from decoder_spans import checksum
from support import ROOT, Process, documented, run, wait_until

DECODER = [sys.executable, Path(__file__).with_name("decoder.py")]
PRELUDE = """
import ringtap, sys
tracer = ringtap.Tracer("ring", service="decode", labels={"rank": 3})
"""
#: With no lanes, every record takes the shared path.
SHARED = {"RINGTAP_MAX_LANES": "0"}

each_path = pytest.mark.parametrize("path", [{}, SHARED], ids=["lane", "shared"])


@contextlib.contextmanager
def writer(scratch, program, **settings):
    """Runs a program that has a `tracer`, and keeps it alive after its last line."""
    source = f"{PRELUDE}{textwrap.dedent(program)}\nprint('ready', flush=True); sys.stdin.read()"
    with Process(sys.executable, "-c", source, env={"RINGTAP_DIR": str(scratch), **settings}) as it:
        wait_until("the writer is ready", lambda: "ready" in it.stdout() or it.child.poll())
        assert it.child.poll() is None, it.stderr()
        yield it


def exited(scratch, program, **settings):
    with writer(scratch, program, **settings) as it:
        it.finish()
    return scratch / "ring"


def killed(scratch, program, **settings):
    with writer(scratch, program, **settings) as it:
        it.child.kill()
        assert it.wait() == -signal.SIGKILL
    return scratch / "ring"


def lines(*command):
    return [json.loads(line) for line in run(*command).splitlines()]


def without(found, *keys):
    return {key: value for key, value in found.items() if key not in keys}


def has(found, **expected):
    assert {key: found[key] for key in expected} == expected


def agreed_kernels(ringtap, ring):
    """The decoder's kernels by id, with the aggregate under None, once `stats` has agreed."""

    not_in_the_totals = ("source", "taken_at_unix_ns", "rank", "child_of_rank", "display_name")

    def by_id(found):
        return {
            it.get("kernel_id"): without(it, *not_in_the_totals)
            for it in found
            if it["type"] in ("kernel", "all_kernels")
        }

    decoded = by_id(lines(*DECODER, "--kernels", ring))
    figures = {kernel: without(it, "lifetime") for kernel, it in decoded.items()}
    assert figures == by_id(lines(ringtap, "stats", "--json", ring))
    return decoded


def otlp_attributes(attributes):
    def typed(value):
        if type(value) is int:
            return {"intValue": str(value)}
        return {{str: "stringValue", float: "doubleValue", bool: "boolValue"}[type(value)]: value}

    return [{"key": key, "value": typed(value)} for key, value in attributes.items()]


def as_otlp(span, shift):
    """What the export should have for one of the decoder's spans, by docs/tracing.md."""
    added = {
        "device.id": span["device"],
        "ringtap.correlation_id": span["correlation"],
        "ringtap.status": "" if span["status"] in ("ok", "error") else span["status"],
        "thread.id": span["thread"],
    }
    codes = {"ok": 1, "error": 2, "timeout": 2, "partial_failure": 2}
    return {
        "traceId": span["trace_id"],
        "spanId": span["span_id"],
        "parentSpanId": span["parent_id"] or "",
        "name": span["name"],
        "kind": KINDS.index(span["kind"]) + 1,
        "startTimeUnixNano": str(span["start"] + shift),
        "endTimeUnixNano": str(span["end"] + shift),
        "attributes": otlp_attributes(span["attributes"] | {k: v for k, v in added.items() if v}),
        "droppedAttributesCount": span["dropped_attributes"],
        "events": [
            {
                "timeUnixNano": str(event["time"] + shift),
                "name": event["name"],
                "attributes": otlp_attributes(event["attributes"]),
                "droppedAttributesCount": 0,
            }
            for event in span["events"]
        ],
        "droppedEventsCount": span["dropped_events"],
        "status": {"message": span["message"], "code": codes.get(span["status"], 0)},
    }


def agreed_spans(ringtap, ring):
    """The decoder's spans and its summary, once `trace export` has agreed."""
    *spans, summary = lines(*DECODER, "--spans", ring)
    with Process(ringtap, "trace", "export", "--format=otlp-json", ring) as export:
        (document,) = json.loads(export.finish())["resourceSpans"]
        notices = export.stderr()
    assert document["resource"]["attributes"] == otlp_attributes(summary["resource"])
    lost = re.findall(r"(\d+) older spans?", notices.replace(",", ""))
    assert sum(map(int, lost)) == summary["lost"], notices

    exported = {it["spanId"]: it for scope in document["scopeSpans"] for it in scope["spans"]}
    assert sorted(exported) == sorted(span["span_id"] for span in spans)
    # The command moves all of a file's times if the wall clock has been stepped since it was made.
    shift = int(exported[spans[0]["span_id"]]["startTimeUnixNano"]) - spans[0]["start"]
    assert shift == 0 or abs(shift) >= 10_000
    for span in spans:
        has(exported[span["span_id"]], **as_otlp(span, shift))
    return spans, summary


def by_name(spans):
    return {span["name"]: span for span in spans}


def overwrite(ring, kind, offset, data):
    """Changes bytes in one section of a ring whose writer is gone."""
    with ring.open("r+b") as file:
        file.seek(read_extension(file)[1][kind].offset + offset)
        file.write(data)


@each_path
def test_kernel_totals(ringtap, scratch, path):
    program = """
        for n in range(1, 1001):
            tracer.record_execution("matmul", n * 1000, n % 10 != 0)
        tracer.record_memory_allocation("matmul", 5000)
        tracer.record_memory_deallocation("matmul", 3000)
        tracer.record_memory_allocation("copy", 100)
        tracer.record_memory_deallocation("copy", 150)
        for size in (10, 20, 30):
            tracer.record_message_processed("copy", size)
        for duration in range(20):
            tracer.record_execution("größe", duration)
    """
    kernels = agreed_kernels(ringtap, exited(scratch, program, **path))
    assert list(kernels) == ["matmul", "copy", "größe", None]
    matmul, copy, small, together = kernels.values()
    has(matmul, executions=1000, failed=100, success_rate=0.9, total_ns=500_500_000)
    has(matmul, min_ns=1000, max_ns=1_000_000, mean_ns=500_500)
    has(matmul, bytes_allocated=5000, bytes_freed=3000, bytes_in_use=2000, peak_bytes=5000)
    percentiles = [matmul[f"p{it}_ns"] for it in (50, 90, 99, 999)]
    assert percentiles == pytest.approx([500_000, 900_000, 990_000, 999_000], rel=0.032)
    has(copy, executions=0, messages=3, message_bytes=60, bytes_freed=100, anomalies=1)
    assert copy["messages_per_second"] > 0
    has(small, min_ns=0, p50_ns=9, p90_ns=17, p99_ns=19, max_ns=19)
    has(together, executions=1020, failed=100, min_ns=0, max_ns=1_000_000, peak_bytes=5000)


@each_path
def test_totals_stop_at_64_bits(ringtap, scratch, path):
    program = """
        for kernel in "ab" * 3:
            tracer.record_execution(kernel, 2**64 - 1)
            tracer.record_message_processed(kernel, 2**63)
    """
    kernels = agreed_kernels(ringtap, exited(scratch, program, **path))
    has(kernels["a"], executions=3, total_ns=MASK, p50_ns=MASK, message_bytes=MASK)
    has(kernels[None], total_ns=2 * MASK, message_bytes=MASK)


@pytest.mark.parametrize(
    ("reset", "resets", "executions"),
    [("reset_metrics('a')", 1, 2), ("reset_all_metrics()", 2, 1)],
)
@each_path
def test_a_reset(ringtap, scratch, reset, resets, executions, path):
    program = f"""
        tracer.record_execution("a", 9_000_000, False)
        tracer.record_execution("b", 5)
        tracer.record_memory_allocation("a", 700)
        tracer.record_memory_deallocation("a", 300)
        tracer.record_message_processed("a", 8)
        tracer.record_execution_start("a", 100)
        tracer.{reset}
        tracer.record_execution_end("a", 350)
    """
    kernels = agreed_kernels(ringtap, exited(scratch, program, **path))
    has(kernels["a"], resets=1, executions=1, failed=0, total_ns=250, max_ns=250, messages=0)
    has(kernels["a"], bytes_allocated=0, bytes_in_use=400, peak_bytes=400)
    has(kernels["a"]["lifetime"], executions=2, failed=1, total_ns=9_000_250, message_bytes=8)
    has(kernels[None], resets=resets, executions=executions, peak_bytes=400)


def test_long_ids_and_the_other_entry(ringtap, scratch):
    program = """
        for duration, kernel in enumerate(["k" * 1024, "k" * 1025, "fits", "late", "(other)"], 1):
            tracer.record_execution(kernel, duration)
    """
    ring = exited(scratch, program, RINGTAP_MAX_KERNELS="2")
    kernels = agreed_kernels(ringtap, ring)
    assert list(kernels) == ["k" * 1024, "(other)", "fits", None]
    has(kernels["(other)"], row_name="(other)", executions=3, total_ns=2 + 4 + 5)
    row_name = kernels["k" * 1024]["row_name"]
    assert re.fullmatch(r"k{12}~\w{6}", row_name)
    assert run(*DECODER, ring).splitlines()[0] == f"PERFORMANCE,{row_name}.time_ns,1"


@pytest.mark.parametrize("seed", range(10))
def test_half_recorded_and_damaged_entries_of_the_first_release(ringtap, scratch, seed):
    ring = sample(scratch, "crashed")
    chance = random.Random(seed)
    for index in range(3):
        entry = 128 + index * 9344
        fields = [chance.getrandbits(chance.choice([0, 4, 20, 40, 64])) for _ in range(16)]
        histogram = [0] * 976
        for bucket in chance.sample(range(976), chance.randrange(5)):
            histogram[bucket] = chance.getrandbits(chance.choice([1, 10, 50]))
        overwrite(ring, KERNELS, entry, as_bytes(fields))
        overwrite(ring, KERNELS, entry + 512, as_bytes(histogram))
    assert len(agreed_kernels(ringtap, ring)) == 4


@each_path
def test_spans(ringtap, scratch, path):
    attributes = {"text": "größe", "empty": "", "low": -(2**63), "high": 2**63 - 1}
    attributes |= {"float": -0.25, "yes": True, "no": False}
    program = f"""
        with tracer.span("request", kind="server", correlation_id="ab" * 16) as root:
            root.set_times(1000, 9000)
            for kind, status in zip({KINDS} * 2, {STATUSES[:6]}):
                root.child(status, "gpu0", kind).finish(status, "because " + status)
            with root.child("copy", attributes={attributes}) as copy, copy.child("inner"):
                copy.record_event("first", {attributes})
                copy.record_event("second")
                copy.set_attribute("text", "replaced")
    """
    spans, summary = agreed_spans(ringtap, exited(scratch, program, **path))
    assert [it["name"] for it in spans] == [*STATUSES[:6], "inner", "copy", "request"]
    assert {it["trace_id"] for it in spans} == {"ab" * 16}
    *children, inner, copy, root = spans
    has(root, kind="server", parent_id=None, correlation="ab" * 16, start=1000, end=9000)
    for child, kind, status in zip(children, KINDS * 2, STATUSES, strict=False):
        has(child, parent_id=root["span_id"], device="gpu0", kind=kind, status=status)
        has(child, message=f"because {status}")
    has(inner, parent_id=copy["span_id"], kind="internal", status="ok", device="")
    # Comparing the JSON tells True from 1, and checks the order.
    assert json.dumps(copy["attributes"]) == json.dumps(attributes | {"text": "replaced"})
    first, second = copy["events"]
    has(first, name="first", attributes=attributes)
    has(second, name="second", attributes={})
    assert copy["start"] <= first["time"] <= second["time"] <= copy["end"]
    has(summary["resource"], **{"service.name": "decode", "rank": "3"})
    has(summary, lost=0)


def test_floats_that_json_lacks(scratch):
    ring = exited(scratch, "tracer.span('x', attributes={'a': 1e999, 'b': 1e999 * 0}).finish()")
    has(lines(*DECODER, "--spans", ring)[0], attributes={"a": "Infinity", "b": "NaN"})


def test_labels_replace_resource_attributes(ringtap, scratch):
    program = """
        labels = {"host.name": "node7", "service.name": "ignored"}
        ringtap.Tracer("labelled", service="kept", labels=labels).span("x").finish()
    """
    _, summary = agreed_spans(ringtap, exited(scratch, program).with_name("labelled"))
    assert list(summary["resource"]) == ["service.name", "process.pid", "host.name"]
    has(summary["resource"], **{"service.name": "kept", "host.name": "node7"})


def test_what_limits_leave_out(ringtap, scratch):
    program = """
        with tracer.span("x", attributes={"a": "€" * 1000, "b": 2, "c": 3}) as span:
            for name in "def":
                span.record_event(name)
    """
    ring = exited(scratch, program, RINGTAP_MAX_ATTRIBUTES="2", RINGTAP_MAX_EVENTS="1")
    (span,), summary = agreed_spans(ringtap, ring)
    has(span, attributes={"a": "€" * 341, "b": 2}, dropped_attributes=1, dropped_events=2)
    has(summary, cut_attributes=1, cut_events=2, cut_texts=1)


@each_path
def test_a_log_that_has_wrapped(ringtap, scratch, path):
    program = """
        for n in range(5000):
            tracer.span("step", attributes={"n": n, "padding": "x" * (n % 90)}).finish()
    """
    ring = exited(scratch, program, RINGTAP_SPAN_LOG="64K", **path)
    spans, summary = agreed_spans(ringtap, ring)
    assert [it["attributes"] for it in spans] == [
        {"n": n, "padding": "x" * (n % 90)} for n in range(summary["lost"], 5000)
    ]
    # An entry has 2 words besides its record, 7 fixed words, and 11 for all but the padding.
    words = [20 + (n % 90 + 7) // 8 for n in range(5000)]
    holds = 8192 if path == SHARED else 8191
    assert sum(words[summary["lost"] :]) <= holds < sum(words[summary["lost"] - 1 :])


HANGING = """
    tracer.record_execution("matmul", 100)
    tracer.record_execution_start("matmul", 1)
    tracer.record_execution_start("matmul", 2)
    timer = tracer.time("load")
    timer.__enter__()
    root = tracer.span("request", kind="server", attributes={"model": "7b"})
    cut = root.child("cut", "gpu0", attributes={"path": "€" * 300, "unseen": 1})
    cut.record_event("unseen", {"layer": 4})
    long_name = root.child("n" * 500)
    no_name = root.child("unseen", "d" * 500)
    root.child("done").finish()
    root.record_event("waiting")
"""


@each_path
def test_what_was_open_at_a_kill(ringtap, scratch, path):
    ring = killed(scratch, HANGING, **path)
    kernels = agreed_kernels(ringtap, ring)
    has(kernels["matmul"], executions=1, in_flight=2)
    has(kernels["load"], executions=0, in_flight=1)
    has(kernels[None], in_flight=3)

    spans = by_name(agreed_spans(ringtap, ring)[0])
    done, root = spans.pop("done"), spans.pop("request")
    has(done, status="ok")
    has(root, status="open", attributes={"model": "7b"})
    assert root["end"] >= root["events"][0]["time"] > done["end"]
    # A slot in a lane shows one word more than a slot in the span section.
    extra = 0 if path == SHARED else 8
    assert set(spans) == {"cut", "n" * (168 + extra) + "…", "…"}
    for span in spans.values():
        has(span, status="open", parent_id=root["span_id"], end=root["end"])
    # The room for the path ends inside a character.
    shown = "€" * ((128 + extra) // 3) + "…"
    has(spans["cut"], attributes={"path": shown}, dropped_attributes=2, dropped_events=1)
    has(spans["…"], device="d" * (176 + extra) + "…")
    # Each of the four open spans and the three executions counts once.
    has(lines(ringtap, "info", "--json", ring)[0], left_open=7)


def test_open_spans_of_a_live_writer_end_now(ringtap, scratch):
    ring = scratch / "ring"
    with writer(scratch, HANGING):
        has(agreed_kernels(ringtap, ring)[None], in_flight=3)
        earlier, later = (by_name(lines(*DECODER, "--spans", ring)[:-1]) for _ in range(2))
    assert earlier["done"] == later["done"]
    assert earlier["done"]["end"] < earlier["cut"]["end"] < later["cut"]["end"]


@pytest.mark.parametrize(
    "offset", [0, 2, 8, 16, 88], ids=["length", "position", "check", "trace id", "name"]
)
def test_an_entry_with_a_flipped_byte_is_lost(ringtap, scratch, offset):
    program = "for name in 'before', 'damaged', 'after': tracer.span(name).finish()"
    ring = exited(scratch, program, **SHARED)
    data = bytearray(ring.read_bytes())
    # The last copy of the name is the one in the log, and is 88 bytes into its entry.
    data[data.rindex(b"damaged") - 88 + offset] ^= 1
    ring.write_bytes(data)
    spans, summary = agreed_spans(ringtap, ring)
    assert (list(by_name(spans)), summary["lost"]) == (["before", "after"], 1)


def test_an_open_slot_with_a_flipped_byte_is_skipped(ringtap, scratch):
    ring = killed(scratch, "spans = tracer.span('damaged'), tracer.span('whole')", **SHARED)
    ring.write_bytes(ring.read_bytes().replace(b"damaged", b"eamaged"))
    spans, summary = agreed_spans(ringtap, ring)
    assert (list(by_name(spans)), summary["lost"]) == (["whole"], 0)


def odd_record(chance, span_id):
    """A record with unknown codes and tags, with fields in any order, and perhaps cut short."""
    start = chance.randrange(1000)
    record = struct.pack("<6Q", 1, 2, span_id, 0, start, start + chance.randrange(1000))
    record += struct.pack("<BBHH2x", *(chance.randrange(9) for _ in range(4)))
    for _ in range(chance.randrange(12)):
        tag = chance.choice(
            [*range(14), 5, 5, 6, 7, 7, 9, 9, 9, 9, THREAD_TAG, *[THREAD_TAG + 7] * 3]
        )
        data = chance.choice([b"", b"a", b"b", "größe €€€€".encode(), b"\xff is not UTF-8"])
        if tag in (9, 10, 11) and chance.random() < 0.9:
            data = as_bytes([chance.choice([0, 1500, 3000, 2**63 + 1500])])
        record += struct.pack("<II", tag, len(data)) + data + bytes(-len(data) % 8)
    words = struct.unpack(f"<{len(record) // 8}Q", record)
    return words[: min(max(len(words) - chance.randrange(3), 7), 31)]


def test_records_that_no_writer_makes(ringtap, scratch):
    ring = exited(scratch, "", RINGTAP_MAX_OPEN_SPANS="512", RINGTAP_SPAN_LOG="256K")
    chance = random.Random(1)
    slots, log, offered = [], [], []
    for index in range(512):
        record = odd_record(chance, 1 + index)
        head = (checksum(0, record) << 16 | len(record)) & MASK
        slots += [head, *record, *[0] * (31 - len(record))]
        offered += [(index + chance.randrange(2)) << 32 | chance.randrange(9) << 16 | 5]
        # The first few spans in the log are also in the last few open slots.
        record = odd_record(chance, 501 + index)
        log += [len(log) << 16 | len(record), checksum(len(log), record), *record]
    overwrite(ring, SPANS, 128, as_bytes([len(log), 512]))
    overwrite(ring, SPANS, 768, as_bytes([*slots, *log, *[0] * (32768 - len(log)), *offered]))
    # With a clock of its own, the file's times are never moved.
    overwrite(ring, SPANS, 24, as_bytes([1]))
    assert len(agreed_spans(ringtap, ring)[0]) == 1012


def sample(scratch, name):
    ring = scratch / name
    ring.write_bytes(gzip.decompress((ROOT / f"tests/data/{name}.ring.gz").read_bytes()))
    return ring


def test_the_crashed_sample(ringtap, scratch):
    ring = sample(scratch, "crashed")
    kernels = agreed_kernels(ringtap, ring)
    assert list(kernels) == ["matmul", "_ZN7cutlass6KernelI4GemmEEvv", "(other)", None]
    has(kernels[None], executions=140, in_flight=1, resets=1)
    statuses = {it["name"]: it["status"] for it in agreed_spans(ringtap, ring)[0]}
    assert statuses == {"prefill": "timeout", "request": "open", "all_reduce": "open"}


def test_the_failed_sample(ringtap, scratch):
    ring = sample(scratch, "failed")
    has(agreed_kernels(ringtap, ring)["load"], executions=0, in_flight=1)
    (step, load), _ = agreed_spans(ringtap, ring)
    has(step, name="step", status="ok")
    has(load, name="load_checkpoint", status="open", dropped_attributes=1)
    assert load["attributes"]["path"].endswith("/shard…")


def test_rings_with_no_kernels_or_no_sections(ringtap, scratch):
    unused = exited(scratch, "ringtap.Writer('events').emit(0, 'x', 1)")
    assert agreed_kernels(ringtap, unused) == agreed_kernels(ringtap, scratch / "events") == {}
    assert run(*DECODER, "--spans", scratch / "events") == ""


def test_the_documented_checksum(scratch):
    (code,) = (it for it in documented("docs/format.md", "python") if "def checksum" in it)
    (vector,) = (it for it in documented("docs/format.md", "text") if "check: checksum" in it)
    words = [int(line.split()[0], 16) for line in vector.splitlines()]
    head, check, *record = words
    names = {}
    exec(code, names)
    assert head == len(record)
    assert names["checksum"](0, record) == checksum(0, record) == check
    assert names["checksum"](MASK, record) == checksum(MASK, record)

    page = (ROOT / "docs/format.md").read_text()
    sums = re.search(r"`total` is `(\w+)` and `weighted` is `(\w+)`", page)
    total, weighted = (int(it, 16) for it in sums.groups())
    assert total == sum(record) & MASK
    assert names["mix"](names["mix"](total) ^ weighted) == check

    span = decode(as_bytes(record))
    assert (span.name, span.device) == ("step", "gpu0")
    # A real writer made this entry.
    assert as_bytes(words) in sample(scratch, "failed").read_bytes()
