"""Follows docs/guide.md as a reader would, and compares each command's output with the page's.

A `python` block is saved under the file name in its first line. Each `$` line of a `console` block
is typed into one interactive shell. The shell runs in a terminal, because the commands print tables
only there.
"""

import os
import re
import select
import subprocess
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import PATIENCE, ROOT

GUIDE = ROOT / "docs/guide.md"
#: The page's RINGTAP_DIR. Each test uses a scratch directory in its place.
RINGS = "/dev/shm/guide"
#: The shell's prompt, which has the exit status of the last command.
PROMPT = re.compile(rb"<status (\d+)>$")
KILLED = 128 + 9

#: What differs from one run to the next, and the text that stands for it in a comparison.
VARYING = [
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", "<time>"),
    (r"\b\d+(\.\d+)?(ns|µs|ms|s)\b", "<duration>"),
    # A row has its duration in nanoseconds, with no unit.
    (r"(\.time_ns) +\d+$", r"\1 <duration>"),
    # A waterfall's bar is a picture of durations.
    (r"·*([█░])+·*", r"<bar of \1>"),
    (r"\b[0-9a-f]{16}\b", "<span id>"),
    (r"\S+-\d+-\d+, attempt", "<run>, attempt"),
    (r"pid \d+( on [^\s,]+)?", "pid <pid>"),
    (r"\d+ \(MainThread\)", "<thread>"),
    # A ring records the interpreter's file name, such as python3.11.
    (r"\bpython3[.\d]*", "python"),
    # Newer versions of bash repeat the command.
    (r"^Killed +python .*", "Killed"),
    (r" +", " "),
]


def comparable(output: str) -> list[str]:
    """Returns the lines of `output`, without the parts that vary."""
    for pattern, replacement in VARYING:
        output = re.sub(pattern, replacement, output, flags=re.M)
    return output.splitlines()


class Shell:
    """The terminal of an interactive shell."""

    def __init__(self, terminal: int) -> None:
        self._terminal = terminal
        self._read_to_prompt()

    def run(self, command: str) -> tuple[str, int]:
        """Types a command, and returns its output and its exit status."""
        os.write(self._terminal, f"{command}\n".encode())
        return self._read_to_prompt()

    def _read_to_prompt(self) -> tuple[str, int]:
        output = b""
        while not (prompt := PROMPT.search(output)):
            if not select.select([self._terminal], [], [], PATIENCE)[0]:
                raise TimeoutError(f"gave up waiting for a prompt after {output!r}")
            output += os.read(self._terminal, 1 << 16)
        return output[: prompt.start()].decode().replace("\r\n", "\n"), int(prompt[1])


@contextmanager
def start_shell(ringtap: Path, directory: Path) -> Iterator[Shell]:
    """Starts a shell in which `ringtap` is the given program, and `python` is this interpreter."""
    terminal, device = os.openpty()
    termios.tcsetwinsize(device, (50, 120))
    modes = termios.tcgetattr(device)
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(device, termios.TCSANOW, modes)
    environment = {
        "PATH": os.pathsep.join(
            [str(ringtap.parent), str(Path(sys.executable).parent), os.defpath]
        ),
        "PS1": "<status $?>",
        "HISTFILE": "",
        "LC_ALL": "C.UTF-8",
        # A slow machine must not add a progress bar to the output.
        "TERM": "dumb",
    }
    bash = subprocess.Popen(
        ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
        stdin=device,
        stdout=device,
        stderr=device,
        cwd=directory,
        env=environment,
    )
    os.close(device)
    try:
        shell = Shell(terminal)
        # The Python package installs a command of the same name.
        assert shell.run("command -v ringtap") == (f"{ringtap}\n", 0)
        yield shell
    finally:
        bash.kill()
        bash.wait()
        os.close(terminal)


def follow(page: str, ringtap: Path, directory: Path, rings: Path) -> None:
    """Saves the page's programs and runs its commands, in order, and checks their output."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.replace(RINGS, str(rings)), re.M | re.S)
    assert {language for language, _ in blocks} == {"python", "console"}
    with start_shell(ringtap, directory) as shell:
        for language, block in blocks:
            if language == "python":
                (name,) = re.findall(r"\A# (\w+\.py)\n", block)
                (directory / name).write_text(block)
                continue
            before_first_command, *examples = re.split(r"^\$ ", block, flags=re.M)
            assert not before_first_command
            for example in examples:
                command, _, shown = example.partition("\n")
                output, status = shell.run(command)
                report = f"the guide is wrong about `{command}`, which printed:\n{output}"
                assert comparable(output) == comparable(shown), report
                assert status == (KILLED if shown == "Killed\n" else 0), report


def test_the_guide_shows_what_its_commands_print(ringtap, scratch, tmp_path):
    follow(GUIDE.read_text(), ringtap, tmp_path, scratch / "guide")
    assert not list((scratch / "guide").iterdir())


@pytest.mark.parametrize(
    ("right", "wrong", "command"),
    [
        ("3072  train", "3073  train", "ringtap dump`"),
        ("writer    crashed", "writer    exited", "ringtap info"),
        ("if step == 3:", "if step == 4:", "ringtap info"),
        ("Killed\n", "", "python train.py"),
    ],
    ids=["a number", "a word", "a program", "a missing line"],
)
def test_a_mistake_in_the_guide_is_noticed(ringtap, scratch, tmp_path, right, wrong, command):
    page = GUIDE.read_text().replace(right, wrong, 1)
    with pytest.raises(AssertionError, match=f"the guide is wrong about `{command}"):
        follow(page, ringtap, tmp_path, scratch / "guide")
