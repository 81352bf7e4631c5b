"""Runs the programs of `programs.py`, with or without ringtap, and reads what was recorded."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RINGTAP = [sys.executable, "-m", "ringtap"]
#: The seconds after which a program or a diagnosis is given up.
PATIENCE = 60

Json = dict[str, Any]


class Failed(Exception):
    """A check has found something wrong."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise Failed(problem)


class Job:
    """One program. `flags` are those of `ringtap run`, or None to run the program by itself."""

    def __init__(
        self, directory: Path, program: Sequence[str], flags: Sequence[str] | None, ranks: int
    ) -> None:
        self._rings = directory / "rings"
        self._stdout = directory / "stdout"
        self._stderr = directory / "stderr"
        self._variables = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")])),
            "RINGTAP_DIR": str(self._rings),
            "STORE": f"file://{directory}/store",
            # The ranks talk over the loopback interface only.
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_NET": "Socket",
            "NCCL_NET_PLUGIN": "none",
            "NCCL_DEBUG": "WARN",
            "NCCL_RAS_ENABLE": "0",
        }
        command = [sys.executable, str(HERE / "programs.py"), *program]
        if ranks > 1:
            # NCCL lets two ranks share a GPU only if it takes them to be on different hosts.
            start = f'RANK=$rank WORLD_SIZE={ranks} NCCL_HOSTID=host$rank "$@" & ids="$ids $!";'
            wait = "for id in $ids; do wait $id || exit; done"
            script = f"for rank in $(seq 0 {ranks - 1}); do {start} done; {wait}"
            command = ["sh", "-c", script, "sh", *command]
        if flags is not None:
            command = [*RINGTAP, "run", "--quiet", *flags, "--", *command]
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                command, env=self._variables, stdout=stdout, stderr=stderr, start_new_session=True
            )

    def finish(self, patience: float = PATIENCE) -> list[Json]:
        """Waits for it to succeed, and returns its findings."""
        status = self.process.wait(patience)
        expect(status == 0, f"the program exited with {status}")
        lines = self._stdout.read_text().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def stderr(self) -> str:
        return self._stderr.read_text()

    def notices(self) -> list[str]:
        return [line for line in self.stderr().splitlines() if line.startswith("ringtap:")]

    def read(self, command: str, *flags: str) -> list[Json]:
        """Returns the lines of a command's JSON, or none if there are no rings yet."""
        words = [*RINGTAP, command, "--json", *flags, str(self._rings)]
        done = subprocess.run(words, env=self._variables, capture_output=True, text=True)
        expect(done.returncode == 0 or not any(self._rings.glob("*")), f"{command}: {done.stderr}")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def devices(self) -> list[Json]:
        devices = [it for it in self.read("stats") if it["type"] == "device"]
        expect(devices, "no device was recorded")
        return devices

    def wait_for_hang(self) -> Json:
        """Returns the first diagnosis of a hang that names a kernel."""
        deadline = time.monotonic() + PATIENCE
        found: list[Json] = []
        while time.monotonic() < deadline and self.process.poll() is None:
            found = self.read("diagnose", "--hang-after", "5s")
            for diagnosis in found:
                has_kernel = any(it["device_kernels"] for it in diagnosis["processes"])
                if diagnosis["verdict"] == "hung" and has_kernel:
                    return diagnosis
            time.sleep(0.5)
        raise Failed(f"no hang was diagnosed: {found}")


@contextlib.contextmanager
def job(*program: str, flags: Sequence[str] | None = ("--cuda",), ranks: int = 1) -> Iterator[Job]:
    """Leaving the block kills the job. Its files are kept only if the block raises."""
    with tempfile.TemporaryDirectory(prefix="ringtap-gpu-", dir="/dev/shm") as directory:
        started = Job(Path(directory), program, flags, ranks)
        try:
            yield started
        except Exception as error:
            error.add_note(f"The standard error of {program[0]}:\n{started.stderr()[-2000:]}")
            kept = Path(tempfile.mkdtemp(prefix="ringtap-gpu-failed-"), program[0])
            error.add_note(f"Its files are in {shutil.make_archive(str(kept), 'gztar', directory)}")
            raise
        finally:
            # A rank can outlive the launcher. The group is empty if none has.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(started.process.pid, 9)
            started.process.wait()
