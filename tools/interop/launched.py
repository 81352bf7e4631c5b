"""Programs under `ringtap run`, and what their rings say."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from support import ROOT, TOOLS, Process, infos, run

TORCH = TOOLS / "torch/bin"
#: The hooks go here, and not in the user's cache.
HOOKS = ROOT / "target/tmp/hooks"

Json = dict[str, Any]


def variables(rings: Path) -> dict[str, str]:
    return {"RINGTAP_DIR": str(rings), "RINGTAP_HOOK_DIR": str(HOOKS), "GLOO_SOCKET_IFNAME": "lo"}


class _Launcher(Process):
    def __exit__(self, *details: object) -> None:
        """SIGKILL alone would leave a failed check's job running."""
        self.child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        super().__exit__(*details)


def launch(
    ringtap: Path, rings: Path, *arguments: object, env: dict[str, str] | None = None
) -> Process:
    """Starts `ringtap run` with these arguments."""
    return _Launcher(ringtap, "run", *arguments, env=variables(rings) | (env or {}))


def installed(requirement: str, python: Path | None = None) -> Path:
    """The directory with this wheel, for this Python or another. It is installed if missing."""
    suffix = f"-{python.resolve().name}" if python else ""
    site = TOOLS / (requirement.replace("==", "-") + suffix)
    if not site.is_dir():
        # Renamed when complete, so that an interrupted download isn't taken for an installation.
        with tempfile.TemporaryDirectory(dir=TOOLS) as staging:
            target = Path(staging, "site")
            pip = [sys.executable, "-m", "pip", "--python", python or sys.executable]
            run(*pip, "install", "--quiet", "--no-deps", "--target", target, requirement)
            target.rename(site)
    return site


def nvtx_headers() -> Path:
    return installed("nvidia-nvtx==13.0.85") / "nvidia/cu13/include"


class Recorded:
    """One of ringtap's own rings, as `info`, `stats` and `timeline` show it."""

    def __init__(self, ringtap: Path, info: Json) -> None:
        def lines(command: str) -> list[Json]:
            text = run(ringtap, command, "--json", info["path"])
            return [json.loads(line) for line in text.splitlines()]

        self.info = info
        self.kernels = {it["kernel_id"]: it for it in lines("stats") if it.get("kernel_id")}
        self.timeline = lines("timeline")

    def counts(self) -> dict[str, int]:
        return {name: it["executions"] for name, it in self.kernels.items()}

    def of_type(self, kind: str) -> list[Json]:
        """The timeline's lines of one type, in the order of their starts."""
        lines = (it for it in self.timeline if it["type"] == kind)
        return sorted(lines, key=lambda it: it.get("start_unix_ns", 0))

    def open(self) -> list[Json]:
        lines = (it for it in self.timeline if it.get("open"))
        return sorted(lines, key=lambda it: it["start_unix_ns"])


def recorded(ringtap: Path, rings: Path) -> list[Recorded]:
    """Each ring that ringtap wrote: the ranks in their order, and then the others by process id."""
    found = [Recorded(ringtap, info) for info in infos(ringtap, rings) if info["pid"]]
    return sorted(found, key=lambda it: (it.info["rank"] is None, it.info["rank"], it.info["pid"]))
