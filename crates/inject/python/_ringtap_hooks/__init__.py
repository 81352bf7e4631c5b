"""The hooks that record a Python program under `ringtap run`.

This runs at the start of every Python, so it imports the rest only when that is needed.
"""

import os
import sys

from . import endings, imports

_has_started = False


def start() -> None:
    global _has_started
    if _has_started:
        return
    _has_started = True
    sources = os.environ.get("RINGTAP_HOOKS", "").split(",")
    endings.watch_exit()
    if "exceptions" in sources:
        endings.watch_exceptions()
    if "collectives" in sources or "optimizer" in sources:
        imports.after("torch", lambda: _hook_pytorch(sources))
    if "nixl" in sources:
        _turn_on_nixl()


def _hook_pytorch(sources: list[str]) -> None:
    from . import pytorch

    pytorch.install(sources)


def _turn_on_nixl() -> None:
    """NIXL can't create an agent if its directory is missing, so each host makes that first."""
    if any(f"NIXL_TELEMETRY_{name}" in os.environ for name in ("ENABLE", "DIR", "EXPORTER")):
        return
    directory = os.environ.get("RINGTAP_DIR") or f"/dev/shm/ringtap-{os.geteuid()}"
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        if os.lstat(directory).st_uid == os.geteuid() and os.access(directory, os.W_OK):
            os.environ["NIXL_TELEMETRY_ENABLE"] = "y"
            os.environ["NIXL_TELEMETRY_DIR"] = os.path.abspath(directory)
    except OSError:
        # The program's first record reports what is wrong with the directory.
        pass


def notice(message: str) -> None:
    """Prints one line on standard error, if that is possible."""
    import contextlib

    with contextlib.suppress(Exception):
        sys.stderr.write(f"ringtap: {' '.join(message.split())}\n")
