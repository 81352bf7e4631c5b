"""`tail` on real NIXL agents, and NIXL's own reader on our rings."""

import csv
import io
import json
import re
import signal
from collections import Counter

import pytest

from nixl_agent import COUNTED, LAYOUTS, Agent, start_reader
from support import Process, build, run, wait_until


def totals(output):
    """What the rows add up to, in the words of workload.py."""
    sums = Counter()
    for row in csv.DictReader(io.StringIO(output)):
        if row["event_name"] in COUNTED:
            sums[COUNTED[row["event_name"]]] += int(row["value"])
    return sums


def start_tail(ringtap, path):
    tail = Process(ringtap, "tail", path)
    wait_until("tail waits for the ring", lambda: "waiting" in tail.stderr())
    return tail


def info(ringtap, ring):
    return json.loads(run(ringtap, "info", "--json", ring))


def run_agent(ringtap, release, scratch, **options):
    """Runs an agent to its end, and waits until its ring has been consumed."""
    # NIXL never flushes at exit, and a loaded machine can hold up its last burst.
    with Agent(release, scratch, linger=1, **options) as agent:
        done = Counter(agent.totals())
    wait_until("the ring is consumed", lambda: info(ringtap, agent.ring)["unread"] == 0)
    assert info(ringtap, agent.ring)["layout"] == LAYOUTS[release]
    return done


@pytest.mark.parametrize("release", LAYOUTS)
def test_tail_gives_the_totals_of_the_workload(ringtap, scratch, release):
    with start_tail(ringtap, scratch / "agent0") as tail:
        done = run_agent(ringtap, release, scratch, transfers=300, errors=3, pause=0.001)
        assert done["tx_requests"] + done["rx_requests"] == 300
        assert totals(tail.terminate()) == done


@pytest.mark.parametrize("release", LAYOUTS)
def test_nothing_is_lost_at_2500_transfers_a_second(ringtap, scratch, release):
    with start_tail(ringtap, scratch) as tail:
        done = run_agent(ringtap, release, scratch, transfers=6000, pause=0.00026)
        assert totals(tail.terminate()) == done


def test_one_tail_follows_an_agent_through_restarts(ringtap, scratch):
    runs = [
        ("1.1.0", 4096, 500),
        ("1.1.0", 1024, 100),  # smaller
        ("1.1.0", 16384, 900),  # larger
        ("1.2.0", 16384, 200),  # the same version and capacity, another layout
        ("1.2.0", 16384, 50),  # nothing changes but the cursors
        ("1.5.2", 2048, 300),
        ("1.0.1", 4096, 400),
    ]
    done = Counter()
    with start_tail(ringtap, scratch / "agent0") as tail:
        for release, capacity, transfers in runs:
            options = {"capacity": capacity, "transfers": transfers, "errors": 1}
            done += run_agent(ringtap, release, scratch, **options)
        assert totals(tail.terminate()) == done
        assert tail.stderr().count("as when NIXL restarts") == len(runs) - 1, tail.stderr()


@pytest.mark.parametrize("release", LAYOUTS)
def test_stats_gives_the_totals_of_the_workload(ringtap, scratch, release):
    with Agent(release, scratch, transfers=300, errors=3, linger=1) as agent:
        done = agent.totals()
    lines = map(json.loads, run(ringtap, "stats", "--json", agent.ring).splitlines())
    assert {
        COUNTED[it["event_name"]]: it["sum"] for it in lines if it["event_name"] in COUNTED
    } == done


def test_nixls_reader_consumes_a_default_ring_with_kernels_and_spans(ringtap, scratch, tmp_path):
    ring = scratch / "ring"
    request = build("--example", "request")
    run(request, env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"})
    with start_reader("1.1.0", ring, tmp_path) as reader:
        wait_until("the ring is consumed", lambda: info(ringtap, ring)["unread"] == 0)
        reader.child.send_signal(signal.SIGINT)
        output = reader.finish()
    assert re.findall(r"Category: NIXL_TELEMETRY_(.*)\nEvent name: (.*)\nValue: (.*)", output) == [
        ("PERFORMANCE", "matmul.time_ns", "2000000"),
        ("MEMORY", "matmul.alloc_bytes", "1048576"),
        ("MEMORY", "matmul.free_bytes", "1048576"),
    ]
    # That reader leaves the file, and its heap, as they were.
    assert '"kernel_id":"matmul"' in run(ringtap, "stats", "--json", ring)
