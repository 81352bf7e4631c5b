"""The `OTEL_*` variables, proxies and certificates, as `serve` and `trace export` use them."""

import json
import socket
import ssl
from contextlib import suppress

import pytest

from collector import Collector, Reply, record_a_request, spans
from servers import Serve, free_ports
from support import Process, run, wait_until

PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
NO_PROXIES = {name: "" for it in PROXY_VARIABLES for name in (it, it.upper())}

#: What other programs' guides tell people to set, and some mistakes.
FOREIGN = {
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "grpc://me:s3cret@127.0.0.1:1",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
    "OTEL_EXPORTER_OTLP_TIMEOUT": "10s",
    "OTEL_EXPORTER_OTLP_COMPRESSION": "zstd",
    "OTEL_EXPORTER_OTLP_CERTIFICATE": "/dev/null/missing.pem",
    "OTEL_EXPORTER_OTLP_HEADERS": "s3cret,tenant=a",
    "OTEL_RESOURCE_ATTRIBUTES": "s3cret",
    "OTEL_METRIC_EXPORT_INTERVAL": "soon",
}


@pytest.fixture
def export(ringtap, scratch):
    """Returns a function that sends four spans, and returns the status and standard error."""
    record_a_request(scratch)

    def send(url, *flags, **env):
        command = (ringtap, "trace", "export", scratch, "--endpoint", url, *flags)
        with Process(*command, env=NO_PROXIES | env) as child:
            return child.wait(), child.stderr()

    return send


def test_serve_runs_with_only_a_grpc_endpoint(ringtap, scratch):
    name = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    with Serve(ringtap, scratch, env={name: FOREIGN[name]}) as serve:
        wait_until("it serves", lambda: "ringtap_rings" in serve.page())
        serve.terminate()
        assert f"ignoring {name}" in serve.stderr() and "forwarding" not in serve.stderr()


def test_serve_names_each_bad_variable_once_and_pushes(ringtap, scratch):
    record_a_request(scratch)
    with (
        Collector() as collector,
        Serve(ringtap, scratch, env=FOREIGN | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}) as it,
    ):
        wait_until("the spans arrive", lambda: collector.accepted("/v1/traces"))
        it.terminate()
        said = it.stderr()
    assert {name: said.count(name) for name in FOREIGN} == dict.fromkeys(FOREIGN, 1)
    assert "s3cret" not in said and collector.accepted("/v1/metrics")
    assert {it.headers["tenant"] for it in collector.requests} == {"a"}


def test_another_exporter_turns_only_its_own_push_off(ringtap, scratch):
    record_a_request(scratch)
    env = {"OTEL_TRACES_EXPORTER": "console", "OTEL_EXPORTER_OTLP_TIMEOUT": "0"}
    with (
        Collector() as collector,
        Serve(ringtap, scratch, "--otlp-endpoint", collector.url, env=env) as serve,
    ):
        serve.terminate()
        assert "OTEL_TRACES_EXPORTER" in serve.stderr() and "ignoring" not in serve.stderr()
    assert [it.path for it in collector.requests] == ["/v1/metrics"]


@pytest.mark.parametrize(
    ("flag", "status"),
    [
        ("--otlp-endpoint=grpc://127.0.0.1:1", 2),
        ("--otlp-header=a b=c", 2),
        ("--otlp-certificate=/dev/null/missing.pem", 1),
    ],
)
def test_a_bad_flag_stops_serve(ringtap, scratch, flag, status):
    command = (ringtap, "serve", scratch, "--listen=127.0.0.1:0", flag)
    with (
        Collector() as collector,
        Process(*command, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}) as serve,
    ):
        assert serve.wait() == status


def test_export_ignores_bad_variables(export):
    with Collector() as collector:
        status, said = export(collector.url, **FOREIGN)
    (request,) = collector.requests
    assert (status, len(spans(request.body)), request.headers["tenant"]) == (0, 4, "a")
    assert said.count("ignoring") == 6 and "s3cret" not in said


def test_export_takes_the_protocol_and_the_resource_from_the_variables(export):
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "HTTP/JSON",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "GZIP",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "0",
        "OTEL_RESOURCE_ATTRIBUTES": "cluster=west,service.name=other",
    }
    with Collector() as collector:
        assert export(collector.url, **env)[0] == 0
        assert export(collector.url, "--format=otlp", **env)[0] == 0
    by_variable, by_flag = collector.requests
    assert by_variable.headers["content-encoding"] == "gzip"
    assert json.loads(by_variable.body)["resourceSpans"] and b"west" in by_variable.body
    resources = {(it["cluster"], it["service.name"]) for it, _ in spans(by_flag.body)}
    assert resources == {("west", "inference")}


