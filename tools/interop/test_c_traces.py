"""The C library's calls by correlation id."""

import json

from support import FFI, compile_c, run
from test_c import VALGRIND


def zipkin_spans(ringtap, scratch, trace):
    exported = run(ringtap, "trace", "export", "--format=zipkin", "--trace", trace, scratch)
    return {span["name"]: span for span in json.loads(exported)}


def test_every_call_is_recorded_and_stale_ones_change_nothing(ringtap, prefix, scratch, tmp_path):
    program = compile_c(prefix, FFI / "tests/traces.c", tmp_path / "traces")
    generated_id = run(*VALGRIND, program, env={"RINGTAP_DIR": str(scratch)}).strip()
    spans = zipkin_spans(ringtap, scratch, "req-7")
    names = {span["id"]: name for name, span in spans.items()}

    def describe(span):
        return (
            names.get(span.get("parentId")),
            span.get("kind"),
            span["tags"].get("device.id"),
            span["tags"].get("ringtap.status"),
            len(span["annotations"]),
        )

    assert {name: describe(span) for name, span in spans.items()} == {
        "request": (None, None, None, "partial_failure", 0),
        "prefill": ("request", "SERVER", "gpu0", None, 1),
        "fetch": ("prefill", "CLIENT", "gpu1", "partial_failure", 1),
        "forgotten": ("request", None, None, "unfinished", 0),
    }
    request, prefill, fetch = (spans[name] for name in ("request", "prefill", "fetch"))
    assert request["tags"]["model"] == fetch["tags"]["model"] == "7b"
    assert prefill["tags"]["tokens"] == "512"
    assert prefill["annotations"][0]["value"].endswith(
        '"kernel.duration_ns":800,"kernel.memory_bytes":64,"kernel.occupancy":0.5}'
    )
    assert (fetch["duration"], fetch["tags"]["error"]) == (5, "3 of 4 shards")
    assert fetch["annotations"][0]["value"] == '"retry": {"tokens":512}'
    left = zipkin_spans(ringtap, scratch, generated_id)["left"]
    assert left["tags"]["ringtap.status"] == "unfinished"


def test_the_example(ringtap, prefix, scratch, tmp_path):
    example = compile_c(prefix, FFI / "examples/traces.c", tmp_path / "example")
    run(example, env={"RINGTAP_DIR": str(scratch)})
    assert sorted(zipkin_spans(ringtap, scratch, "req-7")) == ["fetch", "request"]
