"""Real NIXL agents and readers, from the released wheels."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from support import TOOLS, Process, run

#: One release for each layout that NIXL has written.
LAYOUTS = {"1.0.1": "v1", "1.1.0": "v2", "1.2.0": "v2-coded", "1.3.2": "v3", "1.5.2": "v4"}
#: The key of `Agent.totals` that each event adds to.
COUNTED = {
    "agent_tx_bytes": "tx_bytes",
    "agent_rx_bytes": "rx_bytes",
    "agent_tx_requests_num": "tx_requests",
    "agent_rx_requests_num": "rx_requests",
    "agent_err_not_found": "errors",
    "NIXL_ERR_NOT_FOUND": "errors",
    "agent_telemetry_events_dropped": "lost",
    "ringtap.lost": "lost",
    "ringtap.loss_unknown": "lost",
}


def wheel(release: str) -> Path:
    """The directory that holds this release, which is installed if it is missing."""
    site = TOOLS / f"nixl-{release}"
    if not site.is_dir():
        TOOLS.mkdir(parents=True, exist_ok=True)
        # Renamed when complete, so that an interrupted download isn't taken for an installation.
        with tempfile.TemporaryDirectory(dir=TOOLS) as staging:
            target = Path(staging, "site")
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            run(*pip, "--target", target, f"nixl-cu12=={release}")
            target.rename(site)
    return site


def start_reader(release: str, ring: Path, directory: Path) -> Process:
    """Starts the release's own C++ reader, which consumes `ring` until it gets SIGINT."""
    site = wheel(release)
    # The wheel does not mark the program as executable, so a copy in `directory` is run.
    program = Path(shutil.copy(site / "nixl_cu12.scripts/telemetry_reader", directory))
    program.chmod(0o755)
    return Process(program, ring, env={"LD_LIBRARY_PATH": f"{site}/.nixl_cu12.mesonpy.libs"})


class Agent(Process):
    """workload.py at work. Its options are keywords: `Agent("1.2.0", dir, transfers=20)`."""

    def __init__(
        self,
        release: str,
        directory: Path,
        *,
        name: str = "agent0",
        env: dict[str, str] | None = None,
        **options: object,
    ) -> None:
        self.ring = directory / name
        workload = Path(__file__).with_name("workload.py")
        flags = [f"--{key}={value}" for key, value in {"name": name, **options}.items()]
        super().__init__(sys.executable, workload, wheel(release), directory, *flags, env=env)

    def totals(self) -> dict[str, int]:
        """Waits for its end, and gives tx_bytes, rx_bytes, tx_requests, rx_requests and errors."""
        done: dict[str, int] = json.loads(self.finish().splitlines()[-1])
        return done
