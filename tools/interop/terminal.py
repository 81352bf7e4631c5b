"""A real terminal: a private tmux server with one pane."""

import re
import tempfile
from typing import Self

from support import run, wait_until


class Terminal:
    """Runs a shell command at 80x24. Leaving a `with` block ends it."""

    def __init__(self, command: str, width: int = 80, height: int = 24) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="ringtap-tmux-")
        self.tmux("new-session", "-d", "-x", width, "-y", height, "sh", "-c", command)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.tmux("kill-server")
        self._directory.cleanup()

    def tmux(self, *words: object) -> str:
        server = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._directory.name}/socket"]
        return run(*server, *words, env={"NO_COLOR": "", "LANG": "C.UTF-8"})

    def screen(self, colours: bool = False) -> str:
        return self.tmux("capture-pane", "-pe" if colours else "-p")

    def wait_for(self, pattern: str) -> str:
        """Gives the first screen that has the pattern."""
        try:
            return wait_until(pattern, lambda: re.search(pattern, self.screen())).string
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.screen()}") from None

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def resize(self, width: int, height: int) -> None:
        self.tmux("resize-window", "-x", width, "-y", height)
