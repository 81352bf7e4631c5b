"""Fails when a promised name is removed or changed, or when a new one is not recorded.

To record an addition, run this with UPDATE=1 and commit what it writes in `promises/`. That never
removes a line.
"""

import heapq
import os
import re

import pytest

import surfaces
from collector import Collector
from servers import Serve
from support import ROOT, build, hung_device, hung_workload, run, wait_until

OPEN_TYPE = re.compile(r"(.*#\[non_exhaustive\]pub (enum|struct) [^{]*)\{ (.*)\}")
MEMBER = {
    "enum": re.compile(r"\w+(?:\(.*?\)| \{.*?\}| = \w+)?, "),
    "struct": re.compile(r"pub \w+: .*?, (?=pub |/\*|$)"),
}


def is_kept(promise, lines):
    """Whether `lines` has the promised line. A non-exhaustive type may have gained members."""
    if promise in lines:
        return True
    # No program can tell whether private fields have names.
    if promise.replace("(/* private fields */);", " { /* private fields */ }") in lines:
        return True
    # A flag's second value may become optional.
    if re.sub(r"^(ringtap .* <\w+>) <(\w+)>$", r"\1 [\2]", promise) in lines:
        return True
    old = OPEN_TYPE.fullmatch(promise)
    if old is None:
        return False
    members = MEMBER[old[2]].findall
    return any(
        new[1] == old[1] and set(members(old[3])) <= set(members(new[3]))
        for new in filter(None, map(OPEN_TYPE.fullmatch, lines))
    )


def check(name, lines):
    path = ROOT / "promises" / name
    promised = path.read_text().splitlines()
    assert len(lines) > 50
    assert [promise for promise in promised if not is_kept(promise, lines)] == []
    unrecorded = sorted(set(lines) - set(promised))
    if unrecorded and os.environ.get("UPDATE"):
        # The recorded lines keep their order, so that the change shows only as additions.
        recorded = heapq.merge(promised, unrecorded)
        path.write_text("".join(f"{line}\n" for line in recorded))
    else:
        assert unrecorded == []


@pytest.mark.parametrize(
    ("declaration", "kept"),
    [
        ("#[non_exhaustive]pub enum E { A, New, B(u8, u8), C { x: u8, }, }", True),
        ("#[non_exhaustive]pub enum E { B(u8, u8), C { x: u8, }, }", False),
        ("#[non_exhaustive]pub enum E { A, B(u8, u16), C { x: u8, }, }", False),
        ("#[non_exhaustive]pub enum E { A, B(u8, u8), C { x: u8, y: u8, }, }", False),
        ("pub enum E { A, B(u8, u8), C { x: u8, }, }", False),
    ],
)
def test_an_enum_may_only_gain_variants(declaration, kept):
    promise = "E: #[non_exhaustive]pub enum E { A, B(u8, u8), C { x: u8, }, }"
    assert is_kept(promise, [f"E: {declaration}"]) == kept


@pytest.mark.parametrize(
    ("declaration", "kept"),
    [
        ("#[non_exhaustive]pub struct S { pub a: u8, pub b: (u8, u8), pub new: u8, }", True),
        ("#[non_exhaustive]pub struct S { pub b: (u8, u8), }", False),
        ("#[non_exhaustive]pub struct S { pub a: u8, pub b: (u8, u16), }", False),
        ("#[non_exhaustive]pub struct S { pub a: u8, /* private fields */ }", False),
        ("pub struct S { pub a: u8, pub b: (u8, u8), }", False),
    ],
)
def test_a_struct_may_only_gain_fields(declaration, kept):
    promise = "S: #[non_exhaustive]pub struct S { pub a: u8, pub b: (u8, u8), }"
    assert is_kept(promise, [f"S: {declaration}"]) == kept


def test_the_rust_api():
    check("rust-api.txt", surfaces.rust_api())


def test_the_flags(ringtap):
    check("flags.txt", surfaces.flags(ringtap))


def test_the_metrics(ringtap, scratch, tmp_path):
    run(
        build("--example", "request"),
        env={"RINGTAP_DIR": str(scratch)},
    )
    run(ringtap, "emit", scratch / "agent", stdin=b"TRANSFER,agent_tx_bytes,1\n")
    with hung_workload(scratch / "killed"):
        pass
    with (
        hung_workload(scratch / "trainer"),
        hung_device(scratch / "device"),
        Collector() as collector,
        Serve(ringtap, scratch, "--otlp-endpoint", collector.url, "--record", tmp_path) as serve,
    ):
        wait_until(
            "every ring is read",
            lambda: all(
                it in serve.page()
                for it in ("agent_tx", "matmul.time_ns", '"loss"', "_culprit", "npu")
            ),
        )
        lines = surfaces.metrics(serve.page())
    check("metrics.txt", lines)
    manual = (ROOT / "docs/serve.md").read_text()
    assert [
        it for it in lines if it.startswith("# TYPE ringtap") and it.split()[2] not in manual
    ] == []
