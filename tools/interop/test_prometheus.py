"""A real Prometheus, scraping one `serve` over real NIXL agents and one of our writers."""

import json
import re
import subprocess
from collections import Counter
from contextlib import ExitStack

from nixl_agent import LAYOUTS, Agent
from servers import Prometheus, Serve, free_ports, get
from support import ROOT, Process, build, hung_workload, run, wait_until

DEPLOY = ROOT / "docs/deploy"
TOTALS = {
    "tx_bytes": "agent_tx_bytes_total",
    "rx_bytes": "agent_rx_bytes_total",
    "tx_requests": "agent_tx_requests_num_total",
    "rx_requests": "agent_rx_requests_num_total",
    "errors": 'agent_errors_total{status="not_found"}',
}


def test_eight_agents_and_a_restart_give_exact_totals(ringtap, scratch, tmp_path):
    releases = [*LAYOUTS, *LAYOUTS][:8]
    rank = build("--example", "rank")
    with ExitStack() as stack:
        serve = stack.enter_context(Serve(ringtap, scratch))
        prometheus = stack.enter_context(Prometheus(serve.address, tmp_path))
        ours = stack.enter_context(
            Process(rank, env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ours"})
        )

        def start(number, release):
            options = {
                "transfers": 300 + 10 * number,
                "errors": number,
                "pause": 0.005,
                "linger": 2,
            }
            return stack.enter_context(Agent(release, scratch, name=f"agent{number}", **options))

        def wait_for(expected):
            for key, series in TOTALS.items():
                wanted = {name: totals[key] for name, totals in expected.items()}
                wait_until(
                    f"{series} is {wanted}",
                    lambda s=series, w=wanted: w.items() <= prometheus.query(s).items(),
                )

        wait_until("Prometheus scrapes", lambda: prometheus.query("ringtap_rings"))
        agents = [start(number, release) for number, release in enumerate(releases)]
        done = {"agent0": Counter(agents[0].totals())}
        wait_for(done)
        agents[0] = start(0, "1.5.2")
        for agent in agents:
            done.setdefault(agent.ring.name, Counter()).update(agent.totals())
        wait_for(done)
        assert set(prometheus.query("resets(agent_tx_bytes_total[10m])").values()) == {0}

        ours.child.kill()
        ours.child.wait()
        lines = map(json.loads, run(ringtap, "stats", "--json", scratch / "ours").splitlines())
        kernels = {it["kernel_id"]: it["executions"] for it in lines if it["type"] == "kernel"}
        executions = "ringtap_kernel_executions_total"
        wait_until(
            "the kernels agree", lambda: prometheus.query(executions, by="kernel") == kernels
        )

        for panel in json.loads((DEPLOY / "grafana.json").read_text())["panels"]:
            assert prometheus.query(
                panel["targets"][0]["expr"].replace("$__rate_interval", "5m")
            ), panel
        check = subprocess.run(
            ["promtool", "check", "metrics"], input=serve.page(), text=True, capture_output=True
        )
        remarks = (check.stdout + check.stderr).splitlines()
        assert check.returncode in (0, 3) and all(it.startswith("agent_") for it in remarks), (
            remarks
        )


def test_the_series_are_those_of_nixls_own_exporter(ringtap, scratch):
    def agent_lines(page):
        lines = (it for it in page.splitlines() if re.match("(# TYPE )?agent_", it))
        # Times differ from run to run.
        return {re.sub(r"^(agent_xfer\S+) \S+$", r"\1", it) for it in lines}

    (port,) = free_ports(1)
    native = {
        "NIXL_TELEMETRY_EXPORTER": "prometheus",
        "NIXL_TELEMETRY_PROMETHEUS_PORT": str(port),
        "NIXL_TELEMETRY_PROMETHEUS_LOCAL": "y",
    }
    work = {"transfers": 20, "errors": 2, "linger": 120}
    with (
        Agent("1.5.2", scratch / "unused", env=native, **work),
        Agent("1.5.2", scratch / "rings", **work),
        Serve(ringtap, scratch / "rings") as serve,
    ):
        ended = r"agent_memory_deregistered_total\S+ 2097152"
        pages = [lambda: get(f"http://127.0.0.1:{port}/metrics") or "", serve.page]
        for page in pages:
            wait_until("the work ends", lambda p=page: re.search(ended, p()))
        # NIXL's page is not one snapshot: the first to show the end may have earlier totals too.
        theirs, ours = (page() for page in pages)
    assert agent_lines(ours) == agent_lines(theirs)


def test_values_and_labels_reach_prometheus_whatever_their_names(ringtap, scratch, tmp_path):
    manual = (ROOT / "docs/writing.md").read_text()
    (example,) = re.findall(r"`RINGTAP_LABELS` .* such as `(.*?)`", manual)
    for name, labels in [("manual", example), ("clashing", "job=train")]:
        run(ringtap, "emit", scratch / name, env={"RINGTAP_LABELS": labels})
    with (
        hung_workload(scratch / "ring"),
        Serve(ringtap, scratch) as serve,
        Prometheus(serve.address, tmp_path) as prometheus,
    ):
        found = wait_until("they are scraped", lambda: prometheus.query("ringtap_value", by="name"))
        selector = ",".join('{}="{}"'.format(*it.split("=")) for it in example.split(","))
        assert prometheus.query(f"ringtap_ring_info{{{selector}}}", by="ring") == {"manual": 1}
        renamed = 'ringtap_ring_info{job="ringtap",exported_job="train",job_id="train"}'
        assert prometheus.query(renamed, by="ring") == {"clashing": 1}
    expected = {"loss": "nan", "norm": "inf", '\x1b[2J\n"é\\行': "-1.5"}
    assert {name: str(reading) for name, reading in found.items()} == expected


def test_the_daemonset_tolerates_any_vendors_taint():
    pod = (DEPLOY / "daemonset.yaml").read_text().split("\n    spec:\n")[1]
    assert "\n      tolerations:\n        - {operator: Exists, effect: NoSchedule}\n" in pod


def test_the_alert_rules():
    run("promtool", "test", "rules", DEPLOY / "alerts-test.yml")
