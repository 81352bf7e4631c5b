"""Fails when a promised name changes unannounced.

To announce a change, run this with UPDATE=1 and commit what it writes in `promises/`. A line may
be added there. One that goes or changes is a break.
"""

import os

import surfaces
from collector import Collector
from servers import Serve
from support import ROOT, build, run, wait_until


def check(name, lines):
    path = ROOT / "promises" / name
    promised = path.read_text().splitlines()
    assert len(lines) > 50
    # The order promises nothing, so help can be regrouped without a change here.
    if sorted(lines) != sorted(promised) and os.environ.get("UPDATE"):
        path.write_text("".join(f"{line}\n" for line in lines))
        promised = lines
    assert sorted(lines) == sorted(promised)


def test_the_rust_api():
    check("rust-api.txt", surfaces.rust_api())


def test_the_flags(ringtap):
    check("flags.txt", surfaces.flags(ringtap))


def test_the_metrics(ringtap, scratch):
    run(
        build("--package", "ringtap-writer", "--example", "request"),
        env={"RINGTAP_DIR": str(scratch)},
    )
    run(ringtap, "emit", scratch / "agent", stdin=b"TRANSFER,agent_tx_bytes,1\n")
    with (
        Collector() as collector,
        Serve(ringtap, scratch, "--otlp-endpoint", collector.url) as serve,
    ):
        wait_until(
            "both rings are read",
            lambda: all(it in serve.page() for it in ("agent_tx", "matmul.time_ns")),
        )
        lines = surfaces.metrics(serve.page())
    check("metrics.txt", lines)
    manual = (ROOT / "docs/serve.md").read_text()
    assert [
        it for it in lines if it.startswith("# TYPE ringtap") and it.split()[2] not in manual
    ] == []
