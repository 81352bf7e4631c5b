"""What the checks share: where things are, waiting on a condition, and child processes."""

import functools
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
FFI = ROOT / "crates/ffi"
#: The C compiler's flags.
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
#: Where installed tools are kept between runs, as in .ci/lib.sh.
TOOLS = Path(os.environ.get("RINGTAP_TOOLS") or _CACHE / "ringtap-tools")

#: How the variables start that give a process its rank, job and run.
RANK_VARIABLES = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "TORCHELASTIC_",
    "SLURM_",
    "ENVIRONMENT",
    "OMPI_",
    "PMI_",
    "PMIX_",
    "MPI_LOCALRANKID",
)

#: Seconds. Long enough for a loaded machine; only a failing check waits this long.
PATIENCE = float(os.environ.get("PATIENCE", 120))


def wait_until(what: str, condition: Callable[[], T | None], patience: float = PATIENCE) -> T:
    """Gives the first true value that `condition` returns."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        if value := condition():
            return value
        time.sleep(0.01)
    raise TimeoutError(f"gave up waiting until {what}")


@functools.cache
def build(*target: str) -> Path:
    """Builds `--bin NAME` or `--example NAME` for debugging, and gives its path."""
    # This selects the same features as `cargo test --workspace`, whose build is then reused.
    cargo = ["cargo", "build", "--workspace", "--examples", *target, "--locked"]
    cargo.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(cargo, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    built = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    (binary,) = (it for it in map(Path, built) if it.name == target[-1])
    return binary


def documented(page: str, language: str) -> list[str]:
    """The code blocks of one language in a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


class Process:
    """A child whose output can be read while it runs. Leaving a `with` block kills it."""

    def __init__(self, *command: object, env: dict[str, str] | None = None) -> None:
        """Starts it with `env` added, and with none of the caller's settings for rings or ranks."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RINGTAP_", "NIXL_", "OTEL_", *RANK_VARIABLES))
        }
        self._output = tempfile.TemporaryDirectory(prefix="ringtap-output-")
        self._stdout = Path(self._output.name, "stdout")
        self._stderr = Path(self._output.name, "stderr")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=inherited | (env or {}),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()
        if self.child.stdin:
            self.child.stdin.close()
        self._output.cleanup()

    def stdout(self) -> str:
        return self._read(self._stdout)

    def stderr(self) -> str:
        return self._read(self._stderr)

    def _read(self, output: Path) -> str:
        """Leaves out an unfinished line until the child has been waited for.

        A line can take several writes, as `print` does if `PYTHONUNBUFFERED` is set.
        """
        text = output.read_text(errors="replace")
        return text[: text.rfind("\n") + 1] if self.child.returncode is None else text

    def wait(self) -> int:
        """Waits for it to end in any way, and returns its status or its signal's negative."""
        return self.child.wait(PATIENCE)

    def finish(self, stdin: bytes = b"") -> str:
        """Sends `stdin` and closes it, waits for status 0, and gives standard output."""
        self.child.communicate(stdin, timeout=PATIENCE)
        if self.child.returncode != 0:
            raise ChildProcessError(f"status {self.child.returncode}: {self.stderr()}")
        return self.stdout()

    def terminate(self) -> str:
        """Sends SIGTERM, then does as `finish`."""
        self.child.terminate()
        return self.finish()


def run(*command: object, stdin: bytes = b"", env: dict[str, str] | None = None) -> str:
    """Runs a command that must succeed, and gives its standard output."""
    with Process(*command, env=env) as process:
        return process.finish(stdin)


def hung_device(ring: Path) -> Process:
    """Starts a writer that gives the device `npu:0` every kind of work, and hangs in `spin`."""
    workload = build("--bin", "workload")
    env = {"RINGTAP_DIR": str(ring.parent), "RINGTAP_NAME": ring.name}
    process = Process(workload, "streams", "hang", env=env)
    wait_until("the workload hangs", process.stdout)
    return process


def hung_workload(ring: Path) -> Process:
    """Starts a writer that records executions, spans, marks and values, and then hangs.

    The latest reading of its `loss` is NaN, and that of its `norm` is infinite.
    """
    workload = build("--bin", "workload")
    env = {"RINGTAP_DIR": str(ring.parent), "RINGTAP_NAME": ring.name}
    process = Process(workload, "timeline-hung", env=env)
    wait_until("the workload hangs", process.stdout)
    return process


def infos(ringtap: Path, path: Path) -> list[dict[str, Any]]:
    """What `ringtap info --json` says of each ring."""
    return [json.loads(line) for line in run(ringtap, "info", "--json", path).splitlines()]


def compile_c(prefix: Path, source: Path, program: Path, *options: str) -> Path:
    """Builds a program against the C library that is installed under `prefix`."""
    env = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", "ringtap", env=env).split()
    rpath = f"-Wl,-rpath,{prefix}/lib"
    run("cc", "-std=c11", *STRICT, *options, source, *flags, rpath, "-o", program)
    return program
