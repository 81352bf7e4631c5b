"""`ringtap serve` and real receivers, each on loopback."""

import getpass
import grp
import json
import os
import re
import signal
import socket
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from support import TOOLS, Process, wait_until
from terminal import Terminal


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in held]


def get(url: str) -> str | None:
    """Gives nothing while the server is not there, or does not have it."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(url, timeout=10) as response:
        return str(response.read().decode())
    return None


class Serve(Process):
    def __init__(self, ringtap: Path, *words: object, env: dict[str, str] | None = None) -> None:
        super().__init__(ringtap, "serve", "--listen=127.0.0.1:0", *words, env=env)
        self.address = wait_until(
            "serve listens", lambda: re.search(r"serving http://(\S+)/", self.stderr())
        )[1]

    def page(self) -> str:
        return get(f"http://{self.address}/metrics") or ""


class Prometheus(Process):
    """Scrapes one address every second."""

    def __init__(self, target: str, directory: Path) -> None:
        job = {
            "job_name": "ringtap",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [target]}],
        }
        (directory / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        super().__init__(
            "prometheus",
            f"--config.file={directory}/config.yml",
            f"--storage.tsdb.path={directory}/data",
            f"--web.listen-address={self.address}",
        )

    def query(self, expression: str, by: str = "agent_name") -> dict[str, float]:
        answer = get(f"http://{self.address}/api/v1/query?query={urllib.parse.quote(expression)}")
        results = json.loads(answer)["data"]["result"] if answer else []
        return {it["metric"].get(by, ""): float(it["value"][1]) for it in results}


class Jaeger(Process):
    """Takes Zipkin's JSON, and gives traces back through its query API."""

    LISTENERS = (
        *("collector.zipkin.", "query.http-server.", "query.grpc-server.", "admin.http."),
        *("collector.grpc-server.", "collector.http-server.", "http-server."),
        *(
            f"processor.{it}.server-"
            for it in ("jaeger-binary", "jaeger-compact", "zipkin-compact")
        ),
    )

    def __init__(self) -> None:
        addresses = [f"127.0.0.1:{port}" for port in free_ports(len(self.LISTENERS))]
        flags = (
            f"--{name}host-port={at}" for name, at in zip(self.LISTENERS, addresses, strict=True)
        )
        (program,) = (TOOLS / "jaeger/bin").glob("*all-in-one")
        super().__init__(program, *flags)
        self.zipkin, self.query = (f"http://{address}" for address in addresses[:2])
        wait_until("Jaeger answers", lambda: get(f"{self.query}/api/services"))

    def trace(self, trace_id: str) -> Any:
        answer = get(f"{self.query}/api/traces/{trace_id}")
        return json.loads(answer)["data"][0] if answer else {"spans": []}


class Nginx(Process):
    """Passes requests on to a port, with nginx's default limits, and keeps each body."""

    def __init__(self, upstream: int, directory: Path) -> None:
        (port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        self._log = directory / "access.log"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {directory}/{kind};" for kind in kinds)
        (directory / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {directory}/pid;
            user {getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name};
            events {{}}
            http {{
                {temporary}
                log_format bodies "$request_method $status $request_body_file";
                access_log {self._log} bodies;
                client_body_in_file_only on;
                server {{
                    listen 127.0.0.1:{port};
                    location = /ready {{ return 200 ready; }}
                    location / {{ proxy_pass http://127.0.0.1:{upstream}; }}
                }}
            }}
        """)
        program = TOOLS / "nginx/sbin/nginx"
        super().__init__(program, "-p", directory, "-e", "stderr", "-c", directory / "nginx.conf")
        wait_until("nginx answers", lambda: get(f"{self.url}/ready"))

    def posts(self, status: int) -> list[Path]:
        """Returns the file with the body of each POST that got this status."""
        lines = re.findall(rf"^POST {status} (.*)\n", self._log.read_text(), re.M)
        return [Path(it) for it in lines]


class OtelTui(Terminal):
    """The OpenTelemetry Collector's own receiver, with a screen to read back from."""

    def __init__(self, port: int | None = None, height: int = 120) -> None:
        http, grpc = free_ports(2)
        http = port or http
        flags = f"--host 127.0.0.1 --http {http} --grpc {grpc} --disable-internal-metrics"
        super().__init__(f"{TOOLS}/otel-tui/bin/otel-tui {flags}", width=220, height=height)
        self.url = f"http://127.0.0.1:{http}"
        self.wait_for("Traces")

    def __exit__(self, *details: object) -> None:
        # It takes the hang-up for an order to reload, and would live on.
        self.tmux("set-option", "remain-on-exit", "on")
        os.killpg(int(self.tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
        super().__exit__(*details)
