"""Spans of 4 KB, through a real nginx with its limit of 1 MiB, to a real receiver."""

import re

from collector import spans
from servers import Nginx, OtelTui, Serve, free_ports
from support import Process, build, run, wait_until

#: The receiver lists up to 1,000 traces, in the upper half of its screen.
HEIGHT = 2000


class Writer(Process):
    def __init__(self, scratch):
        workload = build("--bin", "workload")
        env = {"RINGTAP_DIR": str(scratch), "RINGTAP_SPAN_LOG": "4M"}
        super().__init__(workload, "spans-large", env=env)
        self.total = 0

    def record(self, count):
        self.total += count
        self.child.stdin.write(b"%d\n" % count)
        self.child.stdin.flush()
        wait_until("they are recorded", lambda: self.stdout().endswith(f"{self.total}\n"))


def wait_for(serve, **wanted):
    def counts():
        found = re.findall(r"^ringtap_spans_([a-z]+)\S* (\d+)$", serve.page(), re.M)
        return {name: int(count) for name, count in found}

    wait_until(f"the counts are {wanted}", lambda: wanted.items() <= counts().items())


def assert_shows(receiver, numbers):
    def shown():
        return sorted(map(int, re.findall(r"span-(\d+)", receiver.screen())))

    wait_until("the receiver shows each span", lambda: set(shown()) == set(numbers))


def assert_each_was_accepted_once(nginx, count):
    def accepted():
        return [span.name for body in nginx.posts(200) for _, span in spans(body.read_bytes())]

    wait_until("nginx has logged them", lambda: len(accepted()) >= count)
    assert sorted(accepted()) == sorted(f"span-{number}" for number in range(count))
    sizes = [body.stat().st_size for body in nginx.posts(200)]
    assert sum(sizes) / count * 512 > 1 << 20, "512 spans must not fit in a request"
    print(f"{count} spans in {sizes} bytes;", {it: len(nginx.posts(it)) for it in (413, 502)})


def test_every_span_arrives_once_through_an_outage_and_restarts(ringtap, scratch, tmp_path):
    (port,) = free_ports(1)
    with Nginx(port, tmp_path) as nginx, Writer(scratch) as writer:

        def serve(timeout):
            flags = ("--otlp-endpoint", nginx.url, "--otlp-timeout", timeout)
            return Serve(ringtap, scratch, *flags, env={"OTEL_METRICS_EXPORTER": "none"})

        with serve("100s") as killed:
            with OtelTui(port, HEIGHT) as receiver:
                writer.record(100)
                wait_for(killed, forwarded=100)
                assert_shows(receiver, range(100))
            writer.record(600)
            wait_until("the outage is noticed", lambda: nginx.posts(502))
            wait_for(killed, finished=700, forwarded=100, queued=600, lost=0)

        with serve("200ms") as terminated:
            writer.record(100)
            wait_for(terminated, finished=700, forwarded=0, queued=700, lost=0)
            terminated.terminate()

        failures = len(nginx.posts(502))
        with serve("100s") as last:
            wait_until("the outage goes on", lambda: len(nginx.posts(502)) > failures)
            with OtelTui(port, HEIGHT) as receiver:
                writer.record(100)
                wait_for(last, finished=800, forwarded=800, queued=0, unread=0, lost=0)
                last.terminate()
                assert_shows(receiver, range(100, 900))
        assert_each_was_accepted_once(nginx, 900)


def test_an_export_of_600_spans_arrives(ringtap, scratch, tmp_path):
    (port,) = free_ports(1)
    with (
        Nginx(port, tmp_path) as nginx,
        OtelTui(port, HEIGHT) as receiver,
        Writer(scratch) as writer,
    ):
        writer.record(600)
        run(ringtap, "trace", "export", scratch, "--endpoint", nginx.url)
        assert_each_was_accepted_once(nginx, 600)
        assert_shows(receiver, range(600))