def test_a_failing_export_says_how_many_spans_arrived(export):
    with Collector(Reply(413), Reply(), Reply(400)) as collector:
        status, said = export(collector.url)
    arrived = sum(len(spans(it)) for it in collector.accepted("/v1/traces"))
    assert status == 1 and 0 < arrived < 4 and f"{arrived} of 4 spans arrived" in said


def self_signed(directory, *extensions):
    """Returns a certificate from `openssl req -x509`, and a server's settings that present it."""
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    run(
        *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=127.0.0.1"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *(word for it in extensions for word in ("-addext", it)),
        *("-keyout", key, "-out", certificate),
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return certificate, tls


NO_AUTHORITY = "basicConstraints=CA:FALSE"
NAMES_THE_HOST = "subjectAltName=IP:127.0.0.1"


@pytest.mark.parametrize("extensions", [(), (NAMES_THE_HOST,), (NO_AUTHORITY,)])
def test_the_error_says_how_to_make_a_certificate_that_works(export, tmp_path, extensions):
    certificate, tls = self_signed(tmp_path, *extensions)
    with Collector(tls=tls) as collector:
        status, said = export(collector.url, "--otlp-certificate", certificate)
    assert status == 1 and not collector.requests
    assert f"-addext {NO_AUTHORITY} -addext subjectAltName=" in said


def test_a_certificate_that_is_made_so_works_once_it_is_trusted(export, tmp_path):
    certificate, tls = self_signed(tmp_path, NO_AUTHORITY, NAMES_THE_HOST)
    with Collector(tls=tls) as collector:
        status, said = export(collector.url)
        assert status == 1 and "OTEL_EXPORTER_OTLP_CERTIFICATE" in said and not collector.requests
        assert export(collector.url, "--otlp-certificate", certificate)[0] == 0
        assert export(collector.url, OTEL_EXPORTER_OTLP_CERTIFICATE=str(certificate))[0] == 0
    assert len(collector.requests) == 2


def wait_for_listener(port):
    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    wait_until("the proxy listens", listens)


@pytest.fixture
def proxy(tmp_path):
    """Returns the URL of a Tinyproxy that needs a password, and its log."""
    (port,) = free_ports(1)
    log = tmp_path / "proxy.log"
    settings = tmp_path / "proxy.conf"
    settings.write_text(
        f'Listen 127.0.0.1\nPort {port}\nBasicAuth me s3cret\nLogFile "{log}"\nLogLevel Connect\n'
    )
    with Process("tinyproxy", "-d", "-c", settings):
        wait_for_listener(port)
        yield f"http://me:s3cret@127.0.0.1:{port}", log


def test_the_scheme_and_no_proxy_decide_whether_a_proxy_is_used(export, proxy, tmp_path):
    url, log = proxy
    certificate, tls = self_signed(tmp_path, NO_AUTHORITY, NAMES_THE_HOST)
    with Collector() as plain, Collector(tls=tls) as secure:
        for collector, env, is_proxied in [
            (plain, {"http_proxy": url}, True),
            (plain, {"https_proxy": url}, False),
            (secure, {"HTTPS_PROXY": url.removeprefix("http://")}, True),
            (secure, {"http_proxy": url}, False),
            (plain, {"all_proxy": url, "no_proxy": "10.0.0.0/8"}, True),
            (plain, {"all_proxy": url, "no_proxy": "10.0.0.0/8, 127.0.0.0/8"}, False),
            (secure, {"https_proxy": url, "NO_PROXY": "localhost , 127.0.0.1"}, False),
        ]:
            before = log.read_text().count("CONNECT 127.0.0.1")
            status, said = export(collector.url, "--otlp-certificate", certificate, **env)
            assert status == 0, said
            assert log.read_text().count("CONNECT 127.0.0.1") - before == is_proxied, env
    assert (len(plain.requests), len(secure.requests)) == (4, 3)


def test_a_proxy_that_fails_is_named_and_is_not_bypassed(export, proxy):
    url, _ = proxy
    with Collector() as collector:
        for value in (url.replace("me:", "you:"), url.replace("http:", "gopher:")):
            status, said = export(collector.url, "--otlp-timeout=100ms", http_proxy=value)
            assert status == 1 and "is unavailable" in said
            assert "http_proxy" in said and "s3cret" not in said
    assert not collector.requests


def test_a_socks_proxy_is_used(export):
    (port,) = free_ports(1)
    with Collector() as collector, Process("microsocks", "-i127.0.0.1", f"-p{port}") as proxy:
        wait_for_listener(port)
        status, said = export(collector.url, all_proxy=f"socks5h://127.0.0.1:{port}")
        assert status == 0, said
        wait_until("the proxy logs it", lambda: collector.url[len("http://") :] in proxy.stderr())
