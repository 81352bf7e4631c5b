"""Makes the directories that NIXL's own ring needs. Without them, it can't create an agent."""

import os

from . import imports

_APIS = ("nixl._api", "nixl_cu12._api", "nixl_cu13._api")
_OFF = ("0", "n", "no", "false", "off")


def install() -> None:
    is_chosen = any(f"NIXL_TELEMETRY_{it}" in os.environ for it in ("ENABLE", "DIR", "EXPORTER"))
    if not is_chosen and os.environ.get("RINGTAP_ENABLE", "").lower() not in _OFF:
        _turn_on()
    for api in _APIS:
        imports.after(api, _watch_agents)


def _turn_on() -> None:
    directory = os.environ.get("RINGTAP_DIR") or f"/dev/shm/ringtap-{os.geteuid()}"
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        if os.lstat(directory).st_uid == os.geteuid() and os.access(directory, os.W_OK):
            os.environ["NIXL_TELEMETRY_ENABLE"] = "y"
            os.environ["NIXL_TELEMETRY_DIR"] = os.path.abspath(directory)
    except OSError:
        # The program's first record reports what is wrong with the directory.
        pass


def _watch_agents(api: object) -> None:
    import functools

    agent_class = vars(api)["nixl_agent"]
    original = agent_class.__init__

    @functools.wraps(original)
    def create(agent: object, *args: object, **keywords: object) -> None:
        _make_directory_for(args[0] if args else keywords.get("agent_name"))
        original(agent, *args, **keywords)

    agent_class.__init__ = create


def _make_directory_for(agent_name: object) -> None:
    """NIXL uses the agent's name as a path, so `prefill/0` needs a subdirectory."""
    import contextlib

    directory = os.environ.get("NIXL_TELEMETRY_DIR")
    if directory and isinstance(agent_name, str) and "/" in agent_name:
        parts = agent_name.split("/")
        if parts[0] and ".." not in parts:
            with contextlib.suppress(OSError, ValueError):
                os.makedirs(os.path.join(directory, *parts[:-1]), 0o700, exist_ok=True)
